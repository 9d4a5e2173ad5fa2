/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The actions that run on a copy of a packet.  fastpath/chores.h has the
 * rules. */

#include <config.h>
#include "fastpath/chores.h"

#include <rte_mbuf.h>

#include "fastpath/handoff.h"
#include "netlink.h"
#include "ovs/batch.h"

/* Returns true if 'list' cannot change what the original packet meets, as a ct
 * action or a recirculation could. */
static bool
is_harmless(const struct nlattr *list)
{
    const struct nlattr *a;
    unsigned int left;

    NL_NESTED_FOR_EACH_UNSAFE (a, left, list) {
        switch (nl_attr_type(a)) {
        case OVS_ACTION_ATTR_METER:
        case OVS_ACTION_ATTR_OUTPUT:
        case OVS_ACTION_ATTR_USERSPACE:
            break;

        default:
            return false;
        }
    }
    return nl_attr_get_size(list) > 0;
}

/* Returns true if 'a' is a step of this kind, given that it is not last. */
bool
fastpath_action_is_copy(const struct nlattr *a)
{
    int type = nl_attr_type(a);

    if (type == OVS_ACTION_ATTR_SAMPLE) {
        const struct nlattr *list
            = nl_attr_find_nested(a, OVS_SAMPLE_ATTR_ACTIONS);

        return (list && is_harmless(list)
                && nl_attr_find_nested(a, OVS_SAMPLE_ATTR_PROBABILITY));
    }
    return (type == OVS_ACTION_ATTR_OUTPUT || type == OVS_ACTION_ATTR_LB_OUTPUT
            || type == OVS_ACTION_ATTR_USERSPACE);
}

/* If 'tail' starts with such a step, fills in '*spec' but for its tail, and
 * returns that, which the caller must free.  Otherwise returns null. */
struct fastpath_tail *
fastpath_copy_compile(const struct fastpath_tail *tail,
                      struct fastpath_copy *spec)
{
    const struct nlattr *a = tail->actions;
    size_t size = NLA_ALIGN(a->nla_len);

    if (size >= tail->size || !fastpath_action_is_copy(a)) {
        return NULL;
    }

    spec->type = nl_attr_type(a);
    if (spec->type == OVS_ACTION_ATTR_SAMPLE) {
        spec->odds = nl_attr_get_u32(
            nl_attr_find_nested(a, OVS_SAMPLE_ATTR_PROBABILITY));
        a = nl_attr_find_nested(a, OVS_SAMPLE_ATTR_ACTIONS);
        size = nl_attr_get_size(a);
        a = nl_attr_get(a);
    }
    return fastpath_tail_create(&tail->context, a, size);
}

static bool
is_only_sent(const struct fastpath_copy *spec)
{
    return (spec->type == OVS_ACTION_ATTR_OUTPUT
            || spec->type == OVS_ACTION_ATTR_LB_OUTPUT);
}

/* Returns a copy of 'packet' in another mbuf of its pool, with only what
 * sending reads, or null.  Stock's would take a malloc() and then an mbuf. */
static inline ALWAYS_INLINE struct dp_packet *
copy_to_mbuf(const struct dp_packet *packet)
{
    uint32_t size = dp_packet_size(packet);
    struct dp_packet *copy;
    struct rte_mbuf *mbuf;

    if (packet->source != DPBUF_DPDK || spillway_packet_wants_offload(packet)
        || !(mbuf = rte_pktmbuf_alloc(packet->mbuf.pool))) {
        return NULL;
    } else if (OVS_UNLIKELY(rte_pktmbuf_tailroom(mbuf) < size)) {
        rte_pktmbuf_free(mbuf);
        return NULL;
    }

    copy = CONTAINER_OF(mbuf, struct dp_packet, mbuf);
    dp_packet_set_size(copy, size);
    memcpy(rte_pktmbuf_mtod(mbuf, void *), dp_packet_data(packet), size);
    dp_packet_reset_cutlen(copy);
    copy->packet_type = htonl(PT_ETH);
    if (dp_packet_rss_valid(packet)) {
        dp_packet_set_rss_hash(copy, packet->mbuf.hash.rss);
    }
    return copy;
}

