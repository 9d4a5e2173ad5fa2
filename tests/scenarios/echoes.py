# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Linux's TCP in the background, between namespaces and echo servers."""

import random
import socket
import threading

from .common import wait_until
from .restarts import in_background, serve

# Seconds of silence.  TCP sends a SYN five times in that, so a connection
# fails for a reset or a lasting loss, and not for a busy machine.
PATIENCE = 30


class WrongEcho(Exception):
    """No fault excuses this, as it may an OSError."""


def start_server(net, address):
    in_background(serve, net.call(lambda: socket.create_server(address)))


def _echo(sock, size):
    sock.sendall(data := random.randbytes(size))
    while data:
        if not (reply := sock.recv(len(data))):
            raise ConnectionError("the echo has ended early")
        if not data.startswith(reply):
            raise WrongEcho(sock)
        data = data[len(reply):]


class _Client:
    """Takes turns in a thread of its own, with 'pause' seconds in between."""

    may_fail = False

    def __init__(self, net, server, pause):
        self._net, self._server = net, server
        self.n_turns = 0
        self._errors = []
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[pause],
                                        daemon=True)
        self._thread.start()

    def _run(self, pause):
        while not self._errors and not self._stopping.wait(pause):
            try:
                self._turn()
                self.n_turns += 1
            except (OSError, WrongEcho) as error:
                if not self.may_fail or isinstance(error, WrongEcho):
                    self._errors.append(error)

    def _assert_no_error(self):
        assert not self._errors, (type(self).__name__, self._source,
                                  self._server, self._errors)

    def check(self):
        """Waits for a turn that begins after this call."""
        goal = self.n_turns + 2
        wait_until(f"echoes from {self._server}",
                   lambda: self._errors or self.n_turns >= goal)
        self._assert_no_error()

    def stop(self):
        """Lets the turn that is under way end, unless that may fail."""
        self._stopping.set()
        if not self.may_fail:
            self._thread.join()
        self._assert_no_error()


class Transfer(_Client):
    """One connection, which stays open."""

    SIZE = 50000                # Of a turn.

    def __init__(self, net, server, pause=0, source_port=0):
        self._sock = net.call(lambda: socket.create_connection(
            server, PATIENCE, ("", source_port)))
        self._source = self._sock.getsockname()
        super().__init__(net, server, pause)

    def _turn(self):
        _echo(self._sock, self.SIZE)

    def stop(self):
        super().stop()
        self._sock.close()


class ShortConnections(_Client):
    """Each turn opens one, has an echo, and closes it at both ends."""

    def __init__(self, net, server, pause=0, patience=PATIENCE,
                 may_fail=False):
        self._patience, self.may_fail = patience, may_fail
        self._source = None
        super().__init__(net, server, pause)

    def _turn(self):
        with self._net.call(socket.socket) as sock:
            sock.settimeout(self._patience)
            try:
                sock.connect(self._server)
            finally:
                self._source = sock.getsockname()
            _echo(sock, random.randrange(8, 4000))
            sock.shutdown(socket.SHUT_WR)
            if sock.recv(1):
                raise WrongEcho(sock)
