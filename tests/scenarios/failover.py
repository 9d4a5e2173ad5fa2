# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Connections and next hops that come and go, under real OVN."""

import os
import struct
import subprocess
import time

from spillway_rig import ovn, packets, sandbox
from spillway_rig.generator import Generator
from spillway_rig.packets import ACK, SYN
from spillway_rig.switch import STOCK_PLACEMENT

from .common import gateway_rig, howto_blocks, start_switch, wait_until

NETWORK = "20.0.0.0/16"


def from_next_hop(hop, src, dst, protocol, segment, **options):
    return packets.ip(src, dst, protocol, segment,
                      dst_mac=ovn.uplink_mac(hop % 2),
                      src_mac=ovn.next_hop_mac(hop), **options)


def tcp_out(rig):
    """Returns the IPv4 TCP frames that have left by the uplinks."""
    return [frame for frames in rig.output().values() for frame in frames
            if frame[12:14] == b"\x08\0" and frame[23] == packets.TCP]


def port_at(frame, offset):
    return int.from_bytes(frame[offset:offset + 2], "big")


def two_way_rig(box, networks):
    rig = gateway_rig(box, networks, two_way=True)
    rig.gateway.ovn.nbctl("static-mac-binding-add", "lrp-in", "10.0.0.2",
                          packets.HOST_MAC)
    return rig


def load_balancer(box):
    rig = two_way_rig(box, [NETWORK])
    rig.gateway.ovn.nbctl("lb-add", "lb", "30.0.0.1:80",
                          "20.0.0.1:8080,20.0.0.2:8080,20.0.0.3:8080",
                          "--", "lr-lb-add", "gw", "lb")
    rig.gateway.ovn.sync()

    for first_port, kind in ((1000, "stock"), (2000, "5-tuple"),
                             (3000, "tunnel")):
        rig.switch.replace_config(STOCK_PLACEMENT if kind == "stock"
                                  else {"ecmp-hash": kind})
        rig.switch.appctl("revalidator/purge")

        def client(flags, **numbers):
            rig.generator.play([
                packets.ip("10.0.0.2", "30.0.0.1", packets.TCP,
                           packets.tcp(port, 80, flags, b"", **numbers))
                for port in range(first_port, first_port + 400)])
            return {port_at(frame, 34): frame for frame in tcp_out(rig)}

        syns = client(SYN, seq=1)
        rig.generator.play([from_next_hop(
            0, ".".join(map(str, frame[30:34])), "10.0.0.2", packets.TCP,
            packets.tcp(8080, port, SYN | ACK, b"", seq=1, ack=2))
            for port, frame in syns.items()], port=1)
        rig.switch.wait_idle()
        acks = client(ACK, seq=2, ack=2)

        assert len(syns) == len(acks) == 400
        assert len({frame[:6] for frame in acks.values()}) == 2
        n_moved = sum(syns[port][:6] != acks[port][:6] for port in syns)
        print(kind, "moved", n_moved)
        assert n_moved > 100 if kind == "stock" else n_moved == 0


def symmetric_reply(box):
    rig = two_way_rig(box, [])
    nb = rig.gateway.ovn
    connections = {}            # From the remote port to its next hop.

    def exchange(ports, inbound, outbound, seq):
        for hop in set(connections[port] for port in ports):
            rig.generator.play([
                from_next_hop(hop, "20.0.0.1", "10.0.0.2", packets.TCP,
                              packets.tcp(port, 80, inbound, b"", seq,
                                          2 * (seq - 1)))
                for port in ports if connections[port] == hop],
                port=1 + hop % 2)
        rig.switch.wait_idle()
        rig.generator.play([
            packets.ip("10.0.0.2", "20.0.0.1", packets.TCP,
                       packets.tcp(80, port, outbound, b"", seq, 2))
            for port in ports])
        assert ({port_at(frame, 36): frame[:6] for frame in tcp_out(rig)}
                == {port: packets.mac(ovn.next_hop_mac(connections[port]))
                    for port in ports})

    for hop in (0, 1, 2):
        nb.nbctl("--ecmp-symmetric-reply", "lr-route-add", "gw", NETWORK,
                 ovn.next_hop(hop))
        nb.sync()
        new = range(1000 * (hop + 1), 1000 * (hop + 1) + 100)
        connections.update(dict.fromkeys(new, hop))
        exchange(new, SYN, SYN | ACK, 1)
        exchange(list(connections), ACK, ACK, 2)

    nb.nbctl("lr-route-del", "gw", NETWORK, ovn.next_hop(1))
    nb.sync()
    exchange([port for port, hop in connections.items() if hop != 1],
             ACK, ACK, 2)


def udp_count(frames):
    return sum(frame[12:14] == b"\x08\0" and frame[30] == 20
               for frame in frames)


def start_traffic(rig, rate=2000):
    rig.generator.load(packets.udp_flows(
        200, ovn.destinations([NETWORK], 200), [64]))
    rig.generator.start(rate=rate, patient=True)


