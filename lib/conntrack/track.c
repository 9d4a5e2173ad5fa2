/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/track.h"

#include "conntrack/barred.h"
#include "conntrack/hosts.h"
#include "conntrack/icmp.h"
#include "conntrack/info.h"
#include "conntrack/nat.h"
#include "coverage.h"
#include "hash.h"
#include "ovs-thread.h"

COVERAGE_DEFINE(conntrack_full);
COVERAGE_DEFINE(conntrack_tcp_seq_chk_failed);
COVERAGE_DEFINE(conntrack_zone_full);

/* The strays in a row that are invalid.  The next is taken for the truth. */
#define MAX_STRAYS 2

/* How often a new connection may lose a race for one of its tuples. */
#define MAX_RACES 8

/* Hashes of the TCP tuples whose connections this thread has lately ended for
 * a new one.  That may be committed only in the packet's next pass, as under
 * OVN, after those of the rest of its batch have ended too. */
struct reopenings {
    uint32_t prints[256];
};
DEFINE_STATIC_PER_THREAD_DATA(struct reopenings, reopenings, { { 0 } })

/* Like conn_describe(), for any packet.  'tuple' is needed only without an
 * 'entry'. */
void
conn_describe_slowly(const struct conn_thread *t, uint32_t entry,
                     const struct conn_tuple *tuple, union conn_fields *fields)
{
    const struct conn *conn = conn_at(t->all, entry);
    struct conn_tuple original;

    fields->mark = entry ? read_relaxed(&conn->mark) : 0;
    fields->label = entry ? conn_label(t->all, conn) : OVS_U128_ZERO;
    if (!entry) {
        original = *tuple;
    } else if (conn->traits & CONN_RELATED) {
        original = conn_helper(t->all, conn)->parent;
    } else {
        conn_get_tuple(t->all, entry & ~1u,
                       conn_key_is_ipv6(&conn->sides->key), &original);
    }
    if (OVS_UNLIKELY(conn_key_is_icmp(&original.key))) {
        original.key.src_port = htons(conn_icmp_type(&original.key));
        original.key.dst_port = 0;
    }
    conn_describe_tuple(&original, conn_key_is_ipv6(&original.key), fields);
}

/* Returns true if that changes anything. */
static bool
set_marks(struct conn_thread *t, const struct conn_action *action, uint32_t id)
{
    struct conn *conn = &t->all[id];
    uint32_t mark;

    if (conn_action_sets_nothing(t, action, conn)) {
        return false;
    }
    do {
        mark = read_relaxed(&conn->mark);
    } while (!compare_and_swap(&conn->mark, mark,
                               (mark & ~action->mark_mask) | action->mark));
    if (action->sets_label) {
        conn_set_label(t, id, action->label, action->label_mask);
    }
    return true;
}

/* Returns the place where 't' keeps 'print', if it does. */
static uint32_t *
stray_slot(struct conn_thread *t, uint32_t print)
{
    return &t->strays[print / 2 % ARRAY_SIZE(t->strays)];
}

/* Returns true if 'packet', a stray from 'side', is to end the checks.
 *
 * The stream may have gone another way for a time.  It then has strays in each
 * of its zones, and would lose as many again in each.  A packet can also come
 * to one zone several times.  So until its clock moves, a thread remembers the
 * packets that it has let through, and those that it has counted. */
