# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Linux endpoints.

"probe.py echo ADDRESS..." answers UDP on port 80.

"probe.py bfd ADDRESS..." is the passive end of BFD sessions, with the timers
of the other end.

"probe.py send ADDRESS RATE" sends there on 16 flows.  For each line of input
it prints the time and source port of each new probe that got no answer."""

import json
import select
import socket
import sys
import time

PORT, BFD_PORT = 80, 3784
BFD_DOWN, BFD_INIT, BFD_UP = 0x40, 0x80, 0xc0
PATIENCE = 0.5


def echo(*addresses):
    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in addresses]
    for sock, address in zip(sockets, addresses):
        sock.bind((address, PORT))
    while True:
        for sock in select.select(sockets, [], [])[0]:
            try:
                sock.sendto(*sock.recvfrom(2048))
            except OSError:
                pass            # No route, for now.


def bfd(*addresses):
    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in addresses]
    for sock, address in zip(sockets, addresses):
        sock.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 255)
        sock.bind((address, BFD_PORT))
    while True:
        for sock in select.select(sockets, [], [])[0]:
            hello, (peer, _) = sock.recvfrom(64)
            state = BFD_INIT if hello[1] & BFD_UP == BFD_DOWN else BFD_UP
            try:
                sock.sendto(bytes([hello[0], state, *hello[2:4], 0, 0, 0, 1])
                            + hello[4:8] + hello[12:], (peer, BFD_PORT))
            except OSError:
                pass            # Its link is down.


def send(address, rate):
    sockets = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(16)]
    waiting = {}                # From a probe's number to its time.
    number = 0
    due = time.monotonic()
    while True:
        now = time.monotonic()
        if now >= due:
            due = max(due + 1 / float(rate), now - 0.01)
            waiting[number] = now
            try:
                sockets[number % 16].sendto(number.to_bytes(8, "big"),
                                            socket.MSG_DONTWAIT,
                                            (address, PORT))
            except OSError:
                pass            # It counts as lost.
            number += 1

        for source in select.select([*sockets, 0], [], [],
                                    max(due - now, 0))[0]:
            if source:
                waiting.pop(int.from_bytes(source.recv(8), "big"), None)
                continue
            sys.stdin.readline()
            lost = [(waiting.pop(n), sockets[n % 16].getsockname()[1])
                    for n, then in list(waiting.items())
                    if then < now - PATIENCE]
            print(json.dumps(lost), flush=True)


if __name__ == "__main__":
    {"bfd": bfd, "echo": echo, "send": send}[sys.argv[1]](*sys.argv[2:])
