# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The "configure" command.

It works on a copy of the database, which replaces the original only if it
passes "ovs-spillway check" and differs."""

import contextlib
import filecmp
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Iterator

from . import ctl, dbfile, environment, parser, process, switch
from .description import Description
from .errors import Error

# Exit statuses of "ovs-spillway check".
CHECK_PASSED, CHECK_WARNED, CHECK_FAILED = range(3)


@contextlib.contextmanager
def _serving(database: Path) -> Iterator[Path]:
    """Runs a private ovsdb-server, and yields its socket."""
    socket, agent = database.with_name("db.sock"), os.getpid()
    with subprocess.Popen(
            ["ovsdb-server", database, f"--remote=punix:{socket}",
             f"--unixctl={database.with_name('ctl')}", "-vconsole:err",
             "-vsyslog:off"],
            preexec_fn=lambda: process.end_with(agent)) as server:
        try:
            process.wait_for_socket(socket)
            yield socket
        finally:
            server.terminate()


def _check(socket: Path, description: Description) -> None:
    """Prints each finding, with the line of the port that it is about."""
    sysroot = environment.SYSROOT
    result = process.attempt(
        "ovs-spillway", "check", "--json", f"--db=unix:{socket}",
        f"--target={socket.with_name('none')}",
        *([f"--sysroot={sysroot}"] if sysroot else []))
    if result.returncode not in (CHECK_PASSED, CHECK_WARNED, CHECK_FAILED):
        raise Error("cannot check the configuration")

    for finding in json.loads(result.stdout)["findings"]:
        if finding["id"] == "switch-absent":
            continue
        port = re.match("ports? ([a-z0-9_-]+)", finding["message"])
        line = port and description.link_lines.get(port[1])
        where = f"{description.path}:{line}: " if line else ""
        print(where + "{severity} [{id}]: {message}".format_map(finding),
              flush=True)
        if finding["fix"]:
            print(f"  fix: {finding['fix']}", flush=True)
    if result.returncode == CHECK_FAILED:
        raise Error(f"{description.path} has not been applied")


def _configure_switch(scratch: Path, description: Description) -> None:
    database, copy = environment.DATABASE, scratch / "conf.db"
    if database.exists():
        shutil.copy(database, copy)
    dbfile.prepare(copy, environment.DATADIR / "vswitch.ovsschema", database)
    with _serving(copy) as socket:
        switch.apply(ctl.vsctl(socket), description)
        _check(socket, description)

    if database.exists() and filecmp.cmp(copy, database, shallow=False):
        print(f"The database already matches {description.path}.")
    else:
        dbfile.replace(database, copy)
        print(f"Applied {description.path}.")


def configure() -> None:
    for directory in (environment.RUNDIR, environment.OVN_RUNDIR):
        directory.mkdir(parents=True, exist_ok=True)
    data = parser.read(environment.CONFIG)
    description = parser.parse(environment.CONFIG, data, process.say)
    process.take_lock("ovsdb-server")
    process.take_lock("ovs-vswitchd")
    with tempfile.TemporaryDirectory(prefix="configure.",
                                     dir=environment.RUNDIR) as scratch:
        _configure_switch(Path(scratch), description)
    environment.ROUTER_APPLIED.unlink(missing_ok=True)
    environment.APPLIED.write_bytes(data)
