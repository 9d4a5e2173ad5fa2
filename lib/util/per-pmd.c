/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "util/per-pmd.h"

#include "util.h"

static struct per_pmd *
next_chunk(const struct per_pmd *chunk)
{
    struct per_pmd *more;

    atomic_read(&CONST_CAST(struct per_pmd *, chunk)->more, &more);
    return more;
}

/* Returns the chunk that 'index' is in, or null. */
static struct per_pmd *
find_chunk(const struct per_pmd *chunk, unsigned int index)
{
    for (; chunk && index >= PER_PMD_CHUNK; index -= PER_PMD_CHUNK) {
        chunk = next_chunk(chunk);
    }
    return CONST_CAST(struct per_pmd *, chunk);
}

/* Returns null if the PMD with 'index' has set no pointer. */
void *
per_pmd_get(const struct per_pmd *first, unsigned int index)
{
    struct per_pmd *chunk = find_chunk(first, index);
    void *pointer = NULL;

    if (chunk) {
        atomic_read(&chunk->at[index % PER_PMD_CHUNK], &pointer);
    }
    return pointer;
}

void
per_pmd_set(struct per_pmd *chunk, unsigned int index, void *pointer)
{
    for (; index >= PER_PMD_CHUNK; index -= PER_PMD_CHUNK) {
        if (!next_chunk(chunk)) {
            struct per_pmd *new = xzalloc(sizeof *new), *none = NULL;

            if (!atomic_compare_exchange_strong(&chunk->more, &none, new)) {
                free(new);
            }
        }
        chunk = next_chunk(chunk);
    }
    atomic_store(&chunk->at[index], pointer);
}

/* Returns the first pointer from '*index' on and steps past it, or returns
 * null. */
void *
per_pmd_next(const struct per_pmd *first, unsigned int *index)
{
    struct per_pmd *chunk;
    void *pointer = NULL;

    while (!pointer && (chunk = find_chunk(first, *index))) {
        atomic_read(&chunk->at[(*index)++ % PER_PMD_CHUNK], &pointer);
    }
    return pointer;
}

/* Frees neither 'first' nor what it points to. */
void
per_pmd_destroy(struct per_pmd *first)
{
    struct per_pmd *chunk = next_chunk(first);

    while (chunk) {
        struct per_pmd *next = next_chunk(chunk);

        free(chunk);
        chunk = next;
    }
}
