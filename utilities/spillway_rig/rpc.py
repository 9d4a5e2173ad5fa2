# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""JSON-RPC to a daemon's control socket or to ovsdb-server.

Running ovs-appctl instead would add milliseconds to each sample."""

import json
import socket
from pathlib import Path
from typing import Any, Iterable

from .sandbox import Error


def call(path: Path, method: str, params: list[Any]) -> Any:
    request = {"id": 0, "method": method, "params": params}
    try:
        with socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(300)
            sock.connect(str(path))
            sock.sendall(json.dumps(request).encode())
            reply = _receive(sock)
    except OSError as error:
        raise Error(f"{path.name}: {method}: {error}") from None
    if reply.get("error"):
        raise Error(f"{method}: {str(reply['error']).strip()}")
    return reply["result"]


def transact(path: Path, database: str,
             operations: Iterable[dict[str, Any]]) -> list[Any]:
    results: list[Any] = call(path, "transact", [database, *operations])
    for result in results:
        if result and "error" in result:
            raise Error(f"{database} transaction: {result}")
    return results


def _receive(sock: socket.socket) -> Any:
    data = bytearray()
    while chunk := sock.recv(1 << 20):
        data += chunk
        if chunk.endswith(b"}"):
            try:
                return json.loads(data)
            except ValueError:
                continue
    raise ConnectionResetError("the daemon closed the connection")


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as sock:
        return sock.connect_ex(str(path)) == 0
