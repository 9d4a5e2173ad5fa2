# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Measures Spillway beside stock Open vSwitch, VPP and testpmd."""

import argparse
import json
import os
import platform
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Callable, Iterator

from spillway_rig import packets, sandbox
from spillway_rig.switch import NIC_MODELS

from . import (bursts, connections, deployments, failover, latency, megaflows,
               operations, overload, ports, report, restart, routes, scaling,
               standby, throughput, verify, wire)
from .arena import CONTENDERS, Options, Series

EXPERIMENTS: dict[str, Callable[[Options], Iterator[Series]]] = {
    "throughput": throughput.throughput,
    "bursts": bursts.bursts,
    "flows": throughput.flows,
    "routes": routes.routes,
    "megaflows": megaflows.megaflows,
    "failover": failover.failover,
    "restart": restart.restart,
    "standby": standby.standby,
    "operations": operations.operations,
    "connections": connections.connections,
    "deployments": deployments.deployments,
    "scaling": scaling.scaling,
    "loss": bursts.loss,
    "latency": latency.latency,
    "zero-loss": latency.zero_loss,
    "backlog-cost": throughput.backlog_cost,
    "hashes": throughput.hashes,
    "polling": throughput.polling,
    "overload": overload.overload,
    "keepalive": overload.keepalive,
    "vhost-pause": overload.vhost_pause,
    "verify": verify.verify,
}
DEFAULT_CASES = ("ipv4", "ipv6", "1000-routes", "14.88-into-1024")


