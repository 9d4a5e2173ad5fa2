/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/table.h"

#include "conntrack/hosts.h"

/* A connection's tuples, and its places in the index. */
struct places {
    struct conn_tuple tuples[2];
    struct conn_hash hashes[2];
    uint32_t entries[2];        /* As the index has them. */
    size_t n;                   /* 1 if the two are the same. */
    bool ipv6;
};

static inline ALWAYS_INLINE void
get_places(const struct conn_thread *t, uint32_t id, struct places *p)
{
    p->ipv6 = conn_key_is_ipv6(&t->all[id].sides->key);
    for (int i = 0; i < 2; i++) {
        conn_get_tuple(t->all, conn_entry(id, i), p->ipv6, &p->tuples[i]);
        p->hashes[i] = conn_tuple_hash(&p->tuples[i], p->ipv6, &t->secret);
        p->entries[i] = conn_entry(id, i) ^ p->hashes[i].order;
    }
    p->n = 1 + (p->hashes[0].value != p->hashes[1].value
                || p->entries[0] != p->entries[1]);
}

/* Returns the entry of the side whose packets have 'tuple', or 0. */
uint32_t
conn_find(const struct conn_thread *t, const struct conn_tuple *tuple)
{
    bool ipv6 = conn_key_is_ipv6(&tuple->key);
    struct conn_hash hash = conn_tuple_hash(tuple, ipv6, &t->secret);
    struct conn_index_cursor c = conn_index_search(&t->ct->index, hash.value);
    uint32_t entry;

    while ((entry = conn_index_next(&c))) {
        if (conn_is_for(t, entry ^ hash.order, tuple, ipv6)) {
            return entry ^ hash.order;
        }
    }
    return 0;
}

/* Fetches the 'records' of the slab that 't' has taken.  No others will do,
 * since the next slab is likely to be another PMD's. */
static inline ALWAYS_INLINE void
prefetch_records(const struct conn_thread *t, uint64_t records)
{
    for (records &= t->allocator.free; records;
         records = zero_rightmost_1bit(records)) {
        struct conn *conn = &t->all[t->allocator.first_id + raw_ctz(records)];

        OVS_PREFETCH_WRITE(conn);
        OVS_PREFETCH_WRITE(&conn->sides[1]);
    }
}

/* Returns the id of a record that is CONN_UNUSED, or 0. */
static inline ALWAYS_INLINE uint32_t
allocate(struct conn_thread *t)
{
    enum { PREFETCH_AHEAD = 8 };
    struct conn_allocator *a = &t->allocator;
    uint32_t id;

    if (OVS_UNLIKELY(!a->free)) {
        while (!conn_pool_take(&t->ct->pool, a)) {
            if (!conn_pool_grow(&t->ct->pool)) {
                return 0;
            }
            spillway_counter_add(&t->counters.stalls, 1);
        }
        prefetch_records(t, (rightmost_1bit(a->free) << PREFETCH_AHEAD) - 1);
    }
    id = a->first_id + raw_ctz(a->free);
    prefetch_records(t, rightmost_1bit(a->free) << PREFETCH_AHEAD);
    a->free = zero_rightmost_1bit(a->free);
    return id;
}

/* Gives connection 'id' a second record if it has none, or returns false. */
bool
conn_add_extra(struct conn_thread *t, uint32_t id)
{
    struct conn_extra *extra;
    uint32_t extra_id;

    if (read_acquire(&t->all[id].extra)) {
        return true;
    } else if (!(extra_id = allocate(t))) {
        return false;
    }

    extra = (struct conn_extra *) &t->all[extra_id];
    atomic_init(&extra->label[0], 0);
    atomic_init(&extra->label[1], 0);
    extra->helper = NULL;
    if (!compare_and_swap(&t->all[id].extra, 0, extra_id)) {
        conn_pool_free(&t->ct->pool, extra_id);
    }
    return true;
}

/* Returns the id of a new connection, or 0 if there is no memory.  The caller
 * must give it its protocol's state, and publish or discard it. */
uint32_t
conn_create(struct conn_thread *t, const struct conn_tuple tuples[2],
            uint8_t traits, uint16_t timeouts)
{
    uint32_t id = allocate(t);
    struct conn *conn = &t->all[id];

    if (OVS_UNLIKELY(!id)) {
        return 0;
    }

    memset(conn->first_side, 0, sizeof conn->first_side);
    memset(&conn->sides[1], 0, sizeof conn->sides[1]);
    atomic_init(&conn->mark, 0);
    atomic_init(&conn->timeouts, timeouts);
    conn->traits = traits;
    for (int i = 0; i < 2; i++) {
        conn->sides[i].key.v = tuples[i].key.v;
        atomic_init(&conn->sides[i].used, t->now);
    }

    if (conn_key_is_ipv6(&tuples->key)) {
        if (!conn_add_extra(t, id)) {
            conn_pool_free(&t->ct->pool, id);
            return 0;
        }
        conn_extra(t->all, conn)->a6[0] = tuples[0].a6;
        conn_extra(t->all, conn)->a6[1] = tuples[1].a6;
    }
    return id;
}

