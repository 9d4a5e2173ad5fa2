/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/copy.h"

#include <rte_mbuf.h>
#include <rte_memcpy.h>

#include "coverage.h"
#include "fastpath/batch/exit.h"
#include "fastpath/batch/handoff.h"
#include "netlink.h"
#include "ovs/batch.h"

COVERAGE_DEFINE(datapath_copy_metered);

static bool
is_only_sent(const struct fastpath_copy *spec)
{
    return (spec->type == OVS_ACTION_ATTR_OUTPUT
            || spec->type == OVS_ACTION_ATTR_LB_OUTPUT);
}

/* Gives 'copy', which has the bytes of the original, the headers that 'side'
 * noted.  Returns its frame. */
static inline ALWAYS_INLINE struct fastpath_frame
rewrite_copy(struct dp_packet *copy, const struct side_copy *side)
{
    struct fastpath_frame frame = side->ctx->frame;

    frame.l3 = (fastpath_packet_data(copy)
                + (frame.tagged ? VLAN_ETH_HEADER_LEN : ETH_HEADER_LEN));
    if (side->translated) {
        fastpath_rewrite_tuple(copy, &frame, &side->key, frame.ipv6);
    }
    fastpath_rewrite(copy, &frame, &side->key.f, frame.ipv6);
    return frame;
}

/* Returns the packet that 'side' stands for.  The original must still be as
 * it arrived. */
struct dp_packet *
fastpath_copy_make(const struct side_copy *side)
{
    struct dp_packet *packet = side->ctx->packet, *copy;
    bool ipv6 = side->ctx->frame.ipv6;
    struct fastpath_frame frame;

    ctx_set_rss(side->ctx, ipv6);
    copy = dp_packet_clone_with_headroom(packet, dp_packet_headroom(packet));
    frame = rewrite_copy(copy, side);
    fastpath_mark_parsed(copy, &frame, &side->key.f, ipv6);
    fastpath_set_metadata(&copy->md, &side->spec->tail->context,
                          &side->fields, NULL, 0, side->dp_hash);
    return copy;
}

/* Like fastpath_copy_make() for the 'n' in 'sides', which are only to be
 * sent, or returns false.  This copies straight into mbufs of the originals'
 * pool, where stock takes a malloc() and then an mbuf. */
static bool
copy_to_mbufs(const struct pipeline *p, const struct side_copy *const sides[],
              size_t n, struct dp_packet *copies[])
{
    const struct dp_packet *first = sides[0]->ctx->packet;
    const struct fastpath_copy *spec = sides[0]->spec;
    bool rss = p->fp->need_rss || spec->type == OVS_ACTION_ATTR_LB_OUTPUT;
    struct rte_mbuf *mbufs[FASTPATH_BURST];
    uint32_t largest = 0;

    for (size_t i = 0; i < n; i++) {
        largest = MAX(largest, sides[i]->ctx->frame.untagged_size);
    }
    if (p->has_offloads || first->source != DPBUF_DPDK
        || (RTE_PKTMBUF_HEADROOM + VLAN_HEADER_LEN + largest
            > rte_pktmbuf_data_room_size(first->mbuf.pool))
        || rte_pktmbuf_alloc_bulk(first->mbuf.pool, mbufs, n)) {
        return false;
    }

    for (size_t i = 0; i < n; i++) {
        const struct dp_packet *packet = sides[i]->ctx->packet;
        struct dp_packet *copy = CONTAINER_OF(mbufs[i], struct dp_packet,
                                              mbuf);

        rte_memcpy(fastpath_packet_data(copy), fastpath_packet_data(packet),
                   dp_packet_size(packet));
        dp_packet_set_size(copy, dp_packet_size(packet));
        dp_packet_reset_cutlen(copy);
        dp_packet_reset_offload(copy);
        copy->packet_type = htonl(PT_ETH);
        copy->md.skb_priority = spec->tail->context.skb_priority;
        if (rss) {
            ctx_set_rss(sides[i]->ctx, sides[i]->ctx->frame.ipv6);
            dp_packet_set_rss_hash(copy, packet->mbuf.hash.rss);
        }
        copies[i] = copy;
    }
    for (size_t i = 0; i < n; i++) {
        rewrite_copy(copies[i], sides[i]);
    }
    return true;
}

/* Makes and sends the 'n' copies in 'sides', which have one tail. */
static void
send_copies(struct pipeline *p, const struct side_copy *const sides[],
            size_t n)
{
    const struct fastpath_copy *spec = sides[0]->spec;
    const struct fastpath_tail *tail = spec->tail;
    struct fastpath *fp = p->fp;
    struct dp_packet_batch batch;

    dp_packet_batch_init(&batch);
    batch.count = n;
    if (!is_only_sent(spec) || !copy_to_mbufs(p, sides, n, batch.packets)) {
        for (size_t i = 0; i < n; i++) {
            batch.packets[i] = fastpath_copy_make(sides[i]);
        }
    }

    if (is_only_sent(spec)) {
        /* Earlier packets of the same flows may be waiting for that port. */
        fastpath_exits_send_to(fp, p->exits, (struct fastpath_exit_spec) {
            spec->type, nl_attr_get_u32(tail->actions) });
    } else {
        spillway_counter_add(&fp->stats.handoffs, n);
        spillway_counter_add(&fp->stats.tails[spec->type], n);
    }
    fastpath_execute(fp, &batch, &tail->context, tail->actions, tail->size);
    if (spec->type == OVS_ACTION_ATTR_SAMPLE) {
        spillway_copy_executed(&batch, tail->actions);
    }
    spillway_batch_destroy(&batch);
}

/* Returns true if each of 'list' has just one copy, in order, and all go
 * one way, as under a mirror.  Then none can overtake another. */
bool
fastpath_copies_are_alike(const struct pipeline *p,
                          const struct packet_list *list)
{
    const struct side_copy *copies = p->fp->sides->copies;
    bool alike = p->n_copies == list->n;

    for (size_t i = 0; alike && i < list->n; i++) {
        alike = (copies[i].ctx == list->at[i]
                 && copies[i].spec->tail == copies[0].spec->tail);
    }
    return alike;
}

/* Makes and sends the copies of 'list'. */
void
fastpath_copies_send(struct pipeline *p, const struct packet_list *list)
{
    const struct side_copy *run[FASTPATH_BURST];
    uint32_t bits = list_bits(p, list);
    size_t n = 0;

    for (size_t i = 0; i < p->n_copies; i++) {
        const struct side_copy *side = &p->fp->sides->copies[i];

        if (!(bits & ctx_bit(p, side->ctx))) {
            continue;
        }

        /* Stock runs a sample's actions a packet at a time. */
        if (n && (n == FASTPATH_BURST || !is_only_sent(side->spec)
                  || side->spec->type != run[0]->spec->type
                  || side->spec->tail != run[0]->spec->tail)) {
            send_copies(p, run, n);
            n = 0;
        }
        run[n++] = side;
    }
    if (n) {
        send_copies(p, run, n);
    }
}

/* Call this when a sample's 'actions' have run on a 'batch' of one copy.  The
 * meter of a log stands first among them, and what it drops is no loss. */
void
spillway_copy_executed(const struct dp_packet_batch *batch,
                       const struct nlattr *actions)
{
    if (dp_packet_batch_is_empty(batch)
        && nl_attr_type(actions) == OVS_ACTION_ATTR_METER) {
        COVERAGE_INC(datapath_copy_metered);
    }
}
