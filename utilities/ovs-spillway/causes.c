/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "causes.h"

#include <string.h>

/* Each has a line in Documentation/troubleshooting.rst. */
static const struct cause causes[] = {
    { "before_dma", "receive_error", false, "bad or oversized frames" },
    { "before_dma", NULL, false, "NIC or PCIe limit" },
    { "no_descriptor", NULL, true, "raise pmd-backlog-size" },
    { "no_mbuf", NULL, false, "mempool too small" },
    { "backlog", "full", true, "raise pmd-backlog-size" },
    { "backlog", "reconfigure", false, "the port changed" },
    { "backlog", "port_removed", false, "a port was removed" },
    { "backlog", NULL, false, "overload; add PMDs" },
    { "datapath", "bridge_not_found", false, "a bridge has gone" },
    { "datapath", "congestion", false, "congested, and no ECN" },
    { "datapath", "conntrack_flushed", false, "its zone was just flushed" },
    { "datapath", "conntrack_host_full", false, "a host is at its limit" },
    { "datapath", "conntrack_table_full", false, "connection table full" },
    { "datapath", "conntrack_zone_full", false, "a zone is at its limit" },
    { "datapath", "forwarding_disabled", false, "a port may not forward" },
    { "datapath", "fragment_evicted", false, "too many fragments wait" },
    { "datapath", "fragment_expired", false, "a fragment never came" },
    { "datapath", "fragment_invalid", false, "a datagram is illegal" },
    { "datapath", "fragment_port_removed", false, "a port was removed" },
    { "datapath", "geneve_tso", false, "TSO into a tunnel" },
    { "datapath", "hw_miss_recover", false, "offload gave up halfway" },
    { "datapath", "hw_post_process", false, "offload gave up halfway" },
    { "datapath", "invalid_bond", false, "a bond has changed" },
    { "datapath", "invalid_port", false, "the port is absent" },
    { "datapath", "invalid_tnl_port", false, "the tunnel is absent" },
    { "datapath", "invalid_tunnel_metadata", false, "a bad tunnel option" },
    { "datapath", "kernel_refused", false, "a kernel port refused it" },
    { "datapath", "lock_error", false, "upcalls were paused" },
    { "datapath", "meter", false, "over a meter's rate" },
    { "datapath", "nat_invalid", false, "invalid, so NAT cannot" },
    { "datapath", "nat_ports_exhausted", false, "NAT ports exhausted" },
    { "datapath", "no_recirculation_context", false,
      "rules changed under it" },
    { "datapath", "nsh_decap_error", false, "a bad NSH header" },
    { "datapath", "openflow", false, "flows say to drop" },
    { "datapath", "policer", false, "over the ingress rate" },
    { "datapath", "push_header", false, "TSO into a tunnel" },
    { "datapath", "recirc_error", false, "too many recirculations" },
    { "datapath", "recirculation_conflict", false, "rules changed under it" },
    { "datapath", "recursion_too_deep", false, "rules nest too deeply" },
    { "datapath", "rx_invalid_packet", false, "shorter than a header" },
    { "datapath", "sample_error", false, "a sample left it out" },
    { "datapath", "send_prepare", false, "an offload a port lacks" },
    { "datapath", "soft_seg", false, "cannot be segmented" },
    { "datapath", "stack_too_deep", false, "rules push too much" },
    { "datapath", "too_many_mpls_labels", false, "too many MPLS labels" },
    { "datapath", "too_many_resubmit", false, "rules loop" },
    { "datapath", "tunnel_header_build_failed", false,
      "cannot be encapsulated" },
    { "datapath", "tunnel_neigh_cache_miss", false, "no answer to ARP or ND" },
    { "datapath", "tunnel_output_no_ethernet", false,
      "the underlay has no MAC" },
    { "datapath", "tunnel_pop_error", false, "a bad tunnel header" },
    { "datapath", "tunnel_push_error", false, "cannot be encapsulated" },
    { "datapath", "tunnel_routing_failed", false, "no route to the peer" },
    { "datapath", "tunnel_tso_recirc", false, "TSO into a tunnel" },
    { "datapath", "tunnel_unresolved", false, "no answer to ARP or ND" },
    { "datapath", "unsupported_packet_type", false,
      "not for this kind of port" },
    { "datapath", "upcall_error", false, "flow setup failed" },
    { "datapath", "upcall_shed", false, "too many new flows" },
    { "datapath", "userspace_action_error", false,
      "controller upcall failed" },
    { "datapath", "vxlan_tso", false, "TSO into a tunnel" },
    { "datapath", NULL, false, NULL },
    { "transmit", "ring_full", true, "raise pmd-tx-backlog-size" },
    { "transmit", "full", true, "raise pmd-tx-backlog-size" },
    { "transmit", "expired", false, "the consumer is too slow" },
    { "transmit", "reconfigure", false, "the port changed" },
    { "transmit", "port_removed", false, "a port was removed" },
    { "transmit", "mtu", false, "longer than the MTU" },
    { "transmit", "qos", false, "over the egress rate" },
    { "transmit", "offload", false, "a bad offload request" },
    { "transmit", NULL, false, "the port is down" },
};

/* 'place' must be one of 'loss_places'. */
const struct cause *
cause_find(const char *place, const char *name)
{
    const struct cause *cause = causes;

    while (strcmp(cause->place, place) != 0
           || (cause->name && strcmp(cause->name, name) != 0)) {
        cause++;
    }
    return cause;
}
