/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_OFFLOAD_H
#define OVS_OFFLOAD_H 1

/* What devices have done for a packet, and what it needs of them.
 *
 * Where a device has vouched for a checksum, stock's actions only mark it as
 * out of date.  The fast path updates it at once instead, with the same
 * result, so the marks stay true. */

#include "dp-packet.h"
#include "ovs-features.h"

/* What a device has said of a checksum.  Like conntrack, we take one that is
 * left for later as good. */
enum spillway_checksum {
    SPILLWAY_CHECKSUM_UNKNOWN,
    SPILLWAY_CHECKSUM_GOOD,
    SPILLWAY_CHECKSUM_BAD,
};

static inline enum spillway_checksum
spillway_packet_ip_checksum(const struct dp_packet *);
static inline enum spillway_checksum
spillway_packet_l4_checksum(const struct dp_packet *);

/* Some devices call every L4 checksum good that they have not looked at.
 * Newer releases' conntrack therefore checks ICMP's itself. */
#define SPILLWAY_ALWAYS_CHECKS_ICMP OVS_HAS_CHECKSUM_STATES

/* Returns true only if both of those are unknown, and more quickly. */
static inline bool spillway_packet_is_unmarked(const struct dp_packet *);

/* Returns the marks of a packet.  Unless it has one of SPILLWAY_TX_OFFLOADS,
 * sending it takes no preparation. */
static inline uint64_t spillway_packet_flags(const struct dp_packet *);

/* Returns true if a packet, parsed or not, may need help from a device. */
static inline bool spillway_packet_wants_offload(const struct dp_packet *);

/* Returns true if a packet stands for several TCP segments. */
static inline bool spillway_packet_wants_segments(const struct dp_packet *);

/* Returns true if the marks are about the two sets of headers that stock has
 * given a packet by pushing a tunnel's. */
static inline bool spillway_packet_is_encapsulated(const struct dp_packet *);

/* Returns true if a sender has left the L4 checksum for later. */
static inline bool spillway_packet_lacks_l4_checksum(const struct dp_packet *);

/* Returns true if the checksum of a packet, which is TCP or UDP as 'proto'
 * says, is yet to be computed, so that NAT leaves it alone. */
static inline bool spillway_packet_defers_l4(const struct dp_packet *,
                                             uint8_t proto);

/* Returns true if stock's actions would treat two parsed packets alike. */
static inline bool spillway_packet_same_offloads(const struct dp_packet *,
                                                 const struct dp_packet *);

/* Sets the marks that the stock parser would. */
static inline void spillway_packet_mark_offloads(struct dp_packet *, bool ipv6,
                                                 uint8_t proto);

/* Computes the checksums that are out of date, as sending would. */
static inline void spillway_packet_complete(struct dp_packet *);

/* Gives a device's word for the checksums. */
static inline void spillway_packet_vouch(struct dp_packet *, bool ip, bool l4);

/* Takes back a device's word for the L4 checksum.  With that, stock's actions
 * would leave the checksum to be computed from this packet alone. */
static inline void spillway_packet_forget_l4_checksum(struct dp_packet *);

static inline void spillway_packet_forget_rss(struct dp_packet *);

#if OVS_HAS_CHECKSUM_STATES
#include "ovs/offload-states.h"
#else
#include "ovs/offload-flags.h"
#endif

#endif /* ovs/offload.h */
