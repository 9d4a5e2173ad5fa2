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
#include "ovs/datapath.h"

#define TIMING_INTERVAL 64      /* Batches. */

/* Guessing that a packet repeats the last one's megaflow saves a table lookup.
 * A wrong guess costs this many times as much. */
#define TRAIN_RATIO 8

/* So few megaflows stay in the CPU's caches without prefetching. */
#define SMALL_CACHE_NODES 256

#define COLD __attribute__((noinline, cold))

static void
count_misses(const struct walk *w, enum fastpath_miss reason, size_t n)
{
    struct fastpath_stats *stats = &w->fp->stats;

    spillway_counter_add(w->entry->context.start
                         ? &stats->resume_misses[reason]
                         : &stats->misses[reason], n);
}

static COLD void
miss(struct walk *w, const struct walker *walker, enum fastpath_miss reason)
{
    w->misses |= 1u << (walker - w->walkers);
    count_misses(w, reason, 1);
}

static inline ALWAYS_INLINE enum fastpath_miss
parse_resumed(const struct walk *w, struct walker *walker)
{
    const struct dp_packet *packet = walker->packet;
    enum fastpath_miss reason;

    if (OVS_UNLIKELY(!spillway_packet_can_resume(packet))) {
        return FASTPATH_MISS_OFFLOAD;
    }
    reason = fastpath_parse_headers(packet, &walker->key, &walker->frame);
    walker->key.f.dp_hash = packet->md.dp_hash;

    /* Conntrack can add reassembled packets to a batch. */
    return (OVS_LIKELY(fastpath_context_fits(&w->entry->context, &packet->md))
            ? reason : FASTPATH_MISS_FRAGMENT);
}

static inline ALWAYS_INLINE void
parse_packets(struct walk *w, bool resumed)
{
    struct walker **ipv4 = w->families[0].at, **ipv6 = w->families[1].at;
    struct dp_packet *const *end = &w->packets[w->n_packets];
    struct walker *walker = w->walkers;

    for (struct dp_packet *const *p = w->packets; !resumed && p < end; p++) {
        OVS_PREFETCH_WRITE((char *) dp_packet_base(*p) + __packet_data(*p));
    }
    for (struct dp_packet *const *p = w->packets; p < end; p++, walker++) {
        enum fastpath_miss reason;

        walker->packet = *p;
        reason = (resumed ? parse_resumed(w, walker)
                          : fastpath_parse(walker->packet, &walker->key,
                                           &walker->frame));
        if (OVS_UNLIKELY(reason != FASTPATH_HIT)) {
            miss(w, walker, reason);
        } else if (walker->frame.ipv6) {
            *ipv6++ = walker;
        } else {
            *ipv4++ = walker;
        }
    }
    w->families[0].n = ipv4 - w->families[0].at;
    w->families[1].n = ipv6 - w->families[1].at;
}

static inline ALWAYS_INLINE bool
guard_holds(const struct fastpath_cache *cache,
            const struct fastpath_node *node, const struct walker *walker,
            bool resumed)
{
    return (!resumed
            || fastpath_guard_holds(cache->rests[node - cache->nodes].guard,
                                    &walker->packet->md));
}

/* Compiles the node for 'walker' in 'pass'. */
static uint32_t
learn_node(struct fastpath_cache *cache, struct walk *w,
           struct walker *walker, int pass)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_context context = w->entry->context;
    struct fastpath_stage *stage;
    uint32_t index;

    if (pass) {
        return fastpath_cache_learn(cache, walker->stage, &walker->key,
                                    walker->packet);
    }

    /* A stage where packets resume lasts only as long as its nodes. */
    context.ipv6 = walker->frame.ipv6;
    stage = fastpath_stage_ref(cache, &context);
    index = fastpath_cache_learn(cache, stage, &walker->key, walker->packet);
    if (index != FASTPATH_NO_NODE) {
        w->entry->stages[context.ipv6] = stage;
    }
    fastpath_stage_unref(cache, stage);
    return index;
}