/* For a connection that is yet to be published.  Returns null if there is no
 * memory. */
struct conn_helper *
conn_add_helper(struct conn_thread *t, uint32_t id, enum conn_helper_type type)
{
    struct conn *conn = &t->all[id];
    uint8_t proto = type == CONN_HELPER_FTP ? IPPROTO_TCP : IPPROTO_UDP;
    struct conn_helper *helper;

    if (!conn_add_extra(t, id)) {
        return NULL;
    }
    conn_extra(t->all, conn)->helper = helper = xzalloc(sizeof *helper);
    helper->type = type;
    ovs_mutex_init(&helper->mutex);
    if (type && proto == conn->sides->key.proto
        && !(conn->traits & CONN_RELATED)) {
        conn->traits |= CONN_HELPED;
    }
    return helper;
}

/* Gives the 'mask' bits of a label 'value'.  Returns false if there is no
 * memory. */
bool
conn_set_label(struct conn_thread *t, uint32_t id, ovs_u128 value,
               ovs_u128 mask)
{
    const uint64_t values[2] = { value.u64.lo, value.u64.hi };
    const uint64_t masks[2] = { mask.u64.lo, mask.u64.hi };
    struct conn_extra *extra;

    if (!ovs_u128_is_zero(value) && !conn_add_extra(t, id)) {
        return false;
    }
    extra = conn_extra(t->all, &t->all[id]);
    for (int i = 0; extra && i < 2; i++) {
        uint64_t old, new;

        do {
            old = read_relaxed(&extra->label[i]);
            new = (old & ~masks[i]) | values[i];
        } while (new != old && !compare_and_swap(&extra->label[i], old, new));
    }
    return true;
}

static void
sweep_now(const struct conn_thread *t, uint32_t id)
{
    conn_slab_sweep_by(conn_pool_slab(&t->ct->pool, id), t->now);
}

/* Ends a connection, unless another thread has.  Returns true in the first
 * case.  The sweep takes it out of the index, if the caller does not. */
bool
conn_end(struct conn_thread *t, uint32_t id)
{
    struct conn *conn = &t->all[id];

    if (!compare_and_swap(&conn->status, conn_live_status(conn), CONN_DEAD)) {
        return false;
    }
    conn_limits_add(&t->ct->limits, conn->sides->key.zone, -1);
    conn_event_post(t, CONN_EVENT_END, id);
    sweep_now(t, id);
    return true;
}

void
conn_unindex(struct conn_thread *t, uint32_t id)
{
    struct places p;

    get_places(t, id, &p);
    for (size_t i = 0; i < p.n; i++) {
        conn_index_remove(&t->ct->index, p.hashes[i].value, p.entries[i]);
    }
}

/* Ends a connection whose tuples may soon be used again.  Dead entries with
 * one hash would crowd the index until the sweep. */
void
conn_remove(struct conn_thread *t, uint32_t id)
{
    conn_end(t, id);
    conn_unindex(t, id);
}

/* Ends a connection that has not been published. */
void
conn_discard(struct conn_thread *t, uint32_t id)
{
    atomic_store(&t->all[id].status, CONN_DEAD);
    sweep_now(t, id);
}

/* Returns true if the connection of 'entry' can never again be found. */
static bool
defeat(struct conn_thread *t, uint32_t entry)
{
    struct conn *rival = conn_at(t->all, entry);

    if (compare_and_swap(&rival->status, CONN_PENDING, CONN_LOST)
        || !conn_is_live(rival)) {
        return true;
    } else if (conn_is_current(t, entry)) {
        return false;
    }
    conn_remove(t, conn_entry_id(entry));
    return true;
}

static inline ALWAYS_INLINE bool
defeat_rivals(struct conn_thread *t, uint32_t id, const struct places *p)
{
    for (size_t i = 0; i < p->n; i++) {
        struct conn_index_cursor c = conn_index_search(&t->ct->index,
                                                       p->hashes[i].value);
        uint32_t found;

        while ((found = conn_index_next(&c))) {
            for (int j = 0; conn_entry_id(found) != id && j < 2; j++) {
                uint32_t entry = found ^ p->hashes[j].order;

                if (conn_has_tuple(t->all, conn_side_at(t->all, entry),
                                   &p->tuples[j], p->ipv6)
                    && !defeat(t, entry)) {
                    return false;
                }
            }
        }
    }
    return true;
}

/* Puts a connection in the table.  Discards it and returns false if another
 * has or has just had one of its tuples, or there is no memory.  The caller
 * counts it against the limits. */
