/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nic.h"

#include <linux/pci_regs.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpus/sysfs.h"
#include "ovs-numa.h"
#include "setup.h"
#include "svec.h"
#include "util.h"

#define CLASS_NETWORK 0x02
#define VENDOR_MELLANOX 0x15b3

/* Framing, sequence number, a header with a 64-bit address, and CRC. */
#define TLP_OVERHEAD 24

/* Returns the most Gb/s that a link can carry in each direction. */
double
nic_link_gbps(double speed, int width, int payload)
{
    double coding = speed < 8 ? 8. / 10 : speed < 64 ? 128. / 130 : 242. / 256;

    payload = payload ? payload : 256;
    return speed * width * coding * payload / (payload + TLP_OVERHEAD);
}

/* Functions of one device are on one link. */
bool
nic_shares_link(const struct nic *a, const struct nic *b)
{
    return !strncmp(a->address, b->address, strcspn(a->address, ".") + 1);
}

/* Returns false if 'iface' does not name a PCI device. */
bool
nic_address_of(const struct iface *iface, char address[NIC_ADDRESS_SIZE])
{
    const char *devargs = smap_get_def(&iface->options, "dpdk-devargs", "");
    uint8_t bus, device, function;
    uint32_t domain;

    if (!ovs_scan(devargs, "%"SCNx32":%"SCNx8":%"SCNx8".%"SCNx8,
                  &domain, &bus, &device, &function)) {
        domain = 0;
        if (!ovs_scan(devargs, "%"SCNx8":%"SCNx8".%"SCNx8,
                      &bus, &device, &function)) {
            return false;
        }
    }
    snprintf(address, NIC_ADDRESS_SIZE, "%04x:%02x:%02x.%x",
             domain, bus, device, function);
    return iface_is_dpdk(iface);
}

const struct nic *
nics_find(const struct nics *nics, const struct iface *iface)
{
    char address[NIC_ADDRESS_SIZE];
    const struct nic *nic;

    if (nic_address_of(iface, address)) {
        NICS_FOR_EACH (nic, nics) {
            if (!strcmp(nic->address, address)) {
                return nic;
            }
        }
    }
    return NULL;
}

/* Frees 'text'. */
static double
take_real(char *text)
{
    double value = text ? strtod(text, NULL) : 0;

    free(text);
    return MAX(value, 0);
}

/* Only root can read configuration space as far as the capabilities. */
static void
read_payload(struct nic *nic)
{
    uint8_t config[PCI_CFG_SPACE_SIZE + PCI_EXP_DEVCTL + 1] = { 0 };
    uint8_t at;

    sysfs_bytes(config, PCI_CFG_SPACE_SIZE, PCI_DIR "/config", nic->address);
    at = config[PCI_CAPABILITY_LIST];
    for (int i = 0; at && i < PCI_CFG_SPACE_SIZE / 4; i++) {
        if (config[at + PCI_CAP_LIST_ID] == PCI_CAP_ID_EXP) {
            nic->max_payload = 128 << (config[at + PCI_EXP_DEVCAP]
                                       & PCI_EXP_DEVCAP_PAYLOAD);
            nic->payload = 128 << ((config[at + PCI_EXP_DEVCTL]
                                    & PCI_EXP_DEVCTL_PAYLOAD) >> 5);
            break;
        }
        at = config[at + PCI_CAP_LIST_NEXT];
    }
}

static void
read_link(struct nic *nic)
{
    const char *a = nic->address;

    nic->speed = take_real(sysfs_text(PCI_DIR "/current_link_speed", a));
    nic->max_speed = take_real(sysfs_text(PCI_DIR "/max_link_speed", a));
    nic->width = sysfs_number(0, PCI_DIR "/current_link_width", a);
    nic->max_width = sysfs_number(0, PCI_DIR "/max_link_width", a);
    read_payload(nic);
}

static void
read_nic(const char *address, struct nic *nic)
{
    char *driver = sysfs_link_name(PCI_DIR "/driver", address);
    int numa = sysfs_number(0, PCI_DIR "/numa_node", address);

    ovs_strlcpy(nic->address, address, sizeof nic->address);
    nic->driver = driver ? driver : xstrdup("");
    nic->mellanox = (sysfs_number(0, PCI_DIR "/vendor", address)
                     == VENDOR_MELLANOX);
    nic->virtual = sysfs_exists(PCI_DIR "/physfn", address);
    nic->numa = numa >= 0 && numa < MAX_NUMA_NODES ? numa : 0;
    nic->connector = pci_connector(address);
    nic->port_gbps = take_real(pci_class_text(address, "net", "speed")) / 1000;
    if (!nic->virtual) {
        read_link(nic);
    }
}

void
nics_read(struct nics *nics, const struct setup *setup)
{
    const struct iface *iface;
    struct svec addresses;
    const char *address;
    size_t i;

    sysfs_list(&addresses, PCI_DIR, "");
    nics->nics = xcalloc(addresses.n, sizeof *nics->nics);
    nics->n = 0;
    SVEC_FOR_EACH (i, address, &addresses) {
        if (sysfs_number(0, PCI_DIR "/class", address) >> 16
            == CLASS_NETWORK) {
            read_nic(address, &nics->nics[nics->n++]);
        }
    }
    svec_destroy(&addresses);

    SETUP_FOR_EACH_IFACE (iface, setup) {
        struct nic *nic = CONST_CAST(struct nic *, nics_find(nics, iface));

        if (nic && !nic->iface) {
            nic->iface = iface;
            nic->port_gbps = MAX(nic->port_gbps, iface->link_speed / 1e9);
        }
    }
}

void
nics_destroy(struct nics *nics)
{
    for (size_t i = 0; i < nics->n; i++) {
        free(nics->nics[i].driver);
        free(nics->nics[i].connector);
    }
    free(nics->nics);
}