/* Finds or compiles the node for 'walker' in 'pass', after a wrong guess.  On
 * failure, counts the miss and returns null. */
static __attribute__((noinline)) const struct fastpath_node *
resolve_node(struct walk *w, struct walker *walker, int pass)
{
    struct fastpath_stage *stage
        = pass ? walker->stage : w->entry->stages[walker->frame.ipv6];
    struct fastpath_cache *cache = w->fp->cache;
    size_t n_rivals = 0;
    uint32_t index;

    index = fastpath_stage_search(cache, stage, &walker->key,
                                  &walker->packet->md, &n_rivals);
    if (index == FASTPATH_NO_NODE) {
        if (fastpath_cache_is_full(cache) || n_rivals >= FASTPATH_MAX_RIVALS) {
            miss(w, walker, FASTPATH_MISS_FULL);
            return NULL;
        } else if (ovs_mutex_trylock(&cache->pmd->flow_mutex)) {
            miss(w, walker, FASTPATH_MISS_BUSY);
            return NULL;
        }
        index = learn_node(cache, w, walker, pass);
        ovs_mutex_unlock(&cache->pmd->flow_mutex);

        if (index == FASTPATH_NO_NODE) {
            miss(w, walker, FASTPATH_MISS_NO_MEGAFLOW);
            return NULL;
        } else if (cache->nodes[index].action->verdict
                   != FASTPATH_VERDICT_PUNT) {
            w->entry->learned = true;
        }
    }
    return &cache->nodes[index];
}

static COLD void
refuse(struct walk *w, const struct walker *walker,
       const struct fastpath_action *action)
{
    if (action->verdict == FASTPATH_VERDICT_PUNT) {
        miss(w, walker, FASTPATH_MISS_ACTION);
        spillway_counter_add(&w->fp->stats.blockers[action->blocker], 1);
    } else {
        miss(w, walker, FASTPATH_MISS_TOO_LONG);
    }
}

/* Guesses the first node of each of 'walkers'.  Returns how many differ from
 * the one before. */
static inline ALWAYS_INLINE size_t
guess_first(struct walk *w, const struct walkers *walkers, bool ipv6,
            bool resumed)
{
    const struct fastpath_cache *cache = w->fp->cache;
    struct fastpath_stage *stage = w->entry->stages[ipv6];
    const struct fastpath_node *node = &cache->nodes[stage->slots[0]];
    size_t n_changes = 0;

    if (resumed && stage->slot_mask) {
        FOR_EACH_WALKER (walker, walkers) {
            walker->node = &cache->nodes[stage->slots[walker->key.f.dp_hash
                                                    & stage->slot_mask]];
        }
        return walkers->n;
    } else if (stage->in_trains) {
        FOR_EACH_WALKER (walker, walkers) {
            walker->node = node;
        }
        return 0;
    }

    FOR_EACH_WALKER (walker, walkers) {
        const struct fastpath_node *last = node;

        node = &cache->nodes[fastpath_stage_probe(cache, stage, &walker->key,
                                                  ipv6)];
        n_changes += node != last;
        walker->node = node;
        fastpath_node_prefetch(cache, node, ipv6);
    }
    return n_changes;
}

static inline ALWAYS_INLINE void
set_hash(struct walker *walker, uint32_t dp_hash)
{
    walker->dp_hash = dp_hash;
    walker->key.f.dp_hash = dp_hash;
}

static inline ALWAYS_INLINE void
guess_next(const struct fastpath_cache *cache, struct walker *walker,
           bool ipv6)
{
    struct fastpath_stage *stage = walker->stage;
    uint32_t index;

    index = (OVS_LIKELY(stage->slot_mask)
             ? stage->slots[walker->key.f.dp_hash & stage->slot_mask]
             : fastpath_stage_probe(cache, stage, &walker->key, ipv6));
    walker->node = &cache->nodes[index];
    fastpath_node_prefetch(cache, &cache->nodes[index], ipv6);
}

