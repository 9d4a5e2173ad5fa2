/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The ct action, for packets that change no connection's state.
 *
 * That covers UDP once its connection has had two packets, TCP between the
 * handshake and the first FIN or RST, and any lookup that finds nothing and
 * commits nothing.  Every other packet stops at the tail that starts with the
 * ct action.
 *
 * Like the rest of a walk this only changes its context, except that it
 * keeps a UDP connection alive.  Stock would do the same if the packet went on
 * to miss.  Moving TCP's windows cannot be done twice, so that waits for
 * windows.c.
 *
 * UDP takes no lock.  A request that crosses the first reply on another PMD
 * can thus leave the timeout for unanswered UDP, until the next packet. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "fastpath/batch/shortcut.h"
#include "fastpath/batch/tracker.h"

/* How many packets ahead connections are fetched. */
#define TRACK_LEAD 8

#define TRACK_NAT_BITS (CS_SRC_NAT | CS_DST_NAT)

/* The addresses and ports to look up. */
struct track_ends {
    const void *src, *dst;
    ovs_be16 src_port, dst_port;
};

static inline ALWAYS_INLINE struct track_ends
track_ends(const struct packet_ctx *ctx, bool ipv6)
{
    const struct fastpath_key *key = &ctx->key;
    const void *src = ipv6 ? (const void *) &key->a6.src : &key->f.nw_src;
    const void *dst = ipv6 ? (const void *) &key->a6.dst : &key->f.nw_dst;

    return (ctx->tracking->reversed
            ? (struct track_ends) { dst, src, key->f.tp_dst, key->f.tp_src }
            : (struct track_ends) { src, dst, key->f.tp_src, key->f.tp_dst });
}

struct track_marks {
    ovs_u128 label;
    uint32_t mark;
};

static void
make_key(const struct packet_ctx *ctx, struct conn_key *key)
{
    bool ipv6 = ctx->frame.ipv6;
    size_t size = ipv6 ? sizeof(struct in6_addr) : sizeof(ovs_be32);
    struct track_ends ends = track_ends(ctx, ipv6);

    memset(key, 0, sizeof *key);
    memcpy(&key->src.addr, ends.src, size);
    memcpy(&key->dst.addr, ends.dst, size);
    key->src.port = ends.src_port;
    key->dst.port = ends.dst_port;
    key->dl_type = htons(ipv6 ? ETH_TYPE_IPV6 : ETH_TYPE_IP);
    key->zone = ctx->action->ct.zone;
    key->nw_proto = ctx->key.f.nw_proto;
}

/* Like track_find(), after a wrong guess. */
static __attribute__((noinline)) uintptr_t
track_search(const struct tracker *tracker,
             const struct packet_ctx *ctx)
{
    struct conn_key key;

    make_key(ctx, &key);
    return conn_table_find(tracker->table, &key, ctx->tracking->hash,
                           tracker->now);
}

static void
prefetch_home(const struct tracker *tracker, const struct conn_zone *zone,
              struct track_ends ends, const struct packet_ctx *ctx)
{
    OVS_PREFETCH_WRITE(conn_zone_home(
        zone, conn_hash(tracker->table, ends.src, ends.dst, ends.src_port,
                        ends.dst_port, ctx->key.f.nw_proto,
                        ctx->frame.ipv6)));
}

/* Fetches the buckets that stock will probably add to, for a packet that has
 * no connection and stops at its ct action. */
static void
track_prepare(const struct tracker *tracker,
              const struct packet_ctx *ctx)
{
    struct track_ends e = track_ends(ctx, ctx->frame.ipv6);

    for (const struct fastpath_action *action = ctx->action;
         action->step == FASTPATH_STEP_CT; action = action->then) {
        const struct fastpath_ct *ct = &action->ct;
        const struct conn_zone *zone = conn_table_zone(tracker->table,
                                                       ct->zone);

        if (!zone) {
            continue;
        }
        prefetch_home(tracker, zone, e, ctx);
        if (ct->nat_source) {
            e.src = &ct->nat_address;
        } else if (ct->nat_destination) {
            e.dst = &ct->nat_address;
            e.dst_port = ct->nat_port ? ct->nat_port : e.dst_port;
        }
        prefetch_home(tracker, zone, (struct track_ends) {
                          e.dst, e.src, e.dst_port, e.src_port }, ctx);
    }
}

static struct track_marks
track_marks(struct conn *conn)
{
    struct track_marks marks;

    ovs_mutex_lock(&conn->lock);
    marks = (struct track_marks) { conn->label, conn->mark };
    ovs_mutex_unlock(&conn->lock);
    return marks;
}

