# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
#
# Prometheus's alert rules for "ovs-spillway metrics".
groups:
  - name: spillway
    rules:
      - alert: SpillwayDown
        expr: spillway_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: ovs-vswitchd is absent, stuck or stock. Run ovs-spillway check.

      - alert: SpillwayPacketLoss
        # Leaves out what the configuration drops on purpose.
        expr: >-
          sum without (cause) (rate(spillway_lost_packets_total{
          cause!~"openflow|meter|policer|qos|forwarding_disabled"}[2m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Packets are being lost. Run ovs-spillway top.

      - alert: SpillwayNextHopDown
        # One of OVN's has no mac or port until a packet has been routed to it.
        expr: >-
          min without (mac, port) (spillway_next_hop_up{address!=""}) == 0
          or spillway_next_hop_up{address=""} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A next hop is down. Run ovs-spillway check.

      - alert: SpillwayPeerBehind
        expr: spillway_sync_peer_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A switch-over would break connections. Run ovs-spillway check.

      - alert: SpillwayConnectionTableFilling
        expr: spillway_connections > 0.9 * spillway_connections_limit
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The connection table is nearly full. Run ovs-spillway check.

      - alert: SpillwayNatLogIncomplete
        expr: increase(spillway_nat_log_unsent_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The NAT log lacks events. Run ovs-spillway check.

      - alert: SpillwayOverloaded
        expr: avg_over_time(spillway_backlog_overloaded[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A queue receives more than its PMD can forward.

      - alert: SpillwayPmdSaturated
        expr: >-
          rate(spillway_pmd_busy_cycles_total[2m])
          > 19 * rate(spillway_pmd_idle_cycles_total[2m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A PMD is more than 95% busy.

      - alert: SpillwayPmdUnpinned
        expr: spillway_pmd_pinned == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A PMD is not on its own CPU. Run ovs-spillway check.

      - alert: SpillwayKernelTraffic
        expr: >-
          rate(spillway_port_rx_packets_total[2m])
          + rate(spillway_port_tx_packets_total[2m]) > 500
          and spillway_port_kernel == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Data is crossing a kernel port. Run ovs-spillway check.

      - alert: SpillwayFastPathDiffers
        expr: spillway_fastpath_differences_total > 0
        labels: {severity: critical}
        annotations:
          summary: The fast path differs from stock. Turn it off, and report the log.
