# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Runs Open vSwitch's system-userspace suite, for "make check-system".

Its tests send Linux's own traffic through the daemon.  They use fixed names
for links and namespaces, write system files and kill processes by name, so
upstream runs them one at a time on a spare machine.  Here each has namespaces
of its own, and several run at once.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from multiprocessing.pool import ThreadPool
from pathlib import Path

IN_NETNS = Path(__file__).resolve().with_name("in-netns")
SECONDS = 300

# Runs its arguments where writes to the system's directories go to memory.
# The working directory may be under one of those, and stays what it was.
ISOLATE = """
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /run
    for dir in /etc /var/lib; do
        layer=/run/overlay$dir
        mkdir -p $layer/upper $layer/work
        mount -t overlay overlay $dir \\
            -o lowerdir=$dir,upperdir=$layer/upper,workdir=$layer/work
    done
    mkdir -p "$PWD"
    mount --no-canonicalize --rbind . "$PWD"
    exec "$@"
"""


class Suite:
    def __init__(self, build: Path, stock: Path | None) -> None:
        self.build = build
        self.stock = stock
        self.tests = build / "ovs-source/tests"
        self.script = self.tests / "system-userspace-testsuite"
        self.logs = build / ("system-stock.dir" if stock else "system.dir")
        self.environment = dict(os.environ)

    def select(self, selection: list[str]) -> list[tuple[str, str]]:
        """Returns the number and title of each selected test."""
        listing = subprocess.run(["bash", self.script, "--list", *selection],
                                 stdout=subprocess.PIPE, text=True).stdout
        return re.findall(r"^ *(\d+): \S+ +(.*)", listing, re.M)

    def isolated(self, *command: str | Path) -> list[str | Path]:
        return [IN_NETNS, "sh", "-ec", ISOLATE, "sh",
                "timeout", "--foreground", "-sKILL", str(SECONDS), *command]

    def prepare(self) -> None:
        ovs = self.build / "ovs"
        shutil.rmtree(self.logs, ignore_errors=True)
        (self.logs / "bin").mkdir(parents=True)
        (self.logs / "bin/ovs-vswitchd").symlink_to(
            self.stock or ovs / "vswitchd/ovs-vswitchd")

        # atlocal's probes take seconds, so each test inherits their results.
        variables = subprocess.run(
            self.isolated("bash", "-c", """set -a; . ovs/tests/atconfig
                . ovs/tests/atlocal > /dev/null 2>&1; env -0"""),
            cwd=self.build, stdout=subprocess.PIPE, check=True).stdout
        self.environment = dict(
            variable.split("=", 1)
            for variable in os.fsdecode(variables).split("\0") if variable)
        self.environment |= {
            "at_srcdir": str(self.tests),
            "at_top_srcdir": str(self.tests.parent),
            "AUTOTEST_PATH": f"{self.logs}/bin:{ovs}/utilities:{ovs}/ovsdb:"
                             f"{ovs}/tests",
            "SPILLWAY_ECMP_FASTPATH": "on",
        }

    def judge(self, log: str) -> tuple[str, str]:
        """Returns the result that a test's log shows, and its reason."""
        end = re.search(r"^\d+\. .*\): (ok|skipped|FAILED)(?: \((.*)\))?",
                        log, re.M)
        if not end:
            return "FAILED", f"no result within {SECONDS} s"
        result, place = end[1], end[2] or ""
        if result != "FAILED":
            return result, place

        # The log has each command after its place, then how its output
        # differed, and then the place again if its exit status was wrong.
        parts = log[:end.start()].split(f"/{place}: ")[1:] or [""]
        if parts[-1].startswith("exit code was") and re.search(
                r"^\+?Error: Unknown device type", parts[-2], re.M):
            return "skipped", f"{place}: the kernel lacks a link type"
        if "policing action failed: No such file or directory" in log:
            return "skipped", f"{place}: the kernel lacks tc's policer"
        return result, place

    def run(self, test: tuple[str, str]) -> tuple[str, str]:
        """Runs a test, and returns its result and the line that reports it."""
        number, title = test
        directory = self.logs / number
        directory.mkdir()
        with open(directory / "output", "w") as output:
            # With --debug, the log stays whatever the result.
            subprocess.run(
                self.isolated("bash", self.script, "--debug",
                              "-C", directory, number),
                cwd=self.build, env=self.environment, stdin=subprocess.DEVNULL,
                stdout=output, stderr=output)
        result, reason = self.judge("".join(
            log.read_text(errors="replace")
            for log in directory.glob(f"*.dir/*/{self.script.name}.log")))
        if result in ("ok", "skipped"):
            shutil.rmtree(directory)
        line = f"{number:>3}: {title:<47} {result}"
        return result, f"{line} ({reason})" if reason else line


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, allow_abbrev=False,
        epilog="Other arguments select tests, as in any Autotest suite.")
    parser.add_argument("--build", type=Path, default="build")
    parser.add_argument("--stock", type=Path, help="run this daemon, not ours")
    parser.add_argument("-j", "--jobs", type=int, default=4)
    args, selection = parser.parse_known_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if os.geteuid():
        sys.exit("The system tests need root.")
    if args.stock and not args.stock.is_file():
        sys.exit("The stock daemon is missing; see ./configure's warning.")

    suite = Suite(args.build.resolve(), args.stock and args.stock.resolve())
    tests = suite.select(selection)
    if not tests:
        sys.exit("No test is selected.")
    suite.prepare()

    counts: Counter[str] = Counter()
    with ThreadPool(args.jobs) as pool:
        for result, line in pool.imap_unordered(suite.run, tests):
            counts[result] += 1
            print(line, flush=True)
    print(f"\n{counts['ok']} passed, {counts['FAILED']} failed, "
          f"{counts['skipped']} skipped.")
    if counts["FAILED"]:
        print(f"The logs of the failures are in {suite.logs}.")
    sys.exit(1 if counts["FAILED"] else 0)


if __name__ == "__main__":
    main()
