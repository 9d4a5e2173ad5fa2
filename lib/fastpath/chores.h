/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_CHORES_H
#define FASTPATH_CHORES_H 1

/* The steps of a walk other than ct: meters, and copies for mirrors, floods
 * and samples.
 *
 * A packet may miss after such a step, and stock then takes it again.  So a
 * copy is only noted, with the key that the packet has at that point, and is
 * made when the walk is sure to hit.  A meter is charged at once, since its
 * verdict decides what follows, and refunded after a miss.
 *
 * The fast path only passes packets that a meter has room for.  The rest stop
 * at the meter's tail, so each drop is stock's own. */

#include "fastpath/walker.h"
#include "random.h"

/* Packets that would need more of either stop at the step's tail. */
#define FASTPATH_MAX_CHORES (8 * FASTPATH_BURST)

struct fastpath_chores {
    struct chore_copy {
        struct fastpath_key key;
        union fastpath_ct_fields fields;
        struct walker *walker;
        const struct fastpath_copy *spec;
        uint32_t dp_hash;
        bool translated;
    } copies[FASTPATH_MAX_CHORES];

    struct chore_charge {
        struct dp_meter *meter;
        uint32_t walker_bit;
        uint32_t n_bytes;
    } charges[FASTPATH_MAX_CHORES];
};

/* meter.c. */
size_t fastpath_charge(struct walk *, struct walker *const[], size_t n,
                       bool ipv6);
void fastpath_refund_misses(const struct walk *);

/* copy.c. */
bool fastpath_action_is_copy(const struct nlattr *);
struct fastpath_tail *fastpath_copy_compile(const struct fastpath_tail *,
                                            struct fastpath_copy *);
struct dp_packet *fastpath_copy_make(const struct chore_copy *);
bool fastpath_copies_are_alike(const struct walk *, const struct walkers *);
void fastpath_copies_send(struct walk *, const struct walkers *);

/* Returns false if there is no room to note a copy for 'walker'. */
static inline ALWAYS_INLINE bool
note_copy(struct walk *w, struct walker *walker, bool ipv6)
{
    const struct fastpath_copy *spec = &walker->action->copy;
    struct chore_copy *copy;

    if (OVS_UNLIKELY(w->n_copies == FASTPATH_MAX_CHORES
                     || !walker_can_step(walker, ipv6))) {
        return false;
    } else if (spec->type == OVS_ACTION_ATTR_SAMPLE
               && random_uint32() >= spec->odds) {
        return true;
    }

    copy = &w->fp->chores->copies[w->n_copies++];
    copy->key.f = walker->key.f;
    if (ipv6) {
        copy->key.a6 = walker->key.a6;
    }
    if (spec->tail->context.flags & FASTPATH_TRACKED) {
        copy->fields = walker->tracking->fields;
    }
    copy->walker = walker;
    copy->spec = spec;
    copy->dp_hash = walker->dp_hash;
    copy->translated = walker->tracking->total.translated;
    return true;
}

/* Takes 'walkers' through steps until all that are left in it are at a ct
 * action.  Adds to 'onward' those that need another pass. */
static inline ALWAYS_INLINE void
take_chores(struct walk *w, struct walkers *walkers, struct walkers *onward,
            bool ipv6)
{
    struct walker_ends ends = { .onward = &onward->at[onward->n] };
    size_t n_at_ct;

    do {
        size_t n_charged = 0;

        ends.again = walkers->at;
        n_at_ct = 0;
        for (size_t i = 0; i < walkers->n; i++) {
            struct walker *walker = walkers->at[i];
            const struct fastpath_action *action = walker->action;

            if (action->step == FASTPATH_STEP_CT) {
                *ends.again++ = walker;
                n_at_ct++;
                continue;
            } else if (action->step == FASTPATH_STEP_COPY) {
                if (!note_copy(w, walker, ipv6)) {
                    continue;
                }
            } else {
                if (!n_charged) {
                    n_charged = fastpath_charge(w, &walkers->at[i],
                                                walkers->n - i, ipv6);
                }
                if (!n_charged) {
                    continue;
                }
                n_charged--;
            }

            /* A shortcut would skip this step. */
            walker->tracking->total.records = false;
            walker_take(walker, action->then, ipv6, true);
            walker_advance(walker, &ends);
        }
        walkers->n = ends.again - walkers->at;
    } while (walkers->n > n_at_ct);
    onward->n = ends.onward - onward->at;
}

#endif /* fastpath/chores.h */
