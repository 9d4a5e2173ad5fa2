/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_NAT_LOG_KEY_H
#define VSWITCHD_NAT_LOG_KEY_H 1

/* other_config:nat-log-collector.  For the main thread. */

void nat_log_configure(const char *text);
const char *nat_log_collector(void);
void nat_log_flush(void);

#endif /* vswitchd/nat-log-key.h */