/* What the packets of a batch have had in common in their last pass. */
enum likeness {
    UNLIKE,
    SAME_HASH,                  /* The hash action. */
    SAME_NODE,
};

/* A word for each packet of a batch. */
union words {
    fastpath_u32x8 vectors[FASTPATH_BURST / FASTPATH_HASH_WIDTH];
    uint32_t words[FASTPATH_BURST];
};

/* Runs the hash action that all of 'walkers' have. */
static inline ALWAYS_INLINE void
hash_alike(struct walkers *walkers, bool ipv6, union words *hashes)
{
    const struct fastpath_action *action = walkers->at[0]->action;
    bool has_teids = action->hash_alg == SPILLWAY_HASH_TUNNEL;
    size_t n = walkers->n;
    union words teids;

    for (; n % FASTPATH_HASH_WIDTH; n++) {
        walkers->at[n] = walkers->at[0];
    }

    /* A vector load stalls on words that have only just been stored. */
    for (size_t i = 0; has_teids && i < n; i++) {
        const struct walker *walker = walkers->at[i];

        teids.words[i] = fastpath_teid(&walker->key, &walker->frame, ipv6);
    }
    for (size_t i = 0; i * FASTPATH_HASH_WIDTH < n; i++) {
        struct walker *const *at = &walkers->at[i * FASTPATH_HASH_WIDTH];
        const struct fastpath_key *keys[FASTPATH_HASH_WIDTH];
        fastpath_u32x8 teid = { 0 };

        FASTPATH_UNROLL
        for (size_t j = 0; j < FASTPATH_HASH_WIDTH; j++) {
            keys[j] = &at[j]->key;
        }
        if (has_teids) {
            teid = teids.vectors[i];
        }
        fastpath_hash_vector(keys, &teid, ipv6, action->hash_alg,
                             action->hash_basis, &hashes->vectors[i]);
    }
}

/* Runs the hash actions of the last pass, and guesses the next nodes. */
static inline ALWAYS_INLINE void
hash_and_guess(const struct fastpath_cache *cache, struct walkers *walkers,
               enum likeness likeness, bool ipv6)
{
    const struct fastpath_action *action = walkers->at[0]->action;
    size_t n = walkers->n;

    if (likeness != UNLIKE && n > 2
        && fastpath_hash_has_vector(action->hash_alg)) {
        union words hashes;
        const uint32_t *hash = hashes.words;
        const uint32_t *slots = walkers->at[0]->stage->slots;
        uint32_t slot_mask = walkers->at[0]->stage->slot_mask;
        const struct fastpath_node *nodes = cache->nodes;

        hash_alike(walkers, ipv6, &hashes);
        if (likeness == SAME_NODE && slot_mask) {
            /* One stage has few nodes, and they are in constant use. */
            FOR_EACH_WALKER (walker, walkers) {
                uint32_t dp_hash = *hash++;

                walker->node = &nodes[slots[dp_hash & slot_mask]];
                set_hash(walker, dp_hash);
            }
            return;
        }
        FOR_EACH_WALKER (walker, walkers) {
            set_hash(walker, *hash++);
            guess_next(cache, walker, ipv6);
        }
        return;
    }

    FOR_EACH_WALKER (walker, walkers) {
        action = walker->action;
        if (action->hash_alg != FASTPATH_NO_HASH) {
            set_hash(walker, fastpath_hash(walker->packet, &walker->key,
                                           &walker->frame, ipv6,
                                           action->hash_alg,
                                           action->hash_basis));
        }
        guess_next(cache, walker, ipv6);
    }
}

/* Takes 'in' through 'pass'.  Stores in 'out', which may be 'in', those that
 * need another.  Adds the wrong guesses to '*n_wrong'.  Returns the likeness
 * of 'out'. */
