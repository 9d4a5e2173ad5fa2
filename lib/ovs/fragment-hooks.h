/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_FRAGMENT_HOOKS_H
#define OVS_FRAGMENT_HOOKS_H 1

/* The calls between Open vSwitch and the reassembly of fragments, which
 * lib/fragments defines. */

#include <stdbool.h>
#include <stddef.h>

struct dp_packet;
struct hmap_position;
struct ipf;
struct miniflow;

/* From ipf and the parser. */
struct reassembly *reassembly_create(struct ipf *);
void reassembly_destroy(struct reassembly *);
void reassembly_expire(struct reassembly *, long long int now);
char *reassembly_dump(struct reassembly *, struct hmap_position *);
void spillway_fragment_parsed(struct dp_packet *, struct miniflow *);

/* The counters of dpctl/ipf-get-status, in its order. */
enum spillway_fragment_event {
    FRAGMENTS_ACCEPTED,
    FRAGMENTS_COMPLETED,
    FRAGMENTS_EXPIRED,
    FRAGMENTS_TOO_SMALL,
    FRAGMENTS_OVERLAPPING,
    FRAGMENTS_PURGED
};

/* Into ipf. */
struct reassembly *ipf_reassembly(const struct ipf *);
void ipf_count_event(struct ipf *, bool v6, enum spillway_fragment_event,
                     size_t n);
void ipf_set_held(struct ipf *, size_t n);

#endif /* ovs/fragment-hooks.h */
