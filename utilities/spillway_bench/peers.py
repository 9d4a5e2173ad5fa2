# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The programs that Open vSwitch is compared with."""

import json
import operator
import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Sequence

from spillway_rig import ovn, packets
from spillway_rig.sandbox import Error, Sandbox, log_tail, wait_until
from spillway_rig.switch import NULL_PORT, REPLAY_PORT

from .forwarders import Forwarder, Scenario


class Peer(Forwarder):
    """A DPDK program other than OVS."""

    N_TX_QUEUES = 1

    def devices(self, directory: Path,
                n_egress: int) -> tuple[list[str], list[str]]:
        """Returns its own devices, ingress first, and the generator's."""
        own, far = [], []
        for i in range(1 + n_egress):
            path = f"socket={directory}/{i}.memif,socket-abstract=no"
            slots = 4096 if i else self.scenario.slots
            if self.scenario.loop if i else slots:
                own.append(f"net_memif{i},role=server,{path},"
                           f"mac={packets.ROUTER_MAC}")
                far.append(f"net_memif{i},role=client,{path},"
                           f"rsize={slots.bit_length() - 1}")
            elif i:
                own.append(NULL_PORT.format(n=i))
            else:
                own.append(REPLAY_PORT.format(n=0, path=self.capture))
        return own, far

    def check_alive(self, log: Path) -> None:
        if self.process.poll() is not None:
            raise Error(f"{log.stem} has exited:\n{log_tail(log)}")


class Testpmd(Peer):
    """Rewrites addresses and routes nothing: the limit of the drivers.

    Each of 'more' is a CPU for a further core, and what that replays."""

    @staticmethod
    def find() -> str | None:
        return shutil.which("dpdk-testpmd")

    def __init__(self, sandbox: Sandbox, scenario: Scenario,
                 capture: Path, more: Sequence[tuple[int, Path]] = ()) -> None:
        super().__init__(sandbox, scenario, capture)
        directory = sandbox.subdir("testpmd")
        own, far = self.devices(directory, 1)
        cpus = [sandbox.cpu, sandbox.pmd_cpu]
        for cpu, path in more:
            cpus.append(cpu)
            own += [REPLAY_PORT.format(n=len(own), path=path),
                    NULL_PORT.format(n=len(own) + 1)]
        self._n_cores = len(cpus) - 1
        n_mbufs = self._n_cores * (16384 + (0 if scenario.slots
                                            else scenario.flows))
        self.process = sandbox.start(directory, [
            str(self.find()), *sandbox.eal_args(1200),
            "--no-pci", "--lcores",
            ",".join(f"{i}@{cpu}" for i, cpu in enumerate(cpus)),
            *(f"--vdev={device}" for device in own), "--",
            f"--nb-cores={self._n_cores}",
            "--forward-mode=mac", "--no-flush-rx", "--disable-link-check",
            "--no-mlockall", f"--total-num-mbufs={n_mbufs}",
        ], log="testpmd", piped=True, all_cpus=True)
        self._socket = directory / "dpdk" / "rte" / "dpdk_telemetry.v2"

        def ready() -> bool:
            self.check_alive(directory / "testpmd.log")
            # A memif port turns its peer away until it is started.
            return self._socket.exists() and bool(
                self._ask(f"/ethdev/info,{len(own) - 1}").get("dev_started"))
        wait_until("testpmd", ready)
        self.attach_generator(far)
        if not far:
            wait_until("testpmd's first packet", lambda: all(self.sent()))

    def _ask(self, command: str) -> dict[str, int]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sock:
            sock.connect(str(self._socket))
            sock.recv(65536)
            sock.send(command.encode())
            return json.loads(sock.recv(65536))[command.split(",")[0]] or {}

    def sent(self) -> list[int]:
        return [self._ask(f"/ethdev/stats,{2 * i + 1}").get("opackets", 0)
                for i in range(self._n_cores)]


