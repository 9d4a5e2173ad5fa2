/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Hugepages on each NUMA node, against what the configuration will allocate.
 *
 * The sizes are those in Open vSwitch's manual, "DPDK Device Memory Models".
 * A mempool that does not fit is halved, without a warning, until it does. */

#include <config.h>
#include "check.h"

#include <stdlib.h>

#include "backlog/queue.h"
#include "cpus/sysfs.h"
#include "dp-packet.h"
#include "sset.h"
#include "util.h"

#define MB (1024 * 1024.)

#define SHARED_MBUFS 262144
#define MIN_MBUFS 16384

/* For DPDK itself, descriptor rings, and pages left partly used. */
#define OVERHEAD (64 * MB)

/* Bytes. */
struct need {
    double full;
    double least;               /* With less, some port fails. */
};

/* Returns the room for a frame, which two VLAN tags must not overflow. */
static int
frame_room(int mtu)
{
    return ROUND_UP(mtu + ETH_HEADER_LEN + 2 * VLAN_HEADER_LEN + 4, 1024);
}

/* Returns the frame_room() of the shared mempool for 'mtu' on 'node'. */
static int
shared_room(const struct check *c, int mtu, int node)
{
    const char *entry = smap_get(&c->setup.other_config,
                                 "shared-mempool-config");
    int best = INT_MAX;

    for (; entry; entry = strchr(entry, ','), entry += entry ? 1 : 0) {
        int pool_mtu, pool_node = node;

        if ((ovs_scan(entry, "%d:%d", &pool_mtu, &pool_node)
             || ovs_scan(entry, "%d", &pool_mtu)) && pool_node == node
            && pool_mtu <= UINT16_MAX
            && frame_room(pool_mtu) >= frame_room(mtu)) {
            best = MIN(best, frame_room(pool_mtu));
        }
    }
    return best == INT_MAX ? frame_room(mtu) : best;
}

static void
add_mempool(struct need *need, double n_mbufs, int room)
{
    /* The mempool adds a header to each object, and spreads them out. */
    double size = (sizeof(struct dp_packet) + RTE_PKTMBUF_HEADROOM + room
                   + 2 * CACHE_LINE_SIZE);

    need->full += n_mbufs * size;
    need->least += MIN_MBUFS * size;
}

static double
descriptors(const struct iface *iface, const char *key)
{
    int n = smap_get_int(&iface->options, key, 0);

    return n > 0 && n <= 4096 && is_pow2(n) ? n : 2048;
}

/* Returns the most receive queues that 'iface', on 'node', will ask for. */
static int
rx_queues(const struct check *c, const struct iface *iface, int node)
{
    int n = 0;

    if (smap_get(&iface->options, "n_rxq")) {
        n = smap_get_int(&iface->options, "n_rxq", 1);
    } else if (check_key(c, KEY_PMD_CPU_AUTO) && nics_find(&c->nics, iface)
               && !*smap_get_def(&c->setup.other_config, "pmd-cpu-mask", "")) {
        CPUS_FOR_EACH (cpu, &c->pmds) {
            n += c->topology.numa[cpu] == node;
        }
    }
    return MAX(n, 1);
}

static double
own_mbufs(const struct check *c, const struct iface *iface, int node)
{
    int n_rxq = rx_queues(c, iface, node);
    int n_txq = MAX(CPU_COUNT(&c->pmds), 1) + 1;

    return (MIN_MBUFS + n_rxq * (descriptors(iface, "n_rxq_desc")
                                 + NETDEV_MAX_BURST)
            + n_txq * descriptors(iface, "n_txq_desc"));
}

static int
node_of(const struct check *c, const struct iface *iface)
{
    const struct nic *nic = nics_find(&c->nics, iface);
    int node = nic ? nic->numa : smap_get_int(&iface->status, "numa", 0);

    return node >= 0 && node < MAX_NUMA_NODES ? node : 0;
}

static void
add_ports(struct check *c, struct need needs[])
{
    bool per_port = smap_get_bool(&c->setup.other_config, "per-port-memory",
                                  false);
    struct sset pools = SSET_INITIALIZER(&pools);
    const struct iface *iface;

    SETUP_FOR_EACH_IFACE (iface, &c->setup) {
        int node = node_of(c, iface);
        int room = shared_room(c, iface->mtu, node);

        if (!iface_is_dpdk(iface) && !iface_is_vhost(iface)) {
            continue;
        } else if (per_port) {
            add_mempool(&needs[node], own_mbufs(c, iface, node),
                        frame_room(iface->mtu));
        } else if (sset_add(&pools, check_format(c, "%d %d", node, room))) {
            add_mempool(&needs[node], room > 1024 ? SHARED_MBUFS : MIN_MBUFS,
                        room);
        }
    }
    if (!per_port && sset_is_empty(&pools)) {
        /* What the first port will need. */
        add_mempool(&needs[0], SHARED_MBUFS, frame_room(1500));
    }
    sset_destroy(&pools);
}

