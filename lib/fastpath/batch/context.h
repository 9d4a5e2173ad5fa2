/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_CONTEXT_H
#define FASTPATH_BATCH_CONTEXT_H 1

/* The state of one batch, and of each of its packets, in the pipeline. */

#include "conntrack/track.h"
#include "fastpath/batch/state.h"
#include "fastpath/compile/checksum.h"
#include "fastpath/compile/dp-hash8.h"
#include "fastpath/compile/shortcut.h"

/* What conntrack has made of a packet so far.  conntrack/conn.h says what an
 * entry is. */
struct tracking {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct tracking_totals {
        struct shortcut *shortcut;      /* If it has taken one. */
        uint16_t guess;                 /* The slot of the first it tried. */
        uint8_t n_cts;
        uint8_t looked_up;              /* A bit for each of those... */
        uint8_t counted;                /* ...and if it found a connection. */
        bool is_intact;                 /* Its checksums are right. */
        bool translated;                /* The key's tuple has changed. */
    } total;
    struct conn_lookup lookup;
    uint32_t entry;                     /* Of its last ct action. */
    bool is_cached;                     /* That will do for the next. */
    struct shortcut_walk walk;
    union conn_fields fields;
};

/* One packet. */
struct packet_ctx {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct fastpath_key key;
    struct fastpath_frame frame;
    struct dp_packet *packet;
    union fastpath_next next;           /* Of 'action'. */
    const struct fastpath_action *action; /* Of the last pass so far. */
    const struct fastpath_node *node;   /* The guess for the next pass. */
    uint32_t n_passes;                  /* So far. */
    uint32_t dp_hash;                   /* All of the last hash, if any. */

    /* Each pass's statistics, plus 1 if the packet enters it with a tag. */
    uintptr_t credits[FASTPATH_MAX_PASSES];

    /* Only if the pipeline is 'guarded'. */
    struct tracking *tracking;
};

/* Some of a batch's packets, in order. */
struct packet_list {
    size_t n;
    struct packet_ctx *at[FASTPATH_BURST + FASTPATH_HASH_WIDTH];
};

/* Where the packets of a batch enter the cache. */
struct fastpath_entry {
    struct fastpath_context context; /* Except for 'ipv6'. */
    struct fastpath_stage *stages[2]; /* For IPv4 and IPv6.  If the packets are
                                     * resumed, the pipeline finds these. */
    enum fastpath_miss last_miss;   /* The latest miss's reason, and... */
    uint8_t last_blocker;           /* ...for FASTPATH_MISS_ACTION, more. */
    bool learned;                   /* Set when a megaflow is compiled. */

    /* If 'may_wait', the misses that only lack a megaflow. */
    bool may_wait;
    size_t n_cold;
    struct dp_packet *cold[FASTPATH_BURST];
};

/* What steps/route-only.c has found of a family. */
struct route_only {
    bool applies;
    bool took_passes;                       /* If not, and if some did. */
    const struct fastpath_node *node;       /* If all have this one. */
    const struct fastpath_action *hasher;   /* One that has their hash. */
};

struct pipeline {
    struct packet_ctx contexts[FASTPATH_BURST];
    struct packet_list families[2];     /* IPv4 and IPv6. */
    struct route_only routes[2];        /* Likewise. */
    bool ipv6;                          /* The family that steps now take. */
    uint32_t misses;                    /* A bit for each of 'contexts'. */
    uint32_t unparsed;                  /* Those misses that have no key... */
    uint32_t flowless;                  /* ...or that no hit can be behind. */
    uint32_t put_off;                   /* For another walk. */
    uint32_t had_rss;                   /* When verifying. */
    uint32_t stopped;                   /* Short of a ct action. */
    uint32_t changed;                   /* They have not only been routine. */
    bool knows_flows;                   /* If so, for each packet... */
    uint32_t earlier[FASTPATH_BURST];   /* ...see fastpath/batch/order.h. */
    uint32_t followed;                  /* The union of those. */
    unsigned int n_rounds;              /* Earlier walks of these packets. */
    struct conn_thread *tracker;        /* Null until it is needed. */
    unsigned int n_lookups;
    size_t n_taken;                     /* Shortcuts with packets to credit. */
    struct shortcut *taken[FASTPATH_BURST + 1];
    bool stateful;                      /* It may take steps, and NAT. */
    bool guarded;                       /* Its nodes may have guards. */
    bool has_offloads;                  /* Some packet asks for one. */
    bool meter_ran_dry;
    size_t n_charges, n_copies;         /* In 'fp->sides'. */

    struct dp_packet **packets;         /* A slice of a batch. */
    size_t n_packets;

    struct fastpath *fp;
    struct fastpath_entry *entry;
    struct fastpath_exits *exits;

