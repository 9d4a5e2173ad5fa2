/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The connection table, against a plain list of its connections. */

#include <config.h>
#include "test-spillway.h"

#include "check.h"
#include "conntrack/table.h"

#define N_CONNS 12000           /* Enough for several splits in each zone. */
#define N_ZONES 2
#define NOW 1000

struct model {
    struct conn_table *table;
    struct conn *conns[N_CONNS];    /* Null where there is none. */
    size_t births[N_CONNS];
    size_t n_births;
};

static struct conn_key *
key_of(struct conn *conn, bool reply)
{
    return CONST_CAST(struct conn_key *, spillway_conn_key(conn, reply));
}

/* Draws from so few keys that many connections share one. */
static void
random_key(struct conn_key *key, uint16_t zone)
{
    memset(key, 0, sizeof *key);
    key->src.addr.ipv4 = htonl(random_range(100));
    key->src.port = htons(random_range(100));
    key->dl_type = htons(one_in(2) ? ETH_TYPE_IP : ETH_TYPE_IPV6);
    key->nw_proto = one_in(2) ? IPPROTO_TCP : IPPROTO_UDP;
    key->zone = zone;
}

static void
add(struct model *m, size_t i)
{
    struct conn *conn = spillway_conn_alloc(sizeof *conn);

    CHECK(is_all_zeros(conn, SPILLWAY_CONN_SIZE));
    random_key(key_of(conn, false), random_range(N_ZONES));
    random_key(key_of(conn, true), key_of(conn, false)->zone);
    if (one_in(50)) {
        *key_of(conn, true) = *key_of(conn, false);
    }
    atomic_init(&conn->expiration, one_in(5) ? NOW : NOW + 1);
    conn->mark = i;
    conn_table_insert(m->table, conn);
    m->conns[i] = conn;
    m->births[i] = ++m->n_births;
}

static void
drop(struct model *m, size_t i)
{
    conn_table_remove(m->table, m->conns[i]);
    spillway_conn_free(m->conns[i]);
    m->conns[i] = NULL;
}

static void
check_find(const struct model *m, const struct conn_key *key)
{
    uint64_t hash = conn_table_hash(m->table, key);
    uintptr_t expected = 0;
    size_t newest = 0;
    bool any = false;

    for (size_t i = 0; i < N_CONNS; i++) {
        for (int reply = 0; m->conns[i] && reply < 2; reply++) {
            const struct conn_key *other = key_of(m->conns[i], reply);

            if (other->zone == key->zone && conn_keys_equal(other, key)) {
                any = true;
                if (m->births[i] > newest
                    && spillway_conn_expiration(m->conns[i]) > NOW) {
                    expected = (uintptr_t) m->conns[i] + reply;
                    newest = m->births[i];
                }
            }
        }
    }
    CHECK_EQ(conn_table_find(m->table, key, hash, NOW), expected);
    CHECK(!any || !conn_zone_surely_lacks(conn_table_zone(m->table, key->zone),
                                          hash));
}

/* A dump meets each old connection once, however the table grows meanwhile. */
static void
check_dump(struct model *m, const uint16_t *zone)
{
    struct spillway_conn_cursor cursor = { .zone = 0 };
    uint8_t n_seen[N_CONNS] = { 0 };
    size_t last_birth = m->n_births;
    struct conn *conn;

    while ((conn = conn_table_next(m->table, zone, &cursor))) {
        size_t i = random_range(N_CONNS);

        CHECK(conn == m->conns[conn->mark]);
        n_seen[conn->mark]++;
        if (!m->conns[i]) {
            add(m, i);
        }
    }
    for (size_t i = 0; i < N_CONNS; i++) {
        if (m->conns[i] && m->births[i] <= last_birth) {
            CHECK_EQ(n_seen[i],
                     !zone || key_of(m->conns[i], false)->zone == *zone);
        }
    }
}

void
test_table(void)
{
    static struct model m;

    m.table = spillway_conn_table_create();
    for (uint16_t round = 0; round < 8; round++) {
        uint16_t zone = round % N_ZONES;

        for (size_t n = 0; n < N_CONNS / 4; n++) {
            size_t i = random_range(N_CONNS);

            (m.conns[i] ? drop : add)(&m, i);
        }
        check_dump(&m, round % 4 < 2 ? NULL : &zone);
        for (size_t n = 0; n < 300; n++) {
            struct conn_key key;

            random_key(&key, zone);
            check_find(&m, &key);
        }
    }

    for (size_t i = 0; i < N_CONNS; i++) {
        if (m.conns[i]) {
            drop(&m, i);
        }
    }
    for (uint16_t zone = 0; zone < N_ZONES; zone++) {
        CHECK(!conn_table_zone(m.table, zone));
    }
    spillway_conn_table_destroy(m.table);
    ovsrcu_exit();
}
