/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/info.h"

static const char *const helper_names[] = {
    [CONN_HELPER_FTP] = "ftp",
    [CONN_HELPER_TFTP] = "tftp",
};

/* Returns null for none. */
const char *
conn_helper_name(enum conn_helper_type type)
{
    return helper_names[type];
}

/* 'name' may be null. */
enum conn_helper_type
conn_helper_from_name(const char *name)
{
    for (size_t i = 1; name && i < ARRAY_SIZE(helper_names); i++) {
        if (!strcmp(name, helper_names[i])) {
            return i;
        }
    }
    return CONN_HELPER_NONE;
}

void
conn_get_info(const struct conn_thread *t, uint32_t id, struct conn_info *info)
{
    const struct conn *conn = &t->all[id];
    struct conn_helper *helper = conn_helper(t->all, conn);
    int32_t ticks = conn_last_used(conn) + conn_timeout(t, conn) - t->now;

    *info = (struct conn_info) {
        .ms_left = MAX(ticks, 0) * (long long int) CONN_TICK_MS,
        .label = conn_label(t->all, conn),
        .mark = read_relaxed(&conn->mark),
        .timeouts = conn_timeout_set(conn),
        .traits = conn->traits,
    };
    for (int i = 0; i < 2; i++) {
        const struct conn_side *side = &conn->sides[i];

        conn_get_tuple(t->all, conn_entry(id, i), conn_key_is_ipv6(&side->key),
                       &info->tuples[i]);
        info->n_packets[i] = read_relaxed(&side->n_packets);
        info->n_bytes[i] = read_relaxed(&side->n_bytes);
    }
    conn_protocol_of(&conn->sides->key)->save(conn, &info->progress);

    if (helper) {
        info->helper = helper->type;
        info->parent = helper->parent;
        ovs_mutex_lock(&helper->mutex);
        info->skews[0] = helper->skews[0].after;
        info->skews[1] = helper->skews[1].after;
        ovs_mutex_unlock(&helper->mutex);
    }
}
