# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A steady load, from a generator that shares its CPU with busy daemons.

Left to the scheduler, the generator would be silent for milliseconds at a
time, and the more so the more the daemons have to do."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Iterator

from spillway_rig.generator import Generator

PERIOD = 0.0005
MOST_DUTY = 0.8                 # The daemons need the rest.


@dataclass
class Load:
    frames: int = 0
    seconds: float = 0

    @property
    def mpps(self) -> float:
        return self.frames / self.seconds / 1e6


def _prioritize(thread: int, priority: int) -> None:
    """Sets a real-time priority if that is allowed, or with 0 removes it."""
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(
            thread, os.SCHED_FIFO if priority else os.SCHED_OTHER,
            os.sched_param(priority))


def _chop(pid: int, duty: float, done: threading.Event) -> None:
    """Lets 'pid' run for the share 'duty' of the time."""
    _prioritize(0, 2)
    _prioritize(pid, 1)
    try:
        while not done.is_set():
            start = time.monotonic()
            os.kill(pid, signal.SIGCONT)
            time.sleep(PERIOD * duty)
            os.kill(pid, signal.SIGSTOP)
            ran = min(time.monotonic() - start, PERIOD)
            time.sleep(ran / duty - ran)
    finally:
        _prioritize(pid, 0)
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def paced(generator: Generator, mpps: float, duty: float) -> Iterator[Load]:
    """Offers 'mpps' in the share 'duty' of each PERIOD.  The generator makes
    up for a gap of up to 128 frames, so a low rate holds throughout.

    The result is filled in at the end of the block."""
    pid, load, done = generator.process.pid, Load(), threading.Event()
    # Each signal wakes DPDK's own threads, which must not disturb the PMD.
    for thread in os.listdir(f"/proc/{pid}/task"):
        os.sched_setaffinity(int(thread), os.sched_getaffinity(0))
    with ThreadPoolExecutor(1) as executor:
        chopper = executor.submit(_chop, pid, duty, done)
        try:
            generator.start(rate=max(round(mpps * 1e6), 1))
            yield load
        finally:
            done.set()
        chopper.result()
    result = generator.stop()
    load.frames, load.seconds = result["offered"], result["seconds"]


def duty_for(generator: Generator, mpps: float, share: float) -> float:
    """Finds the duty with which paced() offers 'share' of 'mpps'."""
    duty = share
    for _ in range(3):
        with paced(generator, mpps, duty) as load:
            time.sleep(0.2)
        duty = min(duty * share * mpps / max(load.mpps, 1e-6), MOST_DUTY)
    return duty
