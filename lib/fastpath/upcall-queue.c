/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/upcall-queue.h"

#include "backlog/lane.h"
#include "backlog/queue.h"
#include "coverage.h"
#include "fastpath/batch/miss.h"
#include "openvswitch/list.h"
#include "ovs/batch.h"
#include "ovs/datapath.h"
#include "random.h"
#include "timeval.h"
#include "trace/hooks.h"

COVERAGE_DEFINE(datapath_drop_upcall_shed);

/* The queue is full at any of these. */
#define MAX_FLOWS 1024
#define MAX_PACKETS 4096
#define MAX_BYTES (16 << 20)

/* Upcalls can save up some time, and owe more.  A turn ends with the first
 * flow that takes it past TURN_US. */
#define TURN_US 25
#define MAX_CREDIT_US 5000
#define MAX_DEBT_US (BACKLOG_BURST_NS / 1000)
#define HIT_MEMORY_US 1000000

/* A turn can seem long only because the PMD was kept off its CPU. */
#define MAX_PAUSE_US 5000

/* The percentage beyond which upcalls go only if configured to, or in debt. */
#define HIGH_SHARE 50

struct waiting_flow {
    struct hmap_node hmap_node;
    struct waiting_flow *newer;
    uint64_t hash;
    bool recurs;                /* It has had a second packet. */
    struct ovs_list packets;
};

struct upcall_queue_packet {
    struct ovs_list node;
    struct dp_packet *packet;
    odp_port_t in_port;
    uint32_t depth;
    struct trace *trace;        /* Mostly null. */
    uint64_t fields[4];         /* Of its key. */
};

struct upcall_pause {
    const struct netdev_rxq *rx;
    uint32_t n_excess;          /* Its part of the queue's. */
    long long int until;        /* On a clock that leaves out 'excess_us'. */
};

static atomic_uint share = UPCALL_QUEUE_DEFAULT_SHARE;

/* Sets the least part of a busy PMD's time that upcalls get. */
void
upcall_queue_set_share(unsigned int percent)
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
upcall_queue_init(struct upcall_queue *queue, struct dp_netdev_pmd_thread *pmd)
{
    memset(queue, 0, sizeof *queue);
    queue->pmd = pmd;
    queue->last_hit = LLONG_MIN;
    hmap_init(&queue->flows);
    random_bytes(queue->secret, sizeof queue->secret);
}

/* Takes out the oldest flow, which the caller must free with its packets. */
static struct waiting_flow *
pop_flow(struct upcall_queue *queue)
{
    struct waiting_flow *flow = queue->oldest;
    uint32_t word = upcall_queue_word(flow->hash);
    uint32_t n_packets = spillway_gauge_level(&queue->depth);
    const struct waiting_flow *other;
    const struct upcall_queue_packet *p;

    queue->oldest = flow->newer;
    hmap_remove(&queue->flows, &flow->hmap_node);
    queue->marks[word] = 0;
    HMAP_FOR_EACH_WITH_HASH (other, hmap_node, word, &queue->flows) {
        queue->marks[word] |= upcall_queue_bits(other->hash);
    }
    queue->repeats = queue->repeats << 1 | flow->recurs;
    LIST_FOR_EACH (p, node, &flow->packets) {
        n_packets--;
        queue->n_bytes -= dp_packet_size(p->packet);
    }
    spillway_gauge_set(&queue->depth, n_packets);
    return flow;
}

/* 'queue' must be empty. */
void
upcall_queue_uninit(struct upcall_queue *queue)
{
    hmap_destroy(&queue->flows);
    free(queue->pauses);
}

/* Returns true if a packet without a megaflow should wait. */
bool
upcall_queue_is_open(const struct upcall_queue *queue)
{
    return (queue->last_hit > queue->pmd->ctx.now - HIT_MEMORY_US
            && queue->pmd->core_id != NON_PMD_CORE_ID && get_share() < 100);
}

static bool
is_full(const struct upcall_queue *queue)
{
    return (hmap_count(&queue->flows) >= MAX_FLOWS
            || spillway_gauge_level(&queue->depth) >= MAX_PACKETS
            || queue->n_bytes >= MAX_BYTES);
}

