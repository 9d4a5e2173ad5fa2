/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/action.h"

#include "fastpath/compile/dp-hash.h"
#include "netlink.h"
#include "odp-execute.h"
#include "odp-netlink.h"
#include "ovs/spillway-hooks.h"

struct compiler {
    struct fastpath_action *action;
    struct fastpath_context *context;
    bool tagged;                /* Whether the packet has a tag by now. */
    bool done;                  /* Whether 'action' has its verdict. */
    const struct nlattr *select;
};

static void compile_list(struct compiler *, const struct nlattr *, size_t);

/* Makes 'action' leave its packets to the stock path. */
void
fastpath_action_block(struct fastpath_action *action, int blocker)
{
    memset(action, 0, sizeof *action);
    action->verdict = FASTPATH_VERDICT_PUNT;
    action->blocker = blocker;
}

static void
block(struct compiler *c, int blocker)
{
    fastpath_action_block(c->action, blocker);
    c->done = true;
}

/* Appends "field = value | (field & ~mask)" to the rewrite, for the 'size'
 * bytes at 'ofs' in the fields. */
static void
rewrite__(struct compiler *c, size_t ofs, size_t size, const void *value,
          const void *mask)
{
    uint8_t *keep = (uint8_t *) &c->action->keep + ofs;
    uint8_t *set = (uint8_t *) &c->action->set + ofs;

    for (size_t i = 0; i < size; i++) {
        uint8_t m = ((const uint8_t *) mask)[i];

        keep[i] &= ~m;
        set[i] = (set[i] & ~m) | ((const uint8_t *) value)[i];
    }
}

#define REWRITE(C, FIELD, VALUE, MASK)                              \
    rewrite__(C, offsetof(union fastpath_fields, FIELD),            \
              MEMBER_SIZEOF(union fastpath_fields, FIELD), VALUE, MASK)

static void
compile_vlan(struct compiler *c, ovs_be16 tci)
{
    const ovs_be16 dei = htons(FASTPATH_DEI);
    const ovs_be16 zero = 0, all = OVS_BE16_MAX;

    REWRITE(c, vlan_tci, &tci, &all);
    REWRITE(c, tcp_flags, &zero, &dei);
    c->tagged = tci != 0;
}

static void
compile_set_u32(uint32_t *field, const struct nlattr *a, bool masked)
{
    uint32_t kept = masked ? *field & ~*odp_get_key_mask(a, uint32_t) : 0;

    *field = nl_attr_get_u32(a) | kept;
}

/* Returns false if the fast path cannot change an address or a port here.  It
 * hashes last, and does not make a packet forget its connection. */
static bool
translate(struct compiler *c)
{
    if (c->context->flags & FASTPATH_TRACKED
        || c->action->hash_alg != FASTPATH_NO_HASH) {
        return false;
    }
    c->action->translates = true;
    return true;
}

static bool
compile_set_ipv4(struct compiler *c, const struct ovs_key_ipv4 *key,
                 const struct ovs_key_ipv4 *mask)
{
    if (c->context->ipv6
        || ((mask->ipv4_src || mask->ipv4_dst) && !translate(c))) {
        return false;
    }
    if (mask->ipv4_src) {
        REWRITE(c, nw_src, &key->ipv4_src, &mask->ipv4_src);
    }
    if (mask->ipv4_dst) {
        REWRITE(c, nw_dst, &key->ipv4_dst, &mask->ipv4_dst);
    }
    if (mask->ipv4_tos) {
        REWRITE(c, nw_tos, &key->ipv4_tos, &mask->ipv4_tos);
    }
    if (mask->ipv4_ttl) {
        REWRITE(c, nw_ttl, &key->ipv4_ttl, &mask->ipv4_ttl);
    }
    return true;
}

static bool
compile_set_ipv6(struct compiler *c, const struct ovs_key_ipv6 *key,
                 const struct ovs_key_ipv6 *mask)
{
    union fastpath_addrs6 value = { .src = key->ipv6_src,
                                    .dst = key->ipv6_dst };
    union fastpath_addrs6 bits = { .src = mask->ipv6_src,
                                   .dst = mask->ipv6_dst };
    struct fastpath_action *action = c->action;

    if (!c->context->ipv6 || mask->ipv6_label || key->ipv6_label
        || ((!is_all_zeros(&value, sizeof value)
             || !is_all_zeros(&bits, sizeof bits)) && !translate(c))) {
        return false;
    }
    action->keep6.v &= ~bits.v;
    action->set6.v = (action->set6.v & ~bits.v) | value.v;
    REWRITE(c, nw_tos, &key->ipv6_tclass, &mask->ipv6_tclass);
    REWRITE(c, nw_ttl, &key->ipv6_hlimit, &mask->ipv6_hlimit);
    return true;
}

