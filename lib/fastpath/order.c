/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Misses, and the packets that must stay behind them or behind a tail. */

#include <config.h>
#include "fastpath/walker.h"

#include "bitmap.h"
#include "fastpath/chores.h"

void
fastpath_count_misses(const struct walk *w, enum fastpath_miss reason,
                      size_t n)
{
    struct fastpath_stats *stats = &w->fp->stats;

    spillway_counter_add(w->entry->context.start
                         ? &stats->resume_misses[reason]
                         : &stats->misses[reason], n);
}

void
fastpath_miss(struct walk *w, const struct walker *walker,
              enum fastpath_miss reason)
{
    w->misses |= walker_bit(w, walker);
    fastpath_count_misses(w, reason, 1);
    if (reason != FASTPATH_MISS_ORDER) {
        w->entry->last_miss = reason;
    }
}

/* Like fastpath_miss(), for a walker that has no key. */
void
fastpath_miss_unparsed(struct walk *w, const struct walker *walker,
                       enum fastpath_miss reason)
{
    *(reason == FASTPATH_MISS_PROTOCOL ? &w->flowless : &w->unparsed)
        |= walker_bit(w, walker);
    fastpath_miss(w, walker, reason);
}

static bool
go_same_way(const struct walk *w, const struct walker *a,
            const struct walker *b)
{
    const struct fastpath_exit *exit = a->action->exit;
    uintptr_t diff = a->n_passes ^ b->n_passes;

    if (!exit->id.tail && !w->n_copies) {
        return !b->action->exit->id.tail;
    } else if (exit != b->action->exit) {
        return false;
    }
    for (size_t i = 0; !diff && i < a->n_passes; i++) {
        diff = a->credits[i] ^ b->credits[i];
    }
    return !diff;
}

/* Returns the same for both directions. */
static uint64_t
hash_connection(const struct walk *w, const struct walker *walker, bool ipv6)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    const struct fastpath_key *key = &walker->key;
    struct fastpath_key arrival;
    uint64_t src, dst;

    if (w->stateful && walker->tracking->total.translated) {
        walker_arrival(walker, ipv6, &arrival);
        key = &arrival;
    }
    src = ipv6 ? key->a6.u64[1] * odd : (OVS_FORCE uint32_t) key->f.nw_src;
    dst = ipv6 ? key->a6.u64[3] * odd : (OVS_FORCE uint32_t) key->f.nw_dst;
    src += (OVS_FORCE uint64_t) key->f.tp_src << 32;
    dst += (OVS_FORCE uint64_t) key->f.tp_dst << 32;
    return ((src + dst) * odd + (src ^ dst)) * odd;
}

/* Exits are run one after another, and a tail can change the connection that
 * a later packet has been judged by.  Stock also takes one megaflow's packets
 * through their commits before it looks up the next one's.  Copies are sent
 * ahead of every exit.  So where a connection's packets part ways at a tail,
 * or beside copies, this puts off the later ones. */
void
fastpath_keep_connections_together(struct walk *w, bool ipv6)
{
    enum { SLOT_BITS = 8, N_SLOTS = 1 << SLOT_BITS };
    const struct walkers *family = &w->families[ipv6];
    uint8_t slots[N_SLOTS];     /* 0, or 1 + an index into 'family'. */
    uint64_t hashes[FASTPATH_BURST];
    bool at_risk = w->n_copies && !fastpath_copies_are_alike(w, family);

    if (w->express[ipv6].applies) {
        return;
    }
    FOR_EACH_WALKER (walker, family) {
        at_risk |= (!(w->misses && w->misses & walker_bit(w, walker))
                    && walker->action->hands_off);
    }
    if (!at_risk || family->n < 2) {
        return;
    }

    memset(slots, 0, sizeof slots);
    for (size_t i = 0; i < family->n; i++) {
        const struct walker *walker = family->at[i];
        size_t j;

        if (OVS_UNLIKELY(w->misses & walker_bit(w, walker))) {
            continue;
        }
        hashes[i] = hash_connection(w, walker, ipv6);
        j = hashes[i] >> (64 - SLOT_BITS);
        while (OVS_UNLIKELY(slots[j]) && hashes[slots[j] - 1] != hashes[i]) {
            j = (j + 1) % N_SLOTS;
        }
        if (slots[j]) {
            const struct walker *last = family->at[slots[j] - 1];

            if (!go_same_way(w, last, walker)
                || w->put_off & walker_bit(w, last)) {
                w->put_off |= walker_bit(w, walker);
            }
        }
        slots[j] = i + 1;
    }
}