/* Notes that the next ct action of 'ctx' has found 'entry'. */
static void
track_snapshot(struct pipeline *p, const struct packet_ctx *ctx,
               uintptr_t entry)
{
    struct conn_key key;

    if (ctx->tracking->home) {
        make_key(ctx, &key);
    } else {
        key = *conn_entry_key(entry);
    }
    conn_snapshots_add(ctx_snapshots(p, ctx), &key,
                       conn_entry_conn(entry), p->tracker.now);
}

/* Conntrack rejects port 0, and watches those of FTP and TFTP. */
static inline ALWAYS_INLINE bool
track_ports_are_plain(const union fastpath_fields *f)
{
    enum { FTP = 21, TFTP = 69 };
    uint16_t src = ntohs(f->tp_src), dst = ntohs(f->tp_dst);

    return (OVS_LIKELY(MIN(src, dst) > TFTP)
            || (src && dst && (f->nw_proto == IPPROTO_UDP
                               ? dst != TFTP : src != FTP && dst != FTP)));
}

/* Starts the lookup for 'ctx', or returns false if it is stock's work. */
static inline ALWAYS_INLINE bool
track_start(const struct tracker *tracker, struct packet_ctx *ctx, bool ipv6)
{
    static struct conn_bucket empty;

    const struct fastpath_ct *ct = &ctx->action->ct;
    struct tracking *t = ctx->tracking;
    uint8_t proto = ctx->key.f.nw_proto;
    const struct conn_zone *zone;
    struct track_ends ends;
    bool same_zone;

    if (ct->first) {
        t->fields.words[0] = 0;
        t->remembered = 0;
    }
    if (OVS_UNLIKELY(
            t->total.n_cts
            ? t->total.n_cts == FASTPATH_MAX_CTS
            : (t->fields.state & CS_INVALID
               || !fastpath_is_intact(ctx->packet, &ctx->frame, proto,
                                      ipv6)))
        || OVS_UNLIKELY(!track_ports_are_plain(&ctx->key.f))
        || OVS_UNLIKELY(!ctx_can_step(ctx, ipv6))) {
        return false;
    }

    same_zone = t->fields.zone == ct->zone;
    if (same_zone && t->remembered && !ct->force) {
        t->home = NULL;
        t->guess = t->remembered;
        return true;
    }

    /* After this zone's NAT, a packet looks like the answer to a reply. */
    t->reversed = same_zone && t->fields.state & TRACK_NAT_BITS;
    ends = track_ends(ctx, ipv6);
    t->hash = conn_hash(tracker->table, ends.src, ends.dst, ends.src_port,
                        ends.dst_port, proto, ipv6);
    zone = conn_table_zone(tracker->table, ct->zone);
    t->home = zone ? conn_zone_home(zone, t->hash) : &empty;
    OVS_PREFETCH(t->home);
    return true;
}

static inline ALWAYS_INLINE void
track_guess(struct packet_ctx *ctx)
{
    struct tracking *t = ctx->tracking;

    if (t->home) {
        t->guess = conn_bucket_guess(t->home, t->hash, &t->absent);
        if (t->guess) {
            spillway_conn_prefetch(conn_entry_conn(t->guess),
                                   ctx->key.f.nw_proto == IPPROTO_TCP);
        }
    }
}

/* Returns the entry that the lookup for 'ctx' finds, or 0. */
static inline ALWAYS_INLINE uintptr_t
track_find(const struct tracker *tracker, const struct packet_ctx *ctx,
           bool ipv6)
{
    const struct tracking *t = ctx->tracking;
    size_t size = ipv6 ? sizeof(struct in6_addr) : sizeof(ovs_be32);

    if (t->guess) {
        const struct conn_key *key = conn_entry_key(t->guess);
        struct track_ends ends = track_ends(ctx, ipv6);

        if (OVS_LIKELY(!memcmp(&key->src.addr, ends.src, size)
                       && !memcmp(&key->dst.addr, ends.dst, size)
                       && key->src.port == ends.src_port
                       && key->dst.port == ends.dst_port
                       && key->nw_proto == ctx->key.f.nw_proto
                       && key->dl_type == htons(ipv6 ? ETH_TYPE_IPV6
                                                     : ETH_TYPE_IP)
                       && tracker->now < spillway_conn_expiration(
                           conn_entry_conn(t->guess)))) {
            return t->guess;
        }
    } else if (OVS_LIKELY(t->absent)) {
        return 0;
    }
    return track_search(tracker, ctx);
}

static inline ALWAYS_INLINE void
track_set_fields(union fastpath_ct_fields *fields, uint8_t state,
                 uint16_t zone, uint32_t mark, ovs_u128 label, bool ipv6)
{
    fields->state = state;
    fields->tuple_ipv6 = ipv6;
    fields->zone = zone;
    fields->mark = mark;
    fields->label = label;
}

