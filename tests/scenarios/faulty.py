# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Model NICs whose drivers have faults."""

import ctypes
import mmap

INTERRUPTS = ("work", "absent", "fail_configure", "fail_start", "dropped")


class Faults(ctypes.Structure):
    """As in utilities/nic/driver/faults.h."""
    _fields_ = [(name, ctypes.c_uint) for name in (
        "interrupts", "no_rss", "max_rxqs", "stalls", "n_failures",
        "n_queries", "n_in_flight", "n_starts")]


def faults(switch, name, interrupts="work", **others):
    """Returns the live faults of the NIC 'name', which is yet to be added."""
    path = switch.dir / f"{switch.sandbox.nic}_{name}.faults"
    path.write_bytes(Faults(interrupts=INTERRUPTS.index(interrupts), **others))
    with path.open("r+b") as file:
        return Faults.from_buffer(mmap.mmap(file.fileno(), 0))
