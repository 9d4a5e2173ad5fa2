/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_XLATE_H
#define OVS_INSIDE_XLATE_H 1

/* Accessors for what is private to Open vSwitch's
 * ofproto/ofproto-dpif-xlate.c.  Only code within that file includes this. */

#include "ovs-features.h"
#include "ovs/nexthop-hooks.h"

/* A translation that goes on from where another is, and has no effects. */
struct spillway_xlate_copy {
    struct xlate_ctx ctx;
    struct xlate_in xin;
    struct xlate_out xout;
    struct ofpbuf odp_actions;
    uint64_t stub[1024 / 8];
};

/* Makes 'copy' go on from 'from', and add the fields that it reads to 'wc'.
 *
 * This must replace each member through which a translation writes or frees.
 * patches/reviewed lists the structs, so "make check-hooks" fails if they gain
 * one. */
static void
spillway_xlate_copy_init(struct spillway_xlate_copy *copy,
                         const struct xlate_ctx *from,
                         struct flow_wildcards *wc)
{
    struct xlate_ctx *ctx = &copy->ctx;
    struct xlate_in *xin = &copy->xin;

    *xin = *from->xin;
    xin->packet = NULL;
    xin->allow_side_effects = false;
    xin->resubmit_stats = NULL;
    xin->xcache = NULL;
    xin->survey = NULL;
    xin->trace = NULL;

    copy->xout = (struct xlate_out) {
        .recircs = RECIRC_REFS_EMPTY_INITIALIZER,
    };
    ofpbuf_use_stub(&copy->odp_actions, copy->stub, sizeof copy->stub);

    *ctx = *from;
    ctx->xin = xin;
    ctx->xout = &copy->xout;
    ctx->wc = wc;
    ctx->odp_actions = &copy->odp_actions;
    ctx->probe = NULL;
    ctx->pending_encap = false;
    ctx->encap_data = NULL;
#if OVS_HAS_CONJ_FLOWS
    ctx->conj_flows = NULL;
#endif
    ofpbuf_init(&ctx->frozen_actions, 0);
    ofpbuf_init(&ctx->action_set, 0);
    ofpbuf_init(&ctx->stack, 0);
    if (from->stack.size) {
        ofpbuf_put(&ctx->stack, from->stack.data, from->stack.size);
    }
}

static void
spillway_xlate_copy_destroy(struct spillway_xlate_copy *copy)
{
    ofpbuf_uninit(&copy->ctx.stack);
    ofpbuf_uninit(&copy->ctx.action_set);
    ofpbuf_uninit(&copy->ctx.frozen_actions);
    ofpbuf_delete(copy->ctx.encap_data);
    ofpbuf_uninit(&copy->odp_actions);
    xlate_out_uninit(&copy->xout);
}

/* Call this before 'xcfg' takes effect. */
void
spillway_list_links(const struct xlate_cfg *xcfg)
{
    struct spillway_link_spec *specs = xcalloc(hmap_count(&xcfg->xports),
                                               sizeof *specs);
    const struct xport *xport;
    size_t n = 0;

    HMAP_FOR_EACH (xport, hmap_node, &xcfg->xports) {
        struct bond *bond = xport->xbundle ? xport->xbundle->bond : NULL;
        uint32_t recirc_id = 0, basis;

        if (xport->odp_port == ODPP_NONE || xport->is_tunnel
            || !strcmp(xport->xbridge->ofproto->up.type, "system")) {
            continue;
        } else if (bond) {
            bond_get_recirc_id_and_hash_basis(bond, &recirc_id, &basis);
        }
        specs[n++] = (struct spillway_link_spec) {
            .port = xport->odp_port,
            .netdev = xport->netdev,
            .may_enable = xport->may_enable,
            .bond = bond ? xport->xbundle->name : NULL,
            .hashes = recirc_id != 0,
        };
    }
    spillway_links_set(specs, n);
    free(specs);
}

#endif /* ovs/inside-xlate.h */
