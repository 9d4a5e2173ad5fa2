# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ovs-spillway top and metrics."""

import contextlib
import http.client
import json
import os
import re
import runpy
import shlex
import signal
import socket
import subprocess
import threading
from ipaddress import ip_address
from pathlib import Path

from spillway_bench.standby import Standby
from spillway_rig import ovn, packets, sandbox
from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT

from .checks import live_findings
from .common import (HOSTILE, NO_SHEDDING, assert_plain_text, bridge, numbered,
                     slowly, tool, wait_until)

SOURCE = Path(os.environ["SOURCE"]) / "utilities" / "ovs-spillway"
DECLARED = runpy.run_path(str(SOURCE / "../../Documentation/counters.py"))
PLACES = ["before DMA", "no descriptor", "no mbuf", "backlog", "datapath",
          "transmit"]


def _target(switch):
    return f"--target={switch.dir}/vswitchd.ctl"


def _router(box):
    """Returns a switch that spreads a generator's flows over two ports."""
    switch = bridge(box, {**NO_SHEDDING, "pmd-tx-backlog-size": 1024})
    device = switch.add_memif("br0", "in")
    for number, name in enumerate(("left", HOSTILE), 10):
        switch.add_device("br0", name, NULL_PORT, f"ofport_request={number}")
    switch.ofctl("add-group", "br0", "group_id=1,type=select,"
                 "bucket=actions=output:10,bucket=actions=output:11")
    switch.set_flows("br0", ["in_port=in,actions=group:1"])
    generator = Generator(box, [device]).connect()
    generator.load(packets.udp_flows(
        1000, ovn.destinations(["20.0.0.0/24"], 100), [64]))
    return switch, generator


class Terminal:
    def __init__(self, box, width, height, *args):
        self._box = box
        self._socket = box.subdir("tmux") / "socket"
        self._server = box.start(self._socket.parent, [
            sandbox.program("tmux"), "-D", "-f/dev/null", "-S", self._socket],
            log="tmux")
        wait_until("tmux", self._socket.exists)
        command = shlex.join([sandbox.program("ovs-spillway"), "top", *args])
        self.tmux("new-session", "-d", f"-x{width}", f"-y{height}",
                  f"trap : INT; {command}; echo status $?; stty -a; read line")

    def tmux(self, *args):
        return self._box.run(self._box.dir, "tmux", "-S", str(self._socket),
                             *args)

    def wait_for(self, *patterns):
        screens = [""]

        def shown():
            screens[0] = self.tmux("capture-pane", "-p")
            return all(re.search(pattern, screens[0], re.M)
                       for pattern in patterns)
        try:
            wait_until(f"{patterns} on the screen", shown)
        finally:
            print(screens[0])
        return screens[0]


def top_live(box):
    switch, generator = _router(box)
    generator.start(rate=20000)
    args = _target(switch), "--interval=0.3"
    busy = (rf"^{box.pmd_cpu} +\d+ +[\d.]+% +\d{{4,5}} +\d+( +100\.0%){{2}}",
            r"^in +rx 0 .* 131\.1k", r"^left +[45]\d\.\d%",
            r"^a\"b'c .*\\012\\303\\251 +[45]\d\.\d%",
            *(f"^{place} " for place in PLACES))

    terminal = Terminal(box, 80, 24, *args)
    terminal.wait_for(*busy)
    terminal.tmux("resize-window", "-x132", "-y50")
    terminal.wait_for(*busy, re.escape(r"$(false)\d\033[2J\177\302\233"))
    terminal.tmux("resize-window", "-x20", "-y5")
    terminal.wait_for("^LOSS")
    terminal.tmux("resize-window", "-x80", "-y24")

    switch.set_flows("br0", ["actions=drop"])
    terminal.wait_for(r"^datapath +[1-9]\d{3,} .* no: flows say to drop")
    generator.stop()

    assert switch.stop() == 0
    generator.close()
    terminal.wait_for("not running")
    switch.start()
    terminal.wait_for("^PMD", "^datapath +0 +0$")
    terminal.tmux("send-keys", "q")
    terminal.wait_for("^status 0", " echo ")

    terminal = Terminal(box, 80, 24, *args)
    terminal.wait_for("^PMD")
    terminal.tmux("send-keys", "C-c")
    terminal.wait_for("status 130", " echo ")


