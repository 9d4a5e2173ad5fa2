/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/digest.h"

#include "odp-util.h"
#include "ofproto/ofproto-dpif-rid.h"

void
digest_add(ovs_u128 *digest, const void *bytes, size_t size)
{
    ovs_u128 both[2] = { *digest };

    if (size) {
        odp_flow_key_hash(bytes, size, &both[1]);
    }
    odp_flow_key_hash(both, sizeof both, digest);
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
