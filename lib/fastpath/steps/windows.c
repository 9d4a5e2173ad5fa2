/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Moves the windows of TCP connections, for packets that are otherwise sure to
 * be hits. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "fastpath/batch/order.h"
#include "fastpath/batch/windows.h"

/* Moves by 'segment' the windows of all the connections that 't' touches and
 * returns true, or else of none. */
static inline ALWAYS_INLINE bool
move_windows(const struct tracker *tracker, const struct tracking *t,
             const struct conn_tcp_segment *segment)
{
    const struct touch *end = &t->touches[t->total.n_touches];
    const struct touch *touch;
    bool passed = true;

    for (touch = t->touches; touch < end; touch++) {
        if (OVS_UNLIKELY(
                !conn_window_trylock(conn_entry_conn(touch->entry)))) {
            while (touch > t->touches) {
                conn_window_unlock(conn_entry_conn((--touch)->entry));
            }
            return fastpath_move_windows(tracker, t, segment, NULL);
        }
        passed &= touch_accepts(tracker, touch, segment);
    }
    for (touch = t->touches; touch < end; touch++) {
        if (OVS_LIKELY(passed)) {
            touch_advance(touch, segment);
            touch_refresh(tracker, touch);
        }
        conn_window_unlock(conn_entry_conn(touch->entry));
    }
    return passed;
}

static inline ALWAYS_INLINE void
windows(struct pipeline *p, struct packet_list *list, bool ipv6, bool verifies)
{
    size_t n = 0;

    FOR_EACH_CTX (ctx, list) {
        const struct tracking *t = ctx->tracking;

        if (OVS_UNLIKELY(p->misses && p->misses & ctx_bit(p, ctx))) {
            continue;
        } else if (t->total.n_touches) {
            struct conn_tcp_segment segment = read_segment(&ctx->frame, ipv6);

            if (OVS_UNLIKELY(verifies
                             ? !fastpath_move_windows(&p->tracker, t, &segment,
                                                      ctx_snapshots(p, ctx))
                             : !move_windows(&p->tracker, t, &segment))) {
                fastpath_miss_late(p, ctx, FASTPATH_MISS_WINDOW);
                continue;
            }
        }
        list->at[n++] = ctx;
    }
    list->n = n;
}

/* Makes a miss of each packet that is out of its window, and of the rest of
 * its connection, and removes them from 'list'. */
void
VARIANT(windows)(struct pipeline *p, struct packet_list *list)
{
    SPECIALIZE(windows, p->tracker.verifies, p, list);
}
