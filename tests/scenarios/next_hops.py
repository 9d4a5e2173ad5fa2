# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Links that fail and next hops that come and go, under real OVN."""

import collections
import contextlib
import json
import os
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spillway_rig import cables, ovn, packets
from spillway_rig.cables import port
from spillway_rig.generator import Generator
from spillway_rig.sandbox import program
from spillway_rig.switch import STOCK_PLACEMENT

from .common import (SLOWDOWN, VERIFY, start_switch, stop_all, tool,
                     wait_until)

NO_REROUTE = {"ecmp-reroute": False}
NETWORKS = ["20.0.0.0/16", "2001:db8:1::/48"]


def _ports_by_flow(output):
    result = collections.defaultdict(list)
    for seen in output:
        result[seen.flow].append(seen.port)
    return result


def gateway(box, n_hops, config, taps=None):
    """Returns a gateway that has yet to be given routes and finished."""
    if SLOWDOWN > 1:
        # The generator gives up if a backlog takes 10 seconds to empty.
        config = {"pmd-backlog-size": 256, **config}
    switch = start_switch(box, {"max-idle": 3600000, "ecmp-hold-down-ms": 0,
                                **config}, own_network=False)
    rig = cables.Cables(switch, n_hops)
    rig.add_taps(range(n_hops) if taps is None else taps)
    return rig


def routed(box, n_hops, config, networks=NETWORKS):
    rig = gateway(box, n_hops, config)
    rig.add_routes(networks, range(n_hops))
    rig.finish()
    return rig


def states(rig):
    """Returns the states of the next hops on each port."""
    found = collections.defaultdict(set)
    for hop in rig.switch.show("ecmp")["next_hops"]:
        found[hop["port"]].add(hop["state"])
    return found


def set_link(rig, name, state, shown_as=None):
    rig.plug(name, state != "down")
    wait_until(f"{name} to be {state}",
               lambda: states(rig)[shown_as or name] == {state})


def assert_even(placement, ports):
    counts = collections.Counter(placement.values())
    assert set(counts) == set(ports), counts
    assert all(abs(n * len(ports) / len(placement) - 1) <= 0.1
               for n in counts.values()), counts


def assert_only_moved(before, after, *gone):
    """All flows come out, and just those of the ports in 'gone' have moved."""
    assert before.keys() == after.keys(), (len(before), len(after))
    assert all(name in before.values() for name in gone)
    wrong = collections.Counter(
        (before[flow], after[flow]) for flow in before
        if (after[flow] in gone if before[flow] in gone
            else after[flow] != before[flow]))
    assert not wrong, wrong


@contextlib.contextmanager
def main_thread_stuck(switch):
    """Nothing can start a revalidation, or tell a bond of a link, in here."""
    fifo = switch.dir / "fifo"
    os.mkfifo(fifo)
    reader = threading.Thread(target=switch.appctl,
                              args=["dpctl/add-flows", str(fifo)])
    reader.start()
    with open(fifo, "w"):
        yield
    reader.join()
    fifo.unlink()


