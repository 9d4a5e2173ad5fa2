/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/ending.h"

#include "netlink.h"
#include "odp-execute.h"
#include "odp-util.h"
#include "openvswitch/ofpbuf.h"
#include "ovs/batch.h"
#include "ovs/spillway-hooks.h"

/* Returns true if translation knows what a packet is like after 'a'. */
static bool
is_foreseeable(const struct nlattr *a, struct select_ending *ending)
{
    switch (nl_attr_type(a)) {
    case OVS_ACTION_ATTR_SET:
    case OVS_ACTION_ATTR_SET_MASKED:
        return nl_attr_type(nl_attr_get(a)) != OVS_KEY_ATTR_TUNNEL;

    case OVS_ACTION_ATTR_PUSH_VLAN:
    case OVS_ACTION_ATTR_POP_VLAN:
        ending->changes_tag = true;
        return true;

    case OVS_ACTION_ATTR_CT_CLEAR:
        ending->clears_ct = true;
        return true;

    case OVS_ACTION_ATTR_CLONE:
    case OVS_ACTION_ATTR_LB_OUTPUT:
    case OVS_ACTION_ATTR_METER:
    case OVS_ACTION_ATTR_OUTPUT:
    case OVS_ACTION_ATTR_SAMPLE:
    case OVS_ACTION_ATTR_USERSPACE:
        return true;

    default:
        return false;
    }
}

/* Does to the packet in 'batch' what 'a' would, short of sending it.  Returns
 * false if 'a' might drop it or turn it aside. */
static bool
rehearse(const struct nlattr *a, struct dp_packet_batch *batch)
{
    switch (nl_attr_type(a)) {
    case OVS_ACTION_ATTR_HASH:
    case OVS_ACTION_ATTR_POP_VLAN:
    case OVS_ACTION_ATTR_PUSH_VLAN:
    case OVS_ACTION_ATTR_SET:
    case OVS_ACTION_ATTR_SET_MASKED:
        odp_execute_actions(NULL, batch, false, a, NLA_ALIGN(a->nla_len),
                            NULL);
        return true;

    case OVS_ACTION_ATTR_CHECK_PKT_LEN:
        return dp_packet_size(batch->packets[0]) <= nl_attr_get_u16(
            nl_attr_find_nested(a, OVS_CHECK_PKT_LEN_ATTR_PKT_LEN));

    default:
        return nl_attr_type(a) != OVS_ACTION_ATTR_METER;
    }
}

/* Like select_ending_find(), but also takes 'packets', if nonnull, along. */
static bool
follow(const struct ofpbuf *actions, struct select_ending *ending,
       struct dp_packet_batch *packets)
{
    const char *start = actions->data, *end = ofpbuf_tail(actions);
    const struct nlattr *a = actions->data;

    memset(ending, 0, sizeof *ending);
    while ((const char *) a < end) {
        const struct nlattr *next = nl_attr_next(a);
        size_t ofs = (const char *) a - start;
        int type = nl_attr_type(a);

        if (packets && !rehearse(a, packets)) {
            return false;
        }

        if ((const char *) next < end) {
            if (type == OVS_ACTION_ATTR_HASH
                && nl_attr_type(next) == OVS_ACTION_ATTR_RECIRC) {
                ending->hash_ofs = ofs;
                ending->recirc_id = nl_attr_get_u32(next);
                return (const char *) nl_attr_next(next) == end;
            } else if (!is_foreseeable(a, ending)) {
                return false;
            }
            a = next;
            continue;
        }

        /* The last action may hold the rest, as its own last attribute. */
        if (type == OVS_ACTION_ATTR_CHECK_PKT_LEN) {
            a = nl_attr_find_nested(
                a, OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_LESS_EQUAL);
            if (!a || nl_attr_next(a) != next) {
                return false;
            }
        } else if (type != OVS_ACTION_ATTR_CLONE) {
            return false;
        }
        a = nl_attr_get(a);
    }
    return false;
}

/* If 'actions' have such an ending, and translation knows what packets are
 * like when they come to it, describes it and returns true. */
bool
select_ending_find(const struct ofpbuf *actions, struct select_ending *ending)
{
    return follow(actions, ending, NULL);
}

/* If 'packet' is sure to come to the ending of 'actions', stores the hash and
 * the size that it has there, and returns true. */
bool
select_ending_foresee(const struct ofpbuf *actions,
                      const struct dp_packet *packet, uint32_t *dp_hash,
                      uint64_t *size)
{
    struct dp_packet *copy = dp_packet_clone(packet);
    struct select_ending ending;
    struct dp_packet_batch batch;
    bool sure;

    dp_packet_batch_init_packet(&batch, copy);
    sure = follow(actions, &ending, &batch);
    *dp_hash = copy->md.dp_hash;
    *size = dp_packet_size(copy);
    dp_packet_delete(copy);
    spillway_batch_destroy(&batch);
    return sure;
}

/* Makes the recirculation that 'actions' end in the select action with 'id'.
 * The two are the same size. */
void
select_ending_replace(struct ofpbuf *actions, uint32_t id)
{
    actions->size -= NL_A_U32_SIZE;
    nl_msg_put_u32(actions, SPILLWAY_ACTION_SELECT, id);
}

static bool
is_for_controller(const struct nlattr *a)
{
    const struct nlattr *data;
    struct user_action_cookie cookie;

    data = nl_attr_find_nested(a, OVS_USERSPACE_ATTR_USERDATA);
    if (!data || nl_attr_get_size(data) != sizeof cookie) {
        return false;
    }
    memcpy(&cookie, nl_attr_get(data), sizeof cookie);
    return cookie.type == USER_ACTION_COOKIE_CONTROLLER;
}

static bool
can_be_bucket(const struct nlattr *list)
{
    return !list || select_actions_can_be_bucket(nl_attr_get(list),
                                                 nl_attr_get_size(list));
}

/* Returns false if 'actions' need a megaflow of their own.  Conntrack's
 * helpers read its match, and sFlow and IPFIX its actions. */
bool
select_actions_can_be_bucket(const struct nlattr *actions, size_t len)
{
    const struct nlattr *a;
    unsigned int left;
    bool can = true;

    NL_ATTR_FOR_EACH_UNSAFE (a, left, actions, len) {
        int type = nl_attr_type(a);

        if (type == OVS_ACTION_ATTR_CT) {
            can &= !nl_attr_find_nested(a, OVS_CT_ATTR_HELPER);
        } else if (type == OVS_ACTION_ATTR_USERSPACE) {
            can &= is_for_controller(a);
        } else if (type == OVS_ACTION_ATTR_CLONE) {
            can &= can_be_bucket(a);
        } else if (type == OVS_ACTION_ATTR_SAMPLE) {
            can &= can_be_bucket(nl_attr_find_nested(a,
                                                     OVS_SAMPLE_ATTR_ACTIONS));
        } else if (type == OVS_ACTION_ATTR_CHECK_PKT_LEN) {
            can &= can_be_bucket(nl_attr_find_nested(
                a, OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_GREATER));
            can &= can_be_bucket(nl_attr_find_nested(
                a, OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_LESS_EQUAL));
        }
    }
    return can;
}
