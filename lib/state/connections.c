/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "state/connections.h"

#include "conntrack/datapath.h"
#include "conntrack/icmp.h"
#include "conntrack/table.h"
#include "timeval.h"

/* Between two writes, which hold up no RCU. */
#define CHUNK_SIZE (1024 * 1024)

#define HELPER_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789"

enum { STATE_NAT_SOURCE = 1, STATE_NAT_DESTINATION = 4 };

BUILD_ASSERT_DECL(CT_DPIF_TCPS_CLOSED == 0 && CT_DPIF_TCPS_ESTABLISHED == 4
                  && CT_DPIF_TCPS_TIME_WAIT == 10);

/* What follows each address of a tuple. */
struct state_port {
    ovs_be16 port;
    uint8_t icmp_type, icmp_code;
};

static void
put_tuple(struct ofpbuf *b, const struct conn_tuple *tuple)
{
    union conn_key key = tuple->key;

    for (int i = 0; i < 2; i++) {
        struct state_port port = { .port = i ? key.dst_port : key.src_port };

        if (conn_key_is_icmp(&key)) {
            port.icmp_type = conn_icmp_type(&key);
            key.kind ^= CONN_KIND_ICMP_REPLY;
        }
        ofpbuf_put(b, conn_address(tuple, !i), conn_address_size(tuple));
        ofpbuf_put(b, &port, sizeof port);
    }
}

static void
put_progress(struct ofpbuf *b, struct state_connection *head,
             const struct conn_info *info)
{
    const struct conn_progress *progress = &info->progress;

    if (head->protocol != IPPROTO_TCP) {
        head->progress = (conn_key_is_icmp(&info->tuples->key)
                          ? progress->step == CONN_ANSWERED : progress->step);
        return;
    }
    for (int i = 0; i < 2; i++) {
        const struct conn_tcp_progress *side = &progress->tcp[i];
        struct state_tcp tcp = {
            htonl(side->sent), htonl(side->may_send), htons(side->max_window),
            side->scale, side->state,
        };

        ofpbuf_put(b, &tcp, sizeof tcp);
    }
}

static void
put_options(struct ofpbuf *b, struct state_connection *head,
            const struct conn_info *info)
{
    if (!ovs_u128_is_zero(info->label)) {
        ovs_be128 label = hton128(info->label);

        head->flags |= STATE_CONN_LABEL;
        ofpbuf_put(b, &label, sizeof label);
    }
    if (info->traits & CONN_RELATED) {
        ovs_be32 protocol = htonl(info->parent.key.proto);

        head->flags |= STATE_CONN_RELATED;
        put_tuple(b, &info->parent);
        ofpbuf_put(b, &protocol, sizeof protocol);
    }
    if (info->helper) {
        struct state_helper *helper = ofpbuf_put_zeros(b, sizeof *helper);

        /* One NAT hides one of the two hosts, so only its offers change. */
        head->flags |= STATE_CONN_HELPER;
        helper->skews_replies = !info->skews[0] && info->skews[1];
        helper->skew = htonl(info->skews[helper->skews_replies]);
        ovs_strlcpy(helper->name, conn_helper_name(info->helper),
                    sizeof helper->name);
    }
}

/* Appends the contents of a STATE_CONNECTION record to 'b', which must have
 * room for STATE_MAX_CONN_SIZE bytes. */
void
state_conn_encode(const struct conn_info *info, struct ofpbuf *b)
{
    const union conn_key *key = &info->tuples->key;
    struct state_connection *head = ofpbuf_put_uninit(b, sizeof *head);

    *head = (struct state_connection) {
        .ms_left = htonl(MIN(info->ms_left, STATE_FOR_EVER - 1)),
        .mark = htonl(info->mark),
        .zone = htons(key->zone),
        .protocol = key->proto,
        .flags = ((conn_key_is_ipv6(key) ? STATE_CONN_IPV6 : 0)
                  | (info->timeouts ? STATE_CONN_POLICY : 0)),
        .nat = (info->traits & CONN_SNAT ? STATE_NAT_SOURCE
                : info->traits & CONN_DNAT ? STATE_NAT_DESTINATION : 0),
    };
    put_tuple(b, &info->tuples[0]);
    put_tuple(b, &info->tuples[1]);
    put_progress(b, head, info);
    put_options(b, head, info);
}

