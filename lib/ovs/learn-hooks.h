/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_LEARN_HOOKS_H
#define OVS_LEARN_HOOKS_H 1

#include <stdbool.h>

#include "openvswitch/ofp-errors.h"

struct dpif_flow_stats;
struct ofproto_flow_mod;

/* Like ofproto_flow_mod_learn(), for the packets in 'stats', which may be
 * null.  It leaves alone a rule that is newer than those. */
enum ofperr spillway_learn(struct ofproto_flow_mod *, bool keep_ref,
                           unsigned int limit, bool *below_limit,
                           const struct dpif_flow_stats *stats);

#endif /* ovs/learn-hooks.h */
