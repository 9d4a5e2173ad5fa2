/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_SHORTCUT_H
#define FASTPATH_BATCH_SHORTCUT_H 1

/* Walks that a PMD remembers, from port to port.
 *
 * The packets of an open connection repeat one walk: the same megaflows, the
 * same answers from conntrack, the same rewrite.  A "shortcut" holds the
 * result, for packets that arrive on one port with one key.
 *
 * Nothing tells a shortcut of a change to a connection.  Instead it has a
 * "check" for each lookup, which every packet repeats: the table must have the
 * same entry in the same place, and its connection the same sequence number.
 * Only then is the remembered pointer followed, so RCU covers it as it would a
 * fresh one.  All shortcuts are forgotten when a node is retired or a next
 * hop changes.
 *
 * The table has a fixed size, and a shortcut that is in use is never evicted.
 * So with more connections than fit, the rest walk and nothing thrashes.
 *
 * Shortcuts are the owner's alone. */

#include "conntrack/table.h"
#include "fastpath/batch/context.h"

#define SHORTCUT_SETS 8192
#define SHORTCUT_WAYS CONN_BUCKET_SLOTS

struct shortcut {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) union fastpath_fields in;
    union fastpath_fields out;

    const struct fastpath_action *action;   /* The last one. */
    odp_port_t in_port;
    uint32_t used;              /* In milliseconds. */
    uint16_t max_ip_len;        /* The longest that has made this walk. */
    uint8_t n_passes, n_cts, n_checks;
    bool ipv6, translated;

    /* The packet's credits follow the last of these. */
    struct shortcut_check checks[7];

    union fastpath_addrs6 in6, out6;
};
BUILD_ASSERT_DECL(sizeof(struct shortcut) == 320);

struct fastpath_shortcuts {
    struct shortcut_set {
        uint64_t tags;                      /* As in a 'struct conn_bucket'. */
        uint16_t indexes[SHORTCUT_WAYS];
    } sets[SHORTCUT_SETS];
    unsigned int pause;                     /* Batches, before recording. */

    /* In use from the start, so that a few take few TLB entries. */
    unsigned int n;
    struct shortcut at[SHORTCUT_SETS * SHORTCUT_WAYS];
};
BUILD_ASSERT_DECL(SHORTCUT_SETS * SHORTCUT_WAYS <= UINT16_MAX);

void fastpath_shortcuts_clear(struct fastpath_shortcuts *);
void fastpath_shortcut_note(const struct tracker *, struct packet_ctx *,
                            uintptr_t entry);
void fastpath_shortcuts_record(struct pipeline *, const struct packet_list *);
void fastpath_shortcut_snapshot(struct pipeline *, const struct packet_ctx *,
                                const struct shortcut_check *);

static inline ALWAYS_INLINE uintptr_t *
shortcut_credits(struct shortcut *s)
{
    return (uintptr_t *) &s->checks[s->n_checks];
}

/* Only such a shortcut may be evicted. */
static inline ALWAYS_INLINE bool
shortcut_is_idle(const struct shortcut *s, uint32_t now)
{
    return now - s->used >= 1000;
}

static inline ALWAYS_INLINE struct shortcut_set *
shortcut_set(struct fastpath_shortcuts *shortcuts, uint32_t hash)
{
    return &shortcuts->sets[hash % SHORTCUT_SETS];
}

/* Returns the first of 'ways', which is from conn_tags_match(). */
static inline ALWAYS_INLINE struct shortcut *
shortcut_at(struct fastpath_shortcuts *shortcuts,
            const struct shortcut_set *set, uint64_t ways)
{
    return &shortcuts->at[set->indexes[raw_ctz(ways) / 8]];
}

#endif /* fastpath/batch/shortcut.h */
