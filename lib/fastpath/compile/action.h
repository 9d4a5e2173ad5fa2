/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_ACTION_H
#define FASTPATH_COMPILE_ACTION_H 1

/* Reduces a megaflow's datapath actions to one rewrite and one verdict.
 *
 * Some actions are "steps", which do more than rewrite: ct, meter, and those
 * that send a copy.  Each ends one such "action", and the next takes over.
 * The first exits into a tail that starts with the step.  A packet skips that
 * exit if the fast path can take the step for it. */

#include "conntrack/action.h"
#include "fastpath/compile/checksum.h"
#include "fastpath/compile/key.h"
#include "netlink.h"
#include "nexthop/action.h"
#include "nexthop/select.h"
#include "odp-netlink.h"
#include "openvswitch/types.h"

/* The metadata that a megaflow can match on and that is not in the key.  It is
 * the same for every packet that takes a given route through the megaflows. */
struct fastpath_context {
    odp_port_t in_port;
    uint32_t recirc_id;
    uint32_t skb_priority;
    uint32_t pkt_mark;
    bool ipv6;
    uint8_t flags;              /* FASTPATH_TRACKED and so on. */
    uint8_t depth;              /* Recirculations so far. */
    uint8_t start;              /* 'depth' where the packet resumed, or 0. */
};
BUILD_ASSERT_DECL(sizeof(struct fastpath_context) == 20);

enum {
    FASTPATH_TRACKED = 1 << 0,  /* The conntrack fields are valid. */
    FASTPATH_TUNNELED = 1 << 1, /* The tunnel fields are. */
    FASTPATH_HASHED = 1 << 2,   /* A compiled action has set dp_hash. */
    FASTPATH_AFTER_CT = 1 << 3, /* The fast path has done a ct action. */

    FASTPATH_GUARDED = FASTPATH_TRACKED | FASTPATH_TUNNELED,
};

/* The actions of a megaflow from the first that cannot be compiled.  The
 * stock executor runs them, on packets that have 'context'. */
struct fastpath_tail {
    struct fastpath_context context;
    uint32_t size;
    struct nlattr actions[];
};

enum fastpath_verdict {
    FASTPATH_VERDICT_EXIT,      /* Leave through 'exit'. */
    FASTPATH_VERDICT_RECIRC,    /* Take another pass. */
    FASTPATH_VERDICT_SELECT,    /* Take one of the buckets of 'select'. */
    FASTPATH_VERDICT_PUNT,      /* Not compilable, because of 'blocker'. */
};

/* A last action that the stock executor runs on a batch of packets.  For a
 * tail this is only a description, and can have any type. */
struct fastpath_exit_spec {
    uint32_t type;              /* OVS_ACTION_ATTR_{OUTPUT,LB_OUTPUT,DROP}, or
                                 * OVS_ACTION_ATTR_UNSPEC for no action. */
    uint32_t arg;
};

/* The values of 'blocker' that are not an OVS_ACTION_ATTR_*. */
enum {
    FASTPATH_BLOCKER_WIDE_HASH = OVS_ACTION_ATTR_MAX + 1,
    FASTPATH_BLOCKER_METADATA,
    FASTPATH_BLOCKER_MULTICAST,
    FASTPATH_N_BLOCKERS
};

#define FASTPATH_NO_HASH UINT32_MAX

/* The most ct actions that the fast path does for a packet in one walk, and
 * the most megaflows that it takes a packet through. */
#define FASTPATH_MAX_CTS 8
#define FASTPATH_MAX_PASSES 9

enum fastpath_step {
    FASTPATH_STEP_NONE,
    FASTPATH_STEP_CT,
    FASTPATH_STEP_METER,
    FASTPATH_STEP_COPY,
};

/* What an action, or one that follows it, asks of the pipeline. */
enum fastpath_need {
    FASTPATH_NEEDS_STATE,           /* It has a step, or translates. */
    FASTPATH_NEEDS_NAT,             /* It translates. */
    FASTPATH_NEEDS_SIDE_ACTIONS,    /* It has a meter or a copy. */
    FASTPATH_NEEDS_ORDER,           /* It has a tail. */
    FASTPATH_N_NEEDS
};

