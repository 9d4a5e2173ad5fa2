/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTIL_COUNTER_LIST_H
#define UTIL_COUNTER_LIST_H 1

/* Declares each of a structure's counters once, in a list:
 *
 *     #define PUMP_COUNTERS(X) \
 *         X(COUNTER, n_stalls, "stalls", "Times that the pump stalled.", \
 *           .text = "stalls", .metric = "pump_stalls_total")
 *
 *     struct pump {
 *         COUNTER_MEMBERS(PUMP_COUNTERS)
 *     };
 *
 * The members, their clearing, the JSON, the text and the metrics all follow
 * from the list.  So does the manual: Documentation/counters.py reads the list
 * as text, so its strings must be literals.
 *
 * An entry has one of these forms.  NAME is the name in the JSON, or NULL for
 * a counter that is in no report and takes no options.  HELP is one sentence.
 * Options, which are members of 'struct counter_decl', may follow.
 *
 *     X(COUNTER, MEMBER, NAME, HELP)
 *         A 'struct spillway_counter'.
 *
 *     X(ARRAY, MEMBER, N, KEY, NAME, HELP)
 *         N counters, reported as an object with a member KEY(i) for each.
 *         Those that have the same key are added up.
 *
 *     X(SUM, MEMBER, NAME, HELP)
 *         The sum of an ARRAY that has its own entry.
 *
 *     X(HISTOGRAM, MEMBER, N, BOUND, NAME, HELP)
 *         N counters of packets whose time was below BOUND(i) microseconds.
 *         The last has no bound.
 *
 *     X(GAUGE, MEMBER, NAME, HELP)
 *         The level of a 'struct spillway_gauge'.
 *
 *     X(PEAK, MEMBER, NAME, HELP)
 *         The peak of a GAUGE that has its own entry.
 *
 * util/counter.h says which threads may count, read and clear. */

#include <stddef.h>

#include "util/counter.h"

enum counter_kind {
    COUNTER_KIND_COUNTER,
    COUNTER_KIND_ARRAY,
    COUNTER_KIND_SUM,
    COUNTER_KIND_HISTOGRAM,
    COUNTER_KIND_GAUGE,
    COUNTER_KIND_PEAK,
};

struct counter_decl {
    enum counter_kind kind;
    size_t offset;              /* Of the member. */
    size_t n;                   /* Counters in the member.  0 for a gauge. */
    const char *(*key)(size_t);
    uint32_t (*bound)(size_t);
    const char *name;
    const char *help;           /* Null at the end of a list. */

    /* Options. */
    const char *note;           /* More sentences for the manual. */
    const char *text;           /* Its label in the text of its report. */
    const char *with;           /* The NAME of an earlier entry.  The text has
                                 * this one whenever that is not zero. */
    const char *metric;         /* Its metric's name, without "spillway_". */
    const char *label;          /* The metric's label for an ARRAY's keys. */
    bool sparse;                /* An ARRAY's JSON leaves out the zeros. */
};

/* Declares the members of a structure that LIST calls for. */
#define COUNTER_MEMBERS(LIST) LIST(COUNTER_MEMBER__)

/* Defines FUNCTION, which returns the entries of STRUCT's LIST. */
#define COUNTER_LIST_DEFINE(FUNCTION, STRUCT, LIST)                           \
    const struct counter_decl *                                               \
    FUNCTION(void)                                                            \
    {                                                                         \
        typedef STRUCT counter_owner;                                         \
        static const struct counter_decl list[] = {                           \
            LIST(COUNTER_DECL__) { .help = NULL }                             \
        };                                                                    \
        return list;                                                          \
    }

#define COUNTER_FOR_EACH(DECL, LIST)                                          \
    for ((DECL) = (LIST); (DECL)->help;                                       \
         (DECL)++)

/* Returns true if 'decl' is reported as one number. */
static inline bool
counter_decl_is_scalar(const struct counter_decl *decl)
{
    return !decl->key && !decl->bound;
}

/* 'owner' is the structure that has the list's members. */
uint64_t counter_decl_read(const struct counter_decl *, const void *owner,
                           size_t i);
void counter_list_add(const struct counter_decl *list, void *sum,
                      const void *owner);
void counter_list_clear(const struct counter_decl *list, void *owner);

/* Implementation. */

#define COUNTER_MEMBER__(KIND, ...) COUNTER_MEMBER_##KIND(__VA_ARGS__)
#define COUNTER_MEMBER_COUNTER(MEMBER, ...) struct spillway_counter MEMBER;
#define COUNTER_MEMBER_ARRAY(MEMBER, N, ...) struct spillway_counter MEMBER[N];
#define COUNTER_MEMBER_SUM(...)
#define COUNTER_MEMBER_HISTOGRAM COUNTER_MEMBER_ARRAY
#define COUNTER_MEMBER_GAUGE(MEMBER, ...) struct spillway_gauge MEMBER;
#define COUNTER_MEMBER_PEAK(...)

#define COUNTER_DECL__(KIND, MEMBER, ...)                                     \
    { .kind = COUNTER_KIND_##KIND, .offset = offsetof(counter_owner, MEMBER), \
      COUNTER_DECL_##KIND(MEMBER, __VA_ARGS__) },
#define COUNTER_NAME__(NAME, ...) .name = NAME, .help = __VA_ARGS__
#define COUNTER_DECL_COUNTER(MEMBER, ...) .n = 1, COUNTER_NAME__(__VA_ARGS__)
#define COUNTER_DECL_ARRAY(MEMBER, N, KEY, ...)                               \
    .n = N, .key = KEY, COUNTER_NAME__(__VA_ARGS__)
#define COUNTER_DECL_SUM(MEMBER, ...)                                         \
    .n = ARRAY_SIZE(((counter_owner *) 0)->MEMBER), COUNTER_NAME__(__VA_ARGS__)
#define COUNTER_DECL_HISTOGRAM(MEMBER, N, BOUND, ...)                         \
    .n = N, .bound = BOUND, COUNTER_NAME__(__VA_ARGS__)
#define COUNTER_DECL_GAUGE(MEMBER, ...) COUNTER_NAME__(__VA_ARGS__)
#define COUNTER_DECL_PEAK COUNTER_DECL_GAUGE

#endif /* util/counter-list.h */
