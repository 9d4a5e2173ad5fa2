/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/hops.h"

#include <stdlib.h>

#include "timeval.h"

static struct select_entry *
hop_create(const void *key, size_t size OVS_UNUSED)
{
    struct select_hop *hop = xzalloc(sizeof *hop);

    memcpy(&hop->key, key, sizeof hop->key);
    hop->health = select_ports_health(&hop->key.ports, &hop->since_ms);
    hop->since_ms = hop->since_ms ? hop->since_ms : time_wall_msec();
    return &hop->entry;
}

static void
hop_update(struct select_entry *entry, void *aux OVS_UNUSED)
{
    struct select_hop *hop = CONTAINER_OF(entry, struct select_hop, entry);
    enum select_health health = select_ports_health(&hop->key.ports, NULL);

    if (health != hop->health) {
        hop->health = health;
        hop->since_ms = time_wall_msec();
    }
}

static void
hop_destroy(struct select_entry *entry)
{
    free(CONTAINER_OF(entry, struct select_hop, entry));
}

static struct select_registry hops
    = SELECT_REGISTRY_INITIALIZER(hop_create, hop_update, hop_destroy);

/* Returns the next hop that 'probe' has found, which lasts as 'refs' does. */
const struct select_hop *
select_hop_get(const struct spillway_probe *probe, struct recirc_refs *refs)
{
    struct select_hop_key key = {
        .kind = SELECT_KEY_HOP,
        .mac = probe->dl_dst,
        .address = probe->address,
        .router = probe->dl_src,
    };

    if (!probe->unsure) {
        key.ports = probe->ports;
    }
    return CONTAINER_OF(select_registry_get(&hops, &key, sizeof key, refs),
                        struct select_hop, entry);
}

/* Has the next hop that 'probe' has found listed, for as long as 'refs'. */
void
spillway_hop_note(const struct spillway_probe *probe, struct recirc_refs *refs)
{
    if (probe->ports.n && !probe->unsure) {
        select_hop_get(probe, refs);
    }
}

/* Call this after the health of links has changed. */
void
select_hops_update(void)
{
    select_registry_update(&hops);
}

void
select_hops_sweep(void)
{
    select_registry_visit(&hops, NULL, NULL);
}

struct hop_list {
    struct select_hop *at;
    size_t n, allocated;
};

static void
hop_copy(struct select_entry *entry, void *list_)
{
    const struct select_hop *hop = CONTAINER_OF(entry, struct select_hop,
                                                entry);
    struct hop_list *list = list_;

    if (hop->key.ports.n && select_entry_is_in_use(entry)) {
        if (list->n == list->allocated) {
            list->at = x2nrealloc(list->at, &list->allocated, sizeof *hop);
        }
        list->at[list->n++] = *hop;
    }
}

static int
compare_hops(const void *a_, const void *b_)
{
    const struct select_hop *a = a_, *b = b_;
    int order = memcmp(&a->key.address, &b->key.address,
                       sizeof a->key.address);

    return order ? order : memcmp(&a->key, &b->key, sizeof a->key);
}

/* Returns copies of the next hops whose ports are known, in order, and stores
 * their number in '*n'.  The caller must free the array. */
struct select_hop *
select_hops_list(size_t *n)
{
    struct hop_list list = { .n = 0 };

    select_registry_visit(&hops, hop_copy, &list);
    if (list.n) {
        qsort(list.at, list.n, sizeof *list.at, compare_hops);
    }

    /* Threads that meet a key at the same time can give it two ids. */
    *n = 0;
    for (size_t i = 0; i < list.n; i++) {
        if (!*n || compare_hops(&list.at[*n - 1], &list.at[i])) {
            list.at[(*n)++] = list.at[i];
        }
    }
    return list.at;
}
