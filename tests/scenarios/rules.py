# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A bridge comes back with the rules that it last had, or as on stock."""

import random
import re
import signal
from pathlib import Path

from spillway_rig import packets, sandbox

from .common import bridge
from .restarts import restart, start_again
from .state import BRIDGE_SETUP, counts, decode, encode, saved, start_with

ALLOW = "priority=1,actions=output:2"
DENY = "priority=9,udp,actions=drop"
FRAME = packets.ip("10.0.0.2", "20.0.0.1", packets.UDP, packets.udp(1, 2))


class Bench:
    """A secure bridge with three ports, and a small disk for its file.  No
    checkpoint comes by itself."""

    def __init__(self, box):
        self.disk = box.subdir("disk")
        holder = box.start(box.dir, [
            "unshare", "--net", "--mount", "sh", "-ec",
            f"mount -t tmpfs -o size=256k none {self.disk};"
            f"touch {self.disk}/ready; exec sleep infinity"], log="holder")
        self.there = Path(f"/proc/{holder.pid}/root{self.disk}")
        sandbox.wait_until("the disk", (self.there / "ready").exists)
        self.switch = switch = bridge(
            box, {"state-file": self.disk / "state", "state-checkpoint-ms": 0},
            dpdk=False, args=["--enable-dummy"],
            wrapper=["nsenter", f"-t{holder.pid}", "-n", "-m"])
        switch.vsctl("set-fail-mode", "br0", "secure")
        switch.vsctl(*(word for i in (1, 2, 3) for word in self.port(i)))
        self.output = {i: packets.PcapTail(switch.dir / f"p{i}.pcap")
                       for i in (1, 2, 3)}

    def port(self, i, name=None):
        return ["--", "add-port", "br0", name or f"p{i}", "--", "set",
                "Interface", name or f"p{i}", "type=dummy",
                f"ofport_request={i}",
                f"options:tx_pcap={self.switch.dir}/p{i}.pcap"]

    def ofctl(self, *args):
        """Speaks OpenFlow 1.0, unless 'args' say otherwise."""
        return self.switch.sandbox.run(self.switch.dir, "ovs-ofctl", *args)

    def receive(self, *frames):
        """Returns once the first port has taken 'frames', at most 100."""
        def n_received():
            return self.switch.pmd_stats()["packets received"]

        goal = n_received() + len(frames)
        self.switch.appctl("netdev-dummy/receive", "p1",
                           *(frame.hex() for frame in frames))
        sandbox.wait_until("the frames", lambda: n_received() >= goal)

    def exits(self, frame=FRAME):
        """Returns the ports by which a frame from the first one leaves."""
        self.switch.settle()
        self.receive(frame)
        return [i for i, tail in self.output.items() if tail.read()]

    def flows(self):
        return sorted(self.switch.ofctl("--no-names", "--no-stats",
                                        "dump-flows", "br0").splitlines())

    def fill_disk(self):
        try:
            (self.there / "filler").write_bytes(bytes(1 << 20))
        except OSError:
            pass

    def free_disk(self):
        (self.there / "filler").unlink(missing_ok=True)

    def stop(self, how, *changes):
        """Ends the daemon, changes the database, and starts it again."""
        switch = self.switch
        if how == "kill":
            switch.process.kill()
        elif how == "term":
            switch.process.terminate()
        else:
            switch.appctl(*how.split())
        switch.process.wait(60)
        if changes:
            switch.vsctl("--no-wait", *changes)
        start_again(switch)

    def why_cold(self):
        return self.switch.show("state")["cold_bridges"].get("br0", "")


