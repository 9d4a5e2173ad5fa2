/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "state/connections.h"

#include "conntrack/open.h"
#include "conntrack/table.h"

/* Between two writes, which hold up no RCU. */
#define CHUNK_SIZE (1024 * 1024)

#define HELPER_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789"

BUILD_ASSERT_DECL(NAT_ACTION_SRC == 1 && NAT_ACTION_SRC_PORT == 2
                  && NAT_ACTION_DST == 4 && NAT_ACTION_DST_PORT == 8);
BUILD_ASSERT_DECL(CT_DPIF_TCPS_CLOSED == 0 && CT_DPIF_TCPS_ESTABLISHED == 4
                  && CT_DPIF_TCPS_TIME_WAIT == 10);

/* An address, and then a port or ICMP's id, type and code. */
static void
put_endpoint(struct ofpbuf *b, const struct ct_endpoint *e, bool ipv6)
{
    uint8_t *p = ofpbuf_put_uninit(b, ipv6 ? 20 : 8);

    if (ipv6) {
        memcpy(p, e, 20);
    } else {
        memcpy(p, &e->addr, 4);
        memcpy(p + 4, &e->port, 4);
    }
}

static void
put_tuple(struct ofpbuf *b, const struct conn_key *key, bool ipv6)
{
    put_endpoint(b, &key->src, ipv6);
    put_endpoint(b, &key->dst, ipv6);
}

/* Appends what a packet can change.  If the summary says that it is open, only
 * TCP's windows can be changing, and those are out of date when read anyway.
 * So most connections take no lock that a PMD could have to wait for. */
static void
put_progress(struct ofpbuf *b, struct state_connection *head,
             struct conn *conn)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    union conn_summary summary = conn_get_summary(conn);
    bool locks = summary.kind == CONN_NOT_OPEN || summary.has_label;

    if (locks) {
        ovs_mutex_lock(&conn->lock);
    }
    head->mark = htonl(locks ? conn->mark : summary.mark);
    if (head->protocol == IPPROTO_TCP) {
        const struct spillway_tcp_peer *peer = spillway_conn_tcp_peers(conn);
        struct state_tcp *tcp = ofpbuf_put_uninit(b, 2 * sizeof *tcp);

        for (int i = 0; i < 2; i++) {
            tcp[i] = (struct state_tcp) {
                htonl(peer[i].seqlo), htonl(peer[i].seqhi),
                htons(peer[i].max_win), peer[i].wscale, peer[i].state,
            };
        }
    } else {
        head->progress = (locks ? *spillway_conn_progress(conn)
                          : summary.kind == CONN_UDP_ANSWERED
                          ? SPILLWAY_UDP_ANSWERED : SPILLWAY_UDP_REPEATED);
    }
    if (!locks) {
        return;
    }

    if (!ovs_u128_is_zero(conn->label)) {
        ovs_be128 label = hton128(conn->label);

        head->flags |= STATE_CONN_LABEL;
        ofpbuf_put(b, &label, sizeof label);
    }
    if (conn->alg_related) {
        ovs_be32 protocol = htonl(conn->parent_key.nw_proto);

        head->flags |= STATE_CONN_RELATED;
        put_tuple(b, &conn->parent_key, head->flags & STATE_CONN_IPV6);
        ofpbuf_put(b, &protocol, sizeof protocol);
    }
    if (conn->alg) {
        struct state_helper *helper = ofpbuf_put_zeros(b, sizeof *helper);

        head->flags |= STATE_CONN_HELPER;
        helper->skew = htonl(conn->seq_skew);
        helper->skews_replies = conn->seq_skew_dir;
        ovs_strlcpy(helper->name, conn->alg, sizeof helper->name);
    }
    ovs_mutex_unlock(&conn->lock);
}

static void
put_conn(struct state_writer *w, struct conn *conn)
{
    const struct conn_key *key = spillway_conn_key(conn, false);
    bool ipv6 = key->dl_type == htons(ETH_TYPE_IPV6);
    struct state_connection head = {
        .ms_left = state_ms_left(w, spillway_conn_expiration(conn)),
        .zone = htons(key->zone),
        .protocol = key->nw_proto,
        .flags = ((ipv6 ? STATE_CONN_IPV6 : 0)
                  | (conn->tp_id ? STATE_CONN_POLICY : 0)),
        .nat = conn->nat_action,
    };
    uint64_t stub[256 / 8];
    struct ofpbuf b;

    if (head.ms_left) {
        ofpbuf_use_stack(&b, stub, sizeof stub);
        put_tuple(&b, key, ipv6);
        put_tuple(&b, spillway_conn_key(conn, true), ipv6);
        put_progress(&b, &head, conn);
        state_put(w, STATE_CONNECTION, &head, sizeof head, b.data, b.size);
        w->counts[STATE_CONNECTIONS]++;
    }
}

static void
start_zone(struct state_writer *w, uint16_t zone)
{
    struct state_zone record = { .zone = htonl(zone) };

    state_marks_add_zone(&w->marks, zone, state_writer_next_offset(w));
    state_put(w, STATE_ZONE_START, &record, sizeof record, NULL, 0);
}

/* Appends the connections of one segment, or returns false at the end.
 * '*zone' is that of the last one so far. */
static bool
put_segment(struct state_writer *w, const struct conn_table *table,
            struct spillway_conn_cursor *cursor, uint32_t *zone)
{
    enum { BATCH = 16 };
    struct conn *conns[BATCH];
    size_t n;

