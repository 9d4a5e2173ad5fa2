/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/silence.h"

#include "hash.h"
#include "ovs-thread.h"
#include "ovs/nexthop-hooks.h"
#include "packets.h"

/* No other mutex is taken under this one. */
static struct ovs_mutex mutex = OVS_MUTEX_INITIALIZER;
static uint32_t *ids OVS_GUARDED_BY(mutex);
static size_t n_ids OVS_GUARDED_BY(mutex);

/* Names the neighbor that 'probe' has found.  Never returns 0. */
uint32_t
nexthop_neighbor_id(const struct spillway_probe *probe)
{
    uint32_t basis = hash_uint64((OVS_FORCE uint64_t) probe->router);

    return hash_bytes(&probe->address, sizeof probe->address,
                      hash_mac(probe->dl_src, 0, basis)) | 1;
}

bool
nexthop_is_silent(uint32_t neighbor_id)
{
    bool found = false;

    if (neighbor_id) {
        ovs_mutex_lock(&mutex);
        for (size_t i = 0; i < n_ids; i++) {
            found |= ids[i] == neighbor_id;
        }
        ovs_mutex_unlock(&mutex);
    }
    return found;
}

void
nexthop_set_silent(const uint32_t neighbor_ids[], size_t n)
{
    ovs_mutex_lock(&mutex);
    free(ids);
    ids = n ? xmemdup(neighbor_ids, n * sizeof *ids) : NULL;
    n_ids = n;
    ovs_mutex_unlock(&mutex);
}
