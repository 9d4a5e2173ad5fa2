/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Runs one job.
 *
 * Each lcore is a worker with its own queues on every port and its own share
 * of the frames.  Workers share only the flags in 'struct run', and 'rounds',
 * where a frame's element is written by the worker that receives its flow. */

#include <config.h>
#include "gen.h"

#include <poll.h>
#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_tcp.h>
#include <unistd.h>

#include "openvswitch/json.h"
#include "ovs-atomic.h"
#include "util.h"

/* A worker that falls further behind than this, as when it is descheduled,
 * gives up the lost time.  Catching up would exceed the rate. */
#define MAX_LAG (UINT64_C(4) * GEN_BURST)

/* A patient job fails if the port takes nothing for this long. */
#define STALL_US 10000000

#define CHORE_INTERVAL_US 200

#define STAMP_MAGIC 0x59d7

OVS_PACKED(
struct stamp {
    uint16_t magic;
    uint32_t frame;             /* Index. */
    uint32_t round;             /* Times that it was offered, from 1. */
    uint64_t cycles;
});
BUILD_ASSERT_DECL(sizeof(struct stamp) == GEN_STAMP_LEN);

struct run {
    const struct gen_job *job;
    uint64_t start;
    double ns_per_cycle;
    uint32_t *rounds;           /* The last one received of each frame. */
    atomic_bool stop;
    atomic_count n_sending;
};

struct worker {
    struct run *run;
    uint16_t queue;
    size_t frame;               /* The next to send. */
    uint32_t round;
    uint64_t next_chore;
    uint64_t sent_at;           /* When a model NIC last took a frame. */

    uint64_t n_offered, n_sent, n_reordered;
    uint64_t n_received[RTE_MAX_ETHPORTS];
    uint64_t send_cycles;
    bool stalled;
    struct gen_histogram latency;
};

static uint64_t
us_to_cycles(uint64_t us)
{
    return us * (rte_get_tsc_hz() / 1e6);
}

/* Reads the stamp of 'm'.  Returns false if it has none. */
static bool
read_stamp(struct worker *w, const struct rte_mbuf *m, uint64_t now)
{
    struct run *run = w->run;
    const struct stamp *stamp;
    struct stamp buffer;

    stamp = (m->pkt_len < sizeof *stamp ? NULL
             : rte_pktmbuf_read(m, m->pkt_len - sizeof *stamp, sizeof *stamp,
                                &buffer));
    if (!stamp || stamp->magic != STAMP_MAGIC
        || stamp->frame >= run->job->frames->n || stamp->cycles < run->start) {
        return false;
    }

    w->n_reordered += stamp->round <= run->rounds[stamp->frame];
    run->rounds[stamp->frame] = stamp->round;
    if ((stamp->cycles - run->start) * run->ns_per_cycle
        >= run->job->warmup_us * 1e3) {
        gen_histogram_add(&w->latency, (now - MIN(now, stamp->cycles))
                                       * run->ns_per_cycle);
    }
    return true;
}

static void
send_or_free(const struct worker *w, uint16_t port, struct rte_mbuf **mbufs,
             uint16_t n)
{
    uint16_t n_sent = gen_ports_send(w->run->job->ports, port, w->queue, mbufs,
                                     n, false);

    rte_pktmbuf_free_bulk(&mbufs[n_sent], n - n_sent);
}

#define FOR_EACH_OWN_QUEUE(QUEUE, WORKER, PORTS, PORT)                  \
    for (uint16_t QUEUE = (WORKER)->queue;                              \
         (QUEUE) < (PORTS)->ports[PORT].n_queues; (QUEUE) += (PORTS)->n_lcores)

