/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_CONNTRACK_H
#define OVS_INSIDE_CONNTRACK_H 1

/* What the state file needs of all that is private to Open vSwitch's
 * lib/conntrack.c.  Only that file includes this. */

#include "ovs/conntrack-hooks.h"

/* Adds 'conn', which is complete, whatever the limit of its 'zone'. */
void
conntrack_adopt(struct conntrack *ct, struct conn *conn, uint16_t zone)
{
    struct zone_limit *zl;

    ovs_mutex_lock(&ct->ct_lock);
    zl = zone_limit_lookup_or_default(ct, zone);
    conn->admit_zone = zl ? zl->czl.zone : INVALID_ZONE;
    if (zl) {
        conn->zone_limit_seq = zl->czl.zone_limit_seq;
        atomic_count_inc(&zl->czl.count);
    }
    spillway_conn_insert(ct, conn);
    conn_expire_push_front(ct, conn);
    atomic_count_inc(&ct->n_conn);
    ovs_mutex_unlock(&ct->ct_lock);
}

#endif /* ovs/inside-conntrack.h */
