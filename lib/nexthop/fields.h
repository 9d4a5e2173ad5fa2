/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_FIELDS_H
#define NEXTHOP_FIELDS_H 1

/* The hash action that picks a bucket as selection_method=hash does. */

#include <stdbool.h>
#include <stdint.h>

/* Its algorithm is SELECT_FIELDS, plus the fields to hash, plus the number of
 * buckets less 1.  Its basis is the one that stock starts from. */
enum {
    SELECT_LAST_BUCKET = 0xff,
    SELECT_ETH_SRC = 1 << 8,
    SELECT_ETH_DST = 1 << 9,
    SELECT_IP_SRC = 1 << 10,
    SELECT_IP_DST = 1 << 11,
    SELECT_IP_PROTO = 1 << 12,
    SELECT_TP_SRC = 1 << 13,
    SELECT_TP_DST = 1 << 14,
    SELECT_FIELDS = 1 << 15,
};

/* It sets dp_hash to this plus the bucket's id. */
#define SELECT_PICKED 0x5e1ec700

static inline bool
select_alg_is_fields(uint32_t alg)
{
    return alg / SELECT_FIELDS == 1;
}

static inline bool
select_hash_is_pick(uint32_t dp_hash)
{
    return (dp_hash & ~SELECT_LAST_BUCKET) == SELECT_PICKED;
}

uint32_t select_fields_pick(uint32_t alg, uint32_t hash);

#endif /* nexthop/fields.h */
