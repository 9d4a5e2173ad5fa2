/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_IPF_H
#define OVS_INSIDE_IPF_H 1

/* Functions of ours that need what is private to Open vSwitch's lib/ipf.c.
 * Only that file includes this, near its end. */

#include "ovs/fragment-hooks.h"

struct reassembly *
ipf_reassembly(const struct ipf *ipf)
{
    return ipf->reassembly;
}

void
ipf_count_event(struct ipf *ipf, bool v6, enum spillway_fragment_event event,
                size_t n)
{
    uint64_t old;

    BUILD_ASSERT((int) FRAGMENTS_COMPLETED == IPF_NFRAGS_COMPL_SENT
                 && (int) FRAGMENTS_TOO_SMALL == IPF_NFRAGS_TOO_SMALL
                 && (int) FRAGMENTS_OVERLAPPING == IPF_NFRAGS_OVERLAP
                 && (int) FRAGMENTS_PURGED == IPF_NFRAGS_PURGED);
    atomic_add_relaxed(&(v6 ? ipf->n6frag_cnt : ipf->n4frag_cnt)[event], n,
                       &old);
}

void
ipf_set_held(struct ipf *ipf, size_t n)
{
    atomic_count_set(&ipf->nfrag, n);
}

#endif /* ovs/inside-ipf.h */
