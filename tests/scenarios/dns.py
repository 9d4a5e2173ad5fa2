# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A name server whose answers a test can change."""

import socket
import struct
import threading


class NameServer:
    """Answers on port 53 of 'address' from 'hosts', for a second at a time.
    While 'dead', it takes queries and says nothing."""

    def __init__(self, address):
        self.hosts = {}
        self.dead = False
        self.ignored = set()
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind((address, 53))
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            query, client = self._socket.recvfrom(4096)
            labels, end = [], 12
            while length := query[end]:
                labels.append(query[end + 1:end + 1 + length].decode())
                end += 1 + length
            name = ".".join(labels).lower()
            if self.dead:
                self.ignored.add(name)
                continue

            answer = b""
            if name in self.hosts and query[end + 1:end + 3] == b"\0\1":
                answer = struct.pack("!HHHIH4s", 0xc00c, 1, 1, 1, 4,
                                     socket.inet_aton(self.hosts[name]))
            self._socket.sendto(
                query[:2] + struct.pack("!5H", 0x8580, 1, bool(answer), 0, 0)
                + query[12:end + 5] + answer, client)