def older_version(box):
    """A drop rule is added after the last save that works."""
    bench = Bench(box)
    switch = bench.switch

    def crash():
        switch.ofctl("add-flow", "br0", DENY)
        bench.stop("kill")

    def full_disk():
        bench.fill_disk()
        switch.ofctl("add-flow", "br0", DENY)
        bench.stop("exit")
        bench.free_disk()

    def after_a_restore():
        bench.stop("exit")
        assert bench.exits() == [2]
        crash()

    def after_a_cold_start():
        """The rules stay away once, and would fit again the next time."""
        bench.stop("kill", "set-fail-mode", "br0", "standalone")
        bench.stop("kill", "set-fail-mode", "br0", "secure")

    def packet_out():
        switch.ofctl("packet-out", "br0", f"in_port=3 packet={FRAME.hex()} "
                     "actions=learn(table=0,priority=9,eth_type=0x800)")
        bench.stop("kill")

    for case in (crash, full_disk, after_a_restore, after_a_cold_start,
                 packet_out):
        switch.set_flows("br0", [ALLOW])
        switch.appctl("spillway/state-save")
        assert bench.exits() == [2]
        case()
        assert not bench.exits() and not bench.flows(), case
        assert "changed after they were saved" in bench.why_cold()
        assert counts(switch)["flows", "outdated"] == 1


def each_change(box):
    """Each kind of change revokes its own bridge's rules, and no other's."""
    bench = Bench(box)
    switch = bench.switch
    switch.add_bridge("br1")
    switch.set_flows("br1", ["cookie=0x77,actions=drop"])
    learn = ("udp,actions=learn(table=1,hard_timeout=900,eth_src)",
             "tcp,actions=fin_timeout(idle_timeout=900)")
    fin = packets.ip("10.0.0.2", "20.0.0.1", packets.TCP, packets.tcp(1, 2, 1))

    def nothing():
        pass

    def learned():
        bench.exits()

    def expiry():
        switch.appctl("time/warp", "20000")
        sandbox.wait_until("expiry", lambda: len(bench.flows()) == len(learn))

    def ofctl(*args):
        return nothing, lambda: switch.ofctl(args[0], "br0", *args[1:])

    def appctl(*args):
        return nothing, lambda: switch.appctl(*args)

    for prepare, change in (
            ofctl("add-group", "group_id=1,type=all"),
            ofctl("add-meter", "meter=1,pktps,band=type=drop,rate=1"),
            ofctl("add-tlv-map", "{class=1,type=1,len=4}->tun_metadata0"),
            ofctl("mod-port", "p2", "no-forward"), ofctl("set-frags", "drop"),
            ofctl("mod-table", "0", "evict"), ofctl("del-flows", "tcp"),
            (nothing, lambda: switch.set_flows("br0", [ALLOW])),
            appctl("fdb/add", "br0", "p2", "0", "02:00:00:00:00:09"),
            appctl("fdb/flush", "br0"),
            (nothing, learned), (learned, learned),
            (nothing, lambda: bench.exits(fin)),
            (lambda: switch.ofctl("add-flow", "br0",
                                  "idle_timeout=5,arp,actions=drop"), expiry),
            (nothing, lambda: switch.vsctl("del-port", "p3"))):
        switch.set_flows("br0", [*learn])
        prepare()
        switch.appctl("revalidator/purge")
        switch.appctl("spillway/state-save")
        change()
        bench.stop("kill")
        assert not bench.flows(), (prepare, change)
        assert "0x77" in switch.ofctl("dump-flows", "br1")


def changed_while_stopped(box):
    """The bridge is then as stock starts it."""
    bench = Bench(box)
    switch = bench.switch
    for flows, changes, exits, why in (
            ([DENY], ["set-fail-mode", "br0", "standalone"], [2, 3], "mode"),
            (["actions=normal"], ["set-fail-mode", "br0", "secure"], [],
             "mode"),
            ([ALLOW], ["set-controller", "br0", f"unix:{switch.dir}/br0.c"],
             [], "controller"),
            ([ALLOW], ["del-port", "p2", *bench.port(2, "other")], [],
             "p2 no longer has number 2"),
            ([DENY], ["del-br", "br0", "--", "add-br", "br0", "--", "set",
                      "Bridge", "br0", "datapath_type=netdev",
                      *bench.port(1), *bench.port(2)], [2], "anew")):
        switch.set_flows("br0", flows)
        bench.stop("exit", *changes)
        assert bench.exits() == exits and why in bench.why_cold(), changes


