/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_PEER_H
#define SYNC_PEER_H 1

/* The two streams to and from one peer, and how they are doing. */

#include "sync/sender.h"

struct sync_peer {
    char *name;
    size_t index;               /* Of its outlet in 'sender'. */
    struct sync_sender *sender;
    uint64_t own_instance;

    struct sync_receiver receiver;
    struct sync_counters counters;
    long long int synced_until; /* Or else when it was added. */
    bool is_self;
    char *error;
};

struct sync_peer *sync_peer_create(const char *name, size_t index,
                                   uint64_t own_instance, struct sync_sender *,
                                   const struct sync_zones *own);
void sync_peer_destroy(struct sync_peer *);
bool sync_peer_run(struct sync_peer *, struct conn_thread *);
void sync_peer_wait(struct sync_peer *);

/* The worse come first. */
enum sync_state {
    SYNC_DOWN,
    SYNC_FULL,                  /* The receiver lacks room for some. */
    SYNC_COPYING,
    SYNC_BEHIND,                /* By more than a second. */
    SYNC_SYNCED,
    SYNC_SELF,                  /* The peer is this very gateway. */
};

struct sync_status {
    enum sync_state sending, receiving;
    bool has_stream;            /* For sending. */
    long long int lag_ms;       /* The peer lacks no change that is older. */
    size_t n_missing_zones;     /* The peer's, with no match here. */

    /* Either may be null.  The caller must free them. */
    char *missing_zone;         /* The owner of one of those. */
    char *error;                /* What has last ended a stream. */

    struct sync_counters counters;
};
void sync_peer_get_status(struct sync_peer *, struct sync_status *);

#endif /* sync/peer.h */