    if (!conn_table_next_segment(table, NULL, cursor)) {
        return false;
    }
    do {
        for (n = 0; n < BATCH && (conns[n] = conn_segment_next(cursor)); n++) {
            for (size_t i = 0; i < SPILLWAY_CONN_SIZE; i += CACHE_LINE_SIZE) {
                OVS_PREFETCH((char *) conns[n] + i);
            }
        }
        if (n && *zone != cursor->zone) {
            *zone = cursor->zone;
            start_zone(w, *zone);
        }
        for (size_t i = 0; i < n; i++) {
            put_conn(w, conns[i]);
        }
    } while (n == BATCH);
    return true;
}

/* Writes the connections of the userspace datapath.  Any thread may call this,
 * beside running traffic.  It quiesces. */
void
state_save_connections(struct state_writer *w)
{
    struct spillway_conn_cursor cursor = { .zone = 0 };
    const struct conn_table *table;
    uint32_t zone = UINT32_MAX;
    bool ok = true;

    while (ok && (table = conn_table_latest())
           && put_segment(w, table, &cursor, &zone)) {
        if (w->buffer.size >= CHUNK_SIZE) {
            ovsrcu_quiesce_start();
            ok = state_writer_flush(w);
            ovsrcu_quiesce_end();
        }
    }
}

/* Reading. */

static bool
pull(struct ofpbuf *b, void *to, size_t size)
{
    const void *from = ofpbuf_try_pull(b, size);

    if (from) {
        memcpy(to, from, size);
    }
    return from != NULL;
}

static bool
pull_tuple(struct ofpbuf *b, const struct state_connection *head,
           struct conn_key *key)
{
    bool ipv6 = head->flags & STATE_CONN_IPV6;

    key->dl_type = htons(ipv6 ? ETH_TYPE_IPV6 : ETH_TYPE_IP);
    key->zone = ntohs(head->zone);
    key->nw_proto = head->protocol;
    return (pull(b, &key->src.addr, ipv6 ? 16 : 4)
            && pull(b, &key->src.port, 4)
            && pull(b, &key->dst.addr, ipv6 ? 16 : 4)
            && pull(b, &key->dst.port, 4));
}

static bool
pull_peer(struct ofpbuf *b, struct spillway_tcp_peer *peer)
{
    struct state_tcp tcp;

    if (!pull(b, &tcp, sizeof tcp)) {
        return false;
    }
    *peer = (struct spillway_tcp_peer) {
        ntohl(tcp.sent), ntohl(tcp.may_send), ntohs(tcp.max_window), tcp.scale,
        tcp.state,
    };
    return (tcp.state <= CT_DPIF_TCPS_TIME_WAIT
            && (tcp.scale & SPILLWAY_WSCALE_SHIFT) <= SPILLWAY_WSCALE_MAX);
}

/* Returns false if 'record' is no connection that conntrack could have. */
bool
state_conn_parse(struct ofpbuf *record, struct state_conn *c)
{
    const struct state_connection *head = &c->head;
    ovs_be32 parent_protocol = 0;
    ovs_be128 label = { .be32 = { 0 } };
    bool icmp, ok;

    memset(c, 0, sizeof *c);
    ok = (pull(record, &c->head, sizeof c->head)
          && pull_tuple(record, head, &c->keys[0])
          && pull_tuple(record, head, &c->keys[1])
          && (head->protocol != IPPROTO_TCP
              || (pull_peer(record, &c->peers[0])
                  && pull_peer(record, &c->peers[1])))
          && (!(head->flags & STATE_CONN_LABEL)
              || pull(record, &label, sizeof label))
          && (!(head->flags & STATE_CONN_RELATED)
              || (pull_tuple(record, head, &c->parent)
                  && pull(record, &parent_protocol, sizeof parent_protocol)))
          && (!(head->flags & STATE_CONN_HELPER)
              || pull(record, &c->helper, sizeof c->helper)));
    c->label = ntoh128(label);
    c->parent.nw_proto = ntohl(parent_protocol);

    icmp = head->protocol == IPPROTO_ICMP || head->protocol == IPPROTO_ICMPV6;
    return (ok && !record->size && head->nat < 16
            && head->flags < 2 * STATE_CONN_HELPER
            && head->progress <= (icmp ? 1 : SPILLWAY_UDP_ANSWERED)
            && !c->helper.name[sizeof c->helper.name - 1]
            && !c->helper.name[strspn(c->helper.name, HELPER_LETTERS)]);
}

/* Gives 'ct' the connection 'c', with the timeout 'policy' if it had one. */
enum state_fate
state_conn_restore(struct conntrack *ct, const struct state_conn *c,
                   long long int expiration, uint32_t policy)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    const struct state_connection *head = &c->head;
    struct conn *conn;
    unsigned int limit;

    atomic_read_relaxed(&ct->n_conn_limit, &limit);
    if (atomic_count_get(&ct->n_conn) >= limit) {
        return STATE_NO_ROOM;
    }

    conn = spillway_conn_create(c->keys);
    atomic_init(&conn->expiration, expiration);
    conn->mark = ntohl(head->mark);
    conn->label = c->label;
    conn->nat_action = head->nat;
    conn->tp_id = head->flags & STATE_CONN_POLICY ? policy : 0;
    conn->alg_related = head->flags & STATE_CONN_RELATED;
    conn->parent_key = c->parent;
    if (head->flags & STATE_CONN_HELPER) {
        conn->alg = xstrdup(c->helper.name);
        conn->seq_skew = (int32_t) ntohl(c->helper.skew);
        conn->seq_skew_dir = c->helper.skews_replies;
    }
    if (head->protocol == IPPROTO_TCP) {
        memcpy(spillway_conn_tcp_peers(conn), c->peers, sizeof c->peers);
        conn->spillway.unheard = 3;
    } else {
        *spillway_conn_progress(conn) = head->progress;
    }
    spillway_conn_changed(conn);
    conntrack_adopt(ct, conn, c->keys[0].zone);
    return STATE_RESTORED;
}
