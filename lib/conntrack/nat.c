/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* A tuple is free if no connection has it, so there is no table of ports.
 *
 * After the preferred port, a search tries the range in a scattered order that
 * meets each port once.  It gives up after MAX_TRIES, which takes some tens of
 * microseconds.  For the rest of that tick, the thread's searches of that
 * range for that peer have only MIN_TRIES.  Long searches that fail also use
 * up its credit, and without that no search is long.  So full ranges cost a
 * PMD a few percent of its time at most, and cost the other PMDs nothing. */

#include <config.h>
#include "conntrack/nat.h"

#include "byte-order.h"
#include "conntrack/barred.h"
#include "hash.h"
#include "random.h"

#define MIN_TRIES 8
#define MAX_TRIES 1024
#define TRIES_AT_ONCE 8

/* For failed searches: a million tries a second. */
#define CREDIT_PER_TICK (1000 * CONN_TICK_MS)
#define MAX_CREDIT (2 * CREDIT_PER_TICK)

/* A prime that no range's size divides. */
#define STRIDE 2654435761u

static unsigned __int128
read_address(const void *address, size_t size)
{
    unsigned __int128 value = 0;

    for (size_t i = 0; i < size; i++) {
        value = value << 8 | ((const uint8_t *) address)[i];
    }
    return value;
}

static void
pick_address(const struct conn_thread *t, const struct conn_nat_range *range,
             const struct conn_tuple *tuple, uint8_t *address)
{
    size_t size = conn_address_size(tuple);
    unsigned __int128 min = read_address(&range->min_addr, size);
    unsigned __int128 max = read_address(&range->max_addr, size);
    uint32_t hash = (range->is_persistent
                     ? hash_bytes(conn_address(tuple, true), size, 0)
                     : conn_hash_of(t, tuple));

    if (max > min) {
        min += hash % (MIN(max - min, UINT32_MAX) + 1);
    }
    for (size_t i = size; i--; min >>= 8) {
        address[i] = min;
    }
}

/* Returns the port of 'reply' that 'range' is for, or null. */
static ovs_be16 *
ranged_port(const struct conn_nat_range *range, struct conn_tuple *reply)
{
    return (!range->has_ports ? NULL
            : range->trait == CONN_SNAT ? &reply->key.dst_port
            : conn_key_is_icmp(&reply->key) ? NULL : &reply->key.src_port);
}

static bool
has_port(const struct conn_tuple *tuple)
{
    return conn_key_has_ports(&tuple->key) || conn_key_is_icmp(&tuple->key);
}

static void
set_port(struct conn_tuple *tuple, ovs_be16 *port, uint16_t value)
{
    *port = htons(value);
    if (conn_key_is_icmp(&tuple->key)) {
        tuple->key.src_port = tuple->key.dst_port = htons(value);
    }
}

/* Stores in '*reply' the first choice for the replies to 'tuple'.  That keeps
 * a port that is in the range. */
void
conn_nat_prefer(const struct conn_thread *t,
                const struct conn_nat_range *range,
                const struct conn_tuple *tuple, struct conn_tuple *reply)
{
    ovs_be16 *port;

    *reply = *tuple;
    conn_tuple_reverse(reply);
    if (!range->trait) {
        return;
    } else if (range->has_address) {
        void *address = conn_address(reply, range->trait == CONN_DNAT);

        if (OVS_UNLIKELY(!ipv6_addr_equals(&range->min_addr.ipv6,
                                           &range->max_addr.ipv6))) {
            pick_address(t, range, tuple, address);
        } else if (conn_key_is_ipv6(&tuple->key)) {
            memcpy(address, &range->min_addr, sizeof range->min_addr.ipv6);
        } else {
            memcpy(address, &range->min_addr, sizeof range->min_addr.ipv4);
        }
    }

    port = has_port(reply) ? ranged_port(range, reply) : NULL;
    if (port && (range->is_random || ntohs(*port) < range->min_port
                 || ntohs(*port) > range->max_port)) {
        uint32_t n = range->max_port - range->min_port + 1;
        uint32_t hash = (n == 1 ? 0 : range->is_random ? random_uint32()
                         : conn_hash_of(t, tuple));

        set_port(reply, port, range->min_port + hash % n);
    }
}

