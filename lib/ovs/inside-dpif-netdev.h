/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_DPIF_NETDEV_H
#define OVS_INSIDE_DPIF_NETDEV_H 1

/* Functions of ours that need what is private to Open vSwitch's
 * lib/dpif-netdev.c.  Only that file includes this, near its end. */

#include "ovs/batch.h"
#include "ovs/datapath.h"
#include "ovs/inside-recirculation.h"

void
dp_netdev_pmd_execute(struct dp_netdev_pmd_thread *pmd,
                      struct dp_packet_batch *packets, const struct flow *flow,
                      uint32_t depth, const struct nlattr *actions,
                      size_t actions_len)
{
    uint32_t *current = recirc_depth_get();
    uint32_t outer = *current;

    if (!outer) {
        recirc_budget_fill(packets);
    }
    *current = depth;
    dp_netdev_execute_actions(pmd, packets, true, flow, actions, actions_len);
    *current = outer;
}

/* Runs 'action' on 'packets', which stay the caller's. */
void
dp_netdev_pmd_execute_one(struct dp_netdev_pmd_thread *pmd,
                          struct dp_packet_batch *packets,
                          const struct flow *flow, const struct nlattr *action)
{
    dp_netdev_execute_actions(pmd, packets, false, flow, action,
                              NLA_ALIGN(action->nla_len));
}

/* Returns null, or what lasts until 'pmd' reloads. */
struct tx_port *
dp_netdev_pmd_tx_port(const struct dp_netdev_pmd_thread *pmd, odp_port_t port)
{
    return pmd_send_port_cache_lookup(pmd, port);
}

/* Sends 'batch', which is not truncated, and returns true.  Returns false if
 * 'p' has more to do than that: it shares or picks its queues, holds packets,
 * or is to gather them.  The time counts for the queue being polled, as it
 * does in dp_netdev_pmd_flush_output_on_port(). */
bool
dp_netdev_pmd_send(struct dp_netdev_pmd_thread *pmd, struct tx_port *p,
                   struct dp_packet_batch *batch)
{
    uint32_t interval;

    atomic_read_relaxed(&pmd->dp->tx_flush_interval, &interval);
    if (interval || p->port->txq_mode != TXQ_MODE_STATIC
        || !dp_packet_batch_is_empty(&p->output_pkts)) {
        return false;
    }
    pmd_perf_update_counter(&pmd->perf_stats, PMD_STAT_SENT_PKTS,
                            dp_packet_batch_size(batch));
    pmd_perf_update_counter(&pmd->perf_stats, PMD_STAT_SENT_BATCHES, 1);
    netdev_send(p->port->netdev, pmd->static_tx_qid, batch, false);
    return true;
}

/* Between polls, gives the stock path 'packets', which came from 'in_port' and
 * have recirculated 'depth' times.  Returns how many packets it sent. */
int
dp_netdev_pmd_input(struct dp_netdev_pmd_thread *pmd,
                    struct dp_packet_batch *packets, odp_port_t in_port,
                    uint32_t depth)
{
    pmd_thread_ctx_time_update(pmd);
    spillway_note_in_port(in_port);
    recirc_budget_fill(packets);
    *recirc_depth_get() = depth;
    dp_netdev_input__(pmd, packets, depth != 0, in_port);
    *recirc_depth_get() = 0;
    return dp_netdev_pmd_flush_output_packets(pmd, false);
}

/* Sends all that 'pmd' has gathered for its ports. */
void
dp_netdev_pmd_flush(struct dp_netdev_pmd_thread *pmd)
{
    dp_netdev_pmd_flush_output_packets(pmd, true);
}

/* Runs a select action, within the limit of the recirculation that it is. */
void
dp_execute_select(struct dp_netdev_pmd_thread *pmd,
                  struct dp_packet_batch *packets, bool should_steal,
                  const struct flow *flow, const struct nlattr *a)
{
    uint32_t depth = *recirc_depth_get();
    struct dp_packet_batch copies;

    if (!spillway_may_recirculate(packets, depth)) {
        spillway_note_drops("recirc_error", packets);
        COVERAGE_ADD(datapath_drop_recirc_error,
                     dp_packet_batch_size(packets));
        dp_packet_delete_batch(packets, should_steal);
    } else if (should_steal) {
        spillway_select_execute(pmd, packets, flow, depth + 1, a,
                                pmd->ctx.now / 1000);
    } else {
        dp_packet_batch_clone(&copies, packets);
        spillway_select_execute(pmd, &copies, flow, depth + 1, a,
                                pmd->ctx.now / 1000);
        spillway_batch_destroy(&copies);
    }
}

/* Runs 'output', whose port is a bond's member that has gone down.  Only a PMD
 * may: the other threads send the member's own LACP and BFD. */
void
dp_execute_detour(struct dp_netdev_pmd_thread *pmd,
                  struct dp_packet_batch *packets, bool should_steal,
                  const struct nlattr *output)
{
    struct dp_packet *packet;

    DP_PACKET_BATCH_FOR_EACH (i, packet, packets) {
        struct dp_packet_batch one;

        dp_packet_batch_init_packet(&one, packet);
        one.trunc = packets->trunc;
        dp_execute_output_action(
            pmd, &one, should_steal,
            spillway_detour(nl_attr_get_odp_port(output), packet));
        spillway_batch_destroy(&one);
    }
    packets->trunc = false;
}

/* Before the daemon takes its first packet, opens 'port' without telling the
 * PMDs, and returns true if that works.  One reconfiguration then serves for
 * all ports, where one for each takes time by the square of their number. */
bool
dp_netdev_prepare_port(struct dp_netdev *dp, struct dp_netdev_port *port)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    /* The first port that needs PMDs must start them. */
    size_t n_threads = cmap_count(&dp->poll_threads);

    if (!spillway_intake_is_stopped() || n_threads < 2) {
        return false;
    }
    netdev_set_tx_multiq(port->netdev, n_threads);
    if (port_reconfigure(port)) {
        return false;
    }

    /* Otherwise that would stop and start it again, which not all survive. */
    port->txq_mode = (netdev_n_txq(port->netdev) < n_threads
                      ? TXQ_MODE_XPS : TXQ_MODE_STATIC);
    dp_netdev_request_reconfigure(dp);
    return true;
}

struct conntrack *
dp_netdev_pmd_conntrack(const struct dp_netdev_pmd_thread *pmd)
{
    return pmd->dp->conntrack;
}

struct netdev *
dp_netdev_pmd_ref_netdev(struct dp_netdev_pmd_thread *pmd, odp_port_t port_no)
{
    struct dp_netdev_port *port;
    struct netdev *netdev;

    ovs_rwlock_rdlock(&pmd->dp->port_rwlock);
    port = dp_netdev_lookup_port(pmd->dp, port_no);
    netdev = port ? netdev_ref(port->netdev) : NULL;
    ovs_rwlock_unlock(&pmd->dp->port_rwlock);
    return netdev;
}

/* Returns null if 'port_no' is not a tunnel. */
struct netdev *
dp_netdev_pmd_tunnel(const struct dp_netdev_pmd_thread *pmd,
                     odp_port_t port_no)
{
    struct tx_port *p = pmd_tnl_port_cache_lookup(pmd, port_no);

    return p ? p->port->netdev : NULL;
}

#include "ovs/inside-megaflows.h"
#include "ovs/inside-meters.h"

#endif /* ovs/inside-dpif-netdev.h */