static inline ALWAYS_INLINE void
track_set_tuple(union fastpath_ct_fields *fields, struct track_ends ends,
                uint8_t proto, bool ipv6)
{
    if (ipv6) {
        struct ovs_key_ct_tuple_ipv6 *tuple = &fields->tuple.ipv6;

        memcpy(&tuple->ipv6_src, ends.src, sizeof tuple->ipv6_src);
        memcpy(&tuple->ipv6_dst, ends.dst, sizeof tuple->ipv6_dst);
        tuple->src_port = ends.src_port;
        tuple->dst_port = ends.dst_port;
        tuple->ipv6_proto = proto;
    } else {
        struct ovs_key_ct_tuple_ipv4 *tuple = &fields->tuple.ipv4;

        memcpy(&tuple->ipv4_src, ends.src, sizeof tuple->ipv4_src);
        memcpy(&tuple->ipv4_dst, ends.dst, sizeof tuple->ipv4_dst);
        tuple->src_port = ends.src_port;
        tuple->dst_port = ends.dst_port;
        tuple->ipv4_proto = proto;
    }
}

/* Ends the ct action of 'ctx', which has no connection, or returns false
 * and changes nothing. */
static inline ALWAYS_INLINE bool
track_stranger(const struct tracker *tracker, struct packet_ctx *ctx,
               bool ipv6)
{
    const struct fastpath_ct *ct = &ctx->action->ct;
    const union fastpath_fields *f = &ctx->key.f;
    uint16_t flags = TCP_FLAGS(f->tcp_flags) & ~(TCP_ECE | TCP_CWR);
    struct tracking *t = ctx->tracking;
    struct conn_zone *zone;

    if (ct->commit) {
        track_prepare(tracker, ctx);
        return false;
    } else if (t->reversed
               || (f->nw_proto == IPPROTO_TCP && flags != TCP_SYN
                   && (flags & (TCP_SYN | TCP_ACK)) != TCP_ACK)) {
        return false;
    }

    /* A helper may be expecting it. */
    zone = conn_table_zone(tracker->table, ct->zone);
    if (zone && OVS_UNLIKELY(conn_zone_has_helpers(zone))) {
        return false;
    }

    track_set_fields(&t->fields, CS_NEW | CS_TRACKED, ct->zone, 0,
                     OVS_U128_ZERO, ipv6);
    track_set_tuple(&t->fields, track_ends(ctx, ipv6), f->nw_proto, ipv6);
    t->remembered = 0;
    ctx_take(ctx, ctx->action->then, ipv6, true);
    return true;
}

/* Gives 'key' what NAT makes of it in the direction of 'entry', and returns
 * the bit of ct_state that says so. */
static inline ALWAYS_INLINE uint8_t
track_translate(struct fastpath_key *key, uintptr_t entry, uint8_t nat,
                bool ipv6)
{
    const struct conn_key *other = conn_entry_key(entry ^ 1);
    bool source = (nat == NAT_ACTION_SRC) != conn_entry_is_reply(entry);

    if (ipv6) {
        *(source ? &key->a6.src : &key->a6.dst)
            = (source ? &other->dst : &other->src)->addr.ipv6;
    } else {
        *(source ? &key->f.nw_src : &key->f.nw_dst)
            = (source ? &other->dst : &other->src)->addr.ipv4;
    }
    key->f.tp_src = other->dst.port;
    key->f.tp_dst = other->src.port;
    return source ? CS_SRC_NAT : CS_DST_NAT;
}

static inline ALWAYS_INLINE bool
track_sets_nothing(const struct fastpath_ct *ct, uint32_t mark, ovs_u128 label)
{
    return (((mark & ~ct->mark_mask) | ct->mark) == mark
            && (!ct->sets_label
                || (((label.u64.lo & ~ct->label_mask.u64.lo)
                     | ct->label.u64.lo) == label.u64.lo
                    && ((label.u64.hi & ~ct->label_mask.u64.hi)
                        | ct->label.u64.hi) == label.u64.hi)));
}

/* Passes the packet of 'ctx' on the connection of 'entry', and updates
 * '*state', or returns false and changes nothing. */
static inline ALWAYS_INLINE bool
track_update(struct tracker *tracker, struct packet_ctx *ctx, uintptr_t entry,
             union conn_summary summary, uint8_t *state)
{
    const ovs_be16 control = htons(TCP_SYN | TCP_FIN | TCP_RST | TCP_ACK);
    bool reply = conn_entry_is_reply(entry);

