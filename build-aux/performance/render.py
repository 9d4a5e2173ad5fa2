# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Turns the samples of a run into tables and plots."""

from pathlib import Path
from typing import Any

from spillway_bench.arena import Series
from spillway_bench.report import pyplot

from .tables import Column, Row, Table

COLORS = {"Spillway": "#1f77b4", "Stock": "#999999", "VPP": "#ff7f0e"}


def number(value: float) -> str:
    """Returns three significant digits, and at most two decimals."""
    return f"{round(float(f'{value:.3g}'), 2) + 0.0:,.10g}"


def _with_range(value: float, samples: list[float]) -> str:
    low, high = number(min(samples)), number(max(samples))
    between = " to " if min(samples) < 0 else "-"
    return number(value) + f" ({low}{between}{high})" * (low != high)


class Run:
    def __init__(self, results: dict[str, list[dict[str, Any]]]) -> None:
        self._series = {(experiment, each["case"], each["unit"]):
                        Series(**each)
                        for experiment in results
                        for each in results[experiment]}

    def _find(self, row: Row, column: Column) -> tuple[Series, str] | None:
        series = self._series[row[1:]]
        name = series.best(*column.contenders)
        return (series, name) if name in series.samples else None

    def _columns(self, table: Table) -> list[Column]:
        return [column for column in table.columns
                if any(self._find(row, column) for row in table.rows)]

    def _figure(self, row: Row, column: Column, with_range: bool) -> str:
        if not (found := self._find(row, column)):
            return ""
        series, name = found
        return _with_range(series.median(name),
                           series.samples[name] if with_range else [0])

    def _ratio(self, row: Row, first: Column, column: Column) -> str:
        if not (found := self._find(row, column)):
            return ""
        series, base = found
        name = series.best(*first.contenders)
        return _with_range(series.median(name) / series.median(base),
                           series.ratios(name, base))

    def cells(self, table: Table, ranges: bool = True) -> list[list[str]]:
        """Returns the headings, and then each row."""
        first, *others = columns = self._columns(table)
        bases = others if table.ratios else []
        return [[table.heading, *(column.heading for column in columns),
                 *(f"Times {base.heading}" for base in bases)],
                *([row.label,
                   *(self._figure(row, column, ranges and not table.ratios)
                     for column in columns),
                   *(self._ratio(row, first, base) for base in bases)]
                  for row in table.rows)]

    def plot(self, table: Table, path: Path) -> None:
        """Draws each median as a bar, and its range as a line."""
        columns, rows = self._columns(table), table.rows
        height = 1 / (len(columns) + 1)
        figure, panel = pyplot().subplots(
            figsize=(8, 0.9 + 0.17 * len(rows) / height))
        for i, column in enumerate(columns, 1):
            places, medians, below, above = zip(*(
                (n + i * height - 0.5, median := series.median(name),
                 median - min(series.samples[name]),
                 max(series.samples[name]) - median)
                for n, row in enumerate(rows)
                for series, name in filter(None, [self._find(row, column)])))
            panel.bar_label(
                panel.barh(places, medians, height, xerr=(below, above),
                           label=column.heading, color=COLORS[column.heading],
                           error_kw={"linewidth": 0.7}),
                [number(median) for median in medians], padding=3, fontsize=8)
        panel.set_yticks(range(len(rows)), [row.label for row in rows])
        panel.invert_yaxis()
        panel.margins(x=0.08)
        panel.set_xlabel(table.heading)
        figure.legend(loc="upper right", ncol=len(columns), frameon=False)
        figure.tight_layout(rect=(0, 0, 1, 1 - 0.25 / figure.get_figheight()))
        figure.savefig(path, metadata={"Date": None})


def to_rst(cells: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells)]
    rule = ["=" * width for width in widths]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip()
                     for line in (rule, cells[0], rule, *cells[1:], rule))


def to_markdown(cells: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |"
                     for line in (cells[0], ["---"] * len(cells[0]),
                                  *cells[1:]))
