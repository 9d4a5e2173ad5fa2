# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Seeded TCP and UDP traffic, on which conntrack's verdicts never vary.

A conversation has two sides, which take turns.  The caller lets one turn's
frames leave the switch before it sends the next.

Stock takes a whole batch through one action before the next, and an upcall
takes one packet ahead of the others.  So the fate of two packets of one
connection can depend on timing.  These rules prevent that:

- A turn is a single packet until every zone is sure to have the connection.
- A segment may be checked again after the rest of its batch.  So a train ends
  before a segment that would put an earlier one outside the window.
- Where a pipeline matches on TCP flags, as OVN's does, a train has one set.

Stock and Linux disagree on a run of stray segments, and on a reset that is in
the window but not exact.  So a stray follows a usual segment, and a reset is
exact or far off.  Where a pipeline checks twice, a train has only one stray,
since those of a batch can reach a later zone together."""

import collections
import copy
import struct

from spillway_rig import packets
from spillway_rig.packets import ACK, RST, SYN, TCP, UDP

from .common import flipped, stock_checks_ip_header

FIN, PSH, URG, ECE = 0x01, 0x08, 0x20, 0x40
CLIENT, SERVER = 0, 1
MAX_ACK_SKEW = 0xffff + 1500
TIMESTAMPS = b"\1\1\x08\x0a" + bytes(range(8))

# The type of service that asks a pipeline for ct(force) on a reply.
TAKE_OVER = 0x20


class Tuple(collections.namedtuple("Tuple", "src dst sport dport")):
    def reverse(self):
        return Tuple(self.dst, self.src, self.dport, self.sport)

    def checksum(self, protocol, l4):
        return packets.checksum(self.src.packed + self.dst.packed
                                + struct.pack("!HH", protocol, len(l4)) + l4)

    def ports(self):
        return struct.pack("!HH", self.sport, self.dport)


def _replace(data, offset, new):
    return data[:offset] + new + data[offset + len(new):]


def _flip(data, offset):
    return flipped(data, offset, 0x10)


class Conversation:
    """The client sends 'sent', which reaches the server as 'seen'.  'links'
    has each side's options for packets.ip().  'twice' says that the pipeline
    checks a packet more than once in a zone, and 'by_flags' that it matches on
    TCP flags."""

    def __init__(self, rng, sent, seen, links, twice=False, by_flags=False):
        self.rng = rng
        self.tuples = sent, seen.reverse()
        self.links = links
        self.twice = twice
        self.by_flags = by_flags
        self.version = sent.src.version
        self.tos = 0
        self.over = False
        self.forgotten = False
        self.awaits_syn_ack = False
        # The sides that must yet get a lone packet through, in order.
        self.unsure = [CLIENT, SERVER]

    def forget(self):
        """Says that some zone may have lost the connection."""
        self.forgotten = True
        self.unsure = [CLIENT, SERVER]

    def _got_through(self, side):
        if self.unsure[:1] == [side]:
            del self.unsure[0]

    def _payload(self, side, header, length):
        """Some payloads make the checksum zero, before or after NAT."""
        payload = self.rng.randbytes(length)
        if length >= 2 and self.rng.random() < 0.1:
            ends = self.rng.choice((self.tuples[side],
                                    self.tuples[1 - side].reverse()))
            payload = ends.checksum(self.protocol, ends.ports() + header[4:]
                                    + bytes(2) + payload[2:]) + payload[2:]
        return payload

    def _frame(self, side, protocol, l4):
        ends = self.tuples[side]
        frame = packets.ip(ends.src, ends.dst, protocol, l4, tos=self.tos,
                           ident=self.rng.getrandbits(16), **self.links[side])
        if self.rng.random() < 0.2:
            frame += self.rng.randbytes(max(60 - len(frame), 3))
        return frame

    def _damage(self, side, frame):
        """Returns 'frame' with a wrong checksum or length."""
        l3 = 14 if self.links[side].get("vlan") is None else 18
        l4 = l3 + (20 if self.version == 4 else 40)
        choices = ([_flip(frame, l3 + 10)]
                   if self.version == 4 and stock_checks_ip_header() else [])
        if self.protocol == TCP:
            choices += [_flip(frame, l4 + 16), _flip(frame, l4 + 15)]
        else:
            choices += [_flip(frame, l4 + 4), _flip(frame, l4 + 6)]
        return self.rng.choice(choices)

    def damaged(self, side):
        return self._damage(side, self.ordinary(side))

    def icmp_error(self, side):
        """Returns a complaint about a packet that reached 'side'."""
        ends = self.tuples[side]
        build = packets.tcp if self.protocol == TCP else packets.udp
        # Stock garbles an ICMPv6 error that it translates, and where it trusts
        # IP's checksum, leaves the quoted one stale.  Those are about no
        # connection.
        astray = (ends != self.tuples[1 - side].reverse()
                  and (self.version == 6 or not stock_checks_ip_header()))
        quoted = packets.ip(ends.dst, ends.src, self.protocol,
                            build(ends.dport ^ astray << 15, ends.sport))[14:]
        if self.version == 4:
            message = b"\3\3" + bytes(6) + quoted
            return self._frame(side, 1, _replace(message, 2,
                                                 packets.checksum(message)))
        message = b"\1\4" + bytes(6) + quoted
        return self._frame(side, 58, _replace(message, 2,
                                              ends.checksum(58, message)))

    def _length(self):
        return self.rng.choice((1, 2, 7, 18, 33, self.rng.randint(1, 200),
                                self.rng.randint(1, 1300)))

    def _train_length(self):
        return self.rng.choice((1, 2, 3, 5, 8, 12, 40))

    def take_over(self):
        """Returns a reply that is to turn the connection around."""
        self.forget()
        tos, self.tos = self.tos, TAKE_OVER
        frame = self.ordinary(SERVER)
        self.tos = tos
        return frame


class Udp(Conversation):
    protocol = UDP

    def __init__(self, *args, answered=True, doubles_first=False, **options):
        super().__init__(*args, **options)
        self.doubles_first = doubles_first
        self.answered = answered
        self.summed = self.version == 6 or self.rng.random() < 0.6
        self.silence = self.rng.choice((0, 0, 1, 3))
        self.turns = self.rng.randint(10, 60)
        if not self.twice:
            self.unsure = [CLIENT]

    def datagram(self, side, payload=None):
        """Returns a UDP header and what follows it."""
        ends = self.tuples[side]
        if payload is None:
            length = self._length() - 1
            payload = self._payload(side, packets.udp(
                ends.sport, ends.dport, bytes(length))[:8], length)
        l4 = packets.udp(ends.sport, ends.dport, payload)
        if not self.summed:
            return l4
        checksum = ends.checksum(UDP, l4)
        return _replace(l4, 6, checksum if any(checksum) else b"\xff\xff")

    def ordinary(self, side):
        return self._frame(side, UDP, self.datagram(side))

    def turn(self, side):
        self.turns -= 1
        self.over = self.turns <= 0
        if side == SERVER and (self.silence or not self.answered):
            self.silence = max(self.silence - 1, 0)
            return []
        if CLIENT in self.unsure or side in self.unsure:
            # Stock counts each look at a first packet towards its timeout.
            count = 2 if self.doubles_first and side == CLIENT else 1
            self._got_through(side)
            return [self.ordinary(side) for _ in range(count)]
        frames = [self.ordinary(side) for _ in range(self._train_length())]
        for i, frame in enumerate(frames):
            chance = self.rng.random()
            if chance < 0.03:
                frames[i] = self._damage(side, frame)
            elif chance < 0.04:
                frames[i] = self.icmp_error(side)
        return frames


class End:
    """What conntrack knows of one side.  The numbers do not wrap."""

    def __init__(self, rng, scale):
        self.next = rng.choice((rng.getrandbits(32), 2**32 - 3000,
                                2**31 - 3000))
        self.limit = self.next
        self.max_window = 0
        self.scale = scale


Segment = collections.namedtuple("Segment", "flags seq length ack window")


class Tcp(Conversation):
    """Follows conntrack's windows, so as to aim at their edges.  With 'reuse'
    it may start again on the same ports."""

    protocol = TCP

    def __init__(self, *args, reuse=False, midstream=False, **options):
        super().__init__(*args, **options)
        self.reuse = reuse
        self.checked = True     # False under ct-disable-tcp-seq-chk.
        self.options = self.rng.choice((b"", TIMESTAMPS))
        self._life = self._live(midstream)

    def turn(self, side):
        """The client has the first turn."""
        frames = next(self._life, None)
        self.over = frames is None
        return frames or []

    def _live(self, midstream):
        while True:
            yield from self._pick_up() if midstream else self._shake_hands()
            for i in range(self.rng.randint(6, 30)):
                side = i % 2
                yield self._train(side, wild=i >= 2)
            yield from self._close(1 - side)
            if self.forgotten or not self.reuse:
                return
            midstream = False

    def _shake_hands(self):
        offers = [self.rng.choice((None, 0, 2, 7, 10)) for _ in range(2)]
        self.ends = [End(self.rng, 0 if None in offers else offer)
                     for offer in offers]
        syn, answer = (self.build(
            side, Segment(SYN | ACK * side, end.next, 0,
                          (self.ends[CLIENT].next + 1) * side, 1000),
            b"" if offer is None else bytes([1, 3, 3, offer]))
            for side, (end, offer) in enumerate(zip(self.ends, offers)))
        for end in self.ends:
            end.next += 1
            end.limit = end.next + 1000
        self.unsure = []
        self.awaits_syn_ack = True
        if self.rng.random() < 0.2:
            yield [syn]
            yield []
        yield [syn]
        self.awaits_syn_ack = False
        yield [answer]

    def _pick_up(self):
        self.ends = client, server = [End(self.rng, 14) for _ in range(2)]
        client.limit += 100
        yield [self.ordinary(CLIENT)]
        self._got_through(CLIENT)
        server.limit = server.next + 100
        frame = self.ordinary(SERVER)
        server.limit = server.next + (client.max_window << 14)
        self._got_through(SERVER)
        yield [frame]

    def _close(self, side):
        """Ends with a turn of the server's."""
        # A zone that has missed a segment would find a reset inexact.
        reset = self.rng.random() < 0.5 and not self.unsure
        alone = self.unsure or self.by_flags
        frames = [] if alone else self._train(side, wild=False)
        frames.append(self.control(side, RST | ACK if reset else FIN | ACK))
        if reset and not alone:
            frames += [self.ordinary(side) for _ in range(3)]
        yield frames
        yield [self.ordinary(1 - side) if reset
               else self.control(1 - side, FIN | ACK)]
        yield [self.control(side, ACK)]
        if side == CLIENT:
            yield []

    def build(self, side, segment, options=None, payload=None):
        ends = self.tuples[side]
        options = self.options if options is None else options
        header = ends.ports() + struct.pack(
            "!IIHHI", segment.seq % 2**32, segment.ack % 2**32,
            (5 + len(options) // 4) << 12 | segment.flags, segment.window,
            0) + options
        return self._frame(side, TCP, header + (
            payload or self._payload(side, header, segment.length)))

    def _accepts(self, side, segment):
        us, peer = self.ends[side], self.ends[1 - side]
        seq = segment.seq if segment.length else us.next
        return segment.flags & ACK and (not self.checked or (
            seq + segment.length <= us.limit
            and seq >= us.next - (peer.max_window << peer.scale)
            and -MAX_ACK_SKEW <= peer.next - segment.ack
            <= MAX_ACK_SKEW << us.scale
            and not (segment.flags & RST and segment.seq != us.next)))

    def _follow(self, side, segment):
        if not self._accepts(side, segment):
            return False
        us, peer = self.ends[side], self.ends[1 - side]
        window = segment.window << us.scale
        us.max_window = max(us.max_window, segment.window)
        if segment.length:
            us.next = max(us.next, segment.seq + segment.length)
        if segment.ack + window >= peer.limit:
            peer.limit = segment.ack + max(window, 1)
        return True

    def _next_segment(self, side):
        us, peer = self.ends[side], self.ends[1 - side]
        flags = (0,) if self.by_flags else (0, 0, PSH, PSH, ECE, URG)
        return Segment(
            ACK | self.rng.choice(flags), us.next,
            max(min(self._length(), us.limit - us.next), 0), peer.next,
            self.rng.choice((1024, 2000, self.rng.randint(1024, 65535))))

    def _odd_segment(self, side):
        us, peer = self.ends[side], self.ends[1 - side]
        usual = self._next_segment(side)._replace(length=self._length())
        beyond = self.rng.choice((-1, 0, 0, 1, 1, self.rng.randrange(99999)))
        oldest = us.next - (peer.max_window << peer.scale)

        return self.rng.choice((
            usual._replace(seq=us.limit - usual.length + beyond),
            usual._replace(seq=oldest - beyond),
            usual._replace(ack=peer.next + MAX_ACK_SKEW + beyond),
            usual._replace(ack=peer.next - (MAX_ACK_SKEW << us.scale)
                           - beyond),
            usual._replace(seq=us.next - usual.length),
            usual._replace(seq=self.rng.getrandbits(32), length=0),
            usual._replace(length=0, window=self.rng.choice((0, 65535))),
            usual._replace(flags=self.rng.choice((0, PSH))),
            usual._replace(flags=RST | ACK if self.checked else ACK,
                           seq=us.next + 2**30, length=0)))

    def ordinary(self, side):
        segment = self._next_segment(side)
        self._follow(side, segment)
        return self.build(side, segment)

    def say(self, side, payload):
        segment = self._next_segment(side)._replace(length=len(payload))
        self._follow(side, segment)
        return self.build(side, segment, payload=payload)

    def control(self, side, flags):
        segment = self._next_segment(side)._replace(flags=flags, length=0)
        self.ends[side].next += flags & FIN
        return self.build(side, segment)

    def _train(self, side, wild):
        if self.unsure:
            segment = self._next_segment(side)
            if self._follow(side, segment):
                self._got_through(side)
            return [self.build(side, segment)]

        frames, accepted, was_usual = [], [], False
        wild = wild and not self.forgotten
        for _ in range(self._train_length()):
            chance = self.rng.random()
            odd = wild and chance > 0.85 and was_usual
            segment = (self._odd_segment if odd else self._next_segment)(side)
            frame = self.build(side, segment)
            if frames and chance < 0.03:
                frame = self._damage(side, frame)
            elif frames and chance < 0.04:
                frame = self.icmp_error(side)
            else:
                before = [copy.copy(end) for end in self.ends]
                if self._follow(side, segment):
                    if not all(self._accepts(side, earlier)
                               for earlier in accepted):
                        self.ends = before
                        break
                    accepted.append(segment)
                was_usual = not odd
                wild = wild and not (odd and self.twice)
            frames.append(frame)
        return frames


def interleave(rng, trains):
    """Returns the frames of 'trains'.  Each keeps its order, and some stay in
    one piece."""
    trains = [list(train) for train in trains if train]
    rng.shuffle(trains)
    frames = []
    while trains:
        i = -rng.randint(1, min(len(trains), 3))
        n = rng.choice((1, 2, 40))
        frames += trains[i][:n]
        del trains[i][:n]
        if not trains[i]:
            del trains[i]
    return frames