bool
conn_publish(struct conn_thread *t, uint32_t id)
{
    struct conn_slab *slab = conn_pool_slab(&t->ct->pool, id);
    struct conn *conn = &t->all[id];
    uint32_t zone_bit = conn_zone_bit(conn->sides->key.zone);
    bool ok = true, stalled = false;
    struct places p;

    if (OVS_UNLIKELY(!(read_relaxed(&slab->zones) & zone_bit))) {
        fetch_and(or, &slab->zones, zone_bit);
    }
    conn_slab_sweep_by(slab, t->now + conn_ticks_left(t, conn) + 1);

    get_places(t, id, &p);
    atomic_store_relaxed(&conn->status, CONN_PENDING);
    for (size_t i = 0; ok && i < p.n; i++) {
        ok = conn_index_insert(&t->ct->index, p.hashes[i].value, p.entries[i],
                               &stalled);
    }
    if (OVS_UNLIKELY(stalled)) {
        spillway_counter_add(&t->counters.stalls, 1);
    }

    atomic_thread_fence(memory_order_seq_cst);
    if (OVS_UNLIKELY(!ok || !defeat_rivals(t, id, &p)
                     || !compare_and_swap(&conn->status, CONN_PENDING,
                                          conn_live_status(conn)))) {
        conn_unindex(t, id);
        conn_discard(t, id);
        return false;
    }
    spillway_counter_add(&t->counters.n_translated,
                         (conn->traits & (CONN_SNAT | CONN_DNAT)) != 0);
    conn_event_post(t, CONN_EVENT_OPEN, id);
    return true;
}

/* Gives connection 'id' the state, marks and time left in 'info', which has
 * its tuples, traits and helper, and at most its full timeout.  It then counts
 * as restored.  Returns false if there is no memory.
 *
 * A packet that comes meanwhile is like one on a second thread. */
bool
conn_overwrite(struct conn_thread *t, uint32_t id,
               const struct conn_info *info)
{
    struct conn *conn = &t->all[id];
    struct conn_helper *helper = conn_helper(t->all, conn);
    int64_t spent;

    if (!conn_set_label(t, id, info->label, OVS_U128_MAX)) {
        return false;
    }
    atomic_store_relaxed(&conn->mark, info->mark);
    conn_protocol_of(&conn->sides->key)->restore(conn, &info->progress);
    spent = conn_timeout(t, conn) - info->ms_left / CONN_TICK_MS;
    for (int i = 0; i < 2; i++) {
        atomic_store_relaxed(&conn->sides[i].used, t->now - MAX(spent, 0));
    }

    if (helper) {
        ovs_mutex_lock(&helper->mutex);
        for (int i = 0; i < 2; i++) {
            helper->skews[i].before = helper->skews[i].after = info->skews[i];
        }
        ovs_mutex_unlock(&helper->mutex);
    }
    return true;
}

/* Publishes a connection like 'info', and stores its id in '*id'.  The caller
 * counts it against the limits. */
enum conn_restoral
conn_publish_copy(struct conn_thread *t, const struct conn_info *info,
                  uint32_t *id)
{
    bool needs_helper = info->helper || info->traits & CONN_RELATED;
    struct conn_helper *helper = NULL;

    *id = conn_create(t, info->tuples, info->traits & ~CONN_HELPED,
                      info->timeouts);
    if (!*id) {
        return CONN_NO_ROOM;
    } else if ((needs_helper
                && !(helper = conn_add_helper(t, *id, info->helper)))
               || !conn_overwrite(t, *id, info)) {
        conn_discard(t, *id);
        return CONN_NO_ROOM;
    }

    if (helper) {
        helper->parent = info->parent;
    }
    for (int i = 0; i < 2; i++) {
        struct conn_side *side = conn_side_at(t->all, conn_entry(*id, i));

        atomic_init(&side->n_packets, info->n_packets[i]);
        atomic_init(&side->n_bytes, info->n_bytes[i]);
    }
    if (t->host_limit) {
        conn_host_count(t, *id);
    }
    return conn_publish(t, *id) ? CONN_RESTORED : CONN_DUPLICATE;
}

/* Adds a connection like 'info', whatever the limit of its zone. */
enum conn_restoral
conn_restore(struct conn_thread *t, const struct conn_info *info)
{
    struct conn_limits *limits = &t->ct->limits;
    enum conn_restoral result;
    uint32_t id;

    result = (conn_limits_table_is_full(limits) ? CONN_NO_ROOM
              : conn_publish_copy(t, info, &id));
    if (result == CONN_RESTORED) {
        conn_limits_add(limits, info->tuples->key.zone, 1);
    }
    return result;
}

/* Returns the first live connection after 'id', which may be 0, or else 0.  It
 * may have expired.  If 'zone' is nonnull, only that one counts.  A walk meets
 * once each connection that lasts throughout it, and may quiesce. */
uint32_t
conn_next(const struct conn_thread *t, const uint16_t *zone, uint32_t id)
{
    const struct conn_pool *pool = &t->ct->pool;
    uint32_t zones = zone ? conn_zone_bit(*zone) : UINT32_MAX;

    for (id++; (id = conn_pool_next_slab(pool, id));) {
        const struct conn_slab *slab = conn_pool_slab(pool, id);
        uint32_t end = ROUND_UP(id + 1, CONN_SLAB_RECORDS);

        if (read_relaxed(&slab->zones) & zones
            && read_relaxed(&slab->free) != UINT64_MAX) {
            for (; id < end; id++) {
                if (conn_is_live(&t->all[id])
                    && (!zone || t->all[id].sides->key.zone == *zone)) {
                    return id;
                }
            }
        }
        id = end;
    }
    return 0;
}
