/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The fast path's packet loop.
 *
 * A batch goes through short loops, each of which does one step for all of its
 * packets and prefetches for the next:
 *
 *   1. Parse each packet into a key.
 *   2. For each pass that stock would make, find the packet's compiled
 *      megaflow and apply that megaflow's actions to the key.
 *   3. Give up on any packet that could overtake one that has missed.
 *   4. Credit the megaflows, write the keys back, and send.
 *
 * Nothing changes before step 4, so a packet can miss at any earlier point and
 * the stock path finds it as it arrived. */

#include <config.h>
#include "dpif-netdev-ecmp.h"

#include "bitmap.h"
#include "dpif-netdev-ecmp-cache.h"
#include "dpif-netdev-ecmp-hash.h"
#include "dpif-netdev-ecmp-verify.h"
#include "netdev-offload.h"
#include "netlink.h"
#include "spillway-compat.h"

/* Packets between two looks at a port's hit rate. */
#define WINDOW_PACKETS 128

/* A miss costs about an eighth of what a hit saves.  Below that hit rate a
 * port skips the fast path, for twice as many batches each time. */
#define MIN_HIT_RATIO 8
#define MIN_BACKOFF 4
#define MAX_BACKOFF 1024

#define SORT_INTERVAL_US 1000000
#define TIMING_INTERVAL 64      /* Batches. */

struct ecmp_port {
    struct hmap_node node;
    odp_port_t port_no;
    struct ecmp_stage *stages[2];   /* First pass, for IPv4 and IPv6. */
    long long int next_sort;

    unsigned int n_packets;         /* In the current window. */
    unsigned int n_hits;
    bool learned;                   /* So the hit rate is about to rise. */
    unsigned int backoff;           /* Length of the last pause, in batches. */
    unsigned int skip;              /* Batches left in the current pause. */
};

/* A set of a batch's packets. */
typedef uint32_t packet_map;
BUILD_ASSERT_DECL(NETDEV_MAX_BURST <= sizeof(packet_map) * CHAR_BIT);

#define FOR_EACH_PACKET(I, MAP)                                 \
    for (packet_map map__ = (MAP), I = 0;                       \
         map__ && ((I) = __builtin_ctz(map__), true);           \
         map__ &= map__ - 1)

/* The state of one batch, indexed by position in the batch. */
struct walk {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct ecmp_key keys[NETDEV_MAX_BURST];
    struct ecmp_frame frames[NETDEV_MAX_BURST];
    struct ecmp_stage *stages[NETDEV_MAX_BURST];    /* Of the next pass. */
    const struct ecmp_action *last[NETDEV_MAX_BURST];

    uint32_t nodes[SPILLWAY_MAX_PASSES][NETDEV_MAX_BURST];
    packet_map visited[SPILLWAY_MAX_PASSES];        /* Valid in 'nodes'. */

    struct ecmp_exit *exits[NETDEV_MAX_BURST];      /* Those with packets. */
    size_t n_exits;

    struct dp_packet **packets;
    struct ecmp_port *port;
};

static void
count_misses(struct ecmp *ecmp, enum ecmp_miss reason, unsigned int n)
{
    spillway_counter_add(&ecmp->stats.misses[reason], n);
}

/* Parses the 'n' packets of 'w'.  Stores the accepted IPv4 packets in
 * 'parsed[0]' and the accepted IPv6 packets in 'parsed[1]'. */
static inline ALWAYS_INLINE void
parse_packets(struct ecmp *ecmp, struct walk *w, size_t n,
              packet_map parsed[2])
{
    packet_map all = 0, ipv6 = 0;

    for (size_t i = 0; i < n; i++) {
        OVS_PREFETCH_WRITE(dp_packet_data(w->packets[i]));
    }
    for (size_t i = 0; i < n; i++) {
        enum ecmp_miss miss;

        miss = ecmp_parse(w->packets[i], &w->keys[i], &w->frames[i]);
        if (OVS_LIKELY(miss == ECMP_HIT)) {
            all |= 1u << i;
            ipv6 |= (packet_map) w->frames[i].ipv6 << i;
        } else {
            count_misses(ecmp, miss, 1);
        }
    }
    parsed[0] = all & ~ipv6;
    parsed[1] = ipv6;
}