def _losses(box, switch):
    view = json.loads(tool(box, "top", "--json", "--interval=0.05",
                           _target(switch)).stdout)
    return {(loss["place"], loss["cause"], loss["port"]): loss
            for loss in view["losses"]}


def real_losses(box):
    """Each kind that virtual ports can have is counted in its place."""
    switch = bridge(box, {**NO_SHEDDING, "pmd-backlog-size": 8192,
                          "pmd-tx-backlog-size": 0}, own_network=False)
    devices = [switch.add_memif("br0", "in", slots=16384),
               switch.add_memif("br0", "out", slots=64),
               switch.add_cable("br0", "model")]
    switch.add_device("br0", "null", NULL_PORT)
    generator = Generator(box, devices).connect()
    generator.load(numbered(100))
    assert not _losses(box, switch)

    def expect(place, cause, port, cures):
        switch.wait_idle()
        loss = wait_until(place, lambda: _losses(box, switch).get(
            (place, cause, port)))
        assert loss["backlog_cures"] == cures, loss
        return loss["packets"]

    def send_at_once(count):
        switch.freeze()
        generator.send(count=count)
        switch.process.send_signal(signal.SIGCONT)

    switch.set_flows("br0", ["ip,actions=" + slowly("null")])
    generator.send(count=50000, patient=True, port=2)
    assert (expect("backlog", "full", "model", True)
            == 50000 - switch.port_stats()["null"]["tx"])

    # Like virtio, memif leaves it to the sender to count what finds no room.
    send_at_once(16000)
    switch.wait_idle()
    assert re.search(r"^no descriptor +\? +\?  in +maybe", tool(
        box, "top", "--once", "--interval=0.01", _target(switch)).stdout, re.M)

    switch.set_flows("br0", ["in_port=in,actions=out"])
    send_at_once(1000)
    refused = expect("transmit", "ring_full", "out", True)
    assert refused == 1000 - switch.port_stats()["out"]["tx"]
    switch.configure({"pmd-tx-backlog-size": 4096})
    send_at_once(1000)
    assert (expect("transmit", "expired", "out", False)
            == 2000 - refused - switch.port_stats()["out"]["tx"])

    switch.set_flows("br0", ["actions=drop"])
    generator.send(count=123, patient=True)
    wait_until("the count",
               lambda: expect("datapath", "openflow", None, False) == 123)

    # The kernel's capture ring stands in for a NIC's.
    box.run(box.dir, "ip", "link", "add", "near", "up", "type", "veth",
            "peer", "far")
    box.run(box.dir, "ip", "link", "set", "far", "up")
    switch.add_device("br0", "nic", "net_pcap{n},iface=near")
    switch.freeze()
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire:
        for frame in numbered(10, [1000]) * 1000:
            wire.sendto(frame, ("far", 0))
    switch.process.send_signal(signal.SIGCONT)
    assert (expect("no_descriptor", "ring_full", "nic", True)
            == 10000 - switch.port_stats()["nic"]["rx"])


def refused_connections(box):
    """top, metrics and check each name what has run out."""
    switch = bridge(box)
    generator = Generator(box, [switch.add_memif("br0", "in")]).connect()
    generator.load([packets.ip(ip_address("10.0.0.1") + i,
                               ip_address("20.0.0.1"), packets.UDP,
                               packets.udp(5000, 80)) for i in range(100)])
    ids = {"conntrack-full", "conntrack-zone", "nat-exhausted"}

    def expect(nat, cause, finding, advice):
        switch.appctl("dpctl/flush-conntrack")
        switch.set_flows("br0", [
            f"ip,actions=ct(commit,zone=1,nat(src={nat}))"])
        generator.start(rate=2000)
        loss = wait_until(cause, lambda: _losses(box, switch).get(
            ("datapath", cause, None)))
        assert loss["advice"] == advice, loss
        found = live_findings(box, switch)
        assert ids & set(found) == {finding}, found
        generator.stop()
        switch.wait_idle()
        return found[finding]

    expect("30.0.0.1:2000-2009", "nat_ports_exhausted",
           "nat-exhausted", "NAT ports exhausted")
    switch.appctl("dpctl/ct-set-limits", "zone=1,limit=20")
    expect("30.0.0.1", "conntrack_zone_full", "conntrack-zone",
           "a zone is at its limit")
    switch.appctl("dpctl/ct-del-limits", "zone=1")
    assert not ids & set(live_findings(box, switch))

    switch.appctl("dpctl/ct-set-maxconns", "30")
    finding = expect("30.0.0.1", "conntrack_table_full", "conntrack-full",
                     "connection table full")
    assert (finding["severity"], finding["fix"]) == (
        "error", "ovs-appctl dpctl/ct-set-maxconns 60")
    finding = live_findings(box, switch)["conntrack-full"]
    assert finding["severity"] == "warning"
    assert "Connections: 30 of 30" in tool(
        box, "top", "--once", "--interval=0.05", _target(switch)).stdout
    lines = tool(box, "metrics", _target(switch)).stdout.splitlines()
    assert {"spillway_connections 30", "spillway_connections_limit 30",
            'spillway_connections_refused_total{reason="table full"} %d'
            % switch.show("stats")["connections"]["refused"]["table full"]
            } <= set(lines), lines


