/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FRAMES_H
#define FRAMES_H 1

/* Builds frames one header at a time.  Fields that no argument sets, and that
 * do not affect parsing, are random.  The buffer must have room for the whole
 * frame, so that the headers returned stay in place. */

#include "openvswitch/ofpbuf.h"
#include "packets.h"

void *frame_put_random(struct ofpbuf *, size_t);
void frame_put_macs(struct ofpbuf *);
void frame_put_tag(struct ofpbuf *, uint16_t tpid);
void frame_put_type(struct ofpbuf *, uint16_t type);

/* These start with the Ethernet type. */
struct ip_header *frame_put_ipv4(struct ofpbuf *, uint8_t proto,
                                 size_t n_option_words, size_t l4_len);
struct ovs_16aligned_ip6_hdr *frame_put_ipv6(struct ofpbuf *, uint8_t proto,
                                             size_t l4_len);

#endif /* frames.h */
