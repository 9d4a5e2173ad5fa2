/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/tracker.h"

#include "coverage.h"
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
