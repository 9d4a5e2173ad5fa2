/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_RULES_H
#define OVS_RULES_H 1

/* Access to OpenFlow rules and classifiers. */

#include "classifier.h"
#include "ofproto/ofproto-dpif.h"
#include "openvswitch/ofp-actions.h"
#include "ovs-features.h"

/* Returns how many rules have 'group' in their actions.  That may be changing,
 * so it is only a hint. */
static inline size_t
spillway_group_n_rules(const struct group_dpif *group)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    return group->up.rules.collection.n;
}

static inline const struct cls_rule *
spillway_classifier_lookup(const struct classifier *cls, struct flow *flow)
{
#if OVS_HAS_CONJ_FLOWS
    return classifier_lookup(cls, OVS_VERSION_MAX, flow, NULL, NULL);
#else
    return classifier_lookup(cls, OVS_VERSION_MAX, flow, NULL);
#endif
}

/* Returns true if spillway_rule_lookup() finds the rule that 'to' would. */
static inline bool
spillway_resubmit_is_plain(const struct ofpact_resubmit *to)
{
    return (to->in_port == OFPP_IN_PORT && !to->with_ct_orig
            && to->table_id != UINT8_MAX);
}

/* Returns the rule that a resubmit to 'table_id' finds, and counts nothing. */
static inline struct rule_dpif *
spillway_rule_lookup(struct ofproto_dpif *ofproto, ovs_version_t version,
                     uint8_t table_id, struct flow *flow,
                     struct flow_wildcards *wc)
{
    ofp_port_t in_port = flow->in_port.ofp_port;

#if OVS_HAS_CONJ_FLOWS
    return rule_dpif_lookup_from_table(ofproto, version, flow, wc, NULL,
                                       &table_id, in_port, false, false, NULL,
                                       NULL);
#else
    return rule_dpif_lookup_from_table(ofproto, version, flow, wc, NULL,
                                       &table_id, in_port, false, false, NULL);
#endif
}

#endif /* ovs/rules.h */