def unapplied_change(box):
    """The fail mode changes in the same turn as SIGTERM comes."""
    bench = Bench(box)
    switch = bench.switch
    switch.vsctl("set-fail-mode", "br0", "standalone")
    switch.process.send_signal(signal.SIGSTOP)
    switch.vsctl("--no-wait", "set-fail-mode", "br0", "secure")
    switch.process.terminate()
    switch.process.send_signal(signal.SIGCONT)
    start_again(switch)
    assert not bench.flows() and not bench.exits()


def file_unused(box):
    """A daemon runs without the file, and then one has it again."""
    bench = Bench(box)
    switch = bench.switch
    key = ["set", "Open_vSwitch", "."]
    for value in ("off", "elsewhere"):
        switch.set_flows("br0", [ALLOW])
        bench.stop("exit", *key, f"other_config:state-file={value}")
        switch.set_flows("br0", [ALLOW, DENY])
        bench.stop("exit", *key, f"other_config:state-file={bench.disk}/state")
        assert not bench.exits() and "without the file" in bench.why_cold()

    # A file that moves while the daemon runs is there at once.
    switch.set_flows("br0", [ALLOW])
    switch.configure({"state-file": "moved"})
    bench.stop("kill")
    assert bench.exits() == [2]


def static_address(box):
    """A change of its port's VLANs removes one."""
    bench = Bench(box)
    switch = bench.switch
    switch.appctl("fdb/add", "br0", "p2", "0", "02:00:00:00:00:09")
    switch.appctl("spillway/state-save")
    switch.vsctl("set", "Port", "p2", "trunks=0,5")
    bench.stop("kill")
    assert "static" not in switch.appctl("fdb/show", "br0")


def expired_teacher(box):
    """A flow with delete_learned expires while the daemon is stopped."""
    bench = Bench(box)
    switch = bench.switch
    switch.set_flows("br0", [
        "arp,actions=drop", "hard_timeout=300,priority=5,ip,actions=learn("
        "delete_learned,cookie=7,table=0,priority=9,eth_type=0x800)"])
    bench.exits()
    assert len(bench.flows()) == 3
    switch.appctl("exit")
    switch.process.wait(60)
    path = bench.there / "state"
    path.write_bytes(encode(decode(path.read_bytes()), age=400))
    start_again(switch)
    assert bench.flows() == [" arp actions=drop"]


def removed_port(box):
    """The flows for a port that has been removed do not pass to a new one."""
    bench = Bench(box)
    switch = bench.switch
    switch.set_flows("br0", ["in_port=3,actions=output:2"])
    switch.vsctl("del-port", "p3")
    for _ in range(2):
        bench.stop("exit")
    switch.add_port("br0", "new", "type=dummy")
    assert bench.flows()
    assert switch.vsctl("get", "Interface", "new", "ofport").strip() != "3"
    bench.stop("exit", "add-port", "br0", "other", "--", "set", "Interface",
               "other", "type=dummy")
    assert not bench.flows() and "was removed" in bench.why_cold()


def hand_over_keeps_all(box):
    """A table is over its limit, and a port has lost its device."""
    bench = Bench(box)
    switch = bench.switch
    switch.set_flows("br0", [ALLOW, DENY, "tcp,actions=drop"])
    before = bench.flows()
    switch.vsctl("--", "--id=@t", "create", "Flow_Table", "flow_limit=2",
                 "--", "set", "Bridge", "br0", "flow_tables:0=@t")
    ip = ["nsenter", "-n", f"-t{switch.process.pid}", "ip", "link"]
    box.run(box.dir, *ip, "add", "v1", "type", "veth", "peer", "name", "v2")
    switch.vsctl("add-port", "br0", "v1")
    box.run(box.dir, *ip, "delete", "v1")
    restart(switch)
    assert bench.flows() == before


def hand_over_refused(box):
    """The key would take effect in the new process, and stop traffic."""
    switch = bridge(box)
    switch.set_flows("br0", [DENY])
    switch.configure({"dpdk-init": False})
    assert "dpdk-init" in restart(switch, status=3).stderr
    assert "udp" in switch.ofctl("dump-flows", "br0")


