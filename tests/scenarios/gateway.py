# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Linux endpoints on both sides of the how-to's gateway."""

import errno
import hashlib
import json
import random
import re
import socket
import sys
import time

from .checks import live_findings
from .common import VERIFY, losses, wait_until
from .edge import OUTSIDE, PUBLIC, SERVICE, Edge, wait_listening
from .edge_pods import NodeEdge
from .operating import captures

CURL = "curl -sS --noproxy '*' --max-time 60"


def _serve(net):
    """Starts servers, and returns the digest of what they have at /file."""
    content = random.Random(1).randbytes(2_000_000)
    (net.dir / "file").write_bytes(content)
    # HTTPServer would ask the DNS for its own name.
    net.start(sys.executable, "-c", "import http.server, socketserver;"
              "socketserver.TCPServer(('', 80), http.server."
              "SimpleHTTPRequestHandler).serve_forever()")
    wait_listening(net, 80)
    return hashlib.sha256(content).hexdigest()


def _iperf(server, client, address, options, bind=""):
    process = server.start("iperf3", "-s", "-1", *bind.split())
    wait_listening(server, 5201)
    result = json.loads(client.shell(f"iperf3 -J -c {address} {options}"))
    process.wait(30)
    return result["end"]["sum_received"]


def _check_is_clean(edge):
    for name, switch in edge.chassis.items():
        for finding in live_findings(edge.box, switch).values():
            assert finding["severity"] == "note", (name, finding)


def _nothing_is_lost(edge):
    """LACP and BFD go on meanwhile.  A thread is a second late with counts."""
    time.sleep(2)
    before = losses(edge.gateway)
    time.sleep(3)
    assert not losses(edge.gateway) - before, losses(edge.gateway) - before


def _strays_end_here(edge):
    """Packets for unused addresses and ports neither return nor are kept."""
    addresses = ("198.51.100.7", "198.51.100.1", PUBLIC)

    def send():
        with socket.socket(type=socket.SOCK_DGRAM) as sock:
            for i in range(100):
                sock.sendto(b"stray", (addresses[i % 3], 7000 + i))
    with edge.watch() as arrivals:
        edge.outside.call(send)
        time.sleep(0.5)
        assert not [frame for _, frame in arrivals() if b"stray" in frame]
    assert not re.search(r"dport=70\d\d\b",
                         edge.gateway.appctl("dpctl/dump-conntrack"))


def _large_datagrams_arrive(edge):
    """The first is too large for the tunnel, and its sender is told what fits.
    The next is not sent in fragments, which af_packet would reassemble."""
    with edge.outside.call(
            lambda: socket.socket(type=socket.SOCK_DGRAM)) as sock:
        sock.connect((PUBLIC, 80))
        sock.settimeout(10)
        sock.send(bytes(1472))
        wait_until("ICMP", lambda: errno.EMSGSIZE == sock.getsockopt(
            socket.SOL_SOCKET, socket.SO_ERROR))
        mtu = int(re.search(r"mtu (\d+)", edge.outside.shell(
            f"ip route get {PUBLIC}"))[1])
        assert mtu == 1400
        sock.send(bytes(mtu - 28))
        assert sock.recv(mtu) == bytes(mtu - 28)


def _outlives_a_router(edge):
    """It dies behind the switch, so no link of the gateway goes down."""
    edge.outside.shell("ip link set up1 down")
    edge.wait_bfd("down", "up")
    assert edge.wait_healthy(0.5)
    assert set(edge.uplinks_of_flows().values()) == {"up2"}


def howto(box, source="commands"):
    edge = {"commands": Edge, "node-file": NodeEdge}[source](box)
    edge.start_probes()
    _check_is_clean(edge)
    edge.stop_probes()
    _nothing_is_lost(edge)
    _large_datagrams_arrive(edge)
    _strays_end_here(edge)
    _carries_traffic(edge)
    edge.start_probes()
    captures(edge, in_pod=source == "node-file")
    _outlives_a_router(edge)


def _carries_traffic(edge):
    outside, web, app = edge.outside, edge.web.net, edge.app.net
    digest = _serve(web)
    _serve(outside)
    for switch in edge.chassis.values():
        switch.configure(VERIFY)
        switch.clear_stats()
    in_kernel = edge.kernel_packets()

    for client, address in ((outside, PUBLIC), (app, PUBLIC), (app, SERVICE),
                            (web, SERVICE), (web, OUTSIDE[1])):
        assert digest in client.shell(f"{CURL} {address}/file | sha256sum")
    assert "198.51.100.1 " in (outside.dir / "program.log").read_text()
    assert "10.1.0." not in (outside.dir / "program.log").read_text()

    for server, client, address, bind in (
            (web, outside, PUBLIC, ""),
            (outside, web, OUTSIDE[0], f"-B {OUTSIDE[0]}")):
        for options in ("-P 16 -n 16M", "-P 16 -R -n 16M",
                        "-u -b 5M -l 1200 -t 1"):
            received = _iperf(server, client, address, options, bind)
            assert received["bytes"] > 300000, (address, options, received)

    # Without the ACL, this would be refused instead of timing out.
    assert "28" == app.shell("curl -s --noproxy '*' --connect-timeout 1 "
                             "10.1.0.10:81 || echo -n $?")

    assert edge.kernel_packets() - in_kernel < 50
    sent = edge.gateway.port_stats()
    assert min(sent["nic0"]["tx"], sent["nic1"]["tx"]) > 1000, sent
    for n in (1, 2):
        assert int(outside.shell(f"ip -j -s link show up{n} | grep -o "
                                 "'packets\":[0-9]*' | head -1 | cut -d: -f2")
                   ) > 300
    for switch in edge.chassis.values():
        pmd = switch.show("ecmp")["pmds"][0]
        assert pmd["hits"] > max(10000, 5 * pmd["misses"]), pmd
        assert pmd["tracked"] > pmd["hits"] / 2 and not pmd["differences"], pmd
        assert not pmd["miss_reasons"]["offload"], pmd


def kernel_leak(box):
    edge = Edge(box)
    edge.start_probes()
    assert "kernel-traffic" not in live_findings(box, edge.gateway)

    # Data for the host's own address has to cross its kernel.
    edge.nets["gateway"].probe("echo", "192.0.2.1")
    edge.nets["worker"].probe("send", "192.0.2.1", "2000", piped=True)
    found = wait_until("the finding", lambda: live_findings(
        box, edge.gateway).get("kernel-traffic"))
    assert "port br-ext " in found["message"]
