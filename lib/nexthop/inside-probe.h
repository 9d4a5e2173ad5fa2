/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_INSIDE_PROBE_H
#define NEXTHOP_INSIDE_PROBE_H 1

/* Finds out where a select group's bucket leads.  This needs what is private
 * to ofproto/ofproto-dpif-xlate.c.  Only nexthop/inside-map.h includes it.
 *
 * A "probe" is told of each action and output of a bucket's translation.  It
 * either follows a real one, or "looks ahead" with a copy of the context whose
 * results are thrown away.  That copy goes where the datapath would be needed:
 * through conntrack, into all buckets of a later group, and into a bond. */

#include "nexthop/summary.h"
#include "nexthop/survey.h"
#include "ovs/inside-xlate.h"
#include "ovs/nexthop-hooks.h"

/* A bridge that floods has one port that counts, and others that lead to the
 * host or to guests. */
static int
spillway_port_rank(const struct xport *xport)
{
    const char *type = netdev_get_type(xport->netdev);

    return (xport->ofp_port == OFPP_LOCAL || !strcmp(type, "tap") ? 0
            : strstr(type, "vhost") ? 1 : 2);
}

static void
spillway_probe_add_port(struct xlate_ctx *ctx, const struct xport *xport)
{
    struct spillway_probe *probe = ctx->probe;
    struct select_ports *ports = &probe->ports;
    struct eth_addr dl_dst = ctx->xin->flow.dl_dst;
    int rank = spillway_port_rank(xport);
    size_t i = 0;

    if (rank < probe->rank) {
        return;
    } else if (rank > probe->rank || !ports->n) {
        memset(ports, 0, sizeof *ports);
        probe->rank = rank;
        probe->dl_dst = (nexthop_ovn_is_unresolved(dl_dst)
                         || eth_addr_equals(dl_dst, probe->old_dl_dst)
                         ? eth_addr_zero : dl_dst);
    }

    while (i < ports->n
           && odp_to_u32(ports->at[i]) < odp_to_u32(xport->odp_port)) {
        i++;
    }
    if (i < ports->n && ports->at[i] == xport->odp_port) {
        return;
    } else if (ports->n == ARRAY_SIZE(ports->at)) {
        probe->unsure = true;
        return;
    }
    memmove(&ports->at[i + 1], &ports->at[i],
            (ports->n++ - i) * sizeof *ports->at);
    ports->at[i] = xport->odp_port;
}

/* A port that translation passes over for being down is still a way out.  The
 * bucket would otherwise seem to have none, and so to be live. */
static void
spillway_probe_add_if_down(struct xlate_ctx *ctx, ofp_port_t ofp_port)
{
    const struct xport *xport = get_ofp_port(ctx->xbridge, ofp_port);

    if (xport && !xport->may_enable && !xport->peer && !xport->is_tunnel) {
        spillway_probe_add_port(ctx, xport);
    }
}

static void
spillway_probe_watched_ports(struct xlate_ctx *ctx, const struct ofpact *a)
{
    if (a->type == OFPACT_BUNDLE) {
        const struct ofpact_bundle *bundle = ofpact_get_BUNDLE(a);

        for (size_t i = 0; i < bundle->n_members; i++) {
            spillway_probe_add_if_down(ctx, bundle->members[i]);
        }
    } else if (a->type == OFPACT_GROUP) {
        const struct ofputil_bucket *bucket;
        const struct group_dpif *group;

        group = group_dpif_lookup(ctx->xbridge->ofproto,
                                  ofpact_get_GROUP(a)->group_id,
                                  ctx->xin->tables_version, false);
        if (group) {
            LIST_FOR_EACH (bucket, list_node, &group->up.buckets) {
                spillway_probe_add_if_down(ctx, bucket->watch_port);
            }
        }
    }
}

/* The hooks.  Each returns true if the translation is to skip that step. */

