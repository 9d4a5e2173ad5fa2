/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_UNTRANSLATED_H
#define CONNTRACK_UNTRANSLATED_H 1

/* What becomes of a packet that NAT cannot translate. */

#include "conntrack/action.h"
#include "conntrack/limits.h"

struct dp_packet;

/* Each counts a drop if it returns false. */
bool conn_refused_may_pass(const struct conn_action *,
                           const struct dp_packet *, enum conn_refusal);
bool conn_invalid_may_pass(struct conntrack *, const struct conn_action *,
                           struct dp_packet *);

const char *conn_last_drop_cause(void);
void conn_count_drops_again(size_t n);

#endif /* conntrack/untranslated.h */
