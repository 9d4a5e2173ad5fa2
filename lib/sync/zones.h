/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_ZONES_H
#define SYNC_ZONES_H 1

/* Which of this gateway's zones stands for which of a peer's.
 *
 * OVN numbers zones differently on each chassis, so zones match if they have
 * an owner in common.  Those that have no owner on either side match by
 * number.
 *
 * A controller "recycles" a zone when it flushes it, or changes its owners.
 * That is about this gateway alone: a router that has left it may well be
 * active on another.  The zone then gets a new "epoch", and a peer that hears
 * of one sends that zone's connections again. */

#include "openvswitch/ofpbuf.h"
#include "simap.h"

#define SYNC_N_ZONES (UINT16_MAX + 1)

/* ovn-controller flushes a zone before it notes the new owner.  In between,
 * the old owner's connections must not come back. */
#define SYNC_ZONE_PAUSE_MS 1000

struct sync_zone {
    struct ofpbuf *owners;      /* Names that each end in a zero, or null. */
    uint32_t epoch;

    long long int resume_at;    /* Ours takes no connection until then. */

    /* A peer's. */
    bool is_used;               /* A connection has come from it. */
    int local;                  /* Its match, or -1. */
    uint32_t matched_at;        /* Our epoch when that was found, plus 1. */
};

struct sync_zones {
    struct sync_zone *at;       /* By number. */
    uint32_t epoch;             /* The latest. */
    size_t n_bytes;             /* Of names. */

    /* Only for our own. */
    struct simap numbers;       /* By owner. */
    long long int resume_at;    /* The earliest. */
};

void sync_zones_init(struct sync_zones *);
void sync_zones_destroy(struct sync_zones *);

/* Our own. */
void sync_zones_set_owners(struct sync_zones *, const struct simap *numbers,
                           unsigned long *emptied);
void sync_zones_note_flush(struct sync_zones *, uint16_t, long long int now);
void sync_zones_run(struct sync_zones *, long long int now);

/* A peer's. */
bool sync_zones_set(struct sync_zones *, uint16_t, uint32_t epoch,
                    const struct ofpbuf *owners);
int sync_zones_match(struct sync_zones *peers, uint16_t,
                     const struct sync_zones *own);
size_t sync_zones_count_missing(struct sync_zones *peers,
                                const struct sync_zones *own, char **example);

#endif /* sync/zones.h */
