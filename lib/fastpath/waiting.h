/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_WAITING_H
#define FASTPATH_WAITING_H 1

/* Where packets wait for an upcall, so that they hold up none that hit.
 *
 * An upcall takes a PMD as long as a thousand hits.  So a packet that has no
 * megaflow is copied to here, and the later packets of its flow go behind it.
 * Between two polls, the PMD gives the stock path the flow that has waited
 * longest, if it has time to spare or upcalls have not had their share of it.
 *
 * A full room borrows against that share, so that a passing surge loses no
 * packet that stock would forward.  Beyond that, it sheds new arrivals, unless
 * their sender would have waited on stock.  Then it makes their upcalls.
 *
 * A packet that the fast path cannot parse, such as a fragment, never waits.
 * Its flow is not known, and holding back all flows between its hosts would
 * cost more than that order is worth.
 *
 * A PMD that has had no hit of late has nothing to protect, and makes its
 * upcalls at once.  All but the counters is the PMD's alone. */

#include "fastpath/key.h"
#include "openvswitch/hmap.h"
#include "ovs/counter.h"

struct dp_netdev_pmd_thread;

#define WAITING_DEFAULT_SHARE 5
#define WAITING_N_WORDS 1024

struct waiting_room {
    struct dp_netdev_pmd_thread *pmd;
    struct hmap flows;          /* Hashed by their words in 'marks'. */
    struct waiting_flow *oldest, *newest;
    size_t n_bytes;
    uint64_t secret[6];

    /* In microseconds. */
    long long int last_hit;
    long long int last_turn, next_turn;
    long long int credit;       /* In hundredths. */

    /* Of late. */
    uint64_t n_hits, n_cold;
    uint32_t repeats;           /* A bit for each flow served: did it recur? */
    bool pressed;               /* A queue had a full batch in this turn. */
    bool may_shed;              /* The packets now arriving. */
    bool overfull;              /* It has taken some that it may not shed. */

    struct spillway_gauge depth;
    struct spillway_counter n_waited;
    struct spillway_counter n_shed;

    uint64_t marks[WAITING_N_WORDS]; /* A Bloom filter of the flows. */
};

/* For the main thread. */
void waiting_set_share(unsigned int percent);

void waiting_init(struct waiting_room *, struct dp_netdev_pmd_thread *);
void waiting_uninit(struct waiting_room *);

bool waiting_is_open(const struct waiting_room *);
bool waiting_has_flow(const struct waiting_room *, uint64_t hash);
void waiting_admit(struct waiting_room *, struct dp_packet_batch *,
                   struct dp_packet *const cold[], size_t n_cold,
                   odp_port_t in_port, uint32_t depth);
int waiting_take_turn(struct waiting_room *);
void waiting_drain(struct waiting_room *);

static inline bool
waiting_is_empty(const struct waiting_room *room)
{
    return !room->oldest;
}

static inline void
waiting_note_hits(struct waiting_room *room, size_t n, long long int now)
{
    room->n_hits += n;
    room->last_hit = n ? now : room->last_hit;
}

static inline ALWAYS_INLINE uint64_t
waiting_mix(uint64_t a, uint64_t b, const uint64_t secret[2])
{
    unsigned __int128 product = a ^ secret[0];

    product *= b ^ secret[1];
    return (uint64_t) product ^ (uint64_t) (product >> 64);
}

/* Returns what tells apart the flow of 'key'. */
static inline ALWAYS_INLINE uint64_t
waiting_hash(const struct waiting_room *room, const struct fastpath_key *key,
             bool ipv6)
{
    const uint64_t *a6 = key->a6.u64;
    uint64_t hash = (uint64_t) key->f.nw_proto << 32;

    hash += ipv6 ? 0 : (OVS_FORCE uint32_t) key->f.nw_src;
    hash = waiting_mix(hash, key->f.u64[3], &room->secret[0]);
    if (ipv6) {
        hash ^= (waiting_mix(a6[0], a6[1], &room->secret[2])
                 ^ waiting_mix(a6[2], a6[3], &room->secret[4]));
    }
    return hash;
}

static inline ALWAYS_INLINE uint32_t
waiting_word(uint64_t hash)
{
    return (hash >> 32) % WAITING_N_WORDS;
}

static inline ALWAYS_INLINE uint64_t
waiting_bits(uint64_t hash)
{
    return UINT64_C(1) << hash % 64 | UINT64_C(1) << (hash >> 16) % 64;
}

/* Like waiting_has_flow(), and quick where the answer is no. */
static inline ALWAYS_INLINE bool
waiting_holds(const struct waiting_room *room, uint64_t hash)
{
    return (OVS_UNLIKELY(!(waiting_bits(hash)
                           & ~room->marks[waiting_word(hash)]))
            && waiting_has_flow(room, hash));
}

#endif /* fastpath/waiting.h */
