/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef TEST_PACKET_H
#define TEST_PACKET_H 1

#include <string.h>

#include "dp-packet.h"
#include "util.h"

/* Like dp_packet_new(), which does not align the mbuf as its type requires in
 * every version or on every CPU. */
static inline struct dp_packet *
test_packet_new(size_t size)
{
    struct dp_packet *packet;

    packet = xmalloc_size_align(sizeof *packet, RTE_CACHE_LINE_SIZE);
    memset(packet, 0, sizeof *packet);
    dp_packet_use(packet, xmalloc(size), size);
    return packet;
}

#endif /* test-packet.h */
