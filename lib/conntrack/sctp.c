/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The state follows the control chunks, and both sides write it.  It decides
 * only the timeout, and whether an INIT starts a new connection. */

#include <config.h>
#include "conntrack/sctp.h"

#include "unaligned.h"

enum chunk_type {
    INIT = 1,
    INIT_ACK = 2,
    ABORT = 6,
    SHUTDOWN = 7,
    SHUTDOWN_ACK = 8,
    OPERATION_ERROR = 9,
    COOKIE_ECHO = 10,
    COOKIE_ACK = 11,
    SHUTDOWN_COMPLETE = 14,
};

struct chunk {
    uint8_t type;
    uint8_t flags;
    ovs_be16 length;
    ovs_16aligned_be32 initiate_tag;    /* Of an INIT or an INIT_ACK. */
};
#define CHUNK_HEADER_LEN 4

/* An ABORT or a SHUTDOWN_COMPLETE with this has the other side's tag. */
#define CHUNK_REFLECTED 1

/* In the first side's flags: a CLOSED connection has not yet been open. */
#define SIDE_INITIATING 1

#define STATE(NAME) CT_DPIF_SCTP_STATE_##NAME

static const struct chunk *
chunk_at(const void *l4, size_t offset)
{
    return ALIGNED_CAST(const struct chunk *, (const char *) l4 + offset);
}

/* The last chunk's padding may be missing. */
#define FOR_EACH_CHUNK(CHUNK, OFFSET, L4, SIZE)                         \
    for (size_t OFFSET = SCTP_HEADER_LEN;                               \
         (OFFSET) < (SIZE) && ((CHUNK) = chunk_at(L4, OFFSET), true);   \
         (OFFSET) += ROUND_UP(ntohs((CHUNK)->length), 4))

/* Returns true if the chunks of the 'size' bytes at 'l4' can be read. */
bool
conn_sctp_chunks_fit(const void *l4, size_t size)
{
    const struct chunk *chunk;

    FOR_EACH_CHUNK (chunk, offset, l4, size) {
        if (size - offset < CHUNK_HEADER_LEN
            || ntohs(chunk->length) > size - offset
            || ntohs(chunk->length) < (chunk->type == INIT
                                       || chunk->type == INIT_ACK
                                       ? sizeof *chunk : CHUNK_HEADER_LEN)) {
            return false;
        }
    }
    return size >= SCTP_HEADER_LEN;
}

/* What a packet's chunks say. */
struct summary {
    uint32_t types;             /* A bit for each below 32. */
    uint32_t tag;
    uint32_t initiate_tag;
    bool is_reflected;
};

static struct summary
summarize(const struct conn_packet *packet)
{
    const struct sctp_header *sctp = packet->l4;
    struct summary s = { .tag = ntohl(get_16aligned_be32(&sctp->sctp_vtag)) };
    const struct chunk *chunk;

    FOR_EACH_CHUNK (chunk, offset, packet->l4, packet->l4_size) {
        s.types |= chunk->type < 32 ? 1u << chunk->type : 0;
        if (chunk->type == INIT || chunk->type == INIT_ACK) {
            s.initiate_tag = ntohl(get_16aligned_be32(&chunk->initiate_tag));
        } else if (chunk->type == ABORT || chunk->type == SHUTDOWN_COMPLETE) {
            s.is_reflected = chunk->flags & CHUNK_REFLECTED;
        }
    }
    return s;
}

static bool
has(const struct summary *s, enum chunk_type type)
{
    return s->types & 1u << type;
}

static bool
has_ended(const struct conn *conn)
{
    return (read_relaxed(&conn->sctp_state) == STATE(CLOSED)
            && !(read_relaxed(&conn->sides[0].flags) & SIDE_INITIATING));
}

/* A path that is first seen in mid-association waits in HEARTBEAT_SENT for a
 * packet from the other end. */
static uint8_t
next_state(const struct conn *conn, bool reply, const struct summary *s)
{
    uint8_t state = read_relaxed(&conn->sctp_state);

    if (has(s, ABORT) || has(s, SHUTDOWN_COMPLETE)) {
        return STATE(CLOSED);
    } else if (has_ended(conn)) {
        return has(s, INIT_ACK) ? STATE(COOKIE_WAIT) : state;
    } else if (has(s, SHUTDOWN_ACK)) {
        return STATE(SHUTDOWN_ACK_SENT);
    } else if (has(s, SHUTDOWN)) {
        return (state >= STATE(SHUTDOWN_SENT)
                && state <= STATE(SHUTDOWN_ACK_SENT) ? state
                : reply ? STATE(SHUTDOWN_RECD) : STATE(SHUTDOWN_SENT));
    } else if (has(s, COOKIE_ACK)) {
        return STATE(ESTABLISHED);
    } else if (has(s, INIT) || has(s, INIT_ACK)) {
        return (state == STATE(CLOSED) && has(s, INIT_ACK) ? STATE(COOKIE_WAIT)
                                                           : state);
    } else if (has(s, COOKIE_ECHO)) {
        return (state == STATE(ESTABLISHED) ? state : STATE(COOKIE_ECHOED));
    } else if (has(s, OPERATION_ERROR)) {
        /* The cookie was stale. */
        return reply && state == STATE(COOKIE_ECHOED) ? STATE(CLOSED) : state;
    }
    return (reply && (state < STATE(ESTABLISHED)
                      || state == STATE(HEARTBEAT_SENT))
            ? STATE(ESTABLISHED) : state);
}

