/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_MEGAFLOWS_H
#define OVS_INSIDE_MEGAFLOWS_H 1

/* Access to the megaflows and classifiers that are private to Open vSwitch's
 * lib/dpif-netdev.c.  Only ovs/inside-dpif-netdev.h includes this. */

#include "ovs/megaflow-hooks.h"

BUILD_ASSERT_DECL(FLOW_DUMP_MAX_BATCH <= SPILLWAY_DUMP_BATCH);

/* Returns the PMDs of 'dp', which RCU protects. */
struct cmap *
dp_netdev_pmds(struct dp_netdev *dp)
{
    return &dp->poll_threads;
}

struct dpcls *
dp_netdev_classifier_create(odp_port_t in_port)
{
    struct dpcls *cls = xzalloc(sizeof *cls);

    dpcls_init(cls);
    cls->in_port = in_port;
    return cls;
}

/* 'cls' must be empty, and have no readers. */
void
dp_netdev_classifier_destroy(struct dpcls *cls)
{
    dpcls_destroy(cls);
    free(cls);
}

void
dp_netdev_classifier_insert(struct dpcls *cls, struct dpcls_rule *rule,
                            const struct netdev_flow_key *mask)
{
    dpcls_insert(cls, rule, mask);
}

void
dp_netdev_classifier_remove(struct dpcls *cls, struct dpcls_rule *rule)
{
    dpcls_remove(cls, rule);
}

/* Asks the classifier of 'pmd', and none of the caches before it. */
struct dp_netdev_flow *
dp_netdev_pmd_lookup(struct dp_netdev_pmd_thread *pmd, odp_port_t in_port,
                     const struct netdev_flow_key *key)
{
    struct dpcls *cls = dp_netdev_pmd_lookup_dpcls(pmd, in_port);
    struct dpcls_rule *rule = NULL;

    if (cls) {
        dpcls_lookup(cls, &key, &rule, 1, NULL);
    }
    return rule ? dp_netdev_flow_cast(rule) : NULL;
}

/* Gives 'pmd' a megaflow with the match and the actions of 'flow'. */
struct dp_netdev_flow *
dp_netdev_pmd_add_copy(struct dp_netdev_pmd_thread *pmd,
                       const struct dp_netdev_flow *flow, const ovs_u128 *ufid)
    OVS_REQUIRES(pmd->flow_mutex)
{
    const struct dp_netdev_actions *actions = dp_netdev_flow_get_actions(flow);
    struct match match = { .flow = flow->flow };

    miniflow_expand(&flow->cr.mask->mf, &match.wc.masks);
    match.wc.masks.in_port.odp_port = ODPP_NONE;
    return dp_netdev_flow_add(pmd, &match, ufid, actions->actions,
                              actions->size, flow->orig_in_port);
}

void
dp_netdev_pmd_remove(struct dp_netdev_pmd_thread *pmd,
                     struct dp_netdev_flow *flow)
    OVS_REQUIRES(pmd->flow_mutex)
{
    dp_netdev_pmd_remove_flow(pmd, flow);
}

/* The caller must hold the 'flow_mutex' of the PMD that has 'dst'. */
void
dp_netdev_flow_copy_actions(struct dp_netdev_flow *dst,
                            const struct dp_netdev_flow *src)
{
    const struct dp_netdev_actions *new = dp_netdev_flow_get_actions(src);
    struct dp_netdev_actions *old = dp_netdev_flow_get_actions(dst);

    ovsrcu_set(&dst->actions,
               dp_netdev_actions_create(new->actions, new->size));
    ovsrcu_postpone(dp_netdev_actions_free, old);
}

/* Runs the actions of 'flow' on 'packet', which it takes. */
void
dp_netdev_pmd_execute_flow(struct dp_netdev_pmd_thread *pmd,
                           struct dp_packet *packet,
                           const struct dp_netdev_flow *flow)
{
    const struct dp_netdev_actions *actions = dp_netdev_flow_get_actions(flow);
    struct dp_packet_batch batch;

    spillway_note_megaflow(flow);
    dp_packet_batch_init_packet(&batch, packet);
    dp_netdev_execute_actions(pmd, &batch, true, &flow->flow, actions->actions,
                              actions->size);
    spillway_batch_destroy(&batch);
}

#endif /* ovs/inside-megaflows.h */
