/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_ENDING_H
#define NEXTHOP_ENDING_H 1

/* Lists of datapath actions that end in a hash and a recirculation. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct dp_packet;
struct nlattr;
struct ofpbuf;

struct select_ending {
    size_t hash_ofs;            /* The recirculation is the next action. */
    uint32_t recirc_id;

    /* What comes before it. */
    bool changes_tag;
    bool clears_ct;
};

bool select_ending_find(const struct ofpbuf *, struct select_ending *);
bool select_ending_foresee(const struct ofpbuf *, const struct dp_packet *,
                           uint32_t *dp_hash, uint64_t *size);
void select_ending_replace(struct ofpbuf *, uint32_t id);

bool select_actions_can_be_bucket(const struct nlattr *, size_t);

#endif /* nexthop/ending.h */
