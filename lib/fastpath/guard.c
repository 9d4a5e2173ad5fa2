/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/guard.h"

#include "flow.h"

BUILD_ASSERT_DECL(sizeof(struct pkt_metadata) % sizeof(uint64_t) == 0);

/* Gives 'flow' the conntrack and tunnel fields that 'packet' has in a pass
 * with 'context'. */
void
fastpath_guard_copy_fields(struct flow *flow, struct dp_packet *packet,
                           const struct fastpath_context *context)
{
    struct flow parsed;

    if (!(context->flags & (FASTPATH_TRACKED | FASTPATH_TUNNELED))) {
        return;
    }

    flow_extract(packet, &parsed);
    flow->tunnel = parsed.tunnel;
    if (context->flags & FASTPATH_TRACKED) {
        flow->ct_state = parsed.ct_state;
        flow->ct_zone = parsed.ct_zone;
        flow->ct_mark = parsed.ct_mark;
        flow->ct_label = parsed.ct_label;
        flow->ct_nw_proto = parsed.ct_nw_proto;
        flow->ct_nw_src = parsed.ct_nw_src;
        flow->ct_nw_dst = parsed.ct_nw_dst;
        flow->ct_ipv6_src = parsed.ct_ipv6_src;
        flow->ct_ipv6_dst = parsed.ct_ipv6_dst;
        flow->ct_tp_src = parsed.ct_tp_src;
        flow->ct_tp_dst = parsed.ct_tp_dst;
    }
}

/* Each of these three adds to 'mask', and returns false if no mask on 'md'
 * means what 'masks' does. */

static bool
mask_tuple(struct pkt_metadata *mask, const struct flow *masks,
           const struct pkt_metadata *md, bool ipv6)
{
    uint8_t *proto_mask;
    uint8_t proto;

    if (ipv6) {
        mask->ct_orig_tuple.ipv6.ipv6_src = masks->ct_ipv6_src;
        mask->ct_orig_tuple.ipv6.ipv6_dst = masks->ct_ipv6_dst;
        mask->ct_orig_tuple.ipv6.src_port = masks->ct_tp_src;
        mask->ct_orig_tuple.ipv6.dst_port = masks->ct_tp_dst;
        proto_mask = &mask->ct_orig_tuple.ipv6.ipv6_proto;
        proto = md->ct_orig_tuple.ipv6.ipv6_proto;
    } else {
        mask->ct_orig_tuple.ipv4.ipv4_src = masks->ct_nw_src;
        mask->ct_orig_tuple.ipv4.ipv4_dst = masks->ct_nw_dst;
        mask->ct_orig_tuple.ipv4.src_port = masks->ct_tp_src;
        mask->ct_orig_tuple.ipv4.dst_port = masks->ct_tp_dst;
        proto_mask = &mask->ct_orig_tuple.ipv4.ipv4_proto;
        proto = md->ct_orig_tuple.ipv4.ipv4_proto;
    }
    if (!masks->ct_nw_proto
        && is_all_zeros(&mask->ct_orig_tuple, sizeof mask->ct_orig_tuple)) {
        return true;
    }

    /* The parser ignores a tuple of the other family or without a protocol. */
    mask->ct_orig_tuple_ipv6 = true;
    *proto_mask = UINT8_MAX;
    return proto && md->ct_orig_tuple_ipv6 == ipv6;
}

static bool
mask_conntrack(struct pkt_metadata *mask, const struct flow *masks,
               const struct pkt_metadata *md, bool ipv6)
{
    mask->ct_state = masks->ct_state;
    mask->ct_zone = masks->ct_zone;
    mask->ct_mark = masks->ct_mark;
    mask->ct_label = masks->ct_label;
    return mask_tuple(mask, masks, md, ipv6);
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

/* Returns the guard of a megaflow that has 'masks', and that a packet with
 * 'md' has matched in 'context', or null if it needs none.  The caller must
 * free it.  Sets '*exact' to false if the guard may hold for packets that do
 * not match the megaflow. */
struct fastpath_guard *
fastpath_guard_create(const struct flow *masks, const struct pkt_metadata *md,
                      const struct fastpath_context *context, bool *exact)
{
    struct fastpath_guard *guard = NULL;
    struct pkt_metadata mask;
    size_t n = 0;

    *exact = true;
    if (!(context->flags & (FASTPATH_TRACKED | FASTPATH_TUNNELED))) {
        return NULL;
    }

    memset(&mask, 0, sizeof mask);
    if (context->flags & FASTPATH_TRACKED) {
        *exact &= mask_conntrack(&mask, masks, md, context->ipv6);
    }
    if (context->flags & FASTPATH_TUNNELED) {
        *exact &= mask_tunnel(&mask.tunnel, &masks->tunnel, &md->tunnel);
    }

    for (size_t ofs = 0; ofs < sizeof mask; ofs += sizeof(uint64_t)) {
        struct fastpath_guard_word word = { .offset = ofs };

        memcpy(&word.mask, (const char *) &mask + ofs, sizeof word.mask);
        if (word.mask) {
            memcpy(&word.value, (const char *) md + ofs, sizeof word.value);
            word.value &= word.mask;
            guard = xrealloc(guard, sizeof *guard + (n + 1) * sizeof word);
            guard->words[n++] = word;
            guard->n_words = n;
        }
    }
    return guard;
}