def late_port(box):
    """A rule diverts to a port that cannot be opened at first."""
    bench = Bench(box)
    switch = bench.switch
    flows = [ALLOW, "priority=9,udp,actions=output:3"]
    switch.set_flows("br0", flows)
    bench.stop("exit", "set", "Interface", "p3", "type=absent")
    assert bench.exits() == []
    switch.vsctl("set", "Interface", "p3", "type=dummy")
    assert bench.exits() == [3]

    # It would open with another number, or forward where it did not.
    switch.ofctl("mod-port", "br0", "p3", "no-forward")
    bench.stop("exit", "set", "Interface", "p3", "type=absent")
    assert not bench.flows() and "lack its OpenFlow" in bench.why_cold()
    switch.vsctl("set", "Interface", "p3", "type=dummy", "--", "clear",
                 "Interface", "p3", "ofport_request")
    switch.set_flows("br0", [ALLOW, "priority=9,udp,actions=output:p3"])
    bench.stop("exit", "set", "Interface", "p3", "type=absent")
    assert not bench.flows() and "no longer has" in bench.why_cold()

    # No new port gets the number of one that has been removed.
    switch.vsctl("del-port", "p3")
    switch.set_flows("br0", [ALLOW])
    bench.stop("exit", "del-port", "p2")
    switch.add_port("br0", "new", "type=dummy")
    assert bench.flows()
    assert switch.vsctl("get", "Interface", "new", "ofport").strip() != "2"


def settings(box):
    """What OpenFlow has set of ports, tables and fragments comes back."""
    bench = Bench(box)
    switch = bench.switch
    switch.set_flows("br0", ["udp,actions=output:2,output:3,flood",
                             "tcp,actions=resubmit(,5)",
                             "table=6,actions=output:3"])
    bench.ofctl("mod-port", "br0", "p2", "no-forward")
    bench.ofctl("mod-port", "br0", "p3", "no-flood")
    bench.ofctl("set-frags", "br0", "drop")
    bench.ofctl("-OOpenFlow11", "mod-table", "br0", "5", "continue")
    switch.ofctl("mod-table", "br0", "7", "evict")
    switch.ofctl("mod-table", "br0", "8", "vacancy:20,80")

    def view():
        fragment = packets.ip("10.0.0.2", "20.0.0.1", packets.UDP, bytes(16),
                              fragment=1)
        return (bench.exits(), bench.exits(fragment),
                re.findall("config: .*", bench.ofctl("show", "br0")),
                switch.ofctl("dump-table-desc", "br0"), re.findall(
                    "config=.*", bench.ofctl("-OOpenFlow11", "dump-tables",
                                             "br0")))

    before = view()
    assert before[:2] == ([3], [])
    restart(switch)
    assert view() == before
    bench.stop("term")
    assert view() == before


def port_down(box):
    """DPDK's ports are up whenever they are opened."""
    switch = bridge(box)
    switch.add_device("br0", "a", "net_null0")
    switch.ofctl("mod-port", "br0", "a", "down")
    restart(switch)
    assert switch.port_stats()["a"]["rx"] == 0
    assert "PORT_DOWN" in switch.ofctl("dump-ports-desc", "br0", "a")


def cleanup(box):
    bench = Bench(box)
    switch = bench.switch
    switch.set_flows("br0", ["udp,actions=ct(commit),output:2"])
    assert bench.exits() == [2]
    switch.appctl("spillway/state-save")
    bench.stop("exit --cleanup")
    assert not bench.flows() and not switch.appctl("dpctl/dump-conntrack")


def restore_wait(box):
    """ovs-ctl sets this, and then adds the rules that it has saved itself."""
    bench = Bench(box)
    switch = bench.switch

    def add_rules():
        switch.ofctl("add-group", "br0", "group_id=1,type=all,bucket=output:2")
        switch.ofctl("add-tlv-map", "br0",
                     "{class=1,type=1,len=4}->tun_metadata0")
        switch.ofctl("add-flow", "br0",
                     "udp,actions=meter:1,ct(commit),group:1")

    # It does not save meters.
    switch.ofctl("add-meter", "br0", "meter=1,pktps,band=type=drop,rate=99")
    add_rules()
    assert bench.exits() == [2]
    bench.stop("exit", "set", "Open_vSwitch", ".",
               "other_config:flow-restore-wait=true")
    add_rules()
    assert "flow-restore-wait" in restart(switch, status=3).stderr
    switch.configure({"flow-restore-wait": None})
    assert switch.appctl("dpctl/dump-conntrack") and bench.exits() == [2]

    # OVN 26.03.1 sets it again at once, and leaves it so.
    switch.configure({"flow-restore-wait": True})
    restart(switch)
    assert bench.exits() == [2]


