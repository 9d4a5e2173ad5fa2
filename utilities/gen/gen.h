/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef GEN_H
#define GEN_H 1

/* ovs-spillway-gen, a paced traffic generator. */

#include <rte_config.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "openvswitch/types.h"
#include "utilities/nic/device.h"

struct gen_call;
struct json;

#define GEN_BURST 32

/* Frames to send, back to back in memory. */
struct gen_frames {
    uint8_t *data;
    size_t *offsets;            /* 'n' + 1 of them. */
    struct nic_verdict *verdicts;   /* Null until gen_frames_parse(). */
    size_t n;
    size_t min_len, max_len;
    size_t n_skipped;           /* Empty, or longer than was asked for. */
    size_t n_cut;               /* Captured only in part. */
};

char *gen_frames_load(struct gen_frames *, const char *file_name,
                      size_t max_len, const struct eth_addr *router);
void gen_frames_parse(struct gen_frames *);
void gen_frames_clear(struct gen_frames *);

/* One of DPDK's ports, or the wire of a switch's model NIC. */
struct gen_port {
    const char *nic_file;       /* Null for one of DPDK's. */
    struct nic_device *nic;     /* Once connected. */
    uint16_t id;                /* DPDK's. */
    uint16_t n_queues;          /* To receive on. */
};

struct gen_ports {
    struct rte_mempool *mempool;
    size_t max_len;
    uint16_t n_ports;
    uint16_t n_lcores;
    uint16_t n_nics;
    uint16_t tso_size;          /* If nonzero, frames are TCP over IPv4. */
    struct gen_port ports[RTE_MAX_ETHPORTS];
};

void gen_ports_init(struct gen_ports *, unsigned int mtu,
                    unsigned int n_descriptors, unsigned int n_queues);
char *gen_ports_connect(struct gen_ports *);
void gen_ports_close(const struct gen_ports *);
uint16_t gen_ports_receive(const struct gen_ports *, uint16_t port,
                           uint16_t queue, struct rte_mbuf **, uint16_t max);
uint16_t gen_ports_send(const struct gen_ports *, uint16_t port,
                        uint16_t queue, struct rte_mbuf **, uint16_t n,
                        bool patient);

#define GEN_NO_PORT UINT16_MAX

struct gen_job {
    const struct gen_ports *ports;
    const struct gen_frames *frames;
    uint16_t port;              /* Sends the frames. */
    uint16_t odd_port;          /* Sends those with an odd index instead. */
    uint16_t control_port;      /* Bridged to 'port', or GEN_NO_PORT. */

    /* With neither limit, the job runs until there is input on stdin. */
    uint64_t count;
    uint64_t duration_us;

    uint64_t rate;              /* Packets per second, or 0 for no pacing. */
    bool patient;               /* Wait for room, instead of losing frames. */
    bool stamp;                 /* Measure latency and order. */
    uint64_t lead_us;           /* Spin for this long before all else. */
    uint64_t pause_us;          /* Receive nothing for this long, at first. */
    uint64_t warmup_us;         /* Record no latency for this long. */
    uint64_t linger_us;         /* Silence that ends the job after sending. */
};

/* A stamp replaces this many bytes at the end of a frame. */
#define GEN_STAMP_LEN 18

struct json *gen_run(const struct gen_job *);

/* Connections that run at once: each has an IP ID, and a flood has one. */
#define GEN_MAX_RUNNING UINT16_MAX

struct gen_converse_job {
    const struct gen_ports *ports;
    const struct gen_call *calls;       /* Connections take them in turn. */
    size_t n_calls;

    uint64_t first;             /* The first one's number, for its tuple. */
    uint64_t count;             /* Connections. */
    uint64_t n_packets;         /* Of each.  With 0, input ends the job. */
    uint64_t group_size;
    uint64_t n_groups;

    uint64_t rate;              /* Packets per second, or 0 for no pacing. */
    uint64_t flood_rate;        /* Unanswered first packets per second. */
    uint64_t lead_us;           /* Spin for this long before all else. */
};

struct json *gen_converse(const struct gen_converse_job *);

/* Nanoseconds, to within 1 part in 32. */
struct gen_histogram {
    uint64_t buckets[64 * 32];
};

void gen_histogram_add(struct gen_histogram *, uint64_t ns);
void gen_histogram_merge(struct gen_histogram *, const struct gen_histogram *);
struct json *gen_histogram_percentiles(const struct gen_histogram *);

#endif /* gen.h */
