/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The fast path's packet loop.
 *
 * A batch goes through short loops, each of which does one step for all of its
 * packets and prefetches for the next:
 *
 *   1. Parse each packet into a key.
 *   2. For each pass that stock would make, guess the packet's compiled
 *      megaflow, check the guess, and apply the actions to the key.
 *   3. Give up on any packet that could overtake one that has missed.
 *   4. Credit the megaflows, write the keys back, and send.
 *
 * Nothing changes before step 4, so a packet can miss at any earlier point and
 * the stock path finds it as it arrived. */

#include <config.h>
#include "dpif-netdev-ecmp-walk.h"

#include "bitmap.h"
#include "dpif-netdev-ecmp-cache.h"
#include "dpif-netdev-ecmp-hash8.h"
#include "dpif-netdev-ecmp-verify.h"
#include "netlink.h"
#include "spillway-compat.h"

#define TIMING_INTERVAL 64      /* Batches. */

/* Guessing that a packet repeats the last one's megaflow saves a table lookup.
 * A wrong guess costs this many times as much. */
#define TRAIN_RATIO 8

/* One packet. */
struct lane {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct ecmp_key key;
    struct ecmp_frame frame;
    struct dp_packet *packet;
    struct ecmp_stage *stage;           /* Of the next pass. */
    const struct ecmp_action *action;   /* Of the last pass so far. */
    size_t n_passes;                    /* Set at the exit. */
    const struct ecmp_node *nodes[SPILLWAY_MAX_PASSES];
};

/* Some of a batch's packets, in order. */
struct lanes {
    size_t n;
    struct lane *at[NETDEV_MAX_BURST + ECMP_HASH_WIDTH];
};

struct walk {
    struct lane lanes[NETDEV_MAX_BURST];
    struct lanes families[2];           /* IPv4 and IPv6. */
    uint32_t misses;                    /* A bit for each of 'lanes'. */
    uint32_t had_rss;                   /* Likewise, in ECMP_VERIFY only. */

    struct ecmp_exit *exits[NETDEV_MAX_BURST];      /* Those with packets. */
    size_t n_exits;

    struct ecmp *ecmp;
    struct ecmp_entry *entry;
};
BUILD_ASSERT_DECL(NETDEV_MAX_BURST <= 32);

#define FOR_EACH_LANE(LANE, LANES)                                      \
    for (struct lane *const *at__ = (LANES)->at,                        \
         *const *end__ = at__ + (LANES)->n, *LANE;                      \
         at__ < end__ && ((LANE) = *at__, true); at__++)

#define COLD __attribute__((noinline, cold))

static COLD void
miss(struct walk *w, const struct lane *lane, enum ecmp_miss reason)
{
    w->misses |= 1u << (lane - w->lanes);
    spillway_counter_add(&w->ecmp->stats.misses[reason], 1);
}

static inline ALWAYS_INLINE void
parse_packets(struct walk *w, const struct dp_packet_batch *batch)
{
    struct lane **ipv4 = w->families[0].at, **ipv6 = w->families[1].at;
    struct dp_packet *const *end = &batch->packets[batch->count];
    struct lane *lane = w->lanes;

    for (struct dp_packet *const *p = batch->packets; p < end; p++) {
        OVS_PREFETCH_WRITE((char *) dp_packet_base(*p) + __packet_data(*p));
    }
    for (struct dp_packet *const *p = batch->packets; p < end; p++, lane++) {
        enum ecmp_miss reason;

        lane->packet = *p;
        reason = ecmp_parse(lane->packet, &lane->key, &lane->frame);
        if (OVS_UNLIKELY(reason != ECMP_HIT)) {
            miss(w, lane, reason);
        } else if (lane->frame.ipv6) {
            *ipv6++ = lane;
        } else {
            *ipv4++ = lane;
        }
    }
    w->families[0].n = ipv4 - w->families[0].at;
    w->families[1].n = ipv6 - w->families[1].at;
}

/* Finds or compiles the node for 'lane' in 'pass', after a wrong guess.  On
 * failure, counts the miss and returns null. */