@contextlib.contextmanager
def _stand_in(box, answer):
    """Serves answer(command, sample number) as a switch would."""
    path = box.subdir("stand-in") / "ctl"
    listener = socket.create_server(str(path), family=socket.AF_UNIX)

    def serve():
        n = 0
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    request = json.loads(client.recv(4096))
                    n += "stats" in request["method"]
                    result = answer(request["method"], n)
                    client.sendall(json.dumps({
                        "id": request["id"], "error": None,
                        "result": json.dumps(result)}).encode())
    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield f"--target={path}"
    finally:
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()


def large_box(box):
    """Ten PMDs and 40 queues, with the losses that only a NIC has.  The first
    two ports are one connector."""
    def answer(command, n):
        stats = {
            "instance": "one", "uptime_ms": 1000 * n,
            "pmds": [{"core": core, "numa": 0, "packets": n * 10 ** 7,
                      "busy_cycles": n * (91 + core),
                      "idle_cycles": n * (9 - core)} for core in range(10)],
            "ports": [{"port": f"dpdk{i}", "connector": f"c{i or 1}",
                       "failed_allocations": n * (i == 5), "loss": {
                           "before_dma": n * 1000 * (i or 1), "no_mbuf": 5,
                           "no_descriptor": n * 7 * (i in (0, 5, 9))}}
                      for i in range(10)]}
        backlog = {"pmds": [{"core": core, "rx": {"size": 131072, "queues": [
            {"port": f"dpdk{core}", "queue": i, "peak": core * 10 + i}
            for i in range(4)]}} for core in range(10)]}
        ecmp = {"mode": "on", "pmds": [{"core": 0, "paths": [
            {"action": "output", "port": f"dpdk{i}",
             "packets": n * (1 + 2 * i), "pcie_domain": f"000{2 * i}"}
            for i in range(2)]}]}
        return {"spillway/stats-show": stats, "spillway/ecmp-show": ecmp,
                "spillway/backlog-show": backlog}.get(command, {})

    with _stand_in(box, answer) as target:
        screen = Terminal(box, 80, 24, target, "--interval=0.2").wait_for(
            r"^before DMA +45000 .* dpdk9 +no: NIC or PCIe",
            r"^no mbuf +0 +50 .* no: mempool", r"^9 +0 +100\.0% +10\.0M",
            r"^dpdk9 +rx 3 ", r"\(\d of 10\)$", r"\(\d of 40\)$",
            r"^dpdk0 +25\.0% .* 0000$", r"^dpdk1 +75\.0% .* 0002$")
        assert re.findall("^" + "|^".join(PLACES), screen, re.M) == PLACES

    with _stand_in(box, answer) as target:
        args = "top", target, "--interval=0.01"
        lines = tool(box, *args, "--once").stdout.splitlines()
        assert len(lines) > 60 and max(map(len, lines)) <= 80

        # A full ring is no burst if its PMD never rests.
        losses = json.loads(tool(box, *args, "--json").stdout)["losses"]
        assert {loss["port"]: (loss["backlog_cures"], loss["advice"][:8])
                for loss in losses if loss["place"] == "no_descriptor"} == {
                    "dpdk0": (True, "raise pm"), "dpdk5": (False, "mempool "),
                    "dpdk9": (False, "overload")}

    with _stand_in(box, lambda _, n: {"instance": str(n)}) as target:
        assert "restarted" in tool(box, "top", "--once", "--interval=0.01",
                                   target, status=3).stderr
    with _stand_in(box, lambda *_: {"pmds": [1, {"rx": [], "core": "x"}],
                                    "ports": {}}) as target:
        tool(box, "top", "--once", "--interval=0.01", target)
        _accept(box, tool(box, "metrics", target).stdout)