/* Polls one queue.  Returns the number of the job's frames that it had. */
static uint16_t
receive_queue(struct worker *w, uint16_t port, uint16_t queue)
{
    const struct gen_job *job = w->run->job;
    struct rte_mbuf *mbufs[2 * GEN_BURST];
    uint16_t n = gen_ports_receive(job->ports, port, queue, mbufs,
                                   ARRAY_SIZE(mbufs));
    uint64_t now = n ? rte_get_tsc_cycles() : 0;
    uint16_t n_ours = 0;

    for (uint16_t i = 0; i < n; i++) {
        if (!job->stamp || read_stamp(w, mbufs[i], now)) {
            mbufs[n_ours++] = mbufs[i];
        } else if (port == job->port && job->control_port != GEN_NO_PORT) {
            send_or_free(w, job->control_port, &mbufs[i], 1);
        } else {
            rte_pktmbuf_free(mbufs[i]);
        }
    }
    rte_pktmbuf_free_bulk(mbufs, n_ours);
    w->n_received[port] += n_ours;
    return n_ours;
}

/* Polls each port.  Returns false if none had any of the job's frames. */
static bool
receive(struct worker *w, uint64_t now)
{
    const struct gen_job *job = w->run->job;
    size_t n = 0;

    if ((now - w->run->start) * w->run->ns_per_cycle < job->pause_us * 1e3) {
        return true;
    }
    for (uint16_t port = 0; port < job->ports->n_ports; port++) {
        if (port != job->control_port) {
            FOR_EACH_OWN_QUEUE (queue, w, job->ports, port) {
                n += receive_queue(w, port, queue);
            }
        }
    }
    return n > 0;
}

/* Does what needs system calls, now and then.  Returns false to stop. */
static bool
do_chores(struct worker *w, uint64_t now)
{
    const struct gen_job *job = w->run->job;
    bool stop;

    if (OVS_LIKELY(now < w->next_chore)) {
        return true;
    }
    w->next_chore = now + us_to_cycles(CHORE_INTERVAL_US);

    if (job->control_port != GEN_NO_PORT) {
        FOR_EACH_OWN_QUEUE (queue, w, job->ports, job->control_port) {
            struct rte_mbuf *mbufs[GEN_BURST];

            send_or_free(w, job->port, mbufs,
                         gen_ports_receive(job->ports, job->control_port,
                                           queue, mbufs, GEN_BURST));
        }
    }
    if (!w->queue && !job->count && !job->duration_us) {
        struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };

        if (poll(&input, 1, 0) > 0) {
            atomic_store_relaxed(&w->run->stop, true);
        }
    }
    atomic_read_relaxed(&w->run->stop, &stop);

    /* Every later call must say so too, or frames would be skipped. */
    w->next_chore = stop ? 0 : w->next_chore;
    return !stop;
}

static size_t
frame_after(const struct worker *w, size_t frame)
{
    const struct gen_job *job = w->run->job;

    frame += job->ports->n_lcores;
    return frame < job->frames->n ? frame : w->queue;
}

static void
fill(struct worker *w, struct rte_mbuf *m, uint64_t now)
{
    const struct gen_job *job = w->run->job;
    const struct gen_frames *frames = job->frames;
    const uint8_t *frame = frames->data + frames->offsets[w->frame];
    size_t len = frames->offsets[w->frame + 1] - frames->offsets[w->frame];
    uint8_t *data = rte_pktmbuf_mtod(m, uint8_t *);

    m->pkt_len = m->data_len = len;
    if (len <= CACHE_LINE_SIZE) {
        memcpy(data, frame, CACHE_LINE_SIZE);
    } else {
        memcpy(data, frame, len);
    }
    if (OVS_UNLIKELY(job->ports->tso_size)) {
        m->l2_len = sizeof(struct rte_ether_hdr);
        m->l3_len = sizeof(struct rte_ipv4_hdr);
        m->l4_len = sizeof(struct rte_tcp_hdr);
        m->tso_segsz = job->ports->tso_size;
        m->ol_flags = RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_TCP_CKSUM;
        if (len > m->l2_len + m->l3_len + m->l4_len + (size_t) m->tso_segsz) {
            m->ol_flags |= RTE_MBUF_F_TX_TCP_SEG;
        }
    }
    if (job->stamp) {
        struct stamp stamp = { STAMP_MAGIC, w->frame, w->round, now };

        memcpy(data + len - sizeof stamp, &stamp, sizeof stamp);
    }

    w->frame = frame_after(w, w->frame);
    w->round += w->frame == w->queue;
}

