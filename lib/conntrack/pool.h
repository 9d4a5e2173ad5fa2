/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_POOL_H
#define CONNTRACK_POOL_H 1

/* Objects of one size, packed into huge pages.
 *
 * A lookup among a million connections from malloc() waits longer for the page
 * tables than for the connection.  Here each object also starts a cache line
 * and shares none.  A pool never shrinks, since a PMD would have to wait for
 * the kernel to clear the pages again.  Any thread may use a pool. */

#include <stddef.h>

#include "openvswitch/thread.h"
#include "util.h"

struct conn_pool {
    struct ovs_mutex mutex;
    char *free OVS_GUARDED;             /* Each points to the next. */
    char *unused OVS_GUARDED;           /* The rest of the last block. */
    char *spare OVS_GUARDED;            /* Whole blocks, linked likewise. */
    size_t n_unused OVS_GUARDED;
    size_t n_bytes OVS_GUARDED;
    size_t size;
};

#define CONN_POOL_INITIALIZER(SIZE)                         \
    {                                                       \
        .mutex = OVS_ADAPTIVE_MUTEX_INITIALIZER,            \
        .size = ROUND_UP(SIZE, CACHE_LINE_SIZE),            \
    }

void *conn_pool_zalloc(struct conn_pool *);
void conn_pool_reserve(struct conn_pool *, size_t n);
void conn_pool_free(struct conn_pool *, void *);
size_t conn_pool_bytes(struct conn_pool *);

#endif /* conntrack/pool.h */
