/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The receive backlog's policy: when to take packets from a device faster than
 * the datapath can process them, and when to stop.
 *
 * At rest, a poll receives straight into the batch.  If the device has not
 * been seen empty for long enough to be filling up, a poll also "drains" it
 * into the ring.  While the ring holds anything, batches come from the ring.
 *
 * A burst ends and overload does not.  A queue that is still receiving about
 * as fast as it releases after BACKLOG_BURST_NS, that misses the delay target,
 * and that holds more than stock could have left in the device, is overloaded.
 * It stops draining, since the device drops packets for free, and then expires
 * whatever is too old.  A queue on which LACP or BFD is running is
 * "protected": their frames can only be found by receiving everything, so it
 * keeps draining and sheds the data that would wait too long.  Overload ends
 * once the queue is calm for half of a window.
 *
 * A "patient" source waits for room where a device would drop, so nothing that
 * comes from one is shed or expired. */

#include <config.h>
#include "netdev-dpdk-backlog.h"

#include <rte_mbuf.h>

#include "netdev-provider.h"
#include "ovs/batch.h"
#include "ovs/spillway-hooks.h"
#include "trace/hooks.h"

#define WINDOW_NS (BACKLOG_BURST_NS / 2)

/* Few devices can say how full they are, and those that can are slow to.
 * Assume that packets come as fast as a PMD could hope to copy them, and drain
 * once that would have used a quarter of the smallest usual receive ring. */
#define MIN_NS_PER_PACKET 32
#define DRAIN_THRESHOLD 64

/* Batches from the ring are never cut below either of these. */
#define MIN_STEP 4
#define MIN_STEP_NS (DRAIN_THRESHOLD * MIN_NS_PER_PACKET)

/* Bounds on one drain, in batches, so that other queues get their turn. */
#define MAX_STORE_BATCHES 16
#define MAX_SHED_BATCHES 128

/* Forwarding a batch can take longer than storing ten.  So if one drain does
 * not empty a device, a PMD drains all of its queues up to this many times
 * before it forwards again. */
#define MAX_DRAIN_ROUNDS 16

/* A driver that does not tell the size of its ring has no larger one. */
#define USUAL_MAX_RX_RING 4096

/* Three of LACP's slow periods, and some. */
#define PROTECTION_NS (100 * UINT64_C(1000000000))

static atomic_bool closing;

/* While 'closed', no PMD adds to its rings.  Any thread may call this. */
void
backlog_set_closed(bool closed)
{
    atomic_store_relaxed(&closing, closed);
}

bool
backlog_is_closed(void)
{
    bool closed;

    atomic_read_relaxed(&closing, &closed);
    return closed;
}

static inline struct rte_mbuf **
batch_mbufs(struct dp_packet_batch *batch)
{
    return (struct rte_mbuf **) batch->packets;
}

static inline bool
is_overloaded(const struct backlog_rxq *rxq)
{
    return rxq->n_overloaded_windows > 0;
}

bool
backlog_rxq_is_protected(const struct backlog_rxq *rxq, uint64_t now)
{
    uint64_t until;

    atomic_read_relaxed(CONST_CAST(atomic_uint64_t *, &rxq->protected_until),
                        &until);
    return now < until;
}

static void
protect(struct backlog_rxq *rxq, uint64_t now)
{
    atomic_store_relaxed(&rxq->protected_until, now + PROTECTION_NS);
}

static void
start_window(struct backlog_rxq *rxq, uint64_t now)
{
    rxq->window_start = now;
    rxq->calm_ns = 0;
    rxq->n_arrived = rxq->n_released = rxq->n_shed = 0;
}

/* Returns true if the ring, which must not be empty, misses the target. */
static bool
is_late(const struct backlog_rxq *rxq, uint64_t now)
{
    const struct backlog_queue *queue = &rxq->queue;
    int32_t age = backlog_stamp(now) - backlog_ring_first_stamp(&queue->ring);

    return age > (int32_t) queue->budget->settings.target_us;
}

/* Returns true if the device's ring could not take what 'rxq' holds. */
static bool
exceeds_device(const struct backlog_rxq *rxq)
{
    uint32_t n = rxq->queue.ring.n_packets;

    return (n >= USUAL_MAX_RX_RING
            && (n >= rxq->ring_size || rxq->ring_size == UINT32_MAX));
}

static bool
is_full(const struct backlog_queue *queue)
{
    return (backlog_queue_room(queue) < (size_t) 2 * NETDEV_MAX_BURST
            || !backlog_queue_has_memory(queue));
}

