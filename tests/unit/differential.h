/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef DIFFERENTIAL_H
#define DIFFERENTIAL_H 1

/* Compares the ECMP fast path's parser, hashes and compiled actions with the
 * stock functions that they stand in for. */

#include <stddef.h>

struct choices;

/* How far a case got. */
enum outcome {
    OUTCOME_REFUSED,            /* By the parser. */
    OUTCOME_PUNTED,             /* By the compiler. */
    OUTCOME_TOO_LONG,           /* For the branch that was compiled. */
    OUTCOME_DROPPED,
    OUTCOME_SENT,               /* These three were compared byte for byte. */
    OUTCOME_SENT_PUSHED,
    OUTCOME_SENT_POPPED,
    N_OUTCOMES
};

enum outcome differential_check(const void *frame, size_t size,
                                struct choices *);

#endif /* differential.h */
