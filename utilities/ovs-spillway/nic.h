/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NIC_H
#define NIC_H 1

/* The host's PCI network functions, as sysfs shows them. */

#include <stdbool.h>
#include <stddef.h>

#include "cpus/pci.h"

#define NIC_ADDRESS_SIZE 20

struct iface;
struct setup;

struct nic {
    char address[NIC_ADDRESS_SIZE];
    char *driver;               /* Empty if it has none. */
    bool mellanox;
    bool virtual;               /* An SR-IOV virtual function. */
    int numa;
    char *connector;            /* Equal for functions on one cable. */
    double port_gbps;           /* 0 if not known, like those below. */

    /* Its PCIe link, as it is and as it could be. */
    double speed, max_speed;    /* GT/s. */
    int width, max_width;
    int payload, max_payload;   /* Bytes. */

    const struct iface *iface;  /* The first that uses it, or null. */
};

struct nics {
    struct nic *nics;           /* By address. */
    size_t n;
};

#define NICS_FOR_EACH(NIC, NICS)                                        \
    for (size_t NIC##_i = 0;                                            \
         NIC##_i < (NICS)->n && ((NIC) = &(NICS)->nics[NIC##_i], true); \
         NIC##_i++)

void nics_read(struct nics *, const struct setup *);
void nics_destroy(struct nics *);
const struct nic *nics_find(const struct nics *, const struct iface *);

bool nic_address_of(const struct iface *, char address[NIC_ADDRESS_SIZE]);
bool nic_shares_link(const struct nic *, const struct nic *);
double nic_link_gbps(double speed, int width, int payload);

#endif /* nic.h */
