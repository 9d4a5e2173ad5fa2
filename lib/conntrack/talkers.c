/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/talkers.h"

#include "conntrack/table.h"

const char *const talkers_orders[TALKERS_N_ORDERS] = {
    [TALKERS_BYTES] = "bytes",
    [TALKERS_PACKETS] = "packets",
    [TALKERS_ENTRIES] = "entries",
};

struct host {
    uint64_t address[2];        /* IPv4 is in the first. */
    uint64_t n_bytes[2], n_packets[2];          /* In each twin. */
    uint32_t n_entries, n_unanswered;
    uint16_t zone;
    uint8_t kind;
};

struct census {
    const struct conn_thread *t;
    const uint16_t *firsts;
    enum talkers_order order;
    size_t max;

    struct host *hosts;
    size_t n_hosts, allocated;
    uint32_t *slots;            /* 1 more than a place in 'hosts', or 0. */
    size_t mask;
};

/* Hosts. */

static uint32_t *
find_slot(const struct census *c, const struct host *key)
{
    const uint64_t *s = c->t->secret.words;
    size_t i = conn_hash_mix(conn_hash_mix(key->address[0] ^ s[0],
                                           key->address[1] ^ s[1]) ^ key->zone,
                             s[2]);

    for (;; i++) {
        uint32_t *slot = &c->slots[i & c->mask];
        const struct host *host = *slot ? c->hosts + *slot - 1 : NULL;

        if (!host || (!memcmp(host->address, key->address, sizeof key->address)
                      && host->zone == key->zone && host->kind == key->kind)) {
            return slot;
        }
    }
}

static void
grow(struct census *c)
{
    c->allocated = MAX(4 * c->allocated, 1024);
    c->hosts = xrealloc(c->hosts, c->allocated * sizeof *c->hosts);
    free(c->slots);
    c->slots = xcalloc(2 * c->allocated, sizeof *c->slots);
    c->mask = 2 * c->allocated - 1;
    for (size_t i = 0; i < c->n_hosts; i++) {
        *find_slot(c, &c->hosts[i]) = i + 1;
    }
}

static void
add_to_host(struct census *c, const struct talker *conn)
{
    const struct conn_tuple *tuple = conn->tuples;
    struct host key = {
        .zone = c->firsts[tuple->key.zone],
        .kind = tuple->key.kind & CONN_KIND_IPV6,
    };
    bool twin = key.zone != tuple->key.zone;
    struct host *host;
    uint32_t *slot;

    if (c->n_hosts == c->allocated) {
        grow(c);
    }
    memcpy(key.address, conn_address(tuple, true), conn_address_size(tuple));
    slot = find_slot(c, &key);
    if (!*slot) {
        c->hosts[c->n_hosts++] = key;
        *slot = c->n_hosts;
    }

    host = c->hosts + *slot - 1;
    host->n_bytes[twin] += conn->totals[TALKERS_BYTES];
    host->n_packets[twin] += conn->totals[TALKERS_PACKETS];
    host->n_entries++;
    host->n_unanswered += conn->n_unanswered;
}

static void
describe_host(const struct host *host, struct talker *talker)
{
    struct conn_tuple *tuple = talker->tuples;

    tuple->key = (union conn_key) { .zone = host->zone, .kind = host->kind };
    memcpy(conn_address(tuple, true), host->address, conn_address_size(tuple));
    talker->totals[TALKERS_BYTES] = MAX(host->n_bytes[0], host->n_bytes[1]);
    talker->totals[TALKERS_PACKETS] = MAX(host->n_packets[0],
                                          host->n_packets[1]);
    talker->totals[TALKERS_ENTRIES] = host->n_entries;
    talker->n_unanswered = host->n_unanswered;
}

/* The lists. */

static bool
qualifies(const struct talkers_list *list, size_t max,
          enum talkers_order order, const struct talker *talker)
{
    return (list->n < max
            || talker->totals[order] > list->at[max - 1].totals[order]);
}

/* Puts 'talker' in its place, and takes out the one at 'i'. */
static void
replace(struct talkers_list *list, size_t i, enum talkers_order order,
        const struct talker *talker)
{
    for (; i && list->at[i - 1].totals[order] < talker->totals[order]; i--) {
        list->at[i] = list->at[i - 1];
    }
    list->at[i] = *talker;
}