/* An action that runs on a copy of the packet. */
struct fastpath_copy {
    const struct fastpath_tail *tail;   /* What becomes of the copy. */
    uint32_t odds;                      /* In 2**32, for a sample. */
    uint8_t type;                       /* The action's OVS_ACTION_ATTR_*. */
};

/* A select action, but for its statistics.  Routes with the same next hops
 * share one.  Taking a bucket counts as a pass, since for stock it would be
 * one. */
struct fastpath_select {
    const struct nexthop_group *nhg;        /* May be null. */
    const atomic_uint8_t *dead;             /* For each bucket. */
    const uint8_t *slots;                   /* Those of 'nhg', or shared. */
    uint32_t slot_mask;
    uint16_t n_buckets;
    bool tagged;                            /* Packets have a VLAN tag here. */
    const struct fastpath_select_entry *entry;
    struct fastpath_bucket {
        const struct fastpath_action *action;
        struct fastpath_stage *next;        /* If 'action' recirculates. */
    } buckets[];
};

/* Equals select_buckets_pick(). */
static inline ALWAYS_INLINE size_t
fastpath_select_pick(const struct fastpath_select *select, uint32_t dp_hash)
{
    size_t bucket = select->slots[dp_hash & select->slot_mask];
    uint8_t dead;

    atomic_read_relaxed(CONST_CAST(atomic_uint8_t *, &select->dead[bucket]),
                        &dead);
    return (OVS_UNLIKELY(dead)
            ? nexthop_group_score(select->nhg, dp_hash, bucket) : bucket);
}

/* Where one megaflow's action leads, which the action does not say. */
union fastpath_next {
    struct fastpath_stage *stage;           /* FASTPATH_VERDICT_RECIRC. */
    struct flow_stats *stats;               /* FASTPATH_VERDICT_SELECT. */
};

/* Equal actions have equal bytes, so that they can be shared. */
struct fastpath_action {
    union fastpath_fields keep; /* new fields = (old fields & keep) | set. */
    union fastpath_fields set;
    struct fastpath_exit *exit; /* The cache's object for 'exit_spec'. */
    struct fastpath_exit_spec exit_spec;
    uint32_t hash_alg;          /* OVS_HASH_ALG_* or FASTPATH_NO_HASH. */
    uint32_t hash_basis;
    uint32_t skb_priority;      /* Final value. */
    uint16_t max_ip_len;        /* Longer packets take an uncompiled branch. */
    uint16_t route_ip_len;      /* Up to this, packets are only routed. */
    uint8_t verdict;            /* One of FASTPATH_VERDICT_*. */
    uint8_t blocker;            /* Of a punt, or the first of a tail. */
    bool translates;            /* It sets an address or a port. */
    bool hands_off;             /* Its exit has a tail. */
    uint8_t ports_proto;        /* If it sets a port, whose. */

    uint8_t needs;              /* A bit for each FASTPATH_NEEDS_*. */
    uint8_t step;               /* One of FASTPATH_STEP_*. */
    bool is_first_ct;           /* Its packets are untracked. */
    const struct fastpath_action *then;     /* After a step, otherwise null. */
    union fastpath_next next;               /* Of 'then'. */
    const struct fastpath_select *select;
    union {
        struct conn_action ct;
        uint32_t meter_id;
        struct fastpath_copy copy;
    };

    union fastpath_addrs6 keep6, set6;
};

const struct nlattr *fastpath_action_compile(
    const struct nlattr *actions, size_t actions_len, bool tagged,
    struct fastpath_context *, struct fastpath_action *);
struct fastpath_tail *fastpath_action_split(const struct nlattr *actions,
                                            size_t actions_len, bool *tagged,
                                            const struct fastpath_context *,
                                            struct fastpath_action *);