static __attribute__((noinline)) const struct ecmp_node *
resolve_node(struct walk *w, struct lane *lane, int pass)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct ecmp_stage *stage = (pass ? lane->stage
                                     : w->entry->stages[lane->frame.ipv6]);
    struct ecmp_cache *cache = w->ecmp->cache;
    uint32_t index = ecmp_stage_search(cache, stage, &lane->key);

    if (index == ECMP_NO_NODE) {
        if (ecmp_cache_is_full(cache)) {
            miss(w, lane, ECMP_MISS_FULL);
            return NULL;
        } else if (ovs_mutex_trylock(&cache->pmd->flow_mutex)) {
            miss(w, lane, ECMP_MISS_BUSY);
            return NULL;
        }
        index = ecmp_cache_learn(cache, stage, &lane->key);
        ovs_mutex_unlock(&cache->pmd->flow_mutex);

        if (index == ECMP_NO_NODE) {
            miss(w, lane, ECMP_MISS_NO_MEGAFLOW);
            return NULL;
        } else if (cache->nodes[index].action->verdict != ECMP_VERDICT_PUNT) {
            w->entry->learned = true;
        }
    }
    return lane->nodes[pass] = &cache->nodes[index];
}

static COLD void
refuse(struct walk *w, const struct lane *lane,
       const struct ecmp_action *action)
{
    if (action->verdict == ECMP_VERDICT_PUNT) {
        miss(w, lane, ECMP_MISS_ACTION);
        spillway_counter_add(&w->ecmp->stats.blockers[action->blocker], 1);
    } else {
        miss(w, lane, ECMP_MISS_TOO_LONG);
    }
}

/* Guesses the first node of each of 'lanes'.  Returns how many differ from the
 * one before. */
static inline ALWAYS_INLINE size_t
guess_first(struct walk *w, const struct lanes *lanes, bool ipv6)
{
    const struct ecmp_cache *cache = w->ecmp->cache;
    struct ecmp_stage *stage = w->entry->stages[ipv6];
    const struct ecmp_node *node = &cache->nodes[stage->slots[0]];
    size_t n_changes = 0;

    if (w->entry->in_trains[ipv6]) {
        FOR_EACH_LANE (lane, lanes) {
            lane->nodes[0] = node;
        }
        return 0;
    }

    FOR_EACH_LANE (lane, lanes) {
        const struct ecmp_node *last = node;

        node = &cache->nodes[ecmp_stage_probe(cache, stage, &lane->key, ipv6)];
        n_changes += node != last;
        lane->nodes[0] = node;
        ecmp_node_prefetch(cache, node, ipv6);
    }
    return n_changes;
}

static inline ALWAYS_INLINE void
guess_next(const struct ecmp_cache *cache, struct lane *lane, int pass,
           uint8_t dp_hash, bool ipv6)
{
    struct ecmp_stage *stage = lane->stage;
    uint32_t index;

    lane->key.f.dp_hash = dp_hash;
    index = (OVS_LIKELY(stage->slot_mask)
             ? stage->slots[dp_hash & stage->slot_mask]
             : ecmp_stage_probe(cache, stage, &lane->key, ipv6));
    lane->nodes[pass] = &cache->nodes[index];
    ecmp_node_prefetch(cache, &cache->nodes[index], ipv6);
}

/* A word for each packet of a batch. */
union words {
    ecmp_u32x8 vectors[NETDEV_MAX_BURST / ECMP_HASH_WIDTH];
    uint32_t words[NETDEV_MAX_BURST];
};

/* Runs the hash action that all of 'lanes' have. */
static inline ALWAYS_INLINE void
hash_alike(struct lanes *lanes, bool ipv6, union words *hashes)
{
    const struct ecmp_action *action = lanes->at[0]->action;
    union words teids = { .words = { 0 } };
    size_t n = lanes->n;

    for (size_t i = 0; action->hash_alg == ECMP_HASH_TUNNEL && i < n; i++) {
        const struct lane *lane = lanes->at[i];

        teids.words[i] = ecmp_teid(&lane->key, &lane->frame, ipv6);
    }
    for (size_t i = n; i % ECMP_HASH_WIDTH; i++) {
        lanes->at[i] = lanes->at[0];
    }
    for (size_t i = 0; i * ECMP_HASH_WIDTH < n; i++) {
        const struct ecmp_key *keys[ECMP_HASH_WIDTH];

        ECMP_UNROLL
        for (size_t j = 0; j < ECMP_HASH_WIDTH; j++) {
            keys[j] = &lanes->at[i * ECMP_HASH_WIDTH + j]->key;
        }
        ecmp_hash_vector(keys, &teids.vectors[i], ipv6, action->hash_alg,
                         action->hash_basis, &hashes->vectors[i]);
    }
}

/* Runs the hash actions of the last pass, and guesses the nodes of 'pass'.
 * 'alike' says that all of 'lanes' have the same hash action. */
