/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTIL_GRACE_PERIOD_H
#define UTIL_GRACE_PERIOD_H 1

/* An RCU grace period that a thread polls for, where ovsrcu_synchronize()
 * would keep it from its other work. */

#include <stdbool.h>

struct grace_period *grace_period_start(void);
bool grace_period_is_over(const struct grace_period *);
void grace_period_destroy(struct grace_period *);

#endif /* util/grace-period.h */