/* TCP's key is laid out like UDP's. */
static bool
compile_set_ports(struct compiler *c, uint8_t proto,
                  const struct ovs_key_udp *key,
                  const struct ovs_key_udp *mask)
{
    if ((c->action->ports_proto && c->action->ports_proto != proto)
        || !translate(c)) {
        return false;
    }
    c->action->ports_proto = proto;
    REWRITE(c, tp_src, &key->udp_src, &mask->udp_src);
    REWRITE(c, tp_dst, &key->udp_dst, &mask->udp_dst);
    return true;
}

static bool
compile_set(struct compiler *c, const struct nlattr *a, bool masked)
{
    switch (nl_attr_type(a)) {
    case OVS_KEY_ATTR_PRIORITY:
        compile_set_u32(&c->context->skb_priority, a, masked);
        return true;

    case OVS_KEY_ATTR_SKB_MARK:
        compile_set_u32(&c->context->pkt_mark, a, masked);
        return true;

    case OVS_KEY_ATTR_ETHERNET: {
        const struct ovs_key_ethernet *key = nl_attr_get(a);
        const struct ovs_key_ethernet *mask = key + 1;

        REWRITE(c, dl_src, &key->eth_src,
                masked ? &mask->eth_src : &eth_addr_exact);
        REWRITE(c, dl_dst, &key->eth_dst,
                masked ? &mask->eth_dst : &eth_addr_exact);
        return true;
    }

    case OVS_KEY_ATTR_IPV4:
        return masked && compile_set_ipv4(
            c, nl_attr_get(a), odp_get_key_mask(a, struct ovs_key_ipv4));

    case OVS_KEY_ATTR_IPV6:
        return masked && compile_set_ipv6(
            c, nl_attr_get(a), odp_get_key_mask(a, struct ovs_key_ipv6));

    case OVS_KEY_ATTR_TCP:
    case OVS_KEY_ATTR_UDP:
        return masked && compile_set_ports(
            c, nl_attr_type(a) == OVS_KEY_ATTR_TCP ? IPPROTO_TCP : IPPROTO_UDP,
            nl_attr_get(a), odp_get_key_mask(a, struct ovs_key_udp));

    default:
        return false;
    }
}

/* Limits the action to short packets, and returns their branch of 'a', or
 * null.  The other one reports an MTU error in OVN, which is work for the
 * stock path. */
static const struct nlattr *
compile_check_pkt_len(struct compiler *c, const struct nlattr *a)
{
    const struct nlattr *len, *branch;
    int max;

    len = nl_attr_find_nested(a, OVS_CHECK_PKT_LEN_ATTR_PKT_LEN);
    branch = nl_attr_find_nested(a,
                                 OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_LESS_EQUAL);
    if (!len || !branch) {
        return NULL;
    }

    max = nl_attr_get_u16(len)
          - (c->tagged ? VLAN_ETH_HEADER_LEN : ETH_HEADER_LEN);
    c->action->max_ip_len = MIN(c->action->max_ip_len, MAX(max, 0));
    return branch;
}

/* If the last action, 'a', only stands for a list of others, returns that. */
static const struct nlattr *
compile_wrapper(struct compiler *c, const struct nlattr *a)
{
    int type = nl_attr_type(a);

    /* Nothing comes after a last clone that would need the original. */
    return (type == OVS_ACTION_ATTR_CLONE ? a
            : type == OVS_ACTION_ATTR_CHECK_PKT_LEN
            ? compile_check_pkt_len(c, a) : NULL);
}

