# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Daemons that get the same traffic, and their connection tables."""

import collections
import re
import time

from spillway_rig import sandbox
from spillway_rig.generator import Generator
from spillway_rig.packets import ACK, RST, SYN, TCP, UDP
from spillway_rig.switch import NO_PERIODIC_DUMPS, STOCK_PLACEMENT

from . import pipelines
from .common import (VERIFY, Rig, assert_same_counts, assert_same_output,
                     bridge, need_two_cpus, wait_until)
from .conversations import CLIENT, FIN, SERVER, interleave
from .datagrams import ICMP, ICMP6
from .pipelines import INPUTS, OUTPUTS, UNTRANSLATED

# No connection expires by accident, and a timeout tells which state set it.
LONG_TIMEOUTS = {name: 2000 * i for i, name in enumerate((
    "tcp_syn_sent", "tcp_syn_recv", "tcp_established", "tcp_fin_wait",
    "tcp_time_wait", "tcp_close", "udp_first", "udp_single", "udp_multiple"),
    1)}


def tracked_by_pmd(switch, counter="tracked"):
    """Returns how many ct actions each PMD's fast path did itself."""
    return [pmd[counter] for pmd in switch.show("ecmp")["pmds"]
            if pmd["core"] is not None]


def table_usage(switch):
    return switch.show("stats")["connections"]


def dump_table(switch, *args):
    return switch.appctl("dpctl/dump-conntrack", *args).splitlines()


def read_table(switch):
    """Returns each connection's description, and the seconds it has left."""
    lines = dump_table(switch, "-m", "-s")
    table = {re.sub(r",(timeout|packets|bytes)=\d+", "", line):
             int(re.search(r",timeout=(\d+)", line)[1]) for line in lines}
    assert len(table) == len(lines)
    return table


def clients_of(table, zone):
    return {re.search(r"orig=\(src=([^,]+)", line)[1] for line in table
            if f",zone={zone}," in line + ","}


def assert_same_table(expected, actual, tolerance):
    assert expected.keys() == actual.keys(), (
        sorted(expected.keys() - actual.keys())[:3],
        sorted(actual.keys() - expected.keys())[:3])
    for line, timeout in expected.items():
        assert abs(timeout - actual[line]) <= tolerance, (
            line, timeout, actual[line], tolerance)


def two_pmds(box):
    """Or more, if the sandbox has more."""
    if box.pmds > 1:
        return {"max-idle": 3600000}
    need_two_cpus(box)
    return {"pmd-cpu-mask": hex(1 << box.cpu | 1 << box.pmd_cpu),
            "pmd-maxsleep": 1000, "max-idle": 3600000}


def add_input(switch, name, port, side):
    """Each side has a PMD of its own, unless RSS spreads both."""
    if switch.pmds > 1:
        return switch.add_cable(name, port)
    cpu = (switch.sandbox.pmd_cpu, switch.sandbox.cpu)[side]
    return switch.add_cable(name, port,
                            f'other_config:pmd-rxq-affinity="0:{cpu}"')


def set_timeouts(switch, zones, timeouts):
    switch.vsctl(
        "--", "--id=@dp", "create", "Datapath", "datapath_version=0",
        "--", "set", "Open_vSwitch", ".", "datapaths:netdev=@dp")
    # From 3.3 on, stock ignores a zone's policy until it changes.
    switch.vsctl(*(word for zone in zones for word in (
        "--", "add-zone-tp", "netdev", f"zone={zone}", "udp_first=1")))
    switch.vsctl(*(word for row in switch.vsctl(
        "--bare", "--columns=_uuid", "list", "CT_Timeout_Policy").split()
        for word in ("--", "set", "CT_Timeout_Policy", row, *(
            f"timeouts:{name}={value}" for name, value in timeouts.items()))))


def install_pipelines(switch, timeouts, flows=None):
    set_timeouts(switch, pipelines.ZONES, timeouts)
    switch.ofctl("add-group", "br0", pipelines.GROUP)
    switch.ofctl("add-meter", "br0", pipelines.METER)
    switch.set_flows("br0", flows or pipelines.flows())


def _is_usable(frame):
    """Returns true if source NAT is to let 'frame' go, though invalid."""
    if frame[12:14] == b"\x81\0":
        frame = frame[4:]
    protocol, l4 = (frame[23], 34) if frame[12] == 8 else (frame[20], 54)
    if protocol == TCP:
        return frame[l4 + 13] & (SYN | ACK | FIN | RST) == SYN | ACK
    elif protocol == UDP:
        return not any(frame[l4:l4 + 2]) and any(frame[l4 + 2:l4 + 4])
    return protocol in (ICMP, ICMP6)