static void
transmit(struct worker *w, uint16_t port, struct rte_mbuf **mbufs, uint16_t n,
         uint64_t now)
{
    const struct gen_job *job = w->run->job;
    uint64_t start = now;
    uint16_t n_sent;

    n_sent = gen_ports_send(job->ports, port, w->queue, mbufs, n,
                            job->patient);
    while (job->patient && n_sent < n && !w->stalled && do_chores(w, now)) {
        receive(w, now);
        n_sent += gen_ports_send(job->ports, port, w->queue, &mbufs[n_sent],
                                 n - n_sent, true);
        now = rte_get_tsc_cycles();
        w->stalled = now > start + us_to_cycles(STALL_US);
    }
    rte_pktmbuf_free_bulk(&mbufs[n_sent], n - n_sent);
    w->n_offered += job->patient ? n_sent : n;
    w->n_sent += n_sent;
}

/* Like offer(), for unchanged frames and one model NIC: needs no mbufs. */
static void
offer_to_nic(struct worker *w, uint16_t n, uint64_t now)
{
    const struct gen_job *job = w->run->job;
    struct nic_frame frames[GEN_BURST];
    size_t indexes[GEN_BURST + 1];

    indexes[0] = w->frame;
    for (uint16_t i = 0; i < n; i++) {
        frames[i].data = job->frames->data + job->frames->offsets[indexes[i]];
        frames[i].verdict = job->frames->verdicts[indexes[i]];
        indexes[i + 1] = frame_after(w, indexes[i]);
    }
    n = nic_device_deliver(job->ports->ports[job->port].nic, frames, n,
                           job->patient);
    w->frame = indexes[n];
    w->n_offered += n;
    w->n_sent += n;

    w->sent_at = n || !w->sent_at ? now : w->sent_at;
    w->stalled = !n && now > w->sent_at + us_to_cycles(STALL_US);
}

/* Offers the next 'n' frames to their ports. */
static void
offer(struct worker *w, uint16_t n, uint64_t now)
{
    const struct gen_job *job = w->run->job;
    struct rte_mbuf *mbufs[GEN_BURST], *odd[GEN_BURST];
    bool split = job->odd_port != job->port;
    uint16_t n_odd = 0;

    if (job->ports->ports[job->port].nic && !split && !job->stamp) {
        offer_to_nic(w, n, now);
        return;
    } else if (rte_pktmbuf_alloc_bulk(job->ports->mempool, mbufs, n)) {
        return;
    }
    for (uint16_t i = 0; i < n; i++) {
        struct rte_mbuf *m = mbufs[i];

        if (split && w->frame % 2) {
            odd[n_odd++] = m;
        } else {
            mbufs[i - n_odd] = m;
        }
        fill(w, m, now);
    }

    transmit(w, job->port, mbufs, n - n_odd, now);
    if (n_odd) {
        transmit(w, job->odd_port, odd, n_odd, now);
    }
}

static void
send_all(struct worker *w)
{
    const struct gen_job *job = w->run->job;
    uint64_t n_workers = MIN(job->ports->n_lcores, job->frames->n);
    double per_cycle = job->rate * w->run->ns_per_cycle / 1e9 / n_workers;
    uint64_t start = rte_get_tsc_cycles(), now = start;
    uint64_t count = UINT64_MAX, end = UINT64_MAX;
    uint64_t n_forgone = 0;

    /* At high rates a port is called for several frames at once, a microsecond
     * or less apart, since a call for each would not keep up. */
    uint64_t min_burst = MAX(MIN(job->rate / n_workers / 1000000, GEN_BURST),
                             1);

    if (job->count) {
        count = (job->count + n_workers - 1 - w->queue) / n_workers;
    }
    if (job->duration_us) {
        end = start + us_to_cycles(job->duration_us);
    }
    while (w->n_offered < count && now < end && !w->stalled
           && do_chores(w, now)) {
        uint64_t due = GEN_BURST;

        if (job->rate) {
            due = (uint64_t) ((now - start) * per_cycle) + 1;
            due -= w->n_offered + n_forgone;
            if (due > MAX_LAG) {
                n_forgone += due - MAX_LAG;
            }
        }
        if (due >= min_burst) {
            offer(w, MIN(MIN(due, GEN_BURST), count - w->n_offered), now);
        }
        receive(w, now);
        now = rte_get_tsc_cycles();
    }
    w->send_cycles = now - start;
}

