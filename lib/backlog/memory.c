/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Ports come first.  The backlogs take what the ports leave, less a reserve
 * for the small things that a port allocates at any time.  When a port finds
 * no room all the same, they give up every idle slab, and afterwards grow back
 * as far as they can, each by a slab in turn.  A running PMD needs its pools'
 * spare chunks, so those go last, with a reload: see
 * spillway_pmds_give_up_memory(). */

#include <config.h>
#include "backlog/memory.h"

#include <errno.h>
#include <rte_lcore.h>
#include <rte_malloc.h>

#include "backlog/queue.h"
#include "hmapx.h"
#include "openvswitch/list.h"
#include "openvswitch/vlog.h"
#include "ovs/spillway-hooks.h"

VLOG_DEFINE_THIS_MODULE(backlog_memory);

/* On each NUMA node, for devices, their rings, and vhost's peers. */
#define RESERVE_BYTES ((size_t) 16 * 1024 * 1024)

struct claim {
    struct ovs_list node;       /* In 'claims'. */
    struct backlog_pool *pool;
    const char *key;
    unsigned int core_id;
    uint32_t asked;
    uint32_t logged;            /* The size that the user last heard of. */
};

static struct ovs_list claims = OVS_LIST_INITIALIZER(&claims);

/* Pools that no PMD draws on any more, but that rings may have chunks of. */
static struct hmapx old_pools = HMAPX_INITIALIZER(&old_pools);

static bool must_fit;           /* The free memory may have changed. */
static bool must_share;         /* There is a new claim. */

/* Frees what it can of the pools that have been released. */
void
backlog_memory_collect(void)
{
    struct hmapx_node *node;

    HMAPX_FOR_EACH_SAFE (node, &old_pools) {
        if (backlog_pool_try_destroy(node->data)) {
            hmapx_delete(&old_pools, node);
            must_fit = true;
        }
    }
}

/* Frees all the memory that holds no packets.  Returns true if there was any.
 * This waits for no PMD, so the caller may hold a port's locks. */
static bool
backlog_memory_yield(void)
{
    const struct claim *claim;
    bool freed = false;

    LIST_FOR_EACH (claim, node, &claims) {
        freed |= backlog_pool_shrink(claim->pool);
    }
    must_fit |= freed;
    return freed;
}

/* DPDK says ENOBUFS if the last scrap of its memory holds no mbuf. */
bool
backlog_memory_is_shortage(int error)
{
    return error == ENOMEM || error == ENOBUFS;
}

/* Returns true if 'error' is a lack of memory, and there is more now. */
bool
backlog_memory_should_retry(int error)
{
    return backlog_memory_is_shortage(error) && backlog_memory_yield();
}

static void *
take_reserve(int numa_id)
{
    return rte_malloc_socket("reserve", RESERVE_BYTES, 0, numa_id);
}

/* Like backlog_pool_create(), but leaves the reserve. */
static struct backlog_pool *
create_pool_on(size_t n_chunks, int numa_id)
{
    void *reserve = take_reserve(numa_id);
    struct backlog_pool *pool;

    pool = reserve ? backlog_pool_create(n_chunks, numa_id) : NULL;
    rte_free(reserve);
    return pool;
}

static struct backlog_pool *
create_pool(size_t n_chunks, int numa_id)
{
    struct rte_malloc_socket_stats heap;
    struct backlog_pool *pool = NULL;

    /* DPDK need not know of the node at all. */
    if (!rte_malloc_get_socket_stats(numa_id, &heap)) {
        pool = create_pool_on(n_chunks, numa_id);
        if (!pool && backlog_memory_yield()) {
            pool = create_pool_on(n_chunks, numa_id);
        }
    }
    for (unsigned int i = 0; !pool && i < rte_socket_count(); i++) {
        pool = create_pool_on(n_chunks, rte_socket_id_by_idx(i));
    }
    return pool;
}

/* Returns a pool for the 'size' packets that 'key' asks for on 'core_id', or
 * null if no node has any memory.  It grows in backlog_memory_run(). */
