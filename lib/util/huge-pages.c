/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "util/huge-pages.h"

#include <sys/mman.h>

#include "util.h"
#include "util/atomic-value.h"

/* Returns 'size' bytes that may not be touched yet, or null. */
void *
huge_pages_map(size_t size)
{
    char *map = mmap(NULL, size + HUGE_PAGE_SIZE, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t head = -(uintptr_t) map % HUGE_PAGE_SIZE;

    if (map == MAP_FAILED) {
        return NULL;
    } else if (head) {
        munmap(map, head);
    }
    munmap(map + head + size, HUGE_PAGE_SIZE - head);
    madvise(map + head, size, MADV_HUGEPAGE);
    return map + head;
}

void
huge_pages_unmap(void *pages, size_t size)
{
    munmap(pages, size);
}

/* Puts zeroed memory behind 'pages', so that using them takes no page fault.
 * Returns false if the kernel has none to promise. */
bool
huge_pages_acquire(void *pages, size_t size)
{
    enum { SMALLEST_PAGE = 4096 };

    if (mprotect(pages, size, PROT_READ | PROT_WRITE)) {
        return false;
    }
    for (size_t i = 0; i < size / sizeof(atomic_uint32_t);
         i += SMALLEST_PAGE / sizeof(atomic_uint32_t)) {
        fetch_and(or, (atomic_uint32_t *) pages + i, 0);
    }

    /* This only keeps them out of swap, and is not for every process. */
    mlock(pages, size);
    return true;
}

/* Gives the memory back.  'pages' then read as zeros. */
void
huge_pages_release(void *pages, size_t size)
{
    munlock(pages, size);
    madvise(pages, size, MADV_DONTNEED);
}
