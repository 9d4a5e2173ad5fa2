/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTILITIES_OVS_SPILLWAY_TALKERS_H
#define UTILITIES_OVS_SPILLWAY_TALKERS_H 1

/* Who uses the gateway. */

#include "client.h"

struct json *talkers_ask(const struct options *, const char *order,
                         unsigned int count, struct switch_error *);
char *talkers_place(const struct json *row);

#endif /* utilities/ovs-spillway/talkers.h */
