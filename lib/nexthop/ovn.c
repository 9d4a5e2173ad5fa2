/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* All that Spillway knows of OVN's registers.
 *
 * A bucket of OVN's for a route or a policy only puts its place in a list into
 * reg8[16..31], and resubmits.  The rule that it comes to loads the next hop's
 * address into reg0 or xxreg0, sets the Ethernet source to the router's port,
 * and resubmits again.
 *
 * Each route has such rules of its own, which match on its number in
 * reg8[0..15].  No later rule reads either of those "numbers", so routes whose
 * rules have the same actions can share a translation.  Other tables may only
 * look like OVN's, so that is checked as the buckets are translated. */

#include <config.h>
#include "nexthop/ovn.h"

#include "flow.h"
#include "ofproto/ofproto-dpif-rid.h"
#include "openvswitch/match.h"
#include "openvswitch/ofp-actions.h"
#include "openvswitch/ofp-group.h"
#include "ovs/nexthop-hooks.h"
#include "packets.h"

#define ROUTE_NUMBER 0x0000ffff
#define BUCKET_NUMBER 0xffff0000

/* Stands for a neighbor that OVN has yet to resolve.  No bridge knows it, so
 * it goes where the request would. */
static const struct eth_addr unresolved = ETH_ADDR_C(02,5e,1e,c7,00,00);

static bool
is_register(const struct mf_field *field)
{
    return field->id >= MFF_REG0 && field->id < MFF_XXREG0 + FLOW_N_XXREGS;
}

/* Adds the registers that 'a' sets to 'masks'. */
static void
note_registers(const struct ofpact *a, struct flow *masks)
{
    if (a->type == OFPACT_SET_FIELD) {
        const struct ofpact_set_field *sf = ofpact_get_SET_FIELD(a);
        const union mf_value *mask = ofpact_set_field_mask(sf);

        if (is_register(sf->field)) {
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
    masks.regs[OVN_NUMBERS_REG] ^= BUCKET_NUMBER;
    return is_all_zeros(masks.regs, sizeof masks.regs);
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
        probe->router = flow->metadata;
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

/* Returns true if a rule with 'match' and 'size' bytes of 'actions' is one
 * that a bucket comes to.  Then 'probe' has its next hop and router's port. */
bool
nexthop_ovn_read_rule(const struct minimatch *match,
                      const struct ofpact *actions, size_t size,
                      struct spillway_probe *probe)
{
    const struct ofpact *a;
    struct flow flow;

    if (MINIFLOW_GET_U32(&match->mask->masks, regs[OVN_NUMBERS_REG])
        != UINT32_MAX) {
        return false;
    }

    *probe = (struct spillway_probe) { .n_resubmits = 1 };
    memset(flow.regs, 0, sizeof flow.regs);
    flow.dl_src = eth_addr_zero;
    flow.metadata = miniflow_get_metadata(match->flow);
    OFPACT_FOR_EACH (a, actions, size) {
        nexthop_ovn_follow(probe, &flow, a);
        if (a->type == OFPACT_SET_FIELD) {
            const struct ofpact_set_field *sf = ofpact_get_SET_FIELD(a);

            if (sf->field->id == MFF_ETH_SRC || is_register(sf->field)) {
                mf_set_flow_value_masked(sf->field, sf->value,
                                         ofpact_set_field_mask(sf), &flow);
            }
        }
    }
    return ipv6_addr_is_set(&probe->address);
}

/* Sharing a translation among routes. */

void
nexthop_ovn_forget_numbers(struct frozen_metadata *metadata)
{
    uint32_t *regs = (uint32_t *) metadata->regs;

    memset(&regs[OVN_NUMBERS_REG], 0, sizeof *regs);
}

/* Returns true if 'a' reads a register only by adding it to the mask.  One
 * that freezes the translation, for one, passes them all on. */
static bool
reads_openly(const struct ofpact *a)
{
    static const uint8_t types[] = {
        OFPACT_SET_FIELD, OFPACT_RESUBMIT, OFPACT_REG_MOVE, OFPACT_STACK_PUSH,
        OFPACT_STACK_POP, OFPACT_GOTO_TABLE, OFPACT_CLONE, OFPACT_CT_CLEAR,
        OFPACT_CHECK_PKT_LARGER, OFPACT_METER, OFPACT_SET_QUEUE,
        OFPACT_POP_QUEUE, OFPACT_NOTE,
    };

    return (a->type == OFPACT_OUTPUT
            ? ofp_to_u16(ofpact_get_OUTPUT(a)->port) < ofp_to_u16(OFPP_MAX)
            : memchr(types, a->type, sizeof types) != NULL);
}

/* Call this before each action 'a' that 'probe' meets from a bucket of OVN's
 * on, and at the end with a null 'a'.  Notes if the translation, which has
 * 'flow' and 'wc', may have depended on the route's number or the bucket's.
 *
 * A number is taken to be there for as long as its half of the register has
 * its value, which also covers its coming back after a clone.  It may only go
 * as a whole: by being set, or at a patch port or a tunnel. */
void
nexthop_ovn_watch_numbers(struct spillway_probe *probe,
                          const struct flow *flow, struct flow_wildcards *wc,
                          const struct ofpact *a)
{
    struct spillway_numbers *numbers = &probe->numbers;
    uint32_t value = flow->regs[OVN_NUMBERS_REG], held, gone, read;
    struct flow written;

    /* The bucket's own actions lead to the route's own rule. */
    if (numbers->n_actions++ <= OVN_N_BUCKET_ACTIONS) {
        numbers->value = value;
        numbers->held = 0;
    }
    held = ((value ^ numbers->value) & ROUTE_NUMBER ? 0 : ROUTE_NUMBER)
           | ((value ^ numbers->value) & BUCKET_NUMBER ? 0 : BUCKET_NUMBER);
    gone = a && !numbers->may_be_cleared ? numbers->held & ~held : 0;
    read = numbers->are_ignored ? 0 : wc->masks.regs[OVN_NUMBERS_REG];
    read &= numbers->held;
    if ((read | gone) & ~numbers->written || (a && held && !reads_openly(a))) {
        *numbers->are_read = true;
    }

    wc->masks.regs[OVN_NUMBERS_REG] = 0;
    memset(written.regs, 0, sizeof written.regs);
    if (a) {
        note_registers(a, &written);
    }
    numbers->held = held;
    numbers->written = written.regs[OVN_NUMBERS_REG];
    numbers->may_be_cleared = a && a->type == OFPACT_OUTPUT;
    numbers->are_ignored = false;
}
