/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Has a counter go up where stock would lose a packet in silence. */

#include <config.h>

#include "coverage.h"
#include "netlink.h"
#include "odp-netlink.h"
#include "openvswitch/ofpbuf.h"
#include "ovs/spillway-hooks.h"

COVERAGE_DEFINE(datapath_drop_kernel_refused);

/* Counts 'n' packets that a kernel port could not send. */
void
spillway_count_unsent(size_t n)
{
    COVERAGE_ADD(datapath_drop_kernel_refused, n);
}

/* Returns true if 'a' may send a packet or a copy anywhere, or counts its
 * drop. */
static bool
action_accounts(const struct nlattr *a)
{
    const struct nlattr *b;
    size_t left;

    switch (nl_attr_type(a)) {
    case OVS_ACTION_ATTR_CLONE:
        NL_NESTED_FOR_EACH_UNSAFE (b, left, a) {
            if (action_accounts(b)) {
                return true;
            }
        }
        return false;

    case OVS_ACTION_ATTR_CHECK_PKT_LEN:
    case OVS_ACTION_ATTR_DROP:
    case OVS_ACTION_ATTR_LB_OUTPUT:
    case OVS_ACTION_ATTR_OUTPUT:
    case OVS_ACTION_ATTR_RECIRC:
    case OVS_ACTION_ATTR_TUNNEL_POP:
    case OVS_ACTION_ATTR_USERSPACE:
        return true;

    default:
        return false;
    }
}

/* Appends the 'size' bytes of 'actions' to 'out', with a drop action wherever
 * a packet would reach their end and have been sent nowhere. */
void
spillway_put_with_drops(struct ofpbuf *out, const struct nlattr *actions,
                        size_t size)
{
    const struct nlattr *a, *b;
    size_t left, b_left;

    NL_ATTR_FOR_EACH_UNSAFE (a, left, actions, size) {
        if (nl_attr_type(a) == OVS_ACTION_ATTR_CHECK_PKT_LEN
            && left == NLA_ALIGN(a->nla_len)) {
            size_t outer = nl_msg_start_nested(out, nl_attr_type(a));

            NL_NESTED_FOR_EACH_UNSAFE (b, b_left, a) {
                if (nl_attr_type(b) == OVS_CHECK_PKT_LEN_ATTR_PKT_LEN) {
                    ofpbuf_put(out, b, NLA_ALIGN(b->nla_len));
                } else {
                    size_t inner = nl_msg_start_nested(out, nl_attr_type(b));

                    spillway_put_with_drops(out, nl_attr_get(b),
                                            nl_attr_get_size(b));
                    nl_msg_end_nested(out, inner);
                }
            }
            nl_msg_end_nested(out, outer);
            return;
        } else if (action_accounts(a)) {
            ofpbuf_put(out, a, left);
            return;
        }
        ofpbuf_put(out, a, NLA_ALIGN(a->nla_len));
    }
    nl_msg_put_u32(out, OVS_ACTION_ATTR_DROP, XLATE_OK);
}
