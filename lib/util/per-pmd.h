/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTIL_PER_PMD_H
#define UTIL_PER_PMD_H 1

/* A pointer for each PMD, by the PMD's index.
 *
 *
 * Thread-safety
 * =============
 *
 * Only a PMD sets its own pointer, and only once.  Any thread may read.  Both
 * are sequentially consistent, so if one thread sets a pointer and then reads
 * a flag, while another sets that flag and then reads the pointer, at least
 * one sees what the other has set. */

#include "ovs-atomic.h"

#define PER_PMD_CHUNK 15

/* All zeros is the empty state. */
struct per_pmd {
    ATOMIC(void *) at[PER_PMD_CHUNK];
    ATOMIC(struct per_pmd *) more;
};

void *per_pmd_get(const struct per_pmd *, unsigned int index);
void per_pmd_set(struct per_pmd *, unsigned int index, void *);
void *per_pmd_next(const struct per_pmd *, unsigned int *index);
void per_pmd_destroy(struct per_pmd *);

/* Iterates over the pointers that are set. */
#define PER_PMD_FOR_EACH(POINTER, PER_PMD)                                    \
    for (unsigned int index__ = 0;                                            \
         ((POINTER) = per_pmd_next(PER_PMD, &index__)) != NULL;)

#endif /* util/per-pmd.h */