/* Finds or compiles the node for 'key' in 'stage', after a wrong guess.  On
 * failure, counts the miss and returns ECMP_NO_NODE. */
static uint32_t
resolve_node(struct ecmp *ecmp, struct ecmp_port *port,
             struct ecmp_stage *stage, const struct ecmp_key *key)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct ecmp_cache *cache = ecmp->cache;
    uint32_t index = ecmp_stage_search(cache, stage, key);

    if (index != ECMP_NO_NODE) {
        return index;
    } else if (ecmp_cache_is_full(cache)) {
        count_misses(ecmp, ECMP_MISS_FULL, 1);
        return ECMP_NO_NODE;
    } else if (ovs_mutex_trylock(&ecmp->pmd->flow_mutex)) {
        count_misses(ecmp, ECMP_MISS_BUSY, 1);
        return ECMP_NO_NODE;
    }

    index = ecmp_cache_learn(cache, stage, key);
    ovs_mutex_unlock(&ecmp->pmd->flow_mutex);

    if (index == ECMP_NO_NODE) {
        count_misses(ecmp, ECMP_MISS_NO_MEGAFLOW, 1);
    } else if (cache->nodes[index].action->verdict != ECMP_VERDICT_PUNT) {
        port->learned = true;
    }
    return index;
}

static void
count_refusal(struct ecmp *ecmp, const struct ecmp_action *action)
{
    if (action->verdict == ECMP_VERDICT_PUNT) {
        count_misses(ecmp, ECMP_MISS_ACTION, 1);
        spillway_counter_add(&ecmp->stats.blockers[action->blocker], 1);
    } else {
        count_misses(ecmp, ECMP_MISS_TOO_LONG, 1);
    }
}

/* Takes the packets in 'pending', all of one family, through their passes.
 * Returns those that reach an exit. */
static inline ALWAYS_INLINE packet_map
walk_passes(struct ecmp *ecmp, struct walk *w, packet_map pending, bool ipv6)
{
    const struct ecmp_cache *cache = ecmp->cache;
    packet_map hits = 0;

    FOR_EACH_PACKET (i, pending) {
        w->stages[i] = w->port->stages[ipv6];
    }

    for (int pass = 0; pending && pass < SPILLWAY_MAX_PASSES; pass++) {
        uint32_t *nodes = w->nodes[pass];
        packet_map again = 0, to_hash = 0;

        FOR_EACH_PACKET (i, pending) {
            nodes[i] = ecmp_stage_guess(cache, w->stages[i], &w->keys[i],
                                        ipv6);
            OVS_PREFETCH(&cache->nodes[nodes[i]]);
        }

        FOR_EACH_PACKET (i, pending) {
            struct ecmp_key *key = &w->keys[i];
            const struct ecmp_action *action;
            const struct ecmp_node *node;

            if (OVS_UNLIKELY(!ecmp_node_matches(cache, nodes[i], key, ipv6))) {
                nodes[i] = resolve_node(ecmp, w->port, w->stages[i], key);
                if (nodes[i] == ECMP_NO_NODE) {
                    continue;
                }
            }
            node = &cache->nodes[nodes[i]];
            action = node->action;
            OVS_PREFETCH_WRITE(&node->flow->stats);

            /* A punt's limit is 0, so this catches punts too. */
            if (OVS_UNLIKELY(w->frames[i].ip_len > action->max_ip_len)) {
                count_refusal(ecmp, action);
                continue;
            }

            ecmp_action_apply(action, &key->f);
            w->last[i] = action;
            if (node->next) {
                OVS_PREFETCH(node->next);
                OVS_PREFETCH(node->next->inline_slots);
                w->stages[i] = node->next;
                again |= 1u << i;
                to_hash |= (packet_map) (action->hash_alg != ECMP_NO_HASH)
                           << i;
            } else {
                hits |= 1u << i;
            }
        }

        FOR_EACH_PACKET (i, to_hash) {
            w->keys[i].f.dp_hash = ecmp_hash(w->packets[i], &w->keys[i], ipv6,
                                             w->last[i]->hash_alg,
                                             w->last[i]->hash_basis);
        }

        w->visited[pass] |= pending;
        pending = again;
    }

    if (OVS_UNLIKELY(pending)) {
        count_misses(ecmp, ECMP_MISS_TOO_DEEP, count_1bits(pending));
    }
    return hits;
}