static void
end_window(struct backlog_rxq *rxq, uint64_t now)
{
    struct backlog_queue *queue = &rxq->queue;
    uint64_t target_ns = queue->budget->settings.target_us * UINT64_C(1000);
    uint64_t length = now - rxq->window_start;

    if (is_overloaded(rxq)) {
        rxq->n_overloaded_windows = rxq->calm_ns > length / 2 ? 0 : 2;
        rxq->n_busy_windows = 0;

        /* Copying takes time too, so a ring can keep up an overload that would
         * not be one without it.  If little is shed, start afresh. */
        if (rxq->n_shed && rxq->n_shed < rxq->n_arrived / 3
            && queue->ring.n_packets < rxq->n_released / 8) {
            backlog_queue_count_drops(queue, BACKLOG_DROP_OVERLOAD,
                                      backlog_ring_clear(&queue->ring));
            backlog_queue_publish(queue);
        }
    } else if (queue->ring.n_packets
               && ++rxq->n_busy_windows >= BACKLOG_BURST_NS / WINDOW_NS
               && rxq->n_arrived >= rxq->n_released - rxq->n_released / 8
               && is_late(rxq, now)
               && (exceeds_device(rxq) || is_full(queue))) {
        rxq->n_overloaded_windows = 1;
        queue->spell_lossy = true;
    }

    rxq->limit = MIN(MAX(rxq->n_released * target_ns / length,
                         NETDEV_MAX_BURST), UINT32_MAX);
    atomic_store_relaxed(&rxq->overloaded, is_overloaded(rxq));
    start_window(rxq, now);
}

static inline uint64_t
n_since_dry(const struct backlog_rxq *rxq)
{
    return rxq->rx->polls.n_since_dry;
}

static inline bool
poll_was_full(const struct backlog_rxq *rxq)
{
    return spillway_poll_was_full(&rxq->rx->polls);
}

/* Receives one batch from the device. */
static inline int
receive(struct backlog_rxq *rxq, struct dp_packet_batch *batch, int *qfill,
        uint64_t now)
{
    int error = netdev_rxq_recv(rxq->rx, batch, qfill);

    rxq->n_arrived += batch->count;
    if (error) {
        /* The driver of a port that is down is not asked. */
        rxq->rx->polls = (struct spillway_polls) { .n_last = 0 };
    }
    if (!n_since_dry(rxq)) {
        rxq->dry_at = now;
    }
    return error;
}

static inline bool
device_may_be_filling(const struct backlog_rxq *rxq, uint64_t now)
{
    return now > rxq->dry_at + ((n_since_dry(rxq) + DRAIN_THRESHOLD)
                                * MIN_NS_PER_PACKET);
}

/* Brings 'mean_len' up to date.  One batch of mixed frames says little. */
static void
note_lengths(struct backlog_rxq *rxq, const struct dp_packet_batch *batch)
{
    uint32_t n = 0;

    for (size_t i = 0; i < batch->count; i++) {
        n += dp_packet_size(batch->packets[i]);
    }
    if (batch->count) {
        rxq->mean_len = (rxq->mean_len + n / (uint32_t) batch->count) / 2;
    }
}

/* A protected queue must still find out that it is overloaded. */
static bool
drain_is_futile(const struct backlog_rxq *rxq, uint64_t now)
{
    enum backlog_way way = backlog_cost_choose(&rxq->cost, rxq->mean_len, now);

    return (way == BACKLOG_LEAVE
            && !(now > rxq->dry_at + BACKLOG_BURST_NS
                 && backlog_rxq_is_protected(rxq, now))
            && !is_overloaded(rxq));
}

/* Returns true if the ring may hold a frame that 'lane' has refused. */
static bool
would_overtake(const struct backlog_rxq *rxq, const struct backlog_lane *lane,
               uint64_t now)
{
    const struct backlog_ring *ring = &rxq->queue.ring;
    uint64_t age_us = 0;

    if (ring->n_packets) {
        age_us = (uint32_t) (backlog_stamp(now)
                             - backlog_ring_first_stamp(ring));
    }
    return lane->refused_at && now - lane->refused_at <= (age_us + 1) * 1000;
}

/* Moves the control frames among the 'n' in 'mbufs' to their lanes, as far as
 * those take them.  If 'fits', the ring has room for all the frames, so keeps
 * those of each class in order.  Returns the number of frames left. */
