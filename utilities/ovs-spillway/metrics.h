/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef METRICS_H
#define METRICS_H 1

struct json;
struct options;
struct switch_error;

struct json *metrics_collect(const struct options *, struct switch_error *);
char *metrics_to_text(const struct json *);

#endif /* metrics.h */