/* Returns false if the fast path cannot do what 'a' does. */
static bool
compile_one(struct compiler *c, const struct nlattr *a, bool last)
{
    struct fastpath_action *action = c->action;
    int type = nl_attr_type(a);

    switch (type) {
    case OVS_ACTION_ATTR_SET:
    case OVS_ACTION_ATTR_SET_MASKED:
        return compile_set(c, nl_attr_get(a),
                           type == OVS_ACTION_ATTR_SET_MASKED);

    case OVS_ACTION_ATTR_PUSH_VLAN: {
        const struct ovs_action_push_vlan *vlan = nl_attr_get(a);

        if (c->tagged || vlan->vlan_tpid != htons(ETH_TYPE_VLAN_8021Q)) {
            return false;
        }
        compile_vlan(c, vlan->vlan_tci | htons(VLAN_CFI));
        return true;
    }

    case OVS_ACTION_ATTR_POP_VLAN:
        compile_vlan(c, 0);
        return true;

    case OVS_ACTION_ATTR_CT_CLEAR:
        c->context->flags &= ~FASTPATH_TRACKED;
        return true;

    case OVS_ACTION_ATTR_HASH: {
        const struct ovs_action_hash *hash = nl_attr_get(a);

        action->hash_alg = hash->hash_alg;
        action->hash_basis = hash->hash_basis;
        c->context->flags |= FASTPATH_HASHED;
        return fastpath_hash_is_known(hash->hash_alg);
    }

    case OVS_ACTION_ATTR_CLONE:
    case OVS_ACTION_ATTR_CHECK_PKT_LEN:
        a = last ? compile_wrapper(c, a) : NULL;
        if (a) {
            compile_list(c, nl_attr_get(a), nl_attr_get_size(a));
        }
        return a != NULL;

    case OVS_ACTION_ATTR_RECIRC:
        action->verdict = FASTPATH_VERDICT_RECIRC;
        c->context->recirc_id = nl_attr_get_u32(a);
        c->context->depth++;
        c->done = true;
        return last;

    case SPILLWAY_ACTION_SELECT:
        action->verdict = FASTPATH_VERDICT_SELECT;
        c->select = a;
        c->context->depth++;
        c->done = true;
        return last;

    case OVS_ACTION_ATTR_OUTPUT:
    case OVS_ACTION_ATTR_LB_OUTPUT:
    case OVS_ACTION_ATTR_DROP:
        if (!last) {
            block(c, FASTPATH_BLOCKER_MULTICAST);
        } else {
            action->exit_spec.type = type;
            action->exit_spec.arg = nl_attr_get_u32(a);
        }
        return true;

    default:
        return false;
    }
}

static void
compile_list(struct compiler *c, const struct nlattr *actions, size_t len)
{
    const struct nlattr *a;
    unsigned int left;

    NL_ATTR_FOR_EACH_UNSAFE (a, left, actions, len) {
        if (!compile_one(c, a, left <= NLA_ALIGN(a->nla_len))) {
            block(c, MIN(nl_attr_type(a), OVS_ACTION_ATTR_MAX));
        }
        if (c->done) {
            return;
        }
    }
}

/* Compiles 'actions' into '*action', for packets that arrive with 'context'
 * and, if 'tagged', one VLAN tag.  Updates 'context' for the next pass.
 * For FASTPATH_VERDICT_SELECT, returns the select action. */
const struct nlattr *
fastpath_action_compile(const struct nlattr *actions, size_t actions_len,
                        bool tagged, struct fastpath_context *context,
                        struct fastpath_action *action)
{
    struct compiler c = {
        .action = action,
        .context = context,
        .tagged = tagged,
    };

    memset(action, 0, sizeof *action);
    memset(&action->keep, 0xff, sizeof action->keep);
    memset(&action->keep6, 0xff, sizeof action->keep6);
    action->hash_alg = FASTPATH_NO_HASH;
    action->max_ip_len = UINT16_MAX;
    action->verdict = FASTPATH_VERDICT_EXIT;

    compile_list(&c, actions, actions_len);
    if (action->verdict == FASTPATH_VERDICT_EXIT) {
        action->hash_alg = FASTPATH_NO_HASH;
        action->hash_basis = 0;
        action->skb_priority = context->skb_priority;
    }
    return action->verdict == FASTPATH_VERDICT_SELECT ? c.select : NULL;
}

static bool
is_rewrite(const struct nlattr *a)
{
    int type = nl_attr_type(a);

    return (type == OVS_ACTION_ATTR_SET || type == OVS_ACTION_ATTR_SET_MASKED
            || type == OVS_ACTION_ATTR_PUSH_VLAN
            || type == OVS_ACTION_ATTR_POP_VLAN
            || type == OVS_ACTION_ATTR_CT_CLEAR);
}

/* A recirculation after a push is on another port and with other headers, so
 * the push counts as the end. */
static struct fastpath_exit_spec
describe_last(const struct nlattr *actions, size_t len)
{
    struct fastpath_exit_spec spec = { OVS_ACTION_ATTR_UNSPEC, 0 };
    const struct nlattr *a;
    bool pushed = false;
    unsigned int left;

    NL_ATTR_FOR_EACH_UNSAFE (a, left, actions, len) {
        size_t size = nl_attr_get_size(a);

        pushed |= nl_attr_type(a) == OVS_ACTION_ATTR_TUNNEL_PUSH;
        if (nl_attr_type(a) == OVS_ACTION_ATTR_CLONE) {
            spec = describe_last(nl_attr_get(a), size);
        } else if (pushed && nl_attr_type(a) == OVS_ACTION_ATTR_RECIRC) {
            spec.type = OVS_ACTION_ATTR_TUNNEL_PUSH;
            spec.arg = 0;
        } else {
            spec.type = nl_attr_type(a);
            spec.arg = size == sizeof spec.arg ? nl_attr_get_u32(a) : 0;
        }
    }
    return spec;
}