static bool
can_borrow(const struct upcall_queue *queue)
{
    return queue->credit > -100LL * MAX_DEBT_US
           || !upcall_queue_is_open(queue);
}

static struct waiting_flow *
find_flow(const struct upcall_queue *queue, uint64_t hash)
{
    struct waiting_flow *flow;

    HMAP_FOR_EACH_WITH_HASH (flow, hmap_node, upcall_queue_word(hash),
                             &queue->flows) {
        if (flow->hash == hash) {
            return flow;
        }
    }
    return NULL;
}

bool
upcall_queue_has_flow(const struct upcall_queue *queue, uint64_t hash)
{
    return find_flow(queue, hash) != NULL;
}

static struct waiting_flow *
add_flow(struct upcall_queue *queue, uint64_t hash)
{
    struct waiting_flow *flow = xmalloc(sizeof *flow);

    flow->hash = hash;
    flow->recurs = false;
    ovs_list_init(&flow->packets);
    flow->newer = NULL;
    if (queue->oldest) {
        queue->newest->newer = flow;
    } else {
        queue->oldest = flow;
    }
    queue->newest = flow;
    hmap_insert(&queue->flows, &flow->hmap_node, upcall_queue_word(hash));
    queue->marks[upcall_queue_word(hash)] |= upcall_queue_bits(hash);
    return flow;
}

/* Copies 'packet', so that a port does not run out of mbufs. */
static void
add_packet(struct upcall_queue *queue, struct waiting_flow *flow,
           const struct dp_packet *packet, const struct fastpath_key *key,
           odp_port_t in_port, uint32_t depth)
{
    struct upcall_queue_packet *p = xmalloc(sizeof *p);

    p->packet = dp_packet_clone_with_headroom(packet,
                                              dp_packet_headroom(packet));
    p->in_port = in_port;
    p->depth = depth;
    p->trace = NULL;
    if (trace_is_following()) {
        trace_step("miss", "no megaflow, so it waits for an upcall");
        p->trace = trace_ref_current();
    }
    memcpy(p->fields, key->f.u64, sizeof p->fields);

    /* RCU keeps the connection only until the PMD next quiesces. */
    pkt_metadata_init_conn(&p->packet->md);
    ovs_list_push_back(&flow->packets, &p->node);
    spillway_gauge_set(&queue->depth, spillway_gauge_level(&queue->depth) + 1);
    queue->n_bytes += dp_packet_size(packet);
    spillway_counter_add(&queue->n_waited, 1);
}

static void
count_shed(struct upcall_queue *queue, uint32_t depth)
{
    struct pmd_perf_stats *perf = &queue->pmd->perf_stats;

    pmd_perf_update_counter(perf, depth ? PMD_STAT_RECIRC : PMD_STAT_RECV, 1);
    pmd_perf_update_counter(perf, PMD_STAT_LOST, 1);
    spillway_counter_add(&queue->n_shed, 1);
    COVERAGE_INC(datapath_drop_upcall_shed);
}

struct upcall_pause *
upcall_queue_find_pause(const struct upcall_queue *queue,
                        const struct netdev_rxq *rx)
{
    for (size_t i = 0; i < queue->n_pauses; i++) {
        if (queue->pauses[i].rx == rx) {
            return &queue->pauses[i];
        }
    }
    return NULL;
}

static void
count_excess(struct upcall_queue *queue)
{
    struct upcall_pause *pause;

    queue->n_excess++;
    if (!queue->source) {
        return;
    }

    pause = upcall_queue_find_pause(queue, queue->source);
    if (!pause) {
        if (queue->n_pauses == queue->allocated_pauses) {
            queue->pauses = x2nrealloc(queue->pauses, &queue->allocated_pauses,
                                       sizeof *queue->pauses);
        }
        pause = &queue->pauses[queue->n_pauses++];
        *pause = (struct upcall_pause) { .rx = queue->source };
    }
    pause->n_excess++;
}

