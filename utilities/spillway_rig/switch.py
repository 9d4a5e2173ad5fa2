# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A private ovs-vswitchd with DPDK, and its database."""

import json
import os
import re
import signal
import struct
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, Iterable, Mapping, Sequence

from . import packets, rpc
from .sandbox import Error, Sandbox, log_tail, program, wait_until

Config = Mapping[str, object]

NULL_PORT = "net_null{n},no-rx=1"
REPLAY_PORT = "net_pcap{n},rx_pcap={path},infinite_rx=1"
NIC_MODELS = ("mlx5", "ice")
MEGABYTES_PER_PMD = 100         # For its backlogs, and its queue in each port.

# The keys that place flows as stock does, and those that turn all off.
STOCK_PLACEMENT: Config = {"ecmp-hash": "stock", "ecmp-resilient": False,
                           "ecmp-reroute": False}
OFF: Config = {**STOCK_PLACEMENT, "ecmp-fastpath": "off",
               "pmd-backlog-size": 0, "pmd-tx-backlog-size": 0,
               "state-file": "off"}

# With these, revalidators read the megaflows only after a change.
NO_PERIODIC_DUMPS: Config = {"max-idle": 3600000, "max-revalidator": 3600000}

# What these commands set is in no database, and is lost with the daemon.
VOLATILE = ("fdb/add", "tnl/neigh/aging", "tnl/neigh/set")

# Stock 4.0 answers pmd-stats-show as it does pmd-perf-show.
_PERF_NAMES = {"Rx packets": "packets received",
               "- Upcalls": "miss with success upcall",
               "- Lost upcalls": "miss with failed upcall"}


def cpu_mask(cpus: Iterable[int]) -> str:
    return hex(sum(1 << cpu for cpu in set(cpus)))


class Database:
    """Serves a new database."""

    def __init__(self, sandbox: Sandbox, directory: Path, name: str,
                 schema: str) -> None:
        self._sandbox, self._dir, self._name = sandbox, directory, name
        self.socket = directory / f"{name}.sock"
        sandbox.run(directory, "ovsdb-tool", "create", f"{name}.db", schema)
        self.start()

    def start(self) -> None:
        name = self._name
        self.process = self._sandbox.start(self._dir, [
            program("ovsdb-server"), f"{name}.db", "-vsyslog:off",
            f"--remote=punix:{self.socket}",
            f"--unixctl={self._dir}/{name}.ctl"], log=name)
        wait_until(f"the {name} database",
                   lambda: rpc.is_listening(self.socket))


