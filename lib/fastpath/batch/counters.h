/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_COUNTERS_H
#define FASTPATH_BATCH_COUNTERS_H 1

/* The counters of one PMD's fast path, in the order of spillway/ecmp-show.
 * util/counter-list.h explains the entries. */

#include "fastpath/compile/action.h"
#include "util/counter-list.h"

#define FASTPATH_COUNTERS(X)                                                  \
    X(COUNTER, hits, "hits", "Packets that took the fast path.",              \
      .metric = "fastpath_hits_total")                                        \
    X(SUM, misses, "misses", "Packets left to the stock path.")               \
    X(COUNTER, passes, NULL, "Megaflows that hits went through.")             \
    X(COUNTER, timed_cycles, NULL,                                            \
      "Cycles of a sample of the batches, less the time spent sending.")      \
    X(COUNTER, timed_packets, NULL, "Packets in those batches.")              \
    X(COUNTER, verified, "verified",                                          \
      "Hits that verify mode checked against the stock path.",                \
      .text = "verified")                                                     \
    X(COUNTER, differences, "differences",                                    \
      "Hits that verify mode found to differ from the stock path.",           \
      .text = "differences", .with = "verified",                              \
      .metric = "fastpath_differences_total")                                 \
    X(ARRAY, misses, FASTPATH_N_MISSES, fastpath_miss_key, "miss_reasons",    \
      "Packets left to the stock path, by reason.",                           \
      .text = "misses by reason",                                             \
      .metric = "fastpath_misses_total", .label = "reason")                   \
    X(ARRAY, backoffs, FASTPATH_N_MISSES, fastpath_miss_key,                  \
      "backoff_reasons",                                                      \
      "The misses under ``backoff``, by the reason of the last miss before "  \
      "each pause.",                                                          \
      .text = "backoff by reason")                                            \
    X(COUNTER, evictions, "evictions",                                        \
      "Idle megaflows that made room in a full cache.",                       \
      .text = "idle megaflows evicted from a full cache",                     \
      .metric = "fastpath_evictions_total")                                   \
    X(COUNTER, tracked, "tracked",                                            \
      "Conntrack actions that the fast path did itself.",                     \
      .text = "ct actions in the fast path",                                  \
      .metric = "fastpath_ct_actions_total")                                  \
    X(COUNTER, shortcuts, "shortcuts", "Packets that took a shortcut.",       \
      .note = "``coverage/show`` counts the other packets' lookups as "       \
              "``conntrack_prefetch``.",                                      \
      .text = "shortcuts taken", .with = "tracked")                           \
    X(COUNTER, handoffs, "handoffs",                                          \
      "Times that a packet or a sample was handed to stock's actions.",       \
      .text = "handed to stock's actions")                                    \
    X(COUNTER, resumed, "resumed",                                            \
      "Times that the fast path took a packet up again after a "              \
      "recirculation or a tunnel's pop.",                                     \
      .text = "resumed", .with = "handoffs")                                  \
    X(COUNTER, partial, "partial_hits",                                       \
      "Hits that stock's actions took part of the way.",                      \
      .note = "They were handed over, or missed after a tunnel's pop.",       \
      .metric = "fastpath_partial_hits_total")                                \
    X(ARRAY, tails, FASTPATH_N_BLOCKERS, fastpath_blocker_key,                \
      "handoff_actions", "The hand-overs, by action.",                        \
      .note = "For ``recirc``, the next pass failed, and "                    \
              "``resume_miss_reasons`` says why.",                            \
      .text = "handed over, by action", .with = "handoffs", .sparse = true)   \
    X(ARRAY, resume_misses, FASTPATH_N_MISSES, fastpath_miss_key,             \
      "resume_miss_reasons",                                                  \
      "Packets that came back and were not taken up again, by reason.",       \
      .note = "They do not count in ``misses``.",                             \
      .text = "not resumed, by reason", .with = "handoffs")                   \
    X(ARRAY, blockers, FASTPATH_N_BLOCKERS, fastpath_blocker_key,             \
      "miss_actions",                                                         \
      "Misses whose reason is ``action``, by the datapath action that "       \
      "could not be compiled.",                                               \
      .note = "This covers ``miss_reasons``, ``backoff_reasons`` and "        \
              "``resume_miss_reasons``.",                                     \
      .text = "misses by action", .sparse = true)

struct fastpath_stats {
    COUNTER_MEMBERS(FASTPATH_COUNTERS)
};

static inline const char *
fastpath_miss_key(size_t i)
{
    return fastpath_miss_name(i);
}

static inline const char *
fastpath_blocker_key(size_t i)
{
    return fastpath_blocker_name(i);
}

#endif /* fastpath/batch/counters.h */
