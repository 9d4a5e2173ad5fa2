# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Tables, targets and plots."""

import json
import statistics
from pathlib import Path
from typing import Any, Mapping

from spillway_rig.sandbox import Error

from . import bursts, failover, megaflows, scaling
from .arena import CONTENDERS, Series

Results = Mapping[str, list[Series]]

STOCK = ("stock", "stock-smc")
ON_BY_DEFAULT = ("fastpath", "both", "both-tx", "reroute")
DEPLOYMENTS = ("openstack", "kubernetes")

Key = tuple[str, str, str]      # Experiment, case and unit.

# The contender, those whose best it is divided by, and the lowest ratio.
RATIO_TARGETS: dict[Key, list[tuple[str, tuple[str, ...], float]]] = {
    ("throughput", "ipv4", "Mpps"): [("fastpath", STOCK, 3),
                                     ("fastpath", ("vpp",), 1.5)],
    **{("throughput", case, "Mpps"): [("fastpath", STOCK, 4),
                                      ("fastpath", ("vpp",), target)]
       for case, target in (("1000-routes", 0.8), ("ipv6", 1.5))},
    **{("routes", case, "Mpps"): [("fastpath", STOCK, 0),
                                  ("fastpath", ("vpp",), target)]
       for case, target in (("ipv4-1000", 1.2), ("ipv4-10000", 1.0),
                            ("ipv6-10000", 1.0), ("ipv4-100000", 0.7))},
    ("routes", "cold", "seconds"): [("stock", ("fastpath",), 5)],
    **{("throughput", case, "Mpps"): [("fastpath", STOCK, 4)]
       for case in ("bond", "bond-lb-output")},
    **{("throughput", case, "Mpps"): [("fastpath", STOCK, 1)]
       for case in ("10000-routes", "1000-routes-churn",
                    "10000-routes-churn")},
    **{("throughput", case, "Mpps"): [("fastpath", STOCK, 1.5)]
       for case in ("snat", "load-balancer")},
    **{("throughput", case, "Mpps"): [("fastpath", STOCK, 1.5),
                                      ("fastpath", ("vpp",), 1.0)]
       for case in ("geneve-out", "geneve-in")},
    **{("throughput", case, "Mpps"): [("fastpath", STOCK, 1.5),
                                      ("fastpath", ("plain",), 0.7)]
       for case in ("metered", "mirrored", "stateless-nat")},
    **{("throughput", case, "Mpps"): [("fastpath", ("stock",), 0.97)]
       for case in ("all-miss", "most-miss")},
    **{("backlog-cost", case, "Mpps"): [("both", ("fastpath",), 0.98)]
       for case in ("replay", "generator")},
    **{("hashes", case, "Mpps"): [("5-tuple", ("fastpath",), 0.9),
                                  ("tunnel", ("fastpath",), 0.9),
                                  ("reroute", ("fastpath",), 0.9)]
       for case in ("ipv4", "ipv6", "gtp-u")},
    **{("overload", case, "Mpps"): [("both", ("fastpath",), 0.85)]
       for case in ("150%", "never-dry")},
    **{("connections", f"{traffic}-{size}", "Mpps"):
       [("fastpath", STOCK, 0), ("fastpath", ("vpp",), target)]
       for traffic in ("udp-unanswered", "udp", "tcp")
       for size, target in (("4096", 1.5), ("1m", 1.2))},
    **{("connections", case, unit):
       [("fastpath", STOCK, 0), ("fastpath", ("vpp",), target)]
       for case in ("short-tcp-12", "short-tcp-60", "short-udp")
       for unit, target in (("Mpps", 1.5), ("Mpps while fed", 0))},
    ("connections", "lb-acl-snat", "Mpps"): [("fastpath", STOCK, 6)],
    ("connections", "500-rules", "Mpps"): [("fastpath", ("one-rule",), 0.8)],
    ("connections", "routing", "Mpps"): [("fastpath", ("baseline",), 1.0)],
    **{("scaling", case, "scaling"): [("default", ("testpmd",), 0.9),
                                      ("default", ("baseline-default",), 0)]
       for case in scaling.CASES},
    **{("deployments", case, "Mpps"): [("fastpath", STOCK, 5)]
       for case in DEPLOYMENTS},
    **{("deployments", f"{case}-short", unit): [("fastpath", STOCK, target)]
       for case in DEPLOYMENTS
       for unit, target in (("Mpps", 10), ("Mpps while fed", 0))},
}

# The lowest ratio to VPP with no key set.  --baseline takes part in these.
DEFAULT_TARGETS: dict[Key, float] = {
    ("throughput", "ipv4", "Mpps"): 1.5,
    ("routes", "ipv4-1000", "Mpps"): 1.3,
    ("routes", "ipv4-10000", "Mpps"): 1.5,
    ("throughput", "geneve-in", "Mpps"): 1.3,
}

