# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""OVS and VPP as routers with SNAT, on the same ports.

Requests come in by "in" and leave by "a" or "b".  Replies come in by "far",
which is on the first uplink, and leave by "host".  The ports that send are
net_null.  Those that receive are rings from the generator, which opens the
connections.  With few connections, net_pcap then takes the rings' place."""

import abc
import contextlib
import re
import socket
from ipaddress import IPv4Address
from pathlib import Path
from typing import Iterator, NamedTuple

from spillway_rig import ovn, packets, services
from spillway_rig.conversations import (CLIENTS, PUBLIC, RECORD, UPLINK_MAC,
                                        Traffic, records, write)
from spillway_rig.sandbox import CLONE_NEWNET, LIBC, Error, Sandbox, wait_until
from spillway_rig.switch import NULL_PORT, REPLAY_PORT, Switch

from .forwarders import Forwarder, Ovs, Scenario
from .peers import Vpp

SLOTS = 4096
# net_pcap keeps each frame in an mbuf, so more come from the generator.
MAX_REPLAYED = 4096
PATIENCE = 300                  # Seconds.
ETH_P_ALL = 3
NEIGHBORS = {"a": ovn.next_hop_mac(0), "b": ovn.next_hop_mac(1),
             "host": packets.HOST_MAC}


class Counts(NamedTuple):
    """Packets, as (requests, replies)."""

    received: tuple[int, int]
    sent: tuple[int, int]

    def since(self, old: "Counts") -> "Counts":
        return Counts(*((b[0] - a[0], b[1] - a[1]) for a, b in zip(old, self)))


class Translator(Forwarder):
    traffic: Traffic
    n_entries = 0               # In the table, once the connections are open.

    @staticmethod
    def scenario_for(traffic: Traffic) -> Scenario:
        return Scenario(flows=traffic.count,
                        slots=SLOTS * (traffic.count > MAX_REPLAYED))

    @property
    def sources(self) -> list[str]:
        return ["in", "far"][:1 + self.traffic.answered]

    @property
    def sinks(self) -> list[str]:
        return list(NEIGHBORS)[:2 + self.traffic.answered]

    def replayed(self, source: str) -> Path:
        return write(self.sandbox.subdir("traffic") / "pcap",
                     self.traffic.requests if source == "in"
                     else self.traffic.replies)

    def load(self, data: bytes) -> None:
        self.generator.load_file(write(self.capture, data))

    def play(self, data: bytes, reply: bool = False) -> float:
        """Has each record forwarded once.  Returns the seconds until the last
        one was in the ring."""
        n, before = len(data) // RECORD, self.counts()
        self.load(data)
        result = self.generator.send(port=int(reply), count=n, patient=True)
        wait_until("each packet that opens a connection to be forwarded",
                   lambda: self.counts().since(before).sent[reply] >= n)
        return float(result["seconds"])

    def open(self) -> None:
        """Opens the connections, and prepares their endless traffic."""
        for reply, data in self.traffic.opening():
            self.play(data, reply)
        self.count_entries()
        if self.scenario.slots:
            self.load(self.traffic.endless)
        else:
            self.start_replay()
            self.generator.close()

    def count_entries(self) -> None:
        """OVN tracks a connection in several zones, so any multiple will do
        as long as it stays the same."""
        self.n_entries = self.entries()
        if not self.n_entries or self.n_entries % self.traffic.count:
            raise Error(f"{self.traffic.count} connections have made "
                        f"{self.n_entries} entries")
        if (self.traffic.protocol == packets.TCP
                and (n := self.established()) != self.n_entries):
            raise Error(f"{n} of {self.n_entries} entries are established")

    @contextlib.contextmanager
    def saturated(self) -> Iterator[None]:
        if self.scenario.slots:
            self.generator.start(patient=True, **(
                {"odd_port": 1} if self.traffic.answered else {}))
        yield
        if self.scenario.slots:
            self.generator.stop()
            self.wait_idle()

    def wait_for_pass(self) -> None:
        """Waits until each connection has had a packet in each direction."""
        before = self.counts()

        def done() -> bool:
            received = self.counts().since(before).received
            return min(received[:len(self.sources)]) > self.traffic.count
        wait_until("a packet of each connection", done, PATIENCE)

    def check(self) -> None:
        """With traffic running, checks the table and some of the frames."""
        if (n := self.entries()) != self.n_entries:
            raise Error(f"the table has {n} entries, not {self.n_entries}")
        self.traffic.check(self.watch(), [NEIGHBORS[s] for s in self.watched])

    @property
    def watched(self) -> list[str]:
        return self.sinks

    @abc.abstractmethod
    def start_replay(self) -> None:
        """Replaces the rings by net_pcap."""

    @abc.abstractmethod
    def counts(self) -> Counts:
        """Returns the ports' counters."""

    @abc.abstractmethod
    def entries(self) -> int:
        """Returns the size of the connection table."""

    @abc.abstractmethod
    def established(self) -> int:
        """Returns the number of entries whose TCP handshake is complete."""

    @abc.abstractmethod
    def watch(self) -> list[bytes]:
        """Returns some of the frames that are being sent."""


