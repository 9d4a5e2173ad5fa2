/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef TUNNEL_NEIGHBORS_H
#define TUNNEL_NEIGHBORS_H 1

void tunnel_neighbors_run(void);

#endif /* tunnel-neighbors.h */