static void
put_conn(struct state_writer *w, const struct conn_info *info)
{
    uint64_t stub[STATE_MAX_CONN_SIZE / 8];
    struct ofpbuf b;

    ofpbuf_use_stack(&b, stub, sizeof stub);
    state_conn_encode(info, &b);
    state_put(w, STATE_CONNECTION, b.data, b.size, NULL, 0);
    w->counts[STATE_CONNECTIONS]++;
}

static void
start_zone(struct state_writer *w, uint16_t zone)
{
    struct state_zone record = { .zone = htonl(zone) };

    state_marks_add_zone(&w->marks, zone, state_writer_next_offset(w));
    state_put(w, STATE_ZONE_START, &record, sizeof record, NULL, 0);
}

/* The ids of a zone's connections. */
struct zone_list {
    uint32_t *ids;
    size_t n, allocated;
};

/* Returns a list for each zone, since the file keeps those apart. */
static struct zone_list *
list_zones(const struct conn_thread *t)
{
    struct zone_list *lists = xcalloc(MAX_ZONE + 1, sizeof *lists);

    for (uint32_t id = 0; (id = conn_next(t, NULL, id));) {
        struct zone_list *list = &lists[t->all[id].sides->key.zone];

        if (list->n == list->allocated) {
            list->ids = x2nrealloc(list->ids, &list->allocated,
                                   sizeof *list->ids);
        }
        list->ids[list->n++] = id;
    }
    return lists;
}

/* Appends those in 'list' that are still connections of 'zone'.  Returns false
 * on an error, or if the tracker has gone. */
static bool
put_zone(struct state_writer *w, const struct conn_thread *t, uint16_t zone,
         const struct zone_list *list)
{
    enum { PREFETCH_AHEAD = 8 };
    uint64_t secret = t->secret.words[0];   /* Tells trackers apart. */

    start_zone(w, zone);
    for (size_t i = 0; i < list->n; i++) {
        const struct conn *conn = &t->all[list->ids[i]];
        const struct conntrack *ct;
        struct conn_info info;
        bool ok;

        if (i + PREFETCH_AHEAD < list->n) {
            OVS_PREFETCH(&t->all[list->ids[i + PREFETCH_AHEAD]]);
            OVS_PREFETCH(&t->all[list->ids[i + PREFETCH_AHEAD]].sides[1]);
        }
        if (conn_is_live(conn) && conn->sides->key.zone == zone) {
            conn_get_info(t, list->ids[i], &info);
            if (info.ms_left) {
                put_conn(w, &info);
            }
        }
        if (w->buffer.size >= CHUNK_SIZE) {
            ovsrcu_quiesce_start();
            ok = state_writer_flush(w);
            ovsrcu_quiesce_end();
            ct = conn_latest_tracker();
            if (!ok || !ct || ct->secret.words[0] != secret) {
                return false;
            }
        }
    }
    return true;
}

/* Writes the connections of the userspace datapath.  Any thread may call this,
 * beside running traffic.  It quiesces. */
void
state_save_connections(struct state_writer *w)
{
    struct conntrack *ct = conn_latest_tracker();
    struct zone_list *lists;
    bool ok = true;

    if (!ct) {
        return;
    }
    lists = list_zones(conn_begin(ct, w->now_ms));
    for (size_t zone = 0; zone <= MAX_ZONE; zone++) {
        if (ok && lists[zone].n) {
            ok = put_zone(w, conn_begin(ct, w->now_ms), zone, &lists[zone]);
        }
        free(lists[zone].ids);
    }
    free(lists);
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
           struct conn_tuple *tuple)
{
    bool ipv6 = head->flags & STATE_CONN_IPV6;
    union conn_key *key = &tuple->key;
    struct state_port ports[2];

    *key = (union conn_key) {
        .zone = ntohs(head->zone), .proto = head->protocol, .kind = ipv6,
    };
    for (int i = 0; i < 2; i++) {
        if (!pull(b, conn_address(tuple, !i), conn_address_size(tuple))
            || !pull(b, &ports[i], sizeof ports[i])) {
            return false;
        }
    }
    key->src_port = ports[0].port;
    key->dst_port = ports[1].port;
    return (key->proto != conn_icmp_proto(ipv6)
            || conn_icmp_set_type(key, ports[0].icmp_type));
}

