# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Who uses the gateway, who has had a port, and who may fill the table."""

import datetime
import re
import struct
import subprocess
import time
from ipaddress import ip_address

from spillway_rig.sandbox import program

from .common import assert_plain_text, howto_blocks, losses, wait_until
from .natted import COLLECTOR, PUBLIC, PUBLIC6, SERVER, SERVER6, Gateway, udp

LOG = {"nat-log-collector": COLLECTOR[0]}


def _flows(host, count, first=10000):
    return [udp(host, port) for port in range(first, first + count)]


def talkers(box):
    gateway = Gateway(box)
    assert gateway.ask("talkers")["hosts"] == []
    gateway.answer(gateway.send([udp("10.0.0.2", 5000, 972)]))
    gateway.send([udp("10.0.0.2", 5000, 972)] * 49
                 + [udp("fd00::3", 5000)] * 200 + _flows("10.0.0.4", 100))

    def hosts(order):
        return [host["address"]
                for host in gateway.ask("talkers", f"--by={order}")["hosts"]]

    assert hosts("bytes") == ["10.0.0.2", "fd00::3", "10.0.0.4"]
    assert hosts("Packets") == ["fd00::3", "10.0.0.4", "10.0.0.2"]
    assert hosts("entries")[0] == "10.0.0.4"
    report = gateway.ask("talkers", "--count=3")
    assert (report["n_hosts"], report["n_entries"]) == (3, 204)
    first, second, third = report["connections"]
    totals = {"router": "gw", "port": None, "bytes": 50046, "packets": 51}
    assert report["hosts"][0].items() >= {**totals, "entries": 2}.items()
    assert report["hosts"][2]["unanswered"] == 200
    assert first.items() >= {
        **totals, "source": "10.0.0.2:5000", "nat_source": f"{PUBLIC}:5000",
        "destination": f"{SERVER}:7000", "protocol": 17}.items(), first
    assert second["nat_source"] == f"[{PUBLIC6}]:5000"
    assert third["source"].startswith("10.0.0.4:")
    text = gateway.run("talkers").stdout
    assert_plain_text(text)
    assert re.search(rf"50046 +51  udp 10.0.0.2:5000 \(as {PUBLIC}:5000\) > "
                     f"{SERVER}:7000, router gw\n", text), text

    # A stateful ACL tracks in the zone of its port.
    gateway.ovn.nbctl("acl-add", "ls-in", "from-lport", "1", "ip",
                      "allow-related", "--", "lsp-add", "ls-in", "vm")
    gateway.switch.add_port("br-int", "vif", "type=internal",
                            "external_ids:iface-id=vm")
    gateway.ovn.nbctl("wait-until", "Logical_Switch_Port", "vm", "up=true")
    gateway.ovn.sync()
    gateway.switch.ofctl("packet-out", "br-int", "in_port=vif packet="
                         f"{udp('10.0.0.5', 1).hex()} actions=table")
    top = gateway.ask("talkers")["hosts"]
    assert {host["port"] or host["router"] for host in top
            if host["address"] == "10.0.0.5"} == {"gw", "vm"}, top
    assert "bytes, packets" in gateway.run("talkers", "--by=x",
                                           status=64).stderr


def heavy_host(box):
    """No key keeps the neighbor's way open."""
    gateway = Gateway(box, {"conntrack-limit": 2000})
    for heavy, neighbor in (("10.0.0.2", "10.0.0.3"), ("fd00::2", "fd00::3")):
        gateway.switch.appctl("dpctl/flush-conntrack")
        evicted = gateway.table()["evicted"]
        kept = _flows("10.0.0.2", 20, 1000) + _flows("10.0.0.4", 5, 2000)
        gateway.answer(gateway.send(kept[:20]))
        gateway.send(kept[20:])
        assert len(gateway.send(_flows(heavy, 3000))) < 1000
        assert gateway.table()["count"] == 2000

        # The flood goes on around each of the neighbor's packets.
        wait_until("room", lambda: gateway.send([udp(neighbor, 1)]))
        flood = _flows(heavy, 2000, 20000)
        out = gateway.send([frame for i in range(100) for frame in (
            *flood[20 * i:][:20], udp(neighbor, 100 + i))])
        assert len(out) == 100, len(out)
        table = gateway.table()
        assert table["count"] == 2000
        assert 200 < table["evicted"] - evicted <= 202, table
        dump = gateway.switch.appctl("dpctl/dump-conntrack")
        for port in (*range(1000, 1020), *range(2000, 2005)):
            assert dump.count(f"sport={port},dport=7000)") == 2, port

        finding = gateway.findings()["conntrack-full"]
        assert f"host is {heavy}, at " in finding["message"]
        assert finding["fix"].endswith("conntrack-host-limit=200")


def light_host(box):
    """A few streams that need no answer keep their place in a full table."""
    gateway = Gateway(box, {"conntrack-limit": 2000})
    streams = _flows("10.0.0.4", 40, 2000)
    gateway.send(streams)
    gateway.answer(gateway.send(_flows("10.0.0.2", 960)))
    time.sleep(0.5)
    assert not gateway.send(_flows("10.0.0.3", 100))
    assert len(gateway.send(streams)) == 40 and not gateway.table()["evicted"]


