# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Other programs, signals and exit statuses.

The agent may be a container's PID 1, which gets only the signals that it
handles, and cannot be ended by one."""

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, NoReturn

from . import environment
from .errors import Error

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_PDEATHSIG = 1
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Failed(Error):
    """Another program has failed, and the agent takes its exit status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status if status > 0 else 128 - status


class _Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def say(message: object) -> None:
    print(f"ovs-spillway-node: {message}", file=sys.stderr)


def _interrupt(number: int, _: object) -> NoReturn:
    # A second signal must not cut the cleaning up short.
    for other in SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    raise _Interrupted(number)


def supervise(job: Callable[[], None]) -> int:
    """Runs 'job', and returns an exit status.  A signal unwinds the job first,
    and then ends this process."""
    for number in SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    try:
        job()
    except (Error, OSError) as error:
        say(error)
        return error.status if isinstance(error, Failed) else 1
    except _Interrupted as interruption:
        signal.signal(interruption.number, signal.SIG_DFL)
        signal.raise_signal(interruption.number)
        return 128 + interruption.number
    return 0


def _missing(program: object) -> Failed:
    return Failed(f"{program}: command not found", 127)


def attempt(*argv: str | Path,
            stderr: int | None = None) -> "subprocess.CompletedProcess[str]":
    """Runs a program, which may fail, and collects its output."""
    try:
        return subprocess.run(argv, stdout=subprocess.PIPE, stderr=stderr,
                              encoding="utf-8", errors="replace")
    except FileNotFoundError:
        raise _missing(argv[0]) from None


def run(*argv: str | Path) -> str:
    """Returns the output of a program that must succeed."""
    result = attempt(*argv)
    if result.returncode:
        raise Failed(f"{argv[0]} has failed", result.returncode)
    return result.stdout


def become(*argv: str | Path) -> NoReturn:
    """Replaces this process with a daemon."""
    # Python ignores these, and the daemon would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except FileNotFoundError:
        raise _missing(argv[0]) from None


def end_with(parent: int) -> None:
    """Has this process get SIGTERM when 'parent' ends."""
    LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    if os.getppid() != parent:
        os._exit(1)


def in_background(job: Callable[[], None]) -> None:
    """Runs 'job' in a child, which outlives become() but not the daemon."""
    parent = os.getpid()
    if not os.fork():
        end_with(parent)
        os._exit(supervise(job))


def take_lock(name: str) -> None:
    """The lock is in the host's directory and lasts as long as this process,
    so a second pod on the node waits here, however it came to be started."""
    fd = os.open(environment.DBDIR / f"{name}.lock", os.O_WRONLY | os.O_CREAT,
                 0o666)
    os.set_inheritable(fd, True)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print(f"Waiting for another pod's {name} to end.", file=sys.stderr)
        fcntl.flock(fd, fcntl.LOCK_EX)


def wait_for_socket(path: Path) -> None:
    deadline = time.monotonic() + 60
    while not path.is_socket():
        if time.monotonic() > deadline:
            raise Error(f"{path} has not appeared")
        time.sleep(0.01)
