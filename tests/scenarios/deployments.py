# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The benchmark's deployments, made small, against the distribution's daemon.
"""

import itertools

from spillway_rig.deployments.dialogue import Dialogue, play
from spillway_rig.deployments.kubernetes import Kubernetes
from spillway_rig.deployments.layout import PORTS
from spillway_rig.deployments.openstack import OpenStack
from spillway_rig.deployments.site import Site
from spillway_rig.generator import Generator

from .common import Rig, fastpath_totals, start_switch
from .stateful import connections

N_CONNECTIONS = 160


def _compare(box, deployment):
    switch = start_switch(box)
    site = Site(switch, deployment)
    rig = Rig(switch, Generator(box, site.devices).connect(), site.recorders,
              ["br-int"])
    rig.counted_ports = [*PORTS, *site.recorders]
    dialogue = Dialogue(site, rig.generator, N_CONNECTIONS)
    tables = []

    def repeat():
        play(rig.generator, {port: frames * 2 for port, frames
                             in dialogue.endless.items()})
        switch.wait_idle()

    def send():
        # Stock counts the bytes of an upcall's packet without its tunnel.
        switch.appctl("revalidator/purge")
        switch.appctl("dpctl/flush-conntrack")
        for frames in dialogue.opening:
            play(rig.generator, frames)
            switch.wait_idle()
        repeat()
        tables.append(connections(switch))

    output, _ = rig.compare(send)
    assert sum(map(len, output.values())) == 8 * N_CONNECTIONS
    assert len(tables[0]) > N_CONNECTIONS

    # Our own hash, in the later runs, may pick other backends.
    assert len([*itertools.groupby(tables)]) <= 2

    switch.replace_config({"max-idle": 3600000})
    repeat()
    switch.clear_stats()
    repeat()
    pmd = fastpath_totals(switch)
    assert pmd["hits"] >= 0.98 * 4 * N_CONNECTIONS, pmd


def openstack(box):
    _compare(box, OpenStack(n_tenants=2, n_networks=2, n_peers=3))


def kubernetes(box):
    _compare(box, Kubernetes(n_services=15, n_peers=3))
