/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "gen.h"

#include "openvswitch/json.h"
#include "util.h"

/* Each power of 2 has 2**PRECISION buckets. */
#define PRECISION 5

void
gen_histogram_add(struct gen_histogram *h, uint64_t ns)
{
    int shift = log_2_floor(ns | (1u << PRECISION)) - PRECISION;

    h->buckets[((size_t) shift << PRECISION) + (ns >> shift)]++;
}

/* Returns the largest value that 'bucket' counts. */
static uint64_t
bucket_limit(size_t bucket)
{
    size_t shift = MAX(bucket >> PRECISION, 1) - 1;

    return ((uint64_t) (bucket - (shift << PRECISION) + 1) << shift) - 1;
}

void
gen_histogram_merge(struct gen_histogram *dst, const struct gen_histogram *src)
{
    for (size_t i = 0; i < ARRAY_SIZE(dst->buckets); i++) {
        dst->buckets[i] += src->buckets[i];
    }
}

/* Returns an object of microseconds, which is empty if 'h' is. */
struct json *
gen_histogram_percentiles(const struct gen_histogram *h)
{
    static const struct {
        const char *name;
        uint64_t per_mille;
    } points[] = {
        { "p50", 500 }, { "p90", 900 }, { "p99", 990 }, { "p99.9", 999 },
        { "max", 1000 },
    };
    struct json *json = json_object_create();
    uint64_t total = 0, seen = 0;
    size_t bucket = 0;

    for (size_t i = 0; i < ARRAY_SIZE(h->buckets); i++) {
        total += h->buckets[i];
    }
    for (size_t i = 0; total && i < ARRAY_SIZE(points); i++) {
        while (seen * 1000 < total * points[i].per_mille) {
            seen += h->buckets[bucket++];
        }
        json_object_put(json, points[i].name,
                        json_real_create(bucket_limit(bucket - 1) / 1000.0));
    }
    return json;
}
