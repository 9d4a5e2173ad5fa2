/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_PREFIX_H
#define OVS_PREFIX_H 1

#include <stdbool.h>

/* In lib/prefix-tracking.c. */
void spillway_prefix_set_tracking(bool);

#endif /* ovs/prefix.h */
