# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What the state file holds, and files that are not as they should be."""

import random
import re
import stat
import struct
import time
import zlib
from pathlib import Path
from subprocess import Popen

from spillway_rig import packets, sandbox
from spillway_rig.packets import ACK, RST, SYN
from spillway_rig.switch import NULL_PORT

from . import peers
from .checks import live_findings
from .common import bridge, openflow_rig, wait_until
from .restarts import STATE, restart, start_again, wait_checkpoint

END, PORT, OPENFLOW, CONNECTION, BRIDGE_SETUP = 1, 4, 5, 10, 11
PORTS = ("p1", "p2", "p3")
FLOWS = [
    "in_port=p1,udp,actions=ct(commit,zone=1,nat(src=192.0.2.1:7-8),"
    "exec(set_field:5->ct_mark,set_field:0x1234567890abcdef01->ct_label))",
    "in_port=p1,tcp,actions=ct(commit,zone=2,alg=ftp,nat(dst=192.0.2.2))",
    "in_port=p1,icmp,actions=ct(commit,zone=3)",
    "in_port=p1,ipv6,actions=ct(commit,zone=4,nat(src=2001:db8::9))",
    "in_port=p2,actions=normal",
    "table=1,cookie=7,importance=3,tun_metadata3=5,actions=meter:1,group:1",
    "table=2,ip,actions=set_field:9->tun_metadata3,learn(table=3,eth_src)",
    "table=3,priority=9,ip,actions=conjunction(1,1/2)",
    "table=4,in_port=p3,actions=output:p1",
    "table=5,actions=output:p3",
]


def encode(records, age=0.0, version=1):
    """Follows the manual, and shares nothing with the daemon."""
    data = struct.pack("!8sIQ", b"SPILLWAY", version,
                       int((time.time() - age) * 1000))
    for kind, body in records:
        data += (struct.pack("!I", kind << 24 | len(body)) + body
                 + bytes(-len(body) % 4))
    data += struct.pack("!I", END << 24 | 4)
    return data + struct.pack("!I", zlib.crc32(data))


def decode(data):
    assert data[-4:] == struct.pack("!I", zlib.crc32(data[:-4]))
    records, at = [], 20
    while (word := struct.unpack_from("!I", data, at)[0]) >> 24 != END:
        records.append((word >> 24, data[at + 4:][:word & 0xffffff]))
        at += 4 + (word & 0xffffff) + -word % 4
    return records


def send(switch, port, *frames):
    switch.ofctl("bundle", "br0", "-", stdin="".join(
        f"packet-out in_port={port} packet={frame.hex()} actions=table\n"
        for frame in frames))


def furnished(box, **options):
    """Returns a switch that has some of everything."""
    switch = bridge(box, {**STATE, "state-checkpoint-ms": 0}, dpdk=False,
                    args=["--enable-dummy"], **options)
    for number, port in enumerate(PORTS, 1):
        switch.add_port("br0", port, "type=dummy", f"ofport_request={number}")
    switch.ofctl("add-tlv-map", "br0",
                 "{class=0x102,type=0x80,len=4}->tun_metadata3")
    switch.ofctl("add-meter", "br0", "meter=1,pktps,band=type=drop,rate=9")
    switch.ofctl("add-group", "br0", "group_id=1,type=select,selection_method="
                 "hash,fields(ip_src),bucket=weight:3,actions=p1,"
                 "bucket=actions=p3")
    switch.set_flows("br0", FLOWS)
    box.run(switch.dir, "ovs-ofctl", "add-flow", "br0",
            "table=6,actions=strip_vlan,mod_nw_dst:1.2.3.4,p1")
    send(switch, "p1", packets.ip("10.0.0.2", "20.0.0.1", 1,
                                  b"\x08\0\xf7\xfd\0\1\0\1"))
    send(switch, "p1", *(
        packets.ip(src, dst, protocol, segment) for src, dst in (
            ("10.0.0.2", "20.0.0.1"), ("fd00::2", "2001:db8:1::1"))
        for protocol, segment in (
            (packets.UDP, packets.udp(1, 2)), (packets.UDP, packets.udp(3, 2)),
            (packets.TCP, packets.tcp(9, 21, SYN, b"")),
            (packets.TCP, packets.tcp(8, 80, ACK, b"")))
        if protocol == packets.TCP or ":" not in src))
    send(switch, "p2", packets.ethernet(0x1234, bytes(50)))
    switch.appctl("fdb/add", "br0", "p3", "7", "02:00:00:00:77:01")
    for address in ("192.0.2.7", "2001:db8::7"):
        switch.appctl("tnl/neigh/set", "br0", address, "02:00:00:00:77:02")
    return switch