def _number(pattern: str, text: str) -> int:
    return int(match[1]) if (match := re.search(pattern, text)) else 0


def count_established(switch: Switch) -> int:
    return _number(r"\[ESTABLISHED\]=(\d+)",
                   switch.appctl("dpctl/ct-stats-show", "-m"))


class OvsTranslator(Translator, Ovs):
    BRIDGES = {"in": "br-in", "host": "br-in", "far": "br-a", "a": "br-a",
               "b": "br-b"}

    def __init__(self, sandbox: Sandbox, traffic: Traffic,
                 binary: str | None) -> None:
        self.traffic = traffic
        capture = write(sandbox.subdir("traffic") / "pcap",
                        traffic.requests[:RECORD])
        Ovs.__init__(self, sandbox, self.scenario_for(traffic), capture,
                     binary)

    def _set_up(self) -> None:
        self._add_rules(services.Nat())
        self._add_sinks()
        self.attach_generator([
            self.switch.add_memif(self.BRIDGES[name], name, slots=SLOTS)
            for name in self.sources])

    def _add_rules(self, service: services.Service) -> None:
        service.install(self.gateway)
        self.gateway.ovn.nbctl(
            "set", "Logical_Router_Port", "lrp-a", f'mac="{UPLINK_MAC}"',
            *(word for rule in self.traffic.nat_rules
              for word in ("--", "lr-nat-add", "gw", "snat", *rule)))

    def _add_sinks(self) -> None:
        for name in self.watched:
            bridge = self.BRIDGES[name]
            self.switch.add_device(bridge, name, NULL_PORT)
            self.switch.ofctl("mod-port", bridge, bridge, "up")
            self._point(name, name)
        self._finish()

    def _finish(self) -> None:
        self.gateway.finish()
        self.switch.appctl("fdb/add", "br-a", "patch-ln-a-to-br-int", "0",
                           UPLINK_MAC)

    def _point(self, sink: str, port: str) -> None:
        """Makes the frames for the neighbor behind 'sink' leave by 'port'."""
        self.switch.appctl("fdb/add", self.BRIDGES[sink], port, "0",
                           NEIGHBORS[sink])

    def start_replay(self) -> None:
        for name in self.sources:
            self.switch.vsctl("del-port", name)
            self.switch.add_replay(self.BRIDGES[name], name,
                                   self.replayed(name))

    def counts(self) -> Counts:
        stats = self.switch.port_stats()
        idle = {"rx": 0, "tx": 0}
        return Counts((stats["in"]["rx"], stats.get("far", idle)["rx"]),
                      (stats["a"]["tx"] + stats["b"]["tx"],
                       stats.get("host", stats["in"])["tx"]))

    def sent(self) -> list[int]:
        stats = self.switch.port_stats()
        return [stats[name]["tx"] for name in self.watched]

    def entries(self) -> int:
        return int(self.switch.appctl("dpctl/ct-get-nconns"))

    def established(self) -> int:
        return count_established(self.switch)

    def _listen(self, interface: str) -> socket.socket:
        """Returns a packet socket in the daemon's network namespace."""
        with (open("/proc/self/ns/net") as own,
              open(f"/proc/{self.process.pid}/ns/net") as other):
            if LIBC.setns(other.fileno(), CLONE_NEWNET):
                raise Error("cannot enter the switch's network namespace")
            try:
                sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            finally:
                LIBC.setns(own.fileno(), CLONE_NEWNET)
        sock.bind((interface, ETH_P_ALL))
        sock.settimeout(30)
        return sock

    def watch(self) -> list[bytes]:
        """Moves each neighbor to its bridge's own port for a moment.  That
        changes only the number of the output port in the megaflows, and
        unlike a port that records, gives the PMD no further queue to poll."""
        with contextlib.ExitStack() as stack:
            sockets = [stack.enter_context(self._listen(self.BRIDGES[name]))
                       for name in self.watched]
            for name in self.watched:
                self._point(name, self.BRIDGES[name])
            try:
                frames = [sock.recv(2048) for sock in sockets
                          for _ in range(64)]
            except TimeoutError:
                raise Error("a neighbor gets no frames") from None

        before = self.sent()
        for name in self.watched:
            self._point(name, name)
        wait_until("the neighbors to move back", lambda: all(
            new > old + SLOTS for old, new in zip(before, self.sent())))
        if self.traffic.rules > 1:
            self.switch.settle()
        return frames