def host_limit(box):
    gateway = Gateway(box)
    assert len(gateway.send(_flows("10.0.0.2", 30))) == 30
    gateway.switch.configure({"conntrack-host-limit": 50})

    # The next sweep counts the connections that are already there.
    time.sleep(1)
    assert len(gateway.send(_flows("10.0.0.2", 100))) == 50
    assert len(gateway.send(_flows("10.0.0.3", 100, 20000))) == 50
    assert len(gateway.send([udp(f"fd00:0:0:{i % 2}::{i + 2:x}", 1000 + i)
                             for i in range(300)])) == 100
    wait_until("the losses", lambda: losses(gateway.switch)[
        "conntrack_host_full"] == 300)

    gateway.switch.appctl("dpctl/flush-conntrack")
    wait_until("room", lambda: len(gateway.send(_flows("10.0.0.3", 99))) == 50)
    gateway.generator.load(_flows("10.0.0.3", 99))
    gateway.generator.start(rate=2000)
    message = gateway.findings()["conntrack-host"]["message"]
    gateway.generator.stop()
    assert "host is 10.0.0.3, at router gw." in message

    gateway.hand_over()
    gateway.ovn.sync()
    assert len(gateway.send(_flows("10.0.0.3", 99)[::-1])) == 50
    gateway.switch.configure({"conntrack-host-limit": None})
    assert len(gateway.send(_flows("10.0.0.3", 99))) == 99


def nat_log(box):
    """Two hosts have one outside port in turn.  The manual's command tells
    which had it when."""
    def log_holds(n):
        wait_until(f"{n} events", lambda: gateway.table()["nat_log_sent"] == n)

    def who_had(moment):
        script = next(block for block in howto_blocks("connections.rst")
                      if "nfdump" in block)
        for old, new in (("nfdump", program("nfdump")),
                         ("/var/log/nat", str(directory)),
                         ("2027-01-02 14:03:00", moment),
                         ("198.51.100.1", PUBLIC), ("tcp", "udp")):
            script = script.replace(old, new)
        if subprocess.run([program("nfdump"), "-Z", "src nat port 1"],
                          capture_output=True).returncode:
            script = re.sub(r"nat (ip|port)", r"n\1", script)
        return subprocess.check_output(["sh", "-ec", script], text=True,
                                       env={"TZ": "UTC"}).split()

    def now():
        time.sleep(0.02)
        moment = datetime.datetime.now(datetime.timezone.utc)
        time.sleep(0.02)
        return moment.strftime("%F %T.%f")[:-3]

    gateway = Gateway(box)
    directory = box.subdir("log")
    collector = gateway.start_nfcapd(directory)
    gateway.switch.configure(LOG)
    moments = []
    for host in ("10.0.0.2", "10.0.0.3"):
        moments.append(now())
        gateway.send([udp(host, 40000), udp("10.0.0.9", 40000),
                      udp("fd00::2", 6), *_flows("10.0.0.8", 97)])
        moments.append(now())
        gateway.switch.appctl("dpctl/flush-conntrack")
    log_holds(400)
    collector.terminate()
    collector.wait()

    answers = [who_had(moment) for moment in moments]
    print(*answers, sep="\n")
    assert not answers[0]
    assert [answer[1:] for answer in answers[1:]] == [
        [event, f"{host}:40000", "->", f"{SERVER}:7000"]
        for event, host in (("begins", "10.0.0.2"), ("ends", "10.0.0.2"),
                            ("begins", "10.0.0.3"))]
    lines = box.run(box.dir, "nfdump", "-q", "-6", "-R", str(directory), "-o",
                    "fmt:%sa %da").splitlines()
    assert len(lines) == 400
    assert [line.split() for line in lines].count(["fd00::2", SERVER6]) == 4


def nat_log_losses(box):
    def events():
        """Returns the next message's sequence number, and its last bytes."""
        message = sock.recv(2000)
        assert len(message) <= 1400
        return struct.unpack_from("!I", message, 8)[0], message[-64:]

    gateway = Gateway(box, {"nat-log-collector": "collector:4739"})
    assert len(re.findall(r"WARN.*nat-log-collector=\"collector:4739\" is not",
                          gateway.switch.log())) == 1
    assert "IP[:PORT]" in gateway.findings()["key-value"]["message"]

    # First there is no route to it, and then nothing listens.
    gateway.switch.configure(LOG)
    for n, error in ((100, "unreachable"), (200, "refused")):
        gateway.send(_flows("10.0.0.2", 100, n))
        wait_until("the count", lambda: gateway.table()["nat_log_unsent"] == n)
        assert error in gateway.findings()["nat-log"]["message"]
        gateway.listen().close()
    assert not gateway.table()["nat_log_sent"]

    # A hand-over neither ends nor repeats a translation.
    sock = gateway.listen()
    sock.settimeout(60)
    gateway.send([udp("fd00::3", 1)])
    assert events() == (200, b"".join(ip_address(address).packed for address
                                      in ("fd00::3", SERVER6, PUBLIC6,
                                          SERVER6)))
    gateway.hand_over()
    gateway.switch.appctl("dpctl/flush-conntrack")
    assert events()[0] == 0
    wait_until("the ends", lambda: gateway.table()["nat_log_sent"] == 201)
    assert not gateway.table()["nat_log_unsent"]
