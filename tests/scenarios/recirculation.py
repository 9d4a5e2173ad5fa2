# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Long paths fit the limit on recirculation, and loops end."""

from spillway_rig import ovn, packets

from .common import (assert_losses, base_version, each_mode, fastpath_totals,
                     losses, openflow_rig, start_switch, stock_rig, wait_until)
from .edge import Namespace, wait_listening
from .router_replies import add_host

LIMIT = 32
BUDGET = 2048


def _stock_limit():
    return 6 if base_version() < (3, 3) else 8


def _flows(count, network="20.0.0.0/16"):
    return packets.udp_flows(count, ovn.destinations([network], 1), [64])


def _add_tenant(net, north, i, kind):
    """Returns a guest behind a router that has 172.16.0.'i'."""
    mac, name = f"02:00:00:00:0{i}:10", f"guest{i}"
    north.nbctl(*f"""
        lr-add r{i} -- ls-add s{i}
        -- lrp-add r{i} out{i} 02:00:00:00:0{i}:02 172.16.0.{i}/24
        -- lrp-add r{i} in{i} 02:00:00:00:0{i}:01 10.{i}.0.1/24
        -- lr-nat-add r{i} snat 172.16.0.{i} 10.{i}.0.0/24
        -- acl-add s{i} from-lport 1 ip4 allow-related
        -- acl-add s{i} to-lport 1 ip4 allow-related
        -- lsp-add s{i} {name} -- lsp-set-addresses {name}""".split(),
                f"{mac} 10.{i}.0.10")
    for switch, port in ("public", f"out{i}"), (f"s{i}", f"in{i}"):
        north.nbctl(*f"""
            lsp-add {switch} to-{port} -- lsp-set-type to-{port} router
            -- lsp-set-addresses to-{port} router
            -- lsp-set-options to-{port} router-port={port}""".split())
    if kind == "gateway":
        north.nbctl("set", "Logical_Router", f"r{i}",
                    "options:chassis=chassis")
    else:
        north.nbctl("lrp-set-gateway-chassis", f"out{i}", "chassis")
    guest = add_host(net, north.switch, "br-int", name, mac,
                     {4: f"10.{i}.0.10"}, {4: f"10.{i}.0.1"},
                     f"external_ids:iface-id={name}")
    wait_until(name, lambda: north.nbctl("lsp-get-up", name).strip() == "up")
    return guest


def tenants(box, kind):
    """From one tenant's guest, through a balancer of its own and SNAT, to
    another tenant's balancer.  Both guests have stateful ACLs."""
    net = Namespace(box)
    switch = start_switch(box, wrapper=net.enter)
    north = ovn.Ovn(switch)
    switch.vsctl("wait-until", "Interface", "br-int", "ofport>0")
    north.add_provider("up")
    north.nbctl(*"""
        ls-add public -- lsp-add public up -- lsp-set-type up localnet
        -- lsp-set-addresses up unknown
        -- lsp-set-options up network_name=up""".split())
    client, server = (_add_tenant(net, north, i, kind) for i in (1, 2))
    north.nbctl(*"""
        lb-add lb1 10.9.0.1:80 172.16.0.2:80 -- lr-lb-add r1 lb1
        -- lb-add lb2 172.16.0.2:80 10.2.0.10:5201 -- lr-lb-add r2 lb2
        -- ls-lb-add s2 lb2""".split())
    if kind == "distributed":
        # Such a router does not translate the replies from outside back.
        north.nbctl("ls-lb-add", "s1", "lb1")
    north.sync()
    server.start("iperf3", "-s")
    wait_listening(server, 5201)

    for _ in each_mode(switch):
        for address in "172.16.0.2", "10.9.0.1":
            client.shell(f"iperf3 -c {address} -p 80 -n 1M "
                         "--connect-timeout 10000")
    assert "recirculation depth" not in switch.log()


def _chain(first, last, match="ip"):
    """Returns rules that recirculate from each table to the next."""
    return [*(f"table={i},{match},actions=ct(zone={i},table={i + 1})"
              for i in range(first, last)), f"table={last},actions=output:a"]


def limit(box, method):
    """It is the same in each mode, whether the fast path takes all of a
    packet's passes, some or none."""
    rig = openflow_rig(box, "a")
    switch, frames = rig.switch, _flows(100)
    switch.ofctl("add-group", "br0", "group_id=1,type=select,"
                 f"selection_method={method},"
                 + "fields(ip_src,udp_src)," * (method == "hash")
                 + "bucket=actions=resubmit(,1)")
    for mode in each_mode(switch):
        for depth in 7, 8, 9, 10, LIMIT, LIMIT + 1:
            switch.set_flows("br0", ["ip,actions=group:1", *_chain(1, depth)])
            for _ in "cold", "warm":
                before = losses(switch)
                rig.generator.play(frames)
                assert sorted(rig.output()["a"]) == (
                    sorted(frames) if depth <= LIMIT else []), (mode, depth)
                if depth > LIMIT:
                    assert_losses(switch, before, recirc_error=len(frames))
    assert fastpath_totals(switch)["tracked"] >= 200


def groups_in_series(box):
    """The longest path that stock takes is not too long for our hashes."""
    rigs = [stock_rig(box, "a"), openflow_rig(box, "a")]
    frames = _flows(100)
    n_zones = _stock_limit() - 1
    for rig in rigs:
        for i in range(1, 7):
            rig.switch.ofctl("add-group", "br0", f"group_id={i},type=select"
                             + f",bucket=actions=resubmit(,{i})" * 2)
        rig.switch.set_flows("br0", [
            *(f"table={i},ip,actions=group:{i + 1}" for i in range(6)),
            *(f"table={i},ip,actions=ct(table={i + 1})"
              for i in range(6, 6 + n_zones)),
            f"table={6 + n_zones},actions=output:a"])
        for _ in ("cold", "warm"):
            rig.generator.play(frames)
            assert sorted(rig.output()["a"]) == sorted(frames)


def loop(box):
    """Packets that loop take nothing from the others in their batch."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    good, bad = _flows(500), _flows(500, "21.0.0.0/16")
    switch.set_flows("br0", [
        *_chain(0, 20),
        "table=1,priority=65535,ip,nw_dst=21.0.0.0/8,actions=ct(table=0)"])
    for _ in each_mode(switch):
        before = losses(switch)
        rig.generator.play([f for pair in zip(bad, good) for f in pair])
        assert sorted(rig.output()["a"]) == sorted(good)
        assert_losses(switch, before, recirc_error=len(bad))
    assert 1 <= switch.log().count("recirculation depth") < 30


def copying_loop(box):
    """Each pass doubles the packet.  The limit alone would allow billions."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.set_flows("br0", ["ip,actions=ct(table=0),ct(zone=1,table=0)"])
    for _ in each_mode(switch):
        before = losses(switch).get("recirc_error", 0)
        rig.generator.play(_flows(1))
        switch.wait_idle()
        wait_until("the drops", lambda: (
            losses(switch).get("recirc_error", 0) - before > BUDGET))
        assert (losses(switch)["recirc_error"] - before
                <= 2 * BUDGET + 2 ** (_stock_limit() + 1))