/* Returns true if 'actions', which cannot be compiled, should end in a tail.
 * A packet that only goes to userspace has nothing to gain. */
bool
fastpath_actions_allow_tail(const struct nlattr *actions, size_t len)
{
    return (nl_attr_type(actions) != OVS_ACTION_ATTR_USERSPACE
            || len > NLA_ALIGN(actions->nla_len));
}

/* The caller must free the result. */
struct fastpath_tail *
fastpath_tail_create(const struct fastpath_context *context,
                     const struct nlattr *actions, size_t size)
{
    struct fastpath_tail *tail;

    tail = xzalloc(sizeof *tail + size + sizeof(uint64_t));
    tail->context = *context;
    tail->size = size;
    memcpy(tail->actions, actions, size);
    return tail;
}

/* Compiles the rewrites that 'actions' start with into '*action', and returns
 * the rest, which the caller must free.  Updates '*tagged' for that rest. */
struct fastpath_tail *
fastpath_action_split(const struct nlattr *actions, size_t actions_len,
                      bool *tagged, const struct fastpath_context *context,
                      struct fastpath_action *action)
{
    struct fastpath_context after = *context;
    struct compiler c = { action, &after, *tagged, false, NULL };
    const struct nlattr *a = actions;
    size_t left = actions_len;

    fastpath_action_compile(NULL, 0, *tagged, c.context, action);
    while (left) {
        const struct nlattr *inner = (left <= NLA_ALIGN(a->nla_len)
                                      ? compile_wrapper(&c, a) : NULL);

        if (inner) {
            left = nl_attr_get_size(inner);
            a = nl_attr_get(inner);
        } else if (is_rewrite(a) && compile_one(&c, a, false)) {
            left -= NLA_ALIGN(a->nla_len);
            a = nl_attr_next(a);
        } else {
            break;
        }
    }

    *tagged = c.tagged;
    action->skb_priority = after.skb_priority;
    action->exit_spec = describe_last(a, left);
    return fastpath_tail_create(&after, a, left);
}

const char *
fastpath_blocker_name(int blocker)
{
    static const char *const names[FASTPATH_N_BLOCKERS] = {
        [OVS_ACTION_ATTR_USERSPACE] = "userspace",
        [OVS_ACTION_ATTR_SET] = "set",
        [OVS_ACTION_ATTR_SET_MASKED] = "masked set",
        [OVS_ACTION_ATTR_PUSH_VLAN] = "push_vlan",
        [OVS_ACTION_ATTR_SAMPLE] = "sample",
        [OVS_ACTION_ATTR_RECIRC] = "recirc",
        [OVS_ACTION_ATTR_HASH] = "hash",
        [OVS_ACTION_ATTR_PUSH_MPLS] = "push_mpls",
        [OVS_ACTION_ATTR_POP_MPLS] = "pop_mpls",
        [OVS_ACTION_ATTR_ADD_MPLS] = "add_mpls",
        [OVS_ACTION_ATTR_CT] = "ct",
        [OVS_ACTION_ATTR_TRUNC] = "trunc",
        [OVS_ACTION_ATTR_PUSH_ETH] = "push_eth",
        [OVS_ACTION_ATTR_POP_ETH] = "pop_eth",
        [OVS_ACTION_ATTR_PUSH_NSH] = "push_nsh",
        [OVS_ACTION_ATTR_POP_NSH] = "pop_nsh",
        [OVS_ACTION_ATTR_METER] = "meter",
        [OVS_ACTION_ATTR_CLONE] = "clone",
        [OVS_ACTION_ATTR_CHECK_PKT_LEN] = "check_pkt_len",
        [OVS_ACTION_ATTR_TUNNEL_PUSH] = "tnl_push",
        [OVS_ACTION_ATTR_TUNNEL_POP] = "tnl_pop",
        [FASTPATH_BLOCKER_WIDE_HASH] = "wide dp_hash match",
        [FASTPATH_BLOCKER_METADATA] = "unusual metadata",
        [FASTPATH_BLOCKER_MULTICAST] = "several outputs",
    };

    if (blocker == SPILLWAY_ACTION_SELECT) {
        return "select";
    }
    return names[blocker] ? names[blocker] : "other";
}
