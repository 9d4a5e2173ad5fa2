# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Spillway's keys in other_config, which takes any key and any value.

The table repeats vswitchd/keys.c, and what counts as a misspelling repeats
"ovs-spillway check", so that a file can be validated with no daemon or
database.  A test compares both with those programs."""

import re

from . import words
from .words import Mistake, either, quote

_BOOLEAN = ["false", "true"]
_BACKLOG_SIZE = range(2**24 + 1)

# None allows any text.
KEYS: dict[str, range | list[str] | None] = {
    "pmd-backlog-size": _BACKLOG_SIZE,
    "pmd-backlog-target-us": range(10, 10_000_000 + 1),
    "pmd-tx-backlog-size": _BACKLOG_SIZE,
    "ecmp-fastpath": ["off", "on", "verify"],
    "ecmp-hash": ["stock", "5-tuple", "tunnel"],
    "ecmp-hash-seed": range(2**32),
    "ecmp-resilient": _BOOLEAN,
    "ecmp-reroute": _BOOLEAN,
    "ecmp-hold-down-ms": range(600_000 + 1),
    "pmd-upcall-share": range(1, 100 + 1),
    "pmd-cpu-auto": range(1024 + 1),
    "conntrack-limit": range(1, 2**32),
    "conntrack-host-limit": range(2**31),
    "state-checkpoint-ms": range(3_600_000 + 1),
    "state-max-age": range(1, 86_400 + 1),
    "state-file": None,
    "state-sync-listen": None,
    "state-sync-peers": None,
    "nat-log-collector": None,
    "backlog-enable": _BOOLEAN,
}
_PER_INTERFACE = {"backlog-enable"}

# None of stock's keys is this close to one of ours, or has these words in it.
_MOST_EDITS = 2
_OUR_WORDS = ("backlog", "ecmp")

# More of a name than this does not help to tell which key was meant.
_LONGEST_NAME = 64


def _distance(a: str, b: str) -> int:
    """Returns the number of single-character edits between 'a' and 'b'."""
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def _meant_key(name: str) -> str | None:
    folded = name.lower().replace("_", "-")
    edits = {key: _distance(folded[:_LONGEST_NAME], key) for key in KEYS}
    nearest = min(edits, key=edits.__getitem__)
    if edits[nearest] <= _MOST_EDITS or any(w in folded for w in _OUR_WORDS):
        return nearest
    return None


def _allows(values: range | list[str], text: str) -> bool:
    if isinstance(values, list):
        return text.lower() in values
    found = re.fullmatch("(-?)0*([0-9]{1,10})", text)
    return found is not None and int(found[1] + found[2]) in values


def _describe(values: range | list[str]) -> str:
    return (either(values) if isinstance(values, list)
            else f"a whole number from {values[0]} to {values[-1]}")


def check(name: str, value: str) -> None:
    """Refuses a setting that is meant for Spillway, but that it would ignore.
    Any other key may be stock's."""
    if name in _PER_INTERFACE:
        raise Mistake(f"nothing reads {name} here; it belongs in the "
                      "other_config of an Interface")
    if name == "state-sync-listen":
        words.listener(value)
    elif name == "state-sync-peers":
        words.peers(value.replace(",", " ").split())
    elif name == "nat-log-collector":
        if not words.is_collector(value):
            raise Mistake(f"{name}={quote(value)} is not IP[:PORT], with an "
                          "IPv6 address in brackets")
    elif name in KEYS:
        if (values := KEYS[name]) and not _allows(values, value):
            raise Mistake(f"{name}={quote(value)} is not {_describe(values)}")
    elif meant := _meant_key(name):
        raise Mistake(f"nothing reads {quote(name)}; the nearest key is "
                      f"{meant}")