/* Makes a miss of each walker whose flow is in the waiting room. */
void
fastpath_keep_behind_waiting(struct walk *w, bool ipv6)
{
    const struct waiting_room *room = &w->fp->room;
    struct walkers *family = &w->families[ipv6];
    size_t n = 0;

    FOR_EACH_WALKER (walker, family) {
        if (waiting_holds(room, waiting_hash(room, &walker->key, ipv6))) {
            fastpath_miss(w, walker, FASTPATH_MISS_ORDER);
        } else {
            family->at[n++] = walker;
        }
    }
    family->n = n;
}

/* Leaves in the families only the walkers that are to be finished. */
void
fastpath_forget_misses(struct walk *w)
{
    for (size_t i = 0; i < ARRAY_SIZE(w->families); i++) {
        struct walkers *family = &w->families[i];
        size_t n_hits = 0;

        FOR_EACH_WALKER (walker, family) {
            family->at[n_hits] = walker;
            n_hits += !((w->misses | w->put_off) & walker_bit(w, walker));
        }
        family->n = n_hits;
    }
}

/* What was put off cannot wait for another walk once there is a miss. */
static void
miss_put_off(struct walk *w)
{
    for (; w->put_off; w->put_off = zero_rightmost_1bit(w->put_off)) {
        fastpath_miss(w, &w->walkers[raw_ctz(w->put_off)],
                      FASTPATH_MISS_ORDER);
    }
}

/* Hits are sent before the stock path sees the misses, so this makes a miss of
 * each walker that follows a miss of its flow.  Of a packet that could not be
 * parsed, such as a fragment, only the addresses are sure to be its flow's. */
void
fastpath_keep_order(struct walk *w)
{
    enum { N_BITS = 2048 };
    unsigned long flows[BITMAP_N_LONGS(N_BITS)] = { 0 };
    unsigned long pairs[BITMAP_N_LONGS(N_BITS)] = { 0 };
    size_t n = w->n_packets;
    bool any_pair = false;
    uint32_t hits;

    miss_put_off(w);
    hits = ~w->misses & (UINT64_C(0xffffffff) >> (32 - n));
    for (size_t i = raw_ctz(w->misses); i < n && hits >> i; i++) {
        const struct walker *walker = &w->walkers[i];
        uint32_t flow, pair;

        if (w->flowless & (1u << i)) {
            continue;
        } else if (w->unparsed & (1u << i)) {
            if (fastpath_host_pair(walker->packet, &pair)) {
                bitmap_set1(pairs, pair % N_BITS);
                any_pair = true;
            }
            continue;
        }

        flow = (hash_connection(w, walker, walker->frame.ipv6) >> 32) % N_BITS;
        if (!(hits & (1u << i))) {
            bitmap_set1(flows, flow);
        } else if (bitmap_is_set(flows, flow)
                   || (any_pair && fastpath_host_pair(walker->packet, &pair)
                       && bitmap_is_set(pairs, pair % N_BITS))) {
            fastpath_miss(w, walker, FASTPATH_MISS_ORDER);
        }
    }
}

/* Like fastpath_miss(), when those before 'walker' in its family can no longer
 * miss.  Takes the rest of its connection with it. */
void
fastpath_miss_late(struct walk *w, const struct walker *walker,
                   enum fastpath_miss reason)
{
    bool ipv6 = walker->frame.ipv6;

    miss_put_off(w);
    fastpath_miss(w, walker, reason);
    FOR_EACH_WALKER (later, &w->families[ipv6]) {
        if (later > walker && !(w->misses & walker_bit(w, later))
            && (hash_connection(w, later, ipv6)
                == hash_connection(w, walker, ipv6))) {
            fastpath_miss(w, later, FASTPATH_MISS_ORDER);
        }
    }
}