static int
worker_main(void *w_)
{
    struct worker *w = w_;
    struct run *run = w->run;
    uint64_t linger = us_to_cycles(run->job->linger_us);
    uint64_t now, last_heard;

    if (w->queue < run->job->frames->n) {
        send_all(w);
    }
    atomic_count_dec(&run->n_sending);

    for (now = last_heard = rte_get_tsc_cycles(); now <= last_heard + linger;
         now = rte_get_tsc_cycles()) {
        do_chores(w, now);
        if (receive(w, now) || atomic_count_get(&run->n_sending)) {
            last_heard = rte_get_tsc_cycles();
        }
    }
    return 0;
}

/* Adds up 'workers' in the first of them, and returns the result. */
static struct json *
summarize(const struct run *run, struct worker *workers)
{
    const struct gen_ports *ports = run->job->ports;
    struct json *received = json_array_create_empty();
    struct json *json = json_object_create();
    struct worker *sum = workers;

    for (const struct worker *w = sum + 1; w < sum + ports->n_lcores; w++) {
        sum->n_offered += w->n_offered;
        sum->n_sent += w->n_sent;
        sum->n_reordered += w->n_reordered;
        sum->send_cycles = MAX(sum->send_cycles, w->send_cycles);
        sum->stalled = sum->stalled || w->stalled;
        for (uint16_t port = 0; port < ports->n_ports; port++) {
            sum->n_received[port] += w->n_received[port];
        }
        gen_histogram_merge(&sum->latency, &w->latency);
    }

    for (uint16_t port = 0; port < ports->n_ports; port++) {
        json_array_add(received, json_integer_create(sum->n_received[port]));
    }
    json_object_put(json, "received", received);
    json_object_put(json, "offered", json_integer_create(sum->n_offered));
    json_object_put(json, "sent", json_integer_create(sum->n_sent));
    json_object_put(json, "reordered", json_integer_create(sum->n_reordered));
    json_object_put(json, "seconds", json_real_create(
                        sum->send_cycles * run->ns_per_cycle / 1e9));
    json_object_put(json, "latency_us",
                    gen_histogram_percentiles(&sum->latency));
    if (sum->stalled) {
        json_object_put_string(json, "error", "the port takes no frames");
    }
    return json;
}

struct json *
gen_run(const struct gen_job *job)
{
    uint16_t n_workers = job->ports->n_lcores;
    struct worker *workers = xcalloc(n_workers, sizeof *workers);
    struct run run = {
        .job = job,
        .ns_per_cycle = 1e9 / rte_get_tsc_hz(),
        .rounds = xcalloc(job->frames->n, sizeof *run.rounds),
    };
    struct json *result;
    unsigned int lcore;
    uint16_t next = 1;

    for (uint16_t i = 0; i < n_workers; i++) {
        workers[i].run = &run;
        workers[i].queue = workers[i].frame = i;
        workers[i].round = 1;
    }
    atomic_count_init(&run.n_sending, n_workers);

    /* A CPU that has just been idle is slow, above all a virtual one. */
    rte_delay_us_block(job->lead_us);
    run.start = rte_get_tsc_cycles();
    RTE_LCORE_FOREACH_WORKER (lcore) {
        rte_eal_remote_launch(worker_main, &workers[next++], lcore);
    }
    worker_main(&workers[0]);
    rte_eal_mp_wait_lcore();

    result = summarize(&run, workers);
    free(run.rounds);
    free(workers);
    return result;
}
