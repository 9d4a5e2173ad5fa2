# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What ecmp-show, check, top and metrics say of next hops."""

import json
import re

from spillway_rig import cables
from spillway_rig.cables import port
from spillway_rig.switch import OFF

from .common import tool, wait_until
from .next_hops import NETWORKS, NO_REROUTE, routed, set_link


def spillway(rig, *args, status=0):
    switch = rig.switch
    return tool(switch.sandbox, *args, f"--target={switch.dir}/vswitchd.ctl",
                *(["--interval=0.1"] if args[0] != "metrics" else []),
                *([f"--db=unix:{switch.database}"] if args[0] == "check"
                  else []), status=status)


def dead_link(box):
    rig = routed(box, 2, {}, NETWORKS[:1])
    # Slow revalidators would delete idle megaflows, and so their next hops.
    rig.generator.load(cables.flows(NETWORKS[:1], 200))
    rig.generator.start(rate=5000)

    def dead_hops():
        return [(finding["severity"], finding["message"], finding["fix"])
                for finding in json.loads(spillway(
                    rig, "check", "--json", status=None).stdout)["findings"]
                if finding["id"] == "dead-next-hop"]

    for config, severity in ((OFF, "error"), (NO_REROUTE, "error"),
                             ({}, "warning")):
        rig.switch.replace_config(config)
        rig.switch.settle()
        set_link(rig, port(1), "up")
        assert not dead_hops()
        old = rig.switch.show("ecmp")["next_hops"]

        rig.plug(port(1), False)
        (found, message, fix), = wait_until("the finding", dead_hops)
        assert found == severity and "10.0.2.2 " in message
        assert "port up1 " in message
        assert ("ecmp-reroute=true" in fix) == (severity == "error")

        new = rig.switch.show("ecmp")["next_hops"]
        assert [(hop["address"], hop["mac"], hop["port"], hop["state"])
                for hop in new] == [("10.0.1.2", cables.mac(0), "up0", "up"),
                                    ("10.0.2.2", cables.mac(1), "up1", "down")]
        assert new[0]["changed_at_ms"] == old[0]["changed_at_ms"]
        assert new[1]["changed_at_ms"] > old[1]["changed_at_ms"]
        assert re.search(r"10.0.2.2 at \S+ on up1: down for \S+ s, since 2",
                         rig.switch.appctl("spillway/ecmp-show"))
        assert re.search(r"10.0.2.2 +up1 +down +0:00:",
                         spillway(rig, "top", "--once").stdout)
        metrics = spillway(rig, "metrics").stdout
        labels = f'{{address="10.0.2.2",mac="{cables.mac(1)}",port="up1"}}'
        assert f"spillway_next_hop_up{labels} 0\n" in metrics
        assert abs(float(metrics.split(f"_timestamp_seconds{labels} ")[1]
                         .split()[0]) - new[1]["changed_at_ms"] / 1000) < 0.01
        rig.plug(port(1), True)

    # A next hop that is withdrawn is forgotten.
    set_link(rig, port(1), "down")
    rig.ovn.nbctl("lr-route-del", "gw", NETWORKS[0], cables.address(1))
    rig.ovn.sync()
    assert not dead_hops()
    wait_until("the set to be freed",
               lambda: not rig.switch.show("ecmp")["n_next_hop_sets"])
