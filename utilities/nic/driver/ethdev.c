/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Makes DPDK's device net_null_MODEL_NAME a model NIC, whose registers are the
 * file MODEL_NAME.nic in the working directory.
 *
 * Distributions do not install the headers that a real driver needs.  So this
 * library is preloaded, and stands in front of some of ethdev's functions.
 * That also works with a stock daemon. */

#include <config.h>

/* For the declaration of rte_eth_dev_conf_get(). */
#define ALLOW_EXPERIMENTAL_API 1

#include <dlfcn.h>
#include <fcntl.h>
#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_ethdev.h>
#include <sys/mman.h>
#include <unistd.h>

#include "faults.h"
#include "queues.h"

#define PREFIX "net_null_"

/* DPDK's own function of this name. */
#define REAL(FUNCTION) ((OVS_TYPEOF(&(FUNCTION))) dlsym(RTLD_NEXT, #FUNCTION))

struct port {
    char name[RTE_ETH_NAME_MAX_LEN];
    const struct nic_model *model;
    struct nic_registers *registers;
    struct nic_faults *faults;
    bool started;
    struct rte_eth_conf conf;
    struct rte_eth_fc_conf flow_control;    /* Only a patient sender obeys. */
    uint16_t n_rxqs, n_txqs;
    struct nic_queue rx[NIC_MAX_QUEUES], tx[NIC_MAX_QUEUES];
    void *rx_data[NIC_MAX_QUEUES], *tx_data[NIC_MAX_QUEUES];
};

/* Only the thread that configures a port changes its element. */
static struct port ports[RTE_MAX_ETHPORTS];

/* The file is a link to memory, which no write-back can stall. */
static struct nic_registers *
create_registers(const char *name)
{
    char temporary[RTE_ETH_NAME_MAX_LEN + 8], final[sizeof temporary];
    struct nic_registers *registers = MAP_FAILED;
    pthread_mutexattr_t attributes;
    int fd = memfd_create(name, MFD_CLOEXEC);
    char target[64];

    if (fd >= 0 && !ftruncate(fd, sizeof *registers)) {
        registers = mmap(NULL, sizeof *registers, PROT_READ | PROT_WRITE,
                         MAP_SHARED, fd, 0);
    }
    if (registers == MAP_FAILED) {
        rte_panic("%s: cannot make registers (%s)\n", name,
                  rte_strerror(errno));
    }
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&registers->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);

    snprintf(target, sizeof target, NIC_FD_PATH, (long int) getpid(), fd);
    snprintf(temporary, sizeof temporary, "%s.new", name);
    snprintf(final, sizeof final, "%s.nic", name);
    if (symlink(target, temporary) || rename(temporary, final)) {
        rte_panic("%s: cannot make (%s)\n", final, rte_strerror(errno));
    }
    return registers;
}

/* Returns null if 'name' is that of an ordinary device. */
static const struct nic_model *
find_model(const char *name)
{
    return (strncmp(name, PREFIX, strlen(PREFIX)) != 0 ? NULL
            : nic_model_find(name + strlen(PREFIX)));
}

/* Returns null if 'id' is an ordinary port. */
static struct port *
find_port(uint16_t id)
{
    char name[RTE_ETH_NAME_MAX_LEN];
    const struct nic_model *model;
    struct port *port;

    if (!rte_eth_dev_is_valid_port(id)
        || rte_eth_dev_get_name_by_port(id, name)) {
        return NULL;
    }
    model = find_model(name);
    if (!model) {
        return NULL;
    }

    port = &ports[id];
    if (strcmp(port->name, name) != 0) {
        memset(port, 0, sizeof *port);
        memcpy(port->name, name, sizeof name);
        port->model = model;
        port->registers = create_registers(name + strlen(PREFIX));
        port->faults = nic_faults_open(name + strlen(PREFIX));
    }
    return port;
}

static bool
interrupts_are(const struct port *port, enum nic_interrupts interrupts)
{
    return atomic_count_get(&port->faults->interrupts) == interrupts;
}

/* The switch treats a virtual device differently. */
const struct rte_bus *
rte_dev_bus(const struct rte_device *device)
{
    const struct rte_bus *pci = rte_bus_find_by_name("pci");

    return (pci && find_model(rte_dev_name(device)) ? pci
            : REAL(rte_dev_bus)(device));
}