static inline ALWAYS_INLINE void
hash_and_guess(const struct ecmp_cache *cache, struct lanes *lanes, int pass,
               bool alike, bool ipv6)
{
    const struct ecmp_action *action = lanes->at[0]->action;
    size_t n = lanes->n;

    if (alike && n > 2 && ecmp_hash_has_vector(action->hash_alg)) {
        union words hashes;

        hash_alike(lanes, ipv6, &hashes);
        for (size_t i = 0; i < n; i++) {
            guess_next(cache, lanes->at[i], pass, hashes.words[i], ipv6);
        }
        return;
    }

    FOR_EACH_LANE (lane, lanes) {
        action = lane->action;
        guess_next(cache, lane, pass,
                   action->hash_alg == ECMP_NO_HASH
                   ? lane->key.f.dp_hash
                   : ecmp_hash(lane->packet, &lane->key, &lane->frame, ipv6,
                               action->hash_alg, action->hash_basis), ipv6);
    }
}

/* Takes 'in' through 'pass'.  Stores in 'out', which may be 'in', those that
 * need another.  Adds the wrong guesses to '*n_wrong'.  Returns true if all of
 * 'out' have the same hash action. */
static inline ALWAYS_INLINE bool
take_pass(struct walk *w, const struct lanes *in, struct lanes *out, int pass,
          size_t *n_wrong, bool ipv6, enum ecmp_isa isa)
{
    const struct ecmp_cache *cache = w->ecmp->cache;
    uint64_t all = UINT64_MAX, any = 0;
    struct lane **next = out->at;

    FOR_EACH_LANE (lane, in) {
        const struct ecmp_node *node = lane->nodes[pass];
        const struct ecmp_action *action;
        struct ecmp_stage *stage;

        if (OVS_UNLIKELY(!ecmp_node_matches(cache, node, &lane->key, ipv6,
                                            isa))) {
            *n_wrong += 1;
            node = resolve_node(w, lane, pass);
            if (!node) {
                continue;
            }
        }
        action = node->action;
        stage = node->next;
        spillway_megaflow_prefetch_stats(node->flow);

        /* A punt's limit is 0, so this catches punts too. */
        if (OVS_UNLIKELY(lane->frame.ip_len > action->max_ip_len)) {
            refuse(w, lane, action);
            continue;
        }

        ecmp_action_apply(action, &lane->key.f);
        lane->action = action;
        if (stage) {
            uint64_t hash;

            OVS_PREFETCH(stage);
            OVS_PREFETCH(stage->inline_slots);
            lane->stage = stage;
            *next++ = lane;

            memcpy(&hash, &action->hash_alg, sizeof hash);
            all &= hash;
            any |= hash;
        } else {
            lane->n_passes = pass + 1;
        }
    }
    out->n = next - out->at;
    return all == any;
}
BUILD_ASSERT_DECL(offsetof(struct ecmp_action, hash_basis)
                  == offsetof(struct ecmp_action, hash_alg) + 4);

/* Takes the packets of one family through their passes. */
static inline ALWAYS_INLINE void
take_passes(struct walk *w, bool ipv6, enum ecmp_isa isa)
{
    const struct lanes *family = &w->families[ipv6];
    struct lanes pending;
    size_t n_changes;
    bool alike;

    if (!family->n) {
        return;
    }

    n_changes = guess_first(w, family, ipv6);
    alike = take_pass(w, family, &pending, 0, &n_changes, ipv6, isa);
    w->entry->in_trains[ipv6] = n_changes * TRAIN_RATIO <= family->n;

    for (int pass = 1; pending.n && pass < SPILLWAY_MAX_PASSES; pass++) {
        hash_and_guess(w->ecmp->cache, &pending, pass, alike, ipv6);
        alike = take_pass(w, &pending, &pending, pass, &n_changes, ipv6, isa);
    }
    FOR_EACH_LANE (lane, &pending) {
        miss(w, lane, ECMP_MISS_TOO_DEEP);
    }
}

/* Hits are sent before the stock path sees the misses, so this makes a miss of
 * each of the first 'n' lanes that follows a miss between the same two hosts.
 * Addresses are all that a fragment is sure to share with the rest of its
 * flow.  Then leaves only hits in the families. */
