/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTIL_ATOMIC_VALUE_H
#define UTIL_ATOMIC_VALUE_H 1

/* Forms of ovs-atomic.h's operations that are expressions.  They do not
 * nest. */

#include "ovs-atomic.h"

/* The comma leaves the type without its qualifiers. */
#define ATOMIC_VALUE_TYPE(SRC) __typeof__((void) 0, *(SRC))

#define ATOMIC_VALUE(SRC, ORDER)                        \
    ({                                                  \
        ATOMIC_VALUE_TYPE(SRC) value__;                 \
                                                        \
        atomic_read_explicit(SRC, &value__, ORDER);     \
        value__;                                        \
    })

#define read_relaxed(SRC) ATOMIC_VALUE(SRC, memory_order_relaxed)
#define read_acquire(SRC) ATOMIC_VALUE(SRC, memory_order_acquire)

/* OP is 'add', 'sub', 'and' or 'or'.  Returns the earlier value. */
#define fetch_and(OP, RMW, ARG)                         \
    ({                                                  \
        ATOMIC_VALUE_TYPE(RMW) old__;                   \
                                                        \
        atomic_##OP(RMW, ARG, &old__);                  \
        old__;                                          \
    })

/* Returns true if '*RMW' was OLD, and is now NEW. */
#define compare_and_swap(RMW, OLD, NEW)                         \
    ({                                                          \
        ATOMIC_VALUE_TYPE(RMW) expected__ = (OLD);              \
                                                                \
        atomic_compare_exchange_strong(RMW, &expected__, NEW);  \
    })

/* Takes no locked instruction, so two threads at once can lose an addition. */
#define add_unlocked(RMW, N) atomic_store_relaxed(RMW, read_relaxed(RMW) + (N))

#endif /* util/atomic-value.h */
