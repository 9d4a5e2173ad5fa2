/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>

#include "coverage.h"
#include "ovs/spillway-hooks.h"

COVERAGE_DEFINE(datapath_drop_kernel_refused);

/* Counts 'n' packets that a kernel port could not send. */
void
spillway_count_unsent(size_t n)
{
    COVERAGE_ADD(datapath_drop_kernel_refused, n);
}
