/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_NAT_H
#define CONNTRACK_NAT_H 1

#include <stddef.h>

void conn_nat_count_again(size_t n);

#endif /* conntrack/nat.h */
