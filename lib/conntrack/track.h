/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_TRACK_H
#define CONNTRACK_TRACK_H 1

/* What a ct action does to a connection and to a packet's fields.  Changing
 * the packet itself is up to the caller.
 *
 * Most packets are "routine": their connection is open, they fit it, and their
 * action sets nothing new.  Tracking such a packet again has the same result
 * and no other effect than to count it again.  The inline functions here take
 * only those, and conn_track() takes any. */

#include "conntrack/action.h"
#include "conntrack/changes.h"
#include "conntrack/expect.h"
#include "conntrack/tcp.h"

/* A packet's way through one ct action. */
struct conn_pass {
    const struct conn_action *action;
    union conn_fields *fields;  /* Before, and then after. */
    uint32_t entry;             /* What a lookup found, and then its own. */
    bool is_cached;             /* 'entry' is from its last ct action. */
};

enum conn_outcome {
    CONN_TRACKED,
    CONN_UNTRANSLATED,          /* Likewise, but NAT has had no place for it,
                                 * for the reason in 'refusal'. */

    /* Only for a caller that is not 'thorough'.  It must leave the packet to
     * one that is. */
    CONN_DEFERRED,
    CONN_DEFERRED_STRAY,        /* Nothing has changed. */
};

enum conn_outcome conn_track(struct conn_thread *, struct conn_pass *,
                             const struct conn_packet *, bool thorough,
                             enum conn_refusal *refusal);
void conn_describe_slowly(const struct conn_thread *, uint32_t entry,
                          const struct conn_tuple *, union conn_fields *);

static inline ALWAYS_INLINE void
conn_describe_tuple(const struct conn_tuple *tuple, bool ipv6,
                    union conn_fields *fields)
{
    const union conn_key *key = &tuple->key;

    fields->tuple_ipv6 = ipv6;
    if (ipv6) {
        memcpy(&fields->tuple.ipv6, &tuple->a6, sizeof tuple->a6);
        fields->tuple.ipv6.src_port = key->src_port;
        fields->tuple.ipv6.dst_port = key->dst_port;
        fields->tuple.ipv6.ipv6_proto = key->proto;
    } else {
        memcpy(&fields->tuple.ipv4, &key->src, 3 * sizeof key->src);
        fields->tuple.ipv4.ipv4_proto = key->proto;
    }
}

/* Sets the mark, the label and the original tuple in 'fields', for a packet
 * with 'tuple' and 'entry', which may be 0.  It must not be ICMP. */
static inline ALWAYS_INLINE void
conn_describe(const struct conn_thread *t, uint32_t entry,
              const struct conn_tuple *tuple, bool ipv6,
              union conn_fields *fields)
{
    const struct conn *conn = conn_at(t->all, entry);
    struct conn_tuple original;

    if (!entry) {
        fields->mark = 0;
        fields->label = OVS_U128_ZERO;
        conn_describe_tuple(tuple, ipv6, fields);
    } else if (OVS_UNLIKELY(conn->traits & CONN_RELATED)) {
        conn_describe_slowly(t, entry, NULL, fields);
    } else {
        fields->mark = read_relaxed(&conn->mark);
        fields->label = conn_label(t->all, conn);
        conn_get_tuple(t->all, entry & ~1u, ipv6, &original);
        conn_describe_tuple(&original, ipv6, fields);
    }
}

/* Returns the bit of ct_state for what NAT does to the packets of 'entry'. */
static inline ALWAYS_INLINE uint8_t
conn_nat_state(uint8_t traits, uint32_t entry)
{
    return (!(traits & (CONN_SNAT | CONN_DNAT)) ? 0
            : !(traits & CONN_SNAT) == conn_entry_is_reply(entry) ? CS_SRC_NAT
            : CS_DST_NAT);
}

/* Likewise, for the state of a packet that has passed. */
static inline ALWAYS_INLINE uint8_t
conn_state_of(const struct conn *conn, bool reply, bool is_established)
{
    return ((is_established ? CS_ESTABLISHED | reply * CS_REPLY_DIR : CS_NEW)
            | (conn->traits & CONN_RELATED ? CS_RELATED : 0));
}

/* Returns true if the packet of 'pass' is to be translated now, given the
 * state that it brought to its action. */
static inline ALWAYS_INLINE bool
conn_pass_translates(const struct conn_thread *t, const struct conn_pass *pass,
                     uint8_t old_state)
{
    return (pass->fields->state & ~old_state & CONN_STATE_NAT
            && conn_at(t->all, pass->entry)->traits & CONN_REWRITES);
}

/* Returns true if a TCP or UDP 'packet' with no connection is simply new. */
static inline ALWAYS_INLINE bool
conn_is_stranger(const struct conn_thread *t, const struct conn_tuple *tuple,
                 const struct conn_segment *segment)
{
    struct conn_tuple copy;

    if (segment && !conn_tcp_may_open(segment->flags)) {
        return false;
    } else if (OVS_LIKELY(!t->has_expectations)) {
        return true;
    }
    copy = *tuple;
    return !conn_expectation_find(t, &copy);
}