def fail_under_traffic(rig, frames, name):
    """Unplugs 'name' and plugs it in again, with traffic running.  Returns the
    placement meanwhile."""
    before = rig.placement(frames)
    assert len(before) == len(frames) and name in before.values()
    victims = {flow for flow in before if before[flow] == name}
    output, meanwhile = [], {}

    def wait_for(what, condition):
        missing = set(victims)

        def step():
            output.extend(new := rig.read())
            meanwhile.update((seen.flow, seen.port) for seen in new
                             if seen.port != name)
            missing.difference_update(seen.flow for seen in new
                                      if condition(seen.port))
            return not missing
        wait_until(what, step)

    def settle(state):
        """With many routes, this takes longer than the capture lasts."""
        def wait():
            rig.wait_link(name, state)
            rig.switch.settle()

        with ThreadPoolExecutor(1) as executor:
            waiter = executor.submit(wait)
            wait_until("revalidation",
                       lambda: output.extend(rig.read()) or waiter.done())
            waiter.result()

    rig.generator.start(rate=20000, patient=True)
    with main_thread_stuck(rig.switch):
        rig.plug(name, False)
        wait_for("the flows to move", lambda other: other != name)
    settle("down")
    wait_for("the flows to stay", lambda other: other != name)
    rig.plug(name, True)
    settle("up")
    rounds = rig.generator.stop()["sent"] // len(frames)

    ports = _ports_by_flow(output + rig.output())
    wrong = collections.Counter(
        (before[flow], *set(ports[flow]), len(ports[flow]) - rounds)
        for flow in before.keys() - victims
        if set(ports[flow]) != {before[flow]}
        or not rounds <= len(ports[flow]) <= rounds + 1)
    assert not wrong, (wrong, rig.switch.port_stats(), re.findall(
        r"\w*drop\w* .*", rig.switch.appctl("coverage/show")))
    return before, {**before, **meanwhile}


def flows_to_one_host(networks, count):
    """Stock's hash sees only the XOR of the addresses, which has few values if
    both count up."""
    return [frame for network in networks for frame in packets.udp_flows(
        count, ovn.destinations([network], 1), [64])]


