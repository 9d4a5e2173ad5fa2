/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_TRANSLATE_H
#define CONNTRACK_TRANSLATE_H 1

/* Gives a packet the addresses and ports that NAT has for it. */

#include "conntrack/parse.h"

void conn_translate(struct dp_packet *, const struct conn_packet *,
                    const struct conn_quote *, const struct conn_tuple *other,
                    bool source);

#endif /* conntrack/translate.h */
