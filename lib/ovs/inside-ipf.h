/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_IPF_H
#define OVS_INSIDE_IPF_H 1

/* A function of ours that needs what is private to Open vSwitch's lib/ipf.c.
 * Only that file includes this, near its end. */

#include "ovs/conntrack-hooks.h"

/* Returns true if the first of 'lists' is 'due' and could join 'packet'. */
static bool
ipf_can_send_first(const struct ovs_list *lists, long long int due,
                   const struct dp_packet *packet)
{
    const struct ipf_list *list;

    LIST_FOR_EACH (list, list_node, lists) {
        return (list->expiration < due
                && (list->frag_list[list->last_inuse_idx].pkt->source
                    == packet->source));
    }
    return false;
}

/* Returns true if fragments are waiting to leave with the next batch that goes
 * through conntrack_execute(), given that it starts with 'packet'.  It may
 * miss them while another thread is at work on them. */
bool
ipf_has_output(struct ipf *ipf, const struct dp_packet *packet,
               long long int now)
{
    bool found = false;

    if (atomic_count_get(&ipf->nfrag) && !ovs_mutex_trylock(&ipf->ipf_lock)) {
        found = (ipf_can_send_first(&ipf->frag_exp_list, now, packet)
                 || ipf_can_send_first(&ipf->frag_complete_list, LLONG_MAX,
                                       packet));
        ovs_mutex_unlock(&ipf->ipf_lock);
    }
    return found;
}

#endif /* ovs/inside-ipf.h */
