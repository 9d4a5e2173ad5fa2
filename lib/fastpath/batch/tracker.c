/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The parts of the ct action that are rare or take a lock. */

#include <config.h>
#include "fastpath/track.h"

#include "coverage.h"
#include "fastpath/batch/snapshot.h"
#include "ovs-thread.h"

COVERAGE_DEFINE(conntrack_prefetch);

void
fastpath_tracker_open(struct tracker *tracker, const struct fastpath *fp)
{
    struct conntrack *ct = dp_netdev_pmd_conntrack(fp->pmd);
    long long int now = fp->pmd->ctx.now / 1000;

    *tracker = (struct tracker) {
        .ct = ct,
        .table = ct->table,
        .now = now,
        .thread = ovsthread_id_self(),
        .checks_windows = conntrack_get_tcp_seq_chk(ct),
        .verifies = fp->mode == FASTPATH_VERIFY,
        .policy = UINT32_MAX,
    };
}

void
fastpath_tracker_close(const struct tracker *tracker)
{
    COVERAGE_ADD(conntrack_prefetch, tracker->n_lookups);
}

bool
fastpath_tracker_use_policy(struct tracker *tracker, uint16_t policy)
{
    if (!conn_get_lifetimes(tracker->ct, policy, tracker->lifetimes)) {
        return false;
    }
    tracker->policy = policy;
    return true;
}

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
uintptr_t
fastpath_track_search(const struct tracker *tracker,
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
void
fastpath_track_prepare(const struct tracker *tracker,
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

struct track_marks
fastpath_track_marks(struct conn *conn)
{
    struct track_marks marks;

    ovs_mutex_lock(&conn->lock);
    marks = (struct track_marks) { conn->label, conn->mark };
    ovs_mutex_unlock(&conn->lock);
    return marks;
}

/* Only with the window lock is a write sure to show in the connection's
 * turn. */
void
fastpath_track_refresh(const struct tracker *tracker, struct conn *conn,
                       long long int expiration)
{
    conn_window_lock(conn);
    conn_set_expiration(conn, expiration, tracker->thread);
    conn_window_unlock(conn);
}

/* Notes that the next ct action of 'ctx' has found 'entry'. */
void
fastpath_track_snapshot(struct pipeline *p, const struct packet_ctx *ctx,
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