static size_t
divert_control(struct backlog_rxq *rxq, struct rte_mbuf **mbufs, size_t n,
               bool fits, uint64_t now)
{
    size_t n_left = 0;

    for (size_t i = 0; i < n; i++) {
        OVS_PREFETCH(rte_pktmbuf_mtod(mbufs[i], void *));
        OVS_PREFETCH(&mbufs[i]->tx_offload);
    }
    for (size_t i = 0; i < n; i++) {
        struct rte_mbuf *m = mbufs[i];
        enum backlog_class class;

        class = backlog_classify(rte_pktmbuf_mtod(m, void *), m->data_len);
        if (OVS_UNLIKELY(class != BACKLOG_DATA)) {
            struct backlog_lane *lane = &rxq->lanes[class];

            if (backlog_is_keepalive(class)) {
                protect(rxq, now);
            }
            if (!(fits && would_overtake(rxq, lane, now))
                && backlog_lane_push(lane, m, now)) {
                spillway_counter_add(&rxq->n_control, 1);
                rxq->queue.n_aside++;
                continue;
            }
            lane->refused_at = now;
        }
        mbufs[n_left++] = m;
    }
    return n_left;
}

/* Returns how long 'rxq' may shed for: as long as its PMD has done other work
 * since its last drain.  A queue that sheds alone thus gets at most half of
 * the PMD's time, and none is paid for time that another spent shedding. */
static uint64_t
shed_allowance(const struct backlog_rxq *rxq, uint64_t now)
{
    uint64_t elapsed = now - MIN(rxq->last_drain, now);
    uint64_t shedding = rxq->queue.budget->shed_ns - rxq->shed_ns_seen;

    return elapsed - MIN(shedding, elapsed);
}

/* Returns true if the device has more packets, and the ring room for them.
 * Unless it is 'urgent', stops if that is not worth it. */
static bool
drain(struct backlog_rxq *rxq, uint64_t now, bool urgent)
{
    struct backlog_queue *queue = &rxq->queue;
    enum backlog_drop reason = BACKLOG_DROP_FULL;
    size_t n_stored = 0, n_shed = 0;
    bool patient = backlog_port_is_patient(rxq->port);
    bool enabled, may_shed;
    uint64_t shed_until;
    uint64_t start = now;
    size_t room;
    int i;

    atomic_read_relaxed(&rxq->port->enabled, &enabled);
    may_shed = (is_overloaded(rxq) && !patient
                && backlog_rxq_is_protected(rxq, now));
    if (!enabled || backlog_is_closed() || !queue->budget->settings.pool
        || (is_overloaded(rxq) && !may_shed)) {
        return false;
    }

    room = backlog_queue_room(queue);
    if (is_overloaded(rxq)) {
        room = MIN(room, rxq->limit - MIN(rxq->limit, queue->ring.n_packets));
        reason = BACKLOG_DROP_OVERLOAD;
    } else if (!queue->ring.n_packets) {
        rxq->n_busy_windows = 0;
        start_window(rxq, now);
    } else if (!patient && exceeds_device(rxq)) {
        /* Keep looking for control frames behind a full ring.  That gives up
         * the device's own ring, so ours must make up for it. */
        may_shed = true;
    }

    shed_until = now + shed_allowance(rxq, now);

    for (i = 0; i < MAX_SHED_BATCHES; i++) {
        struct dp_packet_batch batch;
        struct rte_mbuf **mbufs;
        uint64_t before = now;
        enum backlog_way way;
        size_t n, n_fit;

        if (room && !backlog_queue_has_memory(queue)) {
            room = 0;
        }
        if (room >= NETDEV_MAX_BURST
            ? n_stored >= (size_t) MAX_STORE_BATCHES * NETDEV_MAX_BURST
            : !may_shed || now > shed_until) {
            break;
        }

        dp_packet_batch_init(&batch);
        receive(rxq, &batch, NULL, now);
        note_lengths(rxq, &batch);
        way = (backlog_queue_has_plenty(queue)
               ? backlog_cost_cheaper(&rxq->cost, rxq->mean_len, now)
               : BACKLOG_HOLD);
        mbufs = batch_mbufs(&batch);
        n = divert_control(rxq, mbufs, batch.count, room >= batch.count, now);
        n_fit = MIN(n, room);
        if (n_fit) {
            backlog_queue_push(queue, mbufs, n_fit, way == BACKLOG_COPY, now);
            n_stored += n_fit;
            room -= n_fit;
        }
        if (n_fit < n) {
            if (trace_is_on()) {
                trace_shed(rxq->rx, &batch.packets[n_fit], n - n_fit,
                           is_overloaded(rxq) ? "overload" : "full");
            }
            rte_pktmbuf_free_bulk(&mbufs[n_fit], n - n_fit);
            n_shed += n - n_fit;
        }
        now = batch.count ? backlog_now() : now;
        if (n_fit >= SPILLWAY_FULL_POLL) {
            backlog_cost_stored(&rxq->cost, way,
                                (uint32_t) (now - before) / (uint32_t) n_fit,
                                rxq->mean_len, now);
        }
        if (!n_since_dry(rxq) || (!urgent && drain_is_futile(rxq, now))) {
            break;
        }
    }

    queue->budget->drain_ns += now - MIN(start, now);
    queue->budget->shed_ns += n_shed ? now - MIN(start, now) : 0;
    rxq->shed_ns_seen = queue->budget->shed_ns;
    rxq->last_drain = now;
    rxq->n_shed += n_shed;
    backlog_queue_count_drops(queue, reason, n_shed);
    backlog_queue_publish(queue);
    return (n_since_dry(rxq) && room >= NETDEV_MAX_BURST && i
            && !drain_is_futile(rxq, now));
}