int
rte_eth_dev_info_get(uint16_t id, struct rte_eth_dev_info *info)
{
    int error = REAL(rte_eth_dev_info_get)(id, info);
    struct port *port = find_port(id);

    if (!error && port) {
        if (!interrupts_are(port, NIC_INTERRUPTS_ABSENT)) {
            static const uint32_t flags = RTE_ETH_DEV_INTR_LSC;

            info->dev_flags = &flags;
        }
        info->max_rx_queues = info->max_tx_queues = NIC_MAX_QUEUES;
        info->rx_offload_capa |= (RTE_ETH_RX_OFFLOAD_CHECKSUM
                                  | RTE_ETH_RX_OFFLOAD_RSS_HASH);
        info->flow_type_rss_offloads = (
            atomic_count_get(&port->faults->no_rss) ? 0
            : RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP | RTE_ETH_RSS_TCP);
    }
    return error;
}

int
rte_eth_dev_configure(uint16_t id, uint16_t n_rxqs, uint16_t n_txqs,
                      const struct rte_eth_conf *conf)
{
    struct port *port = find_port(id);
    struct rte_eth_conf plain;

    if (port) {
        nic_faults_assert_no_query(port->faults);
        if (conf->intr_conf.lsc
            && (interrupts_are(port, NIC_INTERRUPTS_ABSENT)
                || interrupts_are(port, NIC_INTERRUPTS_FAIL_CONFIGURE))) {
            return -EINVAL;
        }
        port->conf = *conf;
        port->n_rxqs = n_rxqs;
        port->n_txqs = n_txqs;
        memset(&plain, 0, sizeof plain);
        conf = &plain;
    }
    return REAL(rte_eth_dev_configure)(id, n_rxqs, n_txqs, conf);
}

int
rte_eth_dev_conf_get(uint16_t id, struct rte_eth_conf *conf)
{
    const struct port *port = find_port(id);

    if (!port) {
        return REAL(rte_eth_dev_conf_get)(id, conf);
    }
    *conf = port->conf;
    return 0;
}

static bool
set_up_queue(struct nic_queue queues[], uint16_t index, uint16_t size,
             struct rte_mempool *mp)
{
    if (index >= NIC_MAX_QUEUES || !IS_POW2(size) || size < 64
        || size > NIC_MAX_DESCRIPTORS) {
        return false;
    }
    queues[index].size = size;
    queues[index].mp = mp;
    return true;
}

int
rte_eth_rx_queue_setup(uint16_t id, uint16_t index, uint16_t size,
                       unsigned int socket, const struct rte_eth_rxconf *conf,
                       struct rte_mempool *mp)
{
    struct port *port = find_port(id);

    return (port && !set_up_queue(port->rx, index, size, mp) ? -EINVAL
            : REAL(rte_eth_rx_queue_setup)(id, index, size, socket, conf, mp));
}

int
rte_eth_rx_queue_info_get(uint16_t id, uint16_t index,
                          struct rte_eth_rxq_info *info)
{
    struct port *port = find_port(id);

    if (!port || index >= port->n_rxqs) {
        return REAL(rte_eth_rx_queue_info_get)(id, index, info);
    }
    memset(info, 0, sizeof *info);
    info->mp = port->rx[index].mp;
    info->nb_desc = port->rx[index].size;
    return 0;
}

int
rte_eth_tx_queue_setup(uint16_t id, uint16_t index, uint16_t size,
                       unsigned int socket, const struct rte_eth_txconf *conf)
{
    struct port *port = find_port(id);

    return (port && !set_up_queue(port->tx, index, size, NULL) ? -EINVAL
            : REAL(rte_eth_tx_queue_setup)(id, index, size, socket, conf));
}

static void
start_queue(const struct port *port, uint16_t id, struct nic_queue *q,
            struct nic_ring *ring, const struct rte_memseg_list *memory)
{
    q->ring = ring;
    q->model = port->model;
    q->memory = (uintptr_t) memory->base_va;
    q->port = id;
    q->rss = port->conf.rxmode.mq_mode & RTE_ETH_MQ_RX_RSS_FLAG;
    q->checksums = port->conf.rxmode.offloads & RTE_ETH_RX_OFFLOAD_CHECKSUM;
    nic_queue_start(q);
}

static bool
can_start(const struct port *port)
{
    unsigned int max_rxqs = atomic_count_get(&port->faults->max_rxqs);

    return ((!max_rxqs || port->n_rxqs <= max_rxqs)
            && !(port->conf.intr_conf.lsc
                 && interrupts_are(port, NIC_INTERRUPTS_FAIL_START)));
}

/* All of DPDK's memory must be one file, as it is with --no-huge or with
 * --single-file-segments. */
