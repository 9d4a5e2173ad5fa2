/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/index.h"

#include "ovs-rcu.h"
#include "util/grace-period.h"
#include "util/huge-pages.h"

#define MIN_BUCKETS (HUGE_PAGE_SIZE / sizeof(struct conn_bucket))
#define MAX_BUCKETS (1u << 25)

/* Below this an array grows fourfold, since a burst would soon fill it. */
#define FEW_BUCKETS (4 * MIN_BUCKETS)

#define BUCKETS_PER_RUN 8192    /* To copy. */
#define SHRINK_DELAY_MS 2000

#define ONE_PASSED (UINT64_C(1) << 56)

static size_t
n_buckets_of(const struct conn_buckets *array)
{
    return array->mask + (size_t) 1;
}

static void
free_array(struct conn_buckets *array)
{
    huge_pages_unmap(array->at, n_buckets_of(array) * sizeof *array->at);
}

static void
free_last_array(struct conn_index_view *view)
{
    free_array(&view->arrays[view->n - 1]);
    free(view);
}

static struct conn_index_view *
allocate_view(size_t n)
{
    struct conn_index_view *view = xmalloc(sizeof *view
                                           + n * sizeof *view->arrays);

    view->n = n;
    return view;
}

/* Puts 'array' in front of those in 'old', or frees it if that is no longer
 * the view. */
static void
publish(struct conn_index *index, struct conn_index_view *old,
        struct conn_buckets array)
{
    struct conn_index_view *view = allocate_view(old->n + 1);

    view->arrays[0] = array;
    memcpy(&view->arrays[1], old->arrays, old->n * sizeof *old->arrays);
    if (compare_and_swap(&index->view, old, view)) {
        ovsrcu_postpone(free, old);
    } else {
        free_array(&array);
        free(view);
    }
}

/* Like publish(), for a new array.  Returns false if there is no memory. */
static bool
add_array(struct conn_index *index, struct conn_index_view *old,
          size_t n_buckets)
{
    size_t size = n_buckets * sizeof(struct conn_bucket);
    struct conn_buckets array = { huge_pages_map(size), n_buckets - 1 };

    if (!array.at) {
        return false;
    } else if (!huge_pages_acquire(array.at, size)) {
        free_array(&array);
        return false;
    }
    publish(index, old, array);
    return true;
}

/* Returns the number of buckets that 'view' would grow to, or 0. */
static size_t
next_size(const struct conn_index_view *view)
{
    size_t n = n_buckets_of(view->arrays);

    return n < FEW_BUCKETS ? 4 * n : n < MAX_BUCKETS ? 2 * n : 0;
}

static bool
grow(struct conn_index *index, struct conn_index_view *view)
{
    return next_size(view) && add_array(index, view, next_size(view));
}

static void
abandon_next(struct conn_index *index)
{
    if (index->next.at) {
        free_array(&index->next);
        index->next.at = NULL;
    }
}

/* Like grow(), a huge page for each call.  Clearing a large array at once
 * would keep the caller from supplying records. */
static bool
grow_gradually(struct conn_index *index, struct conn_index_view *view)
{
    struct conn_buckets *next = &index->next;
    size_t n = next_size(view);

    if (!next->at && n) {
        *next = (struct conn_buckets) { huge_pages_map(n * sizeof *next->at),
                                        n - 1 };
        index->n_ready = 0;
    }
    if (!next->at || n_buckets_of(next) != n
        || !huge_pages_acquire(&next->at[index->n_ready], HUGE_PAGE_SIZE)) {
        abandon_next(index);
        return false;
    }

    index->n_ready += MIN_BUCKETS;
    if (index->n_ready == n) {
        publish(index, view, *next);
        next->at = NULL;
    }
    return true;
}

void
conn_index_init(struct conn_index *index)
{
    struct conn_index_view *view = allocate_view(0);

    atomic_init(&index->view, view);
    if (!add_array(index, view, MIN_BUCKETS)) {
        out_of_memory();
    }
}

void
conn_index_destroy(struct conn_index *index)
{
    struct conn_index_view *view = read_acquire(&index->view);

    for (size_t i = 0; i < view->n; i++) {
        free_array(&view->arrays[i]);
    }
    free(view);
    abandon_next(index);
    grace_period_destroy(index->grace);
}

size_t
conn_index_bytes(const struct conn_index *index)
{
    const struct conn_index_view *view = conn_index_view(index);
    size_t n = 0;

    for (size_t i = 0; i < view->n; i++) {
        n += n_buckets_of(&view->arrays[i]);
    }
    return n * sizeof(struct conn_bucket);
}

/* Adds 'change', which is 1 or -1, to the counts of the first 'n' buckets for
 * 'hash'.  One that has reached its limit stays there. */
static void
count_passes(const struct conn_buckets *array, uint32_t hash, size_t n,
             int change)
{
    for (size_t i = 0; i < n; i++) {
        struct conn_bucket *bucket = conn_bucket_of(array, hash + i);
        uint64_t tags;

        do {
            tags = read_relaxed(&bucket->tags);
        } while (conn_tags_passed(tags) < UINT8_MAX
                 && !compare_and_swap(&bucket->tags, tags,
                                      tags + change * ONE_PASSED));
    }
}

/* A count would be a line that all threads write.  Hashes are uniform, so any
 * few buckets tell as much. */
