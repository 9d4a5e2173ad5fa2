/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/guard.h"

#include "flow.h"

BUILD_ASSERT_DECL(sizeof(struct flow_tnl) % sizeof(uint64_t) == 0);

/* The stock parser ignores a tuple of the other family, or without a
 * protocol. */
static bool
has_tuple(const union conn_fields *ct, bool ipv6)
{
    return (ct->tuple_ipv6 == ipv6
            && (ipv6 ? ct->tuple.ipv6.ipv6_proto : ct->tuple.ipv4.ipv4_proto));
}

static void
copy_conntrack(struct flow *flow, const union conn_fields *ct,
               bool ipv6)
{
    flow->ct_state = ct->state;
    flow->ct_zone = ct->zone;
    flow->ct_mark = ct->mark;
    flow->ct_label = ct->label;
    if (!has_tuple(ct, ipv6)) {
        return;
    } else if (ipv6) {
        flow->ct_nw_proto = ct->tuple.ipv6.ipv6_proto;
        flow->ct_ipv6_src = ct->tuple.ipv6.ipv6_src;
        flow->ct_ipv6_dst = ct->tuple.ipv6.ipv6_dst;
        flow->ct_tp_src = ct->tuple.ipv6.src_port;
        flow->ct_tp_dst = ct->tuple.ipv6.dst_port;
    } else {
        flow->ct_nw_proto = ct->tuple.ipv4.ipv4_proto;
        flow->ct_nw_src = ct->tuple.ipv4.ipv4_src;
        flow->ct_nw_dst = ct->tuple.ipv4.ipv4_dst;
        flow->ct_tp_src = ct->tuple.ipv4.src_port;
        flow->ct_tp_dst = ct->tuple.ipv4.dst_port;
    }
}

/* Gives 'flow', which has none, the conntrack and tunnel fields of a packet
 * that has 'md' in a pass with 'context'. */
void
fastpath_guard_copy_fields(struct flow *flow, struct fastpath_metadata md,
                           const struct fastpath_context *context)
{
    if (context->flags & FASTPATH_TRACKED) {
        copy_conntrack(flow, md.ct, context->ipv6);
    }
    if (context->flags & FASTPATH_TUNNELED) {
        struct flow parsed;

        flow_extract(md.packet, &parsed);
        flow->tunnel = parsed.tunnel;
    }
}

/* Each of these three adds to 'mask', and returns false if no mask on the
 * packet's fields means what 'masks' does. */

static bool
mask_tuple(union conn_fields *mask, const struct flow *masks,
           const union conn_fields *ct, bool ipv6)
{
    uint8_t *proto_mask;

    if (ipv6) {
        mask->tuple.ipv6.ipv6_src = masks->ct_ipv6_src;
        mask->tuple.ipv6.ipv6_dst = masks->ct_ipv6_dst;
        mask->tuple.ipv6.src_port = masks->ct_tp_src;
        mask->tuple.ipv6.dst_port = masks->ct_tp_dst;
        proto_mask = &mask->tuple.ipv6.ipv6_proto;
    } else {
        mask->tuple.ipv4.ipv4_src = masks->ct_nw_src;
        mask->tuple.ipv4.ipv4_dst = masks->ct_nw_dst;
        mask->tuple.ipv4.src_port = masks->ct_tp_src;
        mask->tuple.ipv4.dst_port = masks->ct_tp_dst;
        proto_mask = &mask->tuple.ipv4.ipv4_proto;
    }
    if (!masks->ct_nw_proto
        && is_all_zeros(&mask->tuple, sizeof mask->tuple)) {
        return true;
    }

    mask->tuple_ipv6 = true;
    *proto_mask = UINT8_MAX;
    return has_tuple(ct, ipv6);
}

static bool
mask_conntrack(union conn_fields *mask, const struct flow *masks,
               const union conn_fields *ct, bool ipv6)
{
    mask->state = masks->ct_state;
    mask->zone = masks->ct_zone;
    mask->mark = masks->ct_mark;
    mask->label = masks->ct_label;
    return mask_tuple(mask, masks, ct, ipv6);
}