static inline ALWAYS_INLINE enum likeness
take_pass(struct walk *w, const struct walkers *in, struct walkers *out,
          int pass, size_t *n_wrong, bool ipv6, bool resumed,
          enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = w->fp->cache;
    bool is_large = cache->n_nodes > SMALL_CACHE_NODES;
    uint64_t all = UINT64_MAX, any = 0;
    struct walker **next = out->at;

    FOR_EACH_WALKER (walker, in) {
        const struct fastpath_node *node = walker->node;
        const struct fastpath_action *action;
        struct fastpath_stage *stage;

        if (OVS_UNLIKELY(
                !fastpath_node_matches(cache, node, &walker->key, ipv6, isa)
                || !guard_holds(cache, node, walker, resumed))) {
            *n_wrong += 1;
            node = resolve_node(w, walker, pass);
            if (!node) {
                continue;
            }
        }
        action = node->action;
        stage = node->next;
        if (is_large) {
            spillway_megaflow_prefetch_stats(node->flow);
        }
        walker->credits[pass] = credit_for(node);

        /* A punt's limit is 0, so this catches punts too. */
        if (OVS_UNLIKELY(walker->frame.ip_len > action->max_ip_len)) {
            refuse(w, walker, action);
            continue;
        }

        fastpath_action_apply(action, &walker->key.f);
        walker->action = action;
        if (stage) {
            uint64_t hash;

            OVS_PREFETCH(stage);
            OVS_PREFETCH(stage->inline_slots);
            walker->stage = stage;
            *next++ = walker;

            memcpy(&hash, &action->hash_alg, sizeof hash);
            all &= hash;
            any |= hash;
        } else {
            walker->n_passes = pass + 1;
        }
    }
    out->n = next - out->at;
    return all == any ? SAME_HASH : UNLIKE;
}
BUILD_ASSERT_DECL(offsetof(struct fastpath_action, hash_basis)
                  == offsetof(struct fastpath_action, hash_alg) + 4);

/* If all of 'in' repeat the first node of the last batch, takes them through
 * the first pass as take_pass() would, and returns true.  The node then stays
 * in registers. */
static inline ALWAYS_INLINE bool
take_train(const struct walk *w, const struct walkers *in, struct walkers *out,
           bool ipv6, bool resumed, enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = w->fp->cache;
    uint32_t index = w->entry->stages[ipv6]->slots[0];
    const struct fastpath_node *node = &cache->nodes[index];
    const struct fastpath_action *action = node->action;
    struct fastpath_stage *stage = node->next;
    fastpath_u32x8 diff = { 0 };
    uint16_t longest = 0;
    bool held = true;

    FOR_EACH_WALKER (walker, in) {
        fastpath_node_compare(cache, node, &walker->key, ipv6, &diff);
        longest = MAX(longest, walker->frame.ip_len);
        held &= guard_holds(cache, node, walker, resumed);
    }
    if (!fastpath_is_zero(&diff, isa) || !held
        || longest > action->max_ip_len) {
        return false;
    }

    const struct fastpath_action rewrite = *action;
    uintptr_t credit = credit_for(node);

    FOR_EACH_WALKER (walker, in) {
        fastpath_action_apply(&rewrite, &walker->key.f);
        walker->action = action;
        walker->stage = stage;
        walker->credits[0] = credit;
        walker->n_passes = 1;
    }
    memcpy(out->at, in->at, FASTPATH_BURST * sizeof(struct walker *));
    out->n = stage ? in->n : 0;
    return true;
}

/* Takes the packets of one family through their passes. */
static inline ALWAYS_INLINE void
take_passes(struct walk *w, bool ipv6, bool resumed, enum fastpath_isa isa)
{
    const struct walkers *family = &w->families[ipv6];
    struct fastpath_stage **first = &w->entry->stages[ipv6];
    int max_passes = SPILLWAY_MAX_PASSES;
    struct walkers pending;
    size_t n_changes = 0;
    enum likeness likeness = SAME_NODE;

    if (!family->n) {
        return;
    } else if (resumed) {
        struct fastpath_context context = w->entry->context;

        context.ipv6 = ipv6;
        *first = fastpath_stage_find(w->fp->cache, &context);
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
        hash_and_guess(w->fp->cache, &pending, likeness, ipv6);
        likeness = take_pass(w, &pending, &pending, pass, &n_changes, ipv6,
                             resumed, isa);
    }
    FOR_EACH_WALKER (walker, &pending) {
        miss(w, walker, FASTPATH_MISS_TOO_DEEP);
    }
}

