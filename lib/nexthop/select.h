/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_SELECT_H
#define NEXTHOP_SELECT_H 1

/* Select groups, as the rest of Spillway configures them and hashes for
 * them. */

#include "nexthop/links.h"
#include "nexthop/settings.h"
#include "nexthop/slots.h"

/* The algorithms of our hash actions, far above the OVS_HASH_ALG_* of any
 * version. */
enum {
    SPILLWAY_HASH_5TUPLE = 0x100,
    SPILLWAY_HASH_TUNNEL,
    SPILLWAY_HASH_NO_UDP,       /* The fields of stock's sym_l4. */
};

#endif /* nexthop/select.h */