/* Returns true if 'packet', which has no megaflow if 'cold', has been copied
 * into 'queue' or counted as shed. */
static bool
admit_one(struct upcall_queue *queue, const struct dp_packet *packet,
          bool cold, odp_port_t in_port, uint32_t depth)
{
    struct fastpath_frame frame;
    struct waiting_flow *flow;
    struct fastpath_key key;
    uint64_t hash;

    if (fastpath_parse(packet, &key, &frame) != FASTPATH_HIT) {
        return false;
    }
    hash = upcall_queue_hash(queue, &key, frame.ipv6);
    flow = find_flow(queue, hash);
    if ((!flow && !cold)
        || backlog_is_keepalive(backlog_classify(dp_packet_data(packet),
                                                 dp_packet_size(packet)))) {
        return false;
    }

    queue->n_cold++;
    if (flow) {
        flow->recurs = true;
    }
    if (is_full(queue) && !can_borrow(queue)) {
        if (queue->may_shed) {
            spillway_note_drop("upcall_shed", packet);
            count_shed(queue, depth);
            return true;
        }
        count_excess(queue);
    }
    add_packet(queue, flow ? flow : add_flow(queue, hash), packet, &key,
               in_port, depth);
    return true;
}

/* Takes out of 'batch' the 'n_cold' packets in 'cold', which have no megaflow,
 * and any of a flow that is waiting.  They came from 'in_port', and have
 * recirculated 'depth' times. */
void
upcall_queue_admit(struct upcall_queue *queue, struct dp_packet_batch *batch,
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
        if (admit_one(queue, packet, is_cold, in_port, depth)) {
            dp_packet_delete(packet);
        } else {
            dp_packet_batch_add(batch, packet);
        }
    }
}

/* Within a batch, stock keeps only the order of one megaflow's packets. */
static bool
can_share_batch(const struct upcall_queue_packet *a,
                const struct upcall_queue_packet *b)
{
    return (a->in_port == b->in_port && a->depth == b->depth
            && !a->trace && !b->trace
            && !memcmp(a->fields, b->fields, sizeof a->fields));
}

static int
serve_batch(struct upcall_queue *queue, struct dp_packet_batch *batch,
            const struct upcall_queue_packet *like)
{
    int n_sent;

    if (OVS_UNLIKELY(like->trace)) {
        dp_netdev_pmd_flush(queue->pmd);
        trace_follow(like->trace);
    }
    n_sent = dp_netdev_pmd_input(queue->pmd, batch, like->in_port,
                                 like->depth);
    if (OVS_UNLIKELY(like->trace)) {
        dp_netdev_pmd_flush(queue->pmd);
        trace_follow(NULL);
        trace_unref(like->trace);
    }
    spillway_batch_destroy(batch);
    return n_sent;
}

/* Gives the stock path the oldest flow.  Returns how many packets it sent. */
static int
serve_flow(struct upcall_queue *queue)
{
    struct waiting_flow *flow = pop_flow(queue);
    struct upcall_queue_packet *p, last = { .packet = NULL };
    struct dp_packet_batch batch;
    int n_sent = 0;

    /* Out of a tunnel, these may come back to wait again. */
    queue->source = NULL;
    queue->may_shed = false;

    dp_packet_batch_init(&batch);
    LIST_FOR_EACH_SAFE (p, node, &flow->packets) {
        if (last.packet && (!can_share_batch(&last, p)
                            || spillway_batch_is_full(&batch))) {
            n_sent += serve_batch(queue, &batch, &last);
            dp_packet_batch_init(&batch);
        }
        dp_packet_batch_add(&batch, p->packet);
        last = *p;
        free(p);
    }
    n_sent += serve_batch(queue, &batch, &last);
    free(flow);
    return n_sent;
}

/* Serves every flow.  Call this before the PMD's ports or settings change. */
void
upcall_queue_drain(struct upcall_queue *queue)
{
    while (!upcall_queue_is_empty(queue)) {
        serve_flow(queue);
    }
    queue->n_pauses = 0;
}

