/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "megaflows/index.h"

#include "hash.h"
#include "ovs-thread.h"

struct port_index {
    struct cmap_node node;      /* In 'ports'. */
    const struct dp_netdev *dp;
    odp_port_t in_port;
    struct dpcls *cls;
    size_t n;                   /* Under 'mutex'. */
};

static struct ovs_mutex mutex = OVS_ADAPTIVE_MUTEX_INITIALIZER;
static struct cmap ports = CMAP_INITIALIZER;

static struct port_index *
port_find(const struct dp_netdev *dp, odp_port_t in_port)
{
    struct port_index *port;

    CMAP_FOR_EACH_WITH_HASH (port, node, hash_odp_port(in_port), &ports) {
        if (port->dp == dp && port->in_port == in_port) {
            return port;
        }
    }
    return NULL;
}

static void
port_free(struct port_index *port)
{
    dp_netdev_classifier_destroy(port->cls);
    free(port);
}

void
megaflow_index_insert(const struct dp_netdev *dp, struct megaflow *megaflow)
    OVS_EXCLUDED(mutex)
{
    odp_port_t in_port = megaflow->flow->flow.in_port.odp_port;
    struct port_index *port;

    atomic_store(&megaflow->is_listed, true);

    ovs_mutex_lock(&mutex);
    port = port_find(dp, in_port);
    if (!port) {
        port = xzalloc(sizeof *port);
        port->dp = dp;
        port->in_port = in_port;
        port->cls = dp_netdev_classifier_create(in_port);
        cmap_insert(&ports, &port->node, hash_odp_port(in_port));
    }
    dp_netdev_classifier_insert(port->cls, &megaflow->rule,
                                megaflow->flow->cr.mask);
    port->n++;
    ovs_mutex_unlock(&mutex);
}

void
megaflow_index_remove(const struct dp_netdev *dp, struct megaflow *megaflow)
    OVS_EXCLUDED(mutex)
{
    struct port_index *port;

    atomic_store(&megaflow->is_listed, false);

    ovs_mutex_lock(&mutex);
    port = port_find(dp, megaflow->flow->flow.in_port.odp_port);
    ovs_assert(port);
    dp_netdev_classifier_remove(port->cls, &megaflow->rule);
    if (!--port->n) {
        cmap_remove(&ports, &port->node, hash_odp_port(port->in_port));
        ovsrcu_postpone(port_free, port);
    }
    ovs_mutex_unlock(&mutex);
}

struct dp_netdev_flow *
megaflow_index_lookup(const struct dp_netdev *dp, odp_port_t in_port,
                      const struct netdev_flow_key *key)
{
    const struct port_index *port = port_find(dp, in_port);
    struct dpcls_rule *rule = NULL;

    if (port) {
        dpcls_lookup(port->cls, &key, &rule, 1, NULL);
    }
    return rule ? CONTAINER_OF(rule, struct megaflow, rule)->flow : NULL;
}