static bool
should_pick_up(struct conn_thread *t, struct conn_side *side,
               const struct conn_packet *packet)
{
    /* After the ports come TCP's two numbers, or SCTP's tag. */
    bool is_tcp = packet->tuple.key.proto == IPPROTO_TCP;
    uint32_t passed = hash_bytes((const char *) packet->l4 + 4, is_tcp ? 8 : 4,
                                 t->secret.words[0] + t->now_ms) | 1;
    uint32_t counted = hash_bytes(packet->l4, MIN(packet->l4_size, 20),
                                  hash_pointer(side, passed)) | 1;
    uint32_t flags = read_relaxed(&side->flags);

    if (*stray_slot(t, passed) == passed) {
        return true;
    } else if (*stray_slot(t, counted) != counted) {
        if ((flags & CONN_SIDE_STRAYS) >= MAX_STRAYS * CONN_SIDE_STRAY) {
            *stray_slot(t, passed) = passed;
            return true;
        }
        *stray_slot(t, counted) = counted;
        atomic_store_relaxed(&side->flags, flags + CONN_SIDE_STRAY);
    }
    if (is_tcp) {
        COVERAGE_INC(conntrack_tcp_seq_chk_failed);
    }
    return false;
}

/* Returns a number that changes with the state of 'conn'. */
static uint64_t
summarize(const struct conn *conn)
{
    uint64_t a = read_relaxed(&conn->sides[0].flags);
    uint64_t b = read_relaxed(&conn->sides[1].flags);

    return a << 32 | b << 16 | read_relaxed(&conn->sctp_state);
}

/* Returns CONN_STRAY only if not 'thorough'. */
static enum conn_verdict
update(struct conn_thread *t, uint32_t entry, const struct conn_packet *packet,
       bool thorough)
{
    struct conn *conn = conn_at(t->all, entry);
    const struct conn_protocol *protocol = conn_protocol_of(&conn->sides->key);
    struct conn_side *side = conn_side_at(t->all, entry);
    uint64_t before = t->notes_changes ? summarize(conn) : 0;
    bool reply = conn_entry_is_reply(entry);
    enum conn_verdict verdict;

    verdict = protocol->update(conn, reply, packet, (t->checks_windows
                                                     ? CONN_CHECK
                                                     : CONN_NO_CHECKS));
    if (OVS_UNLIKELY(verdict == CONN_STRAY) && thorough) {
        verdict = (should_pick_up(t, side, packet)
                   ? protocol->update(conn, reply, packet, CONN_PICK_UP)
                   : CONN_INVALID);
    }

    if (verdict <= CONN_IGNORED) {
        if (verdict != CONN_IGNORED) {
            atomic_store_relaxed(&side->used, t->now);
        }
        conn_side_count(side, 1, packet->size);
        if (t->notes_changes && summarize(conn) != before) {
            conn_note_change(t, conn_entry_id(entry));
        }
    }
    return verdict;
}

/* Stores the tuple for the replies to the first of 'tuples' in the second, and
 * NAT's traits in '*traits'.  Returns false if none is free. */
static bool
choose_reply(struct conn_thread *t, const struct conn_action *action,
             const struct conn_expectation *expected,
             struct conn_tuple tuples[2], uint8_t *traits)
{
    static const struct conn_nat_range any_port = { .trait = CONN_SNAT };

    const struct conn_nat_range *range = &action->range;
    struct conn_tuple *reply = &tuples[1], mirror = tuples[0];

    conn_tuple_reverse(&mirror);
    *traits = range->trait;
    if (OVS_LIKELY(!expected)) {
        conn_nat_prefer(t, range, &tuples[0], reply);
    } else if (action->nat) {
        uint8_t state = conn_nat_state(conn_at(t->all, expected->via)->traits,
                                       expected->via);

        conn_get_tuple(t->all, expected->via ^ 1,
                       conn_key_is_ipv6(&mirror.key), reply);
        reply->key.src_port = expected->port;
        reply->key.dst_port = mirror.key.dst_port;
        *traits = !state ? 0 : state == CS_SRC_NAT ? CONN_SNAT : CONN_DNAT;
        range = &any_port;
    } else {
        *reply = mirror;
    }

    if (OVS_UNLIKELY(conn_find(t, reply)
                     || (conn_is_barred(t, reply) && range->has_address))
        && !(*traits && conn_nat_find_port(t, range, reply))) {
        return false;
    }
    *traits |= conn_tuple_equals(reply, &mirror) ? 0 : CONN_REWRITES;
    return true;
}