/* Hits are sent before the stock path sees the misses.  Returns 'hits' without
 * the packets that follow a miss between the same two hosts.  Addresses are
 * all that a fragment is sure to share with the rest of its flow. */
static packet_map
keep_order(struct ecmp *ecmp, const struct walk *w, size_t n, packet_map hits)
{
    enum { N_BITS = 1024 };
    unsigned long missed[BITMAP_N_LONGS(N_BITS)] = { 0 };

    for (size_t i = raw_ctz(~hits); i < n && hits >> i; i++) {
        uint32_t hash;

        if (!ecmp_host_pair(w->packets[i], &hash)) {
            continue;
        } else if (!(hits & (1u << i))) {
            bitmap_set1(missed, hash % N_BITS);
        } else if (bitmap_is_set(missed, hash % N_BITS)) {
            hits &= ~(1u << i);
            count_misses(ecmp, ECMP_MISS_ORDER, 1);
        }
    }
    return hits;
}

/* Returns the size of packet 'i' as it enters 'node'. */
static inline ALWAYS_INLINE uint32_t
size_at_node(const struct walk *w, size_t i, const struct ecmp_node *node)
{
    return (w->frames[i].untagged_size
            + (ecmp_fields_tagged(&node->value) ? VLAN_HEADER_LEN : 0));
}

static inline ALWAYS_INLINE void
credit_megaflows(struct ecmp *ecmp, const struct walk *w, packet_map hits)
{
    const struct ecmp_node *nodes = ecmp->cache->nodes;
    long long int now = ecmp->pmd->ctx.now / 1000;
    unsigned int n_passes = 0;

    for (int pass = 0; pass < SPILLWAY_MAX_PASSES && w->visited[pass];
         pass++) {
        FOR_EACH_PACKET (i, w->visited[pass] & hits) {
            const struct ecmp_node *node = &nodes[w->nodes[pass][i]];

            spillway_megaflow_credit(node->flow, 1, size_at_node(w, i, node),
                                     TCP_FLAGS(w->keys[i].f.tcp_flags), now);
        }
        n_passes += count_1bits(w->visited[pass] & hits);
    }
    spillway_counter_add(&ecmp->stats.passes, n_passes);
}

/* Rewrites the packets in 'hits' and adds each to the batch of its exit. */
static inline ALWAYS_INLINE void
finish_packets(const struct ecmp *ecmp, struct walk *w, packet_map hits,
               bool ipv6)
{
    FOR_EACH_PACKET (i, hits) {
        const struct ecmp_action *action = w->last[i];
        struct dp_packet *packet = w->packets[i];
        struct ecmp_exit *exit = action->exit;

        ecmp_rewrite(packet, &w->frames[i], &w->keys[i].f, ipv6);

        /* This is all the metadata that sending a packet reads. */
        packet->md.skb_priority = action->skb_priority;
        if (OVS_UNLIKELY(ecmp->need_rss
                         || exit->spec.type == OVS_ACTION_ATTR_LB_OUTPUT)) {
            ecmp_hash_rss(packet, &w->keys[i], ipv6);
        }

        w->exits[w->n_exits] = exit;
        w->n_exits += !exit->batch.count;
        exit->batch.packets[exit->batch.count++] = packet;
    }
}

/* Like finish_packets(), but also compares each packet with what the stock
 * path makes of a copy. */
static void
finish_and_verify(struct ecmp *ecmp, struct walk *w, packet_map hits)
{
    FOR_EACH_PACKET (i, hits) {
        struct dp_packet *original = dp_packet_clone(w->packets[i]);
        struct ecmp_outcome outcome = {
            .packet = w->packets[i],
            .exit = w->last[i]->exit_spec,
        };

        for (int pass = 0; pass < SPILLWAY_MAX_PASSES
                           && w->visited[pass] & (1u << i); pass++) {
            const struct ecmp_node *node;

            node = &ecmp->cache->nodes[w->nodes[pass][i]];
            outcome.passes[outcome.n_passes++] = (struct ecmp_pass) {
                .flow = node->flow,
                .size = size_at_node(w, i, node),
                .tcp_flags = TCP_FLAGS(w->keys[i].f.tcp_flags),
            };
        }
        finish_packets(ecmp, w, 1u << i, w->frames[i].ipv6);
        ecmp_verify(ecmp, original, w->port->port_no, &outcome);
        dp_packet_delete(original);
    }
}

