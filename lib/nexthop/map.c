/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/map.h"

#include <stdlib.h>

#include "dpdk.h"
#include "hash.h"
#include "nexthop/fields.h"
#include "nexthop/group.h"
#include "nexthop/hops.h"
#include "nexthop/select.h"
#include "nexthop/silence.h"
#include "nexthop/summary.h"
#include "ofproto/ofproto-dpif.h"
#include "ovs/nexthop-hooks.h"

/* What kind a group is. */

/* Returns true if flows are to be placed by the addresses of next hops. */
bool
nexthop_group_goes_by_address(struct group_dpif *group)
{
    return (select_settings(group->up.ofproto->type).resilient
            && select_summary(group)->is_ovns);
}

/* Returns true if 'group' is to be "mapped": to pick its buckets through a
 * next-hop map. */
bool
spillway_group_is_mapped(struct group_dpif *group)
{
    return (group->selection_method != SEL_METHOD_DEFAULT
            && group->up.n_buckets <= SELECT_MAX_MEMBERS
            && (nexthop_group_goes_by_address(group)
                || (select_settings(group->up.ofproto->type).reroute
                    && !select_summary(group)->balances_load)));
}

/* Returns true if the next hops of 'group' are to be listed in reports. */
bool
spillway_group_is_watched(struct group_dpif *group)
{
    return (group->up.type == OFPGT11_SELECT && dpdk_available()
            && strcmp(group->up.ofproto->type, "system") != 0
            && !select_summary(group)->balances_load);
}

/* Making a next-hop map. */

struct candidate {
    const struct spillway_probe *probe;
    uint32_t name;
};

/* Returns a name that no restart, other gateway or ARP changes.  A link-local
 * address, or none, needs the router's port to tell it from the others. */
static uint32_t
name_by_address(const struct spillway_probe *probe)
{
    const struct in6_addr *address = &probe->address;
    uint32_t name = 0;

    for (size_t i = 0; i < sizeof address->s6_addr; i++) {
        name = mhash_add(name, address->s6_addr[i] + 1);
    }
    if (in6_is_lla(CONST_CAST(struct in6_addr *, address))
        || !ipv6_addr_is_set(address)) {
        for (size_t i = 0; i < ETH_ADDR_LEN; i++) {
            name = mhash_add(name, probe->dl_src.ea[i] + 1);
        }
    }
    return mhash_finish(name);
}

static int
compare_candidates(const void *a_, const void *b_)
{
    const struct candidate *a = a_, *b = b_;
    int order = (a->name > b->name) - (a->name < b->name);

    order = order ? order : eth_addr_compare_3way(a->probe->dl_src,
                                                  b->probe->dl_src);
    return order ? order : (a->probe > b->probe) - (a->probe < b->probe);
}

/* Returns the 'n' 'probes' in the order of their names, which are distinct.
 * The caller must free the array. */
static struct candidate *
make_candidates(const struct spillway_probe probes[], size_t n,
                bool by_address)
{
    struct candidate *candidates = xmalloc(n * sizeof *candidates);

    for (size_t i = 0; i < n; i++) {
        candidates[i].probe = &probes[i];
        candidates[i].name = (by_address ? name_by_address(&probes[i])
                                         : probes[i].bucket->bucket_id);
    }
    qsort(candidates, n, sizeof *candidates, compare_candidates);
    for (size_t i = 1; i < n; i++) {
        candidates[i].name = MAX(candidates[i].name,
                                 candidates[i - 1].name + 1);
    }
    return candidates;
}

static const struct nexthop_group *
make_nexthop_group(const struct candidate candidates[], size_t n,
                   bool has_slots, bool reroutes, struct recirc_refs *refs)
{
    struct select_member *members = xcalloc(n, sizeof *members);
    const struct nexthop_group *nhg;

    for (size_t i = 0; i < n; i++) {
        const struct spillway_probe *probe = candidates[i].probe;

        members[i].name = candidates[i].name;
        members[i].weight = probe->bucket->weight;
        members[i].ports = select_hop_get(probe, refs)->key.ports;
        if (probe->is_ovns && eth_addr_is_zero(probe->dl_dst)) {
            members[i].unresolved = nexthop_neighbor_id(probe);
        }
    }
    nhg = nexthop_group_get(members, n, has_slots, reroutes, refs);
    free(members);
    return nhg;
}

/* Returns the member that has 'bucket_id', or 'n' if none has. */
static size_t
find_member(const struct candidate candidates[], size_t n, uint32_t bucket_id)
{
    size_t i = 0;

    while (i < n && candidates[i].probe->bucket->bucket_id != bucket_id) {
        i++;
    }
    return i;
}

/* Stores in 'slots' the member that each slot of 'group' would have if it were
 * not mapped, and returns their number.  For a group that hashes on fields,
 * a "slot" is a bucket's id. */
static size_t
copy_slots(struct group_dpif *group, const struct candidate candidates[],
           size_t n, uint8_t slots[SELECT_N_SLOTS])
{
    struct ofputil_bucket **buckets;
    struct spillway_select history;
    uint32_t mask;

    if (group->selection_method == SEL_METHOD_HASH) {
        for (size_t id = 0; id < SELECT_N_SLOTS; id++) {
            slots[id] = find_member(candidates, n, id) % n;
        }
        return SELECT_N_SLOTS;
    }

    buckets = spillway_select_slots(&history, group, 0, &mask);
    ovs_assert(mask < SELECT_N_SLOTS);
    for (uint32_t slot = 0; slot <= mask; slot++) {
        size_t member = n;

        /* Stock passes over the slots of buckets that fail their watch. */
        for (uint32_t i = 0; member == n && i <= mask; i++) {
            member = find_member(candidates, n,
                                 buckets[(slot + i) & mask]->bucket_id);
        }
        slots[slot] = member % n;
    }
    return mask + 1;
}

