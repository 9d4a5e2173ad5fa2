/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_IPF_H
#define OVS_INSIDE_IPF_H 1

/* A function of ours that needs what is private to Open vSwitch's lib/ipf.c.
 * Only that file includes this, near its end. */

#include "ovs/conntrack-hooks.h"

/* Returns true if fragments are waiting to leave with the next batch that goes
 * through conntrack_execute().  It may miss them while another thread is at
 * work on them. */
bool
ipf_has_output(struct ipf *ipf, long long int now)
{
    bool found = false;

    if (atomic_count_get(&ipf->nfrag) && !ovs_mutex_trylock(&ipf->ipf_lock)) {
        const struct ipf_list *oldest;

        LIST_FOR_EACH (oldest, list_node, &ipf->frag_exp_list) {
            found = now > oldest->expiration;
            break;
        }
        found = found || !ovs_list_is_empty(&ipf->frag_complete_list);
        ovs_mutex_unlock(&ipf->ipf_lock);
    }
    return found;
}

#endif /* ovs/inside-ipf.h */
