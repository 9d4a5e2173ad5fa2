/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/waiting.h"

#include "backlog/lane.h"
#include "backlog/queue.h"
#include "coverage.h"
#include "openvswitch/list.h"
#include "ovs/batch.h"
#include "ovs/datapath.h"
#include "random.h"
#include "timeval.h"

COVERAGE_DEFINE(datapath_drop_upcall_shed);

/* The room is full at any of these. */
#define MAX_FLOWS 1024
#define MAX_PACKETS 4096
#define MAX_BYTES (16 << 20)

/* Upcalls can save up some time, and owe more.  A turn ends with the first
 * flow that takes it past TURN_US. */
#define TURN_US 25
#define MAX_CREDIT_US 5000
#define MAX_DEBT_US (BACKLOG_BURST_NS / 1000)
#define HIT_MEMORY_US 1000000

/* The percentage beyond which upcalls go only if configured to, or in debt. */
#define HIGH_SHARE 50

struct waiting_flow {
    struct hmap_node hmap_node;
    struct waiting_flow *newer;
    uint64_t hash;
    bool recurs;                /* It has had a second packet. */
    struct ovs_list packets;
};

struct waiting_packet {
    struct ovs_list node;
    struct dp_packet *packet;
    odp_port_t in_port;
    uint32_t depth;
    uint64_t fields[4];         /* Of its key. */
};

static atomic_uint share = WAITING_DEFAULT_SHARE;

/* Sets the least part of a busy PMD's time that upcalls get. */
void
waiting_set_share(unsigned int percent)
{
    atomic_store_relaxed(&share, percent);
}

static unsigned int
get_share(void)
{
    unsigned int percent;

    atomic_read_relaxed(&share, &percent);
    return percent;
}

void
waiting_init(struct waiting_room *room, struct dp_netdev_pmd_thread *pmd)
{
    memset(room, 0, sizeof *room);
    room->pmd = pmd;
    room->last_hit = LLONG_MIN;
    hmap_init(&room->flows);
    random_bytes(room->secret, sizeof room->secret);
}

/* Takes out the oldest flow, which the caller must free with its packets. */
static struct waiting_flow *
pop_flow(struct waiting_room *room)
{
    struct waiting_flow *flow = room->oldest;
    uint32_t word = waiting_word(flow->hash);
    uint32_t n_packets = spillway_gauge_level(&room->depth);
    const struct waiting_flow *other;
    const struct waiting_packet *p;

    room->oldest = flow->newer;
    hmap_remove(&room->flows, &flow->hmap_node);
    room->marks[word] = 0;
    HMAP_FOR_EACH_WITH_HASH (other, hmap_node, word, &room->flows) {
        room->marks[word] |= waiting_bits(other->hash);
    }
    room->repeats = room->repeats << 1 | flow->recurs;
    LIST_FOR_EACH (p, node, &flow->packets) {
        n_packets--;
        room->n_bytes -= dp_packet_size(p->packet);
    }
    spillway_gauge_set(&room->depth, n_packets);
    return flow;
}

/* 'room' must be empty. */
void
waiting_uninit(struct waiting_room *room)
{
    hmap_destroy(&room->flows);
}

/* Returns true if a packet without a megaflow should wait. */
bool
waiting_is_open(const struct waiting_room *room)
{
    return (room->last_hit > room->pmd->ctx.now - HIT_MEMORY_US
            && room->pmd->core_id != NON_PMD_CORE_ID && get_share() < 100);
}

static bool
is_full(const struct waiting_room *room)
{
    return (hmap_count(&room->flows) >= MAX_FLOWS
            || spillway_gauge_level(&room->depth) >= MAX_PACKETS
            || room->n_bytes >= MAX_BYTES);
}

static bool
can_borrow(const struct waiting_room *room)
{
    return room->credit > -100LL * MAX_DEBT_US || !waiting_is_open(room);
}

static struct waiting_flow *
find_flow(const struct waiting_room *room, uint64_t hash)
{
    struct waiting_flow *flow;

    HMAP_FOR_EACH_WITH_HASH (flow, hmap_node, waiting_word(hash),
                             &room->flows) {
        if (flow->hash == hash) {
            return flow;
        }
    }
    return NULL;
}

