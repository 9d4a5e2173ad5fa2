/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/table.h"

#include "conntrack/open.h"
#include "conntrack/pool.h"
#include "random.h"

#define SEGMENT_SLOTS (CONN_SEGMENT_BUCKETS * CONN_BUCKET_SLOTS)

/* At this load, one key in forty is not in its home. */
#define MAX_SEGMENT_KEYS (SEGMENT_SLOTS * 3 / 5)

#define PASSED_ONE (UINT64_C(1) << 8 * CONN_BUCKET_SLOTS)
#define PASSED_MAX (UINT8_MAX * PASSED_ONE)

typedef ATOMIC(uintptr_t) atomic_entry;

/* Postponed frees can outlast a table, so all tables share these. */
static struct conn_pool conns = CONN_POOL_INITIALIZER(SPILLWAY_CONN_SIZE);
static struct conn_pool segments
    = CONN_POOL_INITIALIZER(sizeof(struct conn_segment));

static OVSRCU_TYPE(struct conn_table *) latest;

void *
spillway_conn_alloc(size_t size)
{
    ovs_assert(size <= SPILLWAY_CONN_SIZE);
    return conn_pool_zalloc(&conns);
}

void
spillway_conn_free(struct conn *conn)
{
    conn_pool_free(&conns, conn);
}

/* Gets the memory for 'n_conns' ready.  Each has two keys, a segment is at
 * least half full, and one that is split is not free at once. */
void
conn_table_reserve(size_t n_conns)
{
    conn_pool_reserve(&conns, n_conns);
    conn_pool_reserve(&segments, 8 * n_conns / MAX_SEGMENT_KEYS);
}

static const char *
refusal_name(size_t reason)
{
    static const char *const names[CONN_N_REFUSALS] = {
        [CONN_TABLE_FULL] = "table full",
        [CONN_ZONE_FULL] = "zone full",
        [CONN_NAT_EXHAUSTED] = "nat exhausted",
    };

    return names[reason];
}

COUNTER_LIST_DEFINE(conn_table_counters, struct conn_table,
                    CONN_TABLE_COUNTERS)

/* Returns the memory of the connections and segments of all tables. */
size_t
conn_table_bytes(void)
{
    return conn_pool_bytes(&conns) + conn_pool_bytes(&segments);
}

struct conn_table *
spillway_conn_table_create(void)
{
    struct conn_table *table = xzalloc_cacheline(sizeof *table);

    random_bytes(table->secret, sizeof table->secret);
    ovsrcu_set(&latest, table);
    return table;
}

/* Returns the table of the newest datapath, or null.  RCU protects it. */
const struct conn_table *
conn_table_latest(void)
{
    return ovsrcu_get(struct conn_table *, &latest);
}

static void
table_free(struct conn_table *table)
{
    free_cacheline(table);
}

/* The table must be empty. */
void
spillway_conn_table_destroy(struct conn_table *table)
{
    if (table == conn_table_latest()) {
        ovsrcu_set(&latest, (struct conn_table *) NULL);
    }
    ovsrcu_postpone(table_free, table);
}

/* Keys. */

uint64_t
conn_table_hash(const struct conn_table *table, const struct conn_key *key)
{
    uint32_t rest = (key->nw_proto | key->src.icmp_type << 8
                     | key->src.icmp_code << 16
                     | (uint32_t) key->dst.icmp_type << 24);

    return conn_hash(table, &key->src.addr, &key->dst.addr, key->src.port,
                     key->dst.port, rest,
                     key->dl_type == htons(ETH_TYPE_IPV6));
}

/* For keys of one zone. */
bool
conn_keys_equal(const struct conn_key *a, const struct conn_key *b)
{
    return (!memcmp(a, b, offsetof(struct conn_key, zone))
            && a->nw_proto == b->nw_proto);
}

/* A connection from an endpoint to itself has only one. */
static int
count_keys(const struct conn *conn)
{
    return 2 - conn_keys_equal(spillway_conn_key(conn, false),
                               spillway_conn_key(conn, true));
}

static atomic_entry *
older_of(uintptr_t entry)
{
    return &conn_entry_conn(entry)->spillway.older[conn_entry_is_reply(entry)];
}

static void
entry_write(atomic_entry *place, uintptr_t entry)
{
    atomic_store_explicit(place, entry, memory_order_release);
}

/* Segments. */