def _accept(box, text):
    """Returns the samples in 'text', which must satisfy promtool.  Not every
    version of that notices a repeated series."""
    assert_plain_text(text)
    box.run(box.dir, "promtool", "check", "metrics", stdin=text)
    lines = [line.rsplit(" ", 1) for line in text.splitlines()
             if not line.startswith("#")]
    assert len(dict(lines)) == len(lines), text
    return {name: float(value) for name, value in lines}


def metrics(box):
    switch, generator = _router(box)
    switch.configure({"state-sync-peers": "tcp:127.0.0.2:1"})
    switch.freeze()
    generator.send(count=1000)
    switch.process.send_signal(signal.SIGCONT)
    switch.wait_idle()

    text = tool(box, "metrics", _target(switch)).stdout
    values = _accept(box, text)
    core = f'core="{box.pmd_cpu}"'
    queue = f'{core},direction="rx",%sport="in",queue="0"'
    assert values["spillway_up"] == 1
    assert values['spillway_port_rx_packets_total{port="in"}'] == 1000
    assert values['spillway_port_kernel{port="br0"}'] == 1
    assert values[f"spillway_pmd_packets_total{{{core}}}"] == 1000
    assert (0 < values[f"spillway_pmd_busy_seconds_total{{{core}}}"]
            < values[f"spillway_pmd_idle_seconds_total{{{core}}}"]
            < values["spillway_uptime_seconds"])
    assert values[f"spillway_fastpath_hits_total{{{core}}}"] == (
        switch.pmd_stats()["ecmp fastpath hits"])
    assert 0 < values["spillway_backlog_delay_seconds_bucket{%s}" % (
        queue % 'le="+Inf",')] == values[
        "spillway_backlog_delay_seconds_count{%s}" % (queue % "")]
    assert sum(value for name, value in values.items() if name.startswith(
        "spillway_port_tx_packets_total")) == 1000

    output = tool(box, "metrics", "--json", _target(switch)).stdout
    families = json.loads(output)
    assert sum(len(f["samples"]) for f in families.values()) == len(values)
    assert {"port": HOSTILE} in [sample["labels"] for sample in families[
        "spillway_port_kernel"]["samples"]]
    assert_plain_text(output)
    for args in (["--once"], ["--json"]):
        assert_plain_text(tool(box, "top", _target(switch), "--interval=0.01",
                               *args).stdout)
    for command in ("backlog", "ecmp", "stats"):
        assert_plain_text(switch.appctl(f"spillway/{command}-show"))

    manual = DECLARED["expand"](
        (SOURCE / "../../Documentation/ovs-spillway.rst").read_text())
    assert not [name for name in families
                if f"``{name.removeprefix('spillway_')}``" not in manual]
    rules = (SOURCE / "alerts.yml").read_text()
    assert set(re.findall(r"spillway_\w+", rules)) <= set(families)


def _count_in_each_list(box, **options):
    """Returns an idle switch that has counted something in each list."""
    switch = bridge(box, NO_SHEDDING, **options)
    generator = Generator(box, [switch.add_memif("br0", "in", slots=16384),
                                switch.add_memif("br0", "out", slots=64)]
                          ).connect()
    switch.appctl("dpctl/ct-set-maxconns", "10")
    switch.set_flows("br0", [
        "ip,nw_dst=20.0.0.1,actions=" + slowly("out"),
        "ip,nw_dst=30.0.0.0/8,actions=ct(commit,zone=999)"])
    flow = numbered(2000)
    generator.play(flow[:10])
    switch.wait_idle()

    # Behind packets that hit come a control frame, misses and connections.
    frames = [*flow, packets.ethernet(0x0806, bytes(46)),
              *(numbered(1, dst=f"30.0.0.{i}")[0] for i in range(50)), *flow]
    generator.load(frames)
    switch.freeze()
    generator.send(count=len(frames))
    switch.process.send_signal(signal.SIGCONT)
    switch.wait_idle()
    wait_until("the transmit backlog to expire",
               lambda: not switch.backlog_queue("out", "tx")["depth"])
    return switch


