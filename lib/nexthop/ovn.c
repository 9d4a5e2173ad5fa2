/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* All that Spillway knows of OVN's registers.
 *
 * A bucket of OVN's for a route or a policy only puts its place in a list into
 * reg8[16..31], and resubmits.  The rule that it comes to loads the next hop's
 * address into reg0 or xxreg0, sets the Ethernet source to the router's port,
 * and resubmits again. */

#include <config.h>
#include "nexthop/ovn.h"

#include "flow.h"
#include "openvswitch/ofp-actions.h"
#include "openvswitch/ofp-group.h"
#include "ovs/nexthop-hooks.h"
#include "packets.h"

/* Stands for a neighbor that OVN has yet to resolve.  No bridge knows it, so
 * it goes where the request would. */
static const struct eth_addr unresolved = ETH_ADDR_C(02,5e,1e,c7,00,00);

/* Adds the registers that 'a' sets to 'masks'. */
static void
note_registers(const struct ofpact *a, struct flow *masks)
{
    if (a->type == OFPACT_SET_FIELD) {
        const struct ofpact_set_field *sf = ofpact_get_SET_FIELD(a);
        const union mf_value *mask = ofpact_set_field_mask(sf);

        if (sf->field->id >= MFF_REG0
            && sf->field->id < MFF_XXREG0 + FLOW_N_XXREGS) {
            mf_set_flow_value_masked(sf->field, mask, mask, masks);
        }
    }
}

/* Returns true if 'bucket' is one of OVN's for a route or a policy. */
bool
nexthop_ovn_owns_bucket(const struct ofputil_bucket *bucket)
{
    const struct ofpact *end = ofpact_end(bucket->ofpacts,
                                          bucket->ofpacts_len);
    const struct ofpact *first = bucket->ofpacts;
    const struct ofpact *second = first < end ? ofpact_next(first) : end;
    struct flow masks;

    if (second == end || second->type != OFPACT_RESUBMIT
        || ofpact_next(second) != end) {
        return false;
    }
    memset(masks.regs, 0, sizeof masks.regs);
    note_registers(first, &masks);
    return masks.regs[8] == 0xffff0000;
}

/* Call this before each action 'a' that 'probe' meets after a bucket of OVN's,
 * with the translation's 'flow'.  Fills in the next hop's address and the
 * router's port when they are known. */
void
nexthop_ovn_follow(struct spillway_probe *probe, struct flow *flow,
                   const struct ofpact *a)
{
    if (a->type == OFPACT_SET_FIELD && probe->n_resubmits == 1) {
        struct flow masks;

        memcpy(masks.regs, probe->loaded, sizeof probe->loaded);
        note_registers(a, &masks);
        memcpy(probe->loaded, masks.regs, sizeof probe->loaded);
    } else if (a->type != OFPACT_RESUBMIT) {
        return;
    } else if (++probe->n_resubmits == 2) {
        ovs_be128 xxreg0 = hton128(flow_get_xxreg(flow, 0));

        if (is_all_ones(probe->loaded, sizeof probe->loaded)) {
            memcpy(&probe->address, &xxreg0, sizeof xxreg0);
        } else if (probe->loaded[0] == UINT32_MAX) {
            in6_addr_set_mapped_ipv4(&probe->address, htonl(flow->regs[0]));
        }
        probe->dl_src = flow->dl_src;
    } else if (probe->looks_ahead && eth_addr_is_zero(flow->dl_dst)) {
        flow->dl_dst = unresolved;
    }
}

/* Returns true if nexthop_ovn_follow() has made 'mac' up. */
bool
nexthop_ovn_is_unresolved(struct eth_addr mac)
{
    return eth_addr_equals(mac, unresolved);
}