/* Returns the id of a connection for 'packet' that is yet to be published, or
 * 0 if there is no memory. */
static uint32_t
create(struct conn_thread *t, const struct conn_action *action,
       const struct conn_packet *packet, const struct conn_tuple tuples[2],
       uint8_t traits, const struct conn_expectation *expected)
{
    uint32_t id = conn_create(
        t, tuples, traits | (expected ? CONN_RELATED : 0),
        conn_timeouts_set_of(&t->ct->timeouts, action->policy));
    struct conn *conn = &t->all[id];

    if (OVS_UNLIKELY(!id)) {
        return 0;
    } else if (OVS_UNLIKELY(action->helper || expected)) {
        struct conn_helper *helper = conn_add_helper(t, id, action->helper);

        if (!helper) {
            conn_discard(t, id);
            return 0;
        } else if (expected) {
            const struct conn *parent = conn_at(t->all, expected->via);

            conn_get_tuple(t->all, expected->via & ~1u,
                           conn_key_is_ipv6(&tuples->key), &helper->parent);
            atomic_init(&conn->mark, read_relaxed(&parent->mark));
            conn_set_label(t, id, conn_label(t->all, parent), OVS_U128_MAX);
        }
    }
    conn_protocol_of(&tuples->key)->open(conn, packet);
    conn_side_count(conn->sides, 1, packet->size);
    set_marks(t, action, id);
    return id;
}

/* Counts a new connection with 'tuple', or says why there may be none.  If it
 * is to take the room of another, stores that one's id in '*victim'. */
static enum conn_refusal
admit(struct conn_thread *t, const struct conn_tuple *tuple, uint32_t *victim)
{
    struct conn_limits *limits = &t->ct->limits;
    enum conn_refusal refusal;

    if (OVS_UNLIKELY(t->host_limit) && conn_host_is_full(t, tuple)) {
        return CONN_HOST_FULL;
    }
    refusal = conn_limits_admit(limits, tuple->key.zone);
    if (OVS_UNLIKELY(refusal == CONN_TABLE_FULL)
        && (*victim = conn_hosts_pick_victim(t, tuple))) {
        conn_limits_add(limits, tuple->key.zone, 1);
        return CONN_ADMITTED;
    }
    return refusal;
}

/* Returns the place for 'key' among the reopenings, and stores in '*print'
 * what stands for it there. */
static uint32_t *
reopening_slot(const union conn_key *key, uint32_t *print)
{
    struct reopenings *r = reopenings_get();

    *print = hash_words(key->words, ARRAY_SIZE(key->words), 0) | 1;
    return &r->prints[(*print >> 1) % ARRAY_SIZE(r->prints)];
}

static void
note_reopening(const union conn_key *key)
{
    uint32_t print, *slot = reopening_slot(key, &print);

    *slot = print;
}

/* Returns true, once, after note_reopening() for 'key'. */
static bool
take_reopening(const union conn_key *key)
{
    uint32_t print, *slot = reopening_slot(key, &print);

    if (OVS_LIKELY(*slot != print)) {
        return false;
    }
    *slot = 0;
    return true;
}

/* Makes a connection for 'packet', and stores its entry in 'pass'.  That stays
 * 0 if another connection has the replies' tuple, and there is no NAT.  Sets
 * '*lost' if another thread has been quicker with one of the tuples. */