def contents(switch):
    text = "".join([
        switch.ofctl("--no-stats", "dump-flows", "br0"),
        switch.ofctl("dump-groups", "br0", "1"),
        re.sub(r"duration=[^,]*|ref_count=\d+", "",
               switch.ofctl("dump-group-stats", "br0")),
        switch.ofctl("dump-meters", "br0"),
        switch.ofctl("dump-tlv-map", "br0"),
        switch.appctl("dpctl/dump-conntrack", "-m"),
        switch.appctl("tnl/neigh/show"),
        re.sub(r" +\d+$", "", switch.appctl("fdb/show", "br0"), flags=re.M)])
    return sorted(re.sub(r"timeout=\d+|id=\d+,", "", text).splitlines())


def counts(switch):
    return {(kind, fate): n
            for kind, fates in switch.show("state")["restore"].items()
            if isinstance(fates, dict) for fate, n in fates.items() if n}


def start_with(switch, data):
    """Returns what the log has of the start."""
    switch.process.kill()
    switch.process.wait()
    (switch.dir / "state").write_bytes(data)
    old = len(switch.log())
    start_again(switch)
    return re.findall(r"\|state\|(.*)", switch.log()[old:])


def saved(switch):
    switch.appctl("spillway/state-save")
    return (switch.dir / "state").read_bytes()


def everything(box):
    switch = furnished(box)
    switch.ofctl("add-group", "br0", "group_id=2,type=select,selection_method="
                 "hash,fields(ip_dst)")
    for first in range(0, 3000, 500):
        switch.ofctl("insert-buckets", "br0",
                     "group_id=2,command_bucket_id=last," + ",".join(
                         f"bucket=bucket_id:{i},weight:1,actions=p1"
                         for i in range(first, first + 500)))
    switch.ofctl("add-flow", "br0", "table=7,ip,actions=group:2")
    before = contents(switch)
    assert "bucket2999:" in "".join(before)
    switch.appctl("exit")
    start_again(switch)
    assert contents(switch) == before
    assert counts(switch) == {
        ("connections", "restored"): 7, ("flows", "restored"): len(FLOWS) + 2,
        ("groups", "restored"): 2, ("meters", "restored"): 1,
        ("macs", "restored"): 2, ("neighbors", "restored"): 2}
    assert stat.S_IMODE((switch.dir / "state").stat().st_mode) == 0o600
    assert "  connections: restored 7\n" in switch.appctl(
        "spillway/state-show")

    # The range has no third port.
    send(switch, "p1", packets.ip("10.0.0.2", "20.0.0.1", packets.UDP,
                                  packets.udp(4, 2)))
    assert contents(switch) == before


def ports_start_once(box):
    """A pcap port has fewer queues than there are threads, and one that reads
    a link would not survive a second start."""
    switch = openflow_rig(box, "abc").switch
    switch.appctl("exit")
    switch.process.wait()
    old = len(switch.log())
    start_again(switch)
    switch.settle()
    started = re.findall(r"\|INFO\|Port (\d+): ", switch.log()[old:])
    assert len(started) == len(set(started)) == 4, started


