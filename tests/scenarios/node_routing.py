# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The routes, SNAT and balancers of a node's file."""

import collections

from spillway_node import environment, parser
from spillway_node.errors import Error

from .common import wait_until
from .edge import section
from .node import OVN, Site

BASE = OVN + """\
nic a net_null0
nic b net_null1
uplink a.7 10.0.1.1/24 10.0.1.2 02:00:00:00:0a:02 bfd=500x8
uplink b 10.0.1.3/24 10.0.1.2 fd00::1/64 fd00::2
switch pods 10.1.0.1/24
"""


def _parse(text, node="edge-1"):
    environment.NODE = node
    return parser.parse("file", text.encode())


def _refusal(text):
    try:
        _parse(text)
    except Error as error:
        return str(error)
    raise AssertionError(text)


def mistakes(box):
    assert _parse(BASE)
    for lines, cause in (
            ("network a.7 10.0.3.1/24", "VLAN 7 of a is already on line 5"),
            ("network a 10.0.3.1/24 vlan=7", "VLAN 7 of a is already"),
            ("network b 10.0.3.1/24 vlan=9", "write b.9"),
            ("network a.8 10.0.3.1/24 vlan=8", "no vlan="),
            ("network a.4095 10.0.3.1/24", "1 to 4094"),
            ("network a.8", "needs an address"),
            ("network a mtu=1400", "needs an address"),
            ("network a.8 fd01::1/64 mtu=1200", "1280 to"),
            ("network a.8 10.0.3.1/24 weight=2", "vlan= or mtu="),
            ("network a.8 10.0.1.2/24", "line 5"),
            ("uplink a.8 10.0.1.4/24 10.0.1.3", "line 6"),
            ("uplink a.8 10.0.3.1/24 10.0.3.2 weight=17", "0 to 16"),
            ("uplink a.8 10.0.3.1/24 10.0.3.2 bfd=on", "500x8"),
            ("uplink a.8 10.0.3.1/24 10.0.3.2 bfd=500x0", "1 to 255"),
            ("switch pods 10.2.0.1/24", "line 7"), ("switch x", "expected"),
            ("switch x.1 10.2.0.1/24", "lowercase"),
            ("tunnel c.1 10.0.9.1/24", "no network"),
            ("route 20.0.0.0/8", "expected"),
            ("route 20.0.0.0/8 discard weight=2", "expected"),
            ("route 20.0.0.1/8 discard", "prefix is 20.0.0.0/8"),
            ("route default 10.1.0.2", "10.0.0.0/24"),
            ("route 20.0.0.0/8 10.9.0.2", "not in a subnet"),
            ("route 20.0.0.0/8 fd00::2", "is IPv6"),
            ("route 20.0.0.0/8 10.0.1.2", "via=a.7 or via=b"),
            ("route 20.0.0.0/8 10.0.1.2 via=a", "no network or switch"),
            ("route 20.0.0.0/8 10.0.1.2 via=pods", "subnet of pods"),
            ("route 20.0.0.0/8 10.1.0.1", "router's own"),
            ("route 20.0.0.0/8 10.1.0.2 weight=0", "every next hop"),
            ("route 20.0.0.0/8 10.0.1.2 via=a.7 bfd=100x3", "other BFD"),
            ("route 20.0.0.0/8 10.0.1.2 02:00:00:00:0a:03 via=a.7", "0a:02"),
            ("route ::/0 FD00:0::2", "line 6"),
            ("route 0.0.0.0/0 discard", "has a route"),
            ("route 20.0.0.0/8 discard\nroute 20.0.0.0/8 10.1.0.2",
             "discards"),
            ("\n".join(f"route 20.0.0.0/8 10.1.0.{i} weight=16"
                       for i in range(2, 19)), "more than 256"),
            ("\n".join(f"route 20.0.{i}.0/24 10.1.0.2 weight=16"
                       for i in range(125)), "at most 2000"),
            ("snat 10.1.0.0/24 30.0.0.1", "not an IP address"),
            ("snat 0.0.0.0 10.1.0.0/24", "one host"),
            ("snat fd00::9 10.1.0.0/24", "is IPv6"),
            ("snat 30.0.0.1 10.1.0.0/24\nsnat 30.0.0.2 10.1.0.0/24", "line 8"),
            ("balancer tcp 30.0.0.1:80", "expected"),
            ("balancer icmp 30.0.0.1:80 10.1.0.2:80", "tcp, udp or sctp"),
            ("balancer tcp,tcp 30.0.0.1:80 10.1.0.2:80", "line 8"),
            ("balancer tcp 30.0.0.1:65536 10.1.0.2:80", "IP:PORT"),
            ("balancer tcp 30.0.0.1:80 [fd00::9]:80", "is IPv6"),
            ("balancer tcp 30.0.0.1:80 10.1.0.2:80 10.1.0.2:80", "twice")):
        message = _refusal(BASE + lines)
        number = (BASE + lines).count("\n") + 1
        assert message.startswith(f"file:{number}: "), (lines, message)
        assert cause in message, (lines, message)

    pair = "tunnel b 10.0.1.9/24\npair r edge-1 tcp:1.1.1.1:1 e tcp:1.1.1.2:1"
    text = BASE.replace("uplink a.7 10.0.1.1/24", "network a.7 10.0.1.1/24\n"
                        "route 20.0.0.0/8")
    assert _parse(text.replace(" bfd=500x8", "") + pair)
    assert "BFD only on its uplink" in _refusal(text + pair)

    # However the how-to's file was saved or typed, it means the same.
    [text] = section("The same from a node file", "none")
    typed = "\ufeff" + text.replace(" ", " \t").replace("\n", " \r\n")
    for word in ("uplink", "node", "route", "discard", "bfd=500x8", "tcp,udp"):
        typed = typed.replace(word, word.upper())
    assert vars(_parse(typed, "gateway")) == vars(_parse(text, "gateway"))


