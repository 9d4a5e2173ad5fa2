# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""OpenFlow pipelines that use conntrack, and conversations that fit them.

A frame's source MAC picks its pipeline, and its input port the direction.
Each table copies ct_state into a byte of the destination MAC, so a frame shows
every verdict on it.  Every frame leaves by exactly one of OUTPUTS,
but for those that source NAT cannot translate.  Stock sends these to
UNTRANSLATED, and we drop those that no receiver could use.

NAT has one address to choose from, and either keeps the port or has one to
choose from, because any other choice depends on a random hash basis."""

import dataclasses
from ipaddress import ip_address

from spillway_rig.packets import TCP

from .conversations import TAKE_OVER, Tcp, Tuple, Udp

INPUTS = "client", "server"
OUTPUTS = "near", "far", "far2", "invalid", "denied"
UNTRANSLATED = "untranslated"
GROUP = ("group_id=1,type=select,bucket=actions=dec_ttl,output:far,"
         "bucket=actions=mod_nw_ecn:1,output:far2")
METER = "meter=1,pktps,burst,band=type=drop,rate=100000000,burst_size=1000000"

CLIENTS = {4: ip_address("10.1.0.0"), 6: ip_address("fd00:1::")}
SERVERS = {4: ip_address("20.0.0.0"), 6: ip_address("2001:db8:1::")}
PUBLIC = {4: ip_address("30.0.0.1"), 6: ip_address("2001:db8:3::1")}
BACKEND = {4: ip_address("21.0.0.1"), 6: ip_address("2001:db8:2::ffff")}
TOS = 0, 4, 8

NEW = "ct_state=+trk+new"


@dataclasses.dataclass
class Pipeline:
    """'forward' and 'back' are lists of tables.  A table is actions, or a dict
    from matches to actions in order of priority.  A packet goes on to the next
    table unless its actions send it somewhere."""

    zones: tuple
    forward: list
    back: list
    snat: bool = False
    dnat: bool = False
    sport: int = 0
    dport: int = 0
    twice: bool = False

    def conversation(self, rng, number, version, protocol, **options):
        """Conversations with different numbers share no address."""
        dport = rng.choice((80, 80, 443, 443, 5001, 5001, 65535,
                            21 if protocol == TCP else 69))
        sent = Tuple(CLIENTS[version] + number, SERVERS[version] + number,
                     1024 + number, options.pop("dport", dport))
        seen = Tuple(PUBLIC[version] if self.snat else sent.src,
                     BACKEND[version] if self.dnat else sent.dst,
                     self.sport or sent.sport, self.dport or sent.dport)
        index = list(PIPELINES.values()).index(self)
        links = [{"src_mac": f"02:00:00:00:00:{index:02x}",
                  "dst_mac": "02:00:00:00:00:00",
                  "vlan": rng.choice((None, None, 7))} for _ in INPUTS]
        if protocol == TCP:
            # Stock 3.1.0 keeps a NAT port taken until its next sweep.
            options["reuse"] = sent == seen and rng.random() < 0.7
        else:
            options["doubles_first"] = self.twice
        # Stock does not remember a packet's connection on a helper's port.
        return (Tcp if protocol == TCP else Udp)(
            rng, sent, seen, links, twice=self.twice or sent.dport < 80,
            **options)


def _ct(zone, *options):
    return f"ct({','.join((f'zone={zone}', 'table={next}', *options))})"


def _note(value):
    return f"load:{value}->eth_src[8..15]"


NO_NEW = {NEW: "output:denied"}
SHOW_MARKS = {
    **{f"ct_mark={i}/0xff,ct_label={i << 100:#x}/{0xff << 100:#x}": _note(i)
       for i in range(1, 16)}, "": _note(255)}
SHOW_ORIGINAL = {
    "ct_state=+trk+est,ct_nw_proto=6,ct_tp_dst=443": _note(1),
    "ct_state=+trk+est,ct_nw_proto=17,ct_tp_src=1/1": _note(2),
    "ct_state=+trk+new,ct_{nw}_dst={servers}/{last_bit}": _note(3),
    "ct_state=+trk+est,ct_{nw}_src={clients}/{last_bit}": _note(4)}

PIPELINES = {
    "firewall": Pipeline(
        (1,),
        [_ct(1), {NEW: "ct(commit,zone=1),output:far",
                  "tcp{v6},tp_src={edition}/3": "output:denied",
                  "udp{v6},tp_src={edition}/3": "output:denied"}],
        [_ct(1), NO_NEW]),
    "snat": Pipeline(
        (2,),
        [_ct(2, "nat"), {NEW: _ct(2, "commit", "nat(src={public})")},
         "group:1"],
        [_ct(2, "nat"), NO_NEW], snat=True),
    "one port": Pipeline(
        (3,),
        [_ct(3, "commit", "nat(src={public}:5000)"),
         {"ct_state=+trk+est": "meter:1,output:far"}],
        [_ct(3, "nat"), NO_NEW], snat=True, sport=5000),
    "balancer": Pipeline(
        (4, 5, 6),
        [_ct(4),
         {NEW: "ct(commit,zone=4,exec(set_field:5->ct_mark,"
          f"set_field:{5 << 100:#x}->ct_label))"},
         _ct(5, "commit", "nat(dst={backend}:8080)"), SHOW_ORIGINAL,
         "ct_clear,dec_ttl," + _ct(6, "commit", "nat(src={public})"),
         "group:1"],
        [_ct(6, "nat"), {**NO_NEW, "": _ct(5, "nat")},
         {**NO_NEW, **SHOW_ORIGINAL}, _ct(4), {**NO_NEW, **SHOW_MARKS}],
        snat=True, dnat=True, dport=8080),
    "nat second": Pipeline(
        (7,),
        [_ct(7), {NEW: _ct(7, "commit", "nat(dst={backend})"),
                  "": _ct(7, "nat")}, SHOW_ORIGINAL],
        [_ct(7), {**NO_NEW, "": _ct(7, "nat")}, "ct_clear"], dnat=True),
    "nat first": Pipeline(
        (8,),
        [_ct(8, "commit", "nat(src={public})"), _ct(8), _ct(8, "nat"),
         SHOW_ORIGINAL],
        [_ct(8, "nat"), {**NO_NEW, "": _ct(8, "nat")}, _ct(8)],
        snat=True, twice=True),
    "force": Pipeline(
        (9,),
        [_ct(9, "commit", "force")],
        [{f"nw_tos={TAKE_OVER}": _ct(9, "commit", "force"), "": _ct(9)}]),
    "marks": Pipeline(
        (10,),
        [_ct(10),
         {f"nw_tos={tos}": _ct(
             10, "commit", f"exec(set_field:{{mark{tos}}}/0xff->ct_mark,"
             f"load:{{mark{tos}}}->ct_label[100..107])") for tos in TOS},
         SHOW_MARKS],
        [_ct(10), {**NO_NEW, **SHOW_MARKS}]),
}
ZONES = [zone for pipeline in PIPELINES.values() for zone in pipeline.zones]


def _table(table, depth, rules, previous):
    stamp = (f"move:ct_state[0..7]->eth_dst[{depth * 8 - 8}..{depth * 8 - 1}],"
             if 0 < depth < 6 else "")
    rules = {"ct_state=+trk+inv": "output:invalid",
             **({"": rules} if isinstance(rules, str) else rules)}
    if "commit,nat(src" in str(previous):
        rules = {"ct_state=+trk+inv-snat-dnat": f"output:{UNTRANSLATED}",
                 **rules}
    rules.setdefault("", "")
    for i, (match, actions) in enumerate(rules.items()):
        if not any(word in actions for word in ("table=", "output", "group")):
            actions += ",resubmit(,{next})"
        if not actions.startswith("meter"):     # That must come first.
            actions = stamp + actions
        yield (f"table={table},priority={100 - i},{{ip}},{match},"
               f"actions={actions}")


def flows(edition=0):
    """Each edition, up to 3, denies other connections and sets other marks."""
    families = [{
        "ip": "ip" if version == 4 else "ipv6",
        "nw": "nw" if version == 4 else "ipv6",
        "v6": "" if version == 4 else "6",
        "last_bit": "0.0.0.1" if version == 4 else "::1",
        "clients": CLIENTS[version], "servers": SERVERS[version],
        "public": brackets.format(PUBLIC[version]),
        "backend": brackets.format(BACKEND[version]), "edition": edition,
        **{f"mark{tos}": 1 + tos + edition for tos in TOS}}
        for version, brackets in ((4, "{}"), (6, "[{}]"))]

    result, table = [], 1
    for index, pipeline in enumerate(PIPELINES.values()):
        for port, tables in zip(INPUTS, ([*pipeline.forward, "output:far"],
                                         [*pipeline.back, "output:near"])):
            result.append(f"in_port={port},dl_src=02:00:00:00:00:{index:02x},"
                          f"actions=resubmit(,{table})")
            for depth, pair in enumerate(zip(tables, ["", *tables])):
                result += [rule.format(next=table + 1, **family)
                           for rule in _table(table, depth, *pair)
                           for family in families]
                table += 1
    return result