static enum conn_refusal
commit(struct conn_thread *t, struct conn_pass *pass,
       const struct conn_packet *packet,
       const struct conn_expectation *expected, bool *lost)
{
    const struct conn_action *action = pass->action;
    struct conn_limits *limits = &t->ct->limits;
    enum conn_refusal refusal;
    struct conn_tuple tuples[2];
    uint32_t id, victim = 0;
    uint8_t traits;

    if (conn_is_barred(t, &packet->tuple) && action->range.has_address) {
        return CONN_FLUSHED;
    }
    refusal = admit(t, &packet->tuple, &victim);
    if (OVS_UNLIKELY(refusal != CONN_ADMITTED)) {
        return refusal;
    }

    tuples[0] = packet->tuple;
    if (OVS_UNLIKELY(!choose_reply(t, action, expected, tuples, &traits))) {
        *lost = conn_find(t, tuples) != 0;
        refusal = traits ? CONN_NAT_EXHAUSTED : CONN_ADMITTED;
    } else if (OVS_UNLIKELY(!(id = create(t, action, packet, tuples, traits,
                                          expected)))) {
        refusal = CONN_TABLE_FULL;
    } else if (OVS_UNLIKELY(t->host_limit) && !conn_host_count(t, id)) {
        conn_discard(t, id);
        refusal = CONN_HOST_FULL;
    } else if (OVS_UNLIKELY(!conn_publish(t, id))) {
        *lost = true;
        refusal = CONN_TABLE_FULL;
    } else {
        if (expected) {
            conn_expectation_fulfil(t, expected);
        }
        if (OVS_UNLIKELY(victim)) {
            spillway_counter_add(&t->counters.n_evicted, conn_end(t, victim));
        }
        if (OVS_UNLIKELY(t->notes_changes) && tuples->key.proto == IPPROTO_TCP
            && take_reopening(&packet->tuple.key)) {
            atomic_store_relaxed(&t->all[id].tcp_reopens, true);
        }
        conn_note_change(t, id);
        pass->entry = conn_entry(id, false);
        return CONN_ADMITTED;
    }
    conn_limits_add(limits, action->zone, -1);
    return refusal;
}

static void
count_refusal(struct conn_thread *t, enum conn_refusal refusal)
{
    spillway_counter_add(&t->counters.refusals[refusal], 1);
    if (refusal == CONN_TABLE_FULL) {
        COVERAGE_INC(conntrack_full);
    } else if (refusal == CONN_ZONE_FULL) {
        COVERAGE_INC(conntrack_zone_full);
    }
}

/* Like conn_track(), for a packet that has no connection.  If it 'may_retry'
 * and has lost a race, only sets '*lost'. */
static enum conn_outcome
track_new(struct conn_thread *t, struct conn_pass *pass,
          const struct conn_packet *packet, bool thorough,
          enum conn_refusal *refusal, bool may_retry, bool *lost)
{
    const union conn_key *key = &packet->tuple.key;
    const struct conn_action *action = pass->action;
    const struct conn_expectation *expected = NULL;
    enum conn_outcome outcome = CONN_TRACKED;
    uint8_t state = CS_INVALID;

    if (OVS_UNLIKELY(packet->is_error
                     || !conn_protocol_of(key)->may_open(packet))) {
        if (!thorough && action->range.has_address) {
            return CONN_DEFERRED;
        }
    } else if (OVS_UNLIKELY(action->helper) && !thorough) {
        return CONN_DEFERRED;
    } else {
        if (OVS_UNLIKELY(t->has_expectations)) {
            expected = conn_expectation_find(t, &packet->tuple);
        }
        state = CS_NEW | (expected ? CS_RELATED : 0);
        *refusal = (action->commit ? commit(t, pass, packet, expected, lost)
                                   : CONN_ADMITTED);
        *lost &= may_retry;
        if (OVS_UNLIKELY(*lost)) {
            return CONN_DEFERRED;
        } else if (OVS_UNLIKELY(*refusal != CONN_ADMITTED)) {
            if (*refusal == CONN_NAT_EXHAUSTED || action->range.has_address) {
                if (!thorough) {
                    return CONN_DEFERRED;
                }
                outcome = CONN_UNTRANSLATED;
            }
            count_refusal(t, *refusal);
        }
    }

    conn_describe_slowly(t, (pass->entry || !expected ? pass->entry
                                                      : expected->via),
                         &packet->tuple, pass->fields);
    conn_pass_set_state(t, pass, state);
    return outcome;
}

