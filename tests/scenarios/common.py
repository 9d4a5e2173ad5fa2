# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What scenarios share."""

import collections
import functools
import json
import os
import re
import subprocess
import sys
from ipaddress import ip_address
from pathlib import Path

from spillway_rig import conversations, ovn, packets, rss, sandbox
from spillway_rig.generator import Generator
from spillway_rig.switch import NO_PERIODIC_DUMPS, OFF, STOCK_PLACEMENT, Switch

# A generator that waits for room overloads any NIC.  With this target, that
# does not make the backlog shed its packets.
NO_SHEDDING = {"pmd-backlog-target-us": 10000000}
ON = {"ecmp-fastpath": "on"}
VERIFY = {"ecmp-fastpath": "verify"}

# All features are off, but flows go where they do by default.
ONLY_PLACEMENT = {**OFF, "ecmp-hash": None, "ecmp-resilient": None}

# These make a switch start and settle sooner, and share a CPU with another.
QUICK = {"per-port-memory": True, "max-revalidator": 100, "pmd-maxsleep": 100}

# Packets that wait for an upcall keep only the order of their own flows, and
# how many do is down to timing.  This is for a test that depends on either.
NO_WAITING = {"pmd-upcall-share": 100}

# A name that a shell, a terminal or a parser could act on.
HOSTILE = "a\"b'c $(false)\\d\x1b[2J\x7f\x9b\n\u00e9"

# How many times slower than usual the build is, as with sanitizers.
SLOWDOWN = int(os.environ.get("SLOWDOWN", 1))

# How many times more memory it touches.  A sanitizer shadows all of it, pads
# each allocation, and puts off reusing those that are freed.
BLOAT = int(os.environ.get("BLOAT", 1))

_switches = []


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(77)


@functools.cache
def base_version():
    """Returns the series of Open vSwitch under test, such as (3, 1)."""
    text = subprocess.check_output([sandbox.program("ovs-vsctl"), "--version"],
                                   text=True)
    return tuple(map(int, re.search(r"(\d+)\.(\d+)\.", text).groups()))


def stock_checks_ip_header():
    """Early 3.3 and 3.5 take its checksum for good unless a NIC objects."""
    return base_version() not in ((3, 3), (3, 5))


def flipped(frame, offset, bit=1):
    """Returns 'frame' with one bit changed.  'offset' may be negative."""
    spoiled = bytearray(frame)
    spoiled[offset] ^= bit
    return bytes(spoiled)


def need_two_cpus(box):
    if box.cpu == box.pmd_cpu:
        skip("two CPUs are needed")


def start_switch(box, config=None, **options):
    """Returns a switch that must exit cleanly at the end of the test."""
    if os.environ.get("STOCK"):
        options["binary"] = sandbox.program("stock")
    config = config or {}
    if box.pmds > 1 and "pmd-cpu-mask" not in config:
        options["pmds"] = box.pmds
        config = {"pmd-maxsleep": 2000, **config}
    return adopt(Switch(box, config={**QUICK, **config}, **options))


def adopt(switch):
    _switches.append(switch)
    return switch


def stop_all():
    while _switches:
        switch = _switches.pop()
        switch.check_alive()
        assert switch.stop() == 0


def bridge(box, config=None, **options):
    switch = start_switch(box, config, **options)
    switch.add_bridge("br0")
    return switch


def _add_up(values):
    if isinstance(values[0], dict):
        return {key: _add_up([value[key] for value in values if key in value])
                for key in set().union(*values)}
    if isinstance(values[0], list):
        return sum(values, [])
    return (sum(values) if all(type(value) is int for value in values)
            else values[0])


def fastpath_totals(switch):
    """Returns what ecmp-show says of a PMD, for all of them together."""
    return _add_up([pmd for pmd in switch.show("ecmp")["pmds"]
                    if pmd["core"] is not None])


def howto_blocks(name):
    """Returns the shell commands of a page of the manual."""
    text = (Path(__file__).parents[2] / "Documentation" / name).read_text()
    return [re.sub(r"^   ", "", block, flags=re.M) for block in
            re.findall(r"code-block:: sh\n((?:\n|   .*\n)+)", text)]


