/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_PEERS_H
#define VSWITCHD_PEERS_H 1

/* The gateways that this one shares its connections with: their keys, and the
 * opening and accepting of streams.  For the main thread. */

#include "sync/sync.h"

struct ovsdb_idl;
struct smap;

void peers_run(const struct ovsdb_idl *, const struct smap *other_config);
void peers_stop(void);
struct sync *peers_need_sync(bool);

struct peers_status {
    const char *listen;         /* Null if the key is not set. */
    const char *listen_error;
    const char *key_errors[2];
    const char *stranger;       /* The last address that was refused. */
    uint64_t n_strangers;

    size_t n_peers;
    struct peer_status {
        const char *name;
        struct sync_status sync;
    } peers[SYNC_MAX_PEERS];
};

/* The caller must free each peer's strings. */
void peers_get_status(struct peers_status *);

#endif /* vswitchd/peers.h */
