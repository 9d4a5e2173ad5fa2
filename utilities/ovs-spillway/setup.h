/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SETUP_H
#define SETUP_H 1

/* The parts of the Open_vSwitch database that "check" looks at. */

#include <stdbool.h>

#include "smap.h"

struct options;

struct iface {
    char *name;
    char *type;
    char *port;                 /* Differs from 'name' in a bond. */
    char *bridge;
    char *error;                /* Empty if there is none. */
    int mtu;
    double link_speed;          /* Bits per second, or 0 if not known. */
    struct smap options;
    struct smap other_config;
    struct smap external_ids;
    struct smap status;
};

struct setup {
    struct smap other_config;
    struct smap external_ids;
    struct iface *ifaces;       /* By name. */
    size_t n_ifaces;
};

#define SETUP_FOR_EACH_IFACE(IFACE, SETUP)                              \
    for (size_t IFACE##_i = 0;                                          \
         IFACE##_i < (SETUP)->n_ifaces                                  \
         && ((IFACE) = &(SETUP)->ifaces[IFACE##_i], true); IFACE##_i++)

char *setup_read(const struct options *, struct setup *, bool *absent);
void setup_destroy(struct setup *);

bool iface_is_dpdk(const struct iface *);
bool iface_is_vhost(const struct iface *);

#endif /* setup.h */
