/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/settings.h"

#include <string.h>

#include "ovs-atomic.h"
#include "ovs/spillway-hooks.h"

static atomic_uint hash_kind;   /* An 'enum select_hash'. */
static atomic_uint32_t seed;
static atomic_bool resilient;
static atomic_bool reroute;
static atomic_bool fast;
static bool changed;            /* The main thread's alone. */

/* The kernel's datapath has none of our hashes, so its bridges get none of
 * this. */
struct select_settings
select_settings(const char *datapath_type)
{
    struct select_settings s = { .hash = SELECT_HASH_STOCK };
    unsigned int kind;

    if (strcmp(datapath_type, "system") != 0) {
        atomic_read_relaxed(&hash_kind, &kind);
        atomic_read_relaxed(&seed, &s.seed);
        atomic_read_relaxed(&resilient, &s.resilient);
        atomic_read_relaxed(&reroute, &s.reroute);
        atomic_read_relaxed(&fast, &s.fast);
        s.hash = kind;
    }
    return s;
}

void
spillway_select_configure(const struct select_settings *new)
{
    struct select_settings old = select_settings("netdev");

    if (old.hash != new->hash || old.seed != new->seed
        || old.resilient != new->resilient || old.reroute != new->reroute
        || old.fast != new->fast) {
        atomic_store_relaxed(&hash_kind, new->hash);
        atomic_store_relaxed(&seed, new->seed);
        atomic_store_relaxed(&resilient, new->resilient);
        atomic_store_relaxed(&reroute, new->reroute);
        atomic_store_relaxed(&fast, new->fast);
        changed = true;
    }
}

/* Returns true if 'datapath_type' has the fast path on. */
bool
spillway_select_is_fast(const char *datapath_type)
{
    return select_settings(datapath_type).fast;
}

/* Returns true, once, if a change calls for revalidating 'datapath_type'. */
bool
spillway_select_take_change(const char *datapath_type)
{
    if (changed && strcmp(datapath_type, "system") != 0) {
        changed = false;
        return true;
    }
    return false;
}
