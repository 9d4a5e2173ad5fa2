# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""JSON-RPC to a daemon's control socket or to ovsdb-server.

Running ovs-appctl instead would add milliseconds to each sample."""

import errno
import time
from pathlib import Path
from typing import Any, Iterable

from ovs import jsonrpc, poller, stream, util  # type: ignore[import]

from .sandbox import Error

TIMEOUT = 300                   # Seconds.


def _connect(path: Path) -> Any:
    """Returns an error number or 0, and a stream or None."""
    return stream.Stream.open_block(
        stream.Stream.open(f"unix:{path.absolute()}"))


def _exchange(connection: Any, request: Any) -> tuple[int, Any]:
    """Connection.transact_block() would wait forever if the daemon hung."""
    deadline = time.monotonic() + TIMEOUT
    connection.send(request)
    while (left := deadline - time.monotonic()) > 0:
        connection.run()
        error, reply = connection.recv()
        if error != errno.EAGAIN:
            return error, reply
        events = poller.Poller()
        connection.wait(events)
        connection.recv_wait(events)
        events.timer_wait(1000 * left)
        events.block()
    return errno.ETIMEDOUT, None


def call(path: Path, method: str, params: list[Any]) -> Any:
    error, opened = _connect(path)
    if not error:
        connection = jsonrpc.Connection(opened)
        try:
            error, reply = _exchange(
                connection, jsonrpc.Message.create_request(method, params))
        finally:
            connection.close()
    if error:
        raise Error(f"{path.name}: {method}: "
                    + util.ovs_retval_to_string(error))
    if reply.error is not None:
        raise Error(f"{method}: {str(reply.error).strip()}")
    return reply.result


def transact(path: Path, database: str,
             operations: Iterable[dict[str, Any]]) -> list[Any]:
    results: list[Any] = call(path, "transact", [database, *operations])
    for result in results:
        if result and "error" in result:
            raise Error(f"{database} transaction: {result}")
    return results


def is_listening(path: Path) -> bool:
    error, opened = _connect(path)
    if not error:
        opened.close()
    return not error
