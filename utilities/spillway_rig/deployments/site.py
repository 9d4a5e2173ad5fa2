# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Runs a deployment's chassis on a switch.

No driver both takes frames from the generator and records what it is sent.  So
at first each port is a ring from the generator, and its output is diverted to
a recorder."""

import re
from typing import Any, Mapping, Sequence

from .. import ovn, packets, rpc, services
from ..rows import Rows
from ..sandbox import wait_until
from ..switch import Switch
from .layout import (CHASSIS, PORTS, PROVIDER, UNDERLAY, UPSTREAM_MAC,
                     Deployment, Hop, Host, chassis_address, chassis_name,
                     mac_of)

Frames = Mapping[str, Sequence[bytes]]          # By port.

SOUTH = "OVN_Southbound"
OUTPUT_TABLE = 65               # OVN's, from logical ports to physical ones.
DIVERSION = "cookie=0xd1"


def _bridge(port: str) -> str:
    return f"br-{port}" if port in (UNDERLAY, PROVIDER) else "br-int"


def _ofport(port: str) -> int:
    """Returns a number that no tunnel or patch port has taken."""
    return 1000 + PORTS.index(port)


def recorder_of(port: str) -> str:
    return f"{port}-out"


class Site:
    """OVN is left paused, since it sends ARP when it likes."""

    def __init__(self, switch: Switch, deployment: Deployment,
                 slots: int = 1024) -> None:
        self.switch, self.deployment = switch, deployment
        self.ovn = ovn.Ovn(switch, CHASSIS)
        self._peers = {chassis_address(peer): mac_of(chassis_address(peer))
                       for peer in range(1, 1 + deployment.n_peers)}
        self.ovn.add_provider(PROVIDER)
        switch.add_bridge(_bridge(UNDERLAY))
        self._add_peers()
        deployment.north.commit(self.ovn.nb, "OVN_Northbound")

        names = {host.port: host.name for host in deployment.hosts.values()
                 if host.name and not host.peer}
        add = switch.add_cable if switch.pmds > 1 else switch.add_memif
        self.devices = [add(
            _bridge(port), port, f"ofport_request={_ofport(port)}",
            *([f"external_ids:iface-id={names[port]}"] if port in names
              else []), slots=slots) for port in PORTS]
        self.recorders = {
            recorder_of(port): switch.add_recorder(_bridge(port),
                                                   recorder_of(port))
            for port in PORTS}
        services.end_tunnels(switch, _bridge(UNDERLAY), self._peers)
        self._bind(list(names.values()))
        self.ovn.pause()
        self._keys = self._read_keys()
        self._divert(list(names))
        self._place_neighbors(recorder_of(UNDERLAY), recorder_of(PROVIDER))

    def _select(self, table: str, *columns: str) -> Any:
        return rpc.transact(self.ovn.sb, SOUTH, [{
            "op": "select", "table": table, "where": [],
            "columns": columns}])[0]["rows"]

    def _add_peers(self) -> None:
        """They claim our features, since northd uses those that all have."""
        own, = self._select("Chassis", "other_config")
        features = dict(own["other_config"][1])
        south = Rows()
        for peer, address in enumerate(self._peers, 1):
            name = chassis_name(peer)
            south.insert(
                "Chassis", name=name, other_config=features,
                encaps=south.insert("Encap", type="geneve", ip=address,
                                    chassis_name=name,
                                    options={"csum": "true"}))
        south.commit(self.ovn.sb, SOUTH)

    def _bind(self, local: list[str]) -> None:
        self.ovn.nbctl("--wait=sb", "sync")
        chassis = {row["name"]: row["_uuid"]
                   for row in self._select("Chassis", "name", "_uuid")}
        rpc.transact(self.ovn.sb, SOUTH, (
            {"op": "update", "table": "Port_Binding",
             "where": [["logical_port", "==", name]],
             "row": {"chassis": chassis[chassis_name(peer)], "up": True}}
            for name, peer in self.deployment.bindings.items()))
        query = [word for name in local
                 for word in ("--", "get", "Logical_Switch_Port", name, "up")]
        wait_until("the workloads' ports",
                   lambda: "false" not in self.ovn.nbctl(*query), 300)
        self.ovn.sync()

    def _read_keys(self) -> dict[str, tuple[int, int]]:
        """Returns the tunnel keys of each logical port's datapath and self."""
        datapaths = {row["_uuid"][1]: row["tunnel_key"] for row in
                     self._select("Datapath_Binding", "_uuid", "tunnel_key")}
        return {row["logical_port"]:
                (datapaths[row["datapath"][1]], row["tunnel_key"])
                for row in self._select("Port_Binding", "logical_port",
                                        "datapath", "tunnel_key")}

    def _divert(self, ports: list[str]) -> None:
        table = self.switch.ofctl("--no-names", "--no-stats", "dump-flows",
                                  "br-int", f"table={OUTPUT_TABLE}")
        self.switch.ofctl("add-flows", "br-int", "-", stdin="".join(
            f"{DIVERSION},table={OUTPUT_TABLE},priority=200,{match},"
            f"actions=output:{recorder_of(port)}\n" for port in ports
            for match in re.findall(
                rf"priority=\d+,(\S+) actions=output:{_ofport(port)}$", table,
                re.M)))

    def _place_neighbors(self, underlay: str, provider: str) -> None:
        """Tells the physical bridges where each address is."""
        switch, bridge = self.switch, _bridge(PROVIDER)
        patch, = (port for port in switch.vsctl("list-ports", bridge).split()
                  if port.startswith("patch-"))
        for mac in self.deployment.provider_macs:
            switch.appctl("fdb/add", bridge, patch, "0", mac)
        switch.appctl("fdb/add", bridge, provider, "0", UPSTREAM_MAC)
        for mac in self._peers.values():
            switch.appctl("fdb/add", _bridge(UNDERLAY), underlay, "0", mac)
        switch.settle()

    def tunnel(self, host: Host, hop: Hop, frame: bytes) -> bytes:
        """Returns 'frame' as the chassis of 'host' sends it here."""
        address = chassis_address(host.peer)
        return packets.ip(
            address, chassis_address(0), packets.UDP, packets.geneve(
                *self._keys[hop.ingress], self._keys[hop.egress][1], frame),
            dst_mac=services.TUNNEL_MAC, src_mac=self._peers[address],
            udp_checksum=True)

    def stop_recording(self) -> None:
        """Sends each port's output to the generator.  That leaves only OVN's
        own flows."""
        self.switch.ofctl("del-flows", "br-int",
                          f"{DIVERSION}/-1,table={OUTPUT_TABLE}")
        self._delete_ports(list(self.recorders))
        self._place_neighbors(UNDERLAY, PROVIDER)

    def _delete_ports(self, names: Sequence[str]) -> None:
        self.switch.vsctl(*(word for name in names
                            for word in ("--", "del-port", name)))

    def start_replay(self, frames: Frames) -> None:
        """Makes each port receive its frames for ever, and discard what it is
        sent.  That leaves only OVN's own flows, and no recorder."""
        switch = self.switch
        self.stop_recording()
        self._delete_ports(PORTS)
        for port in PORTS:
            switch.add_replay(_bridge(port), port, packets.write_pcap(
                switch.dir / f"{port}.pcap", frames[port]),
                f"ofport_request={_ofport(port)}")
        self._place_neighbors(UNDERLAY, PROVIDER)