struct fastpath_tail *fastpath_tail_create(const struct fastpath_context *,
                                           const struct nlattr *, size_t);
bool fastpath_actions_allow_tail(const struct nlattr *, size_t);
void fastpath_action_block(struct fastpath_action *, int blocker);
const char *fastpath_blocker_name(int blocker);

static inline size_t
fastpath_tail_size(const struct fastpath_tail *tail)
{
    return ROUND_UP(sizeof *tail + tail->size, sizeof(uint64_t));
}

static inline ALWAYS_INLINE uint8_t
fastpath_metadata_flags(const struct pkt_metadata *md)
{
    return ((md->ct_state ? FASTPATH_TRACKED : 0)
            | (flow_tnl_dst_is_set(&md->tunnel) ? FASTPATH_TUNNELED : 0));
}

/* Initializes 'context' for a packet with 'md' that resumes at 'depth'. */
static inline void
fastpath_context_resume(struct fastpath_context *context,
                        const struct pkt_metadata *md, uint32_t depth)
{
    *context = (struct fastpath_context) {
        .in_port = md->in_port.odp_port,
        .recirc_id = md->recirc_id,
        .skb_priority = md->skb_priority,
        .pkt_mark = md->pkt_mark,
        .flags = fastpath_metadata_flags(md),
        .depth = depth,
        .start = depth,
    };
}

/* Returns true if fastpath_context_resume() would make 'context' of 'md'. */
static inline ALWAYS_INLINE bool
fastpath_context_fits(const struct fastpath_context *context,
                      const struct pkt_metadata *md)
{
    return (context->in_port == md->in_port.odp_port
            && context->recirc_id == md->recirc_id
            && context->skb_priority == md->skb_priority
            && context->pkt_mark == md->pkt_mark
            && context->flags == fastpath_metadata_flags(md));
}

static inline ALWAYS_INLINE void
fastpath_action_apply(const struct fastpath_action *action,
                      union fastpath_fields *f)
{
#ifdef __aarch64__
    /* GCC keeps '*f' on the stack if it is assigned more than a register. */
    f->halves[0] = ((f->halves[0] & action->keep.halves[0])
                    | action->set.halves[0]);
    f->halves[1] = ((f->halves[1] & action->keep.halves[1])
                    | action->set.halves[1]);
#else
    f->v = (f->v & action->keep.v) | action->set.v;
#endif
}

/* The rest of fastpath_action_apply(), if 'action' translates IPv6. */
static inline ALWAYS_INLINE void
fastpath_action_apply6(const struct fastpath_action *action,
                       union fastpath_addrs6 *a6)
{
    a6->v = (a6->v & action->keep6.v) | action->set6.v;
}

/* Returns true if fastpath_rewrite_tuple() can do for a packet what 'action',
 * which translates, would. */
static inline ALWAYS_INLINE bool
fastpath_can_translate(const struct fastpath_action *action,
                       const union fastpath_fields *f,
                       const struct fastpath_frame *frame, bool ipv6)
{
    const struct tcp_header *tcp = (const void *) fastpath_l4(frame, ipv6);

    return ((!action->ports_proto || action->ports_proto == f->nw_proto)
            && (f->nw_proto == IPPROTO_UDP
                || (f->nw_proto == IPPROTO_TCP
                    && tcp->tcp_csum != OVS_BE16_MAX)));
}

static inline ALWAYS_INLINE void
fastpath_rewrite_ipv4(struct ip_header *ip, const union fastpath_fields *f)
{
    uint16_t old_ttl_proto, new_ttl_proto;
    uint32_t sum;

    memcpy(&old_ttl_proto, &ip->ip_ttl, sizeof old_ttl_proto);
    memcpy(&new_ttl_proto, &f->nw_ttl, sizeof new_ttl_proto);

    /* RFC 1624, equation 3, with ~x written as 0xffff - x. */
    sum = 2 * UINT16_MAX + new_ttl_proto - old_ttl_proto
          - (OVS_FORCE uint16_t) ip->ip_csum;
    if (OVS_UNLIKELY(ip->ip_tos != f->nw_tos)) {
        sum += (uint16_t) ~(OVS_FORCE uint16_t) htons(ip->ip_tos);
        sum += (OVS_FORCE uint16_t) htons(f->nw_tos);
        ip->ip_tos = f->nw_tos;
    }
    sum += (sum << 16) | (sum >> 16);

    ip->ip_csum = (OVS_FORCE ovs_be16) (~sum >> 16);
    memcpy(&ip->ip_ttl, &new_ttl_proto, sizeof new_ttl_proto);
}