struct backlog_pool *
backlog_memory_claim(const char *key, uint32_t size, unsigned int core_id,
                     int numa_id)
{
    struct backlog_pool *pool;
    struct claim *claim;

    backlog_memory_collect();
    pool = create_pool(backlog_chunks_for_size(size), numa_id);
    if (!pool) {
        VLOG_WARN("other_config:%s=%"PRIu32": DPDK has no memory to spare, so "
                  "the PMD on core %u has no such backlog.", key, size,
                  core_id);
        return NULL;
    } else if (backlog_pool_numa(pool) != numa_id) {
        VLOG_WARN("other_config:%s: DPDK has no memory on NUMA node %d, so "
                  "the PMD on core %u uses that of node %d, which is slower.",
                  key, numa_id, core_id, backlog_pool_numa(pool));
    }

    claim = xmalloc(sizeof *claim);
    *claim = (struct claim) {
        .pool = pool, .key = key, .core_id = core_id, .asked = size,
        .logged = size,
    };
    ovs_list_push_back(&claims, &claim->node);
    must_fit = must_share = true;
    return pool;
}

/* Frees 'pool', which may be null, once no ring has a chunk of it.  Its PMD
 * must stop drawing on it before the next claim or run. */
void
backlog_memory_release(struct backlog_pool *pool)
{
    struct claim *claim;

    LIST_FOR_EACH_SAFE (claim, node, &claims) {
        if (claim->pool == pool) {
            hmapx_add(&old_pools, pool);
            ovs_list_remove(&claim->node);
            free(claim);
        }
    }
}

void
backlog_memory_ports_changed(void)
{
    must_fit = true;
}

/* Fills 'reserves', by NUMA node.  Returns false if one does not fit. */
static bool
take_reserves(void *reserves[])
{
    const struct claim *claim;
    bool complete = true;

    LIST_FOR_EACH (claim, node, &claims) {
        int numa_id = backlog_pool_numa(claim->pool);

        if (!reserves[numa_id]) {
            reserves[numa_id] = take_reserve(numa_id);
            complete = complete && reserves[numa_id];
        }
    }
    return complete;
}

/* Returns true if every pool is whole. */
static bool
grow_pools(void *const reserves[])
{
    const struct claim *claim;
    bool grown, whole;

    do {
        grown = false;
        whole = true;
        LIST_FOR_EACH (claim, node, &claims) {
            grown |= (reserves[backlog_pool_numa(claim->pool)]
                      && backlog_pool_grow(claim->pool));
            whole &= backlog_size(claim->pool, claim->asked) == claim->asked;
        }
    } while (grown);
    return whole;
}

static void
log_size(struct claim *claim)
{
    uint32_t size = backlog_size(claim->pool, claim->asked);

    if (size == claim->logged) {
        return;
    } else if (size == claim->asked) {
        VLOG_INFO("other_config:%s=%"PRIu32" fits again for the PMD on core "
                  "%u.", claim->key, size, claim->core_id);
    } else {
        VLOG_WARN("other_config:%s=%"PRIu32" needs %"PRIuSIZE" MB of DPDK "
                  "memory on NUMA node %d for the PMD on core %u, which the "
                  "ports do not leave.  %"PRIu32" packets fit, and that size "
                  "applies.", claim->key, claim->asked,
                  DIV_ROUND_UP(backlog_chunks_for_size(claim->asked),
                               1024 * 1024 / BACKLOG_CHUNK_SIZE),
                  backlog_pool_numa(claim->pool), claim->core_id, size);
    }
    claim->logged = size;
}

void
backlog_memory_run(void)
{
    void *reserves[RTE_MAX_NUMA_NODES] = { NULL };
    struct claim *claim;

    backlog_memory_collect();
    if (!must_fit) {
        return;
    }

    if (!take_reserves(reserves) || (!grow_pools(reserves) && must_share)) {
        backlog_memory_yield();
        take_reserves(reserves);
        grow_pools(reserves);
    }
    for (size_t i = 0; i < ARRAY_SIZE(reserves); i++) {
        rte_free(reserves[i]);
    }
    LIST_FOR_EACH (claim, node, &claims) {
        log_size(claim);
    }
    must_fit = must_share = false;
}
