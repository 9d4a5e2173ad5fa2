# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The how-to's gateway, from its node file."""

import re
from pathlib import Path

from spillway_rig import sandbox
from spillway_rig.switch import Database, Switch, cpu_mask

from .edge import Edge, section, with_cables
from .node import Pod


class PodSwitch(Switch):
    """The daemon that a pod has started."""

    def __init__(self, pod):
        self.sandbox, self.dir, self.pmds = pod.box, pod.dir, 1
        self.database = pod.dir / "db.sock"
        self.process = pod.processes["vswitchd"]
        self._config = {}
        (pod.dir / "vswitchd.ctl").symlink_to(
            f"ovs-vswitchd.{self.process.pid}.ctl")


class NodeEdge(Edge):
    def _start_central(self):
        """Returns the socket of each database, by its TCP port."""
        box, northd = self.box, sandbox.program("ovn-northd")
        directory = box.subdir("central")
        share = Path(northd).parents[1] / "share" / "ovn"
        north, south = (Database(box, directory, name,
                                 str(share / f"ovn-{name}.ovsschema")).socket
                        for name in ("nb", "sb"))
        box.start(directory, [northd, "-vsyslog:off",
                              f"--ovnnb-db=unix:{north}",
                              f"--ovnsb-db=unix:{south}"], log="northd")
        self.northbound = north
        return {"6641": north, "6642": south}

    def _build_gateway(self, stock):
        sockets = self._start_central()
        [text] = section("The same from a node file", "none")
        text = re.sub(r"\w+:ovn-central\S*:(\d+)",
                      lambda found: f"unix:{sockets[found[1]]}",
                      re.sub("certificates .*", "", with_cables(text)))
        pods = {name: Pod(self.box, enter=net.enter, NODE_NAME=name)
                for name, net in self.nets.items()}
        for pod in pods.values():
            pod.configure(f"{pod.eal}set max-revalidator 100\n"
                          "set pmd-cpu-auto 0\nset pmd-cpu-mask "
                          f"{cpu_mask([self.box.pmd_cpu])}\n{text}")
            pod.start("ovsdb", "vswitchd", "controller")
        for pod in pods.values():
            pod.wait_ready()
        self.chassis = {name: PodSwitch(pod) for name, pod in pods.items()}
        self.gateway, self.worker = self.chassis.values()
        self.worker.vsctl("wait-until", "Interface", "br-int", "ofport>0")