static inline ALWAYS_INLINE struct dp_packet *
make_copy(const struct walk *w, const struct chore_copy *chore)
{
    const struct fastpath_context *context = &chore->spec->tail->context;
    struct fastpath_frame frame = chore->walker->frame;
    struct dp_packet *packet = chore->walker->packet;
    struct dp_packet *copy = NULL;
    bool ipv6 = frame.ipv6, cloned;

    if (w->fp->need_rss || chore->spec->type != OVS_ACTION_ATTR_OUTPUT) {
        walker_set_rss(chore->walker, ipv6);
    }
    if (is_only_sent(chore->spec)) {
        copy = copy_to_mbuf(packet);
    }
    cloned = !copy;
    if (cloned) {
        copy = dp_packet_clone_with_headroom(packet,
                                             dp_packet_headroom(packet));
    }

    frame.l3 = ((uint8_t *) dp_packet_data(copy)
                + (frame.tagged ? VLAN_ETH_HEADER_LEN : ETH_HEADER_LEN));
    if (chore->translated) {
        fastpath_rewrite_tuple(copy, &frame, &chore->key, ipv6);
    }
    fastpath_rewrite(copy, &frame, &chore->key.f, ipv6);
    copy->md.skb_priority = context->skb_priority;
    if (cloned) {
        fastpath_mark_parsed(copy, &frame, &chore->key.f, ipv6);
        fastpath_set_metadata(&copy->md, context, &chore->fields, 0,
                              chore->dp_hash);
    }
    return copy;
}

/* Returns the packet that 'chore' stands for.  The original must still be as
 * it arrived. */
struct dp_packet *
fastpath_copy_make(const struct walk *w, const struct chore_copy *chore)
{
    return make_copy(w, chore);
}

static void
send_batch(struct walk *w, struct dp_packet_batch *batch,
           const struct fastpath_copy *spec)
{
    struct fastpath *fp = w->fp;

    if (dp_packet_batch_is_empty(batch)) {
        return;
    } else if (is_only_sent(spec)) {
        /* Earlier packets of the same flows may be waiting for that port. */
        fastpath_exits_send_to(fp, w->exits, (struct fastpath_exit_spec) {
            spec->type, nl_attr_get_u32(spec->tail->actions) });
    } else {
        spillway_counter_add(&fp->stats.handoffs, batch->count);
        spillway_counter_add(&fp->stats.tails[spec->type], batch->count);
    }

    fastpath_execute_tail(fp, batch, spec->tail);
    if (spec->type == OVS_ACTION_ATTR_SAMPLE) {
        spillway_copy_executed(batch, spec->tail->actions);
    }
    spillway_batch_destroy(batch);
    dp_packet_batch_init(batch);
}

/* Returns true if each of 'walkers' has just one copy, in order, and all go
 * one way, as under a mirror.  Then none can overtake another. */
bool
fastpath_copies_are_alike(const struct walk *w, const struct walkers *walkers)
{
    const struct chore_copy *copies = w->fp->chores->copies;
    bool alike = w->n_copies == walkers->n;

    for (size_t i = 0; alike && i < walkers->n; i++) {
        alike = (copies[i].walker == walkers->at[i]
                 && copies[i].spec->tail == copies[0].spec->tail);
    }
    return alike;
}

/* Makes and sends the copies of 'walkers'. */
void
fastpath_copies_send(struct walk *w, const struct walkers *walkers)
{
    uint32_t bits = walkers_bits(w, walkers);
    const struct fastpath_copy *spec = NULL;
    struct dp_packet_batch batch;

    dp_packet_batch_init(&batch);
    for (size_t i = 0; i < w->n_copies; i++) {
        const struct chore_copy *chore = &w->fp->chores->copies[i];
        struct dp_packet *copy;

        if (!(bits & walker_bit(w, chore->walker))) {
            continue;
        }

        /* A device takes a batch to have one source.  Stock runs a sample's
         * actions a packet at a time. */
        copy = make_copy(w, chore);
        if (batch.count
            && (chore->spec->tail != spec->tail || !is_only_sent(spec)
                || chore->spec->type != spec->type
                || copy->source != batch.packets[0]->source
                || batch.count == FASTPATH_BURST)) {
            send_batch(w, &batch, spec);
        }
        spec = chore->spec;
        batch.packets[batch.count++] = copy;
    }
    send_batch(w, &batch, spec);
}
