# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The same packets through our conntrack and through Linux's.

Many scripts run side by side, a packet of each at a time.  Each tracker puts
its verdict in the packet's TTL, and its table is read after every step."""

import collections
import os
import random
import re
import socket
import struct
import time
from ipaddress import ip_address
from pathlib import Path

from spillway_rig import packets, sandbox

from . import scripts
from .common import each_mode, skip
from .conversations import CLIENT, SERVER
from .datagrams import ping, receive
from .differences import DIFFERENCES, NOT_ON_EVERY_KERNEL, TIMEOUTS, explain
from .edge import Namespace
from .peers import IP, Wire, entries

# A script's number is the end of its client's and its server's address.
CLIENTS = {nat: {4: f"10.{i}.0.0", 6: f"fd0{i}::"}
           for i, nat in enumerate(("none", "snat", "dnat"), 1)}
SERVERS = {4: "20.0.0.0", 6: "2001:db8:20::"}
PUBLIC = {4: "30.0.0.0", 6: "2001:db8:30::"}
BACKEND = {4: "40.0.0.0", 6: "2001:db8:40::"}
PORT, BACKEND_PORT = 4500, 8080

VERDICTS = ("inv", "new", "est", "est+rpl", "rel", "rel+rpl")
REFUSED = ("inv", "dropped")
FIRST_TTL = 10
LIFETIMES = (10, 30, 45, 60, 90, 120, 210, 300, 600, 900, 86400)

# The two name TCP's states differently.
PHASES = {"SYN_SENT": "opening", "SYN_SENT2": "opening", "SYN_RECV": "opening",
          "ESTABLISHED": "open", "FIN_WAIT": "one fin",
          "CLOSE_WAIT": "one fin", "LAST_ACK": "two fins",
          "TIME_WAIT": "closed", "CLOSE": "closed"}
PROGRESS = {"ESTABLISHED": 1, "CLOSING": 2, "FIN_WAIT_2": 3, "TIME_WAIT": 3}

Entry = collections.namedtuple("Entry", "state phase timeout")
Outcome = collections.namedtuple("Outcome",
                                 "verdict packet state phase timeout")
NO_ENTRY = Entry(None, None, None)


def _number(*addresses):
    return max(int(ip_address(each)) % 2**16 for each in addresses)


def _number_of_entry(line):
    return _number(*re.search(r"src=([^ ,]+).dst=([^ ,)]+)", line).groups())


def _subnet(address):
    return f"{address}/{112 if ':' in address else 16}"


def _with_port(address):
    return (f"[{address}]" if ":" in address else address) + f":{BACKEND_PORT}"