def refused(box):
    """If one flow is refused, none of them stays."""
    bench = Bench(box)
    switch = bench.switch
    switch.ofctl("add-tlv-map", "br0", "{class=1,type=1,len=4}->tun_metadata0")
    switch.ofctl("add-group", "br0", "group_id=1,type=all")
    switch.set_flows("br0", [ALLOW, DENY, "tun_metadata0=1,actions=group:1"])
    bench.stop("exit", "--", "--id=@t", "create", "Flow_Table", "flow_limit=2",
               "--", "set", "Bridge", "br0", "flow_tables:0=@t")
    assert not bench.flows() and "TABLE_FULL" in bench.why_cold()
    assert "group_id" not in switch.ofctl("dump-groups", "br0")
    assert counts(switch)["flows", "refused"] == 3
    switch.ofctl("add-tlv-map", "br0", "{class=2,type=1,len=8}->tun_metadata0")

    # Nor does one evict another.
    switch.set_flows("br0", [ALLOW, "hard_timeout=900," + DENY])
    bench.stop("exit", "--", "--id=@t", "create", "Flow_Table", "flow_limit=1",
               "overflow_policy=evict", "--", "set", "Bridge", "br0",
               "flow_tables:0=@t")
    assert not bench.flows() and "TABLE_FULL" in bench.why_cold()


def no_message_for_it(box):
    """Only OpenFlow 1.0 has this match, and only later ones these actions."""
    bench = Bench(box)
    switch = bench.switch
    bench.ofctl("add-flow", "br0", "cookie=5,vlan_tci=0x2000/0x2000,actions=2")
    switch.ofctl("mod-flows", "br0", "cookie=5/-1,actions=write_actions(3)")
    before = bench.flows()
    assert "no one version" in restart(switch, status=3).stderr
    assert bench.flows() == before
    bench.stop("exit")
    assert not bench.flows()


def other_boot(box):
    """Only the rules of a last save outlast one."""
    switch = bridge(box, {"state-file": "state"}, dpdk=False)
    switch.set_flows("br0", [DENY])
    start_with(switch, encode(
        (kind, body[:-1] + bytes([body[-1] ^ 1]) if kind == BRIDGE_SETUP
         else body) for kind, body in decode(saved(switch))))
    assert "NORMAL" in switch.ofctl("dump-flows", "br0")

    switch.set_flows("br0", [DENY])
    switch.appctl("exit")
    switch.process.wait(60)
    setup = dict(decode((switch.dir / "state").read_bytes()))[BRIDGE_SETUP]
    assert not any(setup[-16:])
    start_again(switch)


