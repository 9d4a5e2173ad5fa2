# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Scripts of single connections, and the packets that they stand for.

A script is a list of words, such as "c.syn s.synack c.ack".  Each names the
client or the server, and what it sends.  With any protocol, "again" is the
side's last packet once more, "error" is an ICMP error about the other side's
last packet, and "garbled" is data with a wrong checksum."""

import itertools

from spillway_rig.packets import ACK, RST, SYN

from . import peers
from .common import flipped
from .conversations import CLIENT, FIN, PSH, SERVER
from .datagrams import Datagram, ping

SIDES = {"c": CLIENT, "s": SERVER}
REBOOT = 2**30      # How far a TCP stream moves.


class Actor:
    """Makes the packets of a script.  Its 'peers' say how NAT changes them."""

    def __init__(self, rng, *ends):
        self.rng = rng
        self.peers = peers.Peers(*ends)

    def as_received(self, side, datagram):
        return self.peers.as_received(side, datagram)

    def data(self, side):
        return self.peers.data(side, self.rng.randbytes(
            self.rng.randrange(1, 60)))

    def play(self, script):
        """Yields each word's packet."""
        last = [None, None]
        for word in script:
            side, what = SIDES[word[0]], word[2:]
            if what == "error":
                about = self.as_received(1 - side, last[1 - side]
                                         or self.data(1 - side))
                yield peers.error_about(about.dst, about.frames()[0][14:])
            elif what == "garbled":
                sent = self.packet(side, "spare")
                yield sent._replace(l4=flipped(sent.l4, -1))
            else:
                if what != "again":
                    last[side] = self.packet(side, what)
                yield last[side]

    def packet(self, side, what):
        return self.data(side)


class Udp(Actor):
    def __init__(self, rng, *ends):
        self.rng = rng
        self.peers = peers.UdpPeers(*ends)


class Other(Actor):
    """A protocol that has no ports."""

    def data(self, side):
        return Datagram(*self.peers.tuples[side][:2], 253, bytes(20))

    def as_received(self, side, datagram):
        ends = self.peers.tuples[1 - side]
        return datagram._replace(src=ends.dst, dst=ends.src)


class Ping(Other):
    def data(self, side):
        return self.packet(side, ("request", "reply")[side])

    def packet(self, side, what):
        if what == "spare":
            return self.data(side)
        return ping(*self.peers.tuples[side][:2],
                    self.peers.tuples[CLIENT].sport, what == "reply")

    def as_received(self, side, datagram):
        return super().as_received(side, datagram).summed()


class Tcp(Actor):
    """A SYN or a FIN that was sent before has the same number again, until
    "reboot" starts the side's stream elsewhere with a SYN.  "refuse" is the
    reset that answers an acknowledgment of something else."""

    FLAGS = {"syn": SYN, "synpsh": SYN | PSH, "synack": SYN | ACK, "ack": ACK,
             "fin": FIN | ACK, "rst": RST, "rstack": RST | ACK,
             "rstpsh": RST | PSH, "noflags": 0, "synfin": SYN | FIN,
             "synrst": SYN | RST, "barefin": FIN}

    def __init__(self, rng, *ends):
        self.rng = rng
        self.peers = peers.TcpPeers(
            *ends, scale=rng.choice((None, 0, 2)), first=[rng.choice((
                rng.randrange(2**32), 2**32 - 9, 2**31 - 9)) for _ in SIDES])
        self._sent = [{}, {}]
        self._acked = [0, 0]

    def packet(self, side, what):
        sent = self._segment(side, what)
        self._acked[1 - side] = int.from_bytes(sent.l4[8:12], "big")
        return sent

    def _segment(self, side, what):
        tcp = self.peers
        if what in ("reboot", "rebootack"):
            tcp.next[side] += REBOOT
            self._sent[side].clear()
            what = "syn" if what == "reboot" else "synack"
        own, other = tcp.next[side], tcp.next[1 - side]

        if what == "data":
            return self.data(side)
        elif what not in self.FLAGS:
            return tcp.segment(side, *{
                "spare": (ACK, b"spare", own),
                "stray": (ACK, b"stray", own + 2**28),
                "nearrst": (RST, b"", own + 100),
                "farrst": (RST, b"", own + 2**28),
                "oldack": (ACK, b"", own, other - REBOOT - 1),
                "refuse": (RST, b"", self._acked[side]),
                "wrongsynack": (SYN | ACK, b"", own + 2**28, other + 2**28),
            }[what])

        flags = self.FLAGS[what]
        if what in ("synfin", "synrst", "barefin") or not flags & (SYN | FIN):
            return tcp.segment(side, flags, seq=own)
        seq = self._sent[side].get(flags & (SYN | FIN))
        self._sent[side].setdefault(flags & (SYN | FIN), own)
        return tcp.segment(side, flags, seq=seq)


class Sctp(Actor):
    CHUNKS = {"init": [peers.INIT], "initack": [peers.INIT_ACK],
              "echo": [peers.COOKIE_ECHO], "cookieack": [peers.COOKIE_ACK],
              "data": [peers.DATA], "spare": [peers.DATA],
              "bundle": [peers.SACK, peers.DATA],
              "echodata": [peers.COOKIE_ECHO, peers.DATA],
              "heartbeat": [peers.HEARTBEAT],
              "heartbeatack": [peers.HEARTBEAT_ACK], "abort": [peers.ABORT],
              "shutdown": [peers.SHUTDOWN],
              "shutdownack": [peers.SHUTDOWN_ACK],
              "complete": [peers.SHUTDOWN_COMPLETE], "stale": [peers.ERROR]}

    def __init__(self, rng, *ends):
        self.rng = rng
        self.peers = peers.SctpPeers(*ends)
        self._wrong_tag = rng.randrange(2**31, 2**32)

    def packet(self, side, what):
        sctp = self.peers
        if what in ("reboot", "rebootack"):
            sctp.tags[side] += 1
            what = "init" if what == "reboot" else "initack"
        if what == "stray":
            return sctp.packet(side, peers.DATA, tag=self._wrong_tag)
        elif what == "strayabort":
            return sctp.packet(side, peers.ABORT, tag=self._wrong_tag)
        elif what == "reflectedabort":
            return sctp.packet(side, peers.ABORT, tag=sctp.tags[side], flags=1)
        return sctp.packet(side, *self.CHUNKS[what])


