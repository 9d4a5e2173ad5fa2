/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_CONN_H
#define CONNTRACK_CONN_H 1

/* A connection.
 *
 * It takes two cache lines, one for each "side": that of the original
 * direction's sender, and that of the replies'.  A packet writes only to its
 * own side, so the two directions can be on two PMDs with no lock.  IPv6
 * addresses, a label and a helper are in a second record of the same size.
 *
 *
 * Thread-safety
 * =============
 *
 * What is not atomic is written before a connection is published, and never
 * again.  A thread that has read CONN_LIVE from 'status', with acquire order,
 * may use the connection until it quiesces.  Any record's 'status' may be read
 * at any time.
 *
 * The other atomics are relaxed.  Should one direction's packets be on two
 * threads at once, the one may undo what the other has just written.  That
 * can lose a count, or leave a TCP window behind until the next segment.  The
 * other side's window is never too old: it was stored before the packet that
 * opened it was sent.  Each half of a label changes by itself. */

#include "conntrack/tuple.h"
#include "openvswitch/thread.h"
#include "util/atomic-value.h"

/* A connection's time is in ticks, which wrap. */
#define CONN_TICK_MS 64

/* conntrack/table.h has the transitions. */
enum conn_status {
    CONN_UNUSED,                /* Free, or not a connection. */
    CONN_PENDING,               /* On its way into the index. */
    CONN_LOST,                  /* Likewise, but a rival has its key. */
    CONN_LIVE,
    CONN_DEAD,                  /* Awaits the sweep. */

    /* The status of a live connection also has its traits, above these. */
    CONN_STATUS_MASK = 0xff,
};

enum conn_trait {
    CONN_SNAT = 1 << 0,
    CONN_DNAT = 1 << 1,
    CONN_REWRITES = 1 << 2,     /* Its NAT changes something. */
    CONN_HELPED = 1 << 3,       /* A helper reads its packets. */
    CONN_RELATED = 1 << 4,      /* A helper expected it. */
};

/* The flags that all protocols have.  conntrack/tcp.h adds its own. */
enum {
    CONN_SIDE_SEEN = 1 << 4,    /* It has sent a packet. */
    CONN_SIDE_STRAY = 1 << 14,  /* One in 'CONN_SIDE_STRAYS'. */
    CONN_SIDE_STRAYS = 3 << 14, /* Packets in a row that have not fitted. */

    /* It had sent one before it was restored, and has sent none since. */
    CONN_SIDE_RESTORED = CONN_SIDE_SEEN | CONN_SIDE_STRAYS,
};

struct conn_side {
    union conn_key key;         /* What its packets arrive with. */
    atomic_uint64_t n_packets, n_bytes;
    atomic_uint32_t used;       /* The tick of its last packet. */

    union {
        atomic_uint32_t sent;   /* TCP: the end of what it has sent. */
        atomic_uint32_t opened; /* UDP: the tick of the first packet. */
        atomic_uint32_t tag;    /* SCTP: its packets' verification tag. */
    };
    atomic_uint32_t granted;    /* TCP: how far the other side may send. */
    atomic_uint16_t max_window; /* TCP: not scaled. */
    atomic_uint16_t flags;

    /* Guesses that the fast path leaves for the next packet. */
    union {
        atomic_uint32_t shortcut;
        atomic_uint32_t new_syn;    /* TCP, with CONN_TCP_NEW_SYN: its seq. */
    };
    atomic_uint32_t next_entry;

    uint64_t shared;            /* Not the side's: see below. */
};
BUILD_ASSERT_DECL(sizeof(struct conn_side) == 64);

struct conn {
    union {
        struct conn_side sides[2];      /* The original direction's first. */

        struct {
            uint8_t first_side[offsetof(struct conn_side, shared)];
            atomic_uint32_t status;
            atomic_uint32_t mark;

            uint8_t second_side[offsetof(struct conn_side, shared)];
            atomic_uint32_t extra;      /* A 'struct conn_extra''s id, or 0. */
            atomic_uint16_t timeouts;   /* See conn_timeout_set(). */
            uint8_t traits;
            union {
                atomic_uint8_t sctp_state;
                atomic_uint8_t tcp_reopens;     /* See conn_is_reopened(). */
            };
        };
    };
};
BUILD_ASSERT_DECL(sizeof(struct conn) == 128);