static size_t
estimate_entries(const struct conn_buckets *array)
{
    enum { N_SAMPLES = 512 };
    size_t n = N_SAMPLES * (size_t) CONN_BUCKET_SLOTS;

    for (size_t i = 0; i < N_SAMPLES; i++) {
        n -= count_1bits(conn_tags_match(read_relaxed(&array->at[i].tags), 0));
    }
    return n * (n_buckets_of(array) / N_SAMPLES);
}

static bool
array_insert(const struct conn_buckets *array, uint32_t hash, uint32_t entry)
{
    for (size_t i = 0; i < CONN_MAX_PROBES;) {
        struct conn_bucket *bucket = conn_bucket_of(array, hash + i);
        uint64_t tags = read_relaxed(&bucket->tags);
        uint64_t vacant = conn_tags_match(tags, 0);
        uint64_t tag = conn_tag_of(hash);

        if (OVS_UNLIKELY(!vacant)) {
            i++;
        } else if (compare_and_swap(&bucket->tags, tags,
                                    tags | tag << (raw_ctz(vacant) - 7))) {
            count_passes(array, hash, i, 1);
            atomic_store_explicit(&bucket->slots[raw_ctz(vacant) / 8],
                                  (uint64_t) hash << 32 | entry,
                                  memory_order_release);
            return true;
        }
    }
    return false;
}

/* Returns false if there is no room.  If the index has filled before
 * conn_index_run() could grow it, does that now and sets '*stalled'. */
bool
conn_index_insert(struct conn_index *index, uint32_t hash, uint32_t entry,
                  bool *stalled)
{
    for (;;) {
        struct conn_index_view *view = read_acquire(&index->view);

        if (OVS_LIKELY(array_insert(view->arrays, hash, entry))) {
            return true;
        }

        /* More buckets are no help against many entries with one hash. */
        if (estimate_entries(view->arrays) < n_buckets_of(view->arrays)
            || !grow(index, view)) {
            return false;
        }
        *stalled = true;
    }
}

/* Returns an entry that has 'hash', or 0. */
uint32_t
conn_index_first(const struct conn_index *index, uint32_t hash)
{
    struct conn_index_cursor c = conn_index_search(index, hash);

    return conn_index_next(&c);
}

void
conn_index_remove(struct conn_index *index, uint32_t hash, uint32_t entry)
{
    struct conn_index_cursor c = conn_index_search(index, hash);
    uint32_t found;

    while ((found = conn_index_next(&c))) {
        if (found == entry
            && compare_and_swap(&c.bucket->slots[c.slot],
                                (uint64_t) hash << 32 | entry, 0)) {
            fetch_and(and, &c.bucket->tags, ~(UINT64_C(0xff) << 8 * c.slot));
            count_passes(c.array, hash, c.n_probes - 1, -1);
        }
    }
}

/* Returns the size of an array that 'n_entries' fill by at most half. */
static size_t
n_buckets_for(size_t n_entries)
{
    size_t n = MIN_BUCKETS;

    while (n < MAX_BUCKETS && n * CONN_BUCKET_SLOTS < 2 * n_entries) {
        n *= 2;
    }
    return n;
}

/* Makes room for 'n_entries' that are about to be inserted. */
void
conn_index_reserve(struct conn_index *index, size_t n_entries)
{
    struct conn_index_view *view = read_acquire(&index->view);

    if (n_buckets_for(n_entries) > n_buckets_of(view->arrays)) {
        add_array(index, view, n_buckets_for(n_entries));
    }
}

/* Copies some more of the last array in 'view', and drops it when that is
 * done.  Returns false if there is no memory. */
static bool
drain(struct conn_index *index, struct conn_index_view *view)
{
    const struct conn_buckets *old = &view->arrays[view->n - 1];
    struct conn_index_view *rest;
    bool stalled;

    for (size_t i = 0; i < BUCKETS_PER_RUN && index->n_copied <= old->mask;
         i++, index->n_copied++) {
        for (size_t j = 0; j < CONN_BUCKET_SLOTS; j++) {
            uint64_t slot = read_acquire(&old->at[index->n_copied].slots[j]);

            if (slot
                && !conn_index_insert(index, slot >> 32, slot, &stalled)) {
                return false;
            }
        }
    }
    if (index->n_copied <= old->mask) {
        return true;
    }

    rest = allocate_view(view->n - 1);
    memcpy(rest->arrays, view->arrays, rest->n * sizeof *rest->arrays);
    if (compare_and_swap(&index->view, view, rest)) {
        ovsrcu_postpone(free_last_array, view);
        index->n_copied = 0;
        index->n_old--;
    } else {
        free(rest);
    }
    return true;
}

/* Keeps 'index' at a fitting size.  Returns true if there is more to do. */
bool
conn_index_run(struct conn_index *index, long long int now)
{
    struct conn_index_view *view = read_acquire(&index->view);
    size_t n_entries = estimate_entries(view->arrays);
    size_t n_buckets = n_buckets_of(view->arrays);

    if ((index->next.at || n_buckets_for(n_entries) > n_buckets)
        && grow_gradually(index, view)) {
        return true;
    } else if (view->n > 1 || n_buckets_for(4 * n_entries) >= n_buckets) {
        index->needed_at = now;
    } else if (now >= index->needed_at + SHRINK_DELAY_MS) {
        return add_array(index, view, n_buckets_for(2 * n_entries));
    }

    if (view->n > 1 && !index->n_old) {
        grace_period_destroy(index->grace);
        index->grace = grace_period_start();
        index->n_old = view->n - 1;
    }
    return (index->n_old && grace_period_is_over(index->grace)
            && drain(index, view));
}
