# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The commands that become a daemon, and so leave it the container's signals
and exit status.  What needs the daemon to be up runs in a child."""

import functools
import os
import subprocess
import time
from typing import NoReturn

from . import ctl, dbfile, environment, parser, process, router
from .description import Description, Tunnel
from .errors import Error

LOGGING = ("-vconsole:info", "-vsyslog:off", "-vfile:off")
OVN_PORTS = {"nb": 6641, "sb": 6642}


def ovsdb() -> NoReturn:
    process.take_lock("ovsdb-server")
    process.become("ovsdb-server", environment.DATABASE,
                   f"--remote=punix:{environment.SOCKET}", "--pidfile",
                   *LOGGING)


def _add_tunnel_address(tunnel: Tunnel) -> None:
    bridge = tunnel.network.bridge
    process.wait_for_socket(environment.SOCKET)
    ctl.vsctl().transact(["wait-until", "Interface", bridge, "ofport>0"],
                         timeout=600)
    # That port number may be the last pod's, whose device has gone.
    while process.attempt("ip", "link", "set", bridge, "up",
                          stderr=subprocess.DEVNULL).returncode:
        time.sleep(1)
    process.run("ip", "address", "flush", "dev", bridge, "scope", "global")
    process.run("ip", "address", "add", tunnel.address, "dev", bridge)


def vswitchd() -> NoReturn:
    tunnel = parser.applied().tunnel
    if tunnel:
        process.in_background(functools.partial(_add_tunnel_address, tunnel))
    process.take_lock("ovs-vswitchd")
    process.become("ovs-vswitchd", f"unix:{environment.SOCKET}", "--pidfile",
                   "--disable-system", *LOGGING)


def _set_up_router(description: Description) -> None:
    """Tries until the NICs are up and the northbound database answers."""
    while True:
        try:
            router.apply(description)
            break
        except Error as error:
            process.say(error)
            time.sleep(2)
    environment.ROUTER_APPLIED.touch()
    print("The router matches the description.", flush=True)


def controller() -> NoReturn:
    description = parser.applied()
    process.wait_for_socket(environment.SOCKET)
    process.in_background(functools.partial(_set_up_router, description))
    process.become("ovn-controller", f"unix:{environment.SOCKET}", "--pidfile",
                   *LOGGING)


def _tls_options(directory: str) -> list[str]:
    """ovsdb-server would start without these files, and serve nobody."""
    paths = {"private-key": f"{directory}/tls.key",
             "certificate": f"{directory}/tls.crt",
             "ca-cert": f"{directory}/ca.crt"}
    for path in paths.values():
        if not os.access(path, os.R_OK):
            raise Error(f"cannot read {path}; k8s/make-secret makes it")
    return [f"--{option}={path}" for option, path in paths.items()]


def central(name: str) -> NoReturn:
    tls = _tls_options(environment.TLS_DIR) if environment.TLS_DIR else []
    method = "pssl" if tls else "ptcp"
    database = environment.OVN_DBDIR / f"ovn{name}_db.db"
    dbfile.prepare(database, environment.OVN_DATADIR / f"ovn-{name}.ovsschema",
                   database)
    # An IPv6 socket takes IPv4 too.
    address = "[::]" if os.path.exists("/proc/net/if_inet6") else "0.0.0.0"
    stem = environment.OVN_RUNDIR / f"ovn{name}_db"
    process.become("ovsdb-server", database, *LOGGING, *tls,
                   f"--remote={method}:{OVN_PORTS[name]}:{address}",
                   f"--remote=punix:{stem}.sock", f"--unixctl={stem}.ctl")


def northd() -> NoReturn:
    process.become("ovn-northd", *LOGGING)