static inline ALWAYS_INLINE void
fastpath_rewrite_ipv6(struct ovs_16aligned_ip6_hdr *ip,
                      const union fastpath_fields *f)
{
    ovs_be16 first = ip->ip6_flow.hi;

    ip->ip6_flow.hi = (first & htons(0xf00f)) | htons(f->nw_tos << 4);
    ip->ip6_hlim = f->nw_ttl;
}

/* Gives 'packet', whose IP header follows 'l2' + ETH_HEADER_LEN, the tag in
 * 'f'.  Returns the new start of the frame. */
static inline ALWAYS_INLINE uint8_t *
fastpath_rewrite_vlan(struct dp_packet *packet, uint8_t *l2, bool was_tagged,
                      const union fastpath_fields *f)
{
    struct vlan_eth_header *eth;

    if (!f->vlan_tci) {
        /* Pulling checks this, which is left from the mbuf's last use. */
        packet->l2_pad_size = 0;
        dp_packet_pull(packet, VLAN_HEADER_LEN);
        return l2;
    }

    /* Pushing may move the packet's data. */
    l2 = (was_tagged ? l2 - VLAN_HEADER_LEN
                     : dp_packet_push_uninit(packet, VLAN_HEADER_LEN));
    eth = ALIGNED_CAST(void *, l2);
    eth->veth_type = htons(ETH_TYPE_VLAN_8021Q);
    eth->veth_tci = (f->vlan_tci & htons(~VLAN_CFI))
                    | (f->tcp_flags & htons(FASTPATH_DEI));
    return l2;
}

/* Makes 'packet', which fastpath_parse() described as 'frame', carry 'f'. */
static inline ALWAYS_INLINE void
fastpath_rewrite(struct dp_packet *packet, const struct fastpath_frame *frame,
                 const union fastpath_fields *f, bool ipv6)
{
    uint8_t *l2 = frame->l3 - ETH_HEADER_LEN;

    if (ipv6) {
        fastpath_rewrite_ipv6(ALIGNED_CAST(void *, l2 + ETH_HEADER_LEN), f);
    } else {
        fastpath_rewrite_ipv4(ALIGNED_CAST(void *, l2 + ETH_HEADER_LEN), f);
    }
    if (OVS_UNLIKELY(f->vlan_tci || frame->tagged)) {
        l2 = fastpath_rewrite_vlan(packet, l2, frame->tagged, f);
    }
    memcpy(l2, &f->dl_dst, 2 * ETH_ADDR_LEN);
}

/* After fastpath_rewrite(), notes in 'packet' what the stock parser would. */
static inline ALWAYS_INLINE void
fastpath_mark_parsed(struct dp_packet *packet,
                     const struct fastpath_frame *frame,
                     const union fastpath_fields *f, bool ipv6)
{
    uint16_t l3_ofs = f->vlan_tci ? VLAN_ETH_HEADER_LEN : ETH_HEADER_LEN;

    dp_packet_reset_offsets(packet);
    packet->l2_pad_size = (frame->untagged_size - ETH_HEADER_LEN
                           - frame->ip_len);
    packet->l3_ofs = l3_ofs;
    packet->l4_ofs = l3_ofs + (ipv6 ? IPV6_HEADER_LEN : IP_HEADER_LEN);
    spillway_packet_mark_offloads(packet, ipv6, f->nw_proto);
}

#endif /* fastpath/compile/action.h */
