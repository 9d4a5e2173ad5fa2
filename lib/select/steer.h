/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SELECT_STEER_H
#define SELECT_STEER_H 1

/* Select groups whose bucket depends on where the buckets lead.
 *
 * Translation looks down each bucket of such a group (ovs/inside-probe.h), and
 * what it finds makes a spread (select/spread.h).  It then recirculates after
 * a hash action that picks a member of that spread, and so takes account of
 * the links as they are when the packet comes.  select/inline.c usually makes
 * one select action of all that.
 *
 * A "steering" is what else that hash action needs.  It never changes.  The
 * recirculation has a copy, to tell which bucket a member is. */

#include <stddef.h>
#include <stdint.h>

struct select_steering {
    uint16_t kind;
    uint16_t n_members;
    uint32_t spread;            /* An id. */
    uint32_t alg, basis;        /* Of the hash that it starts from. */
    uint32_t n_slots;           /* A power of 2, from 4 to SELECT_N_SLOTS. */

    /* The member of each of the group's own slots follows these. */
    uint32_t bucket_ids[];
};

const struct select_steering *select_steering_find(uint32_t id);
size_t select_steering_pick(const struct select_steering *, uint32_t hash);

static inline const uint8_t *
select_steering_slots(const struct select_steering *steering)
{
    return (const uint8_t *) &steering->bucket_ids[steering->n_members];
}

#endif /* select/steer.h */