def _either(words):
    return [f"{side}.{word}" for word in words.split() for side in SIDES]


def _swapped(text):
    return " ".join("cs"[word[0] == "c"] + word[1:] for word in text.split())


def _joined(*choices):
    return [" ".join(parts).split() for parts in itertools.product(*choices)]


def _with_mishaps(rng, script):
    """Adds retransmissions, damaged packets and ICMP errors."""
    result = []
    for word in script:
        result.append(word)
        side, other = word[0], _swapped(word)[0]
        result += rng.choice(([], [], [], [], [], [], [f"{side}.again"],
                              [f"{side}.garbled"], [f"{other}.error"]))
    return result


def _stories(rng, *choices):
    scripts = _joined(*choices)
    return scripts + [_with_mishaps(rng, script) for script in scripts]


TCP_OPEN = "c.syn s.synack c.ack"
TALK = "c.data s.data c.ack"


def tcp_stories(rng):
    """Returns what two correct hosts can do, from start to end."""
    openings = [TCP_OPEN, "c.syn c.syn s.synack c.ack",
                "c.syn s.synack c.syn s.synack c.ack",
                "c.syn s.synack c.ack s.synack c.ack",
                "c.synpsh s.synack c.data",
                "c.syn s.syn c.synack s.synack",
                "c.syn s.syn s.synack c.synack",
                "c.syn s.rstack c.syn s.synack c.ack",
                f"c.syn s.oldack c.refuse {TCP_OPEN}",
                f"c.syn s.wrongsynack c.refuse {TCP_OPEN}",
                "c.ack s.ack", "c.data c.data s.ack"]
    endings = ["c.fin s.fin c.ack", "c.fin s.ack s.fin c.ack",
               "c.fin s.ack s.data c.ack s.fin c.ack",
               "c.fin s.fin c.ack s.ack", "c.fin s.fin c.fin s.fin c.ack",
               "c.fin s.fin c.ack s.fin c.ack", "c.rst", "c.rstack s.data",
               "c.fin s.data c.rst", "c.fin s.rstack", "c.fin s.fin c.rst",
               "c.nearrst s.ack c.data c.rst"]
    endings += [_swapped(each) for each in endings]
    again = f"c.reboot s.rebootack c.ack {TALK}"
    return [*_stories(rng, openings, [TALK], endings),
            *_stories(rng, [TCP_OPEN], [TALK], endings,
                      [again, _swapped(again)]),
            *_stories(rng, [TCP_OPEN], [TALK], [
                again, _swapped(again), "c.stray c.stray c.stray s.ack",
                "c.reboot s.oldack c.refuse c.syn s.rebootack c.ack"],
                endings[:1])]


def tcp_orders():
    """Returns each segment in each state, and each two of the usual ones."""
    opened = f"{TCP_OPEN} {TALK}"
    states = ["", "c.syn", "c.syn s.synack", "c.syn s.syn", "c.data s.data",
              *(f"{opened} {rest}" for rest in (
                  "", "c.fin", "s.fin c.ack", "c.fin s.fin",
                  "c.fin s.fin c.ack", "s.rst"))]
    usual = _either("syn synack ack fin rst")
    return [*_joined(states, usual, usual), *_joined(states, _either(
        "data synpsh rstack rstpsh noflags synfin synrst barefin reboot stray "
        "nearrst farrst wrongsynack garbled error"))]


SCTP_OPEN = "c.init s.initack c.echo s.cookieack"


def sctp_stories(rng):
    openings = [SCTP_OPEN, "c.init s.initack c.echodata s.cookieack",
                "c.init c.init s.initack c.echo c.echo s.cookieack",
                "c.init s.init s.initack c.initack c.echo s.cookieack",
                f"c.init s.abort {SCTP_OPEN}",
                f"c.init s.initack c.echo s.stale {SCTP_OPEN}",
                "c.heartbeat s.heartbeatack", "c.data s.bundle"]
    endings = ["c.shutdown s.shutdownack c.complete", "c.abort",
               "c.shutdown s.data c.shutdown s.shutdownack c.complete",
               "c.shutdown s.shutdown c.shutdownack s.complete",
               "c.reflectedabort"]
    endings += [_swapped(each) for each in endings]
    talk = "c.data s.bundle c.heartbeat s.heartbeatack"
    again = f"c.reboot s.rebootack c.echo s.cookieack {talk}"
    return [*_stories(rng, openings, [talk], endings),
            *_stories(rng, [SCTP_OPEN], [talk],
                      ["", "c.stray c.stray c.stray", *endings], [again])]


def sctp_orders():
    """Returns each chunk in each state."""
    life = f"{SCTP_OPEN} c.shutdown s.shutdownack c.complete".split()
    states = [*(" ".join(life[:i]) for i in range(len(life) + 1)),
              f"{SCTP_OPEN} s.shutdown", "c.heartbeat"]
    return _joined(states, _either(
        "init initack echo cookieack data heartbeat heartbeatack abort "
        "shutdown shutdownack complete stale stray strayabort reflectedabort "
        "garbled error"))


def datagram_orders(words, length):
    return _joined(*[_either(words)] * length)
