/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_BARRED_H
#define CONNTRACK_BARRED_H 1

/* Tuples that NAT may not use for a while, in any zone.
 *
 * ovn-controller flushes a router's zones before it removes the router's
 * rules.  A packet that comes in between would be translated anew, perhaps to
 * another host's port, while its connection lives on at another gateway.
 *
 * Only hashes are kept, so with a million connections barred, about one other
 * tuple in 2,000 is too.
 *
 *
 * Thread-safety
 * =============
 *
 * One thread at a time may change the set.  Any may read it. */

#include "conntrack/table.h"

void conn_bar(struct conn_thread *, uint32_t id, long long int until);
void conn_free_bars(struct conntrack *);
bool conn_is_barred__(const struct conn_thread *, const struct cmap *,
                      const struct conn_tuple *);

static inline bool
conn_is_barred(const struct conn_thread *t, const struct conn_tuple *tuple)
{
    const struct cmap *barred = ovsrcu_get(struct cmap *, &t->ct->barred);

    return OVS_UNLIKELY(barred) && conn_is_barred__(t, barred, tuple);
}

#endif /* conntrack/barred.h */
