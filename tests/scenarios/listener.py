# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ovs-spillway metrics --listen, with clients that stall."""

import contextlib
import http.client
import os
import socket
import time
from pathlib import Path

from spillway_rig import sandbox

from .common import bridge, wait_until

ADDRESS = "127.0.0.1", 19475
MAX_CLIENTS, DEADLINE = 64, 10


class Listener:
    def __init__(self, box):
        target = f"--target={bridge(box).dir}/vswitchd.ctl"
        box.run(box.dir, "ip", "link", "set", "lo", "up")
        # In this namespace, an answer does not fit a socket's buffer.
        Path("/proc/sys/net/ipv4/tcp_wmem").write_text("4096 4096 4096")
        self.process = box.start(box.subdir("metrics"), [
            sandbox.program("ovs-spillway"), "metrics", "--listen", target],
            log="metrics", piped=True)
        assert "127.0.0.1:19475" in self.process.stdout.readline()

    def ports(self):
        """Returns the ports of the clients whose sockets it has open."""
        files = set()
        for fd in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                files.add(os.readlink(fd))
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return {int(row[2][-4:], 16) for row in rows
                if f"socket:[{row[9]}]" in files} - {0}

    def _connect(self, request):
        client = socket.socket()
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        client.settimeout(30)
        client.connect(ADDRESS)
        wait_until("the client to be accepted",
                   lambda: _port(client) in self.ports())
        client.sendall(request)
        return client

    def slow_writer(self):
        return self._connect(b"GET /metrics HTTP/1.1\r\nHost: ")

    def slow_reader(self):
        client = self._connect(b"GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n")
        assert client.recv(1) == b"H"
        return client


def _port(client):
    return client.getsockname()[1]


def _scrape():
    client = http.client.HTTPConnection(*ADDRESS, timeout=60)
    client.request("GET", "/metrics")
    return client.getresponse().read().decode()


def crowd(box):
    """Only the oldest gives way, and not because its time is up."""
    listener = Listener(box)
    for stall in (listener.slow_writer, listener.slow_reader):
        clients = [stall() for _ in range(MAX_CLIENTS)]
        for _ in range(3):
            assert listener.ports() == set(map(_port, clients))
            assert "spillway_up 1\n" in _scrape()
            wait_until("the oldest to go", lambda: listener.ports() == set(
                map(_port, clients[1:])))
            clients.pop(0).close()
            clients.append(stall())

        for client in clients:
            client.close()
        wait_until("all to go", lambda: not listener.ports())


def deadline(box):
    """A byte now and then does not put it off."""
    listener = Listener(box)
    start = time.monotonic()
    writer, reader = listener.slow_writer(), listener.slow_reader()

    def remaining():
        with contextlib.suppress(ConnectionError):
            writer.send(b"a")
        with contextlib.suppress(ConnectionError):
            reader.recv(1)
        ports = listener.ports()
        assert len(ports) == 2 or time.monotonic() - start > DEADLINE - 0.01
        return ports
    wait_until("both to be cut off", lambda: not remaining())
    assert "spillway_up 1\n" in _scrape()
