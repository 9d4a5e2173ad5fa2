/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The classifier's prefix tries. */

#include <config.h>

#include "classifier.h"
#include "ovs-features.h"
#include "ovs/spillway-hooks.h"

/* Returns the field of trie 'i' in 'cls', or NULL if it has no such trie. */
static const struct mf_field *
trie_field(const struct classifier *cls, size_t i)
{
#if OVS_HAS_ATOMIC_N_TRIES
    uint32_t n;

    atomic_read_relaxed(&CONST_CAST(struct classifier *, cls)->n_tries, &n);
    return i < n ? cls->tries[i].field : NULL;
#else
    return (i < cls->n_tries
            ? ovsrcu_get(struct mf_field *, &cls->tries[i].field)
            : NULL);
#endif
}

/* Returns true if giving 'cls' the 'n' prefix 'fields' adds tries and changes
 * none.  That does not wait for RCU, so it can be done under a mutex. */
bool
spillway_prefix_only_adds(const struct classifier *cls,
                          const enum mf_field_id fields[], size_t n)
{
    for (size_t i = 0; i < n; i++) {
        const struct mf_field *field = trie_field(cls, i);

        if (field != mf_from_id(fields[i])) {
            return !field;
        }
    }
    return false;
}