static void
send_packets(struct ecmp *ecmp, struct walk *w)
{
    for (size_t i = 0; i < w->n_exits; i++) {
        struct ecmp_exit *exit = w->exits[i];
        struct {
            struct nlattr header;
            uint32_t arg;
        } action = { { sizeof action, exit->spec.type }, exit->spec.arg };

        dp_netdev_pmd_execute(ecmp->pmd, &exit->batch, &action.header,
                              exit->spec.type ? sizeof action : 0);
        dp_packet_batch_init(&exit->batch);
    }
}

/* Does everything but send.  Returns the packets that hit. */
static packet_map
process_packets(struct ecmp *ecmp, struct walk *w, size_t n)
{
    packet_map parsed[2], hits;

    parse_packets(ecmp, w, n, parsed);
    hits = walk_passes(ecmp, w, parsed[0], false)
           | walk_passes(ecmp, w, parsed[1], true);

    /* Unless the hits come first, some miss is ahead of one. */
    if (OVS_UNLIKELY(hits & (hits + 1))) {
        hits = keep_order(ecmp, w, n, hits);
    }

    credit_megaflows(ecmp, w, hits);
    if (OVS_UNLIKELY(ecmp->mode == ECMP_VERIFY)) {
        finish_and_verify(ecmp, w, hits);
    } else {
        finish_packets(ecmp, w, hits & parsed[0], false);
        finish_packets(ecmp, w, hits & parsed[1], true);
    }
    return hits;
}

/* Returns the state of 'port_no', or null if the cache is out of date or the
 * state cannot be created without waiting. */
static struct ecmp_port *
prepare_port(struct ecmp *ecmp, odp_port_t port_no)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct ecmp_port *port = NULL;
    struct ecmp_port *iter;
    bool fresh;

    HMAP_FOR_EACH_WITH_HASH (iter, node, odp_to_u32(port_no), &ecmp->ports) {
        port = iter;
    }
    if (OVS_LIKELY(port && !ecmp_cache_is_stale(ecmp->cache)
                   && ecmp->pmd->ctx.now < port->next_sort)) {
        return port;
    }

    if (ovs_mutex_trylock(&ecmp->pmd->flow_mutex)) {
        return ecmp_cache_is_stale(ecmp->cache) ? NULL : port;
    }
    if (!port) {
        port = xzalloc(sizeof *port);
        port->port_no = port_no;
        for (size_t i = 0; i < ARRAY_SIZE(port->stages); i++) {
            struct ecmp_context context = { .in_port = port_no, .ipv6 = i };

            port->stages[i] = ecmp_stage_ref(ecmp->cache, &context);
        }
        hmap_insert(&ecmp->ports, &port->node, odp_to_u32(port_no));
    }
    if (ecmp->pmd->ctx.now >= port->next_sort) {
        port->next_sort = ecmp->pmd->ctx.now + SORT_INTERVAL_US;
        for (size_t i = 0; i < ARRAY_SIZE(port->stages); i++) {
            ecmp_stage_sort(port->stages[i]);
        }
    }
    fresh = ecmp_cache_reclaim(ecmp->cache);
    ovs_mutex_unlock(&ecmp->pmd->flow_mutex);

    return fresh ? port : NULL;
}

static void
update_backoff(struct ecmp_port *port, size_t n_packets, size_t n_hits)
{
    port->n_packets += n_packets;
    port->n_hits += n_hits;
    if (port->n_packets < WINDOW_PACKETS) {
        return;
    }

    if (port->learned || port->n_hits * MIN_HIT_RATIO >= port->n_packets) {
        port->backoff = 0;
    } else {
        port->backoff = MIN(MAX(port->backoff * 2, MIN_BACKOFF), MAX_BACKOFF);
    }
    port->skip = port->backoff;
    port->n_packets = port->n_hits = 0;
    port->learned = false;
}

/* Forwards those packets in 'batch', just received on 'in_port', that the
 * cache can handle.  The others stay in 'batch', unchanged and in order. */