static double
backlog_bytes(uint32_t size)
{
    return size ? backlog_chunks_for_size(size) * BACKLOG_CHUNK_SIZE : 0;
}

/* Returns the bytes for 'node' in a key such as dpdk-socket-mem. */
static double
per_node_key(const struct check *c, const char *key, int node)
{
    const char *entry = smap_get(&c->setup.other_config, key);

    for (; entry && node; node--) {
        entry = strchr(entry, ',');
        entry += entry ? 1 : 0;
    }
    return entry ? strtod(entry, NULL) * MB : 0;
}

static void
check_limit(struct check *c, int node, const struct need *need)
{
    double limit = per_node_key(c, "dpdk-socket-limit", node);

    if (limit > 0 && limit < need->full) {
        finding(c, limit < need->least ? ERROR : WARNING, "socket-limit",
                "ovs-vsctl remove Open_vSwitch . other_config "
                "dpdk-socket-limit", "NUMA node %d: dpdk-socket-limit allows "
                "%.0f MB, and the configuration needs %.0f MB.", node,
                limit / MB, need->full / MB);
    }
}

static void
check_node(struct check *c, int node, const struct need *need)
{
    const char *dir = check_format(c, "/sys/devices/system/node/node%d/"
                                   "hugepages", node);
    const char *file = c->running ? "nr_hugepages" : "free_hugepages";
    long long int page_kb = 0, n_pages = 0;
    struct svec sizes;
    double have = 0;

    if (!sysfs_exists("%s", dir) && !node) {
        dir = "/sys/kernel/mm/hugepages";
    }

    /* The fix adds pages of the size in use or, with none, of the smallest. */
    sysfs_list(&sizes, "%s", dir);
    for (size_t i = 0; i < sizes.n; i++) {
        const char *name = sizes.names[i];
        long long int n = sysfs_number(0, "%s/%s/nr_hugepages", dir, name);
        long long int kb;

        if (ovs_scan(name, "hugepages-%lldkB", &kb) && kb >= 2048) {
            have += 1024. * kb * sysfs_number(0, "%s/%s/%s", dir, name, file);
            if (!page_kb || n * kb > n_pages * page_kb
                || (!n_pages && kb < page_kb)) {
                page_kb = kb;
                n_pages = n;
            }
        }
    }
    svec_destroy(&sizes);

    if (have < need->full) {
        page_kb = page_kb ? page_kb : 2048;
        n_pages += (long long int) ((need->full - have) / 1024 / page_kb) + 1;
        finding(c, have < need->least && c->has_setup ? ERROR : WARNING,
                "hugepages",
                check_format(c, "echo %lld > %s/hugepages-%lldkB/nr_hugepages",
                             n_pages, dir, page_kb),
                "NUMA node %d has %.0f MB of %shugepages, and the "
                "configuration needs %.0f MB.  %s", node, have / MB,
                c->running ? "" : "free ", need->full / MB,
                have < need->least ? "DPDK or its ports cannot start."
                : "Mempools or backlogs will be cut down.");
    }
}

void
check_memory(struct check *c)
{
    struct need needs[MAX_NUMA_NODES];

    if ((c->has_setup && !check_uses_dpdk(c))
        || check_eal_option(c, "--no-huge")) {
        return;
    }

    memset(needs, 0, sizeof needs);
    add_ports(c, needs);
    CPUS_FOR_EACH (cpu, &c->pmds) {
        needs[c->topology.numa[cpu]].full += (
            backlog_bytes(check_key(c, KEY_BACKLOG_SIZE))
            + backlog_bytes(check_key(c, KEY_TX_BACKLOG_SIZE)));
    }

    for (int node = 0; node < MAX_NUMA_NODES; node++) {
        double reserved = per_node_key(c, "dpdk-socket-mem", node);
        struct need *need = &needs[node];

        if (need->full > 0) {
            need->full += OVERHEAD;
            check_limit(c, node, need);
        }
        need->full = MAX(need->full, reserved);
        need->least = MAX(need->least, reserved);
        if (need->full > 0) {
            check_node(c, node, need);
        }
    }
}
