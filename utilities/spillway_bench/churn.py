# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Loss on the routes that stay, while others change."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Callable, Iterator, Sequence, TypeVar

from spillway_rig import ovn, rpc

from .arena import Arena, Sample, Series
from .forwarders import Forwarder, Scenario
from .pacing import duty_for, paced
from .routers import OpenFlowRouter, OvnRouter, Router
from .throughput import port_rates

CONTENDERS = ("stock", "fastpath", "both", "default")
ROUNDS = 2
INTERVAL = 0.1
N_EACH = 20                     # Changes of each kind in a turn.
PATIENCE = 120                  # Seconds, for the last to reach the switch.

T = TypeVar("T")
Operations = list[dict[str, Any]]
Trio = tuple[str, str, str]     # Prefixes to add, to delete and to move.


def n_spare(a: Arena) -> int:
    """Returns the number of routes that one daemon's turns add."""
    return 2 * (a.options.rounds or ROUNDS) * N_EACH


def _ovn_changes(north: ovn.Ovn,
                 trios: Sequence[Trio]) -> Iterator[Operations]:
    for new, old, other in trios:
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


def _change_ovn(router: OvnRouter, trios: Sequence[Trio]) -> tuple[int, int]:
    """Returns how many changes reached the switch, and in how many batches."""
    changes, seen = _ovn_changes(router.gateway.ovn, trios), [_applied(router)]
    start, count = time.monotonic(), 3 * len(trios)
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
    return seen[-1] - seen[0], len(seen) - 1


def _change_flows(router: OpenFlowRouter,
                  trios: Sequence[Trio]) -> tuple[int, int]:
    changes = [change for trio in trios
               for change in zip(trio, ((0, 1), (), (3, 1)))]
    start = time.monotonic()

    def make(i: int) -> None:
        time.sleep(max(start + i * INTERVAL - time.monotonic(), 0))
        router.set_routes([changes[i][0]], changes[i][1])

    # A slow answer must not put off the next change.
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(make, range(len(changes))))
    return len(changes), len(changes)


def _change(router: Router, trios: Sequence[Trio]) -> dict[str, float]:
    """Makes a turn's changes, and waits for the megaflows to follow them."""
    start, upcalls = time.monotonic(), router.upcalls()
    if isinstance(router, OvnRouter):
        n_changes, n_batches = _change_ovn(router, trios)
    else:
        assert isinstance(router, OpenFlowRouter)
        n_changes, n_batches = _change_flows(router, trios)
    seconds = time.monotonic() - start
    router.switch.settle()
    return {"changes that reached the switch": n_changes,
            "batches that they came in": n_batches,
            "seconds that they took": seconds,
            "upcalls": router.upcalls() - upcalls}


def _loss(router: Router, mpps: float, duty: float,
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


def churn(a: Arena, case: str, scenario: Scenario,
          spare: Sequence[str]) -> list[Series]:
    """'spare' has n_spare() prefixes that are not in the table yet."""
    n, table = len(spare), scenario.table
    stable, deleted, moved = table[:-2 * n], table[-2 * n:-n], table[-n:]
    capture = replace(
        scenario, table=stable, silent=(*spare, *deleted, *moved),
        flows=scenario.flows * len(stable) // len(table)
    ).write(a.sandbox.dir / "churn")
    unused: dict[Forwarder, Iterator[Trio]] = {}

    def measure(router: Forwarder) -> Sample:
        assert isinstance(router, Router)
        trios = list(islice(
            unused.setdefault(router, zip(spare, deleted, moved)), N_EACH))
        router.replay(False)
        if isinstance(router, OvnRouter):
            router.gateway.ovn.sync()
        router.load_generator(capture).start(patient=True)
        router.warm_up()
        top = sum(port_rates(router, 2 * a.options.seconds))
        router.generator.stop()

        duty = duty_for(router.generator, top, 0.5)
        calm, _, _ = _loss(router, top, duty,
                           partial(time.sleep, 3 * N_EACH * INTERVAL))
        lost, mpps, counts = _loss(router, top, duty,
                                   partial(_change, router, trios))
        return {(case, unit): value for unit, value in {
            "% lost": lost, "% lost with no change": calm,
            "Mpps offered": mpps, "% of top rate offered": 100 * mpps / top,
            **counts}.items()}

    return a.alternate(ROUNDS, measure, CONTENDERS)
