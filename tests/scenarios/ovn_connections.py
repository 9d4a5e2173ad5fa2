# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Connections through OVN's NAT, load balancers and ACLs."""

import itertools
import random
import struct
import time
from ipaddress import ip_address

from spillway_rig import ovn
from spillway_rig.generator import Generator
from spillway_rig.packets import TCP, UDP

from .common import Rig, base_version, start_switch
from .conversations import CLIENT, SERVER, Tcp, Tuple, Udp, interleave
from .trio import (add_input, assert_each_side, assert_same_table,
                   ordinary_packets, read_table, tracked_by_pmd, two_pmds)

VM_MAC, VM_ROUTER_MAC = "02:00:00:00:09:01", "02:00:00:00:01:09"


def _ovn_rig(box):
    """Returns a rig whose generator sends from a workload, and from the two
    uplinks.  The workload is behind a patch port, so that it can have both a
    generator and a recorder."""
    switch = start_switch(box, two_pmds(box))
    gateway = ovn.Gateway(switch)
    gateway.add_routes(["20.0.0.0/16", "2001:db8:1::/48"])
    switch.add_bridge("br-vm")
    switch.vsctl(*"""
        add-port br-vm to-int -- add-port br-int vif
        -- set Interface to-int type=patch options:peer=vif
        -- set Interface vif type=patch options:peer=to-int
           external_ids:iface-id=vm""".split())
    devices = [add_input(switch, "br-vm", "from-vm", CLIENT),
               *(add_input(switch, f"br-{port}", f"from-{port}", SERVER)
                 for port in ovn.UPLINKS)]
    recorders = {port: switch.add_recorder(f"br-{port}", port)
                 for port in ("vm", *ovn.UPLINKS)}
    switch.set_flows("br-vm", ["in_port=from-vm,actions=output:to-int",
                               "in_port=to-int,actions=output:vm"])

    nbctl = gateway.ovn.nbctl
    nbctl(*f"""
        lrp-add gw lrp-vm {VM_ROUTER_MAC} 10.0.9.1/24 fd00:9::1/64
        -- ls-add tenant -- lsp-add tenant to-gw -- lsp-set-type to-gw router
        -- lsp-set-addresses to-gw router
        -- lsp-set-options to-gw router-port=lrp-vm -- lsp-add tenant vm
        -- lr-nat-add gw snat 10.0.1.1 10.0.9.10
        -- lr-nat-add gw snat fd00:1::1 fd00:9::10
        -- lr-nat-add gw dnat_and_snat 10.0.1.100 10.0.9.11
        -- lb-add lb-tcp 30.0.0.1:80 10.0.9.12:8080 tcp -- lr-lb-add gw lb-tcp
        -- lb-add lb-udp 30.0.0.1:80 10.0.9.12:8080 udp -- lr-lb-add gw lb-udp
        -- acl-add tenant from-lport 100 ip allow-related
        -- acl-add tenant to-lport 100 ip4.dst!=10.0.9.10&&ip4 allow-related
        -- acl-add tenant to-lport 100 ip6.dst==2001:db8::/32 allow-related
        -- acl-add tenant to-lport 1 ip drop""".split(),
          "--", "lsp-set-addresses", "vm",
          f"{VM_MAC} 10.0.9.10 10.0.9.11 10.0.9.12 10.0.9.13 fd00:9::10")
    for i in range(2):
        nbctl("--ecmp-symmetric-reply", "lr-route-add", "gw", "40.0.0.0/16",
              ovn.next_hop(i))
    gateway.finish()
    gateway.pin_uplinks()
    rig = Rig(switch, Generator(box, devices, queues=3).connect(), recorders,
              ["br-int"], gateway)
    rig.counted_ports = list(recorders)
    return rig


def _ovn_conversations(rng, first_port):
    """Returns (conversation, the generator's port for each of its sides)."""
    links = [{"src_mac": VM_MAC, "dst_mac": VM_ROUTER_MAC},
             *({"src_mac": ovn.next_hop_mac(i),
                "dst_mac": f"02:00:00:00:01:{i + 1:02x}"} for i in range(2))]
    result = []
    for i, (kind, uplink, case) in enumerate(itertools.product(
            (Tcp, Tcp, Udp), (1, 2), range(6)), 1):
        far, far6, sender = f"20.0.0.{i}", f"2001:db8:1::{i}", f"40.0.0.{i}"
        outward, *addresses, dport = (
            (True, "10.0.9.10", far, "10.0.1.1", far, 80),
            (True, "fd00:9::10", far6, "fd00:1::1", far6, 80),
            (True, "10.0.9.11", far, "10.0.1.100", far, 80),
            (False, far, "10.0.1.100", far, "10.0.9.11", 80),
            (False, far, "30.0.0.1", far, "10.0.9.12", 8080),
            (False, sender, "10.0.9.13", sender, "10.0.9.13", 80))[case]
        addresses = [ip_address(address) for address in addresses]
        ports = (0, uplink) if outward else (uplink, 0)
        result.append((kind(
            rng, Tuple(*addresses[:2], first_port + i, 80),
            Tuple(*addresses[2:], first_port + i, dport),
            [links[port] for port in ports], twice=True, by_flags=True),
            ports))
    return result