static __attribute__((noinline)) void
keep_order(struct walk *w, size_t n)
{
    enum { N_BITS = 1024 };
    unsigned long missed[BITMAP_N_LONGS(N_BITS)] = { 0 };
    uint32_t hits = ~w->misses & (UINT64_C(0xffffffff) >> (32 - n));

    for (size_t i = raw_ctz(w->misses); i < n && hits >> i; i++) {
        uint32_t hash;

        if (!ecmp_host_pair(w->lanes[i].packet, &hash)) {
            continue;
        } else if (!(hits & (1u << i))) {
            bitmap_set1(missed, hash % N_BITS);
        } else if (bitmap_is_set(missed, hash % N_BITS)) {
            miss(w, &w->lanes[i], ECMP_MISS_ORDER);
        }
    }

    for (size_t i = 0; i < ARRAY_SIZE(w->families); i++) {
        struct lanes *family = &w->families[i];
        size_t n_hits = 0;

        FOR_EACH_LANE (lane, family) {
            family->at[n_hits] = lane;
            n_hits += !(w->misses & (1u << (lane - w->lanes)));
        }
        family->n = n_hits;
    }
}

/* Returns the size of the tag that packets have as they enter 'node'. */
static inline ALWAYS_INLINE uint32_t
tag_size(const struct ecmp_node *node)
{
    return ecmp_fields_tagged(&node->value) ? VLAN_HEADER_LEN : 0;
}

static inline ALWAYS_INLINE void
credit_megaflows(struct walk *w, const struct lanes *lanes, bool ipv6)
{
    long long int now = w->ecmp->pmd->ctx.now / 1000;
    size_t n_passes = 0;

    /* The packets of a train are credited to its megaflow all at once. */
    const struct ecmp_node *train = (w->entry->in_trains[ipv6]
                                     ? lanes->at[0]->nodes[0] : NULL);
    uint32_t train_packets = 0, train_bytes = 0;
    uint16_t train_flags = 0;

    FOR_EACH_LANE (lane, lanes) {
        const struct ecmp_node *const *node = lane->nodes;
        const struct ecmp_node *const *end = node + lane->n_passes;
        uint16_t tcp_flags = TCP_FLAGS(lane->key.f.tcp_flags);

        n_passes += lane->n_passes;
        if (*node == train) {
            train_packets++;
            train_bytes += lane->frame.untagged_size;
            train_flags |= tcp_flags;
            node++;
        }
        for (; node < end; node++) {
            spillway_megaflow_credit((*node)->flow, 1,
                                     lane->frame.untagged_size
                                     + tag_size(*node), tcp_flags, now);
        }
    }
    if (train) {
        spillway_megaflow_credit(train->flow, train_packets,
                                 train_bytes + train_packets * tag_size(train),
                                 train_flags, now);
    }
    spillway_counter_add(&w->ecmp->stats.passes, n_passes);
}

/* Rewrites the packets of 'lanes', and adds each to the batch of its exit. */
static inline ALWAYS_INLINE void
finish_packets(struct walk *w, const struct lanes *lanes, bool ipv6)
{
    size_t n_exits = w->n_exits;

    FOR_EACH_LANE (lane, lanes) {
        const struct ecmp_action *action = lane->action;
        struct dp_packet *packet = lane->packet;
        struct ecmp_exit *exit = action->exit;
        size_t count = exit->batch.count;

        w->exits[n_exits] = exit;
        n_exits += !count;
        exit->batch.packets[count] = packet;
        exit->batch.count = count + 1;

        /* This is all the metadata that sending a packet reads. */
        packet->md.skb_priority = action->skb_priority;
        ecmp_rewrite(packet, &lane->frame, &lane->key.f, ipv6);
    }
    w->n_exits = n_exits;
}

/* Gives an RSS hash to the packets of 'lanes' whose exits need one. */
static inline ALWAYS_INLINE void
set_rss_hashes(const struct walk *w, const struct lanes *lanes, bool ipv6)
{
    bool needed = w->ecmp->need_rss;

    for (size_t i = 0; i < w->n_exits; i++) {
        needed |= w->exits[i]->spec.type == OVS_ACTION_ATTR_LB_OUTPUT;
    }
    if (OVS_UNLIKELY(needed)) {
        FOR_EACH_LANE (lane, lanes) {
            ecmp_hash_rss(lane->packet, &lane->key, ipv6);
        }
    }
}

/* Like finish_packets() and set_rss_hashes(), but also compares each packet
 * with what the stock path makes of a copy. */