int
rte_eth_dev_start(uint16_t id)
{
    struct rte_eth_fp_ops *ops = &rte_eth_fp_ops[id];
    const struct rte_memseg_list *memory;
    struct port *port = find_port(id);
    struct nic_registers *registers;
    uint16_t mtu = RTE_ETHER_MTU;
    int error;

    error = port && !can_start(port) ? -EIO : REAL(rte_eth_dev_start)(id);
    if (error || !port || port->registers->n_rxqs) {
        return error;
    }
    if (interrupts_are(port, NIC_INTERRUPTS_DROPPED)) {
        port->conf.intr_conf.lsc = 0;
    }
    port->started = true;
    atomic_count_inc(&port->faults->n_starts);
    registers = port->registers;
    memory = rte_mem_virt2memseg_list(port->rx[0].mp);
    rte_eth_dev_get_mtu(id, &mtu);

    nic_lock(registers);
    for (size_t i = 0; i < port->n_rxqs; i++) {
        start_queue(port, id, &port->rx[i], &registers->rx[i], memory);
        port->rx_data[i] = &port->rx[i];
    }
    for (size_t i = 0; i < port->n_txqs; i++) {
        start_queue(port, id, &port->tx[i], &registers->tx[i], memory);
        port->tx_data[i] = &port->tx[i];
    }
    registers->n_starts++;
    registers->n_rxqs = port->n_rxqs;
    registers->n_txqs = port->n_txqs;
    registers->max_len = mtu + RTE_ETHER_HDR_LEN + 2 * RTE_VLAN_HLEN;
    registers->pid = getpid();
    registers->memory_fd = rte_memseg_get_fd(
        rte_mem_virt2memseg(port->rx[0].mp, memory));
    registers->memory_size = memory->len;
    nic_unlock(registers);

    ops->rxq.data = port->rx_data;
    ops->txq.data = port->tx_data;
    ops->rx_pkt_burst = nic_queue_receive;
    ops->tx_pkt_burst = nic_queue_transmit;
    return 0;
}

int
rte_eth_dev_flow_ctrl_get(uint16_t id, struct rte_eth_fc_conf *conf)
{
    const struct port *port = find_port(id);

    if (!port) {
        return REAL(rte_eth_dev_flow_ctrl_get)(id, conf);
    }
    *conf = port->flow_control;
    return 0;
}

int
rte_eth_dev_flow_ctrl_set(uint16_t id, struct rte_eth_fc_conf *conf)
{
    struct port *port = find_port(id);

    if (!port) {
        return REAL(rte_eth_dev_flow_ctrl_set)(id, conf);
    }
    nic_faults_assert_no_query(port->faults);
    port->flow_control = *conf;
    return 0;
}

int
rte_eth_dev_stop(uint16_t id)
{
    struct port *port = find_port(id);

    if (port) {
        struct nic_registers *registers = port->registers;

        nic_faults_assert_no_query(port->faults);
        port->started = false;
        nic_lock(registers);
        while (registers->n_rxqs) {
            struct nic_queue *q = &port->rx[--registers->n_rxqs];

            registers->imissed += nic_acquire(&q->ring->used) - q->reaped;
            nic_queue_stop(q);
        }
        while (registers->n_txqs) {
            nic_queue_stop(&port->tx[--registers->n_txqs]);
        }
        nic_unlock(registers);
    }
    return REAL(rte_eth_dev_stop)(id);
}

int
rte_eth_link_get_nowait(uint16_t id, struct rte_eth_link *link)
{
    int error = REAL(rte_eth_link_get_nowait)(id, link);
    struct port *port = find_port(id);

    if (!error && port) {
        bool known = ((port->started && port->conf.intr_conf.lsc)
                      || nic_faults_query_link(port->faults));

        nic_lock(port->registers);
        link->link_status &= known && !port->registers->unplugged;
        nic_unlock(port->registers);
    }
    return error;
}

int
rte_eth_stats_get(uint16_t id, struct rte_eth_stats *stats)
{
    int error = REAL(rte_eth_stats_get)(id, stats);
    struct port *port = find_port(id);

    if (error || !port) {
        return error;
    }
    for (size_t i = 0; i < NIC_MAX_QUEUES; i++) {
        stats->ipackets += spillway_counter_total(&port->rx[i].packets);
        stats->ibytes += spillway_counter_total(&port->rx[i].bytes);
        stats->rx_nombuf += spillway_counter_total(&port->rx[i].nombuf);
        stats->opackets += spillway_counter_total(&port->tx[i].packets);
        stats->obytes += spillway_counter_total(&port->tx[i].bytes);
    }
    nic_lock(port->registers);
    stats->imissed = port->registers->imissed;
    stats->ierrors = port->registers->ierrors;
    nic_unlock(port->registers);
    return 0;
}
