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
 *   3. Give up on any packet that could overtake another of its flow.
 *   4. Credit the megaflows, write the keys back, and send.
 *
 * Nothing changes before step 4, so a packet can miss at any earlier point and
 * the stock path finds it as it arrived.
 *
 * The loop is compiled twice: for packets that have just been received, and
 * for "resumed" ones, which stock's actions have recirculated after conntrack
 * or a tunnel.  Only those have metadata. */

#include <config.h>
#include "fastpath/walk.h"

#include "bitmap.h"
#include "fastpath/finish.h"
#include "fastpath/walker.h"
#include "ovs/compat.h"

#define TIMING_INTERVAL 64      /* Batches. */

/* Guessing that a packet repeats the last one's megaflow saves a table lookup.
 * A wrong guess costs this many times as much. */
#define TRAIN_RATIO 8

/* So few megaflows stay in the CPU's caches without prefetching. */
#define SMALL_CACHE_NODES 256

#define COLD __attribute__((noinline, cold))

static COLD void
miss(struct walk *w, const struct lane *lane, enum ecmp_miss reason)
{
    struct ecmp_stats *stats = &w->ecmp->stats;

    w->misses |= 1u << (lane - w->lanes);
    spillway_counter_add(w->entry->context.start
                         ? &stats->resume_misses[reason]
                         : &stats->misses[reason], 1);
}

static inline ALWAYS_INLINE enum ecmp_miss
parse_resumed(const struct walk *w, struct lane *lane)
{
    const struct dp_packet *packet = lane->packet;
    enum ecmp_miss reason;

    if (OVS_UNLIKELY(!spillway_packet_can_resume(packet))) {
        return ECMP_MISS_OFFLOAD;
    }
    reason = ecmp_parse_headers(packet, &lane->key, &lane->frame);
    lane->key.f.dp_hash = packet->md.dp_hash;

    /* Conntrack can add reassembled packets to a batch. */
    return (OVS_LIKELY(ecmp_context_fits(&w->entry->context, &packet->md))
            ? reason : ECMP_MISS_FRAGMENT);
}

