/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef STATE_NEIGHBORS_H
#define STATE_NEIGHBORS_H 1

/* What the state file has of the hosts around: their addresses, and the LACP
 * and BFD sessions with them.  Only the main thread may use this. */

#include "state/file.h"

struct ofproto_dpif;

void state_save_macs(struct state_writer *, const struct ofproto_dpif *,
                     bool with_rules);
void state_save_neighbors(struct state_writer *);

enum state_fate state_restore_mac(const struct state_reader *,
                                  const struct ofproto_dpif *, bool has_rules,
                                  struct ofpbuf *record);
enum state_fate state_restore_neighbor(const struct state_reader *,
                                       struct ofpbuf *record);
enum state_fate state_restore_lacp(const struct state_reader *,
                                   struct ofpbuf *record);
enum state_fate state_restore_bfd(const struct state_reader *,
                                  struct ofpbuf *record);

#endif /* state/neighbors.h */