# The contender, and its lowest median.
FLOOR_TARGETS: dict[Key, tuple[str, float]] = {
    ("standby", "1m", "new connections a second"): ("default", 200000),
    **{("deployments", case, "% hit"): ("fastpath", 98)
       for case in DEPLOYMENTS}}

# The contender, and its highest median.
LIMIT_TARGETS: dict[Key, tuple[str, float]] = {
    ("bursts", "backlog of 1024-slot case", "MB"): ("backlog", 32),
    **{("bursts", case, "% lost"): ("default", 0) for case in bursts.CASES},
    **{("overload", case, "us p99 in backlog"): ("both", 2000)
       for case in ("150%", "never-dry")},
    **{("polling", case, "% cost"): ("both", 1)
       for case in ("ipv4", "1000-routes")},
    **{("routes", case, "% lost"): ("both", 0)
       for case in ("churn", "churn-openflow")},
    **{("failover", case, unit): ("reroute", limit) for case in failover.CASES
       for unit, limit in (("ms lost", 50),
                           ("other packets lost or moved", 0))},
    ("connections", "memory", "bytes a connection"): ("fastpath", 450),
    **{("connections", "flood", unit): ("fastpath", 0)
       for unit in ("packets lost", "connections evicted")},
    ("routes", "cold", "seconds"): ("fastpath", 1),
    ("megaflows", "pmds", "s of CPU to deny"): ("10-pmds", 2),
    **{("restart", case, "ms beyond the drivers"): ("default", 100)
       for case in ("100000", "1m")},
    ("standby", "open", "% cost"): ("default", 2),
    **{("standby", case, "% cost"): ("default", 15)
       for case in ("short-tcp-12", "short-udp")},
    ("standby", "1m", "ms of lag, at most"): ("default", 1000),
    ("standby", "1m", "seconds for a full copy"): ("default", 3),
    **{("operations", case, "% cost"): ("default", 10)
       for case in ("nat-log-tcp-12", "nat-log-udp")},
    ("operations", "talkers", "seconds"): ("default", 1),
    ("restart", "checkpoints", "% cost"): ("fastpath", 2),
    ("routes", "scrape", "ms"): ("fastpath", 100),
    ("routes", "scrape", "% cost"): ("fastpath", 1),
    ("keepalive", "keepalive", "flaps"): ("both", 0),
    ("vhost-pause", "vhost-pause", "% lost"): ("both-tx", 0),
    ("verify", "verify", "differences"): ("verify", 0),
}

# The highest ratio of a case's first contender to its second.
GROWTH_TARGETS: dict[Key, float] = {
    **{("megaflows", "pmds", unit): limit for unit, limit in (
        ("upcalls", 1.5), ("us a revalidation", 1.5), ("bytes a route", 2))},
    **{("megaflows", case, unit): 2
       for case in megaflows.CASES if case != "pmds"
       for unit in ("us an upcall", "us a revalidation", "bytes a route")},
}

# The same as LIMIT_TARGETS, for the backlog in front of the stock path.
ALONE_TARGETS: dict[Key, tuple[str, float]] = {
    ("bursts", f"14.88-into-{slots}{suffix}", "% lost"): ("backlog", limit)
    for suffix in bursts.PLAIN for slots, limit in ((1024, 0), (256, 0.5))}

# Contenders, and what each is without its backlog.
HARM_PAIRS = (("backlog", "stock"), ("both", "fastpath"))


def spread(values: list[float]) -> str:
    """Returns the median, with the range if there is one."""
    low, high = f"{min(values):.4g}", f"{max(values):.4g}"
    return (f"{statistics.median(values):.4g}"
            + (f" ({low}-{high})" if low != high else ""))


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def _held_to(contender: str) -> list[str]:
    """A target for a feature that is on by default holds with no key too."""
    return [contender, *["default"] * (contender in ON_BY_DEFAULT)]


