/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_ACTION_H
#define CONNTRACK_ACTION_H 1

/* A ct action, and the fields that it gives a packet. */

#include "conntrack.h"
#include "conntrack/conn.h"
#include "odp-netlink.h"
#include "packets.h"

struct nlattr;

/* What NAT is to make of a new connection. */
struct conn_nat_range {
    union ct_addr min_addr, max_addr;   /* All zeros to keep the address. */
    uint16_t min_port, max_port;
    uint8_t trait;                      /* CONN_SNAT, CONN_DNAT or 0. */
    bool has_address, has_ports;
    bool is_random;                     /* The first port to try is. */
    bool is_persistent;                 /* A host always gets one address. */
};

/* Equal actions have equal bytes. */
struct conn_action {
    uint16_t zone;
    bool commit, force, nat;
    bool sets_label;
    uint8_t helper;                     /* One of CONN_HELPER_*. */

    /* new value = (old value & ~mask) | value. */
    uint32_t mark, mark_mask;
    ovs_u128 label, label_mask;

    uint32_t policy;                    /* A timeout policy's id. */
    struct conn_nat_range range;
};

bool conn_action_parse(const struct nlattr *, struct conn_action *);
void conn_action_set_nat(struct conn_action *,
                         const struct nat_action_info_t *);
void conn_action_set_marks(struct conn_action *, const void *mark_and_mask,
                           const void *label_and_mask);

#define CONN_STATE_NAT (CS_SRC_NAT | CS_DST_NAT)

/* The conntrack fields of 'struct pkt_metadata', close together. */
union conn_fields {
    struct {
        uint8_t state;
        bool tuple_ipv6;
        uint16_t zone;
        uint32_t mark;
        ovs_u128 label;
        union {
            struct ovs_key_ct_tuple_ipv4 ipv4;
            struct ovs_key_ct_tuple_ipv6 ipv6;
        } tuple;
    };
    uint64_t words[8];
};
BUILD_ASSERT_DECL(sizeof(union conn_fields) == 64);

/* Returns the state that a packet with 'fields' brings to 'action'. */
static inline ALWAYS_INLINE uint8_t
conn_fields_state(const union conn_fields *fields,
                  const struct conn_action *action)
{
    return fields->zone == action->zone ? fields->state : 0;
}

static inline ALWAYS_INLINE void
conn_fields_load(union conn_fields *fields, const struct pkt_metadata *md)
{
    fields->state = md->ct_state;
    fields->tuple_ipv6 = md->ct_orig_tuple_ipv6;
    fields->zone = md->ct_zone;
    fields->mark = md->ct_mark;
    fields->label = md->ct_label;
    memcpy(&fields->tuple, &md->ct_orig_tuple, sizeof fields->tuple);
}

/* Gives 'md' the 'fields', and the connection of 'entry' in 'all'. */
static inline ALWAYS_INLINE void
conn_fields_store(const union conn_fields *fields, struct conn *all,
                  uint32_t entry, struct pkt_metadata *md)
{
    md->ct_state = fields->state;
    md->ct_orig_tuple_ipv6 = fields->tuple_ipv6;
    md->ct_zone = fields->zone;
    md->ct_mark = fields->mark;
    md->ct_label = fields->label;
    memcpy(&md->ct_orig_tuple, &fields->tuple, sizeof fields->tuple);
    md->conn = entry ? conn_at(all, entry) : NULL;
    md->reply = conn_entry_is_reply(entry);
    md->icmp_related = false;
}

/* Returns the entry that the last ct action found for a packet with 'md', if
 * nothing has changed its tuple since.  Otherwise returns 0. */
static inline ALWAYS_INLINE uint32_t
conn_entry_of(const struct pkt_metadata *md, const struct conn *all)
{
    return (md->ct_state && md->conn ? conn_entry(md->conn - all, md->reply)
                                     : 0);
}

#endif /* conntrack/action.h */