class OvsBalancer(OvsTranslator):
    """Adds a load balancer and a stateful ACL.  OVN applies no such ACL to a
    localnet port, so "in" is a workload's port, and replies leave by it."""

    N_ZONES = 3                 # The port's, and the router's two.

    @property
    def watched(self) -> list[str]:
        return list(ovn.UPLINKS)

    def _set_up(self) -> None:
        self._add_rules(services.LoadBalancer())
        self.gateway.ovn.nbctl(
            "lsp-add", "ls-in", "client", "--", "lsp-set-addresses", "client",
            packets.HOST_MAC, "--", "acl-add", "ls-in", "from-lport", "200",
            f'inport == "client" && ip4.src == {CLIENTS} && udp',
            "allow-related", "--", "acl-add", "ls-in", "to-lport", "100",
            'outport == "client" && ip', "drop")
        self._add_sinks()

    def open(self) -> None:
        """The table says which back end must answer each connection."""
        switch = self.switch
        switch.add_replay("br-int", "in", self.replayed("in"))
        switch.vsctl("set", "Interface", "in", "external_ids:iface-id=client")
        self.gateway.ovn.sync()
        wait_until("an entry in each zone", lambda: self.entries()
                   >= self.N_ZONES * self.traffic.count)
        self.count_entries()
        servers, public, server_ports, ports = zip(*(
            (int(IPv4Address(src)), int(IPv4Address(dst)), int(sp), int(dp))
            for src, dst, sp, dp in re.findall(
                r"reply=\(src=([\d.]+),dst=([\d.]+),sport=(\d+),dport=(\d+)",
                switch.appctl("dpctl/dump-conntrack"))
            if IPv4Address(dst) in PUBLIC))
        switch.add_replay("br-a", "far", write(self.capture, records(
            packets.UDP, packets.udp(0, 0), (servers, public),
            (server_ports, ports), reply=True)))


