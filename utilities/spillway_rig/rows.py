# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Many new rows of a database, in one transaction."""

from pathlib import Path
from typing import Any

from . import rpc


class Row:
    """Its columns may change until the commit.  A list is a set."""

    def __init__(self, table: str, name: str, columns: dict[str, Any]) -> None:
        self.table, self.name, self.columns = table, name, columns

    def add(self, column: str, *values: object) -> None:
        self.columns.setdefault(column, []).extend(values)


def _encode(value: object) -> object:
    if isinstance(value, Row):
        return ["named-uuid", value.name]
    if isinstance(value, dict):
        return ["map", list(value.items())]
    if isinstance(value, list):
        return ["set", [_encode(member) for member in value]]
    return value


class Rows:
    def __init__(self) -> None:
        self._rows: list[Row] = []

    def insert(self, table: str, **columns: object) -> Row:
        self._rows.append(Row(table, f"row{len(self._rows)}", columns))
        return self._rows[-1]

    def commit(self, socket: Path, database: str) -> None:
        rpc.transact(socket, database, (
            {"op": "insert", "table": row.table, "uuid-name": row.name,
             "row": {column: _encode(value)
                     for column, value in row.columns.items()}}
            for row in self._rows))
