/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Emptying the PMDs before the daemon ends or hands over, in any thread. */

#include <config.h>
#include "dpif-netdev-spillway.h"

#include "netdev-dpdk-backlog.h"
#include "openvswitch/vlog.h"
#include "ovs-rcu.h"
#include "ovs/datapath.h"
#include "timeval.h"

VLOG_DEFINE_THIS_MODULE(dpif_netdev_spillway);

/* How long the backlogs may delay the daemon's end. */
#define FLUSH_MS 5000

static atomic_bool intake_stopped;

/* Lets the PMDs forward what they hold, before the daemon ends.
 *
 * This waits for the receive backlogs to be empty for some time.  That covers
 * a drain that has yet to publish its depth, and is as long as a transmit
 * backlog keeps a packet. */
void
spillway_flush(void)
{
    enum { STEP_MS = 10, N_CALM_STEPS = 6 };
    long long int deadline = time_msec() + FLUSH_MS;
    uint64_t n_held;

    if (!spillway_pmds_have_had_backlog() || spillway_intake_is_stopped()) {
        return;
    }

    backlog_set_closed(true);
    VLOG_INFO("Flushing %"PRIu64" packets from the backlogs.",
              spillway_pmds_n_received());
    for (int n_calm = 0; n_calm < N_CALM_STEPS;) {
        xnanosleep_no_quiesce(STEP_MS * UINT64_C(1000000));
        n_held = spillway_pmds_n_received();
        n_calm = n_held ? 0 : n_calm + 1;
        if (n_held && time_msec() > deadline) {
            VLOG_WARN("Giving up on %"PRIu64" packets.", n_held);
            break;
        }
    }
}

bool
spillway_intake_is_stopped(void)
{
    bool stopped;

    atomic_read_explicit(&intake_stopped, &stopped, memory_order_acquire);
    return stopped;
}

/* In the main thread, leaves new packets in their devices, and waits for the
 * PMDs to be done with all others.  A transmit backlog has only a few turns,
 * because its consumer may have stalled. */
void
spillway_stop_intake(void)
{
    enum { MAX_TURNS = 20 };
    const struct spillway_pmd *s;
    uint64_t n_held = !ovs_list_is_empty(spillway_pmds());

    spillway_flush();
    atomic_store(&intake_stopped, true);
    for (int i = 0; n_held && i < MAX_TURNS; i++) {
        ovsrcu_synchronize();
        n_held = spillway_pmds_n_received();
        LIST_FOR_EACH (s, node, spillway_pmds()) {
            n_held += spillway_gauge_level(&s->tx.budget.depth);
        }
    }
}

void
spillway_start_intake(void)
{
    backlog_set_closed(false);
    atomic_store(&intake_stopped, false);
}