bool
spillway_probe_output(struct xlate_ctx *ctx, const struct xport *xport,
                      bool check_stp)
{
    if (!xport || xport->peer || xport->is_tunnel) {
        return false;
    } else if (!check_output_prerequisites(ctx, xport, &ctx->xin->flow,
                                           check_stp)) {
        spillway_probe_add_if_down(ctx, xport->ofp_port);
        return true;
    }
    spillway_probe_add_port(ctx, xport);
    return ctx->probe->looks_ahead;
}

bool
spillway_probe_bond(struct xlate_ctx *ctx, const struct xbundle *xbundle)
{
    const struct xport *xport;

    LIST_FOR_EACH (xport, bundle_node, &xbundle->xports) {
        if (xport->peer || xport->is_tunnel) {
            return false;
        }
        spillway_probe_add_port(ctx, xport);
    }
    return ctx->probe->looks_ahead;
}

/* For what is no way out: a mirror, or a request for a tunnel's peer. */
bool
spillway_probe_sidetrack(struct xlate_ctx *ctx)
{
    ctx->probe->lost = true;
    return ctx->probe->looks_ahead;
}

/* Goes on as a reply on an open connection does, which every ACL lets pass. */
static void
spillway_probe_ct(struct xlate_ctx *ctx, const struct ofpact_conntrack *ct)
{
    struct flow_wildcards before = *ctx->wc;
    struct flow *flow = &ctx->xin->flow, saved = *flow;

    flow_clear_conntrack(flow);
    flow->ct_state = CS_TRACKED | CS_ESTABLISHED | CS_REPLY_DIR;
    flow->ct_zone = ct->zone_imm;
    if (ct->zone_src.field) {
        flow->ct_zone = mf_get_subfield(&ct->zone_src, &saved);
        mf_mask_field(ct->zone_src.field, &before);
    }
    ctx->conntracked = true;
    xlate_table_action(ctx, flow->in_port.ofp_port, ct->recirc_table, true,
                       true, false, false, do_xlate_actions);
    ctx->conntracked = false;
    *flow = saved;
    flow_clear_conntrack(flow);

    /* Those fields were not the packet's.  The type says which to clear. */
    ctx->wc->masks.dl_type = flow->dl_type;
    flow_clear_conntrack(&ctx->wc->masks);
    flow_wildcards_or(ctx->wc, ctx->wc, &before);
}

bool
spillway_probe_action(struct xlate_ctx *ctx, const struct ofpact *a)
{
    struct spillway_probe *probe = ctx->probe;

    if (probe->numbers.are_read) {
        nexthop_ovn_watch_numbers(probe, &ctx->xin->flow, ctx->wc, a);
    }
    if (probe->is_ovns) {
        nexthop_ovn_follow(probe, &ctx->xin->flow, a);
    }
    if (probe->numbers.are_read && a->type == OFPACT_RESUBMIT) {
        route_rules_watch_lookup(probe, ctx->xbridge->ofproto,
                                 ctx->xin->tables_version, &ctx->xin->flow,
                                 ctx->wc, ofpact_get_RESUBMIT(a));
    }
    spillway_probe_watched_ports(ctx, a);
    if (a->type == OFPACT_RESUBMIT && ofpact_get_RESUBMIT(a)->with_ct_orig
        && probe->looks_ahead && !ctx->xin->flow.ct_nw_proto) {
        /* Only the connection knows its original tuple. */
        probe->unsure = true;
        return true;
    } else if (a->type == OFPACT_CT && probe->looks_ahead) {
        if (spillway_action_redirects(a)) {
            probe->unsure = true;
        } else if (ofpact_get_CT(a)->recirc_table != NX_CT_RECIRC_NONE) {
            spillway_probe_ct(ctx, ofpact_get_CT(a));
        }
    }
    if (a->type == OFPACT_CT || a->type == OFPACT_CONTROLLER) {
        probe->lost = true;
        return probe->looks_ahead;
    }
    return (probe->looks_ahead
            && (a->type == OFPACT_LEARN || a->type == OFPACT_SAMPLE));
}

