/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* A thread changes a megaflow under its owner's 'flow_mutex'.  It then lets go
 * of that, and takes the 'flow_mutex' of each other PMD that has a use, to
 * retire its nodes and bring its replica in line.  So no thread holds two.
 *
 * A PMD may be starting to use the megaflow just then.  With its own mutex, it
 * first sets its use, and only then reads 'is_listed' and the actions.  Either
 * it sees the change, or the changer sees the use and waits for the mutex. */

#include <config.h>
#include "megaflows/sharing.h"

#include "coverage.h"
#include "megaflows/index.h"
#include "odp-util.h"
#include "ovs-thread.h"
#include "ovs/hw-offload.h"

COVERAGE_DEFINE(megaflow_replica);

/* For each PMD.  Beyond this, the stock path takes packets one at a time. */
#define MAX_REPLICAS 16384

/* The megaflows that this thread has changed, whose other PMDs have yet to
 * follow.  Each has a reference, lest RCU free it before they have. */
struct changes {
    struct dp_netdev *dp;
    struct dp_netdev_flow **flows;
    size_t n, allocated;
};
DEFINE_STATIC_PER_THREAD_DATA(struct changes, changes, { NULL, NULL, 0, 0 })

static atomic_count n_changers;     /* Threads that have such megaflows. */

/* Using a megaflow. */

static bool
shares(const struct dp_netdev_pmd_thread *pmd)
{
    return pmd->megaflows->shares && !spillway_hw_offload_is_on();
}

/* Returns the use that 'pmd' has of the listed megaflow that 'key' matches, or
 * null.  The caller must read that megaflow's actions only after this. */
static struct megaflow_use *
borrow(struct dp_netdev_pmd_thread *pmd, odp_port_t in_port,
       const struct netdev_flow_key *key)
{
    struct dp_netdev_flow *flow;
    struct megaflow_use *use;

    flow = shares(pmd) ? megaflow_index_lookup(pmd->dp, in_port, key) : NULL;
    use = flow ? megaflow_use(flow, pmd) : NULL;
    return use && megaflow_is_listed(flow) ? use : NULL;
}

/* Returns the use that 'pmd' has of the megaflow for 'key', or null if that
 * needs an upcall.  Only 'pmd' may call this. */
struct megaflow_use *
megaflow_find(struct dp_netdev_pmd_thread *pmd, odp_port_t in_port,
              const struct netdev_flow_key *key)
    OVS_REQUIRES(pmd->flow_mutex)
{
    struct dp_netdev_flow *own = NULL;

    /* A lookup that fails tries every mask, so one is enough if it can be. */
    if (!shares(pmd)
        || pmd->megaflows->n_listed < spillway_megaflows_count(pmd)) {
        own = dp_netdev_pmd_lookup(pmd, in_port, key);
    }
    return (own && own->megaflow ? megaflow_use(own, pmd)
            : borrow(pmd, in_port, key));
}

static struct dp_netdev_flow *
add_replica(struct dp_netdev_pmd_thread *pmd, struct megaflow_use *use)
    OVS_REQUIRES(pmd->flow_mutex)
{
    struct dp_netdev_flow *old = megaflow_use_replica(use), *new;
    ovs_u128 ufid = use->flow->ufid;

    /* An operation that names the megaflow must not find its replica. */
    ufid.u64.hi = ~ufid.u64.hi;
    pmd->megaflows->is_replicating = true;
    new = dp_netdev_pmd_add_copy(pmd, use->flow, &ufid);
    pmd->megaflows->is_replicating = false;

    ovs_refcount_ref(&new->ref_cnt);
    if (old) {
        dp_netdev_flow_copy_stats(new, old);
    }
    ovsrcu_set(&use->replica, new);
    if (old) {
        dp_netdev_flow_unref(old);
    }
    COVERAGE_INC(megaflow_replica);
    return new;
}

/* Call this before an upcall for 'packet', which has 'key'.  Returns true if
 * another PMD has made its megaflow.  It has then either stored a replica in
 * '*rule', or taken the packet. */
bool
spillway_megaflow_borrow(struct dp_netdev_pmd_thread *pmd,
                         struct dp_packet *packet,
                         const struct netdev_flow_key *key,
                         struct dpcls_rule **rule)
    OVS_EXCLUDED(pmd->flow_mutex)
{
    struct megaflow_use *use = borrow(pmd, packet->md.in_port.odp_port, key);

    if (!use) {
        return false;
    }

    /* Most often this packet has only waited for the megaflow, and the fast
     * path will take the rest. */
    if (use->took_stock_path
        && atomic_count_get(&pmd->megaflows->n_replicas) < MAX_REPLICAS) {
        ovs_mutex_lock(&pmd->flow_mutex);
        *rule = (megaflow_is_listed(use->flow) ? &add_replica(pmd, use)->cr
                                               : NULL);
        ovs_mutex_unlock(&pmd->flow_mutex);
        return *rule != NULL;
    }

    use->took_stock_path = true;
    flow_stats_add(&use->stats, 1, dp_packet_size(packet),
                   miniflow_get_tcp_flags(&key->mf), pmd->ctx.now / 1000);
    dp_netdev_pmd_execute_flow(pmd, packet, use->flow);
    return true;
}

/* Changing a megaflow. */

