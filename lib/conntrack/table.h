/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_TABLE_H
#define CONNTRACK_TABLE_H 1

/* The index of a datapath's connections, in place of conntrack's own.
 *
 *
 * Structure
 * =========
 *
 * Each zone that has connections has a directory, which takes the first bits
 * of a key's hash to a "segment".  A segment that gets crowded is split in
 * two, so the table grows a thousand keys at a time however large it is.
 *
 * Within a segment a key has a home bucket, of one cache line.  That holds
 * seven entries, and a word with a tag from each one's hash.  A key whose home
 * is full goes in the next bucket that has room, and those that it passes
 * count it.  A lookup thus nearly always reads one bucket and one connection.
 *
 * An "entry" is a connection's address, plus 1 if the key is that of replies.
 * Several connections can have one key, above all while an expired one awaits
 * the sweep.  The bucket has the newest, and each links to the next 'older'.
 *
 *
 * Thread-safety
 * =============
 *
 * Writers hold conntrack's 'ct_lock'.  Readers take no lock and write nothing.
 * What they find lasts until they quiesce.  A reader may see a tag beside an
 * entry that no longer belongs to it, so it must compare the key.  A split
 * leaves the old segment as it was, for readers that are still in it. */

#include "ovs-rcu.h"
#include "ovs/conn.h"
#include "util/counter-list.h"

#define CONN_BUCKET_SLOTS 7
#define CONN_SEGMENT_BUCKETS 256

struct conn_bucket {
    /* The low bytes are the slots' tags, or 0.  The top one counts the keys
     * that have passed this bucket, and sticks at its maximum. */
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) atomic_uint64_t tags;
    ATOMIC(uintptr_t) entries[CONN_BUCKET_SLOTS];
};

struct conn_segment {
    struct conn_bucket buckets[CONN_SEGMENT_BUCKETS];
    unsigned int depth;         /* The bits of hash that its keys share. */
    unsigned int n_keys;        /* For writers. */
};

struct conn_zone {
    size_t n_conns;             /* For writers. */

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) unsigned int depth;
    atomic_uint n_helped;       /* Connections that have a helper. */
    OVSRCU_TYPE(struct conn_segment *) segments[];  /* 1 << 'depth'. */
};

#define CONN_TABLE_COUNTERS(X)                                                \
    X(ARRAY, refusals, CONN_N_REFUSALS, refusal_name, "refused",              \
      "Packets that could not make a connection.",                            \
      .note = "The reasons are ``table full``, ``zone full`` and "            \
              "``nat exhausted``.",                                           \
      .text = "refused",                                                      \
      .metric = "connections_refused_total", .label = "reason")               \
    X(COUNTER, n_translated, NULL, "Connections ever made with NAT.")

struct conn_table {
    uint64_t secret[6];         /* Keys the hash function. */

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) uint32_t serial;   /* For writers. */
    long long int sweep_credit, swept_at;               /* See ports.c. */
    COUNTER_MEMBERS(CONN_TABLE_COUNTERS)

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE)
        OVSRCU_TYPE(struct conn_zone *) zones[UINT16_MAX + 1];
};

void conn_table_insert(struct conn_table *, struct conn *);
void conn_table_remove(struct conn_table *, struct conn *);

bool conn_keys_equal(const struct conn_key *, const struct conn_key *);
uint64_t conn_table_hash(const struct conn_table *, const struct conn_key *);
uintptr_t conn_table_find(const struct conn_table *, const struct conn_key *,
                          uint64_t hash, long long int now);
struct conn *conn_table_next(const struct conn_table *, const uint16_t *zone,
                             struct spillway_conn_cursor *);
bool conn_table_next_segment(const struct conn_table *, const uint16_t *zone,
                             struct spillway_conn_cursor *);
struct conn *conn_segment_next(struct spillway_conn_cursor *);
const struct conn_table *conn_table_latest(void);
uint16_t conn_zone_locate(const struct conn_zone *, uintptr_t entry,
                          uint64_t hash);
void conn_table_reserve(size_t n_conns);
size_t conn_table_bytes(void);
const struct counter_decl *conn_table_counters(void);

static inline ALWAYS_INLINE struct conn *
conn_entry_conn(uintptr_t entry)
{
    return (struct conn *) (entry & ~(uintptr_t) 1);
}

static inline ALWAYS_INLINE bool
conn_entry_is_reply(uintptr_t entry)
{
    return entry & 1;
}

static inline ALWAYS_INLINE const struct conn_key *
conn_entry_key(uintptr_t entry)
{
    return spillway_conn_key(conn_entry_conn(entry),
                             conn_entry_is_reply(entry));
}

/* Folds the 128-bit product of two words. */
static inline ALWAYS_INLINE uint64_t
conn_mix(uint64_t a, uint64_t b)
{
    unsigned __int128 product = (unsigned __int128) a * b;

    return (uint64_t) product ^ (uint64_t) (product >> 64);
}

/* Returns the hash of a key.  'rest' is its protocol, and any ICMP fields
 * above that.  The zone has no part in it. */
