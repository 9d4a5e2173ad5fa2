# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Checks that each folder of a tree includes only from those before it."""

import re
import sys
from pathlib import Path
from typing import Iterator

# Folders that share a line do not include each other.
LAYERS = (("lib/ovs",),
          ("lib/conntrack", "lib/cpus", "lib/nexthop"),
          ("lib/backlog", "lib/state"),
          ("lib/fastpath",),
          ("lib",),
          ("vswitchd",),
          ("utilities/nic",),
          ("utilities/gen", "utilities/ovs-spillway"))
RANKS = {folder: i for i, layer in enumerate(LAYERS) for folder in layer}


def folder_of(top: Path, path: Path) -> str:
    """Folders below vswitchd are part of it."""
    parts = path.resolve().parent.relative_to(top).parts
    return "/".join(parts[:1 if parts[:1] == ("vswitchd",) else 2])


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
    for name in re.findall(r'^# *include ["<](.*)[">]', text, re.M):
        for base in (path.parent, top / "lib", top):
            if (base / name).is_file():
                other = folder_of(top, base / name)
                if (other != folder
                        and RANKS.get(other, len(LAYERS)) >= RANKS[folder]):
                    yield f"{folder} may not include {name}"
                break


def main() -> int:
    top = Path(sys.argv[1]).resolve()
    found = [f"{path.relative_to(top)}: {fault}"
             for folder in ("lib", "vswitchd", "utilities")
             for path in sorted((top / folder).rglob("*.[ch]"))
             for fault in faults(top, path)]
    for line in found:
        print(line, file=sys.stderr)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
