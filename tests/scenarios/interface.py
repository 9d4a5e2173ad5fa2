# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Keys and commands."""

import re

from spillway_rig import sandbox
from spillway_rig.switch import NULL_PORT, OFF

from .common import base_version, bridge, numbered, openflow_rig, wait_until

# What stock prints up to 3.7, and Spillway on every base.
STOCK_STATS = """\
pmd thread numa_id N core_id N:
  packets received: N
  packet recirculations: N
  avg. datapath passes per packet: N.N
  phwol hits: N
  mfex opt hits: N
  simple match hits: N
  emc hits: N
  smc hits: N
  megaflow hits: N
  avg. subtable lookups per megaflow hit: N.N
  miss with success upcall: N
  miss with failed upcall: N
  avg. packets per output batch: N.N
  idle cycles: N (N.N%)
  processing cycles: N (N.N%)
  avg cycles per packet: N.N (N/N)
  avg processing cycles per packet: N.N (N/N)
"""


def defaults(box):
    """Each feature comes on with DPDK, and its key turns it off.  The tests of
    spreading show that of resilient groups."""
    def features():
        report = switch.show("ecmp")
        trace = switch.appctl("ofproto/trace", "br0", "in_port=1,udp")
        return {"ecmp-fastpath": report["mode"] == "on",
                "ecmp-reroute": report["reroute"],
                "ecmp-hash": "hash(5-tuple(" in trace,
                "pmd-backlog-size": sizes("rx") == [131072],
                "pmd-tx-backlog-size": sizes("tx") == [32768]}

    def sizes(way):
        return [pmd[way]["size"] for pmd in switch.show("backlog")["pmds"]]

    switch = bridge(box, dpdk=False)
    switch.ofctl("add-group", "br0", "group_id=1,type=select," + ",".join(
        f"bucket=actions=mod_nw_dst:20.0.0.{i},LOCAL" for i in (1, 2)))
    switch.set_flows("br0", ["udp,actions=group:1"])
    assert not any(features().values()), features()

    switch.configure({"dpdk-init": True})
    switch.add_device("br0", "a", NULL_PORT)
    assert all(features().values()), features()
    for key in features():
        switch.replace_config({key: OFF[key]})
        assert [name for name, on in features().items() if not on] == [key]


def stock_when_off(box):
    """With each feature off, commands print what the stock daemon's do."""
    outputs = []
    for binary in (sandbox.program("stock"), None):
        rig = openflow_rig(box, "a", OFF, binary=binary)
        switch = rig.switch
        switch.set_flows("br0", ["ipv6,ipv6_dst=2001::/16,actions=drop",
                                 "ip,actions=output:a"])
        rig.generator.play(numbered(100))
        assert len(rig.output()["a"]) == 100
        wait_until("statistics", lambda: "ovs_rx_qos_drops" in switch.vsctl(
            "get", "Interface", "in", "statistics"))
        text = "".join([
            # Stock 4.0 has given up that format.
            switch.appctl("dpif-netdev/pmd-stats-show")
            if base_version() < (4, 0) else "",
            switch.appctl("dpif-netdev/pmd-perf-show", "-nh"),
            switch.appctl("dpif-netdev/pmd-rxq-show"),
            switch.vsctl("get", "Interface", "in", "statistics"),
            switch.ofctl("dump-ports", "br0", "in")])
        outputs.append(re.sub(r" *(\d[\d.]*|NOT AVAIL)( %)?", "N", text)
                       + switch.appctl("ofproto/trace", "br0",
                                       "in_port=in,ipv6,ipv6_dst=3001::1"))
    assert outputs[0] == outputs[1], outputs


def stats_lines(box):
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.set_flows("br0", ["ip,actions=output:a"])
    rig.generator.play(numbered(500))
    switch.wait_idle()

    blocks = re.split(r"^\S.*\n", switch.appctl("dpif-netdev/pmd-stats-show"),
                      flags=re.M)[1:]
    assert len(blocks) == 2
    for block in blocks:
        assert re.search(r"  backlog depth: 0\n  backlog peak: \d+\n"
                         r"  backlog drops: 0\n  tx backlog depth: 0\n"
                         r"  tx backlog peak: 0\n  tx backlog drops: 0\n"
                         r"  ecmp fastpath hits: \d+\n"
                         r"  ecmp fastpath misses: \d+\n\Z", block), block
    stats = switch.pmd_stats()
    assert stats["packets received"] == 500
    assert stats["ecmp fastpath hits"] + stats["ecmp fastpath misses"] == 500
    assert "lookups: hit:499 missed:1 " in switch.appctl("dpctl/show")

    switch.clear_stats()
    assert not switch.pmd_stats()["ecmp fastpath hits"]
    switch.configure(OFF)
    assert not re.search("backlog|ecmp",
                         switch.appctl("dpif-netdev/pmd-stats-show"))
    rig.generator.play(numbered(1))
    switch.wait_idle()
    core = str(switch.show("backlog")["pmds"][0]["core"])
    text = switch.appctl("dpif-netdev/pmd-stats-show", "-pmd", core)
    assert re.sub(r"\d+", "N", text) == STOCK_STATS, text


def bad_values(box):
    switch = openflow_rig(box, "a", {"pmd-backlog-size": 1000,
                                     "ecmp-fastpath": "off"}).switch
    cases = {"pmd-backlog-size": ("-1", "16777216"),
             "pmd-tx-backlog-size": ("64k", "16777216"),
             "pmd-backlog-target-us": ("0", "10000000"),
             "ecmp-fastpath": ("yes", "verify"),
             "ecmp-hash": ("5tuple", "5-tuple"),
             "ecmp-hash-seed": ("4294967296", "4294967295"),
             "ecmp-resilient": ("on", "true"),
             "ecmp-reroute": ("yes", "true"),
             "ecmp-hold-down-ms": ("2s", "600000"),
             "pmd-upcall-share": ("0", "100"),
             "state-checkpoint-ms": ("-1", "3600000"),
             "conntrack-limit": ("1M", "4294967295"),
             "conntrack-host-limit": ("-1", "2147483647"),
             "nat-log-collector": ("10.0.0.1:0", "IP[:PORT]"),
             "state-max-age": ("0", "86400"),
             "pmd-cpu-auto": ("all", "1024")}
    for key, (value, _) in cases.items():
        switch.configure({key: value})
    switch.vsctl("set", "Interface", "in", "other_config:backlog-enable=no")
    switch.configure({"unrelated": 1})

    for key, (value, limit) in {**cases,
                                "backlog-enable": ("no", "true")}.items():
        warnings = re.findall(rf"\|WARN\|.*{key}=.*", switch.log())
        assert len(warnings) == 1, (key, warnings)
        assert f'"{value}"' in warnings[0] and limit in warnings[0]
    assert switch.show("ecmp")["mode"] == "on"
    assert switch.show("backlog")["pmds"][0]["rx"]["size"] == 131072
    assert switch.backlog_queue("in")["enabled"]

    for args in (["spillway/backlog-show", "--jsn"],
                 ["spillway/ecmp-show", "--max-chains=few"]):
        try:
            switch.appctl(*args)
            assert False, args
        except sandbox.Error as error:
            assert args[1] in str(error)
