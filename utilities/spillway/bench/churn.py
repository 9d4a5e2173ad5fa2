# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Loss on the routes that stay, while others change."""

import time
from dataclasses import replace
from functools import partial
from typing import Any, Callable, Iterator, Sequence, TypeVar

from .. import ovn, rpc
from .arena import Arena, Sample, Series
from .forwarders import Forwarder, Scenario
from .pacing import duty_for, paced
from .routers import OvnRouter
from .throughput import port_rates

CONTENDERS = ("stock", "fastpath", "both")
ROUNDS = 2
INTERVAL = 0.1
N_EACH = 20                     # Changes of each kind in a turn.
PATIENCE = 30                   # Seconds, for the last to reach the switch.

T = TypeVar("T")
Operations = list[dict[str, Any]]


def n_spare(a: Arena) -> int:
    """Returns the number of routes that one daemon's turns add."""
    return 2 * (a.options.rounds or ROUNDS) * N_EACH


def _changes(north: ovn.Ovn, added: Sequence[str], deleted: Sequence[str],
             moved: Sequence[str]) -> Iterator[Operations]:
    for new, old, other in zip(added, deleted, moved):
        yield ovn.route_additions("gw", ((new, ovn.next_hop(i))
                                         for i in range(2)))
        rows = north.transact([{"op": "select", "table": ovn.ROUTES,
                                "where": [["ip_prefix", "==", old]],
                                "columns": ["_uuid"]}])[0]["rows"]
        yield [ovn.route_mutation("gw", "delete",
                                  [row["_uuid"] for row in rows])]
        yield [ovn.route_move(other)]


def _applied(router: OvnRouter) -> int:
    """Returns the last nb_cfg whose flows ovn-controller has installed."""
    bridge, = rpc.transact(router.switch.database, "Open_vSwitch", [{
        "op": "select", "table": "Bridge", "where": [["name", "==", "br-int"]],
        "columns": ["external_ids"]}])[0]["rows"]
    return int(dict(bridge["external_ids"][1])["ovn-nb-cfg"])


def _change(router: OvnRouter, changes: Iterator[Operations]) -> list[int]:
    """Makes a turn's changes, and waits for the megaflows to follow them.
    Returns each nb_cfg that the switch was seen at."""
    seen = [_applied(router)]
    start, count = time.monotonic(), 3 * N_EACH
    for i in range(count + round(PATIENCE / INTERVAL)):
        time.sleep(max(start + i * INTERVAL - time.monotonic(), 0))
        if i < count:
            router.gateway.ovn.transact([*next(changes), {
                "op": "mutate", "table": "NB_Global", "where": [],
                "mutations": [["nb_cfg", "+=", 1]]}])
        if (applied := _applied(router)) != seen[-1]:
            seen.append(applied)
        if applied >= seen[0] + count:
            break
    router.switch.settle()
    return seen


def _loss(router: OvnRouter, mpps: float, duty: float,
          meanwhile: Callable[[], T]) -> tuple[float, float, T]:
    """Returns the percentage lost, the Mpps really offered, and the result of
    'meanwhile'."""
    router.wait_idle()
    before = sum(router.sent())
    with paced(router.generator, mpps, duty) as load:
        result = meanwhile()
    router.wait_idle()
    lost = max(load.frames - (sum(router.sent()) - before), 0)
    return 100 * lost / load.frames, load.mpps, result


def churn(a: Arena, scenario: Scenario, spare: Sequence[str]) -> list[Series]:
    """'spare' has n_spare() prefixes that are not in the table yet."""
    n, table = len(spare), scenario.table
    stable, deleted, moved = table[:-2 * n], table[-2 * n:-n], table[-n:]
    capture = replace(
        scenario, table=stable, silent=(*spare, *deleted, *moved),
        flows=scenario.flows * len(stable) // len(table)
    ).write(a.sandbox.dir / "churn")
    changes: dict[Forwarder, Iterator[Operations]] = {}

    def measure(router: Forwarder) -> Sample:
        assert isinstance(router, OvnRouter)
        north = router.gateway.ovn
        own = changes.setdefault(router,
                                 _changes(north, spare, deleted, moved))
        router.replay(False)
        north.sync()
        router.load_generator(capture).start(patient=True)
        router.warm_up()
        top = sum(port_rates(router, 2 * a.options.seconds))
        router.generator.stop()

        duty = duty_for(router.generator, top, 0.5)
        calm, _, _ = _loss(router, top, duty, partial(time.sleep, 2))
        lost, mpps, seen = _loss(router, top, duty,
                                 partial(_change, router, own))
        return {("churn", unit): value for unit, value in {
            "% lost": lost, "% lost with no change": calm,
            "Mpps offered": mpps, "% of top rate offered": 100 * mpps / top,
            "changes that reached the switch": seen[-1] - seen[0],
            "batches that they came in": len(seen) - 1}.items()}

    return a.alternate(ROUNDS, measure, CONTENDERS)