static inline ALWAYS_INLINE void
parse_packets(struct walk *w, const struct dp_packet_batch *batch,
              bool resumed)
{
    struct lane **ipv4 = w->families[0].at, **ipv6 = w->families[1].at;
    struct dp_packet *const *end = &batch->packets[batch->count];
    struct lane *lane = w->lanes;

    for (struct dp_packet *const *p = batch->packets; !resumed && p < end;
         p++) {
        OVS_PREFETCH_WRITE((char *) dp_packet_base(*p) + __packet_data(*p));
    }
    for (struct dp_packet *const *p = batch->packets; p < end; p++, lane++) {
        enum ecmp_miss reason;

        lane->packet = *p;
        reason = (resumed
                  ? parse_resumed(w, lane)
                  : ecmp_parse(lane->packet, &lane->key, &lane->frame));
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

static inline ALWAYS_INLINE bool
guard_holds(const struct ecmp_cache *cache, const struct ecmp_node *node,
            const struct lane *lane, bool resumed)
{
    return (!resumed
            || ecmp_guard_holds(cache->rests[node - cache->nodes].guard,
                                &lane->packet->md));
}

/* Compiles the node for 'lane' in 'pass'.  Needs the PMD's 'flow_mutex'. */
static uint32_t
learn_node(struct walk *w, struct lane *lane, int pass)
{
    struct ecmp_cache *cache = w->ecmp->cache;
    struct ecmp_context context = w->entry->context;
    struct ecmp_stage *stage;
    uint32_t index;

    if (pass) {
        return ecmp_cache_learn(cache, lane->stage, &lane->key, lane->packet);
    }

    /* A stage where packets resume lasts only as long as its nodes. */
    context.ipv6 = lane->frame.ipv6;
    stage = ecmp_stage_ref(cache, &context);
    index = ecmp_cache_learn(cache, stage, &lane->key, lane->packet);
    if (index != ECMP_NO_NODE) {
        w->entry->stages[context.ipv6] = stage;
    }
    ecmp_stage_unref(cache, stage);
    return index;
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
    size_t n_rivals = 0;
    uint32_t index;

    index = ecmp_stage_search(cache, stage, &lane->key, &lane->packet->md,
                              &n_rivals);
    if (index == ECMP_NO_NODE) {
        if (ecmp_cache_is_full(cache) || n_rivals >= ECMP_MAX_RIVALS) {
            miss(w, lane, ECMP_MISS_FULL);
            return NULL;
        } else if (ovs_mutex_trylock(&cache->pmd->flow_mutex)) {
            miss(w, lane, ECMP_MISS_BUSY);
            return NULL;
        }
        index = learn_node(w, lane, pass);
        ovs_mutex_unlock(&cache->pmd->flow_mutex);

        if (index == ECMP_NO_NODE) {
            miss(w, lane, ECMP_MISS_NO_MEGAFLOW);
            return NULL;
        } else if (cache->nodes[index].action->verdict != ECMP_VERDICT_PUNT) {
            w->entry->learned = true;
        }
    }
    return &cache->nodes[index];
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
guess_first(struct walk *w, const struct lanes *lanes, bool ipv6, bool resumed)
{
    const struct ecmp_cache *cache = w->ecmp->cache;
    struct ecmp_stage *stage = w->entry->stages[ipv6];
    const struct ecmp_node *node = &cache->nodes[stage->slots[0]];
    size_t n_changes = 0;

    if (resumed && stage->slot_mask) {
        FOR_EACH_LANE (lane, lanes) {
            lane->node = &cache->nodes[stage->slots[lane->key.f.dp_hash
                                                    & stage->slot_mask]];
        }
        return lanes->n;
    } else if (stage->in_trains) {
        FOR_EACH_LANE (lane, lanes) {
            lane->node = node;
        }
        return 0;
    }

    FOR_EACH_LANE (lane, lanes) {
        const struct ecmp_node *last = node;

        node = &cache->nodes[ecmp_stage_probe(cache, stage, &lane->key, ipv6)];
        n_changes += node != last;
        lane->node = node;
        ecmp_node_prefetch(cache, node, ipv6);
    }
    return n_changes;
}

static inline ALWAYS_INLINE void
set_hash(struct lane *lane, uint32_t dp_hash)
{
    lane->dp_hash = dp_hash;
    lane->key.f.dp_hash = dp_hash;
}

static inline ALWAYS_INLINE void
guess_next(const struct ecmp_cache *cache, struct lane *lane, bool ipv6)
{
    struct ecmp_stage *stage = lane->stage;
    uint32_t index;

    index = (OVS_LIKELY(stage->slot_mask)
             ? stage->slots[lane->key.f.dp_hash & stage->slot_mask]
             : ecmp_stage_probe(cache, stage, &lane->key, ipv6));
    lane->node = &cache->nodes[index];
    ecmp_node_prefetch(cache, &cache->nodes[index], ipv6);
}

/* What the packets of a batch have had in common in their last pass. */
enum likeness {
    UNLIKE,
    SAME_HASH,                  /* The hash action. */
    SAME_NODE,
};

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
    bool has_teids = action->hash_alg == SPILLWAY_HASH_TUNNEL;
    size_t n = lanes->n;
    union words teids;

    for (; n % ECMP_HASH_WIDTH; n++) {
        lanes->at[n] = lanes->at[0];
    }

    /* A vector load stalls on words that have only just been stored. */
    for (size_t i = 0; has_teids && i < n; i++) {
        const struct lane *lane = lanes->at[i];

        teids.words[i] = ecmp_teid(&lane->key, &lane->frame, ipv6);
    }
    for (size_t i = 0; i * ECMP_HASH_WIDTH < n; i++) {
        struct lane *const *at = &lanes->at[i * ECMP_HASH_WIDTH];
        const struct ecmp_key *keys[ECMP_HASH_WIDTH];
        ecmp_u32x8 teid = { 0 };

        ECMP_UNROLL
        for (size_t j = 0; j < ECMP_HASH_WIDTH; j++) {
            keys[j] = &at[j]->key;
        }
        if (has_teids) {
            teid = teids.vectors[i];
        }
        ecmp_hash_vector(keys, &teid, ipv6, action->hash_alg,
                         action->hash_basis, &hashes->vectors[i]);
    }
}

/* Runs the hash actions of the last pass, and guesses the next nodes. */
static inline ALWAYS_INLINE void
hash_and_guess(const struct ecmp_cache *cache, struct lanes *lanes,
               enum likeness likeness, bool ipv6)
{
    const struct ecmp_action *action = lanes->at[0]->action;
    size_t n = lanes->n;

    if (likeness != UNLIKE && n > 2
        && ecmp_hash_has_vector(action->hash_alg)) {
        union words hashes;
        const uint32_t *hash = hashes.words;
        const uint32_t *slots = lanes->at[0]->stage->slots;
        uint32_t slot_mask = lanes->at[0]->stage->slot_mask;
        const struct ecmp_node *nodes = cache->nodes;

        hash_alike(lanes, ipv6, &hashes);
        if (likeness == SAME_NODE && slot_mask) {
            /* One stage has few nodes, and they are in constant use. */
            FOR_EACH_LANE (lane, lanes) {
                uint32_t dp_hash = *hash++;

                lane->node = &nodes[slots[dp_hash & slot_mask]];
                set_hash(lane, dp_hash);
            }
            return;
        }
        FOR_EACH_LANE (lane, lanes) {
            set_hash(lane, *hash++);
            guess_next(cache, lane, ipv6);
        }
        return;
    }

    FOR_EACH_LANE (lane, lanes) {
        action = lane->action;
        if (action->hash_alg != ECMP_NO_HASH) {
            set_hash(lane, ecmp_hash(lane->packet, &lane->key, &lane->frame,
                                     ipv6, action->hash_alg,
                                     action->hash_basis));
        }
        guess_next(cache, lane, ipv6);
    }
}

/* Takes 'in' through 'pass'.  Stores in 'out', which may be 'in', those that
 * need another.  Adds the wrong guesses to '*n_wrong'.  Returns the likeness
 * of 'out'. */
static inline ALWAYS_INLINE enum likeness
take_pass(struct walk *w, const struct lanes *in, struct lanes *out, int pass,
          size_t *n_wrong, bool ipv6, bool resumed, enum ecmp_isa isa)
{
    const struct ecmp_cache *cache = w->ecmp->cache;
    bool is_large = cache->n_nodes > SMALL_CACHE_NODES;
    uint64_t all = UINT64_MAX, any = 0;
    struct lane **next = out->at;

    FOR_EACH_LANE (lane, in) {
        const struct ecmp_node *node = lane->node;
        const struct ecmp_action *action;
        struct ecmp_stage *stage;

        if (OVS_UNLIKELY(!ecmp_node_matches(cache, node, &lane->key, ipv6, isa)
                         || !guard_holds(cache, node, lane, resumed))) {
            *n_wrong += 1;
            node = resolve_node(w, lane, pass);
            if (!node) {
                continue;
            }
        }
        action = node->action;
        stage = node->next;
        if (is_large) {
            spillway_megaflow_prefetch_stats(node->flow);
        }
        lane->credits[pass] = credit_for(node);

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
    return all == any ? SAME_HASH : UNLIKE;
}
BUILD_ASSERT_DECL(offsetof(struct ecmp_action, hash_basis)
                  == offsetof(struct ecmp_action, hash_alg) + 4);

/* If all of 'in' repeat the first node of the last batch, takes them through
 * the first pass as take_pass() would, and returns true.  The node then stays
 * in registers. */
static inline ALWAYS_INLINE bool
take_train(const struct walk *w, const struct lanes *in, struct lanes *out,
           bool ipv6, bool resumed, enum ecmp_isa isa)
{
    const struct ecmp_cache *cache = w->ecmp->cache;
    uint32_t index = w->entry->stages[ipv6]->slots[0];
    const struct ecmp_node *node = &cache->nodes[index];
    const struct ecmp_action *action = node->action;
    struct ecmp_stage *stage = node->next;
    ecmp_u32x8 diff = { 0 };
    uint16_t longest = 0;
    bool held = true;

    FOR_EACH_LANE (lane, in) {
        ecmp_node_compare(cache, node, &lane->key, ipv6, &diff);
        longest = MAX(longest, lane->frame.ip_len);
        held &= guard_holds(cache, node, lane, resumed);
    }
    if (!ecmp_is_zero(&diff, isa) || !held || longest > action->max_ip_len) {
        return false;
    }

    const struct ecmp_action rewrite = *action;
    uintptr_t credit = credit_for(node);

    FOR_EACH_LANE (lane, in) {
        ecmp_action_apply(&rewrite, &lane->key.f);
        lane->action = action;
        lane->stage = stage;
        lane->credits[0] = credit;
        lane->n_passes = 1;
    }
    memcpy(out->at, in->at, NETDEV_MAX_BURST * sizeof(struct lane *));
    out->n = stage ? in->n : 0;
    return true;
}

/* Takes the packets of one family through their passes. */
static inline ALWAYS_INLINE void
take_passes(struct walk *w, bool ipv6, bool resumed, enum ecmp_isa isa)
{
    const struct lanes *family = &w->families[ipv6];
    struct ecmp_stage **first = &w->entry->stages[ipv6];
    int max_passes = SPILLWAY_MAX_PASSES;
    struct lanes pending;
    size_t n_changes = 0;
    enum likeness likeness = SAME_NODE;

    if (!family->n) {
        return;
    } else if (resumed) {
        struct ecmp_context context = w->entry->context;

        context.ipv6 = ipv6;
        *first = ecmp_stage_find(w->ecmp->cache, &context);
        max_passes -= context.depth;
    }

    if (!(*first)->in_trains
        || !take_train(w, family, &pending, ipv6, resumed, isa)) {
        n_changes = guess_first(w, family, ipv6, resumed);
        likeness = take_pass(w, family, &pending, 0, &n_changes, ipv6, resumed,
                             isa);
        (*first)->in_trains = n_changes * TRAIN_RATIO <= family->n;
    }

    for (int pass = 1; pending.n && pass < max_passes; pass++) {
        hash_and_guess(w->ecmp->cache, &pending, likeness, ipv6);
        likeness = take_pass(w, &pending, &pending, pass, &n_changes, ipv6,
                             resumed, isa);
    }
    FOR_EACH_LANE (lane, &pending) {
        miss(w, lane, ECMP_MISS_TOO_DEEP);
    }
}

static inline ALWAYS_INLINE bool
go_same_way(const struct lane *a, const struct lane *b)
{
    const struct ecmp_exit *exit = a->action->exit;
    uintptr_t diff = a->n_passes ^ b->n_passes;

    if (exit != b->action->exit || !exit->id.tail) {
        return exit == b->action->exit;
    }
    for (size_t i = 0; !diff && i < a->n_passes; i++) {
        diff = a->credits[i] ^ b->credits[i];
    }
    return !diff;
}

/* Exits are run one after another, and conntrack can send a connection's first
 * packet to another than the rest.  Stock also takes one megaflow's packets
 * through their commits before it looks up the next one's.  So where a
 * connection's packets part ways, this puts off the remaining ones. */
static inline ALWAYS_INLINE void
keep_connections_together(struct walk *w, bool ipv6)
{
    enum { SLOT_BITS = 8, N_SLOTS = 1 << SLOT_BITS };
    const struct lanes *family = &w->families[ipv6];
    uint8_t slots[N_SLOTS];     /* 0, or 1 + an index into 'family'. */
    uint64_t hashes[NETDEV_MAX_BURST];

    if (family->n < 2) {
        return;
    }

    memset(slots, 0, sizeof slots);
    for (size_t i = 0; i < family->n; i++) {
        const struct lane *lane = family->at[i];
        const struct ecmp_key *key = &lane->key;
        uint64_t hash = key->f.u64[3];
        size_t j;

        if (OVS_UNLIKELY(w->misses & (1u << (lane - w->lanes)))) {
            continue;
        }
        hash += (ipv6 ? key->a6.u64[1] * 3 + key->a6.u64[3] * 5
                      : (OVS_FORCE uint64_t) key->f.nw_src << 16);
        hashes[i] = hash * UINT64_C(0x9e3779b97f4a7c15);

        j = hashes[i] >> (64 - SLOT_BITS);
        while (OVS_UNLIKELY(slots[j]) && hashes[slots[j] - 1] != hashes[i]) {
            j = (j + 1) % N_SLOTS;
        }
        if (slots[j]) {
            const struct lane *last = family->at[slots[j] - 1];

            if (!go_same_way(last, lane)
                || w->put_off & (1u << (last - w->lanes))) {
                w->put_off |= 1u << (lane - w->lanes);
            }
        }
        slots[j] = i + 1;
    }
}

/* Leaves in the families only the lanes that are not in 'w->misses'. */
static void
forget_misses(struct walk *w)
{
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

/* Hits are sent before the stock path sees the misses, so this makes a miss of
 * each of the first 'n' lanes that follows a miss between the same two hosts.
 * Addresses are all that a fragment is sure to share with the rest of its
 * flow.  Then leaves only hits in the families. */
static __attribute__((noinline)) void
keep_order(struct walk *w, size_t n)
{
    enum { N_BITS = 1024 };
    unsigned long missed[BITMAP_N_LONGS(N_BITS)] = { 0 };
    uint32_t hits;

    /* What was put off cannot wait for another walk. */
    for (; w->put_off; w->put_off = zero_rightmost_1bit(w->put_off)) {
        miss(w, &w->lanes[raw_ctz(w->put_off)], ECMP_MISS_ORDER);
    }

    hits = ~w->misses & (UINT64_C(0xffffffff) >> (32 - n));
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
    forget_misses(w);
}

/* Does everything but send. */
static inline ALWAYS_INLINE void
process(struct walk *w, const struct dp_packet_batch *batch, bool resumed,
        enum ecmp_isa isa)
{
    parse_packets(w, batch, resumed);
    take_passes(w, false, resumed, isa);
    take_passes(w, true, resumed, isa);
    if (resumed || OVS_UNLIKELY(w->ecmp->cache->n_tails)) {
        keep_connections_together(w, false);
        keep_connections_together(w, true);
    }
    if (OVS_UNLIKELY(w->misses)) {
        keep_order(w, batch->count);
    } else if (OVS_UNLIKELY(w->put_off)) {
        w->misses = w->put_off;
        forget_misses(w);
    }
    finish_family(w, false, resumed);
    finish_family(w, true, resumed);
}

static __attribute__((noinline)) void
process_base(struct walk *w, const struct dp_packet_batch *batch)
{
    process(w, batch, false, ECMP_ISA_BASE);
}

static __attribute__((noinline)) void
resume_base(struct walk *w, const struct dp_packet_batch *batch)
{
    process(w, batch, true, ECMP_ISA_BASE);
}

static __attribute__((noinline, flatten)) ECMP_TARGET_AVX2 void
process_avx2(struct walk *w, const struct dp_packet_batch *batch)
{
    process(w, batch, false, ECMP_ISA_AVX2);
}

static __attribute__((noinline, flatten)) ECMP_TARGET_AVX2 void
resume_avx2(struct walk *w, const struct dp_packet_batch *batch)
{
    process(w, batch, true, ECMP_ISA_AVX2);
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
walk_once(struct walk *w, struct dp_packet_batch *batch)
{
    struct ecmp *ecmp = w->ecmp;
    struct pmd_perf_stats *perf = &ecmp->pmd->perf_stats;
    bool avx2 = ecmp->isa == ECMP_ISA_AVX2;

    w->misses = w->put_off = w->had_rss = 0;
    for (size_t i = 0; ecmp->mode == ECMP_VERIFY && i < batch->count; i++) {
        w->had_rss |= dp_packet_rss_valid(batch->packets[i]) ? 1u << i : 0;
    }

    if (w->entry->context.start) {
        (avx2 ? resume_avx2 : resume_base)(w, batch);
    } else if (OVS_LIKELY(ecmp->n_batches++ % TIMING_INTERVAL)) {
        (avx2 ? process_avx2 : process_base)(w, batch);
    } else {
        uint64_t start = cycles_counter_update(perf);

        (avx2 ? process_avx2 : process_base)(w, batch);
        spillway_counter_add(&ecmp->stats.timed_cycles,
                             cycles_counter_update(perf) - start);
        spillway_counter_add(&ecmp->stats.timed_packets, batch->count);
    }

    batch->count = 0;
    for (; w->misses; w->misses = zero_rightmost_1bit(w->misses)) {
        batch->packets[batch->count++] = batch->packets[raw_ctz(w->misses)];
    }
}

/* Moves to 'exits' those packets in 'batch' that the cache can handle.  The
 * others stay in 'batch', unchanged and in order.  The caller must flush
 * 'exits' before it does anything else with packets or with the cache. */
void
ecmp_walk(struct ecmp *ecmp, struct ecmp_entry *entry,
          struct dp_packet_batch *batch, struct ecmp_exits *exits)
{
    struct walk w;

    w.ecmp = ecmp;
    w.entry = entry;
    w.exits = exits;
    for (;;) {
        walk_once(&w, batch);
        if (OVS_LIKELY(!w.put_off)) {
            break;
        }
        ecmp_exits_flush(ecmp, exits);
    }
}