void
ecmp_input(struct ecmp *ecmp, struct dp_packet_batch *batch,
           odp_port_t in_port)
{
    struct pmd_perf_stats *perf = &ecmp->pmd->perf_stats;
    size_t n = dp_packet_batch_size(batch);
    uint64_t start = 0;
    packet_map hits;
    struct walk w;
    size_t n_hits;

    if (OVS_UNLIKELY(netdev_is_flow_api_enabled())) {
        count_misses(ecmp, ECMP_MISS_HW_OFFLOAD, n);
        return;
    }
    w.port = prepare_port(ecmp, in_port);
    if (OVS_UNLIKELY(!w.port)) {
        count_misses(ecmp, ECMP_MISS_BUSY, n);
        return;
    }
    if (w.port->skip) {
        w.port->skip--;
        count_misses(ecmp, ECMP_MISS_BACKOFF, n);
        return;
    }

    if (OVS_UNLIKELY(!(ecmp->n_batches++ % TIMING_INTERVAL))) {
        start = cycles_counter_update(perf);
    }
    w.packets = batch->packets;
    w.n_exits = 0;
    memset(w.visited, 0, sizeof w.visited);
    hits = process_packets(ecmp, &w, n);
    if (OVS_UNLIKELY(start)) {
        spillway_counter_add(&ecmp->stats.timed_cycles,
                             cycles_counter_update(perf) - start);
        spillway_counter_add(&ecmp->stats.timed_packets, n);
    }

    send_packets(ecmp, &w);

    n_hits = count_1bits(hits);
    spillway_counter_add(&ecmp->stats.hits, n_hits);
    pmd_perf_update_counter(perf, PMD_STAT_RECV, n_hits);
    update_backoff(w.port, n, n_hits);

    batch->count = 0;
    for (size_t i = 0; n_hits < n && i < n; i++) {
        if (!(hits & (1u << i))) {
            batch->packets[batch->count++] = batch->packets[i];
        }
    }
}

/* Switches to 'mode' and forgets the ports, which may have changed. */
void
ecmp_reload(struct ecmp *ecmp, enum ecmp_mode mode, bool need_rss)
{
    struct ecmp_port *port;

    ecmp->need_rss = need_rss;
    if (mode == ECMP_OFF && !ecmp->cache) {
        return;
    }

    ovs_mutex_lock(&ecmp->pmd->flow_mutex);
    HMAP_FOR_EACH_POP (port, node, &ecmp->ports) {
        for (size_t i = 0; i < ARRAY_SIZE(port->stages); i++) {
            ecmp_stage_unref(ecmp->cache, port->stages[i]);
        }
        free(port);
    }
    if (mode == ECMP_OFF) {
        ecmp_cache_destroy(ecmp->cache);
        ecmp->cache = NULL;
    } else if (!ecmp->cache) {
        ecmp->cache = ecmp_cache_create(ecmp->pmd);
    }
    ecmp->mode = mode;
    ovs_mutex_unlock(&ecmp->pmd->flow_mutex);
}

void
ecmp_init(struct ecmp *ecmp, struct dp_netdev_pmd_thread *pmd)
{
    memset(ecmp, 0, sizeof *ecmp);
    ecmp->pmd = pmd;
    hmap_init(&ecmp->ports);
}

void
ecmp_uninit(struct ecmp *ecmp)
{
    ecmp_reload(ecmp, ECMP_OFF, false);
    hmap_destroy(&ecmp->ports);
}

uint64_t
ecmp_stats_misses(const struct ecmp_stats *stats)
{
    uint64_t n = 0;

    for (size_t i = 0; i < ARRAY_SIZE(stats->misses); i++) {
        n += spillway_counter_read(&stats->misses[i]);
    }
    return n;
}

void
ecmp_stats_clear(struct ecmp_stats *stats)
{
    spillway_counter_clear(&stats->hits);
    spillway_counter_clear(&stats->passes);
    spillway_counter_clear(&stats->verified);
    spillway_counter_clear(&stats->differences);
    spillway_counter_clear(&stats->timed_cycles);
    spillway_counter_clear(&stats->timed_packets);
    for (size_t i = 0; i < ARRAY_SIZE(stats->misses); i++) {
        spillway_counter_clear(&stats->misses[i]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(stats->blockers); i++) {
        spillway_counter_clear(&stats->blockers[i]);
    }
}
