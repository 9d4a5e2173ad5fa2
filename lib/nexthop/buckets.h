/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_BUCKETS_H
#define NEXTHOP_BUCKETS_H 1

/* Translates each bucket of a select group, as an upcall after the group's
 * recirculation would.  So no rule is followed other than by stock's code. */

#include "nexthop/translation.h"

struct dpif_backer;
struct spillway_survey;

/* A recirculation after a hash, which is to become a select action. */
struct select_resumption {
    const struct dpif_backer *backer;
    struct spillway_survey *survey;
    struct flow flow;               /* As it recirculates. */
    const struct nexthop_map *map;  /* May be null. */

    /* From the megaflow's last translation, if that had a select action. */
    struct select_translation *previous;
};

struct select_translation *select_translate_buckets(
    struct select_resumption *);

#endif /* nexthop/buckets.h */
