/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_REGISTRY_H
#define NEXTHOP_REGISTRY_H 1

/* Objects that last as long as some megaflow has a use for them.
 *
 * Open vSwitch already does that for the state behind a recirculation id, and
 * gives equal states one id.  So each object here has such an id, whose state
 * is nothing but the object's key, and which no packet ever recirculates to.
 *
 *
 * Thread-safety
 * =============
 *
 * Any thread may call any function.  An object is protected by RCU.  It is
 * updated under the registry's mutex, first as it is added, so a change that
 * is made before select_registry_update() cannot miss it. */

#include "cmap.h"
#include "ovs-thread.h"
#include "ovs/nexthop-hooks.h"

/* What each key starts with, as a uint16_t. */
enum {
    SELECT_KEY_HOP = 0x5e10,
    SELECT_KEY_GROUP,
    SELECT_KEY_MAP,
};

struct select_entry {
    struct cmap_node node;
    uint32_t id;
};

struct select_registry {
    struct select_entry *(*create)(const void *key, size_t size);
    void (*update)(struct select_entry *, void *aux);
    void (*destroy)(struct select_entry *);
    struct ovs_mutex mutex;
    struct cmap entries;
};

#define SELECT_REGISTRY_INITIALIZER(CREATE, UPDATE, DESTROY) \
    { CREATE, UPDATE, DESTROY, OVS_MUTEX_INITIALIZER, CMAP_INITIALIZER }

uint32_t select_key_intern(const void *key, size_t size, struct recirc_refs *);
void select_refs_copy(struct recirc_refs *to, const struct recirc_refs *from);

struct select_entry *select_registry_get(struct select_registry *,
                                         const void *key, size_t size,
                                         struct recirc_refs *);
struct select_entry *select_registry_find(const struct select_registry *,
                                          uint32_t id);
void select_registry_visit(struct select_registry *,
                           void (*)(struct select_entry *, void *aux),
                           void *aux);
void select_registry_update(struct select_registry *);
bool select_entry_is_in_use(const struct select_entry *);

#endif /* nexthop/registry.h */
