/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTIL_HUGE_PAGES_H
#define UTIL_HUGE_PAGES_H 1

/* Address space that gets and loses memory a transparent huge page at a time,
 * whether or not the process has called mlockall().  Each address and size
 * here is a multiple of HUGE_PAGE_SIZE. */

#include <stdbool.h>
#include <stddef.h>

#define HUGE_PAGE_SIZE ((size_t) 2 << 20)

void *huge_pages_map(size_t);
void huge_pages_unmap(void *, size_t);

bool huge_pages_acquire(void *, size_t);
void huge_pages_release(void *, size_t);

#endif /* util/huge-pages.h */