static void
drain_all(struct backlog_budget *budget, bool urgent)
{
    bool more = true;

    for (int round = 0; more && round < MAX_DRAIN_ROUNDS; round++) {
        more = false;
        for (size_t i = 0; i < budget->n_queues; i++) {
            uint64_t now = backlog_now();
            struct backlog_rxq *rxq;

            rxq = CONTAINER_OF(budget->queues[i], struct backlog_rxq, queue);
            if (netdev_rxq_enabled(rxq->rx)
                && (urgent || !drain_is_futile(rxq, now))
                && drain(rxq, now, urgent)) {
                more = true;
            }
        }
    }
}

/* Empties the devices of all of a PMD's queues, within bounds, because the PMD
 * is about to be away for long. */
void
backlog_drain_all(struct backlog_budget *budget)
{
    drain_all(budget, true);
}

/* Sets the size of the next batch from the ring, after a drain has stored 'n'
 * packets.  A whole batch can take the stock path longer than a small ring
 * lasts, but small batches are slower, so they are only for that case. */
static void
set_step(struct backlog_rxq *rxq, uint32_t n)
{
    uint32_t ns = rxq->step * MAX(rxq->cost.released, rxq->cost.direct);

    if (n_since_dry(rxq) || n < rxq->ring_size / 8 || ns < MIN_STEP_NS / 2) {
        rxq->step = MIN(2 * rxq->step, NETDEV_MAX_BURST);
    } else if (n > rxq->ring_size / 8 * 3 && ns > 2 * MIN_STEP_NS) {
        rxq->step = MAX(rxq->step * (rxq->ring_size / 4) / n, MIN_STEP);
    }
}

static inline void
relieve_device(struct backlog_rxq *rxq, uint64_t now)
{
    uint32_t before = rxq->queue.ring.n_packets;

    if (device_may_be_filling(rxq, now) && !drain_is_futile(rxq, now)
        && drain(rxq, now, false)) {
        drain_all(rxq->queue.budget, false);
    }
    set_step(rxq, rxq->queue.ring.n_packets - before);
}

/* Fills 'batch' from the lanes and the ring. */
static void
release(struct backlog_rxq *rxq, struct dp_packet_batch *batch, uint64_t now)
{
    struct rte_mbuf **mbufs = batch_mbufs(batch);
    struct backlog_queue *queue = &rxq->queue;
    size_t n = 0;

    /* In its first window an overloaded queue may empty without loss. */
    if (OVS_UNLIKELY(rxq->n_overloaded_windows > 1)
        && !backlog_port_is_patient(rxq->port)) {
        uint32_t target_us = queue->budget->settings.target_us;

        backlog_queue_expire(queue, now, target_us + target_us / 2);
    }

    for (size_t i = 0; queue->n_aside && i < BACKLOG_N_LANES; i++) {
        size_t n_lane = backlog_lane_pop(&rxq->lanes[i], &mbufs[n],
                                         NETDEV_MAX_BURST - n);

        queue->n_aside -= n_lane;
        n += n_lane;
    }
    if (queue->ring.n_packets && n < rxq->step) {
        uint32_t stamp = backlog_ring_first_stamp(&queue->ring);
        size_t n_data;

        n_data = backlog_queue_pop(queue, &mbufs[n], rxq->step - n);
        backlog_queue_count_delay(queue, stamp, now, n_data);
        rxq->n_released += n_data;
        n += n_data;
    }

    batch->count = n;
    netdev_dpdk_init_received(batch);
    backlog_queue_publish(queue);
}