/* Call this before 'flow' is in the 'flow_table' of 'pmd'. */
void
spillway_megaflow_added(struct dp_netdev_pmd_thread *pmd,
                        struct dp_netdev_flow *flow)
    OVS_REQUIRES(pmd->flow_mutex)
{
    if (pmd->megaflows->is_replicating) {
        flow->megaflow = NULL;
        atomic_count_inc(&pmd->megaflows->n_replicas);
        return;
    }

    flow->megaflow = megaflow_create(flow);
    atomic_count_inc(&pmd->megaflows->n_owned);

    /* One that came from no port is dpctl's, which gives each PMD its own. */
    if (shares(pmd) && flow->orig_in_port != ODPP_NONE) {
        megaflow_index_insert(pmd->dp, flow->megaflow);
        pmd->megaflows->n_listed++;
    }
}

static void
unlist(struct dp_netdev_pmd_thread *pmd, struct dp_netdev_flow *flow)
    OVS_REQUIRES(pmd->flow_mutex)
{
    megaflow_index_remove(pmd->dp, flow->megaflow);
    pmd->megaflows->n_listed--;
}

static void
tell_others_later(struct dp_netdev_pmd_thread *pmd,
                  struct dp_netdev_flow *flow)
{
    struct changes *changes = changes_get();

    if (!changes->n) {
        changes->dp = pmd->dp;
        atomic_count_inc(&n_changers);
        atomic_thread_fence(memory_order_release);
    }
    if (changes->n == changes->allocated) {
        changes->flows = x2nrealloc(changes->flows, &changes->allocated,
                                    sizeof(struct dp_netdev_flow *));
    }
    ovs_refcount_ref(&flow->ref_cnt);
    changes->flows[changes->n++] = flow;
}

/* Call this before 'flow' gets new actions, and spillway_megaflows_changed()
 * once it has them. */
void
spillway_megaflow_changing(struct dp_netdev_pmd_thread *pmd,
                           struct dp_netdev_flow *flow)
    OVS_REQUIRES(pmd->flow_mutex)
{
    struct megaflow_use *use;

    if (flow->megaflow) {
        use = megaflow_find_use(flow, pmd);
        if (use) {
            spillway_pmd_retire(pmd, use);
        }
        if (megaflow_is_listed(flow)) {
            tell_others_later(pmd, flow);
        }
    }
}

/* Like spillway_megaflow_changing(), before 'flow' is removed. */
void
spillway_megaflow_removing(struct dp_netdev_pmd_thread *pmd,
                           struct dp_netdev_flow *flow)
    OVS_REQUIRES(pmd->flow_mutex)
{
    if (!flow->megaflow) {
        atomic_count_dec(&pmd->megaflows->n_replicas);
        return;
    }

    spillway_megaflow_changing(pmd, flow);
    if (megaflow_is_listed(flow)) {
        unlist(pmd, flow);
    }
    atomic_count_dec(&pmd->megaflows->n_owned);
}

static void
follow_change(struct dp_netdev_pmd_thread *pmd, struct megaflow_use *use)
    OVS_EXCLUDED(pmd->flow_mutex)
{
    struct dp_netdev_flow *replica;

    ovs_mutex_lock(&pmd->flow_mutex);
    spillway_pmd_retire(pmd, use);
    replica = megaflow_use_replica(use);
    if (replica && !replica->dead) {
        if (megaflow_is_listed(use->flow)) {
            dp_netdev_flow_copy_actions(replica, use->flow);
        } else {
            dp_netdev_pmd_remove(pmd, replica);
        }
    }
    ovs_mutex_unlock(&pmd->flow_mutex);
}

/* Brings the other PMDs in line with this thread's changes to megaflows.  Call
 * this as soon as it has let go of the owner's 'flow_mutex'. */
void
spillway_megaflows_changed(void)
{
    struct changes *changes = changes_get();
    struct dp_netdev_pmd_thread *pmd;

    if (!changes->n) {
        return;
    }

    atomic_thread_fence(memory_order_seq_cst);
    for (size_t i = 0; i < changes->n; i++) {
        struct dp_netdev_flow *flow = changes->flows[i];

        CMAP_FOR_EACH (pmd, node, dp_netdev_pmds(changes->dp)) {
            struct megaflow_use *use = megaflow_find_use(flow, pmd);

            if (use && pmd->core_id != flow->pmd_id) {
                follow_change(pmd, use);
            }
        }
        dp_netdev_flow_unref(flow);
    }
    free(changes->flows);
    *changes = (struct changes) { .n = 0 };

    atomic_thread_fence(memory_order_release);
    atomic_count_dec(&n_changers);
}

/* Returns true if some PMD may have yet to hear of a change that shows. */
bool
megaflows_are_changing(void)
{
    return atomic_count_get(&n_changers) != 0;
}

/* Says whether 'pmd' lists its new megaflows, and uses those of others.  If
 * not, it also takes back its own and drops its replicas.  The caller must be
 * 'pmd', unless that has ended. */
void
megaflows_set_sharing(struct dp_netdev_pmd_thread *pmd, bool shares_)
    OVS_EXCLUDED(pmd->flow_mutex)
{
    struct dp_netdev_flow *flow;

    ovs_mutex_lock(&pmd->flow_mutex);
    if (pmd->megaflows->shares && !shares_) {
        CMAP_FOR_EACH (flow, node, &pmd->flow_table) {
            if (!flow->megaflow) {
                dp_netdev_pmd_remove(pmd, flow);
            } else if (megaflow_is_listed(flow)) {
                tell_others_later(pmd, flow);
                unlist(pmd, flow);
            }
        }
    }
    pmd->megaflows->shares = shares_;
    ovs_mutex_unlock(&pmd->flow_mutex);
    spillway_megaflows_changed();
}
