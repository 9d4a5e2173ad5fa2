# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ovs-vsctl and ovn-nbctl, which share their syntax for tables."""

import json
from pathlib import Path
from typing import Any, Mapping

from . import environment, process

# The key in external_ids of each row that comes from a description.
MARK = "spillway-node"

Command = list[str]
Value = str | int | list[str] | dict[str, str] | None


def literal(value: Value) -> str:
    """Returns 'value' in a form that no text in it can break out of."""
    return json.dumps([] if value is None else value, separators=(",", "="))


def assign(columns: Mapping[str, Value]) -> list[str]:
    """Takes the name of a column, or COLUMN:KEY, to each value."""
    return [f"{column}={literal(value)}" for column, value in columns.items()]


def update(table: str, row: str, columns: Mapping[str, Value]) -> Command:
    return ["set", table, row, *assign(columns)]


def _decode(cell: Any) -> Any:
    match cell:
        case ["uuid", uuid]:
            return uuid
        case ["set", members]:
            return [_decode(member) for member in members]
        case ["map", pairs]:
            return dict(pairs)
    return cell


def as_list(cell: Any) -> list[Any]:
    """OVSDB gives a set of one as just its member."""
    return cell if isinstance(cell, list) else [cell]


class Client:
    def __init__(self, *argv: str) -> None:
        self._argv = [*argv, "-vsyslog:off", "--format=json"]

    def transact(self, *commands: Command, timeout: int = 30) -> str:
        """Runs all of 'commands' or none."""
        return process.run(*self._argv, f"--timeout={timeout}", *(
            word for command in commands for word in ("--", *command)))

    def find(self, table: str, columns: str,
             where: Mapping[str, Value] | None = None) -> list[list[Any]]:
        """Returns the comma-separated 'columns' of each row that matches."""
        reply = self.transact([f"--columns={columns}", "find", table,
                               *assign(where or {})])
        return [[_decode(cell) for cell in row]
                for row in json.loads(reply)["data"]]

    def marked(self, table: str, columns: str, mark: str) -> list[list[Any]]:
        return self.find(table, columns, {f"external_ids:{MARK}": mark})


def vsctl(socket: Path = environment.SOCKET) -> Client:
    return Client("ovs-vsctl", "--no-wait", f"--db=unix:{socket}")


def nbctl(remote: str, certificates: list[str]) -> Client:
    options = "private-key", "certificate", "ca-cert"
    return Client("ovn-nbctl", f"--db={remote}", *(
        f"--{option}={path}" for option, path in zip(options, certificates)))
