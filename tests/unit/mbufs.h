/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MBUFS_H
#define MBUFS_H 1

/* Real mempools, and mbufs whose every byte can be checked later. */

#include <rte_mbuf.h>
#include <stdbool.h>

#include "util.h"

#define MAX_FRAME_LEN 9728

void mbufs_init(void);
void mbufs_exit(void);

struct rte_mempool *mempool_create(size_t n, size_t cache_size,
                                   size_t max_len);
void mempool_destroy(struct rte_mempool *);
size_t mempool_max_len(struct rte_mempool *);
void mempool_leave(struct rte_mempool *, size_t n_free);

enum shape {
    SHAPE_PLAIN,
    SHAPE_CHAINED,
    SHAPE_EXTERNAL,
    SHAPE_INDIRECT,
    N_SHAPES
};

/* What an mbuf had when it was made. */
struct snapshot {
    const struct rte_mbuf *mbuf;
    enum shape shape;
    const uint8_t *bytes;
    uint32_t len;

    uint64_t ol_flags;
    uint64_t tx_offload;
    uint32_t packet_type;
    uint32_t rss;
    uint32_t mark;              /* No two snapshots have the same. */
    uint16_t port;
    uint16_t vlan_tci;
    uint16_t vlan_tci_outer;
    bool dynamic;
    uint8_t dynfield1[MEMBER_SIZEOF(struct rte_mbuf, dynfield1)];
};

struct rte_mbuf *mbuf_create(struct rte_mempool *, enum shape, size_t len,
                             bool dynamic, struct snapshot *);
void mbuf_check_and_free(struct rte_mbuf *, const struct snapshot *);

#endif /* mbufs.h */
