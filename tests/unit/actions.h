/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef ACTIONS_H
#define ACTIONS_H 1

/* Makes lists of datapath actions from arbitrary bytes. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ofpbuf;

/* Bytes that decide a test case, from a random generator or from a fuzzer.
 * They are used from the end, and are followed by endless zeros. */
struct choices {
    const uint8_t *bytes;
    size_t n;
};

uint8_t choose_u8(struct choices *);
uint32_t choose_u32(struct choices *);

/* Only the "greater" branch of a check_pkt_len action outputs to this port. */
#define TOO_LONG_PORT 1000

void actions_put(struct ofpbuf *, struct choices *, bool ipv6, size_t ip_len);

#endif /* actions.h */
