/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Handles a NIC's event in a thread of its own.
 *
 * A driver such as iavf reports a reset from one of its threads, and waits for
 * that thread while the main thread is configuring the port.  So the report
 * must not wait for the port's mutex.  Resets are rare enough to afford a
 * thread each. */

#include <config.h>
#include "ovs/event-hooks.h"

#include "ovs-thread.h"
#include "util.h"

struct nic_event {
    rte_eth_dev_cb_fn callback;
    enum rte_eth_event_type type;
    uint16_t port_id;
};

static void *
event_main(void *event_)
{
    struct nic_event *event = event_;

    event->callback(event->port_id, event->type, NULL, NULL);
    free(event);
    return NULL;
}

/* An rte_eth_dev_cb_fn that calls another, 'callback', later and with null
 * pointers. */
int
spillway_nic_defer_event(uint16_t port_id, enum rte_eth_event_type type,
                         void *callback, void *details OVS_UNUSED)
{
    struct nic_event *event = xmalloc(sizeof *event);

    *event = (struct nic_event) { callback, type, port_id };
    pthread_detach(ovs_thread_create("nic_event", event_main, event));
    return 0;
}