    struct tracking trackings[FASTPATH_BURST];
};
BUILD_ASSERT_DECL(FASTPATH_BURST <= 32);

#define FOR_EACH_CTX(CTX, LIST)                                         \
    for (struct packet_ctx *const *at__ = (LIST)->at,                   \
         *const *end__ = at__ + (LIST)->n, *CTX;                        \
         at__ < end__ && ((CTX) = *at__, true); at__++)

/* Returns true if a node that the current family can meet has 'need'. */
static inline ALWAYS_INLINE bool
pipeline_needs(const struct pipeline *p, enum fastpath_need need)
{
    return p->entry->stages[p->ipv6]->needs->n_nodes[need];
}

static inline ALWAYS_INLINE uint32_t
ctx_bit(const struct pipeline *p, const struct packet_ctx *ctx)
{
    return 1u << (ctx - p->contexts);
}

static inline ALWAYS_INLINE uint32_t
list_bits(const struct pipeline *p, const struct packet_list *list)
{
    uint32_t bits = 0;

    FOR_EACH_CTX (ctx, list) {
        bits |= ctx_bit(p, ctx);
    }
    return bits;
}

static inline ALWAYS_INLINE void
pipeline_open_tracker(struct pipeline *p)
{
    if (!p->tracker) {
        p->tracker = conn_begin(dp_netdev_pmd_conntrack(p->fp->pmd),
                                p->fp->pmd->ctx.now / 1000);
    }
}

/* Returns the fields after each ct action.  Only when verifying. */
static inline union conn_fields *
ctx_ct_results(const struct pipeline *p, const struct packet_ctx *ctx)
{
    return p->fp->ct_results[ctx - p->contexts];
}

/* Returns the credits of the passes of 'ctx', and their number in '*n'. */
static inline const uintptr_t *
ctx_credits(const struct pipeline *p, const struct packet_ctx *ctx, size_t *n)
{
    const struct shortcut *s = (p->stateful ? ctx->tracking->total.shortcut
                                            : NULL);

    *n = s ? s->n_passes : ctx->n_passes;
    return s ? s->credits : ctx->credits;
}

/* Returns the guess that the packet of 'ctx', which is as it arrived and has
 * proved to need 's', can leave for the next.  GTP-U's hash reads more than
 * the tuple, so that gets no valid stamp. */
static inline ALWAYS_INLINE uint32_t
ctx_stamp(const struct packet_ctx *ctx, const struct shortcut *s)
{
    const struct udp_header *udp
        = ALIGNED_CAST(void *, fastpath_l4(&ctx->frame, ctx->frame.ipv6));
    union fastpath_fields f = { .nw_proto = ctx->key.f.nw_proto,
                                .tp_dst = udp->udp_dst };

    return s->stamp - (s->n_hashes && fastpath_is_gtpu(&f)) * SHORTCUT_SLOTS;
}

/* Takes the packet of 'ctx' off the counts of the connections that the ct
 * actions in 'bits' found. */
static inline void
ctx_uncount(const struct pipeline *p, const struct packet_ctx *ctx,
            uint32_t bits)
{
    for (; bits; bits = zero_rightmost_1bit(bits)) {
        uint32_t entry = ctx->tracking->walk.entries[raw_ctz(bits)];

        conn_side_count(conn_side_at(p->tracker->all, entry), -1,
                        ctx->frame.ip_len);
    }
}

/* Stores in '*tuple' that of 'key', with 'head' for its first word. */
static inline ALWAYS_INLINE void
key_get_tuple(const struct fastpath_key *key, uint32_t head, bool ipv6,
              struct conn_tuple *tuple)
{
    tuple->key.v = ((key->f.halves[1] & shortcut_tuple_bits(ipv6))
                    | (fastpath_u32x4) { head });
    if (ipv6) {
        memcpy(&tuple->a6, &key->a6, sizeof key->a6);
    }
}

static inline ALWAYS_INLINE struct conn_hash
key_hash(const struct fastpath_key *key, uint16_t zone, bool ipv6,
         const struct conn_secret *secret)
{
    return conn_hash_parts(conn_key_head(zone, key->f.nw_proto, ipv6),
                           &key->f.nw_src, key->a6.u64, ipv6, secret);
}

/* A wide load would stall on narrower stores, so this makes one. */
static inline ALWAYS_INLINE void
key_set_tuple(struct fastpath_key *key, const struct conn_tuple *tuple,
              bool ipv6)
{
    fastpath_u32x4 bits = shortcut_tuple_bits(ipv6);

    fastpath_join(key->f.halves[0],
                  (key->f.halves[1] & ~bits) | (tuple->key.v & bits),
                  &key->f.v);
    if (ipv6) {
        fastpath_join(tuple->a6.v[0], tuple->a6.v[1], &key->a6.v);
    }
}