/* Returns true if 'segment' only acknowledges, and perhaps closes. */
static inline ALWAYS_INLINE bool
conn_segment_is_plain(const struct conn_segment *segment)
{
    return (segment->flags & (TCP_SYN | TCP_RST | TCP_ACK)) == TCP_ACK;
}

/* Passes a packet of 'size' bytes from 'side', whose connection has no
 * helper, and returns true.  Returns false, and changes nothing, if it is not
 * routine.  'segment' is null for UDP, and otherwise plain.  Unless it
 * '*is_trusted', it must fit the windows, and from then on it is.  A
 * connection whose answers go another way has no windows. */
static inline ALWAYS_INLINE bool
conn_update_routine(struct conn_thread *t, struct conn_side *side,
                    const struct conn_segment *segment, bool *is_trusted,
                    uint32_t size)
{
    uint32_t own = read_relaxed(&side->flags);

    if (OVS_UNLIKELY((own & (CONN_TCP_DOUBTS | CONN_SIDE_SEEN))
                     != CONN_SIDE_SEEN)) {
        return false;
    } else if (segment) {
        const struct conn_side *other = conn_other_side(side);
        uint32_t peer = read_relaxed(&other->flags), flags;

        if (!*is_trusted && OVS_LIKELY(peer & CONN_SIDE_SEEN)) {
            if (OVS_UNLIKELY(!conn_tcp_fits(side, own, other, peer, segment)
                             && t->checks_windows)) {
                return false;
            }
            *is_trusted = true;
        }
        flags = conn_tcp_advance(side, own, peer, segment);
        if (flags != own) {
            atomic_store_relaxed(&side->flags, flags);
            conn_note_change(t, conn_of_side(side) - t->all);
        }
    }
    atomic_store_relaxed(&side->used, t->now);
    conn_side_count(side, 1, size);
    return true;
}

static inline ALWAYS_INLINE bool
conn_action_sets_nothing(const struct conn_thread *t,
                         const struct conn_action *action,
                         const struct conn *conn)
{
    uint32_t mark = read_relaxed(&conn->mark);
    ovs_u128 label, mask = action->label_mask;

    if (((mark & ~action->mark_mask) | action->mark) != mark) {
        return false;
    } else if (!action->sets_label) {
        return true;
    }
    label = conn_label(t->all, conn);
    return (((label.u64.lo & ~mask.u64.lo) | action->label.u64.lo)
            == label.u64.lo
            && ((label.u64.hi & ~mask.u64.hi) | action->label.u64.hi)
            == label.u64.hi);
}

/* Ends 'pass' with 'state', but for what NAT adds to that. */
static inline ALWAYS_INLINE void
conn_pass_set_state(const struct conn_thread *t, const struct conn_pass *pass,
                    uint8_t state)
{
    if (pass->entry && pass->action->nat && !(state & CONN_STATE_NAT)) {
        state |= conn_nat_state(conn_at(t->all, pass->entry)->traits,
                                pass->entry);
    }
    pass->fields->state = state | CS_TRACKED;
    pass->fields->zone = pass->action->zone;
}

/* Like conn_track() for a routine packet of TCP or UDP, which its zone's NAT
 * has not changed unless it is cached.  Otherwise returns false, and changes
 * nothing. */
static inline ALWAYS_INLINE bool
conn_track_routine(struct conn_thread *t, const struct conn_pass *pass,
                   const struct conn_packet *packet, bool ipv6)
{
    const struct conn *conn = conn_at(t->all, pass->entry);
    struct conn_segment storage, *segment = NULL;
    const struct conn_action *action = pass->action;
    bool reply = conn_entry_is_reply(pass->entry);
    bool is_trusted = false;
    uint8_t state = CS_NEW;

    if (packet->tuple.key.proto == IPPROTO_TCP) {
        storage = conn_tcp_segment(packet);
        segment = &storage;
    }

    if (!pass->entry) {
        if (action->commit || !conn_is_stranger(t, &packet->tuple, segment)) {
            return false;
        }
    } else if (OVS_UNLIKELY(conn->traits & CONN_HELPED
                            || (action->force && reply)
                            || !conn_action_sets_nothing(t, action, conn))) {
        return false;
    } else if (pass->is_cached) {
        state = pass->fields->state;
    } else {
        if ((segment && !conn_segment_is_plain(segment))
            || !conn_update_routine(t, conn_side_at(t->all, pass->entry),
                                    segment, &is_trusted, packet->size)) {
            return false;
        }
        state = conn_state_of(conn, reply, segment || conn_is_answered(conn));
    }
    conn_describe(t, pass->entry, &packet->tuple, ipv6, pass->fields);
    conn_pass_set_state(t, pass, state);
    return true;
}

#endif /* conntrack/track.h */