/* Linux refuses three types of chunk here.  But a host needs the ABORT that
 * tells it of an association's end, and NAT needs a connection for that. */
static bool
may_open(const struct conn_packet *packet OVS_UNUSED)
{
    return true;
}

/* A tag of 0 is one that is not known. */
static bool
tag_fits(const struct conn_side *side, uint32_t tag)
{
    uint32_t known = read_relaxed(&side->tag);

    return !known || known == tag;
}

static enum conn_verdict
update(struct conn *conn, bool reply, const struct conn_packet *packet,
       enum conn_checks checks)
{
    struct conn_side *own = &conn->sides[reply], *peer = &conn->sides[!reply];
    uint32_t flags = read_relaxed(&own->flags);
    struct summary s = summarize(packet);
    uint8_t state = next_state(conn, reply, &s);

    if (has(&s, INIT)) {
        if (s.tag) {
            return CONN_INVALID;
        } else if (has_ended(conn)) {
            return CONN_REOPENS;
        }

        /* If this restarts an association, its answer brings both tags. */
        atomic_store_relaxed(&peer->tag, state < STATE(ESTABLISHED)
                                         ? s.initiate_tag : 0);
    } else if (!tag_fits(s.is_reflected ? peer : own, s.tag)
               && checks != CONN_PICK_UP) {
        return CONN_STRAY;
    } else if (!s.is_reflected) {
        atomic_store_relaxed(&own->tag, s.tag);
        if (has(&s, INIT_ACK)) {
            atomic_store_relaxed(&peer->tag, state < STATE(ESTABLISHED)
                                             ? s.initiate_tag : 0);
        }
    }

    atomic_store_relaxed(&own->flags,
                         (flags & ~CONN_SIDE_STRAYS) | CONN_SIDE_SEEN);
    if (!has(&s, INIT)
        && (state != read_relaxed(&conn->sctp_state) || has(&s, ABORT))) {
        fetch_and(and, &conn->sides[0].flags, ~SIDE_INITIATING);
        atomic_store_relaxed(&conn->sctp_state, state);
    }
    return conn_is_answered(conn) ? CONN_ESTABLISHED : CONN_STILL_NEW;
}

static void
open_path(struct conn *conn, const struct conn_packet *packet)
{
    struct summary s = summarize(packet);

    atomic_store_relaxed(&conn->sides[0].flags,
                         CONN_SIDE_SEEN | SIDE_INITIATING);
    atomic_store_relaxed(&conn->sctp_state,
                         has(&s, INIT) || has(&s, INIT_ACK)
                         ? STATE(CLOSED) : STATE(HEARTBEAT_SENT));
    update(conn, false, packet, CONN_CHECK);
}

static enum conn_timeout
timeout(const struct conn *conn)
{
    return (read_relaxed(&conn->sctp_state) == STATE(ESTABLISHED)
            ? CONN_TIMEOUT_SCTP_ESTABLISHED
            : has_ended(conn) ? CONN_TIMEOUT_SCTP_CLOSED
            : CONN_TIMEOUT_SCTP_CHANGING);
}

static void
save(const struct conn *conn, struct conn_progress *progress)
{
    progress->step = conn_is_answered(conn) ? CONN_ANSWERED : CONN_FIRST;
    progress->sctp_state = read_relaxed(&conn->sctp_state);
    for (int i = 0; i < 2; i++) {
        progress->sctp_tags[i] = read_relaxed(&conn->sides[i].tag);
    }
}

/* The state file has only the step. */
static void
restore(struct conn *conn, const struct conn_progress *progress)
{
    bool answered = progress->step == CONN_ANSWERED;

    for (int i = 0; i < 2; i++) {
        atomic_store_relaxed(&conn->sides[i].tag, 0);
        atomic_store_relaxed(&conn->sides[i].flags,
                             !i || answered ? CONN_SIDE_RESTORED : 0);
    }
    atomic_store_relaxed(&conn->sctp_state,
                         progress->has_closed ? STATE(CLOSED)
                         : answered ? STATE(ESTABLISHED)
                         : STATE(HEARTBEAT_SENT));
}

const struct conn_protocol conn_sctp = {
    .may_open = may_open,
    .open = open_path,
    .update = update,
    .timeout = timeout,
    .save = save,
    .restore = restore,
};