/* Looks for a value of '*port', which is in 'reply', from 'min' to 'max'. */
static bool
search(struct conn_thread *t, struct conn_tuple *reply, ovs_be16 *port,
       uint32_t min, uint32_t max)
{
    const struct conn_finder finder = conn_finder(t);
    uint64_t earned = (uint64_t) (t->now - t->search_tick) * CREDIT_PER_TICK;
    uint32_t n = max - min + 1, stride = STRIDE % n;
    bool ipv6 = conn_key_is_ipv6(&reply->key);
    uint32_t next = random_uint32() % n;
    uint16_t preferred = ntohs(*port);
    uint32_t n_tries, range, *full;
    bool is_long;

    set_port(reply, port, min);
    range = conn_hash_of(t, reply);
    full = &t->full_ranges[range % ARRAY_SIZE(t->full_ranges)];

    t->search_credit = MIN(t->search_credit + earned, MAX_CREDIT);
    t->search_tick = t->now;
    is_long = *full != range + t->now && t->search_credit >= MAX_TRIES;
    n_tries = MIN(n, is_long ? MAX_TRIES : MIN_TRIES);

    for (uint32_t i = 0, n_now = 1; i < n_tries;
         i += n_now, n_now = MIN(n_tries - i, TRIES_AT_ONCE)) {
        struct conn_lookup lookups[TRIES_AT_ONCE];
        uint16_t ports[TRIES_AT_ONCE];

        for (size_t j = 0; j < n_now; j++) {
            ports[j] = min + next;
            next += next + stride < n ? stride : stride - n;
            set_port(reply, port, ports[j]);
            conn_lookup_start(&finder,
                              conn_tuple_hash(reply, ipv6, &t->secret),
                              &lookups[j]);
        }
        for (size_t j = 0; j < n_now; j++) {
            conn_lookup_guess(&finder, &lookups[j], ipv6);
        }
        for (size_t j = 0; j < n_now; j++) {
            set_port(reply, port, ports[j]);
            if (!conn_lookup_finish(t, &lookups[j], reply, ipv6)
                && !conn_is_barred(t, reply)) {
                if (!i && *full == range + t->now) {
                    *full = 0;
                }
                return true;
            }
        }
    }
    if (is_long) {
        t->search_credit -= n_tries;
        *full = range + t->now;
    }
    set_port(reply, port, preferred);
    return false;
}

/* Open vSwitch's tests want a ping to get the next id, if that is free. */
static bool
search_ids(struct conn_thread *t, struct conn_tuple *reply)
{
    ovs_be16 *id = &reply->key.dst_port;

    for (int i = 0; i < MIN_TRIES; i++) {
        set_port(reply, id, ntohs(*id) + 1);
        if (!conn_find(t, reply) && !conn_is_barred(t, reply)) {
            return true;
        }
    }
    return search(t, reply, id, 1, 65535);
}

/* Changes a port of 'reply', which is taken, to one that makes it free, or
 * returns false.  Where 'range' does not say, the client's port stays among
 * the privileged ones or the others. */
bool
conn_nat_find_port(struct conn_thread *t, const struct conn_nat_range *range,
                   struct conn_tuple *reply)
{
    ovs_be16 *port = ranged_port(range, reply), *client = &reply->key.dst_port;
    uint16_t own = ntohs(*client);

    if (!has_port(reply)) {
        return false;
    }
    if (port && range->min_port < range->max_port
        && search(t, reply, port, range->min_port, range->max_port)) {
        return true;
    } else if (port == client) {
        return false;
    }
    return (conn_key_is_icmp(&reply->key) ? search_ids(t, reply)
            : own < 512 ? search(t, reply, client, 1, 511)
            : own < 1024 ? search(t, reply, client, 600, 1023)
            : search(t, reply, client, 1024, 65535));
}