def format_series(experiment: str, series: Series) -> str:
    key = experiment, series.case, series.unit
    lines = [f"{series.case}, {series.unit}"]
    lines += [f"  {name:<18}{spread(series.samples[name])}"
              for name in sorted(series.samples, key=_rank)]

    default = [("fastpath", bases, 0.0) for bases in (STOCK, ("vpp",))
               if experiment in ("throughput", "flows")
               and series.unit == "Mpps"]
    comparisons = [*RATIO_TARGETS.get(key, default)]
    if key in DEFAULT_TARGETS:
        comparisons += [("default", ("vpp",), DEFAULT_TARGETS[key]),
                        ("default", ("baseline-default",), 0)]
    else:
        comparisons = [(name, bases, target)
                       for contender, bases, target in comparisons
                       for name in (_held_to(contender)
                                    if bases[0] in (*STOCK, "vpp")
                                    else [contender])]
    for contender, bases, target in comparisons:
        base = series.best(*bases)
        if ratios := series.ratios(contender, base):
            lines.append(f"  {contender} / {base}: {spread(ratios)}")
            if target:
                lines[-1] += (f", target {target}: "
                              + _verdict(statistics.median(ratios) >= target))

    if key in GROWTH_TARGETS:
        contender, base = megaflows.CASES[series.case]
        ratios, most = series.ratios(contender, base), GROWTH_TARGETS[key]
        lines.append(f"  {contender} / {base}: {spread(ratios)}, at most "
                     f"{most}: " + _verdict(statistics.median(ratios) <= most))

    contender, limit = FLOOR_TARGETS.get(key, ("", 0))
    lines += [f"  {name} at least {limit}: "
              + _verdict(series.median(name) >= limit)
              for name in _held_to(contender) if name in series.samples]

    for targets in (ALONE_TARGETS, LIMIT_TARGETS):
        contender, limit = targets.get(key, ("", 0))
        lines += [f"  {name} at most {limit}: "
                  + _verdict(series.median(name) <= limit)
                  for name in _held_to(contender) if name in series.samples]

    if experiment == "loss" and series.unit == "% lost":
        lines += [f"  {contender} within the range of {base}, or below: "
                  + _verdict(series.median(contender)
                             <= max(series.samples[base]))
                  for contender, base in HARM_PAIRS
                  if {contender, base} <= set(series.samples)]
    return "\n".join(lines)


def _rank(contender: str) -> int:
    return [*CONTENDERS, contender].index(contender)


def to_json(results: Results) -> dict[str, Any]:
    return {experiment: [vars(series) for series in all_series]
            for experiment, all_series in results.items()}


def to_text(results: Results, notes: Mapping[str, str]) -> str:
    """Returns a report that can be read before it is sent to anyone."""
    sections = {
        **{f"{experiment}: median (range)": "\n".join(
            format_series(experiment, series) for series in all_series)
           for experiment, all_series in results.items()},
        **notes, "samples": json.dumps(to_json(results))}
    return "\n".join(f"== {title} ==\n{text.strip()}\n"
                     for title, text in sections.items())


def pyplot() -> Any:
    try:
        import matplotlib       # type: ignore[import]
        matplotlib.use("svg")
        import matplotlib.pyplot  # type: ignore[import]
    except ImportError:
        raise Error("plots need the package python3-matplotlib") from None
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
    return matplotlib.pyplot


def _plot_loss(results: list[Series]) -> Any:
    by_key = {(series.case, series.unit): series for series in results}
    panels: dict[tuple[str, str], list[str]] = {}
    for case in dict.fromkeys(series.case for series in results):
        size, slots, _ = case.split("/")
        panels.setdefault((size, slots), []).append(case)
    sizes, rings = (list(dict.fromkeys(key[i] for key in panels))
                    for i in (0, 1))

    figure, axes = pyplot().subplots(len(sizes), len(rings), sharey=True,
                                     squeeze=False, figsize=(10, 8))
    for (size, slots), cases in panels.items():
        panel = axes[sizes.index(size)][rings.index(slots)]
        for name, style in zip(sorted(results[0].samples, key=_rank),
                               ("s-", "^--", "v--", "o-", "d-")):
            panel.plot(*([by_key[case, unit].median(name) for case in cases]
                         for unit in ("Mpps offered", "% lost")),
                       style, label=name, fillstyle="none")
        frames = "IMIX" if size == "imix" else f"{size} bytes"
        panel.set(title=f"{frames}, {slots} descriptors",
                  xlabel="Mpps offered", ylabel="% lost")
    axes[0][0].legend()
    return figure


def _plot_bars(results: list[Series]) -> Any:
    results = [series for series in results if series.unit == results[0].unit]
    names = sorted({name for series in results for name in series.samples},
                   key=_rank)
    figure, panel = pyplot().subplots(
        figsize=(8, 1 + 0.15 * len(results) * (len(names) + 1)))
    for i, name in enumerate(names):
        rows = [(row + (i + 1) / (len(names) + 1) - 0.5, series.median(name))
                for row, series in enumerate(results)
                if name in series.samples]
        panel.barh(*zip(*rows), height=1 / (len(names) + 1), label=name)
    panel.set_yticks(range(len(results)), [series.case for series in results])
    panel.invert_yaxis()
    panel.set_xlabel(results[0].unit)
    panel.legend()
    return figure


def plot(results: Results, directory: Path) -> None:
    """Writes an SVG file for each experiment."""
    directory.mkdir(parents=True, exist_ok=True)
    for experiment, series in results.items():
        if series:
            draw = _plot_loss if experiment == "loss" else _plot_bars
            figure = draw(series)
            figure.tight_layout()
            figure.savefig(directory / f"{experiment}.svg",
                           metadata={"Date": None})