static struct conn_bucket *
bucket_at(const struct conn_segment *segment, size_t i)
{
    return CONST_CAST(struct conn_bucket *,
                      &segment->buckets[i % CONN_SEGMENT_BUCKETS]);
}

static atomic_entry *
slot_at(const struct conn_segment *segment, size_t i)
{
    return &bucket_at(segment, i / CONN_BUCKET_SLOTS)
            ->entries[i % CONN_BUCKET_SLOTS];
}

static void
tags_write(struct conn_bucket *bucket, uint64_t tags)
{
    atomic_store_explicit(&bucket->tags, tags, memory_order_release);
}

/* Returns the slot that has 'key', and stores its entry, or returns null. */
static atomic_entry *
segment_find(const struct conn_segment *segment, const struct conn_key *key,
             uint64_t hash, uintptr_t *entry)
{
    for (size_t i = 0; i < CONN_SEGMENT_BUCKETS; i++) {
        struct conn_bucket *b = bucket_at(segment, conn_hash_home(hash) + i);
        uint64_t tags = conn_bucket_tags(b);

        for (uint64_t matches = conn_tags_match(tags, conn_hash_tag(hash));
             matches; matches &= matches - 1) {
            atomic_entry *slot = &b->entries[raw_ctz(matches) / 8];

            *entry = conn_entry_read(slot);
            if (*entry && conn_keys_equal(conn_entry_key(*entry), key)) {
                return slot;
            }
        }
        if (!conn_tags_overflow(tags)) {
            break;
        }
    }
    *entry = 0;
    return NULL;
}

static void
segment_add(struct conn_segment *segment, uintptr_t entry, uint64_t hash)
{
    segment->n_keys++;
    for (size_t i = conn_hash_home(hash); ; i++) {
        struct conn_bucket *b = bucket_at(segment, i);
        uint64_t tags = conn_bucket_tags(b);
        uint64_t vacant = conn_tags_match(tags, 0);

        if (vacant) {
            int slot = raw_ctz(vacant) / 8;

            entry_write(&b->entries[slot], entry);
            tags_write(b, tags | conn_hash_tag(hash) << 8 * slot);
            return;
        } else if (tags < PASSED_MAX) {
            tags_write(b, tags + PASSED_ONE);
        }
    }
}

static void
segment_vacate(struct conn_segment *segment, atomic_entry *slot, uint64_t hash)
{
    size_t last = ((char *) slot - (char *) segment->buckets)
                  / sizeof *segment->buckets;
    struct conn_bucket *b = bucket_at(segment, last);
    uint64_t tag_mask = (uint64_t) UINT8_MAX << 8 * (slot - b->entries);

    segment->n_keys--;
    tags_write(b, conn_bucket_tags(b) & ~tag_mask);
    entry_write(slot, 0);

    for (size_t i = conn_hash_home(hash); bucket_at(segment, i) != b; i++) {
        uint64_t tags = conn_bucket_tags(bucket_at(segment, i));

        if (tags < PASSED_MAX) {
            tags_write(bucket_at(segment, i), tags - PASSED_ONE);
        }
    }
}

static void
segment_free(struct conn_segment *segment)
{
    conn_pool_free(&segments, segment);
}

/* Zones. */

static struct conn_zone *
zone_alloc(unsigned int depth)
{
    struct conn_zone *zone;

    zone = xzalloc_cacheline(sizeof *zone + (sizeof *zone->segments << depth));
    zone->depth = depth;
    return zone;
}

static struct conn_segment *
zone_at(const struct conn_zone *zone, size_t i)
{
    return ovsrcu_get(struct conn_segment *, &zone->segments[i]);
}

/* Returns how many places in the directory of 'zone' have 'segment'. */
static size_t
zone_span(const struct conn_zone *zone, const struct conn_segment *segment)
{
    return (size_t) 1 << (zone->depth - segment->depth);
}

static void
directory_free(struct conn_zone *zone)
{
    free_cacheline(zone);
}

static void
zone_free(struct conn_zone *zone)
{
    for (size_t i = 0; !(i >> zone->depth);) {
        struct conn_segment *segment = zone_at(zone, i);

        i += zone_span(zone, segment);
        segment_free(segment);
    }
    directory_free(zone);
}

static void
zone_add_helped(struct conn_zone *zone, int n)
{
    unsigned int old;

    atomic_add_relaxed(&zone->n_helped, n, &old);
}

