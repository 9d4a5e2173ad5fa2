/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/action.h"

#include "conntrack/info.h"
#include "netlink.h"
#include "ovs/conntrack-versions.h"

/* Each of these two takes an action that was all zeros, and null for none. */

void
conn_action_set_marks(struct conn_action *action, const void *mark_and_mask,
                      const void *label_and_mask)
{
    if (mark_and_mask) {
        memcpy(&action->mark, mark_and_mask, 2 * sizeof action->mark);
    }
    if (label_and_mask) {
        action->sets_label = true;
        memcpy(&action->label, label_and_mask, 2 * sizeof action->label);
    }
}

void
conn_action_set_nat(struct conn_action *action,
                    const struct nat_action_info_t *nat)
{
    struct conn_nat_range *range = &action->range;

    if (nat) {
        action->nat = true;
        range->trait = (nat->nat_action & NAT_ACTION_SRC ? CONN_SNAT
                        : nat->nat_action & NAT_ACTION_DST ? CONN_DNAT : 0);
        range->min_addr = nat->min_addr;
        range->max_addr = nat->max_addr;
        range->has_address = !is_all_zeros(&nat->min_addr,
                                           sizeof nat->min_addr);
        range->has_ports = nat->nat_action & (NAT_ACTION_SRC_PORT
                                              | NAT_ACTION_DST_PORT);
        range->min_port = nat->min_port;
        range->max_port = MAX(nat->min_port, nat->max_port);
        range->is_random = SPILLWAY_NAT_HAS_FLAG(nat, NAT_RANGE_RANDOM);
        range->is_persistent = SPILLWAY_NAT_HAS_FLAG(nat, NAT_PERSISTENT);
    }
}

static void
parse_address(const struct nlattr *a, union ct_addr *address)
{
    if (a) {
        memcpy(address, nl_attr_get(a),
               MIN(nl_attr_get_size(a), sizeof *address));
    }
}

static void
parse_nat(const struct nlattr *a, struct conn_action *action)
{
    const struct nlattr *min = nl_attr_find_nested(a, OVS_NAT_ATTR_IP_MIN);
    const struct nlattr *max = nl_attr_find_nested(a, OVS_NAT_ATTR_IP_MAX);
    struct nat_action_info_t nat;

    memset(&nat, 0, sizeof nat);
    nat.nat_action = (nl_attr_find_nested(a, OVS_NAT_ATTR_SRC) ? NAT_ACTION_SRC
                      : nl_attr_find_nested(a, OVS_NAT_ATTR_DST)
                      ? NAT_ACTION_DST : 0);
    parse_address(min, &nat.min_addr);
    parse_address(max ? max : min, &nat.max_addr);

    min = nl_attr_find_nested(a, OVS_NAT_ATTR_PROTO_MIN);
    max = nl_attr_find_nested(a, OVS_NAT_ATTR_PROTO_MAX);
    nat.min_port = min ? nl_attr_get_u16(min) : 0;
    nat.max_port = max ? nl_attr_get_u16(max) : 0;
    nat.nat_action |= min || max ? nat.nat_action << 1 : 0;
    BUILD_ASSERT(NAT_ACTION_SRC_PORT == NAT_ACTION_SRC << 1
                 && NAT_ACTION_DST_PORT == NAT_ACTION_DST << 1);

    if (nl_attr_find_nested(a, OVS_NAT_ATTR_PROTO_RANDOM)) {
        SPILLWAY_NAT_SET_FLAG(&nat, NAT_RANGE_RANDOM);
    }
    if (nl_attr_find_nested(a, OVS_NAT_ATTR_PERSISTENT)) {
        SPILLWAY_NAT_SET_FLAG(&nat, NAT_PERSISTENT);
    }
    conn_action_set_nat(action, &nat);
}

/* Reads datapath action 'a' into '*action', which must be all zeros, as
 * dpif-netdev would.  Returns false if that would warn of it. */
bool
conn_action_parse(const struct nlattr *a, struct conn_action *action)
{
    const struct nlattr *b;
    unsigned int left;

    NL_NESTED_FOR_EACH_UNSAFE (b, left, a) {
        switch (nl_attr_type(b)) {
        case OVS_CT_ATTR_FORCE_COMMIT:
            action->force = true;
            /* fall through */
        case OVS_CT_ATTR_COMMIT:
            action->commit = true;
            break;

        case OVS_CT_ATTR_ZONE:
            action->zone = nl_attr_get_u16(b);
            break;

        case OVS_CT_ATTR_MARK:
            conn_action_set_marks(action, nl_attr_get(b), NULL);
            break;

        case OVS_CT_ATTR_LABELS:
            conn_action_set_marks(action, NULL, nl_attr_get(b));
            break;

        case OVS_CT_ATTR_HELPER:
            action->helper = conn_helper_from_name(nl_attr_get_string(b));
            break;

        case OVS_CT_ATTR_NAT:
            parse_nat(b, action);
            break;

        case OVS_CT_ATTR_TIMEOUT:
            if (!str_to_uint(nl_attr_get_string(b), 10, &action->policy)) {
                return false;
            }
            break;

        case OVS_CT_ATTR_EVENTMASK:
            break;

        default:
            return false;
        }
    }
    return action->commit || !action->range.trait;
}