/* Like conn_track(), for a packet that has a connection.  If it turns out to
 * start another, ends that one and sets the entry of 'pass' to 0. */
static enum conn_outcome
track_known(struct conn_thread *t, struct conn_pass *pass,
            const struct conn_packet *packet, bool thorough)
{
    uint8_t state = conn_fields_state(pass->fields, pass->action);
    const struct conn *conn = conn_at(t->all, pass->entry);
    bool reply = conn_entry_is_reply(pass->entry);
    uint32_t id = conn_entry_id(pass->entry);

    if (OVS_UNLIKELY(conn->traits & CONN_HELPED) && !thorough) {
        return CONN_DEFERRED;
    } else if (OVS_UNLIKELY(packet->is_error)) {
        state = (state & CONN_STATE_NAT) | CS_RELATED | reply * CS_REPLY_DIR;
    } else if (!pass->is_cached) {
        enum conn_verdict verdict = (pass->action->force && reply
                                     ? CONN_REOPENS
                                     : update(t, pass->entry, packet,
                                              thorough));

        if (verdict == CONN_REOPENS) {
            conn_remove(t, id);
            note_reopening(&packet->tuple.key);
            pass->entry = 0;
            return CONN_DEFERRED;
        } else if (verdict >= CONN_INVALID && !thorough) {
            return verdict == CONN_STRAY ? CONN_DEFERRED_STRAY : CONN_DEFERRED;
        }
        state &= CONN_STATE_NAT;
        state |= (verdict == CONN_INVALID ? CS_INVALID
                  : conn_state_of(conn, reply, verdict != CONN_STILL_NEW));
    }

    if (set_marks(t, pass->action, id)) {
        conn_note_change(t, id);
    }
    conn_describe_slowly(t, pass->entry, NULL, pass->fields);
    conn_pass_set_state(t, pass, state);
    return CONN_TRACKED;
}

/* A state file can have an entry with no ports for all the SCTP between two
 * hosts.  Until that expires, each of their associations gets a copy of it.
 * Returns the entry for 'tuple', or 0. */
static uint32_t
inherit_association(struct conn_thread *t, const struct conn_tuple *tuple)
{
    struct conn_tuple hosts = *tuple;
    struct conn_info info;
    uint32_t entry;

    hosts.key.src_port = hosts.key.dst_port = 0;
    entry = conn_find(t, &hosts);
    if (!entry) {
        return 0;
    }

    conn_get_info(t, conn_entry_id(entry), &info);
    for (int i = 0; i < 2; i++) {
        union conn_key *key = &info.tuples[i ^ conn_entry_is_reply(entry)].key;

        key->src_port = i ? tuple->key.dst_port : tuple->key.src_port;
        key->dst_port = i ? tuple->key.src_port : tuple->key.dst_port;
    }
    conn_restore(t, &info);
    return conn_find(t, tuple);
}

/* Takes 'packet' through 'pass'.  A caller that is not 'thorough' can neither
 * run a helper nor drop a packet, and must not count a stray. */
enum conn_outcome
conn_track(struct conn_thread *t, struct conn_pass *pass,
           const struct conn_packet *packet, bool thorough,
           enum conn_refusal *refusal)
{
    if (OVS_UNLIKELY(packet->tuple.key.proto == IPPROTO_SCTP)
        && !pass->entry) {
        pass->entry = inherit_association(t, &packet->tuple);
    }

    for (int i = 0; ; i++) {
        enum conn_outcome outcome;
        bool lost = false;

        if (pass->entry) {
            outcome = track_known(t, pass, packet, thorough);
            if (pass->entry) {
                return outcome;
            }
        }
        outcome = track_new(t, pass, packet, thorough, refusal, i < MAX_RACES,
                            &lost);
        if (OVS_LIKELY(!lost)) {
            return outcome;
        }
        pass->entry = conn_find(t, &packet->tuple);
    }
}
