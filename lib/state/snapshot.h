/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef STATE_SNAPSHOT_H
#define STATE_SNAPSHOT_H 1

/* The whole of a switch, to and from a state file, in the main thread. */

#include "state/file.h"

struct conntrack;
struct ovsdb_idl;
struct simap;

/* How long the bridges' rules are good for, if nothing revokes them. */
enum state_rules {
    STATE_NO_RULES,
    STATE_RULES_THIS_BOOT,
    STATE_RULES_LASTING,
};

void state_get_zone_owners(const struct ovsdb_idl *, struct simap *);
void state_save_bridges(struct state_writer *, const struct ovsdb_idl *,
                        enum state_rules);
void state_save_journal(struct state_writer *);
char *state_restore(struct state_reader *, const struct ovsdb_idl *,
                    struct conntrack *, const char *why_no_rules,
                    bool (*read_journal)(struct state_reader *,
                                         struct conntrack *));

#endif /* state/snapshot.h */