/* Returns the id of a next-hop map for 'group', whose 'n' live buckets lead
 * where 'probes' say.  If it were not mapped, 'group' would hash by 'alg' and
 * 'basis'.  The id lasts as 'refs' does. */
uint32_t
spillway_nexthop_map_create(struct group_dpif *group,
                            const struct spillway_probe probes[], size_t n,
                            uint32_t alg, uint32_t basis,
                            struct recirc_refs *refs)
{
    struct select_settings settings = select_settings(group->up.ofproto->type);
    bool by_address = nexthop_group_goes_by_address(group);
    uint8_t slots[SELECT_N_SLOTS] = { 0 };
    struct nexthop_map *map;
    struct candidate *candidates;
    size_t n_slots = 4, size;
    uint32_t id;

    /* Even where flows stay in stock's slots, OVN's routes share a next-hop
     * group. */
    candidates = make_candidates(probes, n, probes[0].is_ovns);
    if (!by_address) {
        n_slots = copy_slots(group, candidates, n, slots);
    } else {
        /* Nothing of this host, its NIC or its build goes into the hash.
         * Routers in series choose independently, having other next hops. */
        alg = (alg == OVS_HASH_ALG_L4 ? SPILLWAY_HASH_5TUPLE
               : alg == OVS_HASH_ALG_SYM_L4 ? SPILLWAY_HASH_NO_UDP : alg);
        basis = mhash_finish(mhash_add(1, settings.seed));
    }

    size = sizeof *map + n * sizeof *map->bucket_ids + n_slots;
    map = xmalloc(size);
    *map = (struct nexthop_map) {
        .kind = SELECT_KEY_MAP,
        .n_members = n,
        .nhg = make_nexthop_group(candidates, n, by_address, settings.reroute,
                                  refs)->entry.id,
        .alg = alg,
        .basis = basis,
        .n_slots = n_slots,
    };
    for (size_t i = 0; i < n; i++) {
        map->bucket_ids[i] = candidates[i].probe->bucket->bucket_id;
    }
    memcpy(&map->bucket_ids[n], slots, n_slots);
    id = select_key_intern(map, size, refs);

    free(map);
    free(candidates);
    return id;
}

/* Using a next-hop map. */

/* Returns the next-hop map in the 'size' bytes at 'key', or null if they are
 * anything else, such as what a controller has left in a frozen state. */
const struct nexthop_map *
spillway_nexthop_map_cast(const void *key, size_t size)
{
    const struct nexthop_map *map = key;

    return (size > sizeof *map && map->kind == SELECT_KEY_MAP
            && map->n_members && size == nexthop_map_size(map) ? map : NULL);
}

/* Either may be null. */
bool
nexthop_map_equals(const struct nexthop_map *a, const struct nexthop_map *b)
{
    return (a && b ? (nexthop_map_size(a) == nexthop_map_size(b)
                      && !memcmp(a, b, nexthop_map_size(a)))
                   : a == b);
}

/* Returns null if 'id' has expired.  RCU protects the result. */
const struct nexthop_map *
nexthop_map_find(uint32_t id)
{
    size_t size;
    const void *key = select_key_find(id, &size);

    return spillway_nexthop_map_cast(key, size);
}

/* Returns the member for a packet that has 'hash' by 'map->alg'. */
size_t
nexthop_map_pick(const struct nexthop_map *map, uint32_t hash)
{
    const struct nexthop_group *nhg = nexthop_group_find(map->nhg);
    uint32_t slot = hash;

    if (select_alg_is_fields(map->alg) && nhg && !nhg->slots) {
        slot = select_fields_pick(map->alg, hash);
    }
    return nexthop_group_pick(nhg, nexthop_map_slots(map)[slot % map->n_slots],
                              hash);
}

/* Returns the bucket of 'group' that 'dp_hash' names, or null.  If 'any_hash',
 * one that names none is taken for a hash by 'map->alg'. */
struct ofputil_bucket *
spillway_nexthop_map_bucket(const struct nexthop_map *map,
                            struct group_dpif *group, uint32_t dp_hash,
                            bool any_hash)
{
    size_t member = (any_hash && !select_hash_is_pick(dp_hash)
                     ? nexthop_map_pick(map, dp_hash)
                     : dp_hash & SELECT_LAST_BUCKET);
    uint32_t id = map->bucket_ids[member % map->n_members];
    struct ofputil_bucket *bucket;

    LIST_FOR_EACH (bucket, list_node, &group->up.buckets) {
        if (bucket->bucket_id == id) {
            return bucket;
        }
    }
    return NULL;
}

/* Returns true if 'map' keeps packets from the bucket with 'bucket_id'
 * at present. */
bool
spillway_nexthop_map_avoids(const struct nexthop_map *map,
                            uint32_t bucket_id)
{
    const struct nexthop_group *nhg = nexthop_group_find(map->nhg);

    for (size_t i = 0; nhg && i < map->n_members; i++) {
        if (map->bucket_ids[i] == bucket_id) {
            return nexthop_group_is_dead(nhg, i);
        }
    }
    return false;
}
