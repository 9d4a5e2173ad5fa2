/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_SETTINGS_H
#define NEXTHOP_SETTINGS_H 1

/* The settings that change how select groups are translated.
 *
 *
 * Thread-safety
 * =============
 *
 * The main thread writes the settings, and any thread that translates reads
 * them.  One that sees a change only in part makes a megaflow that the
 * revalidation after the change corrects. */

#include <stdbool.h>
#include <stdint.h>

/* The values of other_config:ecmp-hash. */
enum select_hash {
    SELECT_HASH_STOCK,
    SELECT_HASH_5TUPLE,
    SELECT_HASH_TUNNEL,
};

struct select_settings {
    enum select_hash hash;
    uint32_t seed;
    bool resilient;
    bool reroute;
    bool fast;                  /* The fast path is on. */
};

struct select_settings select_settings(const char *datapath_type);

/* For the main thread. */
void spillway_select_configure(const struct select_settings *);

#endif /* nexthop/settings.h */
