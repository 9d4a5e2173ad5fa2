/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SPILLWAY_PREFIX_H
#define SPILLWAY_PREFIX_H 1

#include <stdbool.h>

void spillway_prefix_set_tracking(bool);

#endif /* spillway-prefix.h */
