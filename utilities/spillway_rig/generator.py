# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Drives ovs-spillway-gen."""

import json
from pathlib import Path
from typing import Any, Sequence

from . import packets
from .sandbox import Error, Sandbox, log_tail, program


class Generator:
    """Its ports are 'devices', in order: virtual devices, PCI addresses, or
    the files of model NICs.

    A memif port needs as many 'queues' as its peer sends on, which for OVS is
    one more than it has PMDs."""

    def __init__(self, sandbox: Sandbox, devices: Sequence[str], *,
                 cpus: Sequence[int] = (), mtu: int = 1500,
                 tso: int = 0, queues: int = 2) -> None:
        self.devices = devices
        self.queues = queues
        self._dir = sandbox.subdir("gen")
        cpus = cpus or [sandbox.cpu]
        argv = [program("ovs-spillway-gen"),
                *sandbox.eal_args(256 * len(cpus)), "--lcores",
                ",".join(f"{i}@{cpu}" for i, cpu in enumerate(cpus))]
        nics = []
        for i, device in enumerate(devices):
            if device.endswith(".nic"):
                nics.append(f"--nic={i}:{device}")
            else:
                argv += ["--vdev" if device.startswith("net_") else "--allow",
                         device.replace("{n}", str(i))]
        if "--allow" not in argv:
            argv.append("--no-pci")
        argv += ["--", f"--mtu={mtu}", f"--memif-queues={queues}", *nics,
                 *([f"--tso={tso}"] if tso else [])]
        self.process = sandbox.start(self._dir, argv, log="gen", piped=True,
                                     all_cpus=True)

    def _write(self, line: str) -> None:
        assert self.process.stdin
        try:
            self.process.stdin.write(line + "\n")
            self.process.stdin.flush()
        except BrokenPipeError:
            pass                # _reply() says why.

    def _request(self, command: str, **members: object) -> None:
        self._write(json.dumps({"command": command, **members}))

    def _reply(self) -> dict[str, Any]:
        assert self.process.stdout
        while not (line := self.process.stdout.readline()).startswith("{"):
            if not line:
                raise Error("the generator has exited:\n"
                            + log_tail(self._dir / "gen.log"))
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            raise Error(reply["error"])
        return reply

    def connect(self) -> "Generator":
        self._request("connect")
        self._reply()
        return self

    def plug(self, port: int, plugged: bool) -> None:
        """Gives a model NIC its carrier, or takes it away."""
        self._request("plug", port=port, plugged=plugged)
        self._reply()

    def load_file(self, path: Path, **options: object) -> dict[str, Any]:
        self._request("load", file=str(path.absolute()), **options)
        return self._reply()

    def load(self, frames: Sequence[bytes]) -> None:
        self.load_file(packets.write_pcap(self._dir / "frames.pcap", frames))

    def start(self, **job: int) -> None:
        """Starts sending.  The manual's benchmark page lists the options."""
        self._request("send", **job)

    def start_conversation(self, calls: Sequence[Sequence[int]],
                           **job: int) -> None:
        """Starts to play both ends of connections.  'calls' has the ports of
        each one's client and servers, whose frames must have been loaded."""
        self._request("converse", calls=calls, **job)

    def start_flood(self) -> None:
        """Starts the flood of a conversation that has a 'flood_rate'."""
        self._write("")

    def wait(self) -> dict[str, Any]:
        return self._reply()

    def stop(self) -> dict[str, Any]:
        """Ends a job that has no limit of its own."""
        self._write("")
        return self._reply()

    def send(self, **job: int) -> dict[str, Any]:
        self.start(**job)
        return self.wait()

    def play(self, frames: Sequence[bytes], **job: int) -> dict[str, Any]:
        """Sends each of 'frames' once, and loses none."""
        self.load(frames)
        return self.send(count=len(frames), patient=True, **job)

    def close(self) -> None:
        """net_memif can crash a switch that still polls the far ends."""
        self.process.communicate(timeout=30)
