# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Four PMDs at the same connections.  This is for ThreadSanitizer."""

import collections
import re
from ipaddress import ip_address

from spillway_rig import packets
from spillway_rig.packets import TCP, UDP
from spillway_rig.switch import NULL_PORT

from .common import bridge, wait_until
from .restarts import STATE, wait_checkpoint
from .trio import dump_table, table_usage, tracked_by_pmd

N_PMDS = 4
FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10
SERVER = {4: "20.0.0.1", 6: "2001:db8:1::1"}
PUBLIC = {4: "30.0.0.1", 6: "2001:db8:2::1"}
CLIENTS = {4: ip_address("10.0.0.1"), 6: ip_address("fd00::1")}

# Each of the crowd has two entries in the index for each of its zones.  That
# first grows at half of its 229,376 slots.
CROWD, CROWD_ZONES, CROWD_PORT = 4000, range(10, 26), 9

# Zone 1 has labels and helpers, and zone 2 has NAT.
FLOWS = [flow for ip, tcp, version, field in (
    ("ip", "tcp", 4, "nw_src"), ("ipv6", "tcp6", 6, "ipv6_src")) for flow in (
        f"priority=2,{ip},{field}={SERVER[version]},"
        "actions=ct(zone=2,nat,table=3)",
        f"priority=1,{ip},actions=ct(zone=1,table=1)",
        f"table=1,priority=3,{tcp},tp_dst=21,"
        "actions=ct(zone=1,commit,alg=ftp,table=2)",
        f"table=1,priority=2,{tcp},ct_state=+est,"
        "actions=ct(zone=1,commit,exec(set_field:1->ct_label),table=2)",
        f"table=1,priority=1,{ip},actions=ct(zone=1,commit,table=2)",
        f"table=2,{ip},actions=ct(zone=2,commit,nat(src={PUBLIC[version]}),"
        "table=4)",
        f"table=3,{ip},actions=ct(zone=1,table=4)",
        f"table=4,{ip},actions=output:out")]
FLOWS.append(f"priority=3,udp,tp_dst={CROWD_PORT},actions=" + ",".join(
    f"ct(zone={zone},commit,nat(src=40.0.0.{zone}))" for zone in CROWD_ZONES))


def _conversation(version, number):
    """Returns TCP from its SYN to its end, and some UDP."""
    client, port = CLIENTS[version] + number, 2000 + number
    service = 80 if number % 8 else 21
    offer = b"EPRT |%d|%s|%d|\r\n" % (1 + (version == 6), str(client).encode(),
                                      port)
    sent = 1 + len(offer)

    def ask(protocol, payload):
        return packets.ip(client, SERVER[version], protocol, payload,
                          udp_checksum=True)

    def answer(protocol, payload):
        return packets.ip(SERVER[version], PUBLIC[version], protocol, payload,
                          udp_checksum=True)

    def tcp(reply, flags, seq, ack, data=b""):
        ports = (service, port) if reply else (port, service)
        return (answer if reply else ask)(
            TCP, packets.tcp(*ports, flags, data, seq, ack))

    return [tcp(False, SYN, 0, 0), tcp(True, SYN | ACK, 0, 1),
            tcp(False, ACK, 1, 1), tcp(False, ACK, 1, 1, offer),
            tcp(True, ACK, 1, sent), tcp(False, FIN | ACK, sent, 1),
            tcp(True, FIN | ACK if number % 2 else RST, 1, sent + 1),
            tcp(False, ACK, sent + 1, 2),
            *2 * [ask(UDP, packets.udp(port, 53)),
                  answer(UDP, packets.udp(53, port))]]


def _capture(box, name, frames):
    return packets.write_pcap(box.dir / f"{name}.pcap", frames)


def _pin(pmd):
    return f'other_config:pmd-rxq-affinity="0:{pmd}"'


def _check_table(switch):
    """At rest, no two connections share a tuple, and the count is right."""
    lines = dump_table(switch)
    tuples = collections.Counter(
        (line.split(",")[0], re.findall(r"zone=\d+", line)[0], each)
        for line in lines
        for each in re.findall(r"(?:orig|reply)=\((.*?)\)", line))
    assert len(tuples) == 2 * len(lines), tuples.most_common(3)
    wait_until("the count", lambda: (
        table_usage(switch)["count"] == len(dump_table(switch))))


def four_pmds(box, rounds=3):
    """Each PMD replays the same frames, while other threads flush, dump, save
    and sweep.  Midway, a crowd from two of them makes the index grow."""
    switch = bridge(box, {**STATE, "pmd-cpu-mask": hex(2**N_PMDS - 1),
                          "pmd-backlog-size": 0, "pmd-tx-backlog-size": 0},
                    args=["--dummy-numa=" + ",".join("0" * N_PMDS)])
    switch.add_device("br0", "out", NULL_PORT)
    conversations = [_conversation(version, number)
                     for version in (4, 6) for number in range(40)]
    steady = _capture(box, "steady", [frame for turn in zip(*conversations)
                                      for frame in turn])
    crowd = _capture(box, "crowd", [
        packets.ip(CLIENTS[4], SERVER[4], UDP,
                   packets.udp(1024 + i, CROWD_PORT))
        for i in range(CROWD)])
    switch.set_flows("br0", FLOWS)
    ports = [f"in{pmd}" for pmd in range(N_PMDS)]
    for pmd, port in enumerate(ports):
        switch.add_replay("br0", port, steady, _pin(pmd))

    def traffic(flushes):
        for i in range(int(rounds)):
            goals = [n + 2000 for n in tracked_by_pmd(switch)]
            wait_until("traffic on each PMD", lambda: all(
                n >= goal for n, goal in zip(tracked_by_pmd(switch), goals)))
            switch.appctl("dpctl/flush-conntrack", *flushes[i % len(flushes)])
            switch.appctl("spillway/state-save")
            dump_table(switch, "-m", "-s", "zone=1")

    traffic([[], ["zone=1"], ["zone=2"]])
    wait_checkpoint(switch)
    for pmd in range(2):
        switch.add_replay("br0", f"crowd{pmd}", crowd, _pin(pmd))
    wait_until("the crowd", lambda: (
        table_usage(switch)["count"] >= CROWD * len(CROWD_ZONES)))
    switch.vsctl("del-port", "crowd0", "--", "del-port", "crowd1")
    traffic([["zone=1"], [f"zone={CROWD_ZONES[0]}"], []])
    assert min(tracked_by_pmd(switch, "shortcuts")) > 0

    switch.vsctl(*(word for port in ports
                   for word in ("--", "del-port", port)))
    switch.wait_idle()
    _check_table(switch)
    switch.appctl("dpctl/flush-conntrack")
    assert not dump_table(switch) and not table_usage(switch)["count"]
