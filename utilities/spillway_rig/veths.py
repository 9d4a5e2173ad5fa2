# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""An OVN gateway with SNAT, on cables that outlast its daemon.

A cable is a veth pair, with DPDK's af_packet driver at the switch's end."""

import subprocess
from typing import Sequence

from . import ovn
from .sandbox import Sandbox, program
from .switch import Config, Switch

OUTSIDE_ADDRESS = "10.0.1.1"
DEVICE = "net_af_packet_{name},iface=near-{name},framecnt=2048"


def far_end(port: str) -> str:
    return f"far-{port}"


class Network:
    """A network namespace that outlives the daemons in it."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.dir = sandbox.subdir("net")
        self.pid = sandbox.start(self.dir, ["sleep", "infinity"], log="holder",
                                 own_network=True).pid
        self.enter = ["nsenter", f"-t{self.pid}", "-n"]

    def ip(self, commands: str) -> None:
        subprocess.run([*self.enter, program("ip"), "-batch", "-"],
                       input=commands, text=True, check=True)

    def add_cable(self, port: str) -> None:
        self.ip(f"link add near-{port} up type veth peer {far_end(port)}\n"
                f"link set near-{port} arp off\n"
                f"link set {far_end(port)} arp off up\n")


class Gateway:
    """Routes 'networks' from port "in" over "a" and "b".  The far end of each
    is in the same namespace, until the caller moves it.  With 'workload', "in"
    is the logical port of that name, which the caller must add."""

    def __init__(self, sandbox: Sandbox, config: Config,
                 networks: Sequence[str], inside: str,
                 workload: str = "") -> None:
        self.network = Network(sandbox)
        self.switch = Switch(sandbox, config=config,
                             wrapper=self.network.enter)
        self.router = ovn.Gateway(self.switch)
        self.ovn = self.router.ovn
        self.switch.vsctl("wait-until", "Interface", "br-int", "ofport>0")
        for port in ("in", *ovn.UPLINKS):
            self.network.add_cable(port)
            is_logical = bool(workload) and port == "in"
            self.switch.add_device(
                "br-int" if is_logical else f"br-{port}", port,
                DEVICE.format(name=port),
                *[f"external_ids:iface-id={workload}"] * is_logical)
        self.router.add_routes(networks)
        self.ovn.nbctl("lr-nat-add", "gw", "snat", OUTSIDE_ADDRESS, inside)
