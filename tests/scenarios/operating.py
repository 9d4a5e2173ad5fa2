# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The gateway how-to's sections on running the gateway."""

import collections
import os
import re
from pathlib import Path

from spillway_rig import packets

from .edge import Edge, section


def _drain(edge):
    drain, restore = section("Draining an uplink")
    before = edge.uplinks_of_flows()
    assert set(before.values()) == {"up1", "up2"}
    edge.wait_healthy(0)

    edge.run("OVN", drain)
    edge.wait_bfd("admin_down", "up")
    assert set(edge.uplinks_of_flows().values()) == {"up2"}
    edge.run("OVN", restore)
    edge.wait_bfd("up", "up")
    assert edge.uplinks_of_flows() == before
    assert not edge.wait_healthy(0.3)


def _weights(edge):
    edge.follow("Uplinks of unequal speed")
    edge.wait_bfd("up", "up")
    shares = collections.Counter(edge.uplinks_of_flows(512).values())
    assert 0.68 < shares["up2"] / 512 < 0.82, shares

    # Draining takes all the copies.
    edge.run("OVN", section("Draining an uplink")[0].replace(".1.1", ".2.1"))
    edge.wait_bfd("up", "admin_down")
    assert set(edge.uplinks_of_flows().values()) == {"up1"}


def _timeouts(edge):
    def longest():
        """Of the connections that SNAT has translated."""
        edge.gateway.appctl("dpctl/flush-conntrack")
        edge.uplinks_of_flows()
        return max(map(int, re.findall(
            r"src=20\.0\.0\.1,dst=198\.51\.100\.1,.*timeout=(\d+)",
            edge.gateway.appctl("dpctl/dump-conntrack", "-s"))))

    assert longest() > 20
    for _ in range(2):
        edge.follow("Timeouts for the router's zones")
    edge.gateway.settle()
    assert longest() <= 20


def captures(edge, in_pod=False):
    """Needs the probes.  This kubectl runs its command with no capability."""
    if Path("/proc/self/setgroups").read_text().strip() == "deny":
        print("no capture: tcpdump cannot change its user in this namespace")
        return
    script, wrapper = section("Capturing packets")
    if in_pod:
        manifest = Path(os.environ["SOURCE"], "k8s/base/daemonset.yaml")
        for line in ("hostNetwork: true", "- name: vswitchd"):
            assert line in manifest.read_text()
        script = ('kubectl() { while [ "$1" != -- ]; do shift; done; '
                  'setpriv --bounding-set=-all "$@"; }\n'
                  + wrapper + script.replace("br-ext", "br-bond0"))
    edge.run("gateway", script)

    frames = packets.PcapTail(edge.nets["gateway"].dir / "bond0.pcap").read()
    assert len(frames) == 100
    # Both ways, and with the uplinks' tags.
    assert {frame[12:14] for frame in frames} == {b"\x81\x00"}
    assert {frame[30] for frame in frames} == {198, 203}
    assert not edge.gateway.vsctl("list", "Mirror")
    assert "capture" not in edge.gateway.vsctl("show")


def sections(box):
    edge = Edge(box)
    edge.start_probes()
    _drain(edge)
    edge.stop_probes()
    _weights(edge)
    _timeouts(edge)