enum conn_helper_type {
    CONN_HELPER_NONE,
    CONN_HELPER_FTP,
    CONN_HELPER_TFTP,
};

/* How far a helper has moved the sequence numbers that one side sends. */
struct conn_skew {
    uint32_t position;          /* Of the last segment that it resized. */
    int32_t before, after;
};

#define CONN_MAX_EXPECTATIONS 8

/* For a connection that names a helper, or that one expected. */
struct conn_helper {
    enum conn_helper_type type;
    struct conn_tuple parent;   /* If it was expected. */

    struct ovs_mutex mutex;
    struct conn_skew skews[2] OVS_GUARDED;

    /* These belong to expect.c. */
    struct conn_expectation *expectations[CONN_MAX_EXPECTATIONS];
    unsigned int n_expected;
};

struct conn_extra {
    atomic_uint64_t label[2];
    struct conn_helper *helper;
    uint8_t unused[32];
    atomic_uint32_t status;     /* Always CONN_UNUSED. */
    union conn_addrs6 a6[2];    /* Of each side. */
};
BUILD_ASSERT_DECL(sizeof(struct conn_extra) == sizeof(struct conn));
BUILD_ASSERT_DECL(offsetof(struct conn_extra, status)
                  == offsetof(struct conn, status));

/* A record's "id" is its index in the array of all of them, and never 0.  An
 * "entry" names one side: it is twice the id, plus 1 for the replies'. */
static inline ALWAYS_INLINE uint32_t
conn_entry(uint32_t id, bool reply)
{
    return 2 * id + reply;
}

static inline ALWAYS_INLINE uint32_t
conn_entry_id(uint32_t entry)
{
    return entry / 2;
}

static inline ALWAYS_INLINE bool
conn_entry_is_reply(uint32_t entry)
{
    return entry & 1;
}

static inline ALWAYS_INLINE struct conn *
conn_at(struct conn *all, uint32_t entry)
{
    return &all[conn_entry_id(entry)];
}

static inline ALWAYS_INLINE struct conn_side *
conn_side_at(struct conn *all, uint32_t entry)
{
    return (struct conn_side *) all + entry;
}

/* These three go by the alignment of records. */

static inline ALWAYS_INLINE bool
conn_side_is_reply(const struct conn_side *side)
{
    return (uintptr_t) side & sizeof *side;
}

static inline ALWAYS_INLINE const struct conn_side *
conn_other_side(const struct conn_side *side)
{
    return (const struct conn_side *) ((uintptr_t) side ^ sizeof *side);
}

static inline ALWAYS_INLINE const struct conn *
conn_of_side(const struct conn_side *side)
{
    return (const struct conn *) ((uintptr_t) side & -sizeof(struct conn));
}

/* 'entry' need not be in use. */
static inline ALWAYS_INLINE void
conn_prefetch(struct conn *all, uint32_t entry)
{
    OVS_PREFETCH_WRITE(conn_side_at(all, entry));
    OVS_PREFETCH(conn_other_side(conn_side_at(all, entry)));
}

static inline ALWAYS_INLINE uint32_t
conn_live_status(const struct conn *conn)
{
    return CONN_LIVE | conn->traits << 8;
}

static inline ALWAYS_INLINE bool
conn_is_live(const struct conn *conn)
{
    return (read_acquire(&conn->status) & CONN_STATUS_MASK) == CONN_LIVE;
}

/* Returns null if 'conn' has none.  One of IPv6 always has. */
static inline ALWAYS_INLINE struct conn_extra *
conn_extra(struct conn *all, const struct conn *conn)
{
    uint32_t id = read_acquire(&conn->extra);

    return id ? (struct conn_extra *) &all[id] : NULL;
}

static inline struct conn_helper *
conn_helper(struct conn *all, const struct conn *conn)
{
    const struct conn_extra *extra = conn_extra(all, conn);

    return extra ? extra->helper : NULL;
}

