/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_UPCALL_QUEUE_H
#define FASTPATH_UPCALL_QUEUE_H 1

/* Where packets wait for an upcall, so that they hold up none that hit.
 *
 * An upcall takes a PMD as long as a thousand hits.  So a packet that has no
 * megaflow is copied to here, and the later packets of its flow go behind it.
 * Between two polls, the PMD gives the stock path the flow that has waited
 * longest, if it has time to spare or upcalls have not had their share of it.
 *
 * A full queue borrows against that share, so that a passing surge loses no
 * packet that stock would forward.  Beyond that, it sheds new arrivals, unless
 * their sender would have waited on stock.  Then it makes their upcalls, and
 * leaves their receive queue alone for as long again, if others need the time.
 *
 * A packet that the fast path cannot parse, such as a fragment, never waits.
 * Its flow is not known, and holding back all flows between its hosts would
 * cost more than that order is worth.
 *
 * A PMD that has had no hit of late has nothing to protect, and makes its
 * upcalls at once.  All but the counters is the PMD's alone. */

#include "fastpath/compile/key.h"
#include "openvswitch/hmap.h"
#include "util/counter-list.h"

struct dp_netdev_pmd_thread;
struct netdev_rxq;
struct packet_list;
struct pipeline;

#define UPCALL_QUEUE_DEFAULT_SHARE 5
#define UPCALL_QUEUE_N_WORDS 1024

#define UPCALL_QUEUE_COUNTERS(X)                                              \
    X(COUNTER, n_waited, "waited",                                            \
      "Packets that waited for an upcall while others went on.",              \
      .note = "See :ref:`upcall-queue`.",                                     \
      .text = "waited for an upcall", .metric = "fastpath_waited_total")      \
    X(COUNTER, n_shed, "shed",                                                \
      "Packets that found no room to wait for an upcall.",                    \
      .text = "shed", .with = "waited")                                       \
    X(GAUGE, depth, "waiting", "Packets that are waiting for an upcall now.")

struct upcall_queue {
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
    uint32_t n_excess;          /* Not shed in this turn, though it is full. */

    /* Of the packets now arriving. */
    struct netdev_rxq *source;  /* Null if they have waited here already. */
    bool may_shed;

    /* One for each receive queue that has sent an excess of late. */
    struct upcall_pause *pauses;
    size_t n_pauses, allocated_pauses;
    long long int excess_us;    /* All the time that excesses have taken. */

    COUNTER_MEMBERS(UPCALL_QUEUE_COUNTERS)

    uint64_t marks[UPCALL_QUEUE_N_WORDS]; /* A Bloom filter of the flows. */
};

/* For the main thread. */
void upcall_queue_set_share(unsigned int percent);

void upcall_queue_init(struct upcall_queue *, struct dp_netdev_pmd_thread *);
void upcall_queue_uninit(struct upcall_queue *);

bool upcall_queue_is_open(const struct upcall_queue *);
bool upcall_queue_has_flow(const struct upcall_queue *, uint64_t hash);
struct upcall_pause *upcall_queue_find_pause(const struct upcall_queue *,
                                             const struct netdev_rxq *);
void upcall_queue_admit(struct upcall_queue *, struct dp_packet_batch *,
                        struct dp_packet *const cold[], size_t n_cold,
                        odp_port_t in_port, uint32_t depth);
int upcall_queue_take_turn(struct upcall_queue *);
void upcall_queue_drain(struct upcall_queue *);
void upcall_queue_keep_order(struct pipeline *, struct packet_list *);

static inline bool
upcall_queue_is_empty(const struct upcall_queue *queue)
{
    return !queue->oldest;
}

/* Returns true if 'rx' should not be polled now. */
static inline bool
upcall_queue_pauses(const struct upcall_queue *queue,
                    const struct netdev_rxq *rx)
{
    return OVS_UNLIKELY(queue->n_pauses) && upcall_queue_find_pause(queue, rx);
}

static inline void
upcall_queue_note_hits(struct upcall_queue *queue, size_t n, long long int now)
{
    queue->n_hits += n;
    queue->last_hit = n ? now : queue->last_hit;
}

static inline ALWAYS_INLINE uint64_t
upcall_queue_mix(uint64_t a, uint64_t b, const uint64_t secret[2])
{
    unsigned __int128 product = a ^ secret[0];

    product *= b ^ secret[1];
    return (uint64_t) product ^ (uint64_t) (product >> 64);
}

/* Returns what tells apart the flow of 'key'. */
static inline ALWAYS_INLINE uint64_t
upcall_queue_hash(const struct upcall_queue *queue,
                  const struct fastpath_key *key, bool ipv6)
{
    const uint64_t *a6 = key->a6.u64;
    uint64_t hash = (uint64_t) key->f.nw_proto << 32;

    hash += ipv6 ? 0 : (OVS_FORCE uint32_t) key->f.nw_src;
    hash = upcall_queue_mix(hash, key->f.u64[3], &queue->secret[0]);
    if (ipv6) {
        hash ^= (upcall_queue_mix(a6[0], a6[1], &queue->secret[2])
                 ^ upcall_queue_mix(a6[2], a6[3], &queue->secret[4]));
    }
    return hash;
}

static inline ALWAYS_INLINE uint32_t
upcall_queue_word(uint64_t hash)
{
    return (hash >> 32) % UPCALL_QUEUE_N_WORDS;
}

static inline ALWAYS_INLINE uint64_t
upcall_queue_bits(uint64_t hash)
{
    return UINT64_C(1) << hash % 64 | UINT64_C(1) << (hash >> 16) % 64;
}

/* Like upcall_queue_has_flow(), and quick where the answer is no. */
static inline ALWAYS_INLINE bool
upcall_queue_holds(const struct upcall_queue *queue, uint64_t hash)
{
    return (OVS_UNLIKELY(!(upcall_queue_bits(hash)
                           & ~queue->marks[upcall_queue_word(hash)]))
            && upcall_queue_has_flow(queue, hash));
}

#endif /* fastpath/upcall-queue.h */
