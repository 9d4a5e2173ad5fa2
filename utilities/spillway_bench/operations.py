# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What the answers to an operator's questions cost."""

import contextlib
import json
import socket
import subprocess
import time
from functools import partial
from typing import Iterator

from spillway_rig import packets
from spillway_rig.conversations import RECORD, Traffic
from spillway_rig.sandbox import Error, Sandbox, in_network_of, program
from spillway_rig.switch import Switch

from .arena import Options, Series
from .callers import N_CALLS, OvsCaller, flush_switch, scale
from .connections import steady_rate
from .costs import Cases, Samples, costs, run_cases
from .translators import OvsTranslator

MANY = 1000000

# The last one empties the table.
APPCTL_COMMANDS = ("spillway/stats-show", "spillway/ecmp-show",
                   "spillway/state-save", "dpctl/ct-stats-show",
                   "dpctl/dump-conntrack", "dpctl/flush-conntrack")


def _command(switch: Switch, *args: str) -> list[str]:
    return [program("ovs-spillway"), *args,
            f"--target={switch.dir}/vswitchd.ctl"]


@contextlib.contextmanager
def _tracing(switch: Switch) -> Iterator[dict[str, float]]:
    with subprocess.Popen(_command(switch, "trace", "host 192.0.2.99"),
                          stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr
            process.stderr.readline()
            yield {}
        finally:
            process.terminate()
    if process.returncode:
        raise Error("the trace has failed")


def _trace(sandbox: Sandbox, options: Options) -> Samples:
    ovs = OvsTranslator(sandbox, Traffic(4096, packets.TCP), None)
    ovs.open()
    yield from costs(partial(_tracing, ovs.switch), options.rounds or 9,
                     lambda: {"Mpps": steady_rate(ovs, options.seconds / 2)})


@contextlib.contextmanager
def _logging(switch: Switch) -> Iterator[dict[str, float]]:
    def counts() -> tuple[int, int]:
        table = switch.show("stats")["connections"]
        return table["nat_log_sent"], table["nat_log_unsent"]

    figures: dict[str, float] = {}
    with in_network_of(switch.process.pid,
                       partial(socket.socket, type=socket.SOCK_DGRAM)) as sink:
        sink.bind(("127.0.0.1", 4739))
        before = counts()
        switch.configure({"nat-log-collector": "127.0.0.1"})
        yield figures
        switch.configure({"nat-log-collector": None})
    sent, unsent = (new - old for new, old in zip(counts(), before))
    if not sent:
        raise Error("nothing has been logged")
    figures["% of the events unsent"] = 100 * unsent / (sent + unsent)


def _nat_log(protocol: int, n_packets: int, sandbox: Sandbox,
             options: Options) -> Samples:
    ovs = OvsCaller(sandbox, Traffic(N_CALLS, protocol), None)
    sandbox.run(ovs.switch.dir, "nsenter", f"-t{ovs.switch.process.pid}", "-n",
                "ip", "link", "set", "lo", "up")
    yield from costs(partial(_logging, ovs.switch), options.rounds or 9,
                     partial(ovs.short_connections,
                             round(500000 * scale(options)), n_packets))


def _fill(ovs: OvsTranslator) -> None:
    """The first packets make the megaflows, so that no later one is shed."""
    ovs.play(ovs.traffic.requests[:4096 * RECORD])
    ovs.play(ovs.traffic.requests)


def _talkers(sandbox: Sandbox, options: Options) -> Samples:
    count = max(round(MANY * scale(options)), 8192)
    ovs = OvsTranslator(sandbox, Traffic(count, packets.UDP, False), None)
    _fill(ovs)
    for _ in range(options.rounds or 5):
        start = time.monotonic()
        report = json.loads(subprocess.check_output(_command(
            ovs.switch, "talkers", "--json",
            f"--db=unix:{ovs.switch.database}")))
        seconds = time.monotonic() - start
        if report["n_entries"] < count:
            raise Error(f"only {report['n_entries']} entries were counted")
        yield {"seconds": seconds, "entries": report["n_entries"],
               "hosts": report["n_hosts"]}


def _commands(count: int, sandbox: Sandbox, options: Options) -> Samples:
    count = max(round(count * scale(options)), 4096)
    ovs = OvsTranslator(sandbox, Traffic(count, packets.UDP, False), None)
    switch = ovs.switch
    database = f"--db=unix:{switch.database}"
    commands = {
        "metrics": _command(switch, "metrics"),
        "talkers": _command(switch, "talkers", database),
        **{name: [program("ovs-appctl"), f"--target={switch.dir}/vswitchd.ctl",
                  name] for name in APPCTL_COMMANDS}}

    for _ in range(options.rounds or 5):
        _fill(ovs)
        if (n := ovs.entries()) < count:
            raise Error(f"{count} connections have made {n} entries")
        sample = {}
        for name, command in commands.items():
            start = time.monotonic()
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            sample[f"ms for {name}"] = 1000 * (time.monotonic() - start)
        flush_switch(switch)
        yield sample


CASES: Cases = {
    "trace": _trace,
    "nat-log-tcp-12": partial(_nat_log, packets.TCP, 12),
    "nat-log-udp": partial(_nat_log, packets.UDP, 2),
    "talkers": _talkers,
    "commands-4096": partial(_commands, 4096),
    "commands-1m": partial(_commands, MANY),
}


def operations(options: Options) -> Iterator[Series]:
    """the cost of a trace, of the NAT log and of commands"""
    return run_cases(CASES, options)
