/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Asks a driver that has no link interrupts for the state of its link.
 *
 * Such a query can take seconds: mlx5's waits for the kernel's RTNL lock, and
 * ice's for the firmware.  So each of these ports has a thread that does
 * nothing else, and all other threads use that thread's last answer.
 *
 *
 * Thread-safety
 * =============
 *
 * The thread holds only 'query_mutex' during a query, and is quiescent for RCU
 * throughout.  It takes that mutex while it holds the device's.  So whoever
 * has the device's mutex, and has called spillway_nic_changing(), knows that
 * no query is in flight or can start.
 *
 * Calls that only read from a driver, as for statistics, may overlap a query,
 * as they may one from DPDK's own interrupt thread. */

#include <config.h>

/* For rte_eth_dev_conf_get(), which is the same from DPDK 22.11 to 25.11. */
#define ALLOW_EXPERIMENTAL_API 1
#include <rte_ethdev.h>

#include "connectivity.h"
#include "coverage.h"
#include "latch.h"
#include "openvswitch/poll-loop.h"
#include "ovs-rcu.h"
#include "ovs-thread.h"
#include "ovs/nic-hooks.h"
#include "seq.h"
#include "util.h"

COVERAGE_DEFINE(link_down_unconfirmed);

#define POLL_MS 10

struct link_poller {
    uint16_t port_id;
    struct ovs_mutex *device_mutex;
    struct ovs_mutex query_mutex;
    pthread_t thread;
    struct latch exit_latch;

    struct ovs_mutex mutex;     /* Taken after the other two. */
    bool answered OVS_GUARDED;  /* Since the device was last changed. */
    struct rte_eth_link link OVS_GUARDED;
};

/* Returns true if DPDK answers for 'port_id', which is started, without asking
 * its driver.  mlx5 turns interrupts off by itself if it cannot have them. */
bool
link_has_interrupts(uint16_t port_id)
{
    struct rte_eth_conf conf;

    return !rte_eth_dev_conf_get(port_id, &conf) && conf.intr_conf.lsc;
}

/* Stores the last answer in '*link', or returns false if there is none.  This
 * does not wait for a query. */
bool
link_poller_get(struct link_poller *poller, struct rte_eth_link *link)
{
    bool answered;

    ovs_mutex_lock(&poller->mutex);
    answered = poller->answered;
    *link = poller->link;
    ovs_mutex_unlock(&poller->mutex);
    return answered;
}

static void
query(struct link_poller *poller)
    OVS_REQUIRES(poller->query_mutex)
{
    struct rte_eth_link old, new;
    bool answered = link_poller_get(poller, &old);

    if (rte_eth_link_get_nowait(poller->port_id, &new)) {
        return;
    }

    /* ice reports a query that failed as a link that is down. */
    if (!new.link_status && (!answered || old.link_status)) {
        if (rte_eth_link_get_nowait(poller->port_id, &new)) {
            return;
        } else if (new.link_status) {
            COVERAGE_INC(link_down_unconfirmed);
        }
    }

    ovs_mutex_lock(&poller->mutex);
    poller->answered = true;
    poller->link = new;
    ovs_mutex_unlock(&poller->mutex);

    if (!answered || new.link_status != old.link_status) {
        seq_change(connectivity_seq_get());
    }
}

static void *
link_poller_main(void *poller_)
{
    struct link_poller *poller = poller_;

    ovsrcu_quiesce_start();
    while (!latch_is_set(&poller->exit_latch)) {
        ovs_mutex_lock(poller->device_mutex);
        ovs_mutex_lock(&poller->query_mutex);
        ovs_mutex_unlock(poller->device_mutex);
        query(poller);
        ovs_mutex_unlock(&poller->query_mutex);

        latch_wait(&poller->exit_latch);
        poll_timer_wait(POLL_MS);
        poll_block();
    }
    return NULL;
}

/* Starts to poll 'port_id', whose mutex in netdev-dpdk is 'device_mutex'.  A
 * new state changes connectivity_seq_get(). */
struct link_poller *
link_poller_create(uint16_t port_id, struct ovs_mutex *device_mutex)
{
    struct link_poller *poller = xzalloc(sizeof *poller);

    poller->port_id = port_id;
    poller->device_mutex = device_mutex;
    ovs_mutex_init(&poller->query_mutex);
    ovs_mutex_init(&poller->mutex);
    latch_init(&poller->exit_latch);
    poller->thread = ovs_thread_create("link_poll", link_poller_main, poller);
    return poller;
}

uint16_t
link_poller_port(const struct link_poller *poller)
{
    return poller->port_id;
}

/* Ends the thread, after a query in flight.  The caller must not hold the
 * device's mutex. */
void
link_poller_stop(struct link_poller *poller)
{
    latch_set(&poller->exit_latch);
    xpthread_join(poller->thread, NULL);
}

/* 'poller' must have been stopped. */
void
link_poller_destroy(struct link_poller *poller)
{
    latch_destroy(&poller->exit_latch);
    ovs_mutex_destroy(&poller->mutex);
    ovs_mutex_destroy(&poller->query_mutex);
    free(poller);
}

/* Waits for a query in flight, and forgets its answer. */
void
spillway_nic_changing(struct spillway_nic *nic)
{
    struct link_poller *poller = nic->poller;

    if (poller) {
        ovs_mutex_lock(&poller->query_mutex);
        ovs_mutex_lock(&poller->mutex);
        poller->answered = false;
        ovs_mutex_unlock(&poller->mutex);
        ovs_mutex_unlock(&poller->query_mutex);
    }
}
