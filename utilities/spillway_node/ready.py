# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The readiness probe.

It asks only this node's daemons.  A node goes on forwarding while OVN's
databases are away, and must not be taken out of service for that."""

import collections
import json
import re
import subprocess
import time

from . import ctl, environment, parser, process, router
from .description import Description
from .errors import Error

APPCTL = ("ovs-appctl", "--timeout=5")
POLL_SECONDS = 0.2


def _check_nics(description: Description, queues: str) -> None:
    errors = {name: error for name, error
              in ctl.vsctl().find("Interface", "name,error")}
    for nic in description.nics:
        if error := errors.get(nic, "it is not in the database"):
            raise Error(f"NIC {nic}: {error}")
        if not re.search(rf"port: {re.escape(nic)} .*\(enabled\)", queues):
            raise Error(f"no PMD polls NIC {nic}")


def _cycles() -> collections.Counter[int]:
    report = json.loads(process.run(*APPCTL, "spillway/stats-show", "--json"))
    return collections.Counter(pmd["busy_cycles"] + pmd["idle_cycles"]
                               for pmd in report["pmds"])


def _check_pmds(queues: str) -> None:
    # A PMD that has no queue sleeps, so only those with one must advance.
    working = sum("port: " in pmd
                  for pmd in re.split("^pmd thread", queues, flags=re.M))
    before = _cycles()
    time.sleep(POLL_SECONDS)
    if (_cycles() - before).total() < working:
        raise Error("a PMD has stopped polling")


def _has_flows(bridge: str, match: str) -> bool:
    result = process.attempt("ovs-ofctl", "--timeout=5", "--no-names",
                             "dump-flows", bridge, match,
                             stderr=subprocess.DEVNULL)
    # ovn-controller can leave a deleted port's conjunctive flow behind.
    return any("actions=" in flow and "conj_id=" not in flow
               for flow in result.stdout.splitlines())


def _check_router(description: Description, bridge: str) -> None:
    """Looks for what ovn-controller makes of the router, on 'bridge'."""
    if not environment.ROUTER_APPLIED.exists():
        raise Error("the router has not been set up; ovn-controller's log "
                    "says why")
    patches = {name: number for name, number in ctl.vsctl().find(
        "Interface", "name,ofport", {"type": "patch"})}
    for port in description.routed:
        # A patch port outlasts its use, and the pod, so look for its flows.
        localnet = router.localnet_port(description.logical_name(port))
        patch = patches.get(f"patch-{bridge}-to-{localnet}")
        if port.network and not (
                patch and _has_flows(bridge, f"table=0,in_port={patch}")):
            raise Error(f"the router is not connected to {port.name}")
        for address in port.addresses:
            ip = address.partition("/")[0]
            if not _has_flows(bridge, f"ipv6,ipv6_dst={ip}" if ":" in ip
                              else f"ip,nw_dst={ip}"):
                raise Error(f"the router has no flows for {ip} on {port.name}")


def check() -> None:
    description = parser.applied()
    queues = process.attempt(*APPCTL, "dpif-netdev/pmd-rxq-show",
                             stderr=subprocess.STDOUT)
    if queues.returncode:
        raise Error(f"ovs-vswitchd is not forwarding: {queues.stdout.strip()}")
    [[initialized, external_ids]] = ctl.vsctl().find(
        "Open_vSwitch", "dpdk_initialized,external_ids")
    if not initialized:
        raise Error("DPDK is not initialized")
    _check_nics(description, queues.stdout)
    _check_pmds(queues.stdout)
    if description.routed:
        _check_router(description, external_ids.get("ovn-bridge", "br-int"))
