/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_RESTART_H
#define VSWITCHD_RESTART_H 1

/* Hands the switch over to a new process.  For the main thread. */

struct unixctl_conn;

/* In the old process. */
void restart_begin(struct unixctl_conn *, const char *program);
const char *restart_error(void);

struct ovsdb_idl;
void restart_run_with_state(struct ovsdb_idl *);

#endif /* vswitchd/restart.h */
