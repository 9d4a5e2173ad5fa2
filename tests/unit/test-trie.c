/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "test-spillway.h"

#include "check.h"
#include "fastpath/compile/trie.h"

enum { N_PREFIXES = 1500, N_HOSTS = 4 };

struct prefix {
    struct in6_addr hosts[N_HOSTS];
    int length;
};

static struct fastpath_key masks[TRIE_N_LENGTHS];
static struct prefix prefixes[N_PREFIXES];

/* Returns random bits after the first 'length' of 'address'. */
static struct in6_addr
near(const struct in6_addr *address, int length)
{
    struct in6_addr result;

    random_bytes(&result, sizeof result);
    bitwise_copy(address, sizeof result, 128 - length, &result, sizeof result,
                 128 - length, length);
    return result;
}

static bool
overlap(const struct prefix *a, const struct prefix *b)
{
    const struct in6_addr *mask = &masks[MIN(a->length, b->length)].a6.dst;
    struct in6_addr diff = ipv6_addr_bitxor(a->hosts, b->hosts);

    diff = ipv6_addr_bitand(&diff, mask);
    return ipv6_is_zero(&diff);
}

/* Makes 'p' a neighbor of one of the first 'n', and overlap none. */
static void
place(struct prefix *p, size_t n)
{
    bool taken;

    do {
        const struct prefix *other = &prefixes[random_range(n)];
        struct prefix new = { .length = 12 + random_range(one_in(9) ? 117
                                                                    : 40) };

        new.hosts[0] = near(other->hosts, random_range(new.length));
        for (size_t i = 1; i < N_HOSTS; i++) {
            new.hosts[i] = near(new.hosts, new.length);
        }
        taken = false;
        for (other = prefixes; other < &prefixes[n]; other++) {
            taken |= other != p && overlap(&new, other);
        }
        *p = new;
    } while (taken);
}

/* Looks up every host, corrects 'trie', and returns how often it had to. */
static size_t
count_mistakes(struct fastpath_trie *trie)
{
    size_t n = 0;

    for (const struct prefix *p = prefixes; p < &prefixes[N_PREFIXES]; p++) {
        for (size_t i = 0; i < N_HOSTS; i++) {
            const uint8_t *host = p->hosts[i].s6_addr;
            uint32_t entry = TRIE_N_LENGTHS + TRIE_ROOT;

            for (size_t j = 0; j < sizeof p->hosts[i]; j++) {
                entry = fastpath_trie_step(trie, entry, host[j]);
            }
            CHECK(fastpath_trie_is_leaf(entry));
            CHECK(fastpath_trie_mask(trie, host) == trie->masks[entry]);
            if (trie->masks[entry] != &masks[p->length]) {
                fastpath_trie_teach(trie, host, p->length);
                n++;
            }
        }
    }
    return n;
}

void
test_trie(void)
{
    struct fastpath_trie *trie;

    for (int i = 0; i < TRIE_N_LENGTHS; i++) {
        masks[i].a6.dst = ipv6_create_mask(i);
    }
    place(prefixes, 1);
    trie = fastpath_trie_create(&masks[prefixes->length], 1, true);
    for (size_t i = 1; i < N_PREFIXES; i++) {
        place(&prefixes[i], i);
        fastpath_trie_add(trie, &masks[prefixes[i].length], true);
    }

    for (int round = 0; round < 4; round++) {
        /* Each mistake that recurs takes its leaf a byte deeper. */
        for (int i = 0; count_mistakes(trie); i++) {
            CHECK(i < 16);
        }
        for (int i = 0; i < N_PREFIXES / 3; i++) {
            struct prefix *p = &prefixes[random_range(N_PREFIXES)];

            CHECK(fastpath_trie_remove(trie, &masks[p->length], true));
            place(p, N_PREFIXES);
            fastpath_trie_add(trie, &masks[p->length], true);
        }
    }

    /* The memory goes back once the prefixes have gone. */
    CHECK(fastpath_trie_size(trie) > 100000);
    for (size_t i = 1; i < N_PREFIXES; i++) {
        fastpath_trie_remove(trie, &masks[prefixes[i].length], true);
    }
    fastpath_trie_teach(trie, prefixes->hosts->s6_addr, prefixes->length);
    CHECK(fastpath_trie_size(trie) < 10000);
    fastpath_trie_destroy(trie);
}
