/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_FINISH_H
#define FASTPATH_FINISH_H 1

/* The last step of the packet loop, which is the only one to change anything.
 * It is a header so that it is compiled for each vector unit. */

#include "fastpath/chores.h"
#include "fastpath/express.h"
#include "fastpath/handoff.h"
#include "fastpath/verify.h"
#include "fastpath/walker.h"
#include "fastpath/windows.h"

static inline ALWAYS_INLINE void
credit_megaflows(struct walk *w, const struct walkers *walkers, bool ipv6,
                 bool stateful)
{
    long long int now = w->fp->pmd->ctx.now / 1000;
    size_t n_passes = 0, n_cts = 0;

    /* The packets of a train are credited to its megaflow all at once. */
    uintptr_t train = (w->entry->stages[ipv6]->in_trains
                       ? walkers->at[0]->credits[0] : 0);
    uint32_t train_packets = 0, train_bytes = 0;
    uint16_t train_flags = 0;

    FOR_EACH_WALKER (walker, walkers) {
        const uintptr_t *credit = walker->credits;
        const uintptr_t *end = credit + walker->n_passes;
        uint16_t tcp_flags = TCP_FLAGS(walker->key.f.tcp_flags);
        uint32_t size = walker->frame.untagged_size;

        n_passes += walker->n_passes;
        n_cts += stateful ? walker->tracking->total.n_cts : 0;
        if (*credit == train) {
            train_packets++;
            train_bytes += size;
            train_flags |= tcp_flags;
            credit++;
        }
        for (; credit < end; credit++) {
            spillway_tally_add(credit_tally(*credit), 1,
                               size + credit_tag_size(*credit), tcp_flags,
                               now);
        }
    }
    if (train) {
        train_bytes += train_packets * credit_tag_size(train);
        spillway_tally_add(credit_tally(train), train_packets, train_bytes,
                           train_flags, now);
    }
    spillway_counter_add(&w->fp->stats.passes, n_passes);
    if (stateful) {
        spillway_counter_add(&w->fp->stats.tracked, n_cts);
    }
}

/* Gives an RSS hash to the packets of 'walkers' whose exits need one. */
static inline ALWAYS_INLINE void
set_rss_hashes(const struct walk *w, const struct walkers *walkers, bool ipv6)
{
    if (OVS_LIKELY(!w->fp->need_rss
                   && !(w->exits->traits & FASTPATH_EXIT_RSS))) {
        return;
    }
    FOR_EACH_WALKER (walker, walkers) {
        /* A translated packet has one by now. */
        if (w->fp->need_rss
            || walker->action->exit->id.traits & FASTPATH_EXIT_RSS) {
            fastpath_hash_rss(walker->packet, &walker->key, ipv6);
        }
    }
}

/* Leaves in the packets of 'walkers' what the stock parser would, where that
 * is needed: by stock's actions, by a tunnel, or for an offload. */
static inline ALWAYS_INLINE void
prepare_for_stock(const struct walk *w, const struct walkers *walkers,
                  bool ipv6, bool stateful)
{
    FOR_EACH_WALKER (walker, walkers) {
        const struct fastpath_exit_id *id = &walker->action->exit->id;

        if (id->traits & FASTPATH_EXIT_PARSED || w->has_offloads) {
            fastpath_mark_parsed(walker->packet, &walker->frame,
                                 &walker->key.f, ipv6);
        }
        if (id->tail) {
            const struct tracking *t = stateful ? walker->tracking : NULL;

            fastpath_set_metadata(&walker->packet->md, &id->tail->context,
                                  t ? &t->fields : NULL, t ? t->remembered : 0,
                                  walker->dp_hash);
        }
    }
}

static inline ALWAYS_INLINE void
prepare_for_exits(const struct walk *w, const struct walkers *walkers,
                  bool ipv6, bool stateful)
{
    set_rss_hashes(w, walkers, ipv6);
    if (OVS_UNLIKELY(w->exits->traits & FASTPATH_EXIT_PARSED
                     || w->has_offloads)) {
        prepare_for_stock(w, walkers, ipv6, stateful);
    }
}

static inline ALWAYS_INLINE void
finish_walkers(struct walk *w, const struct walkers *walkers, bool ipv6,
               bool stateful)
{
    credit_megaflows(w, walkers, ipv6, stateful);
    if (stateful && w->n_copies) {
        fastpath_copies_send(w, walkers);
    }
    FOR_EACH_WALKER (walker, walkers) {
        walker_leave(w, walker, walker->action->exit, ipv6, stateful);
    }
    prepare_for_exits(w, walkers, ipv6, stateful);
}

/* Moves the TCP windows that 'walker' has touched, or else makes it a miss.
 * Returns true if it is still a hit. */
