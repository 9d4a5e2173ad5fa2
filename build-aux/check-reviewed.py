# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""usage: check-reviewed.py TOP TREE

Fails if Open vSwitch's source in TREE, which is not patched, has a text that
TOP/patches/reviewed does not know for something that we replace or copy.
Documentation/porting.rst describes that file."""

import hashlib
import re
import sys
from pathlib import Path
from typing import Iterator

LIST = "patches/reviewed"
Reviewed = dict[tuple[str, str], list[str]]


def read_list(top: Path) -> Reviewed:
    """Returns the digests for each file and name."""
    reviewed: Reviewed = {}
    digests: list[str] = []
    for line in (top / LIST).read_text().splitlines():
        words = line.partition("#")[0].split()
        if words and line[0].isspace():
            digests += words
        elif len(words) == 2:
            digests = reviewed.setdefault((words[0], words[1]), [])
        elif words:
            sys.exit(f'{LIST}: "{line}" is not a file and a name')
    return reviewed


def digest(path: Path, name: str) -> str:
    """Returns the digest of all definitions of the function, struct or enum
    'name' in 'path', or "absent".  Comments and layout do not count."""
    text = path.read_text(errors="replace") if path.is_file() else ""
    text = re.sub(r'("(?:\\.|[^"\\\n])*")|/\*.*?\*/',
                  lambda match: match[1] or " ", text, flags=re.S)
    name = re.escape(name)
    function = rf"(?:\w[^\n;{{}}]*\s\**)?{name}\([^;{{}}]*"
    aggregate = rf"(?:struct|union|enum) (?:\w+ )?{name}\s*"
    found = re.findall(rf"^(?:{function}|{aggregate}){{.*?^}}", text,
                       re.M | re.S)
    words = " ".join(" ".join(found).split()).encode()
    return hashlib.sha256(words).hexdigest()[:16] if found else "absent"


def replaced(patch: Path) -> Iterator[tuple[str, str]]:
    """Yields the file and the name of each function to which 'patch' adds a
    "return" that is not indented under anything, and takes none away."""
    file = ""
    for part in re.split(r"^(?=@@|--- a/)", patch.read_text(), flags=re.M):
        if match := re.match(r"--- a/(\S+)", part):
            file = match[1]
        elif ((match := re.match(r"@@[^@]*@@ *(?:.*?[ *])??(\w+) *(\(|$)",
                                 part, re.M))
              and re.search(r"^\+    return\b", part, re.M)
              and not re.search(r"^-    return\b", part, re.M)):
            yield file, match[1]


def faults(top: Path, tree: Path) -> Iterator[str]:
    reviewed = read_list(top)
    for patch in sorted(top.glob("patches/*/*.patch")):
        for file, name in replaced(patch):
            if (file, name) not in reviewed:
                yield (f"{patch.relative_to(top)}: replaces {name} in {file}, "
                       f"which {LIST} does not list")
    for (file, name), digests in reviewed.items():
        found = digest(tree / file, name)
        if found not in digests:
            yield f"{file}: {name} is {found}, which {LIST} does not have"


def main() -> int:
    found = list(faults(Path(sys.argv[1]), Path(sys.argv[2])))
    for line in found:
        print(line, file=sys.stderr)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
