# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What the pod tells its containers, and the files that they share."""

import os
from pathlib import Path

from .errors import Error


def _get(name: str, default: str) -> str:
    return os.environ.get(name) or default


def number(name: str, default: int) -> int:
    text = _get(name, str(default))
    try:
        return int(text)
    except ValueError:
        raise Error(f"{name}={text} is not a whole number") from None


CONFIG = _get("SPILLWAY_CONFIG", "/etc/spillway/node.conf")
NODE = _get("NODE_NAME", _get("HOSTNAME", os.uname().nodename))
NODE_IP = _get("NODE_IP", "127.0.0.1")
STATE_DIR = _get("STATE_DIR", "")
TLS_DIR = _get("TLS_DIR", "")
SYSROOT = _get("SPILLWAY_SYSROOT", "")

RUNDIR = Path(_get("OVS_RUNDIR", "/var/run/openvswitch"))
DBDIR = Path(_get("OVS_DBDIR", "/var/lib/openvswitch"))
DATADIR = Path(_get("OVS_PKGDATADIR", "/usr/share/openvswitch"))
OVN_RUNDIR = Path(_get("OVN_RUNDIR", "/var/run/ovn"))
OVN_DBDIR = Path(_get("OVN_DBDIR", "/var/lib/ovn"))
OVN_DATADIR = Path(_get("OVN_PKGDATADIR", "/usr/share/ovn"))

DATABASE = DBDIR / "conf.db"
SOCKET = RUNDIR / "db.sock"

# The file as it was applied.  The ConfigMap may have changed since.
APPLIED = RUNDIR / "node.conf"

# Exists once the northbound database has the router that APPLIED describes.
ROUTER_APPLIED = RUNDIR / "router.applied"
