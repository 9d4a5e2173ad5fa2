# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Processes and files that are private to one run and end with it."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Callable, Iterator, NoReturn, Sequence, TypeVar

T = TypeVar("T")

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None, use_errno=True)
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SEARCH_PATH = os.environ.get("PATH", "") + ":/usr/sbin:/sbin"


class Error(Exception):
    """A failure that the user can understand without a traceback."""


def program(name: str) -> str:
    """Returns the path of something that the build made or found."""
    directory = Path(os.environ["SPILLWAY_BIN"])
    found = json.loads((directory / "paths.json").read_text())
    if name in ("nfcapd", "nfdump", "ovn-nbctl", "ovn-sbctl", "promtool"):
        path = shutil.which(name, path=os.path.dirname(found["ovn-northd"])
                            + f":{SEARCH_PATH}")
    elif name in found:
        path = found[name]
    else:
        path = shutil.which(name, path=f"{directory}:{SEARCH_PATH}")
    if not path or not os.path.exists(path):
        raise Error(f"{name} was not found; ./quickstart installs it")
    return path


def wait_until(what: str, condition: Callable[[], T],
               timeout: float = 30) -> T:
    """Returns the first true result of 'condition'."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Error(f"timed out waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def _no_namespace(cause: str | None) -> Error:
    return Error(f"cannot create a network namespace ({cause}); run as root, "
                 "or allow unprivileged user namespaces (on Ubuntu, with "
                 "sysctl kernel.apparmor_restrict_unprivileged_userns=0)")


def _unshare(flags: int) -> None:
    if LIBC.unshare(flags):
        raise _no_namespace(os.strerror(ctypes.get_errno()))


def isolate() -> None:
    """Moves this process to a new network namespace."""
    uid, gid = os.geteuid(), os.getegid()
    if uid:
        _unshare(CLONE_NEWUSER)
        try:
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
            Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
        except PermissionError as error:
            raise _no_namespace(error.strerror) from None
    _unshare(CLONE_NEWNET)
    _silence_ipv6()


def in_network_of(pid: int, function: Callable[[], T]) -> T:
    """Calls 'function' in the network namespace of process 'pid'."""
    def call() -> T:
        with open(f"/proc/{pid}/ns/net") as namespace:
            if LIBC.setns(namespace.fileno(), CLONE_NEWNET):
                raise Error("cannot enter a network namespace "
                            f"({os.strerror(ctypes.get_errno())})")
        return function()

    with ThreadPoolExecutor(1) as executor:
        return executor.submit(call).result()


def _silence_ipv6() -> None:
    """Stops the kernel from sending its own packets on new interfaces."""
    with contextlib.suppress(OSError):
        Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts signals off until the end of the block.  Only the main thread gets
    any."""
    caught: list[int] = []
    handlers = {number: signal.signal(number, lambda n, _: caught.append(n))
                for number in SIGNALS
                if threading.current_thread() is threading.main_thread()}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


class Sandbox:
    """A temporary directory and the processes that run in it.

    'pmd_cpu' is for the thread that forwards, and 'cpu' for all else.  'nic'
    is the model of NIC that switches have, if any.  'pmds' is how many PMDs a
    test's switches are to have."""

    def __init__(self, hugepages: bool = False, nic: str = "",
                 pmds: int = 1) -> None:
        self.nic = nic
        self.pmds = pmds
        self.allowed = sorted(os.sched_getaffinity(0))
        self.cpu = self.allowed[0]
        self.pmd_cpu = self.allowed[min(1, len(self.allowed) - 1)]
        self.hugepages = hugepages
        # Socket names are short, so the directory's must be too.
        base = tempfile.gettempdir()
        self.dir = Path(tempfile.mkdtemp(
            prefix="spillway-", dir=base if len(base) < 40 else "/tmp"))
        self._processes: list[subprocess.Popen[str]] = []
        self._n_dirs = 0

    def __enter__(self) -> "Sandbox":
        os.sched_setaffinity(0, {self.cpu})
        return self

    def __exit__(self, *_: object) -> None:
        with _uninterrupted():
            for process in reversed(self._processes):
                process.kill()
                process.wait()
            shutil.rmtree(self.dir)
            os.sched_setaffinity(0, self.allowed)

    def subdir(self, name: str) -> Path:
        self._n_dirs += 1
        path = self.dir / f"{name}{self._n_dirs}"
        path.mkdir()
        return path

    def eal_args(self, megabytes: int) -> list[str]:
        """Returns DPDK options that share nothing with other processes."""
        if self.hugepages:
            return ["--in-memory", "--single-file-segments"]
        return ["--no-huge", "--legacy-mem", "--no-shconf",
                "-m", str(megabytes)]

    def environment(self, directory: Path) -> dict[str, str]:
        names = [f"{project}_{kind}DIR" for project in ("OVS", "OVN")
                 for kind in ("RUN", "LOG", "DB", "SYSCONF")]
        inherited = {name: value for name, value in os.environ.items()
                     if not name.startswith(("OVS_", "OVN_"))}
        inherited["OVS_SYSLOG_METHOD"] = "null"     # Else a leak is reported.
        return inherited | dict.fromkeys([*names, "RUNTIME_DIRECTORY"],
                                         str(directory))

    def run(self, directory: Path, name: str, *args: str, stdin: str = "",
            check: Callable[[], None] = lambda: None) -> str:
        """Runs the program 'name' to its end and returns its output.

        Calls 'check' each second, which may raise an error to give up."""
        with (_uninterrupted(),
              tempfile.TemporaryFile("w+", dir=directory) as source):
            source.write(stdin)
            source.seek(0)
            process = subprocess.Popen(
                [program(name), *args], text=True, cwd=directory, stdin=source,
                stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                env=self.environment(directory))
            self._processes.append(process)
        try:
            while process.returncode is None:
                try:
                    output, errors = process.communicate(timeout=1)
                except subprocess.TimeoutExpired:
                    check()
        finally:
            process.kill()
            process.wait()
            self._processes.remove(process)
        if process.returncode:
            raise Error(f"{name} {' '.join(args)[:200]}: {errors.strip()}")
        return output

    def start(self, directory: Path, argv: Sequence[str], *, log: str,
              own_network: bool = False, all_cpus: bool = False,
              piped: bool = False) -> "subprocess.Popen[str]":
        """Starts a process that dies with this one, at the latest."""
        def prepare() -> None:
            if own_network:
                _unshare(CLONE_NEWNET)
                _silence_ipv6()
            if all_cpus:
                os.sched_setaffinity(0, self.allowed)
            LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

        with _uninterrupted(), open(directory / f"{log}.log", "a") as output:
            process = subprocess.Popen(
                argv, text=True, cwd=directory, stderr=output,
                stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else output,
                env=self.environment(directory), start_new_session=True,
                preexec_fn=prepare)
            self._processes.append(process)
        return process


def log_tail(path: Path, lines: int = 8) -> str:
    return "\n".join(path.read_text(errors="replace").splitlines()[-lines:])


@contextlib.contextmanager
def user_errors(name: str) -> Iterator[None]:
    """Turns errors and signals into a message and an exit status."""
    def interrupt(number: int, _: Any) -> NoReturn:
        print(f"\n{name}: interrupted; cleaning up", file=sys.stderr)
        sys.exit(128 + number)

    for number in SIGNALS:
        signal.signal(number, interrupt)
    try:
        yield
    except (Error, OSError) as error:
        sys.exit(f"{name}: {error}")
