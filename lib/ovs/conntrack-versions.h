/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_CONNTRACK_VERSIONS_H
#define OVS_CONNTRACK_VERSIONS_H 1

/* What differs in conntrack.h between versions of Open vSwitch. */

#include "conntrack.h"
#include "ovs-features.h"

/* conntrack_execute()'s parameters before the helper's name. */
#if OVS_HAS_HELPER_PORTS
#define SPILLWAY_HELPER_PORTS \
    ovs_be16 tp_src OVS_UNUSED, ovs_be16 tp_dst OVS_UNUSED,
#else
#define SPILLWAY_HELPER_PORTS
#endif

#if OVS_HAS_NAT_FLAGS
#define SPILLWAY_NAT_HAS_FLAG(NAT, FLAG) (((NAT)->nat_flags & (FLAG)) != 0)
#define SPILLWAY_NAT_SET_FLAG(NAT, FLAG) ((NAT)->nat_flags |= (FLAG))
#else
#define SPILLWAY_NAT_HAS_FLAG(NAT, FLAG) false
#define SPILLWAY_NAT_SET_FLAG(NAT, FLAG) ((void) 0)
#endif

/* What zone_limit_get() returns. */
#if OVS_HAS_ZONE_INFO
typedef struct conntrack_zone_info spillway_zone_info;
#define SPILLWAY_ZONE_INFO(ZONE, LIMIT, COUNT) \
    (spillway_zone_info) { ZONE, LIMIT, COUNT }
#else
typedef struct conntrack_zone_limit spillway_zone_info;
#define SPILLWAY_ZONE_INFO(ZONE, LIMIT, COUNT) \
    (spillway_zone_info) { ZONE, LIMIT, ATOMIC_COUNT_INIT(COUNT), 0 }
#endif

/* What zone_limit_delete() takes. */
#if OVS_HAS_DEFAULT_LIMIT_DELETE
typedef int32_t spillway_limited_zone;
#else
typedef uint16_t spillway_limited_zone;
#endif

/* Before these came, nothing calls them. */
#if !OVS_HAS_EXPECTATION_DUMP
struct ct_dpif_exp {
    struct ct_dpif_tuple tuple_orig, tuple_parent;
    uint16_t zone;
    struct ct_dpif_protoinfo protoinfo;
    ovs_u128 labels;
    uint32_t mark;
};

int conntrack_exp_dump_start(struct conntrack *, struct conntrack_dump *,
                             const uint16_t *zone);
int conntrack_exp_dump_next(struct conntrack_dump *, struct ct_dpif_exp *);
int conntrack_exp_dump_done(struct conntrack_dump *);
int conntrack_set_sweep_interval(struct conntrack *, uint32_t ms);
uint32_t conntrack_get_sweep_interval(struct conntrack *);
#endif

#endif /* ovs/conntrack-versions.h */