class Linux:
    """A router that acts on each packet as Ours does."""

    def __init__(self, box):
        if not Path("/proc/net/nf_conntrack").exists():
            skip("the kernel does not show its connections")
        self._net = net = Namespace(box)
        (net.dir / "rules").write_text(self._rules())
        net.shell(f"""
            nft -f rules; cd /proc/sys/net
            echo 0 > ipv6/conf/default/disable_ipv6
            echo 1 | tee ipv4/ip_forward > ipv6/conf/all/forwarding
            echo 1 > netfilter/nf_conntrack_tcp_be_liberal
            ip link add in address {packets.ROUTER_MAC} type veth peer send
            ip link add out type veth peer receive
            for name in in out send receive; do
                ip link set $name arp off up
            done
            ip route add default dev out; ip -6 route add default dev out
            """ + "".join(f"echo {ours} > netfilter/nf_conntrack_{name}\n"
                          for name, ours in TIMEOUTS.items()))
        self._sender, self._receiver, self._netlink = sandbox.in_network_of(
            net.pid, self._open_sockets)

    @staticmethod
    def _rules():
        marks, sources, destinations = [], [], []
        for version, ip, ttl in ((4, "ip", "ttl"), (6, "ip6", "hoplimit")):
            marks += [
                f"ct state {match} {ip} {ttl} set {FIRST_TTL + i}"
                for i, match in enumerate((
                    "invalid", "new", *(
                        f"{state} ct direction {direction}"
                        for state in ("established", "related")
                        for direction in ("original", "reply"))))]
            marks += [f"ct state new {ip} daddr {PUBLIC[version]} drop",
                      f"ct state new {ip} saddr {BACKEND[version]} drop"]
            snat, dnat = (f"{ip} saddr {_subnet(CLIENTS[nat][version])}"
                          for nat in ("snat", "dnat"))
            sources.append(f"{snat} snat {ip} to {PUBLIC[version]}")
            destinations += [
                f"{dnat} meta l4proto {{ 6, 17, 132 }} dnat {ip} to "
                + _with_port(BACKEND[version]),
                f"{dnat} dnat {ip} to {BACKEND[version]}"]
        return "table inet tracker {\n" + "".join(
            f"chain {hook} {{ type {kind} hook {hook} priority 0\n"
            + "\n".join(rules) + "\n}\n" for kind, hook, rules in (
                ("nat", "prerouting", destinations),
                ("filter", "forward", marks),
                ("nat", "postrouting", sources))) + "}\n"

    @staticmethod
    def _open_sockets():
        sender, receiver = (socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
                            for _ in range(2))
        sender.bind(("send", 0))
        receiver.bind(("receive", 3))   # ETH_P_ALL.
        receiver.settimeout(30)
        return sender, receiver, socket.socket(socket.AF_NETLINK,
                                               socket.SOCK_RAW, 12)

    def flush(self):
        """Sends IPCTNL_MSG_CT_DELETE, with no tuple."""
        self._netlink.send(struct.pack("=IHH12x", 20, 0x102, 1))
        assert not self.table()

    def forward(self, frames):
        """A packet with no connection, sent last, shows that all are done.
        The socket has room for only so many."""
        mark = ping("10.9.0.0", "20.9.0.0", 0, True).frames()[0]
        output = []
        for i in range(0, len(frames), 50):
            for frame in frames[i:i + 50] + [mark]:
                self._sender.send(frame)
            while (frame := self._receiver.recv(2000))[26:] != mark[26:]:
                if frame[12] == 8 or frame[38] != 0xff:     # Not its own MLD.
                    output.append(frame)
        return output

    def wait(self, seconds):
        time.sleep(seconds)

    def _lines(self):
        """A change in another namespace can make a read skip or repeat one."""
        path = Path(f"/proc/{self._net.pid}/net/nf_conntrack")
        while True:
            texts = path.read_text(), path.read_text()
            if len({re.sub(r" \d+\b", "", text) for text in texts}) == 1:
                return texts[1].splitlines()

    def table(self):
        result = {}
        for line in self._lines():
            _, _, protocol, _, timeout, state, *_ = line.split()
            state = "TRACKED" if "=" in state else state
            result.setdefault(_number_of_entry(line), []).append(Entry(
                state, PHASES[state] if protocol == "tcp" else state,
                int(timeout)))
        return result


class Ours(Wire):
    """Commits what is new, unless it comes from the far side of NAT."""

    def __init__(self, box):
        flows = []
        for version, ip in IP.items():
            nw, six = ("nw", "") if version == 4 else ("ipv6", "6")
            flows.append(f"{ip},actions=ct(zone=1,nat,table=1)")
            flows += [
                f"table=1,{ip},ct_state={match},actions=mod_nw_ttl:"
                f"{FIRST_TTL + i},goto_table:{2 if '+new' in match else 3}"
                for i, match in enumerate((
                    "+inv", "+new-est-rel-rpl-inv", "+est-new-rel-rpl-inv",
                    "+est+rpl-new-rel-inv", "+rel-new-est-rpl-inv",
                    "+rel+rpl-new-est-inv"))]
            snat, dnat = (f"{nw}_src={_subnet(CLIENTS[nat][version])}"
                          for nat in ("snat", "dnat"))
            commits = [
                (1, ip, ""),
                (2, f"{ip},{snat}", f",nat(src={PUBLIC[version]})"),
                (2, f"{ip},{dnat}", f",nat(dst={BACKEND[version]})"),
                *((3, f"{protocol}{six},{dnat}",
                   f",nat(dst={_with_port(BACKEND[version])})")
                  for protocol in ("tcp", "udp", "sctp"))]
            flows += [f"table=2,priority={priority},{match},actions="
                      f"ct(commit,zone=1{nat},table=3)"
                      for priority, match, nat in commits]
            flows += [f"table=2,priority=4,{ip},{match},actions=drop"
                      for match in (f"{nw}_dst={PUBLIC[version]}",
                                    f"{nw}_src={BACKEND[version]}")]
        super().__init__(box, [*flows, "table=3,actions=output:far"])

    def flush(self):
        self.switch.appctl("dpctl/flush-conntrack")

    def forward(self, frames):
        return super().forward(CLIENT, frames)

    def wait(self, seconds):
        self.warp(seconds)

    def table(self):
        result = {}
        for line, timeout in entries(self.switch):
            states = re.findall(r"state\w*=(\w+)", line) or ["TRACKED"]
            phase = states[0]
            if line.startswith("tcp"):
                low, high = sorted(PROGRESS.get(each, 0) for each in states)
                phase = ("closed" if low == 3 else "two fins" if low == 2
                         else "opening" if low == 0
                         else "one fin" if high > 1 else "open")
            result.setdefault(_number_of_entry(line), []).append(Entry(
                "/".join(states), phase, timeout))
        return result


