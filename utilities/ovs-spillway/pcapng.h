/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTILITIES_OVS_SPILLWAY_PCAPNG_H
#define UTILITIES_OVS_SPILLWAY_PCAPNG_H 1

/* Writes a pcapng file, which libpcap can only read. */

#include <stdint.h>
#include <stdio.h>

#include "simap.h"

struct pcapng {
    FILE *file;
    struct simap interfaces;    /* By the name of their port. */
};

int pcapng_open(struct pcapng *, const char *path);
int pcapng_write(struct pcapng *, const char *port, bool is_sent,
                 uint64_t time_us, const void *frame, size_t size,
                 const char *comment);
int pcapng_close(struct pcapng *);

#endif /* utilities/ovs-spillway/pcapng.h */