def declared_counters(box):
    """Each is in the JSON, the text and the metrics, and is cleared."""
    def owners():
        """Returns for each list the objects that should have its counters."""
        fastpath = [pmd for pmd in switch.show("ecmp")["pmds"]
                    if pmd["core"] is not None]
        rx, tx = ([pmd[way] for pmd in switch.show("backlog")["pmds"]]
                  for way in ("rx", "tx"))
        return {"FASTPATH_COUNTERS": fastpath,
                "UPCALL_QUEUE_COUNTERS": fastpath,
                "BACKLOG_BUDGET_COUNTERS": rx + tx,
                "BACKLOG_QUEUE_COUNTERS": [queue for budget in rx + tx
                                           for queue in budget["queues"]],
                "BACKLOG_RXQ_COUNTERS": [queue for budget in rx
                                         for queue in budget["queues"]],
                "CONN_COUNTERS": [switch.show("stats")["connections"]],
                "SYNC_COUNTERS": switch.show("state")["sync"]["peers"]}

    def total(value):
        return (sum(value.values()) if isinstance(value, dict)
                else sum(bucket["packets"] for bucket in value)
                if isinstance(value, list) else value)

    def totals():
        found = owners()
        return {(name, entry["name"]): sum(total(owner[entry["name"]])
                                           for owner in found[name])
                for name, entry in entries}

    lists = DECLARED["declarations"]()
    entries = [(name, entry) for name in lists for entry in lists[name][1]]
    switch = _count_in_each_list(box)
    switch.appctl("dpctl/flush-conntrack")
    switch.add_bridge("br-int")
    switch.vsctl("set", "Bridge", "br-int", "external_ids:ct-zone-a=1")
    Standby(switch).join()
    counts = totals()
    assert {name for (name, _), n in counts.items() if n} == set(lists), counts

    text = "".join(switch.appctl(f"spillway/{command}-show")
                   for command in ("backlog", "ecmp", "stats", "state"))
    families = json.loads(tool(box, "metrics", "--json",
                               _target(switch)).stdout)
    for name, entry in entries:
        n = counts[name, entry["name"]]
        if n and "text" in entry and "with" not in entry:
            assert f" {entry['text']}" in text, (entry, text)
        if "metric" in entry:
            family = families[f"spillway_{entry['metric']}"]
            assert family["help"] == entry["help"], family
            assert n == sum(sample["value"] for sample in family["samples"]
                            if "le" not in sample["labels"]), (n, family)

    switch.clear_stats()
    assert totals() == {key: n * key[0].startswith(("CONN", "SYNC"))
                        for key, n in counts.items()}

    manual = (SOURCE / "../../Documentation/reference.rst").read_text()
    assert set(re.findall(r"\w+_COUNTERS", manual)) == set(lists)


def alike_paths(box):
    """Ends that have one name make one series, and one row of top."""
    switch = bridge(box, {"max-idle": 3600000})
    generator = Generator(box, [switch.add_memif("br0", "in")]).connect()
    # The second is dropped for another reason.
    switch.set_flows("br0", ["ip,nw_dst=20.0.0.1,actions=drop",
                             "ip,nw_dst=20.0.0.2,actions=resubmit(,0)"])
    generator.play(numbered(100) + numbered(300, dst="20.0.0.2"))
    switch.wait_idle()
    paths = switch.show("ecmp")["pmds"][0]["paths"]
    assert [path["action"] for path in paths] == ["drop", "drop"], paths

    values = _accept(box, tool(box, "metrics", _target(switch)).stdout)
    assert values['spillway_fastpath_path_packets{action="drop",core="%d"}'
                  % box.pmd_cpu] == sum(path["packets"] for path in paths)
    view = json.loads(tool(box, "top", "--json", "--interval=0.05",
                           _target(switch)).stdout)
    assert [path["packets_per_second"] for path in view["paths"]] == [0], view