class VppTranslator(Translator, Vpp):
    """nat44-ed, with the ports towards the clients inside."""

    PLUGINS = ("dpdk", "nat")
    DEFAULT_SESSIONS = 63 * 1024
    HOST_PORT = "host"          # Replies leave by it.

    def __init__(self, sandbox: Sandbox, traffic: Traffic,
                 binary: Path) -> None:
        self.traffic = traffic
        capture = write(sandbox.subdir("traffic") / "pcap",
                        traffic.requests[:RECORD])
        Vpp.__init__(self, sandbox, self.scenario_for(traffic), capture,
                     binary)

    @property
    def n_connections(self) -> int:
        return self.traffic.count

    @staticmethod
    def _memif(directory: Path, i: int, mac: str,
               slots: int) -> tuple[str, str]:
        """Returns its own end of a ring, and the generator's."""
        path = f"socket={directory}/{i}.memif,socket-abstract=no"
        return (f"net_memif{i},role=server,{path},mac={mac}",
                f"net_memif{i},role=client,{path},"
                f"rsize={slots.bit_length() - 1}")

    def devices(self, directory: Path,
                n_egress: int) -> tuple[list[str], list[str]]:
        """The first three are those of the router without NAT."""
        self._names = ["in", *self.sinks, *self.sources[1:]]
        own, far = [], []
        for i, name in enumerate(self._names):
            if name in self.sinks:
                own.append(NULL_PORT.format(n=i))
                continue
            mac = packets.ROUTER_MAC if name == "in" else UPLINK_MAC
            server, client = self._memif(directory, i, mac, SLOTS)
            own.append(server)
            far.append(client)
        for name in () if self.scenario.slots else self.sources:
            own.append(REPLAY_PORT.format(n=len(own),
                                          path=self.replayed(name)))
            self._names.append(f"{name}-replay")
        return own, far

    def _memory(self) -> tuple[int, int]:
        if self.scenario.slots:
            return 32768, 2
        return 32768 + self.traffic.n_frames, 1

    def _port(self, name: str) -> str:
        return self._ports[self._names.index(name)]

    def _commands(self) -> list[str]:
        sessions = max(2 * self.n_connections, self.DEFAULT_SESSIONS)
        later = {f"set interface state {self._port(name)} up"
                 for name in self._names if name.endswith("-replay")}
        commands = [c for c in super()._commands() if c not in later]
        commands += [f"nat44 plugin enable sessions {sessions}",
                     "set nat timeout udp 3600",
                     f"nat44 add address {self.traffic.nat_rules[0][0]}"]
        for name, port in zip(self._names, self._ports):
            side = "in" if name.startswith(("in", "host")) else "out"
            commands.append(f"set interface nat44 {side} {port}")
        if self.traffic.answered:
            port = self._port(self.HOST_PORT)
            hop = f"10.0.{self._names.index(self.HOST_PORT)}.2"
            commands += [
                f"set ip neighbor {port} {hop} {packets.HOST_MAC} static",
                f"ip route add {CLIENTS} via {hop} {port}"]
        return commands

    def start_replay(self) -> None:
        self._execute([
            f"set interface state {self._port(name + suffix)} {state}"
            for suffix, state in (("", "down"), ("-replay", "up"))
            for name in self.sources])

    def counts(self) -> Counts:
        blocks = {block.split()[0]: block for block in re.split(
            r"\n(?=\S)", self._cli("show interface").strip())}

        def total(counter: str, *names: str) -> int:
            return sum(_number(rf"{counter} packets +(\d+)", blocks[port])
                       for name, port in zip(self._names, self._ports)
                       if name.removesuffix("-replay") in names)
        return Counts((total("rx", "in"), total("rx", "far")),
                      (total("tx", *ovn.UPLINKS), total("tx", "host")))

    def entries(self) -> int:
        text = self._cli("show nat44 summary")
        return (_number(r"total sessions: (\d+)", text)
                - _number(r"total sessions: .*timed out: (\d+)", text))

    def established(self) -> int:
        return _number(r"established: (\d+)", self._cli("show nat44 summary"))

    def watch(self) -> list[bytes]:
        return self.capture_output()
