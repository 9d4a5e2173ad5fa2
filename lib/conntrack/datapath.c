/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/datapath.h"

#include "conntrack/barred.h"
#include "conntrack/execute.h"
#include "conntrack/expect.h"
#include "conntrack/hosts.h"
#include "conntrack/upkeep.h"
#include "dp-packet.h"
#include "ipf.h"
#include "ovs/conntrack-versions.h"
#include "random.h"

#define DEFAULT_SWEEP_MS 20000

static uint32_t configured_limit = CONN_DEFAULT_LIMIT;
static uint32_t host_limit;
static OVSRCU_TYPE(struct conntrack *) latest;
static struct conntrack *next;

/* Sets the limit of 'ct', which may be null, and of later trackers.  What
 * dpctl/ct-set-maxconns has set stands until 'limit' changes. */
void
conn_configure_limit(struct conntrack *ct, uint32_t limit)
{
    if (ct && limit != configured_limit) {
        conntrack_set_maxconns(ct, limit);
    }
    configured_limit = limit;
}

/* Likewise, for the limit of each host. */
void
conn_configure_host_limit(struct conntrack *ct, uint32_t limit)
{
    if (ct) {
        conn_hosts_set_limit(ct, limit);
    }
    host_limit = limit;
}

/* Returns that of the newest datapath, or null.  RCU protects it. */
struct conntrack *
conn_latest_tracker(void)
{
    return ovsrcu_get(struct conntrack *, &latest);
}

static struct conntrack *
create_tracker(void)
{
    struct conntrack *ct = xzalloc_cacheline(sizeof *ct);

    random_bytes(&ct->secret, sizeof ct->secret);
    ct->secret.words[2] |= 1;
    atomic_init(&ct->checks_windows, true);
    atomic_init(&ct->sweep_ms, DEFAULT_SWEEP_MS);

    conn_pool_init(&ct->pool);
    conn_limits_init(&ct->limits);
    conntrack_set_maxconns(ct, configured_limit);
    conn_index_init(&ct->index);
    conn_timeouts_init(&ct->timeouts);
    conn_expectations_init(ct);
    conn_hosts_init(ct);
    conn_threads_init(ct);
    ct->upkeep = conn_upkeep_start(ct);
    ct->ipf = ipf_init();
    return ct;
}

/* Returns the tracker that the next datapath will have, so that it can be
 * filled beforehand. */
struct conntrack *
conn_next_tracker(void)
{
    if (!next) {
        next = create_tracker();
    }
    return next;
}

struct conntrack *
conntrack_init(void)
{
    struct conntrack *ct = conn_next_tracker();

    next = NULL;
    conntrack_set_maxconns(ct, configured_limit);
    conn_hosts_set_limit(ct, host_limit);
    ovsrcu_set(&latest, ct);
    return ct;
}

static void
free_tracker(struct conntrack *ct)
{
    conn_upkeep_destroy(ct->upkeep);
    conn_threads_destroy(ct);
    conn_hosts_destroy(ct);
    conn_free_bars(ct);
    conn_expectations_destroy(ct);
    conn_timeouts_destroy(&ct->timeouts);
    conn_index_destroy(&ct->index);
    conn_limits_destroy(&ct->limits);
    conn_pool_destroy(&ct->pool);
    free_cacheline(ct);
}

/* No thread may have a packet for 'ct' any more. */
void
conntrack_destroy(struct conntrack *ct)
{
    if (ct == conn_latest_tracker()) {
        ovsrcu_set(&latest, NULL);
    }
    conn_upkeep_stop(ct->upkeep);
    ipf_destroy(ct->ipf);
    ovsrcu_postpone(free_tracker, ct);
}

struct ipf *
conntrack_ipf_ctx(struct conntrack *ct)
{
    return ct->ipf;
}

int
conntrack_execute(struct conntrack *ct, struct dp_packet_batch *batch,
                  ovs_be16 dl_type, bool force, bool commit, uint16_t zone,
                  const uint32_t *mark, const struct ovs_key_ct_labels *label,
                  SPILLWAY_HELPER_PORTS const char *helper,
                  const struct nat_action_info_t *nat, long long int now,
                  uint32_t policy)
{
    struct conn_action action = {
        .zone = zone,
        .commit = commit,
        .force = force,
        .helper = conn_helper_from_name(helper),
        .policy = policy,
    };

    conn_action_set_marks(&action, mark, label);
    conn_action_set_nat(&action, nat);
    conn_execute(ct, batch, dl_type, &action, now);
    return 0;
}

void
conntrack_clear(struct dp_packet *packet)
{
    packet->md.ct_state = 0;
    pkt_metadata_init_conn(&packet->md);
}