static inline ALWAYS_INLINE uint64_t
conn_hash(const struct conn_table *table, const void *src, const void *dst,
          ovs_be16 src_port, ovs_be16 dst_port, uint32_t rest, bool ipv6)
{
    const uint64_t *secret = table->secret;
    uint64_t addresses, others;

    if (ipv6) {
        uint64_t s[2], d[2];

        memcpy(s, src, sizeof s);
        memcpy(d, dst, sizeof d);
        addresses = (conn_mix(s[0] ^ secret[2], s[1] ^ secret[3])
                     ^ conn_mix(d[0] ^ secret[4], d[1] ^ secret[5]));
    } else {
        uint32_t s, d;

        memcpy(&s, src, sizeof s);
        memcpy(&d, dst, sizeof d);
        addresses = s | (uint64_t) d << 32;
    }
    others = ((OVS_FORCE uint32_t) src_port
              | (OVS_FORCE uint32_t) dst_port << 16 | (uint64_t) rest << 32);
    return (conn_mix(addresses ^ secret[0], others ^ secret[1])
            * UINT64_C(0x9e3779b97f4a7c15));
}

static inline ALWAYS_INLINE size_t
conn_hash_home(uint64_t hash)
{
    return (hash >> 24) % CONN_SEGMENT_BUCKETS;
}

static inline ALWAYS_INLINE uint64_t
conn_hash_tag(uint64_t hash)
{
    uint8_t tag = hash >> 16;

    return tag + !tag;
}

/* Returns null if 'zone' has no connection. */
static inline ALWAYS_INLINE struct conn_zone *
conn_table_zone(const struct conn_table *table, uint16_t zone)
{
    return ovsrcu_get(struct conn_zone *, &table->zones[zone]);
}

static inline ALWAYS_INLINE bool
conn_zone_has_helpers(struct conn_zone *zone)
{
    unsigned int n;

    atomic_read_relaxed(&zone->n_helped, &n);
    return n != 0;
}

static inline ALWAYS_INLINE struct conn_segment *
conn_zone_segment(const struct conn_zone *zone, uint64_t hash)
{
    return ovsrcu_get(struct conn_segment *,
                      &zone->segments[hash >> 32 >> (32 - zone->depth)]);
}

static inline ALWAYS_INLINE struct conn_bucket *
conn_zone_home(const struct conn_zone *zone, uint64_t hash)
{
    return &conn_zone_segment(zone, hash)->buckets[conn_hash_home(hash)];
}

static inline ALWAYS_INLINE uint64_t
conn_bucket_tags(struct conn_bucket *bucket)
{
    uint64_t tags;

    atomic_read_explicit(&bucket->tags, &tags, memory_order_acquire);
    return tags;
}

static inline ALWAYS_INLINE bool
conn_tags_overflow(uint64_t tags)
{
    return tags >> 8 * CONN_BUCKET_SLOTS != 0;
}

/* Returns a word with the top bit set in each slot's byte where 'tags' has
 * 'tag'.  The bits above the lowest can be set wrongly. */
static inline ALWAYS_INLINE uint64_t
conn_tags_match(uint64_t tags, uint64_t tag)
{
    const uint64_t ones = UINT64_C(0x0001010101010101);
    uint64_t diff = tags ^ tag * ones;

    return (diff - ones) & ~diff & ones << 7;
}

static inline ALWAYS_INLINE uintptr_t
conn_entry_read(const ATOMIC(uintptr_t) *place)
{
    uintptr_t entry;

    atomic_read_explicit(CONST_CAST(ATOMIC(uintptr_t) *, place), &entry,
                         memory_order_acquire);
    return entry;
}

/* Returns the entry that the key with 'hash' probably has in 'home', without
 * touching its connection, or else 0.  If that is not the answer,
 * conn_table_find() has it, except where this sets '*absent'. */
static inline ALWAYS_INLINE uintptr_t
conn_bucket_guess(struct conn_bucket *home, uint64_t hash, bool *absent)
{
    uint64_t tags = conn_bucket_tags(home);
    uint64_t matches = conn_tags_match(tags, conn_hash_tag(hash));

    *absent = !matches && !conn_tags_overflow(tags);
    return matches ? conn_entry_read(&home->entries[raw_ctz(matches) / 8]) : 0;
}

/* Returns true if a look at one bucket shows that no key in 'zone', which may
 * be null, has 'hash'. */
static inline ALWAYS_INLINE bool
conn_zone_surely_lacks(const struct conn_zone *zone, uint64_t hash)
{
    bool absent = true;

    if (zone) {
        conn_bucket_guess(conn_zone_home(zone, hash), hash, &absent);
    }
    return absent;
}

/* Returns the slot at 'place' in the segment for 'hash', of which only the
 * high half matters. */
static inline ALWAYS_INLINE const ATOMIC(uintptr_t) *
conn_zone_place(const struct conn_zone *zone, uint64_t hash, uint16_t place)
{
    return ALIGNED_CAST(const void *,
                        (const char *) conn_zone_segment(zone, hash) + place);
}

#endif /* conntrack/table.h */