static inline ALWAYS_INLINE void
ctx_get_packet(const struct packet_ctx *ctx, uint16_t zone, bool ipv6,
               struct conn_packet *packet)
{
    key_get_tuple(&ctx->key, conn_key_head(zone, ctx->key.f.nw_proto, ipv6),
                  ipv6, &packet->tuple);
    packet->l4 = fastpath_l4(&ctx->frame, ipv6);
    packet->l4_size = fastpath_l4_len(&ctx->frame, ipv6);
    packet->size = ctx->frame.ip_len;
    packet->is_error = false;
}

/* Notes whether 'ctx' is TCP or UDP that conntrack would find no fault in, and
 * returns that. */
static inline ALWAYS_INLINE bool
ctx_check(const struct packet_ctx *ctx, bool ipv6)
{
    bool is_intact = fastpath_is_intact(ctx->packet, &ctx->frame,
                                        ctx->key.f.nw_proto, ipv6);

    ctx->tracking->total.is_intact = is_intact;
    return is_intact;
}

static inline ALWAYS_INLINE struct fastpath_metadata
ctx_metadata(const struct packet_ctx *ctx, bool guarded)
{
    return (struct fastpath_metadata) {
        guarded ? &ctx->tracking->fields : NULL, ctx->packet
    };
}

/* Stores in '*key' the addresses, ports and protocol that the packet of
 * 'ctx' arrived with, which it must still have. */
static inline ALWAYS_INLINE void
ctx_arrival(const struct packet_ctx *ctx, bool ipv6,
            struct fastpath_key *key)
{
    const uint8_t *tuple = fastpath_tuple(&ctx->frame, ipv6);

    key->f = ctx->key.f;
    if (ipv6) {
        memcpy(&key->a6, tuple, sizeof key->a6);
    } else {
        memcpy(&key->f.nw_src, tuple, 2 * sizeof key->f.nw_src);
    }
    memcpy(&key->f.tp_src, fastpath_l4(&ctx->frame, ipv6),
           2 * sizeof key->f.tp_src);
}

/* Stock makes up an RSS hash as a packet arrives, which is before NAT. */
static inline ALWAYS_INLINE void
ctx_keep_rss(struct packet_ctx *ctx, bool ipv6)
{
    if (ctx->tracking->total.translated
        && !dp_packet_rss_valid(ctx->packet)) {
        struct fastpath_key key;

        ctx_arrival(ctx, ipv6, &key);
        fastpath_hash_rss(ctx->packet, &key, ipv6);
    }
}

static inline ALWAYS_INLINE bool
ctx_can_take(const struct packet_ctx *ctx,
             const struct fastpath_action *action, bool ipv6, bool stateful)
{
    /* A punt's limit is 0, so this catches punts too. */
    return (OVS_LIKELY(ctx->frame.ip_len <= action->max_ip_len)
            && (!stateful || !action->translates
                || fastpath_can_translate(action, &ctx->key.f,
                                          &ctx->frame, ipv6)));
}

static inline ALWAYS_INLINE void
ctx_take(struct packet_ctx *ctx, const struct fastpath_action *action,
         bool ipv6, bool stateful)
{
    fastpath_action_apply(action, &ctx->key.f);
    if (stateful && action->translates) {
        ctx->tracking->total.translated = true;
        if (ipv6) {
            fastpath_action_apply6(action, &ctx->key.a6);
        }
    }
}

/* Returns true if 'ctx' can take what follows the step that it is at. */
static inline ALWAYS_INLINE bool
ctx_can_step(const struct packet_ctx *ctx, bool ipv6)
{
    return ctx_can_take(ctx, ctx->action->then, ipv6, true);
}

/* Gives the packet of 'ctx', which must still be as it arrived, the RSS
 * hash that stock would have. */
static inline ALWAYS_INLINE void
ctx_set_rss(struct packet_ctx *ctx, bool ipv6)
{
    ctx_keep_rss(ctx, ipv6);
    fastpath_hash_rss(ctx->packet, &ctx->key, ipv6);
}

static inline ALWAYS_INLINE uintptr_t
credit_for(const struct fastpath_node *node)
{
    return (uintptr_t) node->stats + fastpath_fields_tagged(&node->value);
}

static inline ALWAYS_INLINE struct flow_stats *
credit_stats(uintptr_t credit)
{
    return (struct flow_stats *) (credit & ~(uintptr_t) 1);
}

static inline ALWAYS_INLINE uint32_t
credit_tag_size(uintptr_t credit)
{
    return (credit & 1) * VLAN_HEADER_LEN;
}

#endif /* fastpath/batch/context.h */
