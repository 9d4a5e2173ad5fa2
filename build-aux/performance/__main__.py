# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""usage: performance measure [BENCHMARK-OPTION...] | write | check

"measure" runs the benchmark, and keeps its samples in performance.json.
"write" makes performance.rst, its plots and the README's table from those, and
"check" fails if that would change the text."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template
from typing import Any

from spillway_rig.sandbox import Error, program, user_errors

from .render import Run, to_markdown, to_rst
from .tables import HEADLINE, PLOTTED, ROUNDS, TABLES, Table

TOP = Path(__file__).resolve().parents[2]
MANUAL = TOP / "Documentation"
SAMPLES = MANUAL / "performance.json"


def _measure_one(experiment: str, options: list[str]) -> Any:
    tables = [table for table in TABLES.values()
              if any(row.experiment == experiment for row in table.rows)]
    cases = {row.case for table in tables for row in table.rows
             if row.experiment == experiment}
    # "megaflows" has contenders of its own, which cannot be chosen.
    contenders = {name for table in tables for column in table.columns
                  for name in column.contenders if experiment != "megaflows"}
    with tempfile.NamedTemporaryFile() as output:
        if subprocess.run([
                program("ovs-spillway-bench"), experiment,
                f"--json={output.name}", *(f"--case={c}" for c in cases),
                *(f"--contender={name}" for name in contenders),
                *([f"--rounds={ROUNDS[experiment]}"]
                  if experiment in ROUNDS else []), *options]).returncode:
            raise Error(f"{experiment} has failed")
        return json.load(output)


def measure(options: list[str]) -> None:
    """The file is written after each experiment, so a failure loses little."""
    results: dict[str, Any] = {}
    for experiment in dict.fromkeys(row.experiment for table in TABLES.values()
                                    for row in table.rows):
        run = _measure_one(experiment, options)
        results |= run["results"]
        rounded = json.loads(json.dumps({**run, "results": results}),
                             parse_float=lambda n: float(f"{float(n):.5g}"))
        SAMPLES.write_text(json.dumps(rounded).replace(
            '{"case"', '\n{"case"') + "\n")


def texts(samples: Any) -> dict[Path, str]:
    run = Run(samples["results"])
    ovs, dpdk = (re.findall(rf"{name} ([\d.]+)", samples["daemons"])[0]
                 for name in (r"vSwitch\)", "DPDK"))
    page = Template((MANUAL / "performance.rst.in").read_text()).substitute(
        samples["machine"], ovs=ovs, dpdk=dpdk,
        **{name: to_rst(run.cells(table)) for name, table in TABLES.items()})
    readme = re.sub(r"(?<=## Speed\n)([^|]*)(\|.*\n)+",
                    lambda match: match[1] + to_markdown(
                        run.cells(HEADLINE, ranges=False)) + "\n",
                    (TOP / "README.md").read_text())
    return {MANUAL / "performance.rst": page, TOP / "README.md": readme}


def write(samples: Any) -> None:
    for path, text in texts(samples).items():
        path.write_text(text)
    headline = Table("Mpps", [
        row._replace(label=row.label.removesuffix(", Mpps"))
        for row in HEADLINE.rows if row.unit == "Mpps"])
    (MANUAL / "plots").mkdir(exist_ok=True)
    for name, table in {"headline": headline,
                        **{name: TABLES[name] for name in PLOTTED}}.items():
        Run(samples["results"]).plot(table, MANUAL / f"plots/{name}.svg")


def main() -> None:
    match sys.argv[1:]:
        case ["measure", *options]:
            measure(options)
        case ["write"]:
            write(json.loads(SAMPLES.read_text()))
        case ["check"]:
            for path, text in texts(json.loads(SAMPLES.read_text())).items():
                if path.read_text() != text:
                    raise Error(f"{path.name} does not have the figures of "
                                f'{SAMPLES.name}; run "make performance-page"')
        case _:
            sys.exit(__doc__)


with user_errors("performance"):
    main()