/* Takes the place of netdev_rxq_recv().  'cycles' is the current time. */
int
backlog_recv(struct backlog_rxq *rxq, struct dp_packet_batch *batch,
             int *qfill, uint64_t cycles)
{
    uint64_t now = MAX(backlog_time(cycles), rxq->last_poll);
    const struct backlog_budget *budget = rxq->queue.budget;
    bool was_slow = false;
    int error;

    if (rxq->calm) {
        rxq->calm_ns += now - rxq->last_poll;
    }
    if (rxq->n_given) {
        uint64_t draining = budget->drain_ns - rxq->drain_ns_seen;
        uint64_t elapsed = now - rxq->last_poll;
        uint32_t ns = MIN(elapsed - MIN(draining, elapsed), UINT32_MAX);

        backlog_cost_average(rxq->gave_own ? &rxq->cost.released
                                           : &rxq->cost.direct,
                             ns / rxq->n_given);

        /* Another whole batch like that could overflow the device. */
        was_slow = ns / MIN_NS_PER_PACKET > rxq->ring_size;
    }
    rxq->drain_ns_seen = budget->drain_ns;
    rxq->last_poll = now;
    if (OVS_UNLIKELY(now >= rxq->window_start + WINDOW_NS)) {
        end_window(rxq, now);
    }

    if (OVS_UNLIKELY(backlog_queue_depth(&rxq->queue) || was_slow)) {
        rxq->calm = false;
        relieve_device(rxq, now);
        release(rxq, batch, now);
        rxq->n_given = batch->count >= rxq->step ? batch->count : 0;
        rxq->gave_own = true;
        if (batch->count || backlog_queue_depth(&rxq->queue)) {
            /* Only an empty mempool leaves 'batch' empty. */
            return 0;
        }
    }

    error = receive(rxq, batch, qfill, now);
    rxq->n_released += batch->count;
    rxq->calm = !poll_was_full(rxq);
    rxq->n_given = rxq->calm ? 0 : rxq->rx->polls.n_last;
    rxq->gave_own = false;
    rxq->cost.released = 0;
    if (!rxq->calm) {
        if (OVS_UNLIKELY(rxq->mean_len >= BACKLOG_COST_MIN_LEN)) {
            note_lengths(rxq, batch);
        }

        /* After a rest, caches are cold and that can have taken a while. */
        relieve_device(rxq, (n_since_dry(rxq) <= NETDEV_MAX_BURST
                             ? backlog_now() : now));
    }
    return error;
}

/* Like backlog_recv(), in the same turn as a call to that. */
void
backlog_recv_again(struct backlog_rxq *rxq, struct dp_packet_batch *batch)
{
    if (is_overloaded(rxq) && !backlog_queue_depth(&rxq->queue)
        && !backlog_rxq_is_protected(rxq, rxq->last_poll)) {
        /* There will be no drain, so save reading the clock. */
        receive(rxq, batch, NULL, rxq->last_poll);
        rxq->n_released += batch->count;
        rxq->calm = !poll_was_full(rxq);
        rxq->n_given = 0;
    } else {
        backlog_recv(rxq, batch, NULL, rte_get_tsc_cycles());
    }
}

/* Returns true if 'rxq', which may be null, has packets to release. */
bool
backlog_rxq_holds(const struct backlog_rxq *rxq)
{
    return rxq && backlog_queue_depth(&rxq->queue);
}

/* Learns from 'packet', which came from 'rxq', whether 'rxq' needs protection.
 * Every LACP and BFD frame for this switch or its controller makes an upcall,
 * after any decapsulation, so other packets need no inspection. */
void
backlog_note_upcall(struct backlog_rxq *rxq, const struct dp_packet *packet)
{
    if (dp_packet_is_eth(packet)
        && backlog_is_keepalive(backlog_classify(dp_packet_data(packet),
                                                 packet->mbuf.data_len))) {
        protect(rxq, rxq->last_poll);
    }
}

/* Gives the backlog of 'rx' to the calling PMD and returns it.  Returns null
 * if the PMD should poll 'rx' as stock does. */
struct backlog_rxq *
backlog_attach(struct backlog_budget *budget, struct backlog_port *port,
               struct netdev_rxq *rx, unsigned int core_id)
{
    struct backlog_rxq *rxq;

    if (!port) {
        return NULL;
    }

    rxq = port->rxqs[netdev_rxq_get_queue_id(rx)];
    atomic_store_relaxed(&rxq->core_id, core_id);
    if (!budget->settings.pool && !backlog_rxq_holds(rxq)) {
        atomic_store_relaxed(&rxq->overloaded, false);
        rxq->n_overloaded_windows = 0;
        return NULL;
    }

    rxq->rx = rx;
    backlog_budget_join(budget, &rxq->queue);
    if (budget->settings.pool) {
        /* Makes the counter appear in the interface's statistics. */
        netdev_dpdk_count_backlog_drops(port->netdev, false, 0);
    }
    return rxq;
}
