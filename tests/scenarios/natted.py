# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""An OVN gateway with SNAT and two uplinks, and an operator's view of it."""

import contextlib
import json
import socket
import struct
import threading
import time

from spillway_rig import ovn, packets
from spillway_rig.sandbox import in_network_of, program

from .checks import live_findings
from .common import NO_SHEDDING, gateway_rig, tool, wait_until
from .failover import from_next_hop

NETWORKS = ["20.0.0.0/16", "2001:db8:1::/48"]
PUBLIC, PUBLIC6 = "30.0.0.1", "2001:db8:30::1"
SERVER, SERVER6 = "20.0.0.1", "2001:db8:1::1"
COLLECTOR = "127.0.0.1", 4739


def udp(host, port, size=18):
    return packets.ip(host, SERVER6 if ":" in host else SERVER, packets.UDP,
                      packets.udp(port, 7000, bytes(size)))


class Gateway:
    def __init__(self, box, config=None, networks=NETWORKS):
        self.box = box
        self.rig = gateway_rig(box, networks, {**NO_SHEDDING,
                                               **(config or {})}, two_way=True)
        self.switch, self.generator = self.rig.switch, self.rig.generator
        self.ovn = self.rig.gateway.ovn
        self.ovn.nbctl("lr-nat-add", "gw", "snat", PUBLIC, "10.0.0.0/24", "--",
                       "lr-nat-add", "gw", "snat", PUBLIC6, "fd00::/16", "--",
                       "static-mac-binding-add", "lrp-in", "10.0.0.2",
                       "02:00:00:00:00:02")
        self.ovn.sync()
        self.target = f"--target={self.switch.dir}/vswitchd.ctl"
        self.call = lambda f: in_network_of(self.switch.process.pid, f)

    def run(self, *args, **options):
        return tool(self.box, *args, self.target, *(
            [f"--db=unix:{self.switch.database}"] * (args[0] == "talkers")),
            **options)

    def ask(self, *args):
        return json.loads(self.run(*args, "--json").stdout)

    def findings(self):
        return live_findings(self.box, self.switch)

    def table(self):
        return self.switch.show("stats")["connections"]

    def output(self):
        """Returns the frames for the servers since the last call."""
        return [frame for frames in self.rig.output().values()
                for frame in frames
                if struct.pack("!H", 7000) in (frame[36:38], frame[56:58])]

    def send(self, frames):
        self.output()
        self.generator.play(frames)
        return self.output()

    def answer(self, frames):
        """Has the server answer 'frames', which have left by IPv4."""
        self.generator.load([from_next_hop(0, SERVER, PUBLIC, packets.UDP,
                                           frame[36:38] + frame[34:36]
                                           + packets.udp(0, 0)[4:])
                             for frame in frames])
        self.generator.send(count=len(frames), patient=True, port=1)
        self.switch.wait_idle()

    def hand_over(self):
        """memif's driver leaves its sockets, and will not replace them."""
        for path in self.switch.dir.glob("*.memif"):
            path.unlink()
        self.run("restart")
        self.rig.reconnect()
        self.generator = self.rig.generator

    def next_hops(self):
        return {hop["address"]: (hop["state"], hop["cause"])
                for hop in self.switch.show("ecmp")["next_hops"]}

    def listen(self):
        """Returns a socket in the place of a collector."""
        self.box.run(self.box.dir, "nsenter", f"-t{self.switch.process.pid}",
                     "-n", "ip", "link", "set", "lo", "up")
        sock = self.call(lambda: socket.socket(type=socket.SOCK_DGRAM))
        sock.bind(COLLECTOR)
        return sock

    def start_nfcapd(self, directory):
        self.listen().close()
        enter = ["nsenter", f"-t{self.switch.process.pid}", "-n"]
        process = self.box.start(self.box.subdir("nfcapd"), [
            *enter, program("nfcapd"), "-b", COLLECTOR[0], "-p",
            str(COLLECTOR[1]), "-w", str(directory)], log="nfcapd")
        wait_until("nfcapd", lambda: self.box.run(self.box.dir, *enter, "ss",
                                                  "-Hlun"))
        return process

    @contextlib.contextmanager
    def bfd_routes(self, network):
        """Yields the set of next hops that go on answering.  A peer that
        always says Init brings a session up and keeps it."""
        def hello(hop):
            own = int(self.ovn.sbctl("--bare", "--columns=disc", "find", "BFD",
                                     f"dst_ip={ovn.next_hop(hop)}"))
            bfd = struct.pack("!BBBBIIIII", 0x20, 0x80, 10, 24, hop + 1, own,
                              300000, 70000, 0)
            return from_next_hop(hop, ovn.next_hop(hop), f"10.0.{hop + 1}.1",
                                 packets.UDP, packets.udp(49152, 3784, bfd),
                                 ttl=255)

        def keep_alive():
            while not done.is_set():
                for hop in list(alive):
                    port = ovn.UPLINKS[hop]
                    self.switch.ofctl(
                        "packet-out", f"br-{port}", f"in_port={port} "
                        f"packet={hellos[hop].hex()} actions=table")
                time.sleep(0.05)

        for hop in (0, 1):
            self.ovn.nbctl("--bfd", "--ecmp", "lr-route-add", "gw", network,
                           ovn.next_hop(hop), f"lrp-{ovn.UPLINKS[hop]}")
        self.ovn.transact([{"op": "update", "table": "BFD", "where": [],
                            "row": {"min_tx": 70, "min_rx": 70}}])
        self.ovn.sync()
        hellos, alive, done = [hello(0), hello(1)], {0, 1}, threading.Event()
        thread = threading.Thread(target=keep_alive)
        thread.start()
        try:
            wait_until("BFD", lambda: self.ovn.nbctl(
                "--bare", "--columns=status", "list", "BFD").split()
                == ["up"] * 2)
            self.ovn.sync()
            yield alive
        finally:
            done.set()
            thread.join()