/* Returns the part of the time that upcalls may have now.  It is more if most
 * flows recur, as after a start, because then each upcall saves many misses.
 * It is also at least the part of the packets that are cold. */
static unsigned int
current_share(struct upcall_queue *queue)
{
    enum { MEMORY = 1 << 16 };
    unsigned int percent;

    while (queue->n_hits + queue->n_cold > MEMORY) {
        queue->n_hits /= 2;
        queue->n_cold /= 2;
    }
    percent = (count_1bits(queue->repeats) > 16 ? HIGH_SHARE
               : 100 * queue->n_cold / MAX(queue->n_hits + queue->n_cold, 1));
    return MAX(MIN(percent, HIGH_SHARE), get_share());
}

static void
earn_credit(struct upcall_queue *queue, long long int now)
{
    long long int earned = (now - queue->last_turn) * current_share(queue);

    queue->credit = MIN(queue->credit + earned, 100 * MAX_CREDIT_US);
    queue->last_turn = now;
}

/* Returns the rest after 'us' of work that leaves that 'percent' of the
 * time. */
static long long int
rest_after(long long int us, unsigned int percent)
{
    return us * (100 - percent) / percent;
}

/* Divides a turn of 'turn_us' among the senders of its excess, and pauses each
 * for so long that it has had 'percent' of the time.  Ends the pauses that are
 * over or that help nobody. */
static void
update_pauses(struct upcall_queue *queue, long long int now,
              long long int turn_us, unsigned int percent)
{
    long long int pause_us = rest_after(turn_us, percent);
    size_t n = 0;

    /* Otherwise two senders would each wait out the other's upcalls. */
    queue->excess_us += queue->n_excess ? turn_us : 0;
    now -= queue->excess_us;

    if (queue->pressed && !upcall_queue_is_empty(queue)) {
        for (size_t i = 0; i < queue->n_pauses; i++) {
            struct upcall_pause pause = queue->pauses[i];

            if (queue->n_excess && pause.n_excess) {
                long long int us = pause_us * pause.n_excess / queue->n_excess;

                pause.until = now + MIN(us, MAX_PAUSE_US);
                pause.n_excess = 0;
            }
            if (now < pause.until) {
                queue->pauses[n++] = pause;
            }
        }
    }
    queue->n_pauses = n;
}

/* Serves the flows whose time has come.  Call this after each round of polls
 * if 'queue' is not empty.  Returns how many packets it sent. */
int
upcall_queue_take_turn(struct upcall_queue *queue)
{
    unsigned int most = MAX(get_share(), HIGH_SHARE);
    long long int start = time_usec(), now = start;
    int n_sent = 0;
    bool is_due;

    earn_credit(queue, now);
    is_due = !queue->pressed || (queue->credit > 0 && now >= queue->next_turn);
    while (
        !upcall_queue_is_empty(queue)
        && ((is_due && now - start < TURN_US)
            || (is_full(queue) && (queue->n_excess || can_borrow(queue))))) {
        long long int before = now;

        n_sent += serve_flow(queue);
        now = time_usec();
        if (queue->pressed || before - start >= TURN_US) {
            queue->credit = MAX(queue->credit - 100 * (now - before),
                                -200LL * MAX_DEBT_US);
        }

        /* Even saved time is not spent at once, while receive queues fill. */
        queue->next_turn = now + rest_after(now - start, most);
    }
    update_pauses(queue, now, now - start, most);
    queue->n_excess = 0;
    return n_sent;
}

/* Makes a miss of each packet in 'list' whose flow is in the queue, and
 * removes it from 'list'. */
void
upcall_queue_keep_order(struct pipeline *p, struct packet_list *list)
{
    const struct upcall_queue *queue = p->fp->upcalls;
    size_t n = 0;

    FOR_EACH_CTX (ctx, list) {
        if (upcall_queue_holds(queue, upcall_queue_hash(queue, &ctx->key,
                                                        p->ipv6))) {
            fastpath_miss(p, ctx, FASTPATH_MISS_ORDER);
        } else {
            list->at[n++] = ctx;
        }
    }
    list->n = n;
}
