/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_CLONE_H
#define OVS_INSIDE_CLONE_H 1

/* Keeps what is done to a copy of a packet from the original.  Only Open
 * vSwitch's ofproto/ofproto-dpif-xlate.c includes this.
 *
 * Stock translates a clone, or the far side of a patch port, in line unless it
 * sees an action there that it cannot undo.  It does not look beyond a
 * resubmit or a group, which is where OVN has them all.  So the datapath
 * actions are examined afterwards, and put in a clone action if need be.
 *
 * Translation often cannot tell that nothing will follow.  The clone actions
 * that are added here therefore carry a mark, and those that turn out to be
 * last are dissolved at the end.  The actions are then exactly stock's. */

#include "ovs/inside-losses.h"

#define SPILLWAY_ADDED_CLONE (OVS_ACTION_ATTR_CLONE | NLA_F_NESTED)

/* The original packet, as it was before a copy's actions. */
struct spillway_original {
    size_t offset;              /* Of those, in the datapath actions. */
    struct flow base_flow;
    bool conntracked;
    bool was_mpls;
};

/* Returns true if no commit can undo what 'actions' do to a packet.  The
 * userspace datapath gives a copy to each action that has actions inside. */
static bool
spillway_actions_are_lasting(const struct nlattr *actions, size_t size)
{
    const struct nlattr *a;
    size_t left;

    NL_ATTR_FOR_EACH (a, left, actions, size) {
        switch (nl_attr_type(a)) {
        case OVS_ACTION_ATTR_ADD_MPLS:
        case OVS_ACTION_ATTR_CT:
        case OVS_ACTION_ATTR_CT_CLEAR:
        case OVS_ACTION_ATTR_DROP:
        case OVS_ACTION_ATTR_METER:
        case OVS_ACTION_ATTR_POP_ETH:
        case OVS_ACTION_ATTR_POP_NSH:
        case OVS_ACTION_ATTR_PUSH_ETH:
        case OVS_ACTION_ATTR_PUSH_NSH:
            return true;
        }
    }
    return false;
}

/* Call this before translating a copy's actions in line, and pass the result
 * to spillway_copy_end() after.  It is on the heap because clones nest. */
static struct spillway_original *
spillway_copy_begin(struct xlate_ctx *ctx, bool is_last_action)
{
    struct spillway_original *original;

    if (is_last_action || !spillway_is_userspace(ctx)) {
        return NULL;
    }

    /* Other pending changes can be committed again for the original. */
    if (ctx->pending_encap || ctx->pending_decap) {
        xlate_commit_actions(ctx);
    }
    original = xmalloc(sizeof *original);
    original->offset = ctx->odp_actions->size;
    original->base_flow = ctx->base_flow;
    original->conntracked = ctx->conntracked;
    original->was_mpls = ctx->was_mpls;
    return original;
}

static void
spillway_copy_end(struct xlate_ctx *ctx, struct spillway_original *original)
{
    struct ofpbuf *actions = ctx->odp_actions;
    size_t size = (original && actions->size > original->offset
                   ? actions->size - original->offset : 0);

    if (size && !nl_attr_oversized(size)
        && spillway_actions_are_lasting(
            ofpbuf_at(actions, original->offset, size), size)) {
        struct nlattr *clone;

        ofpbuf_put_uninit(actions, NLA_HDRLEN);
        clone = ofpbuf_at_assert(actions, original->offset, NLA_HDRLEN);
        memmove(clone + 1, clone, size);
        clone->nla_type = SPILLWAY_ADDED_CLONE;
        clone->nla_len = NLA_HDRLEN + size;

        ctx->base_flow = original->base_flow;
        ctx->conntracked = original->conntracked;
        ctx->was_mpls = original->was_mpls;
    }
    free(original);
}

static size_t spillway_dissolve_clones(struct nlattr *, size_t size);

/* Does spillway_dissolve_clones() to each branch in the 'size' bytes of a
 * check_pkt_len action's 'attrs', and returns their new size. */
static size_t
spillway_dissolve_in_branches(struct nlattr *attrs, size_t size)
{
    struct nlattr *from = attrs, *to = attrs;

    while (nl_attr_is_valid(from, size)) {
        size_t length = NLA_ALIGN(from->nla_len);

        memmove(to, from, length);
        if (nl_attr_type(to) != OVS_CHECK_PKT_LEN_ATTR_PKT_LEN) {
            to->nla_len = NLA_HDRLEN + spillway_dissolve_clones(
                to + 1, nl_attr_get_size(to));
        }
        to = nl_attr_next(to);
        from += length / sizeof *from;
        size -= length;
    }
    return (to - attrs) * sizeof *to;
}

/* Replaces each marked clone action that nothing follows in the 'size' bytes
 * of 'actions' by its contents, and returns their new size. */
static size_t
spillway_dissolve_clones(struct nlattr *actions, size_t size)
{
    struct nlattr *a, *last = NULL;
    size_t left, before, inside;

    NL_ATTR_FOR_EACH (a, left, actions, size) {
        last = a;
    }
    if (!last || left) {
        return size;
    }

    before = size - NLA_ALIGN(last->nla_len);
    inside = nl_attr_get_size(last);
    if (nl_attr_type(last) == OVS_ACTION_ATTR_CLONE) {
        inside = spillway_dissolve_clones(last + 1, inside);
    } else if (nl_attr_type(last) == OVS_ACTION_ATTR_CHECK_PKT_LEN) {
        inside = spillway_dissolve_in_branches(last + 1, inside);
    } else {
        return size;
    }

    if (last->nla_type == SPILLWAY_ADDED_CLONE) {
        memmove(last, last + 1, inside);
        return before + inside;
    }
    last->nla_len = NLA_HDRLEN + inside;
    return before + last->nla_len;
}

/* Call this when translation has added its last action.  Beyond 64 kB, the
 * lengths of nested actions may have wrapped. */
static void
spillway_copies_finish(const struct xlate_ctx *ctx)
{
    struct ofpbuf *actions = ctx->odp_actions;

    if (!ctx->error && actions->size <= UINT16_MAX) {
        actions->size = spillway_dissolve_clones(actions->data, actions->size);
    }
}

#endif /* ovs/inside-clone.h */
