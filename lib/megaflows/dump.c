/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* What a dump of megaflows lists.
 *
 * A revalidator gets each megaflow once, with the packets of all PMDs.  An
 * operator gets what stock would show: under each PMD the megaflows that it
 * uses, with its own packets.  Neither gets a replica. */

#include <config.h>

#include "megaflows/megaflow.h"
#include "ovs-thread.h"

DEFINE_STATIC_PER_THREAD_DATA(bool, is_revalidator, false)

void
spillway_dump_for_revalidator(void)
{
    *is_revalidator_get() = true;
}

/* Returns the next megaflow of 'owner' that 'user' has, or null. */
static struct cmap_node *
next_flow(const struct dp_netdev_pmd_thread *owner,
          const struct dp_netdev_pmd_thread *user,
          struct cmap_position *position)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct cmap_node *node;

    while ((node = cmap_next_position(&owner->flow_table, position))) {
        struct dp_netdev_flow *flow = CONTAINER_OF(node, struct dp_netdev_flow,
                                                   node);

        if (flow->megaflow
            && (owner == user || megaflow_find_use(flow, user))) {
            break;
        }
    }
    return node;
}

/* Returns the next megaflow to list under 'pmd', which is to be the 'i'th of a
 * batch, or null.  'position' is all zeros for the first. */
struct cmap_node *
spillway_dump_next(struct spillway_dump *dump,
                   struct dp_netdev_pmd_thread *pmd,
                   struct cmap_position *position, int i)
{
    if (*is_revalidator_get()) {
        return next_flow(pmd, pmd, position);
    }

    dump->users[i] = pmd;
    for (;;) {
        struct cmap_position next_owner = dump->owner;
        struct cmap_node *owner, *flow;

        /* At its end, a position goes back to the start. */
        owner = cmap_next_position(dp_netdev_pmds(pmd->dp), &next_owner);
        flow = (owner
                ? next_flow(CONTAINER_OF(owner, struct dp_netdev_pmd_thread,
                                         node), pmd, position)
                : NULL);
        if (!flow) {
            dump->owner = next_owner;
        }
        if (flow || !owner) {
            return flow;
        }
    }
}

/* Call this for the 'i'th of a batch, 'flow', once 'out' describes it. */
void
spillway_dump_adjust(const struct spillway_dump *dump, int i,
                     const struct dp_netdev_flow *flow, struct dpif_flow *out)
{
    if (!*is_revalidator_get()) {
        out->pmd_id = dump->users[i]->core_id;
        if (!out->attrs.offloaded) {
            out->stats = megaflow_pmd_stats(flow, dump->users[i]);
        }
    }
}