def table(n_routes):
    """Returns one route for each IP version, or 'n_routes' in all."""
    return NETWORKS if n_routes == 1 else [
        *ovn.prefixes(n_routes // 2), *ovn.prefixes(n_routes // 2, 6)]


def link_fails(box, n_hops, n_routes, mode, keys="both"):
    n_hops, networks = int(n_hops), table(int(n_routes))
    config = {} if keys == "both" else {**STOCK_PLACEMENT,
                                        "ecmp-reroute": True}
    rig = routed(box, n_hops, {**config, "ecmp-fastpath": mode}, networks)
    frames = (cables.flows(networks, 5000) if keys == "both"
              else flows_to_one_host(networks, 5000))
    ports = [port(hop) for hop in range(n_hops)]
    before, during = fail_under_traffic(rig, frames, ports[1])

    assert_only_moved(before, during, ports[1])
    assert_even(before, ports)
    assert_even(during, [name for name in ports if name != ports[1]])
    assert rig.placement(frames) == before
    assert rig.switch.show("ecmp")["n_next_hop_sets"] == 2
    if mode != "off":
        stats = rig.switch.pmd_stats()
        assert stats["ecmp fastpath hits"] > stats["packets received"] / 2


def edits(box, n_hops, mode, n_routes=1):
    """Removes and adds next hops, in any order."""
    n_hops, networks = int(n_hops), table(int(n_routes))
    rig = gateway(box, n_hops + 1, {"ecmp-fastpath": mode})
    hops = list(range(n_hops))
    rig.add_routes(networks, hops)
    rig.finish()
    frames = cables.flows(networks, 10000)

    def place(hops):
        rig.ovn.nbctl("lr-route-del", "gw")
        rig.add_routes(networks, random.Random(len(hops)).sample(hops,
                                                                 len(hops)))
        rig.ovn.sync()
        placement = rig.placement(frames)
        for size in (6, 18):
            assert_even({flow: name for flow, name in placement.items()
                         if len(flow) == size}, [port(hop) for hop in hops])
        return placement

    before = rig.placement(frames)
    for gone in (0, n_hops - 1):
        assert_only_moved(before, place([hop for hop in hops if hop != gone]),
                          port(gone))
    more = place([*hops, n_hops])
    assert_only_moved(more, before, port(n_hops))
    assert (sum(more[flow] != before[flow] for flow in before)
            <= 1.2 * len(before) / (n_hops + 1))
    assert place(hops) == before


def gateways_agree(box):
    """Two with other histories do, and one with itself after a restart."""
    frames = cables.flows(NETWORKS, 1000)
    config = {"ecmp-hash-seed": 7}
    first = routed(box, 4, config)
    placement = first.placement(frames)
    first.ovn.pause()           # It would race to restore the tables.
    first.switch.replace_daemon(program("ovs-vswitchd"))
    first.ovn.resume()
    first.generator.close()
    first.generator = Generator(box, first.generator.devices).connect()
    first.ovn.sync()
    assert first.placement(frames) == placement
    first.ovn.pause()
    stop_all()

    second = gateway(box, 5, {**config, "ecmp-fastpath": "off"},
                     taps=[3, 1, 4, 0, 2])
    second.ovn.nbctl("set", "Logical_Router", "gw",
                     "options:requested-tnl-key=99")
    second.add_routes(NETWORKS, [4, 2, 3])
    second.add_routes(["30.0.0.0/8", *NETWORKS], [1, 0])
    second.finish()
    second.placement(frames)
    for network, version in zip(NETWORKS, (4, 6)):
        second.ovn.nbctl("lr-route-del", "gw", network,
                         cables.address(4, version))
    second.ovn.sync()
    assert second.placement(frames) == placement

    second.switch.configure({"ecmp-hash-seed": 8})
    second.switch.settle()
    other = second.placement(frames)
    assert sum(other[flow] != placement[flow] for flow in other) > 1400


def edits_under_traffic(box):
    """OVN renumbers its buckets, and no packet of the others notices."""
    networks = ovn.prefixes(50)
    rig = gateway(box, 4, VERIFY)
    rig.add_routes(networks, range(4))
    rig.finish()
    frames = cables.flows(networks, 1000)
    before = rig.placement(frames)
    rig.generator.start(rate=5000, patient=True)
    for _ in range(3):
        rig.ovn.nbctl(*(word for network in networks for word in (
            "--", "lr-route-del", "gw", network, cables.address(0))))
        rig.ovn.sync()
        rig.add_routes(networks, [0])
        rig.ovn.sync()
    rounds = rig.generator.stop()["sent"] // len(frames)

    ports = _ports_by_flow(rig.output())
    assert not collections.Counter(before[flow] for flow in before
                                   if len(ports[flow]) < rounds)
    assert all(set(ports[flow]) == {name} for flow, name in before.items()
               if name != port(0))


def lasting_threads(switch):
    """Returns their names.  The thread of a checkpoint comes and goes, and at
    first has the main thread's name."""
    names = set()
    for path in Path(f"/proc/{switch.process.pid}/task").iterdir():
        with contextlib.suppress(OSError):
            names.add((path / "comm").read_text())
    return {name for name in names if not name.startswith("checkpoint")}


def flaps(box):
    rig = routed(box, 4, {**VERIFY, "ecmp-hold-down-ms": 20})
    frames = cables.flows(NETWORKS, 500)
    before = rig.placement(frames)

    def footprint():
        # A megaflow that revalidation changes is compiled by its next packet.
        rig.switch.settle()
        assert rig.placement(frames) == before
        report = rig.switch.show("ecmp")
        return (len(report["next_hops"]), report["n_next_hop_sets"],
                [pmd["memory_bytes"] for pmd in report["pmds"]],
                rig.switch.pmd_stats()["miss with success upcall"],
                lasting_threads(rig.switch))

    start = footprint()
    rig.generator.start(rate=5000, patient=True)
    for _ in range(100):
        set_link(rig, port(2), "down")
        set_link(rig, port(2), "up")
    rounds = rig.generator.stop()["sent"] // len(frames)

    ports = _ports_by_flow(rig.output())
    assert all(set(ports[flow]) == {name} and len(ports[flow]) >= rounds
               for flow, name in before.items() if name != port(2))
    assert rig.placement(frames) == before
    assert (end := footprint()) == start, (start, end)


def hold_down(box):
    """Also with no next hop left, and with the key off."""
    rig = routed(box, 3, {**STOCK_PLACEMENT, "ecmp-hold-down-ms": 600000})
    frames = cables.flows(NETWORKS, 500)
    stock = rig.placement(frames)
    rig.switch.configure({"ecmp-reroute": True})
    rig.switch.settle()
    assert rig.placement(frames) == stock

    set_link(rig, port(0), "down")
    without = rig.placement(frames)
    assert_only_moved(stock, without, port(0))
    set_link(rig, port(0), "hold-down")
    assert rig.placement(frames) == without

    # A link that is held down is better than none.
    for hop in (1, 2):
        set_link(rig, port(hop), "down")
    assert rig.placement(frames) == dict.fromkeys(stock, port(0))

    def buckets():
        rig.switch.settle()
        return [int(n) for n in re.findall(
            r"bucket\d:packet_count=(\d+)",
            rig.switch.ofctl("dump-group-stats", "br-int"))]

    def counted():
        old = buckets()
        rig.placement(frames)
        return [new - n for n, new in zip(old, buckets())]

    set_link(rig, port(0), "down")
    all_dead = counted()
    rig.switch.configure({"ecmp-reroute": False})
    rig.switch.settle()
    assert counted() == all_dead and sum(all_dead) == len(frames)

    for hop in (0, 2):
        set_link(rig, port(hop), "up")
    assert rig.placement(frames) == {flow: name for flow, name in stock.items()
                                     if name != port(1)}


def trace(rig, frame):
    text = rig.switch.appctl("ofproto/trace", "br-in", "in_port=in",
                             frame.hex())
    return text, re.findall(r'bridge\("br-(up\d)"\)', text)


def paths_agree(box, kind):
    """The fast path, the stock path and ofproto/trace."""
    rig = routed(box, 4, {"ecmp-hash": kind})
    frames = cables.flows(NETWORKS, 100) + [
        packets.ip("10.0.0.2", f"20.0.9.{i}", packets.UDP, packets.gtpu(i))
        for i in range(50)]
    for state in ("up", "down"):
        rig.placement(frames)
        set_link(rig, port(3), state)
        rig.switch.configure({"ecmp-fastpath": "off"})
        placement = rig.placement(frames)
        assert len(placement) == len(frames)
        for mode in ("on", "verify"):
            rig.switch.configure({"ecmp-fastpath": mode})
            rig.placement(frames)
            rig.switch.clear_stats()
            assert rig.placement(frames) == placement
            assert rig.switch.pmd_stats()["ecmp fastpath hits"] > 200
        for frame in frames:
            text, ports = trace(rig, frame)
            assert ports == [placement[cables.flow_of(frame)]], text
            assert ("has no live way out" in text) == (state == "down")


def snat(box, mode):
    """The port is only known after conntrack."""
    rig = gateway(box, 3, {"ecmp-fastpath": mode})
    rig.add_routes(NETWORKS[:1], range(3))
    rig.ovn.nbctl("lr-nat-add", "gw", "snat", "192.0.2.9", "100.64.0.0/10",
                  "--", "acl-add", "ls-up1", "to-lport", "1",
                  "udp.dst == 5001", "allow-related")
    rig.finish()
    frames = cables.flows(NETWORKS[:1], 600)
    rig.generator.play(frames)
    assert {seen.frame[26:30] for seen in rig.output()} == {b"\xc0\0\2\x09"}

    before, during = fail_under_traffic(rig, frames, port(1))
    assert_only_moved(before, during, port(1))
    assert rig.placement(frames) == before

    # Without either key it is still found.
    rig.switch.configure({"ecmp-reroute": False, "ecmp-resilient": False})
    rig.switch.appctl("revalidator/purge")
    rig.placement(frames)
    set_link(rig, port(1), "down")

    # Only a megaflow after conntrack changes, as the next hop moves.
    rig.switch.add_port("br-up1", "up9", *cables.tap_settings("up9"))
    rig.switch.appctl("fdb/add", "br-up1", "up9", "0", cables.mac(1))
    rig.switch.settle()
    assert states(rig).keys() == {port(0), "up9", port(2)}


def load_balancer(box):
    """Its backends keep their connections, whichever links they are on."""
    rig = gateway(box, 2, VERIFY)
    rig.ovn.nbctl("lb-add", "lb", "20.0.0.1:5001", ",".join(
        f"{cables.address(hop)}:5001" for hop in (0, 1)), "udp",
        "--", "lr-lb-add", "gw", "lb")
    rig.finish()
    frames = cables.flows(["20.0.0.0/30"], 400)[::2]
    before = rig.placement(frames)
    assert set(before.values()) == {port(0), port(1)}

    rig.plug(port(1), False)
    rig.wait_link(port(1), "down")
    rig.switch.appctl("dpctl/flush-conntrack")
    assert rig.placement(frames) == {
        flow: name for flow, name in before.items() if name == port(0)}
    assert not states(rig)


def unresolved(box):
    """ARP is sent on a live link, and the answer moves no flow."""
    rig = routed(box, 3, VERIFY, NETWORKS[:1])
    frames = cables.flows(NETWORKS[:1], 300)
    before = rig.placement(frames)
    rig.ovn.nbctl("static-mac-binding-del", "lrp-up1", cables.address(1))
    rig.ovn.sync()
    assert rig.placement(frames) == {
        flow: name for flow, name in before.items() if name != port(1)}
    assert [hop["mac"] for hop in rig.switch.show("ecmp")["next_hops"]] == [
        cables.mac(0), None, cables.mac(2)]
    wait_until("ARP", lambda: rig.switch.port_stats()[port(1)]["tx"]
               > list(before.values()).count(port(1)))

    # On a dead link it would never be answered.
    set_link(rig, port(1), "down")
    assert_only_moved(before, rig.placement(frames), port(1))


def resolved_ahead(box):
    """Linux answers for both of its addresses, with no traffic to prompt."""
    rig = gateway(box, 2, {})
    Path(f"/proc/sys/net/ipv6/conf/{port(1)}/disable_ipv6").write_text("0")
    for version, suffix in ((4, ["/24"]), (6, ["/64", "nodad"])):
        address = cables.address(1, version)
        rig.ovn.nbctl("static-mac-binding-del", "lrp-up1", address)
        box.run(box.dir, "ip", "address", "add", address + suffix[0],
                *suffix[1:], "dev", port(1))
    rig.add_routes(NETWORKS, range(2))
    wait_until("both answers", lambda: set(rig.ovn.sbctl(
        "--bare", "--columns=ip", "list", "MAC_Binding").split()) >= {
            cables.address(1, version) for version in (4, 6)})


def flooded_and_mirrored(box):
    """Neither the bridge's own port nor a mirror's is a way out."""
    rig = routed(box, 2, VERIFY)
    frames = cables.flows(NETWORKS, 200)
    before = rig.placement(frames)
    rig.plug("br-up1", True)
    rig.switch.appctl("fdb/del", "br-up1", "0", cables.mac(1))
    rig.switch.add_port("br-up1", "span", *cables.tap_settings("span"))
    rig.switch.vsctl(*"""--id=@p get Port span -- --id=@m create Mirror name=m
        select-all=true output-port=@p -- set Bridge br-up1 mirrors=@m
        """.split())
    rig.switch.appctl("revalidator/purge")
    assert rig.placement(frames) == before
    set_link(rig, port(1), "down")
    assert_only_moved(before, rig.placement(frames), port(1))


def vhost(box):
    rig = gateway(box, 2, NO_REROUTE, taps=[0])
    device = rig.switch.add_vhost("br-up1", port(1))
    rig.add_routes(NETWORKS, range(2))
    rig.finish()
    frames = cables.flows(NETWORKS, 200)
    lost = len(frames) - len(rig.placement(frames))
    view = json.loads(tool(box, "top", "--json", "--once", "--interval=0.1",
                           f"--target={rig.switch.dir}/vswitchd.ctl").stdout)
    assert [loss["packets"] >= lost > 100 for loss in view["losses"]
            if loss["port"] == port(1)] == [True], view

    rig.switch.configure({"ecmp-reroute": None})
    rig.switch.settle()
    assert len(rig.placement(frames)) == len(frames)
    guest = Generator(box, [device]).connect()
    wait_until("the guest", lambda: states(rig)[port(1)] == {"up"})
    assert len(rig.placement(frames)) == len(frames) - lost
    guest.process.kill()
    wait_until("the guest's end", lambda: states(rig)[port(1)] == {"down"})
    assert len(rig.placement(frames)) == len(frames)


def bond(box, mode, fastpath):
    """A member fails, and then the last."""
    rig = gateway(box, 2, {"ecmp-fastpath": fastpath}, taps=[0])
    hashes = mode in ("balance-tcp", "lb_output")
    members = rig.add_bond(1, 3, *(
        [f"bond_mode={mode}"] if not hashes else
        ["lacp=active", "bond_mode=balance-tcp",
         f"other_config:lb-output-action={json.dumps(mode == 'lb_output')}"]))
    rig.add_routes(NETWORKS, range(2))
    if hashes:
        rig.switch.answer_lacp("br-up1", members)
    rig.finish()
    frames = cables.flows(NETWORKS, 1000)
    used = sorted(set(rig.placement(frames).values()) - {port(0)})
    assert used == members if hashes else len(used) == 1

    before, during = fail_under_traffic(rig, frames, used[0])
    assert_only_moved(before, during, used[0])
    assert all(during[flow] in members for flow in before
               if before[flow] == used[0])

    for member in members:
        rig.plug(member, False)
    for member in members:
        rig.wait_link(member, "down")
    assert rig.placement(frames) == dict.fromkeys(before, port(0))
    assert states(rig)[port(1)] == {"down"}


def openflow(box, kind, mode):
    """Groups that are not OVN's keep their buckets while all links are up."""
    rig = gateway(box, 3, {**STOCK_PLACEMENT, "ecmp-fastpath": mode}, taps=[])
    rig.finish()
    rig.ovn.pause()
    switch = rig.switch
    for hop in range(3):
        switch.add_port("br-in", port(hop), *cables.tap_settings(port(hop)))
    method, before_group, weights = {
        "weights": ("", "", (1, 2, 6)),
        "recirculated": ("", "ct(commit),", (1, 1, 1)),
        "rss": ("selection_method=dp_hash,", "ct(commit),", (1, 1, 1)),
        "fields": ("selection_method=hash,fields(ip_src,udp_src),", "",
                   (1, 1, 1))}[kind]
    switch.ofctl("add-group", "br-in", f"group_id=1,type=select,{method}"
                 + ",".join(f"bucket=weight:{weight},actions=mod_dl_dst:"
                            f"{cables.mac(hop)},output:{port(hop)}"
                            for hop, weight in enumerate(weights)))
    switch.set_flows("br-in", [f"in_port=in,{protocol},actions={before_group}"
                               "group:1" for protocol in ("ip", "ipv6")])
    frames = cables.flows(NETWORKS, 2000)
    stock = rig.placement(frames)
    switch.configure({"ecmp-reroute": None})
    switch.settle()

    before, during = fail_under_traffic(rig, frames, port(1))
    assert before == stock == rig.placement(frames)
    assert_only_moved(before, during, port(1))
    moved = [during[flow] for flow in before if before[flow] == port(1)]
    assert abs(moved.count(port(0)) / len(moved)
               - weights[0] / (weights[0] + weights[2])) < 0.08
    assert (("hash(next-hop(" in switch.appctl("dpctl/dump-flows"))
            == (kind != "weights"))


def watched(box):
    """A bucket stays dead once its own group has given up on the port."""
    rig = gateway(box, 2, VERIFY, taps=[])
    rig.finish()
    rig.ovn.pause()
    switch = rig.switch
    for hop in (0, 1):
        switch.add_port("br-in", port(hop), *cables.tap_settings(port(hop)))
        switch.ofctl("add-group", "br-in", f"group_id={hop},type=ff,"
                     f"bucket=watch_port:{port(hop)},actions={port(hop)}")
    switch.ofctl("add-group", "br-in", "group_id=2,type=select,"
                 "bucket=actions=group:0,bucket=actions=group:1")
    switch.set_flows("br-in", [
        f"in_port=in,actions=mod_dl_dst:{cables.mac(0)},group:2"])
    frames = cables.flows(NETWORKS, 100)
    before = rig.placement(frames)

    rig.plug(port(1), False)
    rig.wait_link(port(1), "down")
    switch.settle()
    assert_only_moved(before, rig.placement(frames), port(1))
    assert [(hop["mac"], hop["port"]) for hop in switch.show("ecmp")[
        "next_hops"]] == [(None, port(0)), (None, port(1))]


def in_series(box):
    """The first router's next hop dies with the last link of the second's."""
    rig = gateway(box, 3, VERIFY)
    rig.ovn.add_router("far")
    rig.ovn.nbctl(*"""lrp-add gw near 02:00:00:00:09:01 10.9.0.1/24 peer=beyond
        -- lrp-add far beyond 02:00:00:00:09:02 10.9.0.2/24 peer=near
        """.split())
    for hop in (1, 2):
        uuid = rig.ovn.nbctl("get", "Logical_Router_Port", f"lrp-{port(hop)}",
                             "_uuid").strip()
        binding = f"lrp-{port(hop)}", cables.address(hop)
        rig.ovn.nbctl("--wait=sb", "static-mac-binding-del", *binding,
                      "--", "remove", "Logical_Router", "gw", "ports", uuid,
                      "--", "add", "Logical_Router", "far", "ports", uuid)
        rig.ovn.nbctl("static-mac-binding-add", *binding, cables.mac(hop))
    rig.ovn.add_routes("gw", [(NETWORKS[0], cables.address(0)),
                              (NETWORKS[0], "10.9.0.2")])
    rig.ovn.add_routes("far", [(NETWORKS[0], cables.address(hop))
                               for hop in (1, 2)])
    rig.finish()
    frames = cables.flows(NETWORKS[:1], 4000)
    before = rig.placement(frames)
    assert_even({flow: name for flow, name in before.items()
                 if name != port(0)}, [port(1), port(2)])

    set_link(rig, port(1), "down")
    assert rig.placement(frames) == {
        flow: port(2) if name == port(1) else name
        for flow, name in before.items()}
    set_link(rig, port(2), "down")
    assert rig.placement(frames) == dict.fromkeys(before, port(0))


def tunnel(box):
    """A tunnel is as live as the port that it leaves by."""
    rig = gateway(box, 2, VERIFY)
    rig.finish()
    rig.ovn.pause()
    switch = rig.switch
    for hop in (0, 1):
        switch.add_address(f"br-{port(hop)}", f"10.8.{hop}.1/24")
        switch.appctl("tnl/neigh/set", f"br-{port(hop)}", f"10.8.{hop}.2",
                      cables.mac(hop))
        switch.add_port("br-in", f"geneve{hop}", "type=geneve",
                        f"options:remote_ip=10.8.{hop}.2")
    switch.ofctl("add-group", "br-in", "group_id=1,type=select,"
                 "bucket=actions=geneve0,bucket=actions=geneve1")
    switch.set_flows("br-in", ["in_port=in,actions=group:1"])

    def counts():
        rig.generator.play(cables.flows(NETWORKS, 100))
        return collections.Counter(seen.port for seen in rig.output())

    assert counts().keys() == {port(0), port(1)}
    set_link(rig, port(1), "down")
    assert counts() == {port(0): 200}