class Switch:
    """Runs 'binary', or our build, with one PMD in a network namespace.

    That is a new one, unless 'wrapper' is a command that enters another.  The
    daemon may use the NICs in 'pci'.  With more 'pmds', those are on CPUs that
    only the daemon believes in, and a model NIC has a queue for each."""

    def __init__(self, sandbox: Sandbox, binary: str | None = None,
                 config: Config | None = None, *, dpdk: bool = True,
                 own_network: bool = True, megabytes: int = 1200,
                 args: Sequence[str] = (), pci: Sequence[str] = (),
                 wrapper: Sequence[str] = (), pmds: int = 1) -> None:
        if pmds > 1:
            args = [*args, "--dummy-numa=" + ",".join("0" * pmds)]
            config = {"pmd-cpu-mask": cpu_mask(range(pmds)),
                      "pmd-rxq-assign": "roundrobin", **(config or {})}
            megabytes += MEGABYTES_PER_PMD * pmds
        self.pmds = pmds
        self.sandbox = sandbox
        self.dir = sandbox.subdir("ovs")
        self._binary = binary or program("ovs-vswitchd")
        self._args = args
        self._wrapper = wrapper
        self._own_network = own_network and not wrapper
        self._n_devices = 0
        self._replaced: Config = {}
        self._addresses: dict[str, str] = {}
        self._volatile: list[tuple[str, ...]] = []
        self.server = Database(sandbox, self.dir, "db", program("schema"))
        self.database = self.server.socket
        eal = " ".join([*sandbox.eal_args(megabytes), "-l", str(sandbox.cpu),
                        *([f"-a {nic}" for nic in pci] or ["--no-pci"])])
        initial = {"dpdk-init": dpdk, "dpdk-extra": eal,
                   "pmd-cpu-mask": cpu_mask([sandbox.pmd_cpu]),
                   **(config or {})}
        self._config = initial
        sandbox.run(self.dir, "ovs-vsctl", f"--db=unix:{self.database}",
                    "--no-wait", "init", "--", "set", "Open_vSwitch", ".",
                    *self._pairs(initial))
        self.start()

    def start(self) -> None:
        preload = (["env", "LD_PRELOAD=" + program("spillway-nic.so")]
                   if self.sandbox.nic else [])
        self.process = self.sandbox.start(
            self.dir, [*self._wrapper, *preload, self._binary,
                       f"unix:{self.database}",
                       "-vsyslog:off", "-vconsole:info", "--disable-system",
                       *self._args,
                       f"--unixctl={self.dir}/vswitchd.ctl"],
            log="vswitchd", own_network=self._own_network, all_cpus=True)

        def ready() -> bool:
            self.check_alive()
            return rpc.is_listening(self.dir / "vswitchd.ctl")
        wait_until("ovs-vswitchd", ready)

    def stop(self) -> int:
        """Asks the daemon to exit, and returns its status."""
        self.appctl("exit", "--cleanup")
        return self.process.wait(60)

    def replace_daemon(self, binary: str) -> None:
        """Goes on with 'binary' on the same database, OpenFlow tables,
        addresses and static neighbors.  The ports are opened anew."""
        saved = {bridge: (self.ofctl("dump-tlv-map", bridge),
                          self.ofctl("dump-meters", bridge),
                          self.ofctl("--no-names", "dump-groups", bridge),
                          self.ofctl("--no-names", "--no-stats", "dump-flows",
                                     bridge))
                 for bridge in self.vsctl("list-br").split()}
        if status := self.stop():
            raise Error(f"ovs-vswitchd has exited with status {status}")
        self._binary = binary
        self.start()
        # Any change makes ovs-vsctl wait for the bridges.
        self.vsctl("set", "Open_vSwitch", ".",
                   f"external_ids:pid={self.process.pid}")

        for bridge, (tlvs, meters, groups, flows) in saved.items():
            for tlv in re.findall(r"(0x\w+) +(\w+) +(\d+) +(tun_\w+)", tlvs):
                self.ofctl("add-tlv-map", bridge,
                           "{{class={},type={},len={}}}->{}".format(*tlv))
            for meter in meters.split("meter=")[1:]:
                self.ofctl("add-meter", bridge,
                           "meter=" + " ".join(meter.split()))
            self.ofctl("add-groups", bridge, "-",
                       stdin="\n".join(re.findall("group_id=.*", groups)))
            # ovs-ofctl prints this mask, but does not accept it.
            self.ofctl("--bundle", "replace-flows", bridge, "-",
                       stdin=flows.replace("/0x3f->ip_dscp", "->ip_dscp"))
        for bridge, address in self._addresses.items():
            self.add_address(bridge, address)
        commands, self._volatile = self._volatile, []
        for command in commands:
            self.appctl(*command)
        self.settle()

    def freeze(self) -> None:
        """Sends SIGSTOP, and waits until every thread has stopped."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid,
                  os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            raise Error("ovs-vswitchd has exited with status "
                        f"{self.process.returncode}:\n"
                        + log_tail(self.dir / "vswitchd.log", 40))

    def log(self) -> str:
        return (self.dir / "vswitchd.log").read_text(errors="replace")

    def vsctl(self, *args: str) -> str:
        return self.sandbox.run(self.dir, "ovs-vsctl", "--timeout=120",
                                f"--db=unix:{self.database}", *args,
                                check=self.check_alive)

    def ofctl(self, *args: str, stdin: str = "") -> str:
        return self.sandbox.run(self.dir, "ovs-ofctl", "-OOpenFlow15", *args,
                                stdin=stdin)

    def appctl(self, command: str, *args: str) -> str:
        if command in VOLATILE:
            self._volatile.append((command, *args))
        try:
            return str(rpc.call(self.dir / "vswitchd.ctl", command,
                                list(args)) or "")
        except Error:
            self.check_alive()
            raise

    @staticmethod
    def _pairs(config: Config) -> list[str]:
        return [f"other_config:{key}={json.dumps(_text(value))}"
                for key, value in config.items()]

    def configure(self, config: Config) -> None:
        """Sets other_config keys, and removes those whose value is None."""
        commands = []
        for key, value in config.items():
            commands += (["--", "remove", "Open_vSwitch", ".", "other_config",
                          key] if value is None else
                         ["--", "set", "Open_vSwitch", ".",
                          *self._pairs({key: value})])
        self.vsctl(*commands)
        self._config.update(config)
        self.sync()

    def sync(self) -> None:
        """Waits for the datapath to take up its configuration, which it does
        in the main loop's turn after ovs-vsctl returns."""
        self.appctl("version")
        self.appctl("version")

    def replace_config(self, config: Config) -> None:
        """Like configure(), but also undoes the last call to this."""
        old = {**self._config, **self._replaced}
        changes = {key: value for key, value
                   in {**self._replaced, **config}.items()
                   if value != self._config.get(key)}
        if changes:
            self.configure(changes)
        self._replaced = {key: old.get(key) for key in config}

    def add_bridge(self, name: str) -> None:
        self.vsctl("add-br", name, "--", "set", "Bridge", name,
                   "datapath_type=netdev")

    def add_address(self, bridge: str, address: str) -> None:
        """Gives the bridge's own port an address, as a tunnel's end needs."""
        self._addresses[bridge] = address
        for command in (["address", "replace", address, "dev", bridge],
                        ["link", "set", bridge, "up"]):
            self.sandbox.run(self.dir, "nsenter", f"-t{self.process.pid}",
                             "-n", program("ip"), *command)
        wait_until(f"the route of {bridge}", lambda: address.split("/")[0]
                   in self.appctl("ovs/route/show"))

    def _device(self, devargs: str) -> list[str]:
        self._n_devices += 1
        text = devargs.replace("{n}", str(self._n_devices))
        return ["type=dpdk", f"options:dpdk-devargs={json.dumps(text)}"]

    def add_port(self, bridge: str, name: str, *settings: str) -> None:
        self.vsctl("add-port", bridge, name, "--", "set",
                   "Interface", name, *settings)
        error = self.vsctl("get", "Interface", name, "error").strip()
        if error != "[]":
            raise Error(f"cannot add port {name}: {error}")

    def add_device(self, bridge: str, name: str, devargs: str,
                   *settings: str) -> None:
        """Adds a DPDK port.  '{n}' in 'devargs' becomes a unique number."""
        self.add_port(bridge, name, *self._device(devargs), *settings)

    def add_replay(self, bridge: str, name: str, capture: Path,
                   *settings: str) -> None:
        """Adds a port that receives 'capture' for ever, and never runs dry."""
        self.add_device(bridge, name,
                        REPLAY_PORT.format(n="{n}", path=capture), *settings)

    def add_recorder(self, bridge: str, name: str,
                     *settings: str) -> packets.PcapTail:
        path = self.dir / f"{name}.pcap"
        self.add_device(bridge, name, f"net_pcap{{n}},tx_pcap={path}",
                        *settings)
        return packets.PcapTail(path)

    def add_memif(self, bridge: str, name: str, *settings: str,
                  slots: int = 1024) -> str:
        """Adds a port, and returns the generator's device for its far end."""
        socket = f"socket={self.dir}/{name}.memif,socket-abstract=no"
        self.add_device(bridge, name, f"net_memif{{n}},role=server,{socket}",
                        *settings)
        return (f"net_memif{{n}},role=client,{socket},"
                f"rsize={slots.bit_length() - 1}")

    def add_cable(self, bridge: str, name: str, *settings: str,
                  slots: int = 1024) -> str:
        """Like add_memif(), but adds a model NIC if the sandbox has those."""
        if not self.sandbox.nic:
            return self.add_memif(bridge, name, *settings, slots=slots)
        device = f"{self.sandbox.nic}_{name}"
        self.add_device(bridge, name, f"net_null_{device}",
                        f"options:n_rxq_desc={slots}",
                        f"options:n_txq_desc={slots}", *settings,
                        *[f"options:n_rxq={self.pmds}"] * (self.pmds > 1))
        return f"{self.dir}/{device}.nic"

    def add_vhost(self, bridge: str, name: str, *settings: str,
                  slots: int = 1024, queues: int = 1) -> str:
        """Like add_memif(), for a vhost-user port."""
        path = self.dir / f"{name}.vhost"
        self.add_port(bridge, name, "type=dpdkvhostuserclient",
                      f"options:vhost-server-path={path}", *settings)
        return (f"net_virtio_user{{n}},path={path},server=1,"
                f"queue_size={slots},queues={queues}")

    def wait_vhost(self, names: list[str], queues: int = 1) -> None:
        """Waits for the ports to be reconfigured for a new guest."""
        def ready() -> bool:
            text = self.appctl("dpif-netdev/pmd-rxq-show")
            return all(len(re.findall(rf"port: {name} .*\(enabled\)", text))
                       == queues for name in names)
        wait_until("the vhost ports", ready)
        self.sync()

    def add_bond(self, bridge: str, name: str, members: Mapping[str, str],
                 *settings: str) -> None:
        """Adds a balance-tcp bond of DPDK ports, by name and devargs."""
        commands = ["add-bond", bridge, name, *members, "lacp=active",
                    "bond_mode=balance-tcp",
                    "other_config:bond-rebalance-interval=0", *settings]
        for member, devargs in members.items():
            commands += ["--", "set", "Interface", member,
                         *self._device(devargs)]
        self.vsctl(*commands)
        self.answer_lacp(bridge, list(members))

    def answer_lacp(self, bridge: str, members: list[str]) -> None:
        """Stands in for a bond's partner, for the next 90 seconds."""
        messages = []
        for number, member in enumerate(members, 1):
            actor = struct.pack("!BBH6sHHHB3x", 1, 20, 1, b"\2peer!", 1, 1,
                                number, 0x3d)
            pdu = (b"\1\1" + actor + b"\2\x14" + bytes(18) + b"\3\x10"
                   + bytes(66))
            frame = packets.ethernet(0x8809, pdu, dst="01:80:c2:00:00:02")
            messages.append(f"packet-out in_port={member} "
                            f"packet={frame.hex()} actions=table\n")
        # A member that came up alone would get every hash value.
        self.ofctl("bundle", bridge, "-", stdin="".join(messages))
        wait_until("the bond", lambda: all(
            f"member {member}: enabled" in self.appctl("bond/show")
            for member in members))

    def set_flows(self, bridge: str, flows: list[str]) -> None:
        self.ofctl("--bundle", "replace-flows", bridge, "-",
                   stdin="\n".join(flows))
        self.settle()

    def settle(self) -> None:
        """Waits until the megaflows follow the OpenFlow tables, and their
        packets are counted there."""
        if NO_PERIODIC_DUMPS.items() <= self._config.items():
            self._dump_megaflows()
            self._dump_megaflows()
        else:
            self.appctl("revalidator/wait")
            self.appctl("revalidator/wait")

    def _dump_megaflows(self) -> None:
        """Starts dumps, by a change that leaves no trace, until one ends."""
        bridge = self.vsctl("list-br").split()[0]
        with ThreadPoolExecutor(1) as executor:
            dump = executor.submit(self.appctl, "revalidator/wait")
            while not dump.done():
                self.ofctl("bundle", bridge, "-",
                           stdin="flow add table=253,actions=drop\n"
                                 "flow delete table=253\n")
                wait([dump], 0.5)
            dump.result()

    def port_stats(self) -> dict[str, dict[str, int]]:
        """Returns rx, rx_dropped, tx and tx_dropped for each port."""
        pattern = (r"port \d+: (\S+).*\n +RX packets:(\S+) \S+ dropped:(\S+).*"
                   r"\n +TX packets:(\S+) \S+ dropped:(\S+)")
        return {name: dict(zip(("rx", "rx_dropped", "tx", "tx_dropped"),
                               (int(n.replace("?", "0")) for n in counts)))
                for name, *counts in re.findall(
                    pattern, self.appctl("dpctl/show", "-s"))}

    def pmd_stats(self) -> dict[str, int]:
        """Returns pmd-stats-show's whole numbers, summed over the threads."""
        totals: dict[str, int] = {}
        text = self.appctl("dpif-netdev/pmd-stats-show")
        for name, value in re.findall(r"^  (.+): +(\d+)(?: .*)?$", text, re.M):
            name = _PERF_NAMES.get(name, name)
            totals[name] = totals.get(name, 0) + int(value)
        return totals

    def received_by_pmd(self) -> dict[int, int]:
        """Returns the packets that each PMD has received, by its CPU."""
        return {int(cpu): int(n) for cpu, n in re.findall(
            r"^pmd thread .* core_id (\d+):\n(?:(?:  .*)?\n)*?"
            r"  (?:packets received|Rx packets): +(\d+)",
            self.appctl("dpif-netdev/pmd-stats-show"), re.M)}

    def clear_stats(self) -> None:
        self.appctl("dpif-netdev/pmd-stats-clear")

    def show(self, what: str, *args: str) -> Any:
        return json.loads(self.appctl(f"spillway/{what}-show", "--json",
                                      *args))

    def backlog_queue(self, port: str, direction: str = "rx") -> Any:
        """Returns backlog-show's entry for the first queue of 'port'."""
        return next(queue for pmd in self.show("backlog")["pmds"]
                    for queue in pmd[direction]["queues"]
                    if queue["port"] == port)

    def pmd_iterations(self, kind: str, *options: str) -> int:
        """Returns a PMD's "idle", "busy" or "sleep" iterations.  The daemon
        shows none in the millisecond in which it cleared them."""
        def counts() -> list[str]:
            return re.findall(rf"- {kind} iterations: +(\d+)", self.appctl(
                "dpif-netdev/pmd-perf-show", *options))
        return int(wait_until(f"a count of {kind} iterations", counts)[0])

    def _wait_drained(self) -> None:
        """Waits until each PMD has found all its queues empty, in a turn that
        began after this call.  Silence alone may be a PMD without a CPU."""
        def polls(core: str) -> int:
            return self.pmd_iterations("idle", "-pmd", core)

        goals = {core: polls(core) + 2 for core in re.findall(
            r"core_id (\d+):\n.*\n  port:",
            self.appctl("dpif-netdev/pmd-rxq-show"))}
        for core, goal in goals.items():
            wait_until(f"the PMD on CPU {core} to find no packet",
                       lambda: polls(core) >= goal, 120)

    def wait_idle(self) -> None:
        """Waits until the PMDs have processed all that was sent to them."""
        last: list[int] = []

        def idle() -> bool:
            self._wait_drained()
            stats = self.pmd_stats()
            last.append(stats["packets received"])
            if "ecmp fastpath hits" in stats and any(
                    pmd.get("waiting") for pmd
                    in self.show("ecmp", "--max-chains=0")["pmds"]):
                last.clear()
            return (not stats.get("backlog depth")
                    and not stats.get("tx backlog depth")
                    and len(last) > 2 and last[-3] == last[-1])
        wait_until("the switch to be idle", idle, 120)


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
