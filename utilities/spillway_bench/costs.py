# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a feature costs a gateway, which takes turns with it and without."""

import contextlib
from typing import Callable, ContextManager, Iterator

from spillway_rig.sandbox import Sandbox

from .arena import Options, Series

Samples = Iterator[dict[str, float]]
Cases = dict[str, Callable[[Sandbox, Options], Samples]]


def costs(feature: Callable[[], ContextManager[dict[str, float]]], rounds: int,
          measure: Callable[[], dict[str, float]]) -> Samples:
    """The order flips in each round.  'feature' yields figures of its own,
    which it may fill in as it ends."""
    for i in range(rounds):
        rates = {}
        for is_on in (True, False)[::-1 if i % 2 else 1]:
            with feature() if is_on else contextlib.nullcontext({}) as own:
                rates[is_on] = measure()
            rates[is_on].update(own)
        yield {**rates[True],
               **{unit.replace("Mpps", "% cost"):
                  100 * (1 - rates[True][unit] / rates[False][unit])
                  for unit in rates[True] if unit.startswith("Mpps")}}


def run_cases(cases: Cases, options: Options) -> Iterator[Series]:
    for case, run in cases.items():
        if options.wants(case):
            with Sandbox(options.hugepages) as sandbox:
                samples = list(run(sandbox, options))
            for unit in samples[0]:
                yield Series(case, unit, {"default": [sample[unit]
                                                      for sample in samples]})
