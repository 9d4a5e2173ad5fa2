/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "actions.h"

#include "fastpath/compile/dp-hash.h"
#include "netlink.h"
#include "odp-netlink.h"
#include "openvswitch/ofpbuf.h"
#include "packets.h"

#define MAX_DEPTH 3

uint8_t
choose_u8(struct choices *c)
{
    return c->n ? c->bytes[--c->n] : 0;
}

static void
choose_bytes(struct choices *c, void *p, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        ((uint8_t *) p)[i] = choose_u8(c);
    }
}

uint32_t
choose_u32(struct choices *c)
{
    uint32_t value;

    choose_bytes(c, &value, sizeof value);
    return value;
}

/* Chooses the 'n' bytes at 'ofs' in 'key' and in 'mask'.  The mask is empty,
 * full or arbitrary, and now and then the key has bits outside it. */
static void
choose_field(struct choices *c, void *key, void *mask, size_t ofs, size_t n)
{
    uint8_t style = choose_u8(c) % 8;

    for (size_t i = ofs; i < ofs + n; i++) {
        uint8_t m = style < 2 ? 0 : style < 5 ? UINT8_MAX : choose_u8(c);
        bool stray = style == 1 || style == 7;

        ((uint8_t *) mask)[i] = m;
        ((uint8_t *) key)[i] = choose_u8(c) & (stray ? UINT8_MAX : m);
    }
}

#define CHOOSE_FIELD(C, KEY, MASK, FIELD)                            \
    choose_field(C, &(KEY), &(MASK), OBJECT_OFFSETOF(&(KEY), FIELD), \
                 sizeof (KEY).FIELD)

/* A null 'mask' makes an unmasked set action. */
static void
put_set(struct ofpbuf *b, enum ovs_key_attr type, const void *key,
        const void *mask, size_t size)
{
    size_t ofs = nl_msg_start_nested(b, mask ? OVS_ACTION_ATTR_SET_MASKED
                                             : OVS_ACTION_ATTR_SET);
    char *data = nl_msg_put_unspec_uninit(b, type, mask ? 2 * size : size);

    memcpy(data, key, size);
    if (mask) {
        memcpy(data + size, mask, size);
    }
    nl_msg_end_nested(b, ofs);
}

/* Sets any bits of a key of 'size' bytes. */
static void
put_set_any(struct ofpbuf *b, struct choices *c, enum ovs_key_attr type,
            size_t size)
{
    uint8_t key[sizeof(struct ovs_key_ipv6)], mask[sizeof key];

    choose_field(c, key, mask, 0, size / 2);
    choose_field(c, key, mask, size / 2, size / 2);
    put_set(b, type, key, choose_u8(c) % 4 ? mask : NULL, size);
}

static void
put_set_ipv4(struct ofpbuf *b, struct choices *c)
{
    struct ovs_key_ipv4 key = { .ipv4_src = 0 }, mask = key;
    uint8_t extra = choose_u8(c) % 32;

    CHOOSE_FIELD(c, key, mask, ipv4_tos);
    CHOOSE_FIELD(c, key, mask, ipv4_ttl);
    if (extra == 1) {
        CHOOSE_FIELD(c, key, mask, ipv4_src);
    } else if (extra == 2) {
        CHOOSE_FIELD(c, key, mask, ipv4_dst);
    }
    put_set(b, OVS_KEY_ATTR_IPV4, &key, extra == 3 ? NULL : &mask, sizeof key);
}

static void
put_set_ipv6(struct ofpbuf *b, struct choices *c)
{
    struct ovs_key_ipv6 key = { .ipv6_label = 0 }, mask = key;
    uint8_t extra = choose_u8(c) % 32;

    CHOOSE_FIELD(c, key, mask, ipv6_tclass);
    CHOOSE_FIELD(c, key, mask, ipv6_hlimit);
    if (extra == 1) {
        CHOOSE_FIELD(c, key, mask, ipv6_src);
    } else if (extra == 2) {
        CHOOSE_FIELD(c, key, mask, ipv6_dst);
    } else if (extra == 3) {
        CHOOSE_FIELD(c, key, mask, ipv6_label);
        key.ipv6_label &= htonl(IPV6_LABEL_MASK);
        mask.ipv6_label &= htonl(IPV6_LABEL_MASK);
    }
    put_set(b, OVS_KEY_ATTR_IPV6, &key, extra == 4 ? NULL : &mask, sizeof key);
}

static void
put_push_vlan(struct ofpbuf *b, struct choices *c, uint16_t tpid)
{
    struct ovs_action_push_vlan vlan = { .vlan_tpid = htons(tpid) };

    if (choose_u8(c) % 8) {
        choose_bytes(c, &vlan.vlan_tci, sizeof vlan.vlan_tci);
    }
    nl_msg_put_unspec(b, OVS_ACTION_ATTR_PUSH_VLAN, &vlan, sizeof vlan);
}

static void
put_hash(struct ofpbuf *b, struct choices *c)
{
    struct ovs_action_hash hash;

    hash.hash_alg = choose_u8(c) % 5;
    if (hash.hash_alg > OVS_HASH_ALG_SYM_L4) {
        hash.hash_alg = SPILLWAY_HASH_5TUPLE + hash.hash_alg % 3;
    }
    hash.hash_basis = choose_u32(c);
    nl_msg_put_unspec(b, OVS_ACTION_ATTR_HASH, &hash, sizeof hash);
}

