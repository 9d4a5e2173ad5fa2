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

struct ipf_settings
ipf_get_settings(struct ipf *ipf, bool v6)
{
    struct ipf_settings settings;

    atomic_read_relaxed(v6 ? &ipf->ifp_v6_enabled : &ipf->ifp_v4_enabled,
                        &settings.enabled);
    atomic_read_relaxed(v6 ? &ipf->min_v6_frag_size : &ipf->min_v4_frag_size,
                        &settings.min_frag_size);
    atomic_read_relaxed(&ipf->nfrag_max, &settings.nfrag_max);
    return settings;
}

#endif /* ovs/inside-ipf.h */