class Case:
    """A script, with its addresses and its packets."""

    def __init__(self, rng, number, actor, script):
        self.number, self.script = number, script
        self.protocol = actor.__name__.lower()
        self.version = version = rng.choice((4, 6))
        self.nat = rng.choice(("none", *CLIENTS))
        actor = actor(rng, ip_address(CLIENTS[self.nat][version]) + number,
                      ip_address(SERVERS[version]) + number, 10000 + number,
                      PORT)
        ends = actor.peers.tuples
        if self.nat == "snat":
            ends[SERVER] = ends[SERVER]._replace(
                dst=ip_address(PUBLIC[version]))
        elif self.nat == "dnat":
            ends[SERVER] = ends[SERVER]._replace(
                src=ip_address(BACKEND[version]), sport=BACKEND_PORT)
        self.frames = [sent.frames()[0] for sent in actor.play(script)]

    def describe(self, step):
        return (f"IPv{self.version} {self.protocol}, NAT {self.nat}: "
                + " ".join(self.script[:step + 1]))


def _lifetime(left, elapsed):
    """Returns the timeout that an entry was given, if it is a known one."""
    return next((each for each in LIFETIMES
                 if each - elapsed - 2 <= left <= each), left)


def _record(tracker, cases, pause_before):
    """Returns the outcomes of each case's packets."""
    tracker.flush()
    outcomes = {case.number: [] for case in cases}
    start, paused = time.monotonic(), 0
    for step in range(max(len(case.script) for case in cases)):
        if step == pause_before:
            tracker.wait(paused := 2.5)
        active = [case for case in cases if step < len(case.script)]
        output = {}
        for frame in tracker.forward([case.frames[step] for case in active]):
            packet, = receive([frame])
            ttl = frame[22 if packet.src.version == 4 else 21]
            output[_number(packet.src, packet.dst)] = (
                VERDICTS[ttl - FIRST_TTL], packet)
        table = tracker.table()
        elapsed = time.monotonic() - start + paused
        for case in active:
            entry = NO_ENTRY
            if found := table.get(case.number):
                states, phases, timeouts = zip(*sorted(found))
                entry = Entry("+".join(states), "+".join(phases),
                              _lifetime(max(timeouts), elapsed))
            outcomes[case.number].append(Outcome(
                *output.get(case.number, ("dropped", None)), *entry))
    return outcomes


def _check_expiry(ours):
    """Entries go when the dump said that they would."""
    start, before = time.monotonic(), ours.table()
    ours.wait(52)
    after = ours.table()
    elapsed = 52 + time.monotonic() - start
    for number, found in before.items():
        left = max(entry.timeout for entry in found)
        assert ((number in after) == (left > 52)
                or 51 <= left <= elapsed + 1), (number, found, elapsed)


Step = collections.namedtuple(
    "Step", "protocol earlier is_old side what linux ours linux_before "
    "ours_before")


def _aspects(step):
    """Yields what differs, unless it did in the same way before the step.
    While the two are in different phases, we need only pass what Linux does.
    """
    linux, ours = step.linux, step.ours
    if step.linux_before.phase != step.ours_before.phase:
        if ours.verdict in REFUSED and linux.verdict not in REFUSED:
            yield "verdict"
        return

    if linux.verdict != ours.verdict:
        yield "verdict"
    elif linux.packet != ours.packet:
        yield "packet"
    for aspect in ("phase", "timeout"):
        now, before = ([getattr(each, aspect) for each in pair] for pair in (
            (linux, ours), (step.linux_before, step.ours_before)))
        if now[0] != now[1]:
            if now != before:
                yield aspect
            break


