# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Reads a node's file, and picks the lines that are for this node."""

import os
from typing import Callable, Iterator

from . import directives, environment
from .description import Description
from .errors import Error
from .process import LIBC
from .words import Mistake, quote

MOST_MEGABYTES = 4
FNM_EXTMATCH = 1 << 5


def read(path: str) -> bytes:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        raise Error(f"cannot read {path}")
    limit = MOST_MEGABYTES << 20
    with open(path, "rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise Error(f"{path} is larger than {MOST_MEGABYTES} MiB")
    return data


def _lines(data: bytes) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the words of each line that has any.  The first
    is in lower case."""
    # A comment may be in any encoding.  NULs mean nothing, as in a script.
    text = data.decode("utf-8-sig", errors="replace").replace("\0", "")
    for number, line in enumerate(text.split("\n" if "\n" in text else "\r")):
        if words := line.partition("#")[0].split():
            yield number + 1, [words[0].lower(), *words[1:]]


def _matches(node: str, pattern: str) -> bool:
    # Python's fnmatch lacks much of the shell's: [^1], [[:digit:]], @(a|b).
    return not LIBC.fnmatch(pattern.encode(), os.fsencode(node), FNM_EXTMATCH)


def parse(path: str, data: bytes,
          warn: Callable[[str], None] = lambda _: None) -> Description:
    node = environment.NODE
    description = Description(path, node)
    builder = directives.Builder(description)
    sections: dict[int, bool] = {}      # By line: whether it is for this node.
    applies = True

    for number, words in _lines(data):
        try:
            if words == ["node"]:
                raise directives.misuse("node")
            elif words[0] == "node":
                applies = any(_matches(node, word) for word in words[1:])
                sections[number] = applies
            elif applies:
                builder.add(number, words)
        except Mistake as mistake:
            undecoded = any("\ufffd" in word for word in words)
            raise Error(f"{path}:{number}: " + (
                "this is not UTF-8; save the file as UTF-8" if undecoded
                else str(mistake))) from None

    if sections and not any(sections.values()):
        warn(f'{path}: node {quote(node)} matches no "node" section, so only '
             f"the lines before line {min(sections)} apply to it; NODE_NAME "
             "gives the name")
    for line, message in builder.loose_ends():
        raise Error(f"{path}:{line}: {message}" if line
                    else f"{path}: {message}")
    return description


def applied() -> Description:
    """Returns the description that "configure" has applied."""
    path = str(environment.APPLIED)
    return parse(path, read(path))