/* Looks down all buckets of 'group', which the probe has come to. */
static void
spillway_probe_group(struct xlate_ctx *ctx, struct group_dpif *group)
{
    struct ofputil_bucket *bucket;

    ctx->probe->unsure |= select_summary(group)->balances_load;
    LIST_FOR_EACH (bucket, list_node, &group->up.buckets) {
        if (!ctx->probe->unsure && ctx->resubmits++ < MAX_RESUBMITS
            && bucket_is_alive(ctx, group, bucket, 0)) {
            xlate_group_bucket(ctx, bucket, false);
        }
    }
}

/* Translates 'bucket' with 'probe'.  If 'query' is nonnull, it has the rules
 * of the bucket's route, and is told if they are not all that is its own. */
static void
spillway_probe_bucket(struct xlate_ctx *ctx, struct ofputil_bucket *bucket,
                      bool is_last_action, bool looks_ahead,
                      struct select_query *query, struct spillway_probe *probe)
{
    struct spillway_probe *outer = ctx->probe;

    *probe = (struct spillway_probe) {
        .bucket = bucket,
        .is_ovns = nexthop_ovn_owns_bucket(bucket),
        .looks_ahead = looks_ahead,
        .old_dl_dst = ctx->xin->flow.dl_dst,
        .numbers.are_read = query ? &query->reads_numbers : NULL,
    };
    ctx->probe = probe;
    xlate_group_bucket(ctx, bucket, is_last_action);
    ctx->probe = outer;
    if (query) {
        nexthop_ovn_watch_numbers(probe, &ctx->xin->flow, ctx->wc, NULL);

        /* The action set comes later, and has the route's number back. */
        query->reads_numbers |= ctx->action_set.size != 0;
    }
}

/* Returns the query of 'ctx' if that has the rules of one of OVN's routes. */
static struct select_query *
spillway_route_query(const struct xlate_ctx *ctx)
{
    struct spillway_survey *survey = ctx->xin->survey;

    return (survey && survey->query.is_open && survey->query.n_rules
            ? &survey->query : NULL);
}

/* Fills in 'probe' for 'bucket', and adds the fields that it depends on to
 * 'wc'.  Has no effect on 'from'. */
static void
spillway_look_ahead(const struct xlate_ctx *from,
                    struct ofputil_bucket *bucket, struct flow_wildcards *wc,
                    struct select_query *query, struct spillway_probe *probe)
{
    struct spillway_xlate_copy copy;
    struct xlate_ctx *ctx = &copy.ctx;

    spillway_xlate_copy_init(&copy, from, wc);
    spillway_probe_bucket(ctx, bucket, false, true, query, probe);
    probe->unsure |= ctx->error != XLATE_OK || ctx->resubmits >= MAX_RESUBMITS;
    spillway_xlate_copy_destroy(&copy);
}

/* Stands in for xlate_group_bucket(), to list the next hops of a group that is
 * not mapped.  Looking ahead is slow, so that is the last resort.  Also checks
 * a bucket of OVN's whose translation other routes may get. */
static void
spillway_xlate_bucket(struct xlate_ctx *ctx, struct group_dpif *group,
                      struct ofputil_bucket *bucket, bool is_last_action)
{
    struct select_query *query = spillway_route_query(ctx);
    struct spillway_probe *outer = ctx->probe, probe;

    if (query && !outer && !ctx->xin->survey->flow && group == query->group) {
        spillway_probe_bucket(ctx, bucket, is_last_action, false, query,
                              &probe);
        return;
    } else if ((outer && outer->looks_ahead)
               || !spillway_group_is_watched(group)
               || spillway_group_is_mapped(group)) {
        xlate_group_bucket(ctx, bucket, is_last_action);
        return;
    }

    spillway_probe_bucket(ctx, bucket, is_last_action, false, NULL, &probe);
    if (probe.lost && !ctx->error) {
        struct flow_wildcards unused;

        flow_wildcards_init_catchall(&unused);
        spillway_look_ahead(ctx, bucket, &unused, NULL, &probe);
    }
    spillway_hop_note(&probe, &ctx->xout->recircs);
}

#endif /* nexthop/inside-probe.h */