class Vpp(Peer):
    """An installed VPP, with one worker."""

    PLUGINS: tuple[str, ...] = ("dpdk",)

    def __init__(self, sandbox: Sandbox, scenario: Scenario, capture: Path,
                 binary: Path) -> None:
        super().__init__(sandbox, scenario, capture)
        self._dir = directory = sandbox.subdir("vpp")
        self._vppctl = binary.parent / "vppctl"
        own, far = self.devices(directory, len(ovn.UPLINKS))
        n_buffers, heap = self._memory()
        plugins = " ".join(f"plugin {name}_plugin.so {{ enable }}"
                           for name in self.PLUGINS)
        pages = "default-hugepage" if sandbox.hugepages else "default"
        (directory / "startup.conf").write_text(f"""
            unix {{ nodaemon runtime-dir {directory} nosyslog
                    cli-listen {directory}/cli.sock }}
            api-segment {{ prefix spillway-{os.getpid()} }}
            cpu {{ main-core {sandbox.pmd_cpu} }}
            memory {{ main-heap-size {heap}G main-heap-page-size {pages} }}
            buffers {{ buffers-per-numa {n_buffers} page-size {pages} }}
            plugins {{ plugin default {{ disable }} {plugins} }}
            dpdk {{ no-pci {"" if sandbox.hugepages else "no-hugetlb"}
                    no-multi-seg {" ".join(f"vdev {d}" for d in own)} }}""")
        # VPP keeps files in /dev/shm, which nothing would remove.
        self.process = sandbox.start(directory, [
            "unshare", "--mount", "sh", "-c",
            'mount -t tmpfs none /dev/shm && exec "$0" -c "$1"', str(binary),
            str(directory / "startup.conf")], log="vpp", all_cpus=True)

        def interfaces() -> list[str]:
            self.check_alive(directory / "vpp.log")
            names = re.findall(r"^(\S+) +[1-9]\d* +down",
                               self._cli("show interface"), re.M)
            # Whatever a name starts with, it ends with its port's number.
            names.sort(key=operator.itemgetter(-1))
            return names if len(names) == len(own) else []
        self._ports = wait_until("VPP", interfaces)
        self._execute(self._commands())
        self.attach_generator(far)

    def _memory(self) -> tuple[int, int]:
        """Returns the number of buffers, and the heap's gigabytes."""
        return 16384 + (0 if self.scenario.slots else self.scenario.flows), 1

    def _execute(self, commands: list[str]) -> None:
        (self._dir / "setup").write_text("\n".join(commands) + "\n")
        if errors := self._cli(f"exec {self._dir}/setup").strip():
            raise Error(f"VPP: {errors}")

    def _commands(self) -> list[str]:
        version = self.scenario.version
        commands = []
        for i, port in enumerate(self._ports):
            address = f"10.0.{i}.1/24" if version == 4 else f"fd00:{i}::1/64"
            commands += [f"set interface ip address {port} {address}",
                         f"set interface state {port} up"]
        for i in range(self.scenario.next_hops):
            port, hop = self._ports[1 + i % 2], ovn.next_hop(i, version)
            commands.append(f"set ip neighbor {port} {hop} "
                            f"{ovn.next_hop_mac(i)} static")
            commands += [f"ip route add {network} via {hop} {port}"
                         for network in self.scenario.networks]
        return commands

    def _cli(self, command: str) -> str:
        return subprocess.run([self._vppctl, "-s", self._dir / "cli.sock",
                               command], stdin=subprocess.DEVNULL, text=True,
                              capture_output=True).stdout

    def sent(self) -> list[int]:
        text = self._cli("show interface " + " ".join(self._ports[1:]))
        return [int(n) for n in re.findall(r"tx packets +(\d+)", text)]

    def capture_output(self) -> list[bytes]:
        """Returns some of the frames that are being sent."""
        # VPP writes a capture only to this directory.
        with tempfile.NamedTemporaryFile(dir="/tmp", prefix="spillway-") as f:
            self._cli("pcap trace tx max 1024 intfc any file "
                      + os.path.basename(f.name))
            before = sum(self.sent())
            wait_until("VPP's capture",
                       lambda: sum(self.sent()) > before + 1024)
            self._cli("pcap trace off")
            return packets.PcapTail(Path(f.name)).read()
