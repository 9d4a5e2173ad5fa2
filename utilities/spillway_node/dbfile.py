# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Database files that no server has open."""

import os
import shutil
from pathlib import Path

from . import process


def prepare(file: Path, schema: Path, original: Path) -> None:
    """Creates 'file', or converts it to 'schema' after backing up 'original',
    which is the same file or has the same content."""
    if not file.exists():
        process.run("ovsdb-tool", "create", file, schema)
        return
    # This fails on a clustered database, which is then left to its servers.
    needed = process.attempt("ovsdb-tool", "needs-conversion", file, schema)
    if needed.stdout.strip() == "yes":
        version = process.run("ovsdb-tool", "db-version", file).strip()
        shutil.copy(original, f"{original}.backup{version}")
        process.run("ovsdb-tool", "convert", file, schema)


def replace(file: Path, source: Path) -> None:
    """A crash leaves 'file' whole, as it was or as 'source' is."""
    new = shutil.copy(source, f"{file}.new")
    with open(new, "rb") as written:
        os.fsync(written.fileno())
    os.replace(new, file)