static void
insert(struct talkers_list *list, size_t max, enum talkers_order order,
       const struct talker *talker)
{
    list->n += list->n < max;
    replace(list, list->n - 1, order, talker);
}

/* DNAT comes first, so the twins' entries may differ in their destinations. */
static bool
are_twins(const struct census *c, const struct talker *a,
          const struct talker *b)
{
    const struct conn_tuple *x = a->tuples, *y = b->tuples;
    size_t size = conn_address_size(x);

    if (x->key.src_port != y->key.src_port || x->key.zone == y->key.zone
        || c->firsts[x->key.zone] != c->firsts[y->key.zone]
        || x->key.proto != y->key.proto || x->key.kind != y->key.kind
        || memcmp(conn_address(x, true), conn_address(y, true), size) != 0) {
        return false;
    }
    for (int i = 0; i < 2; i++) {
        const struct conn_tuple *reply = &(i ? a : b)->tuples[1];
        const struct conn_tuple *other = i ? y : x;

        if (reply->key.src_port == other->key.dst_port
            && !memcmp(conn_address(reply, true), conn_address(other, false),
                       size)) {
            return true;
        }
    }
    return false;
}

/* Lists a connection once, with its NAT if it has any. */
static void
add_connection(const struct census *c, struct talkers_list *list,
               const struct talker *conn)
{
    enum talkers_order order = (c->order == TALKERS_ENTRIES ? TALKERS_BYTES
                                                            : c->order);

    /* A twin of the last one in the list has its totals, and may add NAT. */
    if (list->n == c->max && (conn->totals[order] + conn->has_nat
                              <= list->at[c->max - 1].totals[order])) {
        return;
    }
    for (size_t i = list->n; i--;) {
        if (are_twins(c, &list->at[i], conn)) {
            struct talker both = conn->has_nat ? *conn : list->at[i];

            for (size_t j = 0; j < TALKERS_N_ORDERS; j++) {
                both.totals[j] = MAX(conn->totals[j], list->at[i].totals[j]);
            }
            replace(list, i, order, &both);
            return;
        }
    }
    if (qualifies(list, c->max, order, conn)) {
        insert(list, c->max, order, conn);
    }
}

static void
describe_connection(const struct conn_thread *t, uint32_t id,
                    struct talker *talker)
{
    const struct conn *conn = &t->all[id];

    memset(talker->totals, 0, sizeof talker->totals);
    for (int i = 0; i < 2; i++) {
        const struct conn_side *side = &conn->sides[i];

        conn_side_get_tuple(t->all, side, conn_key_is_ipv6(&side->key),
                            &talker->tuples[i]);
        talker->totals[TALKERS_BYTES] += read_relaxed(&side->n_bytes);
        talker->totals[TALKERS_PACKETS] += read_relaxed(&side->n_packets);
    }
    talker->has_nat = conn->traits & CONN_REWRITES;
    talker->n_unanswered = !conn_is_answered(conn);
}

/* Lists at most 'max' of each, which must not be 0. */
void
talkers_count(const struct conn_thread *t, const uint16_t firsts[],
              enum talkers_order order, size_t max, struct talkers *result)
{
    struct census c = { .t = t, .firsts = firsts, .order = order, .max = max };
    struct talker talker = { .has_nat = false };

    *result = (struct talkers) {
        .hosts.at = xcalloc(max, sizeof talker),
        .connections.at = xcalloc(max, sizeof talker),
    };
    for (uint32_t id = 0; (id = conn_next(t, NULL, id));) {
        describe_connection(t, id, &talker);
        add_to_host(&c, &talker);
        add_connection(&c, &result->connections, &talker);
        result->n_entries++;
    }

    talker.has_nat = false;
    for (size_t i = 0; i < c.n_hosts; i++) {
        describe_host(&c.hosts[i], &talker);
        if (qualifies(&result->hosts, max, order, &talker)) {
            insert(&result->hosts, max, order, &talker);
        }
    }
    result->n_hosts = c.n_hosts;
    free(c.hosts);
    free(c.slots);
}

void
talkers_destroy(struct talkers *talkers)
{
    free(talkers->hosts.at);
    free(talkers->connections.at);
}