static inline ALWAYS_INLINE ovs_u128
conn_label(struct conn *all, const struct conn *conn)
{
    const struct conn_extra *extra = conn_extra(all, conn);
    ovs_u128 label = { .u32 = { 0 } };

    if (extra) {
        label.u64.lo = read_relaxed(&extra->label[0]);
        label.u64.hi = read_relaxed(&extra->label[1]);
    }
    return label;
}

static inline ALWAYS_INLINE const union conn_addrs6 *
conn_addrs6(struct conn *all, const struct conn_side *side)
{
    uint32_t id = read_relaxed(&conn_of_side(side)->extra);

    return &((struct conn_extra *) &all[id])->a6[conn_side_is_reply(side)];
}

/* Stores in '*tuple' what the packets of 'side' arrive with. */
static inline ALWAYS_INLINE void
conn_side_get_tuple(struct conn *all, const struct conn_side *side, bool ipv6,
                    struct conn_tuple *tuple)
{
    tuple->key.v = side->key.v;
    if (ipv6) {
        tuple->a6 = *conn_addrs6(all, side);
    }
}

static inline ALWAYS_INLINE void
conn_get_tuple(struct conn *all, uint32_t entry, bool ipv6,
               struct conn_tuple *tuple)
{
    conn_side_get_tuple(all, conn_side_at(all, entry), ipv6, tuple);
}

/* Stores in '*tuple' what NAT makes of them, if they are not ICMP. */
static inline ALWAYS_INLINE void
conn_get_translation(struct conn *all, const struct conn_side *side, bool ipv6,
                     struct conn_tuple *tuple)
{
    conn_side_get_tuple(all, conn_other_side(side), ipv6, tuple);
    conn_tuple_swap(tuple, ipv6);
}

static inline ALWAYS_INLINE bool
conn_has_tuple(struct conn *all, const struct conn_side *side,
               const struct conn_tuple *tuple, bool ipv6)
{
    const union conn_addrs6 *a6;

    if (!conn_vector_is_zero(side->key.v ^ tuple->key.v)) {
        return false;
    } else if (!ipv6) {
        return true;
    }
    a6 = conn_addrs6(all, side);
    return conn_vector_is_zero((a6->v[0] ^ tuple->a6.v[0])
                               | (a6->v[1] ^ tuple->a6.v[1]));
}

/* In 'timeouts', for conntrack/hosts.h. */
#define CONN_IS_COUNTED 0x8000

/* conntrack/timeouts.h says what that is. */
static inline uint16_t
conn_timeout_set(const struct conn *conn)
{
    return read_relaxed(&conn->timeouts) & ~CONN_IS_COUNTED;
}

static inline ALWAYS_INLINE bool
conn_is_answered(const struct conn *conn)
{
    return read_relaxed(&conn->sides[1].flags) & CONN_SIDE_SEEN;
}

/* Returns true if 'conn' has come from a state file or another gateway, and
 * has had no packet since. */
static inline bool
conn_is_restored(const struct conn *conn)
{
    uint32_t a = read_relaxed(&conn->sides[0].flags);
    uint32_t b = read_relaxed(&conn->sides[1].flags);

    return (a & (b ? b : a) & CONN_SIDE_RESTORED) == CONN_SIDE_RESTORED;
}

/* Returns true if 'conn' is TCP, and has taken the place of another. */
static inline bool
conn_is_reopened(const struct conn *conn)
{
    return (conn->sides->key.proto == IPPROTO_TCP
            && read_relaxed(&conn->tcp_reopens));
}

/* Returns the tick of the last packet from either side. */
static inline uint32_t
conn_last_used(const struct conn *conn)
{
    uint32_t a = read_relaxed(&conn->sides[0].used);
    uint32_t b = read_relaxed(&conn->sides[1].used);

    return INT_MOD_MAX(a, b);
}

/* Counts 'n' packets of 'size' bytes.  An 'n' of -1 takes one back. */
static inline ALWAYS_INLINE void
conn_side_count(struct conn_side *side, int64_t n, uint32_t size)
{
    add_unlocked(&side->n_packets, n);
    add_unlocked(&side->n_bytes, n * size);
}

#endif /* conntrack/conn.h */
