/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_LEARN_H
#define OVS_INSIDE_LEARN_H 1

/* Lets the latest packet decide what is learned, in whatever order the
 * revalidators come to the megaflows.  A learned rule's time of modification
 * is that of its last packet.  Only Open vSwitch's
 * ofproto/ofproto-dpif-xlate-cache.c includes this. */

#include "ovs/learn-hooks.h"

/* Makes one step of comparing, learning and dating.  It is taken before
 * 'ofproto_mutex'. */
static struct ovs_mutex spillway_learn_mutex = OVS_MUTEX_INITIALIZER;

/* Returns when the rule that is now in the place of 'rule', which may be that
 * one, was modified.  Returns LLONG_MIN if there is none. */
static long long int
spillway_learned_at(const struct rule *rule)
{
    struct rule *present = rule_from_cls_rule(classifier_find_rule_exactly(
        &rule->ofproto->tables[rule->table_id].cls, &rule->cr,
        OVS_VERSION_MAX));
    long long int when = LLONG_MIN;

    if (present) {
        ovs_mutex_lock(&present->mutex);
        when = present->modified;
        ovs_mutex_unlock(&present->mutex);
    }
    return when;
}

enum ofperr
spillway_learn(struct ofproto_flow_mod *ofm, bool keep_ref, unsigned int limit,
               bool *below_limit, const struct dpif_flow_stats *stats)
{
    enum ofperr error = 0;

    /* Only a revalidator learns from packets of the past. */
    if (!keep_ref || !stats || !stats->used || !ofm->temp_rule) {
        return ofproto_flow_mod_learn(ofm, keep_ref, limit, below_limit);
    }

    ovs_mutex_lock(&spillway_learn_mutex);
    if (spillway_learned_at(ofm->temp_rule) <= stats->used) {
        error = ofproto_flow_mod_learn(ofm, true, limit, below_limit);
        if (!error && ofm->temp_rule) {
            ovs_mutex_lock(&ofm->temp_rule->mutex);
            ofm->temp_rule->modified = stats->used;
            ovs_mutex_unlock(&ofm->temp_rule->mutex);
        }
    } else if (below_limit) {
        *below_limit = true;
    }
    ovs_mutex_unlock(&spillway_learn_mutex);
    return error;
}

#endif /* ovs/inside-learn.h */
