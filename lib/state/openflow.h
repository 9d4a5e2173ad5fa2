/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef STATE_OPENFLOW_H
#define STATE_OPENFLOW_H 1

/* A bridge's ports, Geneve options, meters, groups and flows in the state
 * file.  Only the main thread may use this. */

#include "state/file.h"

struct ofproto;

void state_save_openflow(struct state_writer *, struct ofproto *);

/* A bridge that is being restored. */
struct state_bridge {
    struct ofproto *ofproto;    /* Null if it is gone. */
    ofp_port_t *gone;           /* Numbers that no longer name their ports. */
    size_t n_gone, allocated;
};

void state_bridge_begin(struct state_bridge *, struct ofproto *);
bool state_bridge_note_port(struct state_bridge *, ofp_port_t, const char *);
void state_restore_openflow(struct state_reader *, struct state_bridge *,
                            struct ofpbuf *record);
void state_bridge_end(struct state_bridge *);

#endif /* state/openflow.h */