static bool
pull_tcp(struct ofpbuf *b, struct conn_tcp_progress *side)
{
    struct state_tcp tcp;

    if (!pull(b, &tcp, sizeof tcp)) {
        return false;
    }
    *side = (struct conn_tcp_progress) {
        ntohl(tcp.sent), ntohl(tcp.may_send), ntohs(tcp.max_window), tcp.scale,
        tcp.state,
    };
    return (tcp.state <= CT_DPIF_TCPS_TIME_WAIT
            && (tcp.scale & CONN_SCALE_SHIFT) <= CONN_SCALE_MAX);
}

static bool
pull_helper(struct ofpbuf *b, struct conn_info *info)
{
    struct state_helper helper;

    if (!pull(b, &helper, sizeof helper) || helper.name[sizeof helper.name - 1]
        || helper.name[strspn(helper.name, HELPER_LETTERS)]) {
        return false;
    }
    info->helper = conn_helper_from_name(helper.name);
    info->skews[helper.skews_replies != 0] = (int32_t) ntohl(helper.skew);
    return true;
}

/* Returns false if 'record' is no connection that conntrack could have. */
bool
state_conn_parse(struct ofpbuf *record, struct state_conn *c)
{
    const struct state_connection *head = &c->head;
    struct conn_info *info = &c->info;
    ovs_be128 label = { .be32 = { 0 } };
    ovs_be32 parent_protocol = 0;
    struct conn_tuple mirror;
    bool icmp;

    memset(c, 0, sizeof *c);
    if (!(pull(record, &c->head, sizeof c->head)
          && pull_tuple(record, head, &info->tuples[0])
          && pull_tuple(record, head, &info->tuples[1])
          && (head->protocol != IPPROTO_TCP
              || (pull_tcp(record, &info->progress.tcp[0])
                  && pull_tcp(record, &info->progress.tcp[1])))
          && (!(head->flags & STATE_CONN_LABEL)
              || pull(record, &label, sizeof label))
          && (!(head->flags & STATE_CONN_RELATED)
              || (pull_tuple(record, head, &info->parent)
                  && pull(record, &parent_protocol, sizeof parent_protocol)))
          && (!(head->flags & STATE_CONN_HELPER)
              || pull_helper(record, info)))) {
        return false;
    }

    icmp = conn_key_is_icmp(&info->tuples->key);
    mirror = info->tuples[0];
    conn_tuple_reverse(&mirror);
    info->label = ntoh128(label);
    info->mark = ntohl(head->mark);
    info->parent.key.proto = ntohl(parent_protocol);
    info->progress.step = head->progress << icmp;
    info->traits = (
        (head->nat & STATE_NAT_SOURCE ? CONN_SNAT
         : head->nat & STATE_NAT_DESTINATION ? CONN_DNAT : 0)
        | (conn_tuple_equals(&mirror, &info->tuples[1]) ? 0 : CONN_REWRITES)
        | (head->flags & STATE_CONN_RELATED ? CONN_RELATED : 0));
    return (!record->size && head->nat < 16
            && head->flags < 2 * STATE_CONN_HELPER
            && head->progress << icmp <= CONN_ANSWERED);
}

/* Makes room at once for about as many connections as 'r' can have. */
void
state_expect_connections(struct conntrack *ct, const struct state_reader *r)
{
    enum { BYTES_PER_ENTRY = 32 };

    conn_index_reserve(&ct->index, r->size / BYTES_PER_ENTRY);
}

/* Gives 'ct' the connection 'c', with the timeout 'policy' if it had one. */
enum state_fate
state_conn_restore(struct conntrack *ct, struct state_conn *c,
                   long long int now, long long int ms_left, uint32_t policy)
{
    struct conn_thread *t = conn_begin(ct, now);
    enum conn_restoral result;

    c->info.ms_left = ms_left;
    c->info.timeouts = conn_timeouts_set_of(&ct->timeouts, policy);
    result = conn_restore(t, &c->info);
    return (result == CONN_RESTORED ? STATE_RESTORED
            : result == CONN_NO_ROOM ? STATE_NO_ROOM : STATE_OUTDATED);
}
