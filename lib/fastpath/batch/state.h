/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_STATE_H
#define FASTPATH_BATCH_STATE_H 1

/* The state of one PMD's fast path.  fastpath/compile/graph.h gives the
 * locking rules and says who the "owner" is. */

#include "fastpath/batch/counters.h"
#include "fastpath/compile/graph.h"
#include "openvswitch/hmap.h"

struct dp_netdev_flow;
struct dp_netdev_pmd_thread;
struct pipeline;
struct upcall_queue;

enum fastpath_mode {
    FASTPATH_OFF,
    FASTPATH_ON,
    FASTPATH_VERIFY,
};

/* The exits that have packets, in the order of their first ones. */
struct fastpath_exits {
    size_t n;
    uint16_t traits;            /* Those that any has. */
    struct fastpath_exit *at[2 * FASTPATH_BURST];
};

struct fastpath {
    struct dp_netdev_pmd_thread *pmd;
    void (*run)(struct pipeline *);     /* The variant for this CPU. */

    /* The owner changes these while it holds the PMD's 'flow_mutex'. */
    enum fastpath_mode mode;
    struct fastpath_cache *cache; /* Null if 'mode' is FASTPATH_OFF. */

    /* The owner's alone. */
    struct hmap ports;          /* Contains "struct fastpath_port"s. */
    bool verifies;              /* In that mode, or for a traced packet. */
    bool need_rss;              /* Some port picks tx queues by hash. */
    uint64_t n_reloads;
    unsigned int n_batches;
    unsigned int n_tails_running;       /* With tunnels' pops... */
    unsigned int n_handoffs_running;    /* ...and without. */
    struct shortcut_table *shortcuts;   /* Null until one could be made. */
    struct side_actions *sides;         /* Of the walk in progress. */
    union conn_fields (*ct_results)[FASTPATH_MAX_CTS];  /* When verifying. */
    struct fastpath_exits exits; /* Of the packets received in this turn. */

    struct fastpath_stats stats;
    struct upcall_queue *upcalls;
};

#endif /* fastpath/batch/state.h */
