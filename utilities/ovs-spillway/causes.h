/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CAUSES_H
#define CAUSES_H 1

/* The places and causes of loss, in plain words. */

#include <stdbool.h>

struct cause {
    const char *place;
    const char *name;           /* Null for any other in 'place'. */
    bool backlog_cures;
    const char *advice;         /* At most 25 characters, or null. */
};

const struct cause *cause_find(const char *place, const char *name);

#endif /* causes.h */
