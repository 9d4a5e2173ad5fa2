/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/action.h"

#include "odp-util.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/batch.h"
#include "ovs/spillway-hooks.h"

/* Appends "select(slots=16,bucket(slots=8,actions(2)),...)".  A next-hop
 * group's slots take too long to count. */
void
spillway_select_format(struct ds *ds, const struct nlattr *a,
                       const struct hmap *portno_names)
{
    const struct select_action *select = nl_attr_get(a);
    const struct nexthop_group *nhg = nexthop_group_find(select->nhg);
    bool counts = !nhg || !nhg->slots;

    ds_put_format(ds, "select(slots=%d",
                  counts ? select->n_slots : NEXTHOP_GROUP_SLOTS);
    for (size_t i = 0; i < select->n_buckets; i++) {
        const struct nlattr *bucket = select_action_bucket(select, i);
        int n_slots = 0;

        for (size_t j = 0; j < select->n_slots; j++) {
            n_slots += select->slots[j] == i;
        }
        ds_put_cstr(ds, ",bucket(");
        if (counts) {
            ds_put_format(ds, "slots=%d,", n_slots);
        }
        if (nhg && nexthop_group_is_dead(nhg, i)) {
            ds_put_cstr(ds, "dead,");
        }
        ds_put_cstr(ds, "actions(");
        format_odp_actions(ds, nl_attr_get(bucket), nl_attr_get_size(bucket),
                           portno_names);
        ds_put_cstr(ds, "))");
    }
    ds_put_char(ds, ')');
}

/* Runs 'a' on 'packets', which it takes.  They have recirculated 'depth'
 * times, this one included, and 'flow' is their megaflow's. */
void
spillway_select_execute(struct dp_netdev_pmd_thread *pmd,
                        struct dp_packet_batch *packets,
                        const struct flow *flow, uint32_t depth,
                        const struct nlattr *a, long long int now_ms)
{
    const struct select_action *select = nl_attr_get(a);
    const struct nexthop_group *nhg = nexthop_group_find(select->nhg);
    struct flow_stats *stats = flow_stats_find(select->stats);

    while (!dp_packet_batch_is_empty(packets)) {
        size_t pick = select_action_pick(select, nhg,
                                         packets->packets[0]->md.dp_hash);
        const struct nlattr *bucket = select_action_bucket(select, pick);
        size_t i, n = dp_packet_batch_size(packets);
        struct dp_packet_batch batch;
        struct dp_packet *packet;
        uint32_t n_bytes = 0;

        /* The first packet's pick may change if it is made again. */
        dp_packet_batch_init(&batch);
        DP_PACKET_BATCH_REFILL_FOR_EACH (i, n, packet, packets) {
            if (!i || select_action_pick(select, nhg,
                                         packet->md.dp_hash) == pick) {
                dp_packet_batch_add(&batch, packet);
                n_bytes += dp_packet_size(packet);
            } else {
                dp_packet_batch_add(packets, packet);
            }
        }
        flow_stats_add(&stats[pick], dp_packet_batch_size(&batch),
                       n_bytes, 0, now_ms);
        dp_netdev_pmd_execute(pmd, &batch, flow, depth, nl_attr_get(bucket),
                              nl_attr_get_size(bucket));
        spillway_batch_destroy(&batch);
    }
}
