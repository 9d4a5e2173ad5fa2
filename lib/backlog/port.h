/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef BACKLOG_PORT_H
#define BACKLOG_PORT_H 1

/* A port's receive backlogs.
 *
 *
 * Thread-safety
 * =============
 *
 * A 'struct backlog_rxq' lasts as long as its port has that queue, through
 * reconfigurations.  It belongs to the PMD that has attached it, and to the
 * main thread between that PMD's next reload and the next attach.  The reload
 * handshake of dpif-netdev orders the hand-overs.  The main thread may always
 * read counters and atomic members. */

#include "backlog/cost.h"
#include "backlog/lane.h"
#include "backlog/queue.h"
#include "openvswitch/list.h"

struct netdev_rxq;

#define BACKLOG_RXQ_COUNTERS(X)                                               \
    X(COUNTER, n_control, "control", "Frames that took a control lane.",      \
      .text = "control frames")

struct backlog_rxq {
    struct backlog_queue queue; /* 'n_aside' counts what is in 'lanes'. */
    struct backlog_port *port;
    struct netdev_rxq *rx;

    struct backlog_cost cost;
    uint32_t mean_len;          /* Of the frames received last. */
    uint32_t ring_size;         /* The device's, or a guess. */
    uint32_t step;              /* Packets in the next batch from the ring. */
    uint32_t n_given;           /* In the last poll, if a whole batch. */
    bool gave_own;              /* That was from the ring. */
    uint64_t drain_ns_seen;     /* The budget's 'drain_ns' at that poll. */
    uint64_t last_drain;        /* When it ended. */
    uint64_t shed_ns_seen;      /* The budget's 'shed_ns' at that time. */
    uint64_t last_poll;
    uint64_t dry_at;            /* When the device last had nothing left. */
    bool calm;                  /* Nothing waited after the last poll. */

    /* Load is judged window by window. */
    uint64_t window_start;
    uint64_t calm_ns;
    uint64_t n_arrived, n_released, n_shed;
    unsigned int n_busy_windows;
    unsigned int n_overloaded_windows;
    uint32_t limit;             /* Depth that meets the delay target. */

    atomic_bool overloaded;
    atomic_uint64_t protected_until;
    atomic_uint core_id;        /* Of the PMD that last attached the queue. */
    COUNTER_MEMBERS(BACKLOG_RXQ_COUNTERS)

    struct backlog_lane lanes[BACKLOG_N_LANES];
};

struct backlog_port {
    struct ovs_list node;       /* In backlog_ports(). */
    struct netdev *netdev;
    struct backlog_rxq **rxqs;
    size_t n_rxqs;
    atomic_bool patient;        /* The source waits, instead of dropping. */
    bool endless;               /* It replays a capture for ever. */
    atomic_bool enabled;
    char *bad_enable;           /* Value of backlog-enable last warned of. */
};

/* For the main thread. */
struct ovs_list *backlog_ports(void);
void backlog_port_update_source(struct backlog_port *);

static inline bool
backlog_port_is_patient(const struct backlog_port *port)
{
    bool patient;

    atomic_read_relaxed(&CONST_CAST(struct backlog_port *, port)->patient,
                        &patient);
    return patient;
}

static inline unsigned int
backlog_rxq_core(struct backlog_rxq *rxq)
{
    unsigned int core_id;

    atomic_read_relaxed(&rxq->core_id, &core_id);
    return core_id;
}

#endif /* backlog/port.h */
