/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_POOL_H
#define CONNTRACK_POOL_H 1

/* Objects of one size, packed into huge pages.
 *
 * A lookup among a million connections from malloc() waits longer for the page
 * tables than for the connection.  Here each object also starts a cache line
 * and shares none.  Any thread may use a pool. */

#include <stddef.h>

#include "openvswitch/list.h"
#include "openvswitch/thread.h"
#include "util.h"

struct conn_pool {
    struct ovs_mutex mutex;
    struct ovs_list roomy OVS_GUARDED;  /* Blocks that are not full. */
    size_t n_blocks OVS_GUARDED;
    size_t size;
};

#define CONN_POOL_INITIALIZER(POOL, SIZE)                   \
    {                                                       \
        .mutex = OVS_ADAPTIVE_MUTEX_INITIALIZER,            \
        .roomy = OVS_LIST_INITIALIZER(&(POOL)->roomy),      \
        .size = ROUND_UP(SIZE, CACHE_LINE_SIZE),            \
    }

void *conn_pool_zalloc(struct conn_pool *);
void conn_pool_free(struct conn_pool *, void *);
size_t conn_pool_bytes(struct conn_pool *);

#endif /* conntrack/pool.h */