    if (OVS_UNLIKELY(reply && (summary.kind == CONN_UDP_UNANSWERED
                               || ctx->action->ct.force))
        || OVS_UNLIKELY(summary.kind == CONN_TCP_ESTABLISHED
                        && (ctx->key.f.tcp_flags & control)
                           != htons(TCP_ACK))
        || !track_keep_alive(tracker, ctx->tracking, entry, summary)) {
        return false;
    }

    *state = (summary.kind == CONN_UDP_UNANSWERED ? *state | CS_NEW
              : (*state & ~CS_NEW) | CS_ESTABLISHED | reply * CS_REPLY_DIR);
    return true;
}

/* Like track_stranger(), for a packet that goes the way of 'entry'. */
static inline ALWAYS_INLINE bool
track_known(struct tracker *tracker, struct packet_ctx *ctx, uintptr_t entry,
            bool ipv6)
{
    const struct fastpath_action *then = ctx->action->then;
    const struct fastpath_ct *ct = &ctx->action->ct;
    struct conn *conn = conn_entry_conn(entry);
    union conn_summary summary = conn_get_summary(conn);
    struct tracking *t = ctx->tracking;
    uint8_t state = t->fields.zone == ct->zone ? t->fields.state : 0;
    ovs_u128 label = OVS_U128_ZERO;
    uint32_t mark = summary.mark;

    if (OVS_UNLIKELY(summary.kind == CONN_NOT_OPEN)) {
        return false;
    } else if (summary.has_label) {
        struct track_marks marks = track_marks(conn);

        label = marks.label;
        mark = marks.mark;
    }
    if (OVS_UNLIKELY(!track_sets_nothing(ct, mark, label))) {
        return false;
    }

    /* Conntrack passes a packet only once on a connection it remembers. */
    if (t->home) {
        const struct conn_key *first = spillway_conn_key(conn, false);

        if (OVS_UNLIKELY(!track_update(tracker, ctx, entry, summary,
                                       &state))) {
            return false;
        }
        track_set_tuple(&t->fields, (struct track_ends) {
                            &first->src.addr, &first->dst.addr,
                            first->src.port, first->dst.port },
                        first->nw_proto, ipv6);
    }

    /* Where the actions that follow leave the tuple alone, they come first.
     * Their wide load would stall on NAT's narrow stores. */
    if (!then->translates) {
        fastpath_action_apply(then, &ctx->key.f);
    }
    if (ct->nat && summary.nat && !(state & TRACK_NAT_BITS)) {
        state |= track_translate(&ctx->key, entry, summary.nat, ipv6);
        t->total.translated = true;
    }
    if (then->translates) {
        ctx_take(ctx, then, ipv6, true);
    }
    t->remembered = ct->nat ? 0 : entry;
    track_set_fields(&t->fields, state | CS_TRACKED, ct->zone, mark, label,
                     ipv6);
    return true;
}

/* Takes the stopped packets in 'lists' through the ct actions that they are
 * at, and sorts them again. */
static inline ALWAYS_INLINE void
track(struct pipeline *p, struct pass_lists *lists, bool ipv6)
{
    struct packet_list *list = &lists->stopped;
    struct ends ends = ends_of(lists);
    struct tracker *tracker = &p->tracker;
    struct packet_ctx **again = list->at;

    FOR_EACH_CTX (ctx, list) {
        *again = ctx;
        again += track_start(tracker, ctx, ipv6);
    }
    list->n = again - list->at;
    ends.stopped = list->at;
    tracker->n_lookups += list->n;

    /* A CPU has room for only so many fetches at once. */
    for (size_t i = 0; i < MIN(list->n, TRACK_LEAD); i++) {
        track_guess(list->at[i]);
    }

    for (size_t i = 0; i < list->n; i++) {
        struct packet_ctx *ctx = list->at[i];
        struct tracking *t = ctx->tracking;
        uintptr_t entry;

        if (i + TRACK_LEAD < list->n) {
            track_guess(list->at[i + TRACK_LEAD]);
        }
        entry = t->home ? track_find(tracker, ctx, ipv6) : t->guess;
        if (OVS_UNLIKELY(tracker->verifies)) {
            track_snapshot(p, ctx, entry);
        }
        if (t->total.records) {
            fastpath_shortcut_note(tracker, ctx, entry);
        }
        if (entry ? track_known(tracker, ctx,
                                entry ^ (t->home && t->reversed), ipv6)
                  : track_stranger(tracker, ctx, ipv6)) {
            t->total.n_cts++;
            ctx_go_on(ctx, ctx->action->then, ctx->action->next, &ends, true);
        }
    }
    set_ends(lists, &ends);
}

void
VARIANT(conntrack)(struct pipeline *p, struct pass_lists *lists)
{
    track_open(p);
    if (p->ipv6) {
        track(p, lists, true);
    } else {
        track(p, lists, false);
    }
}
