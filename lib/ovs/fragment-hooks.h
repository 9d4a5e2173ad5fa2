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
struct ipf_status;
struct miniflow;

/* From ipf and the parser. */
struct reassembly *reassembly_create(void);
void reassembly_destroy(struct reassembly *);
void reassembly_expire(struct reassembly *, long long int now);
void reassembly_add_status(struct reassembly *, struct ipf_status *);
char *reassembly_dump(struct reassembly *, struct hmap_position *);
void spillway_fragment_parsed(struct dp_packet *, struct miniflow *);

/* What dpctl has set for one IP version. */
struct ipf_settings {
    bool enabled;
    unsigned int min_frag_size;
    unsigned int nfrag_max;     /* For both versions together. */
};

/* Into ipf. */
struct reassembly *ipf_reassembly(const struct ipf *);
struct ipf_settings ipf_get_settings(struct ipf *, bool v6);

#endif /* ovs/fragment-hooks.h */