static inline ALWAYS_INLINE bool
settle(struct walk *w, const struct walker *walker, bool ipv6,
       struct fastpath_witnesses *witnesses)
{
    const struct tracking *t = walker->tracking;

    if (OVS_UNLIKELY(w->misses && w->misses & walker_bit(w, walker))) {
        return false;
    } else if (t->total.n_touches) {
        struct conn_tcp_segment segment = read_segment(&walker->frame, ipv6);

        if (OVS_UNLIKELY(witnesses
                         ? !fastpath_move_windows(&w->tracker, t, &segment,
                                                  witnesses)
                         : !move_windows(&w->tracker, t, &segment))) {
            fastpath_miss_late(w, walker, FASTPATH_MISS_WINDOW);
            return false;
        }
    }
    return true;
}

static inline void
describe_walk(const struct walker *walker, struct fastpath_outcome *outcome)
{
    const struct fastpath_exit_id *id = &walker->action->exit->id;

    outcome->exit = walker->action->exit_spec;
    outcome->tail = id->tail ? id->tail : id->tunnel;
    outcome->is_tunnel = id->tunnel != NULL;
    outcome->n_passes = walker->n_passes;
    for (size_t i = 0; i < walker->n_passes; i++) {
        outcome->passes[i] = (struct fastpath_pass) {
            .tally = credit_tally(walker->credits[i]),
            .size = (walker->frame.untagged_size
                     + credit_tag_size(walker->credits[i])),
            .tcp_flags = TCP_FLAGS(walker->key.f.tcp_flags),
        };
    }
}

/* Like finish_walkers(), but also compares each packet with what the stock
 * path makes of a copy. */
static __attribute__((noinline)) void
finish_and_verify(struct walk *w, struct walker *walker, bool ipv6)
{
    struct dp_packet *original = dp_packet_clone(walker->packet);
    struct fastpath_outcome_copy copies[FASTPATH_MAX_CHORES];
    struct fastpath_outcome outcome = {
        .packet = walker->packet,
        .copies = copies,
        .witnesses = walker_witnesses(w, walker),
        .n_cts = w->stateful ? walker->tracking->total.n_cts : 0,
    };
    bool touches = w->stateful && walker->tracking->total.n_touches;
    struct walkers one = { .n = 1, .at = { walker } };
    struct conn_tcp_segment segment;

    if (!(w->had_rss & walker_bit(w, walker))) {
        spillway_packet_forget_rss(original);
    }
    if (touches) {
        segment = read_segment(&walker->frame, ipv6);
    }
    for (size_t i = 0; i < w->n_copies; i++) {
        const struct chore_copy *chore = &w->fp->chores->copies[i];

        if (chore->walker == walker
            && chore->spec->type != OVS_ACTION_ATTR_SAMPLE) {
            copies[outcome.n_copies++] = (struct fastpath_outcome_copy) {
                fastpath_copy_make(chore), chore->spec->tail };
        }
    }

    if (w->express[ipv6].applies) {
        express_finish(w, &one, w->express[ipv6].train, ipv6, true);
        prepare_for_exits(w, &one, ipv6, false);
    } else {
        finish_walkers(w, &one, ipv6, w->stateful);
    }
    describe_walk(walker, &outcome);
    if (!fastpath_verify(w->fp, original, &w->entry->context, &outcome)
        && touches) {
        fastpath_move_windows(&w->tracker, walker->tracking, &segment, NULL);
    }

    dp_packet_delete(original);
    for (size_t i = 0; i < outcome.n_copies; i++) {
        dp_packet_delete(copies[i].packet);
    }
}

static inline ALWAYS_INLINE void
finish_family(struct walk *w, bool ipv6, bool stateful)
{
    const struct express *express = &w->express[ipv6];
    struct walkers *family = &w->families[ipv6];

    if (!family->n) {
        return;
    } else if (OVS_UNLIKELY(w->fp->mode == FASTPATH_VERIFY)) {
        FOR_EACH_WALKER (walker, family) {
            if (!stateful
                || settle(w, walker, ipv6, walker_witnesses(w, walker))) {
                finish_and_verify(w, walker, ipv6);
            }
        }
        return;
    } else if (!stateful && express->applies) {
        if (express->train) {
            express_finish(w, family, express->train, ipv6, false);
        } else {
            express_finish(w, family, NULL, ipv6, false);
        }
        prepare_for_exits(w, family, ipv6, false);
        return;
    }

    if (stateful && w->tracker.has_touches) {
        bool all_hit = true;

        FOR_EACH_WALKER (walker, family) {
            all_hit &= settle(w, walker, ipv6, NULL);
        }
        if (OVS_UNLIKELY(!all_hit)) {
            fastpath_forget_misses(w);
        }
    }
    if (family->n) {
        finish_walkers(w, family, ipv6, stateful);
    }
}

#endif /* fastpath/finish.h */