def _positive(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def _executable(text: str) -> Path:
    if not os.path.isfile(text) or not os.access(text, os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(text).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "ovs-spillway-bench", description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="experiments:\n" + "".join(
            f"  {name:<14}{function.__doc__}\n"
            for name, function in EXPERIMENTS.items())
        + "  all           all of the above\n\n"
        "With no experiment, runs the main cases of throughput and bursts.")
    add = parser.add_argument
    add("experiments", nargs="*", metavar="EXPERIMENT")
    add("--case", action="append", default=[], help="run only this case")
    add("--contender", action="append", default=[], choices=CONTENDERS,
        metavar="NAME", help="run only this one of: " + ", ".join(CONTENDERS))
    add("--rounds", type=_positive, help="turns for each contender")
    add("--seconds", type=_positive, default=0.5, help="length of one sample")
    add("--hugepages", action="store_true",
        help="use hugepages, of which 4 GB must be free")
    add("--nic", choices=NIC_MODELS,
        help="feed the switch through a model of this NIC, not through memif")
    add("--stock", type=_executable, metavar="PATH",
        help="stock ovs-vswitchd, if not the distribution's")
    add("--baseline", type=_executable, metavar="PATH",
        help="an earlier Spillway's ovs-vswitchd, to compare routing with")
    add("--vpp", type=_executable, metavar="PATH",
        help="vpp program, with vppctl beside it")
    add("--json", type=Path, metavar="FILE", help="write every sample")
    add("--report", type=Path, metavar="FILE",
        help="write the results, and what they were measured on, as text")
    add("--plots", type=Path, metavar="DIR", help="write SVG plots")
    add("--verbose", action="store_true", help="print each sample")

    add = parser.add_argument_group("on this host's NICs").add_argument
    add("--port", action="append", default=[], metavar="PCI-ADDRESS",
        help="a port for the switch; give one or two")
    add("--peer", metavar="PCI-ADDRESS",
        help="a port cabled to it, unless the traffic comes from outside")
    add("--pmds", action="append", default=[], type=_count, metavar="N",
        help="measure with this many PMDs, not with 1, 2, 4 and so on")

    add = parser.add_argument_group("to measure another host").add_argument
    add("--device", action="append", default=[], metavar="PCI-ADDRESS",
        help="a port cabled to it; the first one sends")
    add("--router-mac", default=packets.ROUTER_MAC, metavar="MAC")

    add = parser.add_argument_group("with --peer or --device").add_argument
    add("--cpu", action="append", default=[], type=int,
        help="a CPU that drives one queue of each of those ports")
    add("--max-mpps", type=_positive, default=150, metavar="MPPS",
        help="where the search for the zero-loss rate starts")

    args = parser.parse_args()
    for name in set(args.experiments) - {*EXPERIMENTS, "all"}:
        parser.error(f"unknown experiment {name}")
    if (args.device or args.port) and args.experiments:
        parser.error("--device and --port run fixed sets of experiments")
    if args.device and args.port:
        parser.error("--device and --port exclude each other")
    if len(args.port) > 2 or (args.peer and len(args.port) != 1):
        parser.error("give one --port with --peer, or one or two without")
    if args.pmds and not args.port:
        parser.error("--pmds needs --port")
    if args.port and not args.report:
        args.report = Path("spillway-report.txt")
    if "all" in args.experiments:
        args.experiments = list(EXPERIMENTS)
    elif not args.experiments:
        args.experiments = ["throughput", "bursts"]
        args.case = args.case or DEFAULT_CASES
    return args


def _machine(options: Options) -> dict[str, object]:
    model = re.search(r"model name\s*: (.*)",
                      Path("/proc/cpuinfo").read_text())
    return {"cpu": model[1] if model else platform.machine(),
            "cpus": len(os.sched_getaffinity(0)),
            "hugepages": options.hugepages}


def _versions(options: Options) -> str:
    return "".join(subprocess.run(
        [daemon, "--version"], text=True, stdout=subprocess.PIPE).stdout
        for daemon in (sandbox.program("ovs-vswitchd"),
                       options.stock or sandbox.program("stock")))


def main() -> None:
    args = parse_arguments()
    devices = [*args.device, *args.port, *filter(None, [args.peer])]
    options = Options(args.rounds and max(int(args.rounds), 1), args.seconds,
                      args.hugepages or any(map(ports.is_pci, devices)),
                      args.stock and str(args.stock), args.vpp,
                      args.case, args.contender, args.verbose,
                      args.baseline and str(args.baseline), args.nic or "")
    setup = ports.Setup(args.port, args.peer, args.cpu, args.max_mpps,
                        args.pmds)
    if args.plots:
        report.pyplot()
    for path in args.json, args.report:
        if path:
            path.touch()
    if not any(map(ports.needs_host_network, devices)):
        sandbox.isolate()

    if args.device:
        runs = {"remote": wire.run(options, args.device, args.cpu,
                                   args.router_mac, args.max_mpps)}
    elif len(os.sched_getaffinity(0)) < 2:
        raise sandbox.Error("the benchmark needs two CPUs")
    elif args.port:
        runs = {"ports": ports.run(options, setup)}
    else:
        runs = {name: EXPERIMENTS[name](options) for name in args.experiments}

    machine, daemons = _machine(options), _versions(options)
    results: dict[str, list[Series]] = {}
    for experiment, run in runs.items():
        print(f"== {experiment}: median (range) ==", flush=True)
        for series in run:
            results.setdefault(experiment, []).append(series)
            print(report.format_series(experiment, series), flush=True)
            if args.json:
                args.json.write_text(json.dumps(
                    {"machine": machine, "daemons": daemons,
                     "results": report.to_json(results)}, indent=1) + "\n")
    if not results:
        raise sandbox.Error("--case and --contender leave nothing to run")
    if args.report:
        args.report.write_text(report.to_text(results, {
            "command": shlex.join(["ovs-spillway-bench", *sys.argv[1:]]),
            "machine": json.dumps({**machine, "kernel": platform.release()}),
            "daemons": daemons, **setup.notes}))
        print(f"The report is in {args.report}.")
    if args.plots:
        report.plot(results, args.plots)


if __name__ == "__main__":
    with sandbox.user_errors("ovs-spillway-bench"):
        main()