static inline ALWAYS_INLINE bool
go_same_way(const struct walker *a, const struct walker *b)
{
    const struct fastpath_exit *exit = a->action->exit;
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
    const struct walkers *family = &w->families[ipv6];
    uint8_t slots[N_SLOTS];     /* 0, or 1 + an index into 'family'. */
    uint64_t hashes[FASTPATH_BURST];

    if (family->n < 2) {
        return;
    }

    memset(slots, 0, sizeof slots);
    for (size_t i = 0; i < family->n; i++) {
        const struct walker *walker = family->at[i];
        const struct fastpath_key *key = &walker->key;
        uint64_t hash = key->f.u64[3];
        size_t j;

        if (OVS_UNLIKELY(w->misses & (1u << (walker - w->walkers)))) {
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
            const struct walker *last = family->at[slots[j] - 1];

            if (!go_same_way(last, walker)
                || w->put_off & (1u << (last - w->walkers))) {
                w->put_off |= 1u << (walker - w->walkers);
            }
        }
        slots[j] = i + 1;
    }
}

/* Leaves in the families only the walkers that are not in 'w->misses'. */
static void
forget_misses(struct walk *w)
{
    for (size_t i = 0; i < ARRAY_SIZE(w->families); i++) {
        struct walkers *family = &w->families[i];
        size_t n_hits = 0;

        FOR_EACH_WALKER (walker, family) {
            family->at[n_hits] = walker;
            n_hits += !(w->misses & (1u << (walker - w->walkers)));
        }
        family->n = n_hits;
    }
}

/* Hits are sent before the stock path sees the misses, so this makes a miss of
 * each of the first 'n' walkers that follows a miss between the same two
 * hosts.  Addresses are all that a fragment is sure to share with the rest of
 * its flow.  Then leaves only hits in the families. */
static __attribute__((noinline)) void
keep_order(struct walk *w, size_t n)
{
    enum { N_BITS = 1024 };
    unsigned long missed[BITMAP_N_LONGS(N_BITS)] = { 0 };
    uint32_t hits;

    /* What was put off cannot wait for another walk. */
    for (; w->put_off; w->put_off = zero_rightmost_1bit(w->put_off)) {
        miss(w, &w->walkers[raw_ctz(w->put_off)], FASTPATH_MISS_ORDER);
    }

    hits = ~w->misses & (UINT64_C(0xffffffff) >> (32 - n));
    for (size_t i = raw_ctz(w->misses); i < n && hits >> i; i++) {
        uint32_t hash;

        if (!fastpath_host_pair(w->walkers[i].packet, &hash)) {
            continue;
        } else if (!(hits & (1u << i))) {
            bitmap_set1(missed, hash % N_BITS);
        } else if (bitmap_is_set(missed, hash % N_BITS)) {
            miss(w, &w->walkers[i], FASTPATH_MISS_ORDER);
        }
    }
    forget_misses(w);
}

/* Does everything but send. */
static inline ALWAYS_INLINE void
process(struct walk *w, bool resumed, enum fastpath_isa isa)
{
    parse_packets(w, resumed);
    take_passes(w, false, resumed, isa);
    take_passes(w, true, resumed, isa);
    if (resumed || OVS_UNLIKELY(w->fp->cache->n_tails)) {
        keep_connections_together(w, false);
        keep_connections_together(w, true);
    }
    if (OVS_UNLIKELY(w->misses)) {
        keep_order(w, w->n_packets);
    } else if (OVS_UNLIKELY(w->put_off)) {
        w->misses = w->put_off;
        forget_misses(w);
    }
    finish_family(w, false, resumed);
    finish_family(w, true, resumed);
}