def assert_each_side(counts, at_least):
    """'counts' are by PMD.  Only two PMDs have a side each."""
    assert (min(counts) >= at_least if len(counts) == 2
            else sum(counts) >= 2 * at_least), counts


class Trio:
    """The distribution's daemon, ours, and ours in verify mode, in step."""

    def __init__(self, box, timeouts=LONG_TIMEOUTS, flows=None):
        self.rigs = []
        for binary, config in (
                ("stock", NO_PERIODIC_DUMPS),
                ("ovs-vswitchd", STOCK_PLACEMENT),
                ("ovs-vswitchd", {**STOCK_PLACEMENT, **VERIFY})):
            switch = bridge(box, {**two_pmds(box), **config},
                            binary=sandbox.program(binary))
            devices = [add_input(switch, "br0", port, side)
                       for side, port in enumerate(INPUTS)]
            recorders = {port: switch.add_recorder("br0", port)
                         for port in (*OUTPUTS, UNTRANSLATED)}
            install_pipelines(switch, timeouts, flows)
            rig = Rig(switch, Generator(box, devices, queues=3).connect(),
                      recorders, ["br0"])
            rig.counted_ports = [*INPUTS, *OUTPUTS]
            self.rigs.append(rig)
        self.switches = [rig.switch for rig in self.rigs]
        self.ours = self.switches[1:]
        self.n_sent = [0, 0]
        self.n_output = dict.fromkeys(OUTPUTS, 0)
        self.n_untranslated = 0
        self._skew = 0      # The longest that the three took over one step.

    def _collect(self, side, frames):
        """Stock goes first, and shows how many frames the others drop."""
        n_dropped = 0

        def collect(rig):
            nonlocal n_dropped
            output = {port: [] for port in rig.recorders}

            def done():
                rig.switch.check_alive()
                for port, recorder in rig.recorders.items():
                    output[port] += recorder.read()
                return sum(map(len, output.values())) >= (
                    len(frames) - n_dropped)
            wait_until(f"{len(frames)} frames", done)

            if rig is self.rigs[0]:
                kept = list(filter(_is_usable, output[UNTRANSLATED]))
                n_dropped = len(output[UNTRANSLATED]) - len(kept)
                self.n_untranslated += n_dropped
                output[UNTRANSLATED] = kept
            elif n_dropped:
                rig.switch.wait_idle()
            return output
        return self.outputs(side, frames, collect)

    def outputs(self, side, frames, collect):
        start = time.monotonic()
        for rig in self.rigs:
            rig.generator.play(frames, port=side)
        outputs = [collect(rig) for rig in self.rigs]
        self._skew = max(self._skew, time.monotonic() - start)
        self.n_sent[side] += len(frames)
        return outputs

    def send(self, side, frames):
        """Returns the output, which must be the same from each."""
        if not frames:
            return {port: [] for port in OUTPUTS}
        expected, *others = self._collect(side, frames)
        for mode, output in zip(("on", "verify"), others):
            if output != expected:
                print(f"comparing mode {mode}, from the {INPUTS[side]}")
                assert_same_output(expected, output)
        for port in OUTPUTS:
            self.n_output[port] += len(expected[port])
        return expected

    def talk(self, rng, conversations, sides=(CLIENT, SERVER)):
        """Gives each side of each conversation a turn."""
        return [self.send(side, interleave(
            rng, [each.turn(side) for each in conversations]))
            for side in sides]

    def appctl(self, *command):
        expected, *others = (switch.appctl(*command)
                             for switch in self.switches)
        assert others == [expected] * 2, (expected, others)
        return expected

    def check_table(self):
        start = time.monotonic()
        expected, *others = map(read_table, self.switches)
        for table in others:
            assert_same_table(expected, table,
                              2 + self._skew + time.monotonic() - start)
        return expected

    def check_counters(self):
        expected, *others = (collections.Counter({
            key: n for key, n in rig.counters().items()
            if "+inv+trk-snat-dnat" not in str(key)}) for rig in self.rigs)
        for counts in others:
            assert_same_counts(expected, counts)
        for switch in self.ours:
            assert not switch.pmd_stats().get("ecmp fastpath differences")

    def assert_tracked(self, at_least):
        for switch in self.ours:
            tracked = tracked_by_pmd(switch)
            print(f"sent {self.n_sent}, tracked {tracked}")
            assert len(tracked) == max(switch.pmds, 2), tracked
            assert_each_side(tracked, at_least)


def ordinary_packets(conversations, side, count=1):
    return [each.ordinary(side) for each in conversations
            for _ in range(count)]