def bfd_withdraws(box):
    rig = gateway_rig(box, [])
    nb, switch = rig.gateway.ovn, rig.switch
    for hop in (0, 1):
        port = f"lrp-{ovn.UPLINKS[hop]}"
        nb.nbctl("--bfd", "--ecmp", "lr-route-add", "gw", NETWORK,
                 ovn.next_hop(hop), port)
    nb.transact([{"op": "update", "table": "BFD", "where": [],
                  "row": {"min_tx": 300, "min_rx": 300, "detect_mult": 5}}])
    nb.sync()

    def hello(hop):
        """A peer that always says Init brings a session up and keeps it."""
        discriminator = int(nb.sbctl("--bare", "--columns=disc", "find", "BFD",
                                     f"dst_ip={ovn.next_hop(hop)}"))
        bfd = struct.pack("!BBBBIIIII", 0x20, 0x80, 5, 24, hop + 1,
                          discriminator, 300000, 300000, 0)
        return from_next_hop(hop, ovn.next_hop(hop), f"10.0.{hop + 1}.1",
                             packets.UDP, packets.udp(49152, 3784, bfd),
                             ttl=255).hex()
    hellos = [hello(0), hello(1)]
    totals = dict.fromkeys(ovn.UPLINKS, 0)

    def run_until_in_use(alive):
        """Returns the packets that each uplink has sent meanwhile."""
        start = dict(totals)

        def step():
            for hop in alive:
                port = ovn.UPLINKS[hop]
                switch.ofctl("packet-out", f"br-{port}", f"in_port={port} "
                             f"packet={hellos[hop]} actions=table")
            time.sleep(0.1)
            counts = [udp_count(rig.recorders[port].read())
                      for port in ovn.UPLINKS]
            for port, n in zip(ovn.UPLINKS, counts):
                totals[port] += n
            return [hop for hop in (0, 1) if counts[hop]] == alive
        wait_until(f"traffic on {alive} alone", step)
        return {port: totals[port] - start[port] for port in totals}

    start_traffic(rig)
    run_until_in_use([0, 1])
    rig.generator.stop()
    rig.output()
    totals.update(a=0, b=0)

    start_traffic(rig)
    print("sent to the dead next hop:", run_until_in_use([0])["b"])
    run_until_in_use([0, 1])
    sent = rig.generator.stop()["sent"]
    lost = sent - sum(totals.values()) - sum(map(udp_count,
                                                 rig.output().values()))
    print("lost in the switch:", lost, "of", sent)
    assert 0 <= lost < sent / 10
    assert switch.pmd_stats()["ecmp fastpath hits"] > sent / 2


def port_disappears(box):
    rig = gateway_rig(box, [NETWORK])
    switch = rig.switch
    rig.generator.play(packets.udp_flows(
        200, ovn.destinations([NETWORK], 200), [64]))
    flows_on_a = [frame for frame in rig.output()["a"] if udp_count([frame])]

    def let_pass():
        hits = switch.pmd_stats()["ecmp fastpath hits"]
        wait_until("hits", lambda: switch.pmd_stats()["ecmp fastpath hits"]
                   > hits + 2000)

    start_traffic(rig, 20000)
    let_pass()
    switch.vsctl("del-port", "b")
    let_pass()
    rig.recorders["b"] = switch.add_recorder("br-b", "b2")
    switch.appctl("fdb/add", "br-b", "b2", "0", ovn.next_hop_mac(1))
    switch.settle()
    let_pass()
    rounds = rig.generator.stop()["sent"] // 200

    output = rig.output()
    on_a = [frame for frame in output["a"] if udp_count([frame])]
    assert all(rounds <= on_a.count(frame) <= rounds + 1
               for frame in flows_on_a)
    assert udp_count(output["b"]) > 500


def dgx_spark(box):
    """Runs the how-to's commands."""
    script = "".join(howto_blocks("howto-dgx-spark.rst"))

    switch = start_switch(box)
    nb = ovn.Ovn(switch)
    far_ends = []
    for i, domain in enumerate(("0000", "0002")):
        memif = f"socket={switch.dir}/{i}.memif,socket-abstract=no"
        far_ends.append(f"net_memif{i},role=client,{memif}")
        script = (script.replace(f"{domain}:01:00.0",
                                 f"net_memif{i},role=server,{memif}")
                  .replace(f"{domain}:01:00.1", f"net_null{i},no-rx=1"))
    commands = {"ovs-vsctl": f"--timeout=60 --db=unix:{switch.database}",
                "ovs-appctl": f"-t {switch.dir}/vswitchd.ctl",
                "ovn-nbctl": f"--timeout=60 --db=unix:{nb.nb}"}
    subprocess.run(["bash", "-ec", "".join(
        f'{name}() {{ {sandbox.program(name)} {options} "$@"; }}\n'
        for name, options in commands.items()) + script], check=True,
        env={**os.environ, "OVN_RUNDIR": str(switch.dir)})
    nb.sync()

    generator = Generator(box, far_ends).connect()
    # The first round teaches the bridges the router's addresses.
    for i, port in [*enumerate(("in0", "in2"))] * 2:
        mac = switch.vsctl("get", "Interface", port, "mac_in_use").strip('"\n')
        generator.play([packets.ip("10.1.0.1", "20.0.0.1", packets.UDP,
                                   packets.gtpu(teid), dst_mac=mac)
                        for teid in range(4000)], port=i)
        switch.wait_idle()
        switch.settle()

    pmd = switch.show("ecmp")["pmds"][0]
    assert pmd["hits"] > 7000, pmd
    assert {chain["port"] for chain in pmd["chains"]} == {"in0", "in2"}
    assert sorted(path["port"] for path in pmd["paths"]) == ["out0", "out2"]
    assert all(0.45 <= path["packet_share"] <= 0.55 for path in pmd["paths"])
    assert "all chains:" in switch.appctl("spillway/ecmp-show")