static bool
mask_tunnel(struct flow_tnl *mask, const struct flow_tnl *masks,
            const struct flow_tnl *tunnel)
{
    memcpy(mask, masks, offsetof(struct flow_tnl, metadata));

    /* These two say how much of the options the parser reads. */
    mask->flags |= FLOW_TNL_F_UDPIF;
    mask->metadata.present.map = UINT64_MAX;
    if (!(tunnel->flags & FLOW_TNL_F_UDPIF)) {
        return !tunnel->metadata.present.map;
    }
    memcpy(&mask->metadata.opts, &masks->metadata.opts,
           ROUND_UP(tunnel->metadata.present.len, sizeof(uint64_t)));
    return true;
}

static struct fastpath_guard *
append_word(struct fastpath_guard *guard, const struct fastpath_guard_word *w)
{
    guard = xrealloc(guard, fastpath_guard_size(guard) + sizeof *w);
    guard->words[guard->n_words++] = *w;
    return guard;
}

/* Returns 'guard', which is only of a tunnel or is null, with 'w' as well. */
struct fastpath_guard *
fastpath_guard_add_word(struct fastpath_guard *guard,
                        const struct fastpath_guard_word *w)
{
    for (size_t i = 0; guard && i < guard->n_words; i++) {
        if (!memcmp(&guard->words[i], w, sizeof *w)) {
            return guard;
        }
    }
    return append_word(guard ? guard : xzalloc(sizeof *guard), w);
}

/* Returns the guard of a megaflow that has 'masks', and that a packet with
 * 'md' has matched in 'context', or null if that context has no guards.  The
 * caller must set its shape, and free it.  Sets '*exact' to false if the guard
 * may hold for packets that do not match the megaflow. */
struct fastpath_guard *
fastpath_guard_create(const struct flow *masks, struct fastpath_metadata md,
                      const struct fastpath_context *context, bool *exact)
{
    struct fastpath_guard *guard;
    struct {
        union conn_fields ct;
        struct flow_tnl tunnel;
    } mask;

    *exact = true;
    if (!(context->flags & FASTPATH_GUARDED)) {
        return NULL;
    }

    guard = xzalloc(sizeof *guard);
    memset(&mask, 0, sizeof mask);
    if (context->flags & FASTPATH_TRACKED) {
        *exact &= mask_conntrack(&mask.ct, masks, md.ct, context->ipv6);
        guard->mask = mask.ct.words[0];
        guard->value = md.ct->words[0] & guard->mask;
    }
    if (context->flags & FASTPATH_TUNNELED) {
        *exact &= mask_tunnel(&mask.tunnel, &masks->tunnel,
                              &md.packet->md.tunnel);
    }

    for (size_t ofs = sizeof guard->mask; ofs < sizeof mask;
         ofs += sizeof(uint64_t)) {
        bool is_ct = ofs < sizeof mask.ct;
        struct fastpath_guard_word word = {
            .offset = is_ct ? ofs : ofs - sizeof mask.ct,
            .mask = fastpath_load64((const char *) &mask + ofs),
        };

        if (word.mask) {
            word.value = fastpath_guard_read(
                &word, is_ct ? (const void *) md.ct : &md.packet->md.tunnel);
            guard->n_ct_words += is_ct;
            guard = append_word(guard, &word);
        }
    }
    return guard;
}

/* Returns a copy of 'guard' with no values, which the caller must free. */
struct fastpath_guard *
fastpath_guard_shape(const struct fastpath_guard *guard)
{
    struct fastpath_guard *shape = xmemdup(guard, fastpath_guard_size(guard));

    shape->shape = NULL;
    shape->value = 0;
    for (size_t i = 0; i < shape->n_words; i++) {
        shape->words[i].value = 0;
    }
    return shape;
}
