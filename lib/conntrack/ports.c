/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The search for a free NAT port.
 *
 * It tries the ports that stock would: a run from the preferred one, and then
 * ever shorter runs from random ones.  In a range that is nearly full, that is
 * up to 248 lookups for one packet, with 'ct_lock' held and the PMD's other
 * packets waiting.  So their waits for memory overlap here. */

#include <config.h>

#include "conntrack/table.h"
#include "random.h"
#include "timeval.h"

#define FIRST_RUN 128
#define LAST_RUN 8
#define PORTS_AT_ONCE 32

struct search {
    const struct conn_table *table;
    const struct conn_key *key;
    ovs_be16 *port;             /* In 'key'. */
    uint16_t min, max;
    long long int now;
};

static uint16_t
next_port(const struct search *s, uint16_t port)
{
    return port < s->min || port >= s->max ? s->min : port + 1;
}

/* Tries 'n' ports from '*next' on, and advances that.  Returns true, with the
 * port in the key, if one is free. */
static bool
try_ports(const struct search *s, const struct conn_zone *zone, uint16_t *next,
          size_t n)
{
    struct conn_bucket *homes[PORTS_AT_ONCE];
    uint64_t hashes[PORTS_AT_ONCE];
    ovs_be16 ports[PORTS_AT_ONCE];

    for (size_t i = 0; i < n; i++, *next = next_port(s, *next)) {
        *s->port = ports[i] = htons(*next);
        hashes[i] = conn_table_hash(s->table, s->key);
        homes[i] = conn_zone_home(zone, hashes[i]);
        OVS_PREFETCH(homes[i]);
    }
    for (size_t i = 0; i < n; i++) {
        bool absent;
        uintptr_t entry = conn_bucket_guess(homes[i], hashes[i], &absent);

        if (absent) {
            break;
        } else if (entry) {
            OVS_PREFETCH(conn_entry_key(entry));
            OVS_PREFETCH(&conn_entry_key(entry)->nw_proto);
            OVS_PREFETCH(&conn_entry_conn(entry)->expiration);
        }
    }
    for (size_t i = 0; i < n; i++) {
        *s->port = ports[i];
        if (!conn_table_find(s->table, s->key, hashes[i], s->now)) {
            return true;
        }
    }
    return false;
}

/* Sets '*port', which is in 'key', so that no connection has that key, and
 * returns true.  Tries 'first', and then others from 'min' to 'max'.  If it
 * finds none, leaves 'first' there. */
bool
spillway_conn_find_port(struct conntrack *ct, const struct conn_key *key,
                        ovs_be16 *port, uint16_t first, uint16_t min,
                        uint16_t max)
    OVS_REQUIRES(ct->ct_lock)
{
    const struct conn_zone *zone = conn_table_zone(ct->table, key->zone);
    struct search s = { ct->table, key, port, min, max, 0 };
    size_t range = max - min + 1;
    uint16_t next = first;
    size_t step = 1;

    *port = htons(first);
    if (conn_zone_surely_lacks(zone, conn_table_hash(ct->table, key))) {
        return true;
    }

    s.now = time_msec();
    for (size_t run = MIN(range, FIRST_RUN); ; run /= 2) {
        for (size_t left = run, n; left; left -= n) {
            n = MIN(left, step);
            if (try_ports(&s, zone, &next, n)) {
                return true;
            }
            step = MIN(step * 4, PORTS_AT_ONCE);
        }
        if (run == range || run <= LAST_RUN) {
            break;
        }
        next = min + random_range(range);
    }
    *port = htons(first);
    return false;
}