def listen_addresses(box):
    box.run(box.dir, "ip", "link", "set", "lo", "up")
    Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6").write_text("0")
    hosts = "127.0.0.1", "127.0.0.2", "::1"
    for address, reached in (("0", hosts[:1]), ("127.0.0.2:9001", hosts[1:2]),
                             ("[127.0.0.2]:9002", hosts[1:2]),
                             ("0.0.0.0:9003", hosts[:2]),
                             ("[::1]:9004", hosts[2:]), ("[::]:9005", hosts)):
        server = box.start(box.subdir("metrics"), [
            sandbox.program("ovs-spillway"), "metrics", f"--listen={address}"],
            log="metrics", piped=True)
        port = re.search(r":(\d+)/metrics", server.stdout.readline())[1]
        assert address == "0" or address.endswith(f":{port}")
        for host in hosts:
            with socket.socket(socket.AF_INET6 if ":" in host
                               else socket.AF_INET) as client:
                refused = client.connect_ex((host, int(port)))
            assert bool(refused) == (host not in reached), (address, host)

    for address in ("", ":9000", "127.0.0.1", "127.0.0.1:", "::1:9000",
                    "localhost:9000", "9000:127.0.0.1"):
        assert "is not PORT" in tool(box, "metrics", f"--listen={address}",
                                     status=64).stderr


def listen(box):
    box.run(box.dir, "ip", "link", "set", "lo", "up")
    switch = bridge(box)
    server = box.start(box.subdir("metrics"), [
        sandbox.program("ovs-spillway"), "metrics", "--listen",
        _target(switch)], log="metrics", piped=True)
    assert "127.0.0.1:19475/metrics" in server.stdout.readline()

    def get(path="/metrics", method="GET"):
        client = http.client.HTTPConnection("127.0.0.1", 19475, timeout=30)
        client.request(method, path)
        response = client.getresponse()
        return response.status, response.read().decode()

    # A client that says nothing holds up no other.
    with socket.create_connection(("127.0.0.1", 19475)):
        assert _accept(box, get()[1])["spillway_up"] == 1
    assert get("/")[0] == 404 and get(method="POST")[0] == 405
    assert "in use" in tool(box, "metrics", "--listen=19475", status=3).stderr

    assert switch.stop() == 0
    wait_until("the switch to be missed", lambda: "up 0\n" in get()[1])
    switch.start()
    wait_until("the switch to be found", lambda: "up 1\n" in get()[1])
    server.terminate()
    assert server.wait(30) == -signal.SIGTERM


def no_switch(box):
    ours = bridge(box)
    stock = bridge(box, binary=sandbox.program("stock"))
    ours.freeze()
    for args, cause in (([], "no pidfile"), (["--target=gone"], "not running"),
                        ([_target(stock)], "is stock"),
                        ([_target(ours), "--timeout=0.2"], "did not answer")):
        assert cause in tool(box, "top", "--once", *args, status=3).stderr
        result = tool(box, "metrics", *args, status=3)
        assert cause in result.stderr
        assert _accept(box, result.stdout) == {"spillway_up": 0}
    ours.process.send_signal(signal.SIGCONT)

    (box.dir / "ovs-vswitchd.pid").write_text("77\n")
    (box.dir / "ovs-vswitchd.77.ctl").symlink_to(ours.dir / "vswitchd.ctl")
    assert "spillway_up 1" in tool(box, "metrics").stdout


def usage(box):
    for args, cause in (([], "command is missing"), (["tpo"], "tpo"),
                        (["top"], "--once"), (["top", "--listen"], "metrics"),
                        (["check", "--interval=soon"], "soon"),
                        (["check", "--sysroot=/absent"], "/absent"),
                        (["metrics", "--listen", "9000"], '"9000"'),
                        (["metrics", "--listen=1:99999"], "99999"),
                        (["--jsno"], "--jsno")):
        assert cause in tool(box, *args, status=64).stderr, args
    assert "Spillway" in tool(box, "--version").stdout

    def complete(line):
        return subprocess.check_output(
            ["bash", "-c", f". {SOURCE}/completion.bash; COMP_LINE=$0; "
             'COMP_POINT=${#0}; _ovs_spillway; echo "${COMPREPLY[@]}"',
             f"ovs-spillway {line}"], text=True, cwd=SOURCE).split()

    assert complete("ch") == ["check"] and complete("top --o") == ["--once"]
    assert complete("talkers --by=p") == ["packets"]
    assert complete("check --db=al") == ["alerts.yml"]
    options = set(re.findall(r"--\w+", tool(box, "--help").stdout))
    assert options == {word.rstrip("=")
                       for command in ("check", "top", "metrics", "trace",
                                       "talkers", "restart")
                       for word in complete(f"{command} --")}
    manual = (SOURCE / "../../Documentation/ovs-spillway.rst").read_text()
    assert options <= set(re.findall(r"--\w+", manual))