def changes(box):
    """Two links lead to one next hop.  Then all but the links goes."""
    uplinks = ("uplink a 10.0.1.1/24 10.0.1.2 02:00:00:00:0a:02\n"
               "uplink b 10.0.1.3/24 10.0.1.2 02:00:00:00:0a:02")
    site = Site(box, uplinks=uplinks, extra=""" weight=3 mtu=1400
        network a.5 10.0.5.1/24
        network a.6 10.0.6.1/24
        route 21.0.0.0/8 10.0.5.2 02:00:00:00:05:02
        route 21.0.0.0/8 10.0.5.3 02:00:00:00:05:03 weight=0
        route 21.0.0.0/8 10.0.6.2 02:00:00:00:06:02
        route 22.0.0.0/8 10.0.1.2 via=a
        route 23.0.0.0/8 discard
        route 24.0.0.0/8 10.0.6.9 bfd=300x4
        switch pods 10.1.0.1/24 fd01::1/64
        snat 30.0.0.1 10.1.0.0/24
        snat 10.0.1.1 10.2.0.0/24
        balancer tcp,udp 30.0.0.2:80 10.1.0.2:80
        balancer tcp [fd30::2]:80 [fd01::2]:80
        """)

    def sent(network):
        """Counts frames by NIC, and by the end of the next hop's address."""
        first = int(network.partition(".")[0])
        return collections.Counter(
            (nic, frame[4:6].hex()) for nic, frames
            in zip("ab", site.send(network)) for frame in frames
            if frame[34 if frame[12] == 0x81 else 30] == first)

    def rows():
        return {table: sorted(site.nbctl("--format=csv", "list", table)
                              .splitlines())
                for table in ("Logical_Router_Static_Route", "NAT", "BFD",
                              "Load_Balancer", "Logical_Router_Port")}

    site.nbctl("--wait=hv", "sync")
    wait_until("all flows", lambda: sum(site.route()) == 400)
    assert 270 < site.route()[1] < 330
    assert set(sent("21.0.0.0/16")) == {("a", "0502"), ("a", "0602")}
    assert sent("22.0.0.0/16") == {("a", "0a02"): 400}
    assert not sent("23.0.0.0/16") and not sent("30.0.0.0/30")
    assert sorted(site.nbctl(
        "--bare", "--columns=ip_prefix", "find", "Logical_Router_Static_Route",
        "nexthop=discard").split()) == ["23.0.0.0/8", "30.0.0.1/32",
                                        "30.0.0.2/32", "fd30::2/128"]
    assert site.nbctl("--bare", "--columns=dst_ip,min_tx,detect_mult", "list",
                      "BFD").split() == ["10.0.6.9", "300", "4"]
    assert "[fd01::2]:80" in site.nbctl("ls-lb-list", "pods")

    # Applying it again changes nothing.
    before = rows()
    (site.pod.dir / "router.applied").unlink()
    site.pod.stop("controller")
    site.pod.start("controller")
    site.pod.wait_ready()
    assert rows() == before

    # What somebody else has added stays.
    site.nbctl("lr-nat-add", "edge-1", "snat", "30.0.0.9", "10.9.0.0/24", "--",
               "set", "Logical_Router_Port", "edge-1-a",
               "options:gateway_mtu=1300")
    site.replace_pod(site.text.partition(" weight=3")[0]
                     + "\nbalancer udp 30.0.0.3:53 10.0.0.7:53")
    wait_until("even shares", lambda: 160 < site.route()[1] < 240)
    left = "".join(line for lines in rows().values() for line in lines)
    for word in ('mtu=""1400', "30.0.0.1", "30.0.0.2", "10.0.5.", "10.0.6.",
                 "tcp", "22.0.0.0", "23.0.0.0", "pods"):
        assert word not in left, (word, left)
    for word in ("30.0.0.9", 'mtu=""1300', "30.0.0.3:53"):
        assert word in left, (word, left)
    assert not site.nbctl("ls-lb-list", "pods")
    assert "10.0.5.2" not in site.nbctl("static-mac-binding-list")
