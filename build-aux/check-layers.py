# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Checks that each folder of a tree includes only from those before it, and
that no modules of a folder include each other in a cycle.  A module is X.c
together with X.h."""

import re
import sys
from pathlib import Path
from typing import Iterator

# Folders that share a line do not include each other.
LAYERS = (("lib/ovs",),
          ("lib/util",),
          ("lib/trace",),
          ("lib/megaflows",),
          ("lib/conntrack", "lib/cpus", "lib/nexthop"),
          ("lib/backlog", "lib/fragments", "lib/state"),
          ("lib/sync",),
          ("lib/fastpath/compile",),
          ("lib/fastpath/batch",),
          ("lib/fastpath/steps",),
          ("lib/fastpath",),
          ("lib",),
          ("vswitchd",),
          ("utilities/nic",),
          ("utilities/gen", "utilities/ovs-spillway"))
RANKS = {folder: i for i, layer in enumerate(LAYERS) for folder in layer}


def folder_of(top: Path, path: Path) -> str:
    """Folders below vswitchd are part of it."""
    parts = path.resolve().parent.relative_to(top).parts
    depth = {"vswitchd": 1, "lib": 3}.get(parts[0] if parts else "", 2)
    return "/".join(parts[:depth])


def includes(top: Path, path: Path) -> Iterator[tuple[str, Path]]:
    """Yields the name and the path of each file of ours that 'path' has."""
    for name in re.findall(r'^# *include ["<](.*)[">]', path.read_text(),
                           re.M):
        for base in (path.parent, top / "lib", top):
            if (base / name).is_file():
                yield name, (base / name).resolve()
                break


def faults(top: Path, path: Path) -> Iterator[str]:
    folder = folder_of(top, path)
    if folder not in RANKS:
        yield f"{folder} has no place among the layers"
        return
    text = path.read_text()
    if folder != "lib/ovs" and re.search(r"ovs-features\.h|OVS_HAS_", text):
        yield "only lib/ovs may know what Open vSwitch's versions have"
    elif folder == "lib/ovs":
        # The preprocessor would take such a macro for 0.
        for name in re.findall(r"OVS_HAS_(\w+)", text):
            if f"[{name}]" not in (top / "m4/ovs-features.m4").read_text():
                yield f"no probe defines OVS_HAS_{name}"
    for name, included in includes(top, path):
        other = folder_of(top, included)
        if other != folder and RANKS.get(other, len(LAYERS)) >= RANKS[folder]:
            yield f"{folder} may not include {name}"


def cycles(top: Path, paths: list[Path]) -> Iterator[str]:
    """Yields a cycle for each include that closes one.  A cycle through two
    folders breaks their order, which faults() reports."""
    def module_of(path: Path) -> str:
        return str(path.relative_to(top).with_suffix(""))

    uses: dict[str, set[str]] = {}
    for path in paths:
        uses.setdefault(module_of(path), set()).update(
            module_of(other) for _, other in includes(top, path)
            if folder_of(top, other) == folder_of(top, path)
            and module_of(other) != module_of(path))

    def visit(module: str, trail: list[str]) -> Iterator[str]:
        if module in trail:
            cycle = trail[trail.index(module):] + [module]
            yield "a cycle of includes: " + " -> ".join(cycle)
        else:
            for other in sorted(uses.pop(module, ())):
                yield from visit(other, trail + [module])

    for module in sorted(uses):
        yield from visit(module, [])


def main() -> int:
    top = Path(sys.argv[1]).resolve()
    paths = [path for folder in ("lib", "vswitchd", "utilities")
             for path in sorted((top / folder).rglob("*.[ch]"))]
    found = [f"{path.relative_to(top)}: {fault}"
             for path in paths for fault in faults(top, path)]
    found += cycles(top, paths)
    for line in found:
        print(line, file=sys.stderr)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