def mixed(box, seed, n_starts):
    """Rules, ports and the bridge change, between saves, full disks, kills and
    hand-overs.  Each start finds the last rules, or stock's."""
    rng = random.Random(int(seed))
    bench = Bench(box)
    switch = bench.switch
    mode, has_port = "secure", True
    tally = {"last": 0, "stock": 0}

    def view():
        return (bench.flows(),
                re.findall("group_id=.*", switch.ofctl("dump-groups", "br0")),
                bench.ofctl("get-frags", "br0").strip(),
                "NO_FWD" in switch.ofctl("dump-ports-desc", "br0", "p2"))

    def database_change():
        nonlocal mode, has_port
        if rng.random() < 0.5:
            has_port = not has_port
            return bench.port(3) if has_port else ["del-port", "p3"]
        mode = "secure" if mode == "standalone" else "standalone"
        return ["set-fail-mode", "br0", mode]

    def save():
        try:
            switch.appctl("spillway/state-save")
        except sandbox.Error as error:
            assert "No space left" in str(error)

    def flow():
        return (f"priority={rng.randrange(1, 9)},udp,tp_dst={rng.randrange(3)}"
                f",actions={rng.choice(('drop', 'output:2', 'output:3'))}")

    steps = [
        *[lambda: switch.ofctl("add-flow", "br0", flow())] * 5, *[save] * 4,
        lambda: switch.ofctl("del-flows", "br0", "udp,tp_dst=1"),
        lambda: switch.ofctl("--may-create", "mod-group", "br0", "group_id=1,"
                             f"type=all,bucket=output:{rng.randrange(2, 4)}"),
        lambda: switch.ofctl("mod-port", "br0", "p2",
                             rng.choice(("forward", "no-forward"))),
        lambda: bench.ofctl("set-frags", "br0",
                            rng.choice(("drop", "normal"))),
        lambda: switch.vsctl(*database_change()),
        lambda: switch.configure(
            {"state-checkpoint-ms": rng.choice((0, 1, 5))}),
        bench.fill_disk, bench.free_disk, bench.free_disk]

    for _ in range(int(n_starts)):
        for _ in range(rng.randrange(6)):
            rng.choice(steps)()
        last, last_mode = view(), mode
        how = rng.choice(("kill", "kill", "exit", "term", "hand over"))
        if how == "hand over":
            result = restart(switch, status=None)
            assert not result.returncode or "No space" in result.stderr
            assert view() == last
            continue

        is_full = (bench.there / "filler").exists()
        bench.stop(how, *(database_change() if rng.random() < 0.2 else []))
        stock = ([" priority=0 actions=NORMAL"] * (mode == "standalone"), [],
                 "normal", False)
        allowed = ([stock] if mode != last_mode else
                   [last, stock] if is_full or how == "kill" else [last])
        assert (now := view()) in allowed, (how, now, allowed)
        if last != stock:
            tally["last" if now == last else "stock"] += 1
    print(tally)
    assert min(tally.values()) >= 3


# Each of OpenFlow's actions, but those that only debug or need NSH.
ACTIONS = """output:2 output:3 in_port flood all normal enqueue:2:1 set_queue:2
    pop_queue output(port=3,max_len=60) mod_vlan_vid:9 mod_vlan_pcp:6
    strip_vlan push_vlan:0x8100 push_vlan:0x88a8 set_field:0x1007->vlan_vid
    set_field:3->vlan_pcp set_field:0x7005->vlan_tci
    mod_dl_src:02:00:00:00:00:07 mod_dl_dst:02:00:00:00:00:08
    mod_nw_src:1.2.3.4 mod_nw_dst:5.6.7.8 mod_nw_tos:16 mod_nw_ecn:1
    mod_nw_ttl:7 mod_tp_src:77 mod_tp_dst:88 dec_ttl dec_ttl(1,2)
    set_field:fd00::9->ipv6_dst load:5->eth_dst[0..3] load:3->reg1[]
    move:eth_src[0..7]->eth_dst[8..15] push:eth_src[],pop:eth_dst[]
    push_mpls:0x8847 pop_mpls:0x0800 set_mpls_label:5 set_mpls_tc:2
    set_mpls_ttl:9 dec_mpls_ttl set_tunnel:5 set_tunnel64:0x100000000
    set_field:7->tun_metadata0 delete_field:tun_metadata0
    load:3->reg0[],output:reg0[0..15] resubmit(,2) resubmit(3,2) exit note:01
    multipath(eth_src,50,modulo_n,2,0,eth_dst[0..1])
    bundle(eth_src,0,hrw,ofport,members:2,3)
    bundle_load(eth_src,0,hrw,ofport,eth_dst[0..15],members:2,3)
    learn(table=3,eth_src,vlan_tci[0..11],load:1->reg2[])
    fin_timeout(idle_timeout=900) controller(reason=action,max_len=9)
    sample(probability=9,collector_set_id=1) ct(table=2) ct_clear
    ct(commit,zone=5,nat(src=9.9.9.9)) check_pkt_larger(70)->reg3[0]
    clone(mod_vlan_vid:4,output:3) clone(dec_ttl,output:3) group:1 group:2
    group:3 decap(),encap(ethernet) meter:1 clear_actions
    write_actions(mod_vlan_vid:5,output:3) write_metadata:1/1
    goto_table:2""".split()
