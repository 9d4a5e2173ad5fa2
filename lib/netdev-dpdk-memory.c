/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Allocations for a port, which take memory back from the backlogs if they
 * must.  See backlog/memory.c. */

#include <config.h>

#include <errno.h>
#include <rte_errno.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>

#include "ovs/nic-hooks.h"
#include "ovs/spillway-hooks.h"

/* Takes the place of rte_zmalloc(). */
void *
spillway_zmalloc(const char *type, size_t size, unsigned int align)
{
    void *p;

    do {
        p = rte_zmalloc(type, size, align);
    } while (!p && backlog_memory_should_retry(ENOMEM));
    return p;
}

/* Takes the place of rte_pktmbuf_pool_create(). */
struct rte_mempool *
spillway_mempool_create(const char *name, unsigned int n,
                        unsigned int cache_size, uint16_t priv_size,
                        uint16_t data_room_size, int socket_id)
{
    struct rte_mempool *mp;

    do {
        mp = rte_pktmbuf_pool_create(name, n, cache_size, priv_size,
                                     data_room_size, socket_id);
    } while (!mp && backlog_memory_should_retry(rte_errno));
    return mp;
}
