/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/group.h"

#include <math.h>

#include "hash.h"
#include "nexthop/silence.h"
#include "nexthop/slots.h"
#include "ovs/spillway-hooks.h"

atomic_uint nexthop_groups_epoch;

struct group_key {
    uint16_t kind;
    bool has_slots;
    bool reroutes;
    struct select_member members[];
};

/* Returns the best member for 'hash' that is not dead, or 'fallback'. */
size_t
nexthop_group_score(const struct nexthop_group *nhg, uint32_t hash,
                    size_t fallback)
{
    uint32_t slot = hash % NEXTHOP_GROUP_SLOTS;
    size_t winner = fallback;
    double best = -1;

    for (size_t i = 0; i < nhg->n; i++) {
        const struct select_member *member = &nhg->members[i];
        double score;

        if (nexthop_group_is_dead(nhg, i)) {
            continue;
        }

        /* A weight keeps the order among the members that have it. */
        score = select_slot_score(member->name, slot);
        if (nhg->weighted) {
            score = member->weight / -log((score + 0.5) / 0x1p32);
        }
        winner = score > best ? i : winner;
        best = MAX(best, score);
    }
    return winner;
}

/* A member is dead if another is healthier.  So if all are down, none is. */
static void
group_update(struct select_entry *entry, void *aux OVS_UNUSED)
{
    struct nexthop_group *nhg = CONTAINER_OF(entry, struct nexthop_group,
                                             entry);
    enum select_health healths[SELECT_MAX_MEMBERS], best = SELECT_DOWN;
    size_t n = nhg->reroutes ? nhg->n : 0;

    for (size_t i = 0; i < n; i++) {
        const struct select_ports *ports = &nhg->members[i].ports;

        /* One whose ports are not known is no reason to hold another down. */
        healths[i] = (nexthop_is_silent(nhg->members[i].unresolved)
                      ? SELECT_DOWN : select_ports_health(ports, NULL));
        best = MAX(best, ports->n ? healths[i] : MIN(healths[i], SELECT_HELD));
    }
    for (size_t i = 0; i < n; i++) {
        atomic_store_relaxed(&nhg->dead[i], healths[i] < best);
    }
}

static struct select_entry *
group_create(const void *key_, size_t size)
{
    const struct group_key *key = key_;
    struct nexthop_group *nhg;

    size -= sizeof *key;
    nhg = xzalloc(sizeof *nhg + size);
    ovs_refcount_init(&nhg->refs);
    nhg->reroutes = key->reroutes;
    nhg->n = size / sizeof *key->members;
    memcpy(nhg->members, key->members, size);
    for (size_t i = 1; i < nhg->n; i++) {
        nhg->weighted |= key->members[i].weight != key->members[0].weight;
    }

    if (key->has_slots) {
        nhg->slots = xmalloc(NEXTHOP_GROUP_SLOTS);
        for (uint32_t slot = 0; slot < NEXTHOP_GROUP_SLOTS; slot++) {
            nhg->slots[slot] = nexthop_group_score(nhg, slot, 0);
            if (slot % 256 == 0) {
                spillway_upcall_progress();
            }
        }
    }
    return &nhg->entry;
}

static void
group_destroy(struct select_entry *entry)
{
    nexthop_group_unref(CONTAINER_OF(entry, struct nexthop_group, entry));
}

static struct select_registry groups
    = SELECT_REGISTRY_INITIALIZER(group_create, group_update, group_destroy);

/* Returns the next-hop group that has the 'n' 'members'.  It lasts as long as
 * 'refs' does. */
const struct nexthop_group *
nexthop_group_get(const struct select_member members[], size_t n,
                  bool has_slots, bool reroutes, struct recirc_refs *refs)
{
    size_t size = sizeof(struct group_key) + n * sizeof *members;
    struct group_key *key = xmalloc(size);
    struct select_entry *entry;

    *key = (struct group_key) { SELECT_KEY_GROUP, has_slots, reroutes };
    memcpy(key->members, members, n * sizeof *members);
    entry = select_registry_get(&groups, key, size, refs);
    free(key);
    return CONTAINER_OF(entry, struct nexthop_group, entry);
}

/* Returns null if 'id' is 0 or has expired.  RCU protects the result. */
const struct nexthop_group *
nexthop_group_find(uint32_t id)
{
    struct select_entry *entry = id ? select_registry_find(&groups, id) : NULL;

    return entry ? CONTAINER_OF(entry, struct nexthop_group, entry) : NULL;
}

/* Keeps the memory of 'nhg', which may be null, past its expiry. */
const struct nexthop_group *
nexthop_group_ref(const struct nexthop_group *nhg)
{
    if (nhg) {
        ovs_refcount_ref(&CONST_CAST(struct nexthop_group *, nhg)->refs);
    }
    return nhg;
}

void
nexthop_group_unref(const struct nexthop_group *nhg_)
{
    struct nexthop_group *nhg = CONST_CAST(struct nexthop_group *, nhg_);

    if (nhg && ovs_refcount_unref(&nhg->refs) == 1) {
        free(nhg->slots);
        free(nhg);
    }
}

/* Call this after the health of links has changed, in one thread at a time. */
void
nexthop_groups_update(void)
{
    unsigned int old;

    atomic_add(&nexthop_groups_epoch, 1, &old);
    atomic_thread_fence(memory_order_release);
    select_registry_update(&groups);
    atomic_add(&nexthop_groups_epoch, 1, &old);
}

void
nexthop_groups_sweep(void)
{
    select_registry_visit(&groups, NULL, NULL);
}

size_t
nexthop_groups_count(void)
{
    return cmap_count(&groups.entries);
}
