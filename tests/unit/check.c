/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "check.h"

#include <inttypes.h>

void (*check_describe)(void);

void
check_fail(const char *where, const char *condition)
{
    if (check_describe) {
        check_describe();
    }
    ovs_abort(0, "%s: check failed: %s", where, condition);
}

void
check_equal(const char *where, const char *condition, uint64_t a, uint64_t b)
{
    if (a != b) {
        check_fail(where, xasprintf("%s (%#"PRIx64" versus %#"PRIx64")",
                                    condition, a, b));
    }
}