MATCHES = """ip udp tcp ipv6 mpls udp,vlan_tci=0 udp,dl_vlan=5 dl_vlan=0xffff
    udp,vlan_tci=0x1000/0x1000 dl_vlan_pcp=3 ip,vlan_tci=0x2000/0x2000
    vlan_tci=0x6000/0xe000 tcp,nw_tos=0 in_port=1 reg0=0""".split()
VERSIONS = [f"OpenFlow1{i}" for i in range(6)]


def _frames(source):
    """Returns a few kinds of frame, with and without a tag."""
    mac = {"src_mac": source}
    plain = [packets.ip(*ends, protocol, l4, **mac) for ends, protocol, l4 in (
        (("10.0.0.2", "20.0.0.1"), packets.UDP, packets.udp(1, 2)),
        (("10.0.0.2", "20.0.0.1"), packets.TCP, packets.tcp(1, 2, 2)),
        (("fd00::2", "fd00::3"), packets.UDP, packets.udp(1, 2)))]
    plain.append(plain[0][:12] + b"\x88\x47\0\1\1\x40" + plain[0][14:])
    return [frame[:12] + tag + frame[12:] for frame in plain
            for tag in (b"", b"\x81\0\x60\5", b"\x81\0\0\5")]


def _with_company(rng, action):
    """Returns a list that has 'action' and an output, in a legal order."""
    plain = ACTIONS[:ACTIONS.index("meter:1")]
    others = rng.sample(plain, rng.randrange(2))
    return ([action, *others, "output:2"] if action in (*plain, "meter:1")
            else [*others, "output:2", action])


def random_rules(box, seed):
    """Packets leave the same before and after, whatever OpenFlow version the
    rules came in."""
    rng = random.Random(int(seed))
    bench = Bench(box)
    switch = bench.switch
    switch.ofctl("add-tlv-map", "br0", "{class=1,type=1,len=4}->tun_metadata0")
    switch.ofctl("add-meter", "br0", "meter=1,pktps,band=type=drop,rate=99999")
    bench.ofctl("add-group", "br0", "group_id=1,type=all,bucket=bucket_id:0,"
                "mod_vlan_vid:3,output:2")
    switch.ofctl("insert-buckets", "br0", "group_id=1,command_bucket_id=last,"
                 "bucket=bucket_id:1,push_vlan:0x8100,output:3")
    bench.ofctl("-OOpenFlow11", "add-group", "br0", "group_id=2,type=ff,"
                "bucket=watch_port:9,output:2,bucket=watch_port:3,output:3")
    bench.ofctl("-OOpenFlow13", "add-group", "br0", "group_id=3,type=select,"
                "bucket=group:1,bucket=weight:3,group:2")
    switch.set_flows("br0", ["table=2,metadata=1,actions=output:2",
                             "table=2,priority=1,actions=output:3"])

    def add(version, actions):
        source = "02:00:00:01:" + len(sources).to_bytes(2, "big").hex(":")
        try:
            bench.ofctl(f"-O{version}", "add-flow", "br0",
                        f"dl_src={source},{rng.choice(MATCHES)},"
                        f"actions={','.join(actions)}")
        except sandbox.Error:
            return False    # That version or match does not allow them.
        sources.append(source)
        return True

    sources = []
    for action in ACTIONS:
        for version in rng.sample(VERSIONS[1:], 2) + VERSIONS[:1]:
            for _ in range(3):
                if add(version, _with_company(rng, action)):
                    break
    assert len(sources) > 2 * len(ACTIONS)

    def output():
        switch.appctl("dpctl/flush-conntrack")
        switch.appctl("fdb/flush")
        switch.appctl("revalidator/purge")
        for source in sources:
            bench.receive(*_frames(source))
        return {i: sorted(tail.read()) for i, tail in bench.output.items()}

    before = output()
    assert min(map(len, before.values())) and len(before[2]) > len(sources)
    flows = bench.flows()
    for _ in range(2):
        restart(switch)
        assert len(bench.flows()) == len(flows)
        after = output()
        odd = {frame[6:12].hex(":") for i in after
               for frame in {*after[i]} ^ {*before[i]}}
        assert after == before, [flow for flow in flows + bench.flows()
                                 if any(source in flow for source in odd)]
