/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CHECK_H
#define CHECK_H 1

/* Assertions that NDEBUG does not remove. */

#include <stdint.h>

#include "compiler.h"
#include "util.h"

#define CHECK(CONDITION) \
    ((CONDITION) ? (void) 0 : check_fail(OVS_SOURCE_LOCATOR, #CONDITION))

/* For integers. */
#define CHECK_EQ(A, B) check_equal(OVS_SOURCE_LOCATOR, #A " == " #B, A, B)

OVS_NO_RETURN void check_fail(const char *where, const char *condition);
void check_equal(const char *where, const char *condition, uint64_t, uint64_t);

/* If nonnull, a failed check calls this to print the case on stderr. */
extern void (*check_describe)(void);

#endif /* check.h */