/* Appends an action that a compiler would be wrong to pass over. */
static void
put_obstacle(struct ofpbuf *b, struct choices *c)
{
    switch (choose_u8(c) % 8) {
    case 0:
        put_push_vlan(b, c, ETH_TYPE_VLAN_8021AD);
        break;
    case 1:
        put_set_any(b, c, OVS_KEY_ATTR_SCTP, sizeof(struct ovs_key_sctp));
        break;
    case 2:
        nl_msg_put_u32(b, OVS_ACTION_ATTR_TRUNC, ETH_HEADER_LEN);
        break;
    case 3:
        nl_msg_put_u32(b, OVS_ACTION_ATTR_METER, 1);
        break;
    case 4:
        nl_msg_put_flag(b, OVS_ACTION_ATTR_CT);
        break;
    case 5:
        nl_msg_put_flag(b, OVS_ACTION_ATTR_POP_ETH);
        break;
    case 6:
        nl_msg_put_u32(b, OVS_ACTION_ATTR_TUNNEL_POP, 1);
        break;
    default:
        nl_msg_put_flag(b, OVS_ACTION_ATTR_USERSPACE);
        break;
    }
}

static void
put_change(struct ofpbuf *b, struct choices *c, bool ipv6)
{
    uint8_t kind = choose_u8(c) % 32;

    if (kind < 1) {
        put_set_any(b, c, choose_u8(c) % 2 ? OVS_KEY_ATTR_TCP
                                           : OVS_KEY_ATTR_UDP,
                    sizeof(struct ovs_key_udp));
    } else if (kind < 10) {
        (ipv6 ? put_set_ipv6 : put_set_ipv4)(b, c);
    } else if (kind < 15) {
        put_set_any(b, c, OVS_KEY_ATTR_ETHERNET,
                    sizeof(struct ovs_key_ethernet));
    } else if (kind < 19) {
        nl_msg_put_flag(b, OVS_ACTION_ATTR_POP_VLAN);
    } else if (kind < 23) {
        put_push_vlan(b, c, ETH_TYPE_VLAN_8021Q);
    } else if (kind < 27) {
        put_hash(b, c);
    } else if (kind < 29) {
        put_set_any(b, c, OVS_KEY_ATTR_PRIORITY, sizeof(uint32_t));
    } else if (kind < 30) {
        put_set_any(b, c, OVS_KEY_ATTR_SKB_MARK, sizeof(uint32_t));
    } else if (kind < 31) {
        nl_msg_put_flag(b, OVS_ACTION_ATTR_CT_CLEAR);
    } else {
        put_obstacle(b, c);
    }
}

static void put_list(struct ofpbuf *, struct choices *, bool ipv6,
                     size_t ip_len, int depth);

/* The limit is usually within a few bytes of the frame's length. */
static void
put_check_pkt_len(struct ofpbuf *b, struct choices *c, bool ipv6,
                  size_t ip_len, int depth)
{
    size_t outer = nl_msg_start_nested(b, OVS_ACTION_ATTR_CHECK_PKT_LEN);
    uint8_t delta = choose_u8(c);
    size_t ofs;

    nl_msg_put_u16(b, OVS_CHECK_PKT_LEN_ATTR_PKT_LEN,
                   delta < 224 ? ip_len + ETH_HEADER_LEN - 2 + delta % 12
                               : delta - 224);

    ofs = nl_msg_start_nested(b, OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_GREATER);
    nl_msg_put_u32(b, OVS_ACTION_ATTR_OUTPUT, TOO_LONG_PORT);
    nl_msg_end_nested(b, ofs);

    ofs = nl_msg_start_nested(b, OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_LESS_EQUAL);
    put_list(b, c, ipv6, ip_len, depth + 1);
    nl_msg_end_nested(b, ofs);

    nl_msg_end_nested(b, outer);
}

/* Appends an action that normally comes last, or rarely nothing. */
static void
put_ending(struct ofpbuf *b, struct choices *c, bool ipv6, size_t ip_len,
           int depth)
{
    uint8_t kind = choose_u8(c) % 16;

    if (kind < 5 || depth >= MAX_DEPTH) {
        nl_msg_put_u32(b, OVS_ACTION_ATTR_OUTPUT, choose_u8(c));
    } else if (kind < 10) {
        nl_msg_put_u32(b, OVS_ACTION_ATTR_RECIRC, choose_u32(c));
    } else if (kind < 11) {
        nl_msg_put_u32(b, OVS_ACTION_ATTR_LB_OUTPUT, choose_u8(c));
    } else if (kind < 13) {
        put_check_pkt_len(b, c, ipv6, ip_len, depth);
    } else if (kind < 15) {
        size_t ofs = nl_msg_start_nested(b, OVS_ACTION_ATTR_CLONE);

        put_list(b, c, ipv6, ip_len, depth + 1);
        nl_msg_end_nested(b, ofs);
    } else if (choose_u8(c) % 2) {
        nl_msg_put_u32(b, OVS_ACTION_ATTR_DROP, XLATE_OK);
    }
}

static void
put_list(struct ofpbuf *b, struct choices *c, bool ipv6, size_t ip_len,
         int depth)
{
    for (int n = choose_u8(c) % 5; n > 0; n--) {
        put_change(b, c, ipv6);
    }
    put_ending(b, c, ipv6, ip_len, depth);
    if (choose_u8(c) % 32 == 1) {
        put_ending(b, c, ipv6, ip_len, depth);
    }
}

/* Appends to 'b' a list of actions for a packet of the given family, whose IP
 * header gives a length of 'ip_len'.  Most such lists can be compiled. */
void
actions_put(struct ofpbuf *b, struct choices *c, bool ipv6, size_t ip_len)
{
    put_list(b, c, ipv6, ip_len, 0);
}
