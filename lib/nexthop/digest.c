/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/digest.h"

#include "odp-util.h"
#include "ofproto/ofproto-dpif-rid.h"
#include "openvswitch/ofp-actions.h"

void
digest_add(ovs_u128 *digest, const void *bytes, size_t size)
{
    ovs_u128 both[2] = { *digest };

    if (size) {
        odp_flow_key_hash(bytes, size, &both[1]);
    }
    odp_flow_key_hash(both, sizeof both, digest);
}

/* Returns the digest of 'size' bytes of 'actions'.  Those that set a field
 * have padding that nobody has written. */
ovs_u128
digest_of_actions(const struct ofpact *actions, size_t size)
{
    uint64_t stub[512 / 8];
    struct ofpbuf copy = OFPBUF_STUB_INITIALIZER(stub);
    struct ofpact *a;
    ovs_u128 digest;

    ofpbuf_put(&copy, actions, size);
    OFPACT_FOR_EACH (a, (struct ofpact *) copy.data, size) {
        if (a->type == OFPACT_SET_FIELD) {
            struct ofpact_set_field *sf = ofpact_get_SET_FIELD(a);
            size_t n = sf->field->n_bytes, pad = PAD_SIZE(n, OFPACT_ALIGNTO);

            memset((char *) sf->value + n, 0, pad);
            memset((char *) ofpact_set_field_mask(sf) + n, 0, pad);
        }
    }
    odp_flow_key_hash(copy.data, size, &digest);
    ofpbuf_uninit(&copy);
    return digest;
}

/* Adds all of 'state' but its actions and user data.  A tunnel's source port
 * is left out too: no rule can read it, and each flow has its own.  Also adds
 * which tags 'flow' has, since no mask says that a packet has none. */
void
digest_add_state(ovs_u128 *digest, const struct frozen_state *state,
                 const struct flow *flow)
{
    int n_tags = flow_count_vlan_headers(flow);
    struct frozen_state plain;

    memset(&plain, 0, sizeof plain);
    plain.table_id = state->table_id;
    plain.ofproto_uuid = state->ofproto_uuid;
    plain.mirrors = state->mirrors;
    plain.conntracked = state->conntracked;
    plain.was_mpls = state->was_mpls;
    plain.xport_uuid = state->xport_uuid;
    plain.metadata.metadata = state->metadata.metadata;
    plain.metadata.in_port = state->metadata.in_port;
    memcpy(plain.metadata.regs, state->metadata.regs,
           sizeof plain.metadata.regs);
    memcpy(&plain.metadata.tunnel, &state->metadata.tunnel,
           sizeof plain.metadata.tunnel);
    plain.metadata.tunnel.tp_src = 0;

    digest_add(digest, &n_tags, sizeof n_tags);
    digest_add(digest, &plain, sizeof plain);
    digest_add(digest, state->stack, state->stack_size);
    digest_add(digest, state->action_set, state->action_set_len);
}
