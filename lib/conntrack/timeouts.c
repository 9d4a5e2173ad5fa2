/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/timeouts.h"

#include <errno.h>

#include "hash.h"
#include "openvswitch/vlog.h"

VLOG_DEFINE_THIS_MODULE(conntrack_tp);

/* Well within what ticks can tell apart. */
#define MAX_SECONDS (2 * 365 * 24 * 60 * 60)

#define TICKS(SECONDS) DIV_ROUND_UP((SECONDS) * UINT64_C(1000), CONN_TICK_MS)

struct policy {
    struct timeout_policy up;
    uint16_t set;
};

static const struct {
    enum ct_dpif_tp_attr attribute;
    uint32_t seconds;
} defaults[] = {
#define CONN_TIMEOUT(NAME, ATTRIBUTE, SECONDS) \
    { CT_DPIF_TP_ATTR_##ATTRIBUTE, SECONDS },
    CONN_TIMEOUTS(CONN_TIMEOUT)
#undef CONN_TIMEOUT
};

static struct policy *
find_policy(const struct conn_timeouts *timeouts, uint32_t id)
{
    struct policy *policy;

    CMAP_FOR_EACH_WITH_HASH (policy, up.node, hash_int(id, 0),
                             &timeouts->policies) {
        if (policy->up.policy.id == id) {
            return policy;
        }
    }
    return NULL;
}

/* Returns the number of a set with 'wanted' ticks, or as near to those as can
 * be.  Returns -1 if that would be new, and there are 'max_sets'.  Any thread
 * may call this. */
int
conn_timeouts_add_set(struct conn_timeouts *timeouts,
                      const uint32_t wanted[CONN_N_TIMEOUTS], size_t max_sets)
{
    uint32_t ticks[CONN_N_TIMEOUTS];
    int set = -1;

    for (size_t i = 0; i < CONN_N_TIMEOUTS; i++) {
        ticks[i] = MIN(MAX(wanted[i], TICKS(1)), TICKS(MAX_SECONDS));
    }

    ovs_mutex_lock(&timeouts->mutex);
    for (size_t i = 0; set < 0 && i < timeouts->n_sets; i++) {
        if (!memcmp(timeouts->sets[i], ticks, sizeof ticks)) {
            set = i;
        }
    }
    if (set < 0 && timeouts->n_sets < max_sets) {
        set = timeouts->n_sets++;
        timeouts->sets[set] = xmemdup(ticks, sizeof ticks);
    }
    ovs_mutex_unlock(&timeouts->mutex);
    return set;
}

/* Returns the number of the set for 'policy', or -1 if there is no room. */
static int
get_set(struct conn_timeouts *timeouts,
        const struct ct_dpif_timeout_policy *policy)
{
    uint32_t ticks[CONN_N_TIMEOUTS];

    for (size_t i = 0; i < CONN_N_TIMEOUTS; i++) {
        enum ct_dpif_tp_attr attribute = defaults[i].attribute;
        uint64_t seconds = (policy->present & 1u << attribute
                            ? policy->attrs[attribute] : defaults[i].seconds);

        ticks[i] = TICKS(MIN(seconds, MAX_SECONDS));
    }
    ticks[CONN_TIMEOUT_TCP_MAYBE_RESET]
        = MIN(ticks[CONN_TIMEOUT_TCP_MAYBE_RESET],
              ticks[CONN_TIMEOUT_TCP_ESTABLISHED]);
    return conn_timeouts_add_set(timeouts, ticks, CONN_MAX_TIMEOUT_SETS);
}

int
conn_timeouts_put_policy(struct conn_timeouts *timeouts,
                         const struct ct_dpif_timeout_policy *settings)
{
    struct policy *old = find_policy(timeouts, settings->id), *policy;
    uint32_t hash = hash_int(settings->id, 0);
    int set = get_set(timeouts, settings);

    if (set < 0) {
        VLOG_WARN("cannot add a timeout policy: this process has had %d "
                  "different ones, which is the limit", CONN_MAX_TIMEOUT_SETS);
        return ENOSPC;
    }

    policy = xzalloc(sizeof *policy);
    policy->up.policy = *settings;
    policy->set = set;
    if (old) {
        cmap_replace(&timeouts->policies, &old->up.node, &policy->up.node,
                     hash);
        ovsrcu_postpone(free, old);
    } else {
        cmap_insert(&timeouts->policies, &policy->up.node, hash);
    }
    return 0;
}

int
conn_timeouts_delete_policy(struct conn_timeouts *timeouts, uint32_t id)
{
    struct policy *policy = find_policy(timeouts, id);

    if (!policy) {
        return ENOENT;
    }
    cmap_remove(&timeouts->policies, &policy->up.node, hash_int(id, 0));
    ovsrcu_postpone(free, policy);
    return 0;
}

struct timeout_policy *
conn_timeouts_get_policy(const struct conn_timeouts *timeouts, uint32_t id)
{
    struct policy *policy = find_policy(timeouts, id);

    return policy ? &policy->up : NULL;
}

/* Returns the set for new connections with policy 'id'. */
uint16_t
conn_timeouts_set_of(const struct conn_timeouts *timeouts, uint32_t id)
{
    const struct policy *policy = (id != DEFAULT_TP_ID
                                   ? find_policy(timeouts, id) : NULL);

    return policy ? policy->set : 0;
}

void
conn_timeouts_init(struct conn_timeouts *timeouts)
{
    static const struct ct_dpif_timeout_policy none = { .id = DEFAULT_TP_ID };

    cmap_init(&timeouts->policies);
    ovs_mutex_init(&timeouts->mutex);
    conn_timeouts_put_policy(timeouts, &none);
}

void
conn_timeouts_destroy(struct conn_timeouts *timeouts)
{
    struct policy *policy;

    CMAP_FOR_EACH (policy, up.node, &timeouts->policies) {
        ovsrcu_postpone(free, policy);
    }
    cmap_destroy(&timeouts->policies);
    ovs_mutex_destroy(&timeouts->mutex);
    for (size_t i = 0; i < timeouts->n_sets; i++) {
        free(timeouts->sets[i]);
    }
}
