/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/zones.h"

#include "bitmap.h"
#include "sync/wire.h"

/* Owners past this are left out, which matters only if a peer has none of the
 * others. */
#define MAX_OWNERS_SIZE (SYNC_MAX_RECORD - sizeof(struct sync_zone_head))

#define MAX_PEERS_NAMES (16 << 20)

void
sync_zones_init(struct sync_zones *zones)
{
    *zones = (struct sync_zones) {
        .at = xcalloc(SYNC_N_ZONES, sizeof *zones->at), .resume_at = LLONG_MAX,
    };
    simap_init(&zones->numbers);
}

void
sync_zones_destroy(struct sync_zones *zones)
{
    for (size_t i = 0; i < SYNC_N_ZONES; i++) {
        ofpbuf_delete(zones->at[i].owners);
    }
    free(zones->at);
    simap_destroy(&zones->numbers);
}

/* Returns each zone's list of owners.  The caller must free all. */
static struct ofpbuf **
list_owners(const struct simap *numbers)
{
    struct ofpbuf **lists = xcalloc(SYNC_N_ZONES, sizeof(struct ofpbuf *));
    const struct simap_node **nodes = simap_sort(numbers);

    for (size_t i = 0; i < simap_count(numbers); i++) {
        struct ofpbuf **list = &lists[nodes[i]->data];
        size_t size = strlen(nodes[i]->name) + 1;

        *list = *list ? *list : ofpbuf_new(size);
        if ((*list)->size + size <= MAX_OWNERS_SIZE) {
            ofpbuf_put(*list, nodes[i]->name, size);
        }
    }
    free(nodes);
    return lists;
}

/* Sets the bit in 'emptied' of each zone that is no longer any of its old
 * owners', since the copies in it are then wrong. */
void
sync_zones_set_owners(struct sync_zones *zones, const struct simap *numbers,
                      unsigned long *emptied)
{
    struct ofpbuf **lists = list_owners(numbers);
    struct simap_node *node;

    for (size_t i = 0; i < SYNC_N_ZONES; i++) {
        struct sync_zone *zone = &zones->at[i];

        if (zone->owners && lists[i] ? !ofpbuf_equal(zone->owners, lists[i])
                                     : zone->owners || lists[i]) {
            ofpbuf_delete(zone->owners);
            zone->owners = lists[i];
            zone->epoch = ++zones->epoch;
            zone->resume_at = 0;
            bitmap_set1(emptied, i);
        } else {
            ofpbuf_delete(lists[i]);
        }
    }
    free(lists);

    SIMAP_FOR_EACH (node, &zones->numbers) {
        const struct simap_node *now = simap_find(numbers, node->name);

        if (now && now->data == node->data) {
            bitmap_set0(emptied, node->data);
        }
    }
    simap_clear(&zones->numbers);
    SIMAP_FOR_EACH (node, numbers) {
        simap_put(&zones->numbers, node->name, node->data);
    }
}

void
sync_zones_note_flush(struct sync_zones *zones, uint16_t number,
                      long long int now)
{
    zones->at[number].epoch = ++zones->epoch;
    zones->at[number].resume_at = now + SYNC_ZONE_PAUSE_MS;
    zones->resume_at = MIN(zones->resume_at, now + SYNC_ZONE_PAUSE_MS);
}

void
sync_zones_run(struct sync_zones *zones, long long int now)
{
    if (now < zones->resume_at) {
        return;
    }
    zones->resume_at = LLONG_MAX;
    for (size_t i = 0; i < SYNC_N_ZONES; i++) {
        struct sync_zone *zone = &zones->at[i];

        if (zone->resume_at > now) {
            zones->resume_at = MIN(zones->resume_at, zone->resume_at);
        } else if (zone->resume_at) {
            zone->resume_at = 0;
            zone->epoch = ++zones->epoch;
        }
    }
}

/* Notes what a peer says of a zone.  Returns false if that is malformed, or
 * too much. */
bool
sync_zones_set(struct sync_zones *zones, uint16_t number, uint32_t epoch,
               const struct ofpbuf *owners)
{
    struct sync_zone *zone = &zones->at[number];
    const char *names = owners->data;
    size_t n_bytes = (zones->n_bytes + owners->size
                      - (zone->owners ? zone->owners->size : 0));

    if (n_bytes > MAX_PEERS_NAMES
        || (owners->size && names[owners->size - 1])) {
        return false;
    }
    ofpbuf_delete(zone->owners);
    *zone = (struct sync_zone) {
        .owners = (owners->size ? ofpbuf_clone_data(owners->data, owners->size)
                                : NULL),
        .epoch = epoch,
    };
    zones->n_bytes = n_bytes;
    return true;
}

static int
find_match(const struct ofpbuf *owners, uint16_t number,
           const struct sync_zones *own)
{
    if (!owners) {
        return own->at[number].owners ? -1 : number;
    }
    for (const char *name = owners->data; name != ofpbuf_tail(owners);
         name += strlen(name) + 1) {
        const struct simap_node *node = simap_find(&own->numbers, name);

        if (node) {
            return (int) node->data;
        }
    }
    return -1;
}

/* Returns our zone for a peer's zone 'number', or -1. */
int
sync_zones_match(struct sync_zones *peers, uint16_t number,
                 const struct sync_zones *own)
{
    struct sync_zone *zone = &peers->at[number];

    if (zone->matched_at != own->epoch + 1) {
        zone->matched_at = own->epoch + 1;
        zone->local = find_match(zone->owners, number, own);
    }
    return zone->local;
}

/* Returns how many of a peer's zones have had connections, and have no match.
 * Stores the owner of one in '*example', for the caller to free, or null. */
size_t
sync_zones_count_missing(struct sync_zones *peers,
                         const struct sync_zones *own, char **example)
{
    size_t n = 0;

    *example = NULL;
    for (size_t i = 0; i < SYNC_N_ZONES; i++) {
        const struct sync_zone *zone = &peers->at[i];

        if (zone->is_used && sync_zones_match(peers, i, own) < 0 && !n++) {
            *example = (zone->owners ? xmemdup0(zone->owners->data,
                                                zone->owners->size)
                                     : xasprintf("number %"PRIuSIZE, i));
        }
    }
    return n;
}
