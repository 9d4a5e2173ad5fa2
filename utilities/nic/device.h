/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NIC_DEVICE_H
#define NIC_DEVICE_H 1

/* The device's half of the model NIC.  Any thread may use an open device. */

#include "registers.h"

struct rte_mbuf;
struct rte_mempool;

/* At least a cache line of 'data' must be readable. */
struct nic_frame {
    const void *data;
    struct nic_verdict verdict;
};

#define NIC_MAX_BURST 64

struct nic_verdict nic_parse(const void *frame, uint16_t len);

struct nic_device *nic_device_open(const char *file_name);
void nic_device_close(struct nic_device *);
bool nic_device_is_started(struct nic_device *);
void nic_device_plug(struct nic_device *, bool plugged);

size_t nic_device_deliver(struct nic_device *, const struct nic_frame[],
                          size_t n, bool patient);
size_t nic_device_fetch(struct nic_device *, struct rte_mempool *,
                        struct rte_mbuf *[], size_t max);

#endif /* nic/device.h */
