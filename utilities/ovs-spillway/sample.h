/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SAMPLE_H
#define SAMPLE_H 1

/* The switch's counters at one moment.  "top" and "metrics" both show these.
 *
 * A sample is an object.  "stats", "backlog", "ecmp" and "cpu" are the
 * reports of the spillway/...-show commands, except that a PMD's "paths" has
 * one element for each "action" and "port", with only "pcie_domain" and
 * "packets" besides.  "losses" is an array of objects with "place", "cause",
 * "port" (null if it has none) and "packets". */

#include <stddef.h>

struct json;
struct options;
struct switch_error;

struct json *sample_take(const struct options *, struct switch_error *);

/* Where a packet can be lost, in the order that it passes them. */
enum { N_LOSS_PLACES = 6 };
extern const char *const loss_places[N_LOSS_PLACES];

#endif /* sample.h */