def _fits_stock(frame):
    """An ICMP error that takes a symmetric route is past 3.1's limit on
    recirculation, so stock is no reference for it."""
    is_icmp = frame[12:14] == b"\x08\0" and frame[23] == 1
    return not (is_icmp and frame[30] == 40) or base_version() >= (3, 3)


def through_ovn(box):
    """SNAT, a floating IP, a load balancer, ACLs and symmetric replies."""
    rng = random.Random(1)
    rig = _ovn_rig(box)
    switch = rig.switch
    conversations = _ovn_conversations(rng, 2000)
    script = []
    for _, side in itertools.product(range(6), (CLIENT, SERVER)):
        turns = [(each.turn(side), ports[side])
                 for each, ports in conversations]
        script.append([list(filter(_fits_stock, interleave(
            rng, [frames for frames, its_port in turns if its_port == port])))
            for port in range(3)])
    tables, tracked = [], []

    def play(turn):
        for port, frames in enumerate(turn):
            if frames:
                rig.generator.play(frames, port=port)
        switch.wait_idle()

    def send():
        start = time.monotonic()
        switch.appctl("dpctl/flush-conntrack")
        for turn in script:
            play(turn)
        table, seconds = read_table(switch), time.monotonic() - start
        if seconds > 2:
            # UDP that was in use for so long has 120 seconds, and not 90.
            table.update({line: left - 30 for line, left in table.items()
                          if line.startswith("udp") and left > 90})
        tables.append((table, seconds))
        if switch.pmd_stats().get("ecmp fastpath hits"):
            tracked.append(tracked_by_pmd(switch))

    output, _ = rig.compare(send)
    (stock, stock_seconds), *_, (last, last_seconds) = tables
    assert stock.keys() == last.keys()
    # Stock forgets answered UDP sooner.
    expected = {line: last[line] if line.startswith("udp") else timeout
                for line, timeout in stock.items()}
    for table, seconds in tables[2:]:
        assert_same_table(expected, table,
                          2 + max(seconds, stock_seconds, last_seconds))
    n_sent = sum(len(frames) for turn in script for frames in turn)
    print(f"sent {n_sent}, tracked {tracked}")
    assert sum(map(len, output.values())) > n_sent * 0.8
    assert len(tracked) == 6, tracked
    for counts in tracked:
        assert_each_side(counts, n_sent // 4 + 1)

    for each, ports in conversations:
        for side, ends in enumerate(each.tuples):
            pattern = each.tuples[1 - side].reverse()
            pattern = pattern.src.packed + pattern.dst.packed + pattern.ports()
            exits = {port for port, frames in output.items()
                     if any(pattern in frame[22:58] for frame in frames)}
            assert len(exits) == 1, (ends, exits)
            if ends.dst.packed[0] == 40:
                assert exits == {ovn.UPLINKS[ports[CLIENT] - 1]}, ends

    rig.gateway.ovn.resume()
    rig.gateway.ovn.sync()
    replies = []
    for i, mode in enumerate(("off", "on", "verify"), 3):
        switch.replace_config({"ecmp-fastpath": mode})
        replies.append(_deny_open_connections(rig, play, rng, i * 1000))
        assert mode == "off" or sum(tracked_by_pmd(switch)) > 0
    assert replies[1:] == replies[:1] * 2, replies


def _deny_open_connections(rig, play, rng, first_port):
    """Returns the connections whose replies OVN still lets through."""
    conversations = _ovn_conversations(rng, first_port)

    def exchange(frames_of):
        """Returns the clients' ports that get through, for each side."""
        result = []
        for side in (CLIENT, SERVER):
            play([[frame for each, ports in conversations
                   if ports[side] == port for frame in frames_of(each, side)]
                  for port in range(3)])
            result.append({
                struct.unpack_from("!HH", frame,
                                   34 if frame[12] == 8 else 54)[side]
                for frames in rig.output().values() for frame in frames
                if frame[12:14] + frame[23:24] in (b"\x08\0\6", b"\x08\0\x11")
                or frame[12] == 0x86 and frame[20] in (TCP, UDP)})
        return result

    def data(each, side):
        return ordinary_packets([each], side, 3)

    for _ in range(3):
        exchange(lambda each, side: each.turn(side))
    everyone = {each.tuples[CLIENT].sport for each, _ in conversations}
    assert exchange(data) == [everyone] * 2

    first = first_port + len(everyone) // 2
    denied = {port for port in everyone if port >= first}
    ports = ",".join(map(str, denied))
    match = f"tcp.src=={{{ports}}} || udp.src=={{{ports}}}"
    for direction in ("from-lport", "to-lport"):
        rig.gateway.ovn.nbctl("acl-add", "tenant", direction, "200", match,
                              "drop")
    rig.gateway.ovn.sync()
    rig.switch.clear_stats()
    for _ in range(2):
        requests, replies = exchange(data)
        assert requests == everyone - denied and replies < everyone
    return {port - first_port for port in replies}
