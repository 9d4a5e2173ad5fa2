/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* What conntrack asks of the connection table. */

#include <config.h>

#include "conntrack/open.h"
#include "conntrack/table.h"
#include "ovs-thread.h"

static uint32_t limit = SPILLWAY_DEFAULT_CONN_LIMIT;

uint32_t
spillway_conn_limit(void)
{
    return limit;
}

/* 'ct' may be null.  What dpctl/ct-set-maxconns has set stands until 'n'
 * changes. */
void
spillway_conn_set_limit(struct conntrack *ct, uint32_t n)
{
    if (ct && n != limit) {
        conntrack_set_maxconns(ct, n);
    }
    limit = n;
}

void
spillway_conn_insert(struct conntrack *ct, struct conn *conn)
    OVS_REQUIRES(ct->ct_lock)
{
    conn_note_writer(conn, ovsthread_id_self());
    spillway_counter_add(&ct->table->n_translated, conn->nat_action != 0);
    conn_table_insert(ct->table, conn);
}

void
spillway_conn_remove(struct conntrack *ct, struct conn *conn)
    OVS_REQUIRES(ct->ct_lock)
{
    conn_table_remove(ct->table, conn);
}

/* Returns true if a connection has 'key'.  Stores that connection or null in
 * '*conn' and, if there is one, the key's direction in '*reply'.  Either
 * pointer may be null. */
bool
spillway_conn_lookup(struct conntrack *ct, const struct conn_key *key,
                     long long int now, struct conn **conn, bool *reply)
{
    uint64_t hash = conn_table_hash(ct->table, key);
    uintptr_t entry = conn_table_find(ct->table, key, hash, now);

    if (conn) {
        *conn = conn_entry_conn(entry);
    }
    if (entry && reply) {
        *reply = conn_entry_is_reply(entry);
    }
    return entry != 0;
}

/* Returns the next connection of 'dump', or null at its end. */
struct conn *
spillway_conn_dump(struct conntrack_dump *dump, long long int now)
{
    struct conn *conn;

    do {
        conn = conn_table_next(dump->ct->table,
                               dump->filter_zone ? &dump->zone : NULL,
                               &dump->spillway);
    } while (conn && now >= spillway_conn_expiration(conn));
    return conn;
}

/* Passes to 'clean' each connection in '*zone', or if that is null in any. */
void
spillway_conn_flush(struct conntrack *ct, const uint16_t *zone,
                    void (*clean)(struct conntrack *, struct conn *))
{
    struct spillway_conn_cursor cursor = { .zone = 0 };
    struct conn *conn;

    while ((conn = conn_table_next(ct->table, zone, &cursor))) {
        clean(ct, conn);
    }
}
