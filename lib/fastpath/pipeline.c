/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The steps that a batch goes through, in order.
 *
 * Each step is a short loop that does one thing for all the packets, and
 * prefetches for the next.  Until finish(), they work on a packet's key and
 * leave the packet alone.  So it can miss at any earlier point, and the stock
 * path finds it as it arrived.  Only steps/conntrack.c has more to say.
 *
 * A batch is "stateful" if some megaflow of its input port has conntrack, NAT,
 * a meter or a copy, or if it resumes after stock's conntrack.  The steps have
 * a shorter loop for other batches, which makes the benchmark's bond 9%
 * faster.
 *
 * Like the steps, this file is compiled once for each variant of the CPU. */

#include <config.h>
#include "fastpath/pipeline.h"

#include "fastpath/batch/copy.h"
#include "fastpath/batch/miss.h"
#include "fastpath/batch/order.h"
#include "fastpath/steps/steps.h"
#include "fastpath/upcall-queue.h"
#include "fastpath/verify.h"

/* Returns the first family from 'list' on that has packets, or null.  The
 * steps then take that one. */
static inline struct packet_list *
next_family(struct pipeline *p, struct packet_list *list)
{
    list += list == p->families && !list->n;
    p->ipv6 = list != p->families;
    return list < &p->families[2] && list->n ? list : NULL;
}

#define FOR_EACH_FAMILY(LIST, P)                                        \
    for (struct packet_list *(LIST) = next_family(P, (P)->families);    \
         LIST; (LIST) = next_family(P, (LIST) + 1))

/* Takes 'list', whose first nodes have been guessed, through a pass for each
 * that stock would make. */
static void
take_passes(struct pipeline *p, const struct packet_list *list, int max_passes)
{
    struct pass_lists lists[2], *from, *to = lists;

    to->lookup.n = to->select.n = to->stopped.n = 0;
    VARIANT(apply_nodes)(p, list, 0, to);
    for (int pass = 1; ; pass++) {
        while (to->stopped.n) {
            if (pipeline_needs(p, FASTPATH_NEEDS_SIDE_ACTIONS)) {
                VARIANT(side_actions)(p, to);
            }
            if (to->stopped.n) {
                VARIANT(conntrack)(p, to);
            }
        }
        if (!(to->lookup.n | to->select.n) || pass >= max_passes) {
            break;
        }

        from = to;
        to = &lists[pass % 2];
        to->lookup.n = to->select.n = to->stopped.n = 0;
        if (from->lookup.n) {
            VARIANT(hash)(p, &from->lookup);
            VARIANT(lookup_next)(p, &from->lookup);
            VARIANT(apply_nodes)(p, &from->lookup, pass, to);
        }
        if (from->select.n) {
            VARIANT(hash)(p, &from->select);
            VARIANT(apply_buckets)(p, &from->select, pass, to);
        }
    }
    FOR_EACH_CTX (ctx, &to->lookup) {
        fastpath_miss(p, ctx, FASTPATH_MISS_TOO_DEEP);
    }
    FOR_EACH_CTX (ctx, &to->select) {
        fastpath_miss(p, ctx, FASTPATH_MISS_TOO_DEEP);
    }
}

/* Finds out what is to become of each packet in 'list'. */
static void
walk(struct pipeline *p, struct packet_list *list)
{
    int max_passes = FASTPATH_MAX_PASSES - p->entry->context.depth;
    const struct fastpath_stage *stage = p->entry->stages[p->ipv6];
    bool has_shortcuts = p->stateful && stage->hint.slot;
    bool guesses_first = !has_shortcuts || stage->has_many_zones;
    struct packet_list unknown;

    if (guesses_first) {
        VARIANT(lookup_first)(p, list);
    }
    if (has_shortcuts) {
        VARIANT(shortcut)(p, list, &unknown);
        list = &unknown;
        if (!list->n) {
            return;
        } else if (!guesses_first) {
            VARIANT(lookup_first)(p, list);
        }
    }

    if (p->stateful || max_passes < 2 || !VARIANT(route_check)(p, list)) {
        p->routes[p->ipv6].took_passes = true;
        take_passes(p, list, max_passes);
        if (p->tracker && !(p->entry->context.flags & FASTPATH_TRACKED)) {
            VARIANT(record)(p, list);
        }
    }
}

/* Does it, for packets that can no longer miss. */
static void
finish(struct pipeline *p, struct packet_list *list)
{
    if (p->routes[p->ipv6].applies) {
        VARIANT(route)(p, list);
    } else {
        if (p->routes[p->ipv6].took_passes) {
            VARIANT(count)(p, list);
        }
        if (p->n_copies) {
            fastpath_copies_send(p, list);
        }
        VARIANT(rewrite)(p, list);
    }
    if (p->fp->need_rss || p->exits->traits || p->has_offloads) {
        VARIANT(metadata)(p, list);
    }
}

/* Has stock repeat each packet, between it and the next. */
static void
finish_and_verify(struct pipeline *p, const struct packet_list *list)
{
    FOR_EACH_CTX (ctx, list) {
        struct packet_list one = { .n = 1, .at = { ctx } };

        fastpath_verify(p, &one, finish);
    }
}

/* Adds the packets of 'p' to its exits, or marks them as misses or put off. */
void
VARIANT(pipeline)(struct pipeline *p)
{
    bool may_have_upcalls = (!upcall_queue_is_empty(p->fp->upcalls)
                             && !p->entry->context.recirc_id);

    VARIANT(parse)(p);
    if (OVS_UNLIKELY(p->unparsed)) {
        fastpath_keep_behind_unparsed(p);
        fastpath_forget_misses(p);
    }
    FOR_EACH_FAMILY (list, p) {
        if (OVS_UNLIKELY(may_have_upcalls)) {
            upcall_queue_keep_order(p, list);
        }
        if (list->n) {
            walk(p, list);
        }
    }

    FOR_EACH_FAMILY (list, p) {
        if (p->routes[p->ipv6].took_passes
            && (p->changed || pipeline_needs(p, FASTPATH_NEEDS_ORDER))) {
            fastpath_keep_connections_together(p, list);
        }
    }
    if (OVS_UNLIKELY(p->misses | p->put_off)) {
        if (p->misses) {
            fastpath_keep_order(p);
        }
        fastpath_forget_misses(p);
    }

    FOR_EACH_FAMILY (list, p) {
        if (OVS_UNLIKELY(p->fp->verifies)) {
            finish_and_verify(p, list);
        } else {
            finish(p, list);
        }
    }

    if (p->tracker) {
        VARIANT(count_shortcuts)(p);
    }
    if (OVS_UNLIKELY(p->n_charges && (p->misses | p->put_off))) {
        VARIANT(refund)(p);
    }
}
