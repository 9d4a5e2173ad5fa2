/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_RESTART_H
#define VSWITCHD_RESTART_H 1

/* Hands the switch over to a new process.  For the main thread. */

#include <stdbool.h>

struct unixctl_conn;

/* In the old process. */
void restart_begin(struct unixctl_conn *, const char *program);
bool restart_is_under_way(void);
void restart_run(void);
const char *restart_error(void);

/* In any process, as its bridges get their first state. */
bool restart_is_resuming(void);
void restart_check(const char *shortfall);
void restart_complete(void);

#endif /* vswitchd/restart.h */
