/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef STATE_BRIDGE_H
#define STATE_BRIDGE_H 1

/* A bridge's rules in the state file: its flows, groups, meters and Geneve
 * options, and what OpenFlow has set of its ports, tables and fragments.  They
 * come back all together or not at all.  Only the main thread may use this. */

#include "openvswitch/ofp-errors.h"
#include "state/file.h"

struct ofp_header;
struct ofproto;
struct ofputil_flow_mod;
struct ovsdb_idl;
struct ovsrec_bridge;

enum ofperr state_decode_flow(struct ofproto *, const struct ofp_header *,
                              struct ofputil_flow_mod *,
                              struct ofpbuf *actions);
void state_describe_bridge(const struct ofproto *,
                           const struct ovsrec_bridge *,
                           struct state_bridge *);
void state_save_rules(struct state_writer *, struct ofproto *,
                      const struct ovsrec_bridge *, bool lasting);

enum state_fate state_restore_rules(struct state_reader *, const char *name,
                                    const struct ovsdb_idl *,
                                    const char *objection);

#endif /* state/bridge.h */