def version_1(box):
    """A file as the manual has it, with a record from a later release."""
    switch = furnished(box)
    tcp = struct.pack("!IIHBB", 1, 2, 3, 0x87, 4)
    tuples = bytes.fromhex("0a000002 13880000 14000001 00500000"
                           "14000001 00500000 c0000201 13890000")
    start_with(switch, encode([(200, b"news"), (CONNECTION, struct.pack(
        "!IIHBBBB2x", 500000, 6, 7, 6, 4, 3, 0) + tuples + tcp * 2
        + (9).to_bytes(16, "big"))], age=100))
    line = switch.appctl("dpctl/dump-conntrack", "-s")
    assert re.fullmatch(
        r"tcp,orig=\(src=10.0.0.2,dst=20.0.0.1,sport=5000,dport=80\),reply=\("
        r"src=20.0.0.1,dst=192.0.2.1,sport=80,dport=5001\),zone=7,timeout=3\d"
        r"\d,mark=6,labels=0x9,protoinfo=\(state=ESTABLISHED\)\n", line), line


def sctp_without_ports(box):
    """The first release could have one entry for two hosts' associations.
    Each of them keeps its translation and its mark, whichever end is first."""
    switch = furnished(box)
    start_with(switch, encode([(CONNECTION, struct.pack(
        "!IIHBBBB2x", 30000, 6, 7, peers.SCTP, 0, 1, 2) + bytes.fromhex(
            "0a000002 00000000 14000001 00000000"
            "14000001 00000000 c0000201 00000000"))]))
    switch.set_flows("br0", ["sctp,actions=ct(zone=7,nat)"])
    send(switch, "p1", *(
        packets.ip(src, dst, peers.SCTP, peers.with_crc(struct.pack(
            "!HHI4xBBH16x", *ports, 1, peers.DATA, 3, 20)))
        for src, dst, ports in (("10.0.0.2", "20.0.0.1", (5000, 80)),
                                ("20.0.0.1", "192.0.2.1", (80, 5001)),
                                ("10.0.0.3", "20.0.0.1", (5002, 80)))))
    assert sorted(re.findall(r"sctp,(.*sport=5.*),mark=6", switch.appctl(
        "dpctl/dump-conntrack"))) == [
        f"orig=(src=10.0.0.2,dst=20.0.0.1,sport={port},dport=80),reply=(src="
        f"20.0.0.1,dst=192.0.2.1,sport=80,dport={port}),zone=7"
        for port in (5000, 5001)]


def first_release(box):
    """The first release wrote this file, for the switch of furnished()."""
    switch = furnished(box)
    data = (Path(__file__).parents[1] / "data/0.1.0.state").read_bytes()

    # Chance gives two clients their NAT ports.  These are the file's.
    before = [re.sub(r"(sport=([13]),dport=2\).*192.0.2.1,sport=2,dport=)\d",
                     lambda m: m[1] + {"1": "8", "3": "7"}[m[2]], line)
              for line in contents(switch)]
    start_with(switch, encode(decode(data)))
    assert contents(switch) == before
    assert {fate for _, fate in counts(switch)} == {"restored"}

    # It has no marks to revoke, so it goes.
    switch.ofctl("del-flows", "br0", "table=5")
    assert not (switch.dir / "state").exists()


def flushed(box):
    """A crash does not bring them back, and takes no other zone's away."""
    switch = furnished(box)
    for arguments, zones in ((["zone=1"], "234"), (["zone=4", "ct_nw_proto=6"],
                                                   "23"), ([], "")):
        switch.appctl("spillway/state-save")
        switch.appctl("dpctl/flush-conntrack", *arguments)
        switch.process.kill()
        start_again(switch)
        assert set(re.findall(r"zone=(\d)", switch.appctl(
            "dpctl/dump-conntrack"))) == set(zones)
        assert counts(switch)["connections", "outdated"]


