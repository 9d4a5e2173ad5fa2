/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_KILLED_H
#define VSWITCHD_KILLED_H 1

void await_killed_daemons(void);

#endif /* vswitchd/killed.h */