static __attribute__((noinline)) void
process_base(struct walk *w)
{
    process(w, false, FASTPATH_ISA_BASE);
}

static __attribute__((noinline)) void
resume_base(struct walk *w)
{
    process(w, true, FASTPATH_ISA_BASE);
}

static __attribute__((noinline, flatten)) FASTPATH_TARGET_AVX2 void
process_avx2(struct walk *w)
{
    process(w, false, FASTPATH_ISA_AVX2);
}

static __attribute__((noinline, flatten)) FASTPATH_TARGET_AVX2 void
resume_avx2(struct walk *w)
{
    process(w, true, FASTPATH_ISA_AVX2);
}

/* SPILLWAY_ECMP_ISA=base in the environment rules out the others. */
enum fastpath_isa
fastpath_best_isa(void)
{
#ifdef __x86_64__
    if (!nullable_string_is_equal(getenv("SPILLWAY_ECMP_ISA"), "base")
        && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
        return FASTPATH_ISA_AVX2;
    }
#endif
    return FASTPATH_ISA_BASE;
}

/* Leaves in 'w->packets' those that miss or are put off. */
static void
walk_once(struct walk *w)
{
    struct fastpath *fp = w->fp;
    struct pmd_perf_stats *perf = &fp->pmd->perf_stats;
    bool avx2 = fp->isa == FASTPATH_ISA_AVX2;

    w->misses = w->put_off = w->had_rss = 0;
    for (size_t i = 0; fp->mode == FASTPATH_VERIFY && i < w->n_packets; i++) {
        w->had_rss |= dp_packet_rss_valid(w->packets[i]) ? 1u << i : 0;
    }

    if (w->entry->context.start) {
        (avx2 ? resume_avx2 : resume_base)(w);
    } else if (OVS_LIKELY(fp->n_batches++ % TIMING_INTERVAL)) {
        (avx2 ? process_avx2 : process_base)(w);
    } else {
        uint64_t start = cycles_counter_update(perf);

        (avx2 ? process_avx2 : process_base)(w);
        spillway_counter_add(&fp->stats.timed_cycles,
                             cycles_counter_update(perf) - start);
        spillway_counter_add(&fp->stats.timed_packets, w->n_packets);
    }

    w->n_packets = 0;
    for (; w->misses; w->misses = zero_rightmost_1bit(w->misses)) {
        w->packets[w->n_packets++] = w->packets[raw_ctz(w->misses)];
    }
}

/* Moves to 'exits' those packets in 'batch' that the cache can handle.  The
 * others stay in 'batch', unchanged and in order.  The caller must flush
 * 'exits' before it does anything else with packets or with the cache. */
void
fastpath_walk(struct fastpath *fp, struct fastpath_entry *entry,
              struct dp_packet_batch *batch, struct fastpath_exits *exits)
{
    struct walk w;

    w.fp = fp;
    w.entry = entry;
    w.exits = exits;
    w.packets = batch->packets;
    for (size_t n_left = batch->count; ; fastpath_exits_flush(fp, exits)) {
        struct dp_packet **next;

        w.n_packets = MIN(n_left, FASTPATH_BURST);
        n_left -= w.n_packets;
        next = w.packets + w.n_packets;
        for (walk_once(&w); OVS_UNLIKELY(w.put_off); walk_once(&w)) {
            fastpath_exits_flush(fp, exits);
        }

        batch->count = w.n_packets + n_left;
        if (OVS_LIKELY(w.packets == batch->packets && !n_left)) {
            return;
        }

        memmove(batch->packets, w.packets, w.n_packets * sizeof *next);
        if (w.n_packets || !n_left) {
            /* The later slices must not overtake a miss. */
            memmove(&batch->packets[w.n_packets], next, n_left * sizeof *next);
            count_misses(&w, FASTPATH_MISS_ORDER, n_left);
            return;
        }
        w.packets = next;
    }
}
