# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Connections between Linux hosts, with both ends in this process.

TCP and UDP are the kernel's.  Not every kernel has SCTP, so its packets are
made here, and go through raw sockets."""

import contextlib
import ipaddress
import itertools
import select
import socket
import struct
import threading
import time

from spillway_rig.packets import SCTP
from spillway_rig.sandbox import wait_until

from .conversations import CLIENT, SERVER, Tuple
from .peers import INIT, SctpPeers

PROTOCOLS = ("tcp", "udp", "sctp")

# For each habit, the sides that send all the time.
HABITS = {"idle": (), "chatty": (CLIENT, SERVER), "fed": (SERVER,)}

_WORD = struct.Struct("!II")        # A call's number, and a count.
_numbers = itertools.count(1)


def _socket(host, kind, address, protocol=0):
    sock = host.call(lambda: socket.socket(socket.AF_INET, kind, protocol))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.settimeout(30)
    sock.bind(address)
    return sock


def _until_heard(say, listeners):
    """Returns the first of 'listeners' to become readable."""
    def attempt():
        say()
        return select.select(listeners, [], [], 0.5)[0]
    return wait_until("a first packet", attempt)[0]


class Call:
    """'client' is a host and its address, and 'servers' those that may get
    what it sends to 'target'.  'seen' is the source that the server sees."""

    def __init__(self, habit, client, target, servers):
        self.number = next(_numbers)
        self.habit = habit
        self.name = f"{habit} {type(self).__name__} {client[1]} to {target}"
        self.sent, self.heard = [0, 0], [0, 0]      # By the sender's side.
        self.sockets, self.seen = self._open(client, target, servers)
        for sock in self.sockets:
            sock.setblocking(False)

    def say(self, side):
        self.sent[side] += 1
        self._send(side, _WORD.pack(self.number, self.sent[side]))

    def hear(self, side):
        """Takes what has come to 'side'."""
        for number, count in _WORD.iter_unpack(self._receive(side)):
            assert number == self.number, f"it has got call {number}'s data"
            self.heard[1 - side] = max(count, self.heard[1 - side])

    def _send(self, side, data):
        self.sockets[side].send(data)

    def _receive(self, side):
        return self.sockets[side].recv(_WORD.size * 4096)


class Tcp(Call):
    def _open(self, client, target, servers):
        own = _socket(client[0], socket.SOCK_STREAM, client[1])
        listeners = [_socket(host, socket.SOCK_STREAM, address)
                     for host, address in servers]
        for listener in listeners:
            listener.listen()
        own.connect(target)
        far, seen = _until_heard(lambda: None, listeners).accept()
        for listener in listeners:
            listener.close()
        for sock in (own, far):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, _WORD.size)
        return (own, far), seen


class Udp(Call):
    """Its server's socket hears only the source that it first saw."""

    def _open(self, client, target, servers):
        own = _socket(client[0], socket.SOCK_DGRAM, client[1])
        own.connect(target)
        listeners = [_socket(host, socket.SOCK_DGRAM, address)
                     for host, address in servers]
        far = _until_heard(lambda: own.send(b""), listeners)
        seen = far.recvfrom(1)[1]
        far.connect(seen)
        for listener in set(listeners) - {far}:
            listener.close()
        _until_heard(lambda: far.send(b""), [own])
        return (own, far), seen


class Sctp(Call):
    """Each end takes only packets with its tag, from its peer's address."""

    def _open(self, client, target, servers):
        host, source = client
        self._peers = SctpPeers(source[0], target[0], source[1], target[1])
        self._peers.tags = [2 * self.number, 2 * self.number + 1]
        self.sockets = [_socket(host, socket.SOCK_RAW, (source[0], 0), SCTP)]
        listeners = [_socket(host, socket.SOCK_RAW, (address[0], 0), SCTP)
                     for host, address in servers]

        turns = self._peers.opening()
        init = next(turns)[1]
        while not self.sockets[1:]:
            far = _until_heard(lambda: self._put(CLIENT, init), listeners)
            ends, l4 = self._get(far)
            if l4[4:] == init.l4[4:8] + l4[8:12] + init.l4[12:]:
                self._peers.tuples[SERVER] = ends.reverse()
                self.sockets.append(far)
        for listener in set(listeners) - {far}:
            listener.close()
        for side, packet in turns:
            other = self.sockets[1 - side]
            while (_until_heard(lambda: self._put(side, packet), [other])
                   and self._take(1 - side)[12:13] != packet.l4[12:13]):
                pass
        return self.sockets, (str(ends.src), ends.sport)

    def _put(self, side, packet):
        self.sockets[side].sendto(packet.l4, (str(packet.dst), 0))

    @staticmethod
    def _get(sock):
        data = sock.recv(2048)
        return Tuple(ipaddress.ip_address(data[12:16]),
                     ipaddress.ip_address(data[16:20]),
                     *struct.unpack_from("!HH", data, 20)), data[20:]

    def _take(self, side):
        """Returns the next packet, or nothing if that is another call's.  An
        INIT that was slow has been sent again, and has no tag."""
        ends, l4 = self._get(self.sockets[side])
        if ends != self._peers.tuples[side].reverse() or l4[12] == INIT:
            return b""
        assert l4[4:8] == struct.pack("!I", self._peers.tags[side]), l4
        return l4

    def _send(self, side, data):
        self._put(side, self._peers.data(side, data))

    def _receive(self, side):
        return self._take(side)[28:]


KINDS = dict(zip(PROTOCOLS, (Tcp, Udp, Sctp)))


class Exchange:
    """Keeps calls to their habits, in a thread."""

    def __init__(self):
        self.calls, self.errors = [], []
        self._asked = {}        # From a call to the side that is to speak.
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self):
        self._done.set()
        self._thread.join()

    @contextlib.contextmanager
    def _noting(self, call):
        try:
            yield
        except BlockingIOError:
            pass
        except (OSError, AssertionError) as error:
            self.errors.append((call.name, error))

    def _run(self):
        while not self._done.wait(0.05):
            for call in list(self.calls):
                for side in {*HABITS[call.habit], *self._asked.get(call, ())}:
                    with self._noting(call):
                        call.say(side)
                for side in (CLIENT, SERVER):
                    with self._noting(call):
                        for _ in range(1000):
                            call.hear(side)

    def check(self):
        """Each call must carry new data to its client, and then back.  So the
        client's packet cannot be what opens the way again."""
        for side in (SERVER, CLIENT):
            goals = {call: call.sent[side] + 1 for call in self.calls}
            self._asked = dict.fromkeys(goals, (side,))

            def stuck():
                return [call.name for call, goal in goals.items()
                        if call.heard[side] < goal]

            deadline = time.monotonic() + 60
            while stuck() and not self.errors and time.monotonic() < deadline:
                time.sleep(0.02)
            self._asked = {}
            assert not self.errors and not stuck(), (side, self.errors[:5],
                                                     stuck())
