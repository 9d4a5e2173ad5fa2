/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_DIGEST_H
#define NEXTHOP_DIGEST_H 1

/* A digest of 128 bits, which stands for the bytes that went into it as a UFID
 * stands for a flow.  It starts as all zeros.  Like a UFID's, its hash has a
 * secret seed, since some of those bytes come from packets. */

#include <stddef.h>

#include "openvswitch/types.h"

struct flow;
struct frozen_state;
struct ofpact;

ovs_u128 digest_of_actions(const struct ofpact *, size_t);
void digest_add(ovs_u128 *, const void *, size_t);
void digest_add_state(ovs_u128 *, const struct frozen_state *,
                      const struct flow *);

#endif /* nexthop/digest.h */
