/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Turns what happens to packets into samples, and into the steps of traces. */

#include <config.h>
#include "trace/hooks.h"

#include <errno.h>

#include "coverage.h"
#include "dp-packet.h"
#include "netdev.h"
#include "odp-util.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/match.h"
#include "ovs-thread.h"
#include "ovs/datapath.h"
#include "ovs/json-access.h"
#include "trace/samples.h"

/* Stock counts these packets as datapath_drop_userspace_action_error too. */
COVERAGE_DEFINE(datapath_userspace_delivered);

/* It counts these as drop_action_of_pipeline. */
COVERAGE_DEFINE(datapath_control_consumed);

/* The packet whose drop action, which comes next, is no loss. */
DEFINE_STATIC_PER_THREAD_DATA(const struct dp_packet *, consumed, NULL)

/* Drops. */

void
spillway_note_consumed(const struct dp_packet *packet)
{
    *consumed_get() = packet;
}

void
trace_drop(const char *cause)
{
    if (trace_is_following()) {
        json_object_put_string(trace_step("drop", "%s", cause), "cause",
                               cause);
    }
}

void
spillway_note_drop(const char *cause, const struct dp_packet *packet)
{
    samples_offer("datapath", cause, NULL, dp_packet_data(packet),
                  dp_packet_size(packet));
    trace_drop(cause);
}

void
spillway_note_drops(const char *cause, const struct dp_packet_batch *batch)
{
    if (!dp_packet_batch_is_empty(batch)) {
        spillway_note_drop(cause, batch->packets[0]);
    }
}

void
spillway_note_drop_action(unsigned int xlate_error,
                          const struct dp_packet_batch *batch)
{
    /* These numbers are part of the datapath's interface. */
    static const char *const causes[] = {
        "openflow", "bridge_not_found", "recursion_too_deep",
        "too_many_resubmit", "stack_too_deep", "no_recirculation_context",
        "recirculation_conflict", "too_many_mpls_labels",
        "invalid_tunnel_metadata", "unsupported_packet_type", "congestion",
        "forwarding_disabled", "tunnel_routing_failed",
        "tunnel_output_no_ethernet", "tunnel_neigh_cache_miss",
        "tunnel_header_build_failed",
    };

    if (!xlate_error && batch->count && batch->packets[0] == *consumed_get()) {
        *consumed_get() = NULL;
        COVERAGE_INC(datapath_control_consumed);
        if (trace_is_following()) {
            trace_step("userspace", "to the switch's own LACP, BFD or the "
                       "like");
        }
    } else if (xlate_error < ARRAY_SIZE(causes)) {
        spillway_note_drops(causes[xlate_error], batch);
    }
}

void
spillway_note_oversized(const struct netdev *netdev,
                        const struct dp_packet *packet)
{
    samples_offer("transmit", "mtu", netdev, dp_packet_data(packet),
                  dp_packet_size(packet));
    trace_drop("mtu");
}

/* For 'n' 'packets' from 'rx' that the backlog has no room for.  It may be
 * draining in the middle of another packet's upcall. */
void
trace_shed(const struct netdev_rxq *rx, struct dp_packet *const packets[],
           size_t n, const char *cause)
{
    for (size_t i = 0; i < n; i++) {
        struct trace *trace = trace_create(packets[i]);

        if (trace) {
            struct trace *outer = trace_follow(trace);

            trace_receipt(rx, packets[i]);
            trace_step("backlog", "no room");
            trace_drop(cause);
            trace_follow(outer);
            trace_unref(trace);
        }
    }
}

/* Other steps. */

void
trace_receipt(const struct netdev_rxq *rx, const struct dp_packet *packet)
{
    char *before = xasprintf("%s, queue %d, %"PRIu32" bytes: ",
                             netdev_rxq_get_name(rx),
                             netdev_rxq_get_queue_id(rx),
                             dp_packet_size(packet));
    struct json *step = trace_step_with_flow("receive", before, packet);

    json_object_put_string(step, "port", netdev_rxq_get_name(rx));
    trace_put_frame(step, packet);
    free(before);
}

static void
trace_match(const struct match *match, const ovs_u128 *ufid, const char *path)
{
    struct ds ds = DS_EMPTY_INITIALIZER;
    struct json *step;
    size_t start;

    match_format(match, NULL, &ds, OFP_DEFAULT_PRIORITY);
    ds_put_char(&ds, ' ');
    start = ds.length;
    odp_format_ufid(ufid, &ds);
    step = trace_step("megaflow", "%s: %s", path, ds_cstr(&ds));
    json_object_put_string(step, "path", path);
    json_object_put_string(step, "ufid", ds_cstr(&ds) + start);
    ds_destroy(&ds);
}

void
trace_megaflow(const struct dp_netdev_flow *flow, const char *path)
{
    if (trace_is_following()) {
        struct match match = { .flow = flow->flow };

        miniflow_expand(&flow->cr.mask->mf, &match.wc.masks);
        trace_match(&match, &flow->ufid, path);
    }
}

void
spillway_note_megaflow(const struct dp_netdev_flow *flow)
{
    if (trace_is_on()) {
        trace_megaflow(flow, "stock path");
    }
}

void
spillway_note_upcall(const struct match *match, const ovs_u128 *ufid)
{
    if (trace_is_following()) {
        trace_match(match, ufid, "upcall");
    }
}

void
trace_bucket(size_t bucket, size_t n_buckets)
{
    if (trace_is_following()) {
        trace_step("select", "bucket %"PRIuSIZE" of %"PRIuSIZE, bucket + 1,
                   n_buckets);
    }
}

/* EAGAIN means that the upcall has done its work, and has no actions to run:
 * the packet has gone to the controller, or to sFlow or IPFIX. */
void
spillway_note_userspace(const struct dp_packet *packet, int error,
                        bool should_steal)
{
    if (error == EAGAIN) {
        COVERAGE_ADD(datapath_userspace_delivered, should_steal);
        if (trace_is_following()) {
            trace_step("userspace", "to the controller, sFlow or IPFIX");
        }
    } else if (error && error != ENOSPC && should_steal) {
        spillway_note_drop("userspace_action_error", packet);
    }
}

static __attribute__((noinline, cold)) void
trace_send(const struct netdev *netdev, const struct dp_packet_batch *batch)
{
    char *before = xasprintf("%s: ", netdev_get_name(netdev));
    const struct dp_packet *packet;

    DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
        struct json *step = trace_step_with_flow("send", before, packet);

        json_object_put_string(step, "port", netdev_get_name(netdev));
        trace_put_frame(step, packet);
    }
    free(before);
}

void
spillway_note_send(const struct netdev *netdev,
                   const struct dp_packet_batch *batch)
{
    if (!dp_packet_batch_is_empty(batch)) {
        samples_offer("transmit", NULL, netdev,
                      dp_packet_data(batch->packets[0]),
                      dp_packet_size(batch->packets[0]));
    }
    if (trace_is_following()) {
        trace_send(netdev, batch);
    }
}
