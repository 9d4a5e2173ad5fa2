/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "select/spread.h"

#include <math.h>

#include "hash.h"
#include "ovs/spillway-hooks.h"
#include "select/select.h"

atomic_uint select_spreads_epoch;

struct spread_key {
    uint16_t kind;
    bool has_slots;
    bool reroutes;
    struct select_member members[];
};

/* Returns the best member for 'hash' that is not dead, or 'fallback'. */
size_t
select_spread_score(const struct select_spread *spread, uint32_t hash,
                    size_t fallback)
{
    uint32_t slot = hash % SELECT_SPREAD_SLOTS;
    size_t winner = fallback;
    double best = -1;

    for (size_t i = 0; i < spread->n; i++) {
        const struct select_member *member = &spread->members[i];
        double score;

        if (select_spread_is_dead(spread, i)) {
            continue;
        }

        /* A weight keeps the order among the members that have it. */
        score = select_slot_score(member->name, slot);
        if (spread->weighted) {
            score = member->weight / -log((score + 0.5) / 0x1p32);
        }
        winner = score > best ? i : winner;
        best = MAX(best, score);
    }
    return winner;
}

/* A member is dead if another is healthier.  So if all are down, none is. */
static void
spread_update(struct select_entry *entry, void *aux OVS_UNUSED)
{
    struct select_spread *spread = CONTAINER_OF(entry, struct select_spread,
                                                entry);
    enum select_health healths[SELECT_MAX_MEMBERS], best = SELECT_DOWN;
    size_t n = spread->reroutes ? spread->n : 0;

    for (size_t i = 0; i < n; i++) {
        const struct select_ports *ports = &spread->members[i].ports;

        /* One whose ports are not known is no reason to hold another down. */
        healths[i] = select_ports_health(ports, NULL);
        best = MAX(best, ports->n ? healths[i] : SELECT_HELD);
    }
    for (size_t i = 0; i < n; i++) {
        atomic_store_relaxed(&spread->dead[i], healths[i] < best);
    }
}

static struct select_entry *
spread_create(const void *key_, size_t size)
{
    const struct spread_key *key = key_;
    struct select_spread *spread;

    size -= sizeof *key;
    spread = xzalloc(sizeof *spread + size);
    ovs_refcount_init(&spread->refs);
    spread->reroutes = key->reroutes;
    spread->n = size / sizeof *key->members;
    memcpy(spread->members, key->members, size);
    for (size_t i = 1; i < spread->n; i++) {
        spread->weighted |= key->members[i].weight != key->members[0].weight;
    }

    if (key->has_slots) {
        spread->slots = xmalloc(SELECT_SPREAD_SLOTS);
        for (uint32_t slot = 0; slot < SELECT_SPREAD_SLOTS; slot++) {
            spread->slots[slot] = select_spread_score(spread, slot, 0);
            if (slot % 256 == 0) {
                spillway_upcall_progress();
            }
        }
    }
    return &spread->entry;
}

static void
spread_destroy(struct select_entry *entry)
{
    select_spread_unref(CONTAINER_OF(entry, struct select_spread, entry));
}

static struct select_registry spreads
    = SELECT_REGISTRY_INITIALIZER(spread_create, spread_update,
                                  spread_destroy);

/* Returns the spread of the 'n' 'members', which lasts as 'refs' does. */
const struct select_spread *
select_spread_get(const struct select_member members[], size_t n,
                  bool has_slots, bool reroutes, struct recirc_refs *refs)
{
    size_t size = sizeof(struct spread_key) + n * sizeof *members;
    struct spread_key *key = xmalloc(size);
    struct select_entry *entry;

    *key = (struct spread_key) { SELECT_KEY_SPREAD, has_slots, reroutes };
    memcpy(key->members, members, n * sizeof *members);
    entry = select_registry_get(&spreads, key, size, refs);
    free(key);
    return CONTAINER_OF(entry, struct select_spread, entry);
}

/* Returns null if 'id' is 0 or has expired.  RCU protects the result. */
const struct select_spread *
select_spread_find(uint32_t id)
{
    struct select_entry *entry = id ? select_registry_find(&spreads, id)
                                    : NULL;

    return entry ? CONTAINER_OF(entry, struct select_spread, entry) : NULL;
}

/* Keeps the memory of 'spread', which may be null, past its expiry. */
const struct select_spread *
select_spread_ref(const struct select_spread *spread)
{
    if (spread) {
        ovs_refcount_ref(&CONST_CAST(struct select_spread *, spread)->refs);
    }
    return spread;
}

void
select_spread_unref(const struct select_spread *spread_)
{
    struct select_spread *spread = CONST_CAST(struct select_spread *, spread_);

    if (spread && ovs_refcount_unref(&spread->refs) == 1) {
        free(spread->slots);
        free(spread);
    }
}

/* Call this after the health of links has changed, in one thread at a time. */
void
select_spreads_update(void)
{
    unsigned int old;

    atomic_add(&select_spreads_epoch, 1, &old);
    atomic_thread_fence(memory_order_release);
    select_registry_update(&spreads);
    atomic_add(&select_spreads_epoch, 1, &old);
}

void
select_spreads_sweep(void)
{
    select_registry_visit(&spreads, NULL, NULL);
}

size_t
select_spreads_count(void)
{
    return cmap_count(&spreads.entries);
}