bool
waiting_has_flow(const struct waiting_room *room, uint64_t hash)
{
    return find_flow(room, hash) != NULL;
}

static struct waiting_flow *
add_flow(struct waiting_room *room, uint64_t hash)
{
    struct waiting_flow *flow = xmalloc(sizeof *flow);

    flow->hash = hash;
    flow->recurs = false;
    ovs_list_init(&flow->packets);
    flow->newer = NULL;
    if (room->oldest) {
        room->newest->newer = flow;
    } else {
        room->oldest = flow;
    }
    room->newest = flow;
    hmap_insert(&room->flows, &flow->hmap_node, waiting_word(hash));
    room->marks[waiting_word(hash)] |= waiting_bits(hash);
    return flow;
}

/* Copies 'packet', so that a port does not run out of mbufs. */
static void
add_packet(struct waiting_room *room, struct waiting_flow *flow,
           const struct dp_packet *packet, const struct fastpath_key *key,
           odp_port_t in_port, uint32_t depth)
{
    struct waiting_packet *p = xmalloc(sizeof *p);

    p->packet = dp_packet_clone_with_headroom(packet,
                                              dp_packet_headroom(packet));
    p->in_port = in_port;
    p->depth = depth;
    memcpy(p->fields, key->f.u64, sizeof p->fields);

    /* RCU keeps the connection only until the PMD next quiesces. */
    pkt_metadata_init_conn(&p->packet->md);
    ovs_list_push_back(&flow->packets, &p->node);
    spillway_gauge_set(&room->depth, spillway_gauge_level(&room->depth) + 1);
    room->n_bytes += dp_packet_size(packet);
    spillway_counter_add(&room->n_waited, 1);
}

static void
count_shed(struct waiting_room *room, uint32_t depth)
{
    struct pmd_perf_stats *perf = &room->pmd->perf_stats;

    pmd_perf_update_counter(perf, depth ? PMD_STAT_RECIRC : PMD_STAT_RECV, 1);
    pmd_perf_update_counter(perf, PMD_STAT_LOST, 1);
    spillway_counter_add(&room->n_shed, 1);
    COVERAGE_INC(datapath_drop_upcall_shed);
}

/* Returns true if 'packet', which has no megaflow if 'cold', has been copied
 * into 'room' or counted as shed. */
static bool
admit_one(struct waiting_room *room, const struct dp_packet *packet, bool cold,
          odp_port_t in_port, uint32_t depth)
{
    struct fastpath_frame frame;
    struct waiting_flow *flow;
    struct fastpath_key key;
    uint64_t hash;

    if (fastpath_parse(packet, &key, &frame) != FASTPATH_HIT) {
        return false;
    }
    hash = waiting_hash(room, &key, frame.ipv6);
    flow = find_flow(room, hash);
    if ((!flow && !cold)
        || backlog_is_keepalive(backlog_classify(dp_packet_data(packet),
                                                 dp_packet_size(packet)))) {
        return false;
    }

    room->n_cold++;
    if (flow) {
        flow->recurs = true;
    }
    if (is_full(room) && !can_borrow(room)) {
        if (room->may_shed) {
            count_shed(room, depth);
            return true;
        }
        room->overfull = true;
    }
    add_packet(room, flow ? flow : add_flow(room, hash), packet, &key, in_port,
               depth);
    return true;
}

/* Takes out of 'batch' the 'n_cold' packets in 'cold', which have no megaflow,
 * and any of a flow that is waiting.  They came from 'in_port', and have
 * recirculated 'depth' times. */
void
waiting_admit(struct waiting_room *room, struct dp_packet_batch *batch,
              struct dp_packet *const cold[], size_t n_cold,
              odp_port_t in_port, uint32_t depth)
{
    size_t i, n = dp_packet_batch_size(batch);
    struct dp_packet *packet;

    DP_PACKET_BATCH_REFILL_FOR_EACH (i, n, packet, batch) {
        bool is_cold = false;

        for (size_t j = 0; j < n_cold; j++) {
            is_cold |= cold[j] == packet;
        }
        if (admit_one(room, packet, is_cold, in_port, depth)) {
            dp_packet_delete(packet);
        } else {
            dp_packet_batch_add(batch, packet);
        }
    }
}

