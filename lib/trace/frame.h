/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef TRACE_FRAME_H
#define TRACE_FRAME_H 1

/* What tracing reads in an Ethernet frame. */

#include <stddef.h>
#include <stdint.h>

struct ds;

size_t frame_type_offset(const uint8_t *frame, size_t size);
size_t frame_inner_offset(const uint8_t *frame, size_t size);
int frame_vlan(const uint8_t *frame, size_t size);
const char *frame_protocol_name(uint8_t protocol);
void frame_format_flow(const uint8_t *frame, size_t size, struct ds *);
void frame_format_end(int family, const void *address, int port, struct ds *);

#endif /* trace/frame.h */