/* Gives zone 'id' a directory of twice the size, and returns that. */
static struct conn_zone *
zone_double(struct conn_table *table, uint16_t id)
{
    struct conn_zone *old = conn_table_zone(table, id);
    struct conn_zone *new = zone_alloc(old->depth + 1);
    unsigned int n_helped;

    atomic_read_relaxed(&old->n_helped, &n_helped);
    atomic_init(&new->n_helped, n_helped);
    new->n_conns = old->n_conns;
    for (size_t i = 0; !(i >> new->depth); i++) {
        ovsrcu_set_hidden(&new->segments[i], zone_at(old, i / 2));
    }
    ovsrcu_set(&table->zones[id], new);
    ovsrcu_postpone(directory_free, old);
    return new;
}

/* Splits the segment for 'hash' in zone 'id'. */
static void
zone_split(struct conn_table *table, uint16_t id, uint64_t hash)
{
    enum { PREFETCH_SLOTS = 24 };
    struct conn_zone *zone = conn_table_zone(table, id);
    struct conn_segment *old = conn_zone_segment(zone, hash);
    struct conn_segment *halves[2];
    size_t first, span;

    for (size_t i = 0; i < ARRAY_SIZE(halves); i++) {
        halves[i] = conn_pool_zalloc(&segments);
        halves[i]->depth = old->depth + 1;
    }
    for (size_t i = 0; i < SEGMENT_SLOTS; i++) {
        uintptr_t ahead = conn_entry_read(slot_at(old, i + PREFETCH_SLOTS));
        uintptr_t entry = conn_entry_read(slot_at(old, i));

        if (ahead) {
            OVS_PREFETCH(conn_entry_key(ahead));
            OVS_PREFETCH(&conn_entry_key(ahead)->nw_proto);
        }
        if (entry) {
            uint64_t h = conn_table_hash(table, conn_entry_key(entry));

            segment_add(halves[h >> (63 - old->depth) & 1], entry, h);
        }
    }

    if (old->depth == zone->depth) {
        zone = zone_double(table, id);
    }
    span = zone_span(zone, old);
    first = ROUND_DOWN(hash >> (64 - zone->depth), span);
    for (size_t i = 0; i < span; i++) {
        ovsrcu_set(&zone->segments[first + i], halves[i >= span / 2]);
    }
    ovsrcu_postpone(segment_free, old);
}

/* Writing. */

static void
insert_entry(struct conn_table *table, uintptr_t entry)
{
    const struct conn_key *key = conn_entry_key(entry);
    uint64_t hash = conn_table_hash(table, key);
    struct conn_segment *segment;
    atomic_entry *slot;
    uintptr_t older;

    for (;;) {
        segment = conn_zone_segment(conn_table_zone(table, key->zone), hash);
        if (OVS_LIKELY(segment->n_keys < MAX_SEGMENT_KEYS)) {
            break;
        }
        zone_split(table, key->zone, hash);
    }

    slot = segment_find(segment, key, hash, &older);
    entry_write(older_of(entry), older);
    if (slot) {
        entry_write(slot, entry);
        conn_revise(conn_entry_conn(older));
    } else {
        segment_add(segment, entry, hash);
    }
}

/* Adds 'conn', which must be ready for readers. */
void
conn_table_insert(struct conn_table *table, struct conn *conn)
{
    uint16_t id = spillway_conn_key(conn, false)->zone;
    struct conn_zone *zone = conn_table_zone(table, id);

    if (!zone) {
        zone = zone_alloc(0);
        ovsrcu_set_hidden(&zone->segments[0],
                          (struct conn_segment *) conn_pool_zalloc(&segments));
        ovsrcu_set(&table->zones[id], zone);
    }
    atomic_init(&conn->spillway.seqno, (uint64_t) ++table->serial << 32);
    zone->n_conns++;
    if (conn->alg) {
        zone_add_helped(zone, 1);
    }

    /* Whoever forwards a packet on it must be able to find the reply. */
    for (int reply = count_keys(conn) - 1; reply >= 0; reply--) {
        insert_entry(table, (uintptr_t) conn + reply);
    }
}