class Tally:
    def __init__(self):
        self.n_steps = self.n_compared = 0
        self.intended = collections.Counter()
        self.unintended = {}

    def compare(self, case, pause, linux, ours):
        self.n_steps += len(case.script)
        before = [Outcome(None, None, *NO_ENTRY)] * 2
        earlier = []
        for i, (word, *now) in enumerate(zip(case.script, linux, ours)):
            self.n_compared += before[0].phase == before[1].phase
            if word[2:] == "again":
                word = earlier[-1]
            is_old = 0 < pause <= i and bool(linux[pause - 1].state)
            step = Step(case.protocol, earlier[:], is_old, word[0],
                        word[2:], *now, *before)
            for aspect in _aspects(step):
                if name := explain(aspect, step):
                    self.intended[name] += 1
                else:
                    self._complain(case, i, aspect, step)
            before = now
            if word[2:] not in ("error", "garbled"):
                earlier.append(word)

    def _complain(self, case, i, aspect, step):
        """Keeps the shortest example of each kind."""
        def text(old, new):
            return (f"{old.state} {old.timeout} -> {new.verdict} {new.state} "
                    f"{new.timeout}")

        kind = (f"{aspect} of {step.side}.{step.what}: Linux "
                f"{text(step.linux_before, step.linux)}, ours "
                f"{text(step.ours_before, step.ours)}")
        example = case.describe(i)
        if aspect == "packet":
            for src, dst, _, l4 in (step.linux.packet, step.ours.packet):
                example += f"\n    {src} > {dst} {l4.hex()}"
        self.unintended[kind] = min(self.unintended.get(kind, example),
                                    example, key=len)


def _groups(rng, protocol):
    """Yields a kind of actor, its scripts, and the step that comes after a
    pause."""
    if protocol == "tcp":
        yield scripts.Tcp, scripts.tcp_stories(rng) + scripts.tcp_orders(), -1
    elif protocol == "sctp":
        yield (scripts.Sctp, scripts.sctp_stories(rng) + scripts.sctp_orders(),
               -1)
    else:
        orders = scripts.datagram_orders
        yield scripts.Udp, orders("data error garbled", 3), -1
        yield scripts.Udp, orders("data", 5), 2
        yield scripts.Ping, orders("request reply error garbled", 3), -1
        yield scripts.Other, orders("data error", 3), -1


def differential(box, protocol, seed):
    """Every mode must give the same, and that must be what Linux gives but
    for the differences that are listed."""
    rng = random.Random(int(seed))
    linux, ours, tally = Linux(box), Ours(box), Tally()
    batches = [([Case(rng, number, actor, script) for number, script
                 in enumerate(group[i:i + 400], 1)], pause)
               for actor, group, pause in _groups(rng, protocol)
               for i in range(0, len(group), 400)]
    results = {}
    for mode in each_mode(ours.switch):
        for i, (cases, pause) in enumerate(batches):
            outcomes = _record(ours, cases, pause)
            first = results.setdefault(i, outcomes)
            for case in cases:
                for step, pair in enumerate(zip(first[case.number],
                                                outcomes[case.number])):
                    assert pair[0] == pair[1], (mode, case.describe(step),
                                                pair)
            _check_expiry(ours)

    os.sched_setaffinity(0, {box.cpu})      # Linux then keeps their order.
    for i, (cases, pause) in enumerate(batches):
        expected = _record(linux, cases, pause)
        for case in cases:
            tally.compare(case, pause, expected[case.number],
                          results[i][case.number])

    print(f"compared {tally.n_compared} of {tally.n_steps} packets")
    print(dict(tally.intended))
    for kind, example in sorted(tally.unintended.items()):
        print(f"DIFFERS: {kind}\n    {example}")
    assert not tally.unintended, len(tally.unintended)
    protocols = {case.protocol for cases, _ in batches for case in cases}
    absent = {name for name, (its, _, _) in DIFFERENCES.items()
              if its in protocols and name not in tally.intended}
    assert absent <= NOT_ON_EVERY_KERNEL, absent
    assert tally.n_compared > 0.8 * tally.n_steps
