/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MEGAFLOWS_REVALIDATION_H
#define MEGAFLOWS_REVALIDATION_H 1

/* How long a change to the rules takes to reach every packet.
 *
 * That is from the main thread's call for a revalidation to the end of the
 * first round that begins after it.  Any thread may call these. */

#include <stdint.h>

/* In microseconds. */
struct revalidation_times {
    long long int latest;       /* Or that of a change that is taking longer
                                 * right now. */
    long long int longest;
};

struct revalidation_times revalidation_times(void);
uint32_t revalidation_epoch(void);

#endif /* megaflows/revalidation.h */