def slowly(output, cost=100):
    """Returns actions that take about cost/20 microseconds per packet."""
    passes = max(cost // SLOWDOWN, 1)
    return ",".join([*(f"ct(zone={i})" for i in range(passes)), output])


def numbered(count, sizes=(64,), dst="20.0.0.1"):
    """Returns frames of one UDP flow that all differ."""
    return [packets.ip("10.0.0.2", dst, packets.UDP, packets.udp(
        1, 2, (i.to_bytes(4, "big") * 2500)[:sizes[i % len(sizes)] - 46]))
        for i in range(count)]


def mempool_size(switch, port):
    text = switch.appctl("netdev-dpdk/get-mempool-info", port)
    return int(re.search(r"size=(\d+)", text)[1])


def mbufs_in_use(switch, port):
    text = switch.appctl("netdev-dpdk/get-mempool-info", port)
    return int(re.search(r"in use \((\d+)\)", text)[1])


def flow_of(frame):
    """Returns the headers of 'frame', less what varies within a flow."""
    l3 = 14
    while frame[l3 - 2:l3] in (b"\x81\x00", b"\x88\xa8"):
        l3 += 4
    ip = frame[l3:]
    if frame[l3 - 2:l3] == b"\x08\x00" and len(ip) >= 20:
        l4 = (ip[0] & 15) * 4
        header, plain = ip[:2] + ip[6:10] + ip[12:20], ip[9] in (6, 17, 132)
        length = int.from_bytes(ip[2:4], "big")
    elif frame[l3 - 2:l3] == b"\x86\xdd" and len(ip) >= 40:
        l4 = 40
        header, plain = ip[:4] + ip[6:40], ip[6] in (6, 17, 132)
        length = int.from_bytes(ip[4:6], "big") + 40
    else:
        return frame
    # Stock treats a packet with a bad L3 or L4 header as another flow.
    tcp = header[5 if l4 != 40 else 4] == 6
    need = (ip[l4 + 12] >> 4) * 4 if tcp and len(ip) > l4 + 12 else 12
    if not l4 + max(need, 20 * tcp) <= length <= len(ip) or need < 20 * tcp:
        return frame
    # It also reorders a flow whose packets match different megaflows.
    syn = bytes([ip[l4 + 13] & 2]) if tcp else b""
    teid = ip[l4 + 12:l4 + 16] if ip[l4 + 2:l4 + 4] == b"\x08\x68" else b""
    # Flows in a Geneve tunnel can have one outer port.
    geneve = ip[l4 + 8:] if ip[l4 + 2:l4 + 4] == b"\x17\xc1" else b""
    inner = geneve and flow_of(geneve[8 + geneve[0] % 64 * 4:])
    return (frame[:l3] + header + ip[l4:l4 + 4] + syn + teid + inner if plain
            else frame)


def assert_same_output(expected, actual):
    """Compares dicts from port to frames: bytes, and order within flows."""
    for port in expected:
        flows = [collections.defaultdict(list) for _ in range(2)]
        for by_flow, output in zip(flows, (expected, actual)):
            for frame in output[port]:
                by_flow[flow_of(frame)].append(frame.hex())
        for flow in flows[0].keys() | flows[1].keys():
            assert flows[0][flow] == flows[1][flow], (
                port, len(expected[port]), len(actual[port]),
                [len(by_flow[flow]) for by_flow in flows],
                [[frame[:150] for frame in by_flow[flow]
                  if by_flow[flow].count(frame) > other[flow].count(frame)][:4]
                 for by_flow, other in (flows, flows[::-1])])


def assert_same_counts(expected, actual):
    """Stock forgets the bytes of a batch if a revalidator reads its megaflow
    just then.  So 'expected' must be counted with NO_PERIODIC_DUMPS."""
    assert actual == expected, (actual - expected, expected - actual)


def assert_all_pmds_used(switch, before):
    """'before' is from received_by_pmd()."""
    counts = [n - before[cpu] for cpu, n in switch.received_by_pmd().items()]
    assert len(counts) == switch.sandbox.pmds and min(counts) > 0, counts


class Rig:
    """A switch with a generator in front of it and recorders behind it."""

    must_use_all_pmds = False       # In each run().

    def __init__(self, switch, generator, recorders, bridges, gateway=None):
        self.switch = switch
        self.generator = generator
        self.recorders = recorders
        self.bridges = bridges
        self.gateway = gateway
        # Leave out bond members, which send LACP of their own.
        self.counted_ports = ["in", *recorders]

    def counters(self):
        """Returns every OpenFlow, group and port counter, by description."""
        self.switch.settle()
        counts = collections.Counter()
        for name in self.bridges:
            for line in self.switch.ofctl("dump-flows", name).splitlines():
                if re.search(r"\w_timeout=\d+, ", line):
                    continue        # Learned, and it may be gone next time.
                if m := re.search(r"(table=\d+), n_packets=(\d+), "
                                  r"n_bytes=(\d+), (?:\w+_age=\d+, )*(.*)",
                                  line):
                    counts[name, m[1], m[4], "packets"] += int(m[2])
                    counts[name, m[1], m[4], "bytes"] += int(m[3])
            for group, rest in re.findall(
                    r"group_id=(\d+),(.*)",
                    self.switch.ofctl("dump-group-stats", name)):
                for i, (kind, n) in enumerate(re.findall(
                        r"(packet|byte)_count=(\d+)", rest)):
                    counts[name, "group", group, i // 2, kind + "s"] = int(n)
        ports = self.switch.port_stats()
        for port in self.counted_ports:
            for kind, n in ports[port].items():
                counts[port, kind] = n
        return counts

    def output(self):
        self.switch.wait_idle()
        return {port: [frame for frame in recorder.read()
                       if port in self.counted_ports
                       or frame[12:14] != b"\x88\x09"]
                for port, recorder in self.recorders.items()}

    def run(self, send):
        """Returns what 'send' makes come out, and what that was counted as."""
        self.output()
        before, received = self.counters(), self.switch.received_by_pmd()
        send()
        output = self.output()
        if self.must_use_all_pmds:
            assert_all_pmds_used(self.switch, received)
        return output, self.counters() - before

    def replace_daemon(self, name):
        """Puts the program 'name' between the generator and the recorders."""
        self.switch.replace_daemon(sandbox.program(name))
        self.reconnect()

    def reconnect(self):
        """Call this once a new daemon has opened the ports."""
        self.generator.close()
        self.generator = Generator(self.switch.sandbox, self.generator.devices,
                                   queues=self.generator.queues).connect()
        for port, recorder in self.recorders.items():
            self.recorders[port] = packets.PcapTail(recorder.path)

    def compare(self, frames, configs=({}, VERIFY), base=None, stock=True,
                across_daemons=lambda output: output):
        """Checks that our daemon forwards as the distribution's does, with its
        features off and with each of 'configs'.  'frames' may be a function
        that sends.  Returns the output, and the lowest hit rate.

        The daemons take turns on one database, since OVN orders next hops
        differently in each.  'across_daemons' picks from an output what they
        must agree on.  If 'base' makes ours differ on purpose, 'stock' is
        false and ours with its features off is the reference.  So it is too
        where a select group places flows by our defaults."""
        send = frames if callable(frames) else (
            lambda: self.generator.play(frames))
        switch = self.switch
        if self.gateway:
            self.gateway.ovn.pause()    # It sends ARP when it likes.
        # OVS can miscount the last packets of a megaflow that expires.
        base = {"max-idle": 3600000, **(base or {})}

        def learn():
            self.run(send)      # Bridges learn addresses.
            return self.run(send)

        def check(expected, view=lambda output: output):
            output, counts = self.run(send)
            assert_same_output(view(expected[0]), view(output))
            assert_same_counts(expected[1], counts)
            return output, counts

        def hit_rate(expected, config):
            switch.replace_config({**base, **config})
            switch.appctl("revalidator/purge")
            for caches in ("cold", "warm"):
                print(f"comparing {config}, {caches}")
                switch.clear_stats()
                check(expected)
                stats = switch.pmd_stats()
                assert not stats.get("ecmp fastpath differences")
            return stats["ecmp fastpath hits"] / stats["packets received"]

        rates = []
        if stock:
            switch.replace_config({**base, **NO_PERIODIC_DUMPS})
            self.replace_daemon("stock")
            assert "spillway/" not in switch.appctl("list-commands")
            expected = learn()
            switch.replace_config({**OFF, **base})
            self.replace_daemon("ovs-vswitchd")
            self.run(send)
            expected = check(expected, across_daemons)
        selects = any("type=select" in switch.ofctl("dump-groups", name)
                      for name in self.bridges)
        if stock and selects:
            rates.append(hit_rate(expected, {**configs[0], **STOCK_PLACEMENT}))
        if selects or not stock:
            switch.replace_config({**ONLY_PLACEMENT, **base})
            expected = learn()
        rates += [hit_rate(expected, config) for config in configs]
        return expected[0], min(rates)


def openflow_rig(box, ports="ab", config=None, **options):
    switch = bridge(box, config, **options)
    device = switch.add_cable("br0", "in", "ofport_request=100")
    recorders = {port: switch.add_recorder("br0", port, f"ofport_request={i}")
                 for i, port in enumerate(ports, 1)}
    return Rig(switch, Generator(box, [device]).connect(), recorders, ["br0"])


def stock_rig(box, ports):
    """Returns a rig on the distribution's daemon, to compare counters with."""
    rig = openflow_rig(box, ports, NO_PERIODIC_DUMPS,
                       binary=sandbox.program("stock"))
    if box.pmds > 1:
        # Stock drops packets if two PMDs make their first upcalls at once.
        for frame in conversations.frames_of(rss.to_all_queues(
                [ip_address("192.0.2.1")], box.pmds)):
            rig.generator.play([frame])
            rig.output()
    return rig


def gateway_rig(box, networks, config=None, two_way=False, **options):
    """Returns a rig on an OVN router.  With 'two_way', the generator's ports 1
    and 2 send from the uplinks."""
    switch = start_switch(box, config)
    gateway = ovn.Gateway(switch, **options)
    gateway.add_routes(networks)
    devices = [switch.add_cable("br-in", "in"),
               *(switch.add_cable(f"br-{port}", f"from-{port}")
                 for port in ovn.UPLINKS if two_way)]
    recorders = {port: switch.add_recorder(f"br-{port}", port)
                 for port in ovn.UPLINKS}
    gateway.finish()
    if two_way:
        gateway.pin_uplinks()
    return Rig(switch, Generator(box, devices).connect(), recorders,
               ["br-int", "br-in", "br-a", "br-b"], gateway)


def tool(box, *args, status=0):
    """Runs ovs-spillway, whose default sockets and files are in 'box'."""
    result = subprocess.run([sandbox.program("ovs-spillway"), *args],
                            env=box.environment(box.dir), capture_output=True,
                            stdin=subprocess.DEVNULL, encoding="utf-8")
    assert status in (None, result.returncode), result
    assert not re.search("Sanitizer|runtime error", result.stderr), result
    return result


def losses(switch, place="datapath"):
    """Returns the packets that "metrics" counts as lost there, by cause."""
    families = json.loads(tool(switch.sandbox, "metrics", "--json",
                               f"--target={switch.dir}/vswitchd.ctl").stdout)
    counts = collections.Counter()
    for sample in families["spillway_lost_packets_total"]["samples"]:
        if sample["labels"]["place"] == place:
            counts[sample["labels"]["cause"]] += sample["value"]
    return +counts


def assert_losses(switch, before=None, place="datapath", **expected):
    """A thread takes a moment to publish its counts."""
    def new():
        return losses(switch, place) - (before or collections.Counter())
    try:
        sandbox.wait_until("the counts", lambda: new() == expected, 10)
    except sandbox.Error:
        assert new() == expected, (new(), expected)


def each_mode(switch):
    """Yields with the fast path in each mode, and with nothing left over."""
    for mode in ("off", "on", "verify"):
        print(f"fast path {mode}")
        switch.configure({"ecmp-fastpath": mode})
        switch.appctl("dpctl/flush-conntrack")
        yield mode


def assert_plain_text(text):
    assert text and not re.search("[\0-\t\v-\x1f\x7f-\x9f]", text), repr(text)


def wait_until(what, condition):
    return sandbox.wait_until(what, condition, 60 * SLOWDOWN)