def closed_since(box):
    """Clients can use the ports of connections that ended after the save."""
    rig = openflow_rig(box, "a", {"state-checkpoint-ms": 0})
    switch = rig.switch
    flows = ["tcp,actions=ct(commit,table=1)",
             "table=1,ct_state=-inv,actions=a"]

    def delivered(side, flags, **numbers):
        rig.generator.play([packets.ip(
            *("10.0.0.2", "20.0.0.1")[::side], packets.TCP,
            packets.tcp(*(port, 80)[::side], flags, b"", **numbers))
            for port in range(1000, 1050)])
        return len(rig.output()["a"])

    def shake_hands(seq):
        return [delivered(1, SYN, seq=seq),
                delivered(-1, SYN | ACK, seq=2 * seq, ack=seq + 1),
                delivered(1, ACK, seq=seq + 1, ack=2 * seq + 1)]

    switch.set_flows("br0", flows)
    assert shake_hands(1000) == [50] * 3
    switch.appctl("spillway/state-save")
    assert delivered(1, RST | ACK, seq=1001, ack=2001) == 50
    switch.process.kill()
    start_again(switch)
    rig.reconnect()
    assert counts(switch)["connections", "restored"] == 50
    switch.set_flows("br0", flows)
    assert shake_hands(10**9) == [50] * 3


def by_default(box):
    """With DPDK and no key, connections outlast all, and rules a hand-over."""
    switch = bridge(box)
    switch.add_device("br0", "p1", NULL_PORT)

    def kept():
        return (bool(switch.appctl("dpctl/dump-conntrack")),
                "ct(commit)" in switch.ofctl("dump-flows", "br0"))

    def furnish():
        switch.set_flows("br0", ["ip,actions=ct(commit)"])
        send(switch, "p1", packets.ip("10.0.0.2", "20.0.0.1", packets.TCP,
                                      packets.tcp(1, 2, ACK)))

    furnish()
    restart(switch)
    assert kept() == (True, True)
    for stop in (Popen.kill, Popen.terminate):
        stop(switch.process)
        start_again(switch)
        assert kept() == (True, False)
        furnish()

    switch.appctl("dpctl/flush-conntrack")
    furnish()
    saves = switch.show("state")["saves"]
    wait_until("a checkpoint", lambda: switch.show("state")["saves"] > saves)
    switch.process.kill()
    start_again(switch)
    assert kept() == (True, False)
    assert "state-file" not in live_findings(box, switch)

    switch.configure({"state-file": "Off"})
    assert not [*switch.dir.glob("*.state"), *switch.dir.glob("Off")]
    assert restart(switch, status=3).stderr == (
        "ovs-spillway: nothing has changed: ovs-vswitchd refuses "
        "spillway/restart: other_config:state-file is off\n")
    switch.process.terminate()
    start_again(switch)
    assert kept() == (False, False)


def time_down(box):
    switch = furnished(box)
    switch.ofctl("add-flows", "br0", "-", stdin="\n".join(
        f"table=9,priority={i},{timeout},actions=drop"
        for i, timeout in enumerate(("hard_timeout=300", "hard_timeout=400",
                                     "idle_timeout=300", "idle_timeout=400"))))
    switch.appctl("tnl/neigh/aging", "100")
    start_with(switch, encode(decode(saved(switch)), age=350))
    assert sorted(re.findall(r"\w+_timeout=\d", switch.ofctl(
        "dump-flows", "br0"))) in (
        [f"hard_timeout={left}", "idle_timeout=3", "idle_timeout=4"]
        for left in (4, 5))
    assert {kind: n for (kind, fate), n in counts(switch).items()
            if fate == "expired"} == {"connections": 7, "flows": 1, "macs": 1,
                                      "neighbors": 2}
    assert "static" in switch.appctl("fdb/show", "br0")


def no_longer_fits(box):
    switch = furnished(box)
    switch.vsctl("set", "Bridge", "br0", "external_ids:ct-zone-vm1=1",
                 "external_ids:ct-zone-vm2=2")
    switch.add_bridge("br1")
    switch.appctl("exit")
    switch.process.wait(60)
    switch.vsctl("--no-wait", *"""del-br br1 -- del-port p3
        -- remove Bridge br0 external_ids ct-zone-vm1
        -- set Bridge br0 external_ids:ct-zone-vm9=1""".split())
    start_again(switch)

    assert {key: n for key, n in counts(switch).items()
            if key[1] != "restored"} == {("connections", "zone gone"): 2,
                                         ("flows", "port gone"): 1,
                                         ("macs", "port gone"): 1}
    text = "\n".join(contents(switch))
    assert "zone=2,status" in text and "zone=1,status" not in text
    assert "in_port=3" in text and "weight:3" in text


