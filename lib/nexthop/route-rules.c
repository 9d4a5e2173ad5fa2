/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/route-rules.h"

#include <stdlib.h>

#include "nexthop/digest.h"
#include "nexthop/ovn.h"
#include "openvswitch/ofp-actions.h"
#include "ovs/nexthop-hooks.h"
#include "ovs/rules.h"

/* A table that reads more bits of the numbers is taken to depend on them. */
#define MAX_TRIED_BITS 6

/* Returns true if 'actions' only set fields, and then resubmit. */
static bool
sets_next_hop(const struct rule_actions *actions)
{
    const struct ofpact *end = ofpact_end(actions->ofpacts,
                                          actions->ofpacts_len);
    const struct ofpact *a = actions->ofpacts;

    while (a < end && a->type == OFPACT_SET_FIELD) {
        a = ofpact_next(a);
    }
    return a < end && a->type == OFPACT_RESUBMIT && ofpact_next(a) == end;
}

/* Finds the rule of 'found->bucket', which sets a register and resubmits. */
static bool
find_rule(struct ofproto_dpif *ofproto, ovs_version_t version,
          struct flow *flow, struct flow_wildcards *wc,
          struct route_rule *found)
{
    const struct ofpact *first = found->bucket->ofpacts;
    const struct ofpact_set_field *sf = ofpact_get_SET_FIELD(first);
    const struct ofpact_resubmit *to = ofpact_get_RESUBMIT(ofpact_next(first));
    uint32_t regs[FLOW_N_REGS];

    if (!spillway_resubmit_is_plain(to)) {
        return false;
    }

    memcpy(regs, flow->regs, sizeof regs);
    mf_set_flow_value_masked(sf->field, sf->value, ofpact_set_field_mask(sf),
                             flow);
    found->rule = spillway_rule_lookup(ofproto, version, to->table_id, flow,
                                       wc);
    memcpy(flow->regs, regs, sizeof regs);

    found->digest.u64.lo = (uint32_t) found->bucket->weight << 8
                           | to->table_id;
    OVS_PREFETCH(rule_get_actions(&found->rule->up));
    return true;
}

static int
compare_rules(const void *a_, const void *b_)
{
    const struct route_rule *a = a_, *b = b_;
    uint64_t x = a->digest.u64.lo, y = b->digest.u64.lo;

    if (x == y) {
        x = a->bucket->bucket_id;
        y = b->bucket->bucket_id;
    }
    return (x > y) - (x < y);
}

/* Stores in 'rules' the one that each of the 'n' 'buckets' of OVN's 'group'
 * leads 'flow' to, in an order that does not depend on the route.  Adds them
 * to '*digest', and what they match on to 'wc'.  RCU protects the rules.
 * Returns false if any is not like OVN's. */
bool
route_rules_find(struct group_dpif *group,
                 struct ofputil_bucket *const buckets[], size_t n,
                 uint64_t version, struct flow *flow,
                 struct flow_wildcards *wc, struct route_rule rules[],
                 ovs_u128 *digest)
{
    struct ofproto_dpif *ofproto = CONTAINER_OF(group->up.ofproto,
                                                struct ofproto_dpif, up);
    ovs_u128 sum = { .u32 = { n } };

    for (size_t i = 0; i < n; i++) {
        rules[i].bucket = buckets[i];
        if (!find_rule(ofproto, version, flow, wc, &rules[i])) {
            return false;
        }
    }

    /* This is a loop of its own so that the actions have time to arrive. */
    for (struct route_rule *r = rules; r < &rules[n]; r++) {
        const struct rule_actions *actions = rule_get_actions(&r->rule->up);
        uint64_t of_bucket = r->digest.u64.lo;

        if (!sets_next_hop(actions)) {
            return false;
        }
        r->digest = digest_of_actions(actions->ofpacts, actions->ofpacts_len);
        r->digest.u64.lo ^= of_bucket;
        sum.u64.lo += r->digest.u64.lo;
        sum.u64.hi += r->digest.u64.hi * (2 * of_bucket + 1);
    }
    qsort(rules, n, sizeof *rules, compare_rules);
    digest_add(digest, &sum, sizeof sum);
    return true;
}

/* Returns true if 'flow' finds the same rule in 'table_id' whatever the 'held'
 * bits of the numbers are.  Adds what those lookups depend on to 'wc'. */
static bool
table_ignores(struct ofproto_dpif *ofproto, ovs_version_t version,
              uint8_t table_id, struct flow *flow, struct flow_wildcards *wc,
              uint32_t held)
{
    const struct rule_dpif *rule = spillway_rule_lookup(ofproto, version,
                                                        table_id, flow, wc);
    uint32_t value = flow->regs[OVN_NUMBERS_REG], tried = 0, bits;
    bool same = true;

    /* With another value, a lookup may read more bits. */
    while (same && (bits = wc->masks.regs[OVN_NUMBERS_REG] & held) != tried) {
        same = count_1bits(bits) <= MAX_TRIED_BITS;
        for (uint32_t flip = bits; same && flip; flip = (flip - 1) & bits) {
            flow->regs[OVN_NUMBERS_REG] = value ^ flip;
            same = rule == spillway_rule_lookup(ofproto, version, table_id,
                                                flow, wc);
        }
        tried = bits;
    }
    flow->regs[OVN_NUMBERS_REG] = value;
    return same;
}

/* Call this after nexthop_ovn_watch_numbers(), before 'to' is followed.
 *
 * OVN's routers and switches use the same tables, and a switch keeps flags in
 * the bits that have a router's numbers.  So the classifier reads those bits
 * for the sake of rules that cannot match.  This tells that case apart. */
void
route_rules_watch_lookup(struct spillway_probe *probe,
                         struct ofproto_dpif *ofproto, uint64_t version,
                         struct flow *flow, struct flow_wildcards *wc,
                         const struct ofpact_resubmit *to)
{
    struct spillway_numbers *numbers = &probe->numbers;

    numbers->are_ignored = (numbers->n_actions > OVN_N_BUCKET_ACTIONS
                            && numbers->held && !*numbers->are_read
                            && spillway_resubmit_is_plain(to)
                            && table_ignores(ofproto, version, to->table_id,
                                             flow, wc, numbers->held));
}