static void
remove_entry(const struct conn_table *table, const struct conn_zone *zone,
             uintptr_t entry)
{
    const struct conn_key *key = conn_entry_key(entry);
    uint64_t hash = conn_table_hash(table, key);
    struct conn_segment *segment = conn_zone_segment(zone, hash);
    uintptr_t older = conn_entry_read(older_of(entry));
    atomic_entry *place;
    uintptr_t found;

    place = segment_find(segment, key, hash, &found);
    if (found == entry && !older) {
        segment_vacate(segment, place, hash);
        return;
    }
    for (; found != entry; found = conn_entry_read(place)) {
        ovs_assert(found);
        place = older_of(found);
    }
    entry_write(place, older);
}

/* Removes 'conn', which readers may use until they quiesce. */
void
conn_table_remove(struct conn_table *table, struct conn *conn)
{
    uint16_t id = spillway_conn_key(conn, false)->zone;
    struct conn_zone *zone = conn_table_zone(table, id);

    for (int reply = 0; reply < count_keys(conn); reply++) {
        remove_entry(table, zone, (uintptr_t) conn + reply);
    }
    if (conn->alg) {
        zone_add_helped(zone, -1);
    }
    if (!--zone->n_conns) {
        ovsrcu_set(&table->zones[id], NULL);
        ovsrcu_postpone(zone_free, zone);
    }
}

/* Reading. */

/* Returns the newest entry for 'key' whose connection has not expired by
 * 'now', or 0. */
uintptr_t
conn_table_find(const struct conn_table *table, const struct conn_key *key,
                uint64_t hash, long long int now)
{
    const struct conn_zone *zone = conn_table_zone(table, key->zone);
    uintptr_t entry = 0;

    if (zone) {
        segment_find(conn_zone_segment(zone, hash), key, hash, &entry);
    }
    while (entry && now >= spillway_conn_expiration(conn_entry_conn(entry))) {
        entry = conn_entry_read(older_of(entry));
    }
    return entry;
}

/* Returns the place, for conn_zone_place(), that has the key of 'entry', whose
 * hash is 'hash'.  Returns 0 if none does. */
uint16_t
conn_zone_locate(const struct conn_zone *zone, uintptr_t entry, uint64_t hash)
{
    const struct conn_segment *segment = conn_zone_segment(zone, hash);
    atomic_entry *slot = segment_find(segment, conn_entry_key(entry), hash,
                                      &entry);

    return slot ? (char *) slot - (char *) segment : 0;
}

/* Moves 'cursor' to its next segment, and returns false if there is none.
 * Going by hash, not by place, is what makes splits harmless.  The caller may
 * have quiesced since it finished the last. */
bool
conn_table_next_segment(const struct conn_table *table, const uint16_t *only,
                        struct spillway_conn_cursor *cursor)
{
    cursor->zone = MAX(cursor->zone, only ? *only : 0);
    for (; cursor->zone <= (only ? *only : UINT16_MAX); cursor->zone++) {
        const struct conn_zone *zone = conn_table_zone(table, cursor->zone);

        if (zone && cursor->prefix <= UINT32_MAX) {
            cursor->segment = conn_zone_segment(zone, cursor->prefix << 32);
            cursor->slot = 0;
            cursor->prefix |= (uint64_t) UINT32_MAX >> cursor->segment->depth;
            cursor->prefix++;
            return true;
        }
        cursor->prefix = 0;
    }
    return false;
}

/* Returns the next connection in the segment of 'cursor', or null. */
struct conn *
conn_segment_next(struct spillway_conn_cursor *cursor)
{
    for (;;) {
        uintptr_t entry = cursor->entry;

        if (entry) {
            cursor->entry = conn_entry_read(older_of(entry));
            if (!conn_entry_is_reply(entry)) {
                return conn_entry_conn(entry);
            }
        } else if (cursor->segment && cursor->slot < SEGMENT_SLOTS) {
            uintptr_t ahead = conn_entry_read(slot_at(cursor->segment,
                                                      cursor->slot + 24));

            if (ahead) {
                OVS_PREFETCH(older_of(ahead));
            }
            cursor->entry = conn_entry_read(slot_at(cursor->segment,
                                                    cursor->slot++));
        } else {
            return NULL;
        }
    }
}

/* Returns the next connection, expired or not, in '*zone' or if that is null
 * in any, or returns null at the end.  A connection that is in the table
 * throughout is returned once.  The caller must not quiesce between calls. */
struct conn *
conn_table_next(const struct conn_table *table, const uint16_t *zone,
                struct spillway_conn_cursor *cursor)
{
    struct conn *conn;

    do {
        conn = conn_segment_next(cursor);
    } while (!conn && conn_table_next_segment(table, zone, cursor));
    return conn;
}