def bad_files(box):
    switch = furnished(box)
    good = saved(switch)
    records = decode(good)
    for data, message in (
            (b"", "is truncated"), (good[:10], "is truncated"),
            (good[:-1], "is truncated"), (good[:400], "is truncated"),
            (good[:99] + bytes([good[99] ^ 1]) + good[100:], "is damaged"),
            (bytes(len(good)), "is not a state file"),
            (encode(records, version=2), "has format version 2"),
            (encode(records, age=601), "state-max-age is 600"),
            (encode(records, age=-100), "in the future")):
        line, = start_with(switch, data)
        assert line.startswith("WARN|Starting cold: ") and message in line
        assert message in switch.show("state")["cold_start"]
        assert not switch.appctl("dpctl/dump-conntrack")
        assert "NORMAL" in switch.ofctl("dump-flows", "br0")
        assert decode(saved(switch))

    # A mistyped path destroys nothing.
    start_with(switch, b"my notes\n")
    switch.configure({"state-checkpoint-ms": 10})
    wait_until("failures", lambda: switch.show("state")["failed_saves"] > 2)
    assert (switch.dir / "state").read_bytes() == b"my notes\n"
    assert switch.log().count("is left alone") == 1
    assert "left alone" in live_findings(box, switch)["state-unsaved"][
        "message"]


def fuzzed(box, rounds):
    """Records that are wrong under a good checksum."""
    switch = furnished(box)
    records = decode(saved(switch))
    rng = random.Random(16)

    def mutate(kind, body):
        body = bytearray(body)
        for _ in range(rng.randrange(1, 4)):
            body[rng.randrange(len(body))] = rng.choice(
                [0, 1, 255, rng.randrange(256)])
        return (rng.randrange(PORT + 1, 17) if rng.random() < 0.1 else kind,
                bytes(body[:rng.randrange(len(body))] if rng.random() < 0.1
                      else body))

    # The first rule that is refused ends a bridge, so each mutant of one gets
    # a bridge record of its own.
    def mutants(record):
        if record[0] in (OPENFLOW, BRIDGE_SETUP):
            return [record, *(each for _ in range(20) for each in (
                records[0], mutate(*record)))]
        return [record, *(mutate(*record)
                          for _ in range(60 * (record[0] > PORT)))]

    for _ in range(int(rounds)):
        start_with(switch, encode(mutant for record in records
                                  for mutant in mutants(record)))
        found = counts(switch)
        assert found["connections", "refused"] and found["flows", "refused"]
        assert found["flows", "restored"] > len(FLOWS) / 2
        switch.appctl("dpctl/dump-conntrack", "-m")
        assert decode(saved(switch))


def full_disk(box):
    disk = box.subdir("disk")
    switch = furnished(box, wrapper=[
        "unshare", "--net", "--mount", "sh", "-ec",
        f'mount -t tmpfs -o size=64k none {disk}; exec "$@"', "sh"])
    disk_there = Path(f"/proc/{switch.process.pid}/root{disk}")
    switch.configure({"state-file": disk / "state"})
    switch.appctl("spillway/state-save")
    good = (disk_there / "state").read_bytes()

    (disk_there / "filler").write_bytes(bytes(65536 - 4096))
    for command in ("spillway/state-save", "spillway/restart"):
        try:
            switch.appctl(command)
            assert False, command
        except sandbox.Error as error:
            assert "No space left" in str(error)
    assert (disk_there / "state").read_bytes() == good
    assert not (disk_there / "state.new").exists()

    (disk_there / "filler").unlink()
    switch.configure({"state-checkpoint-ms": 10})
    wait_checkpoint(switch)
    assert not switch.show("state")["save_error"]


def nat_without_file(box):
    switch = furnished(box)
    assert "state-file" not in live_findings(box, switch)
    switch.configure({"state-file": "off"})
    switch.vsctl(*live_findings(box, switch)["state-file"]["fix"].split()[1:])
    assert "state-file" not in live_findings(box, switch)
    switch.appctl("spillway/state-save")
    assert (switch.dir / "spillway.state").exists()
