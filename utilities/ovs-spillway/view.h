/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VIEW_H
#define VIEW_H 1

/* What happened between two samples, as "top --json" prints it, and as lines
 * of text. */

#include <stddef.h>

struct json;
struct svec;

struct json *view_create(const struct json *before, const struct json *after);
void view_put_shares(struct json *, const struct json *old,
                     const struct json *new);
void view_format(const struct json *, size_t height, size_t width,
                 struct svec *lines);

#endif /* view.h */
