/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTILITIES_OVS_SPILLWAY_ROUTERS_H
#define UTILITIES_OVS_SPILLWAY_ROUTERS_H 1

/* The names of OVN's routers. */

struct json;
struct options;

void routers_name(const struct options *, const struct json *talkers);

#endif /* utilities/ovs-spillway/routers.h */