/* Within a batch, stock keeps only the order of one megaflow's packets. */
static bool
can_share_batch(const struct waiting_packet *a, const struct waiting_packet *b)
{
    return (a->in_port == b->in_port && a->depth == b->depth
            && !memcmp(a->fields, b->fields, sizeof a->fields));
}

static int
serve_batch(struct waiting_room *room, struct dp_packet_batch *batch,
            const struct waiting_packet *like)
{
    int n_sent = dp_netdev_pmd_input(room->pmd, batch, like->in_port,
                                     like->depth);

    spillway_batch_destroy(batch);
    return n_sent;
}

/* Gives the stock path the oldest flow.  Returns how many packets it sent. */
static int
serve_flow(struct waiting_room *room)
{
    struct waiting_flow *flow = pop_flow(room);
    struct waiting_packet *p, last = { .packet = NULL };
    struct dp_packet_batch batch;
    int n_sent = 0;

    /* Out of a tunnel, these may come back to wait again. */
    room->may_shed = false;

    dp_packet_batch_init(&batch);
    LIST_FOR_EACH_SAFE (p, node, &flow->packets) {
        if (last.packet && (!can_share_batch(&last, p)
                            || spillway_batch_is_full(&batch))) {
            n_sent += serve_batch(room, &batch, &last);
            dp_packet_batch_init(&batch);
        }
        dp_packet_batch_add(&batch, p->packet);
        last = *p;
        free(p);
    }
    n_sent += serve_batch(room, &batch, &last);
    free(flow);
    return n_sent;
}

/* Serves every flow.  Call this before the PMD's ports or settings change. */
void
waiting_drain(struct waiting_room *room)
{
    while (!waiting_is_empty(room)) {
        serve_flow(room);
    }
}

/* Returns the part of the time that upcalls may have now.  It is more if most
 * flows recur, as after a start, because then each upcall saves many misses.
 * It is also at least the part of the packets that are cold. */
static unsigned int
current_share(struct waiting_room *room)
{
    enum { MEMORY = 1 << 16 };
    unsigned int percent;

    while (room->n_hits + room->n_cold > MEMORY) {
        room->n_hits /= 2;
        room->n_cold /= 2;
    }
    percent = (count_1bits(room->repeats) > 16 ? HIGH_SHARE
               : 100 * room->n_cold / MAX(room->n_hits + room->n_cold, 1));
    return MAX(MIN(percent, HIGH_SHARE), get_share());
}

static void
earn_credit(struct waiting_room *room, long long int now)
{
    long long int earned = (now - room->last_turn) * current_share(room);

    room->credit = MIN(room->credit + earned, 100 * MAX_CREDIT_US);
    room->last_turn = now;
}

/* Serves the flows whose time has come.  Call this after each round of polls
 * if 'room' is not empty.  Returns how many packets it sent. */
int
waiting_take_turn(struct waiting_room *room)
{
    unsigned int most = MAX(get_share(), HIGH_SHARE);
    long long int start = time_usec(), now = start;
    int n_sent = 0;
    bool is_due;

    earn_credit(room, now);
    is_due = !room->pressed || (room->credit > 0 && now >= room->next_turn);
    while (!waiting_is_empty(room)
           && ((is_due && now - start < TURN_US)
               || (is_full(room) && (room->overfull || can_borrow(room))))) {
        long long int before = now;

        n_sent += serve_flow(room);
        now = time_usec();
        if (room->pressed || before - start >= TURN_US) {
            room->credit = MAX(room->credit - 100 * (now - before),
                               -200LL * MAX_DEBT_US);
        }

        /* Even saved time is not spent at once, while receive queues fill. */
        room->next_turn = now + (now - start) * (100 - most) / most;
    }
    room->overfull = false;
    return n_sent;
}
