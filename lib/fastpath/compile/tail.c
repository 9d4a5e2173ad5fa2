/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/tail.h"

#include "netlink.h"
#include "ovs/spillway-hooks.h"

/* Returns true if 'list' cannot change what the original packet meets, as a ct
 * action or a recirculation could. */
static bool
is_harmless(const struct nlattr *list)
{
    const struct nlattr *a;
    unsigned int left;

    NL_NESTED_FOR_EACH_UNSAFE (a, left, list) {
        switch (nl_attr_type(a)) {
        case OVS_ACTION_ATTR_METER:
        case OVS_ACTION_ATTR_OUTPUT:
        case OVS_ACTION_ATTR_USERSPACE:
            break;

        default:
            return false;
        }
    }
    return nl_attr_get_size(list) > 0;
}

/* Returns true if 'a' runs on a copy, given that it is not last. */
bool
fastpath_action_is_copy(const struct nlattr *a)
{
    int type = nl_attr_type(a);

    if (type == OVS_ACTION_ATTR_SAMPLE) {
        const struct nlattr *list
            = nl_attr_find_nested(a, OVS_SAMPLE_ATTR_ACTIONS);

        return (list && is_harmless(list)
                && nl_attr_find_nested(a, OVS_SAMPLE_ATTR_PROBABILITY));
    }
    return (type == OVS_ACTION_ATTR_OUTPUT || type == OVS_ACTION_ATTR_LB_OUTPUT
            || type == OVS_ACTION_ATTR_USERSPACE);
}

/* If 'tail' starts with such a step, fills in '*spec' but for its tail, and
 * returns that, which the caller must free.  Otherwise returns null. */
struct fastpath_tail *
fastpath_copy_compile(const struct fastpath_tail *tail,
                      struct fastpath_copy *spec)
{
    const struct nlattr *a = tail->actions;
    size_t size = NLA_ALIGN(a->nla_len);

    if (size >= tail->size || !fastpath_action_is_copy(a)) {
        return NULL;
    }

    spec->type = nl_attr_type(a);
    if (spec->type == OVS_ACTION_ATTR_SAMPLE) {
        spec->odds = nl_attr_get_u32(
            nl_attr_find_nested(a, OVS_SAMPLE_ATTR_PROBABILITY));
        a = nl_attr_find_nested(a, OVS_SAMPLE_ATTR_ACTIONS);
        size = nl_attr_get_size(a);
        a = nl_attr_get(a);
    }
    return fastpath_tail_create(&tail->context, a, size);
}

/* Returns true if the 'len' bytes of 'actions' only tag and send. */
static bool
only_sends(const struct nlattr *actions, size_t len)
{
    const struct nlattr *a;
    unsigned int left;

    NL_ATTR_FOR_EACH_UNSAFE (a, left, actions, len) {
        int type = nl_attr_type(a);

        if (type == OVS_ACTION_ATTR_SET
            || type == OVS_ACTION_ATTR_SET_MASKED) {
            type = nl_attr_type(nl_attr_get(a));
            if (type != OVS_KEY_ATTR_PRIORITY
                && type != OVS_KEY_ATTR_SKB_MARK) {
                return false;
            }
        } else if (type != OVS_ACTION_ATTR_PUSH_VLAN
                   && type != OVS_ACTION_ATTR_OUTPUT
                   && type != OVS_ACTION_ATTR_LB_OUTPUT) {
            return false;
        }
    }
    return len > 0;
}

/* Returns true if fastpath/batch/tunnel.h can stand in for 'tail'. */
bool
fastpath_tail_is_tunnel(const struct fastpath_tail *tail)
{
    const struct nlattr *a = tail->actions;
    size_t rest = tail->size - NLA_ALIGN(a->nla_len);

    if (nl_attr_type(a) == OVS_ACTION_ATTR_TUNNEL_PUSH) {
        const struct ovs_action_push_tnl *push = nl_attr_get(a);

        return ((push->tnl_type == OVS_VPORT_TYPE_GENEVE
                 || push->tnl_type == OVS_VPORT_TYPE_VXLAN)
                && only_sends(nl_attr_next(a), rest));
    }
    return nl_attr_type(a) == OVS_ACTION_ATTR_TUNNEL_POP && !rest;
}

/* Returns the FASTPATH_EXIT_* for such a 'tail'.  The outer header has the
 * inner one's ECN bits, so a connection can have several exits.  It keeps its
 * order if only one of them is ever held back. */
uint16_t
fastpath_tunnel_traits(const struct fastpath_tail *tail)
{
    const struct ovs_action_push_tnl *push = nl_attr_get(tail->actions);
    const uint8_t *l3;
    uint8_t tos;

    if (nl_attr_type(tail->actions) == OVS_ACTION_ATTR_TUNNEL_POP) {
        return 0;
    }
    l3 = (const uint8_t *) push->header + ETH_HEADER_LEN;
    tos = IP_VER(l3[0]) == 6 ? l3[0] << 4 | l3[1] >> 4 : l3[1];
    return (FASTPATH_EXIT_PARSED | FASTPATH_EXIT_RSS
            | (tos ? FASTPATH_EXIT_URGENT : 0));
}
