/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_METERS_H
#define OVS_INSIDE_METERS_H 1

/* The datapath's meters, for packets that are not in a batch.  This is part of
 * ovs/inside-dpif-netdev.h. */

#include "ovs-features.h"

/* Returns the meter with 'id', filled up to the present, or null.  RCU
 * protects it. */
struct dp_meter *
dp_netdev_pmd_meter(struct dp_netdev_pmd_thread *pmd, uint32_t id)
{
    struct dp_packet_batch none;

    dp_packet_batch_init(&none);
    dp_netdev_run_meter(pmd->dp, &none, id,
                        pmd->ctx.now / (OVS_HAS_ATOMIC_METERS ? 1000 : 1));
    return id < MAX_METERS ? dp_meter_lookup(&pmd->dp->meters, id) : NULL;
}

static uint64_t
spillway_meter_volume(const struct dp_meter *meter, uint64_t n_packets,
                      uint64_t n_bytes)
{
    return meter->flags & OFPMF13_PKTPS ? n_packets * 1000 : n_bytes * 8;
}

/* These three are the only ones to know how a meter is kept consistent. */
#if OVS_HAS_ATOMIC_METERS

static bool
spillway_meter_take(struct dp_meter *meter, int band, uint64_t volume)
{
    return atomic_bound_sub(&meter->bands[band].bucket, volume, 0);
}

static void
spillway_meter_give(struct dp_meter *meter, int band, uint64_t volume)
{
    atomic_sat_add(&meter->bands[band].bucket, volume,
                   meter->bands[band].burst_size * 1000ULL);
}

static void
spillway_meter_count(struct dp_meter *meter, int64_t packets, int64_t bytes)
{
    uint64_t old;

    atomic_add_relaxed(&meter->packet_count, packets, &old);
    atomic_add_relaxed(&meter->byte_count, bytes, &old);
}

#else

static bool
spillway_meter_take(struct dp_meter *meter, int band, uint64_t volume)
{
    bool enough;

    ovs_mutex_lock(&meter->lock);
    enough = meter->bands[band].bucket >= volume;
    meter->bands[band].bucket -= enough ? volume : 0;
    ovs_mutex_unlock(&meter->lock);
    return enough;
}

/* Stock trims a bucket to its size before each use. */
static void
spillway_meter_give(struct dp_meter *meter, int band, uint64_t volume)
{
    ovs_mutex_lock(&meter->lock);
    meter->bands[band].bucket += volume;
    ovs_mutex_unlock(&meter->lock);
}

static void
spillway_meter_count(struct dp_meter *meter, int64_t packets, int64_t bytes)
{
    ovs_mutex_lock(&meter->lock);
    meter->packet_count += packets;
    meter->byte_count += bytes;
    ovs_mutex_unlock(&meter->lock);
}

#endif

/* If every band of 'meter' has room for all of some packets, does what the
 * meter action would and returns true.  Otherwise changes nothing. */
bool
dp_meter_charge(struct dp_meter *meter, uint32_t n_packets, uint32_t n_bytes)
{
    uint64_t volume = spillway_meter_volume(meter, n_packets, n_bytes);

    for (int i = 0; i < meter->n_bands; i++) {
        if (!spillway_meter_take(meter, i, volume)) {
            while (i--) {
                spillway_meter_give(meter, i, volume);
            }
            return false;
        }
    }
    spillway_meter_count(meter, n_packets, n_bytes);
    return true;
}

/* Undoes dp_meter_charge() for one packet. */
void
dp_meter_refund(struct dp_meter *meter, uint32_t n_bytes)
{
    uint64_t volume = spillway_meter_volume(meter, 1, n_bytes);

    for (int i = 0; i < meter->n_bands; i++) {
        spillway_meter_give(meter, i, volume);
    }
    spillway_meter_count(meter, -1, -(int64_t) n_bytes);
}

#endif /* ovs/inside-meters.h */