static __attribute__((noinline)) void
finish_and_verify(struct walk *w, const struct lanes *lanes, bool ipv6)
{
    FOR_EACH_LANE (lane, lanes) {
        struct dp_packet *original = dp_packet_clone(lane->packet);
        struct ecmp_outcome outcome = {
            .packet = lane->packet,
            .exit = lane->action->exit_spec,
            .n_passes = lane->n_passes,
        };
        struct lanes one;

        for (size_t i = 0; i < lane->n_passes; i++) {
            outcome.passes[i] = (struct ecmp_pass) {
                .flow = lane->nodes[i]->flow,
                .size = lane->frame.untagged_size + tag_size(lane->nodes[i]),
                .tcp_flags = TCP_FLAGS(lane->key.f.tcp_flags),
            };
        }
        if (!(w->had_rss & (1u << (lane - w->lanes)))) {
            *dp_packet_ol_flags_ptr(original) &= ~DP_PACKET_OL_RSS_HASH;
        }
        one.n = 1;
        one.at[0] = lane;
        finish_packets(w, &one, ipv6);
        set_rss_hashes(w, &one, ipv6);
        ecmp_verify(w->ecmp, original, w->entry->port_no, &outcome);
        dp_packet_delete(original);
    }
}

static inline ALWAYS_INLINE void
finish_family(struct walk *w, bool ipv6)
{
    const struct lanes *family = &w->families[ipv6];

    if (!family->n) {
        return;
    }

    credit_megaflows(w, family, ipv6);
    if (OVS_UNLIKELY(w->ecmp->mode == ECMP_VERIFY)) {
        finish_and_verify(w, family, ipv6);
    } else {
        finish_packets(w, family, ipv6);
        set_rss_hashes(w, family, ipv6);
    }
}

/* Does everything but send. */
static inline ALWAYS_INLINE void
process(struct walk *w, const struct dp_packet_batch *batch, enum ecmp_isa isa)
{
    parse_packets(w, batch);
    take_passes(w, false, isa);
    take_passes(w, true, isa);
    if (OVS_UNLIKELY(w->misses)) {
        keep_order(w, batch->count);
    }
    finish_family(w, false);
    finish_family(w, true);
}

static __attribute__((noinline)) void
process_base(struct walk *w, const struct dp_packet_batch *batch)
{
    process(w, batch, ECMP_ISA_BASE);
}

static __attribute__((noinline, flatten)) ECMP_TARGET_AVX2 void
process_avx2(struct walk *w, const struct dp_packet_batch *batch)
{
    process(w, batch, ECMP_ISA_AVX2);
}

/* SPILLWAY_ECMP_ISA=base in the environment rules out the others. */
enum ecmp_isa
ecmp_best_isa(void)
{
#ifdef __x86_64__
    if (!nullable_string_is_equal(getenv("SPILLWAY_ECMP_ISA"), "base")
        && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
        return ECMP_ISA_AVX2;
    }
#endif
    return ECMP_ISA_BASE;
}

static void
send_packets(const struct walk *w)
{
    for (size_t i = 0; i < w->n_exits; i++) {
        struct ecmp_exit *exit = w->exits[i];
        struct {
            struct nlattr header;
            uint32_t arg;
        } action = { { sizeof action, exit->spec.type }, exit->spec.arg };

        dp_netdev_pmd_execute(w->ecmp->pmd, &exit->batch, &action.header,
                              exit->spec.type ? sizeof action : 0);
        dp_packet_batch_init(&exit->batch);
    }
}

/* Forwards those packets in 'batch' that the cache can handle.  The others
 * stay in 'batch', unchanged and in order. */
void
ecmp_walk(struct ecmp *ecmp, struct ecmp_entry *entry,
          struct dp_packet_batch *batch)
{
    struct pmd_perf_stats *perf = &ecmp->pmd->perf_stats;
    uint64_t start = 0;
    struct walk w;

    if (OVS_UNLIKELY(!(ecmp->n_batches++ % TIMING_INTERVAL))) {
        start = cycles_counter_update(perf);
    }
    w.ecmp = ecmp;
    w.entry = entry;
    w.misses = w.had_rss = 0;
    w.n_exits = 0;
    for (size_t i = 0; ecmp->mode == ECMP_VERIFY && i < batch->count; i++) {
        w.had_rss |= dp_packet_rss_valid(batch->packets[i]) ? 1u << i : 0;
    }
    (ecmp->isa == ECMP_ISA_AVX2 ? process_avx2 : process_base)(&w, batch);
    if (OVS_UNLIKELY(start)) {
        spillway_counter_add(&ecmp->stats.timed_cycles,
                             cycles_counter_update(perf) - start);
        spillway_counter_add(&ecmp->stats.timed_packets, batch->count);
    }

    send_packets(&w);

    batch->count = 0;
    for (; w.misses; w.misses = zero_rightmost_1bit(w.misses)) {
        batch->packets[batch->count++] = batch->packets[raw_ctz(w.misses)];
    }
}
