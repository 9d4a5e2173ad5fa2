# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
#
# Probes of the Open vSwitch source in $OVS_SOURCE.  Distributions backport, so
# a version number does not say what is there.  The results are NAME=VALUE
# words in OVS_FEATURES, and become the macros of ovs-features.h, which only
# lib/ovs may include.

dnl SPILLWAY_OVS_HAS([NAME], [FILE], [REGEX], [WHAT])
AC_DEFUN([SPILLWAY_OVS_HAS],
  [AC_MSG_CHECKING([whether Open vSwitch has $4])
   if "$srcdir/build-aux/ovs-source" show "$OVS_SOURCE" $2 |
       grep -e '$3' > /dev/null; then
       AC_MSG_RESULT([yes])
       OVS_FEATURES="$OVS_FEATURES OVS_HAS_$1=1"
   else
       AC_MSG_RESULT([no])
       OVS_FEATURES="$OVS_FEATURES OVS_HAS_$1=0"
   fi])

AC_DEFUN([SPILLWAY_OVS_FEATURES],
  [SPILLWAY_OVS_HAS([CHECKSUM_OFFLOAD], [lib/dp-packet.h],
     [dp_packet_ol_send_prepare], [checksum offload])
   SPILLWAY_OVS_HAS([CHECKSUM_STATES], [lib/dp-packet.h],
     [dp_packet_ip_checksum_partial], [a state for each checksum])
   SPILLWAY_OVS_HAS([DPIF_OFFLOAD], [lib/dpif-netdev.c],
     [dpif_offload_enabled], [hardware offload in dpif])
   SPILLWAY_OVS_HAS([PRIVATE_HEADERS], [lib/dpif-netdev.c],
     [dpif-netdev-private.h], [dpif-netdev-private.h])
   SPILLWAY_OVS_HAS([ACTION_VARIANTS], [lib/odp-execute.h],
     [odp_execute_init], [several implementations of actions])
   SPILLWAY_OVS_HAS([INCOMPLETE_NEIGHBORS], [lib/tnl-neigh-cache.h],
     [insert_partial], [entries for unresolved neighbors])
   SPILLWAY_OVS_HAS([UNICAST_SOLICITATIONS], [lib/packets.h],
     [bool multicast], [unicast neighbor solicitations])
   SPILLWAY_OVS_HAS([JSON_ARRAY_AT], [include/openvswitch/json.h],
     [json_array_at], [json_array_at])
   SPILLWAY_OVS_HAS([GROWING_BATCHES], [lib/dp-packet.h],
     [dp_packet_batch_destroy], [batches that grow])
   SPILLWAY_OVS_HAS([HELPER_PORTS], [lib/conntrack.h],
     [ovs_be16 tp_src], [ports beside a helper])
   SPILLWAY_OVS_HAS([NAT_FLAGS], [lib/conntrack.h],
     [nat_flags], [random and persistent NAT])
   SPILLWAY_OVS_HAS([ZONE_INFO], [lib/conntrack.h],
     [conntrack_zone_info], [struct conntrack_zone_info])
   SPILLWAY_OVS_HAS([DEFAULT_LIMIT_DELETE], [lib/conntrack.h],
     [zone_limit_delete.*int32_t], [a default zone limit that can be deleted])
   SPILLWAY_OVS_HAS([EXPECTATION_DUMP], [lib/conntrack.h],
     [conntrack_exp_dump_start], [a dump of expectations])
   SPILLWAY_OVS_HAS([ATOMIC_N_TRIES], [lib/classifier.h],
     [atomic_uint32_t n_tries], [an atomic count of prefix tries])
   SPILLWAY_OVS_HAS([ATOMIC_METERS], [lib/dpif-netdev.c],
     [atomic_uint64_t bucket], [meters without a lock])
   SPILLWAY_OVS_HAS([POPPED_DF], [lib/netdev-native-tnl.c],
     [flags |= FLOW_TNL_F_DONT_FRAGMENT], [the DF bit of a popped tunnel])
   SPILLWAY_OVS_HAS([CONJ_FLOWS], [ofproto/ofproto-dpif-xlate.c],
     [conj_flows], [conjunctive flows in traces])
   AC_SUBST([OVS_FEATURES])])
