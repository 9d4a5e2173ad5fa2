/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_PEER_KEYS_H
#define VSWITCHD_PEER_KEYS_H 1

/* Reads other_config:state-sync-listen and state-sync-peers.  Each function
 * returns null, or what is wrong, which the caller must free. */

#include <netinet/in.h>

#include "sync/sender.h"

struct peer_list {
    size_t n;
    struct peer_address {
        char name[96];          /* For stream_open(). */
        struct in6_addr ip;     /* IPv4 is mapped. */
    } at[SYNC_MAX_PEERS];
};

char *peer_keys_parse_listen(const char *, char **name);
char *peer_keys_parse_peers(const char *, struct peer_list *);
bool peer_keys_parse_ip(const char *stream_name, struct in6_addr *);

#endif /* vswitchd/peer-keys.h */
