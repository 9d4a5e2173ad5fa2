/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Whether DPDK can open each NIC.  Mellanox NICs share their kernel driver
 * with DPDK.  Others must be handed over to it whole, through vfio-pci. */

#include <config.h>
#include "check.h"

#include <stdlib.h>

#include "cpus/sysfs.h"
#include "util.h"

static const char *
subject(struct check *c, const struct nic *nic)
{
    return (nic->iface ? check_format(c, "port %s (%s)",
                                      check_word(c, nic->iface->name),
                                      nic->address)
                       : nic->address);
}

static const char *
driver_of(const struct nic *nic)
{
    return *nic->driver ? nic->driver : "no driver";
}

static const char *
bind_command(struct check *c, const char *driver, const char *address)
{
    return check_format(c, "modprobe %s && dpdk-devbind.py --bind=%s %s",
                        driver, driver, check_word(c, address));
}

static void
check_mellanox(struct check *c, const struct nic *nic)
{
    struct svec verbs;

    if (strncmp(nic->driver, "mlx", 3) != 0) {
        finding(c, nic->iface ? ERROR : WARNING, "driver",
                bind_command(c, "mlx5_core", nic->address),
                "%s is bound to %s, but DPDK drives a ConnectX through its "
                "kernel driver.", subject(c, nic), driver_of(nic));
        return;
    }

    sysfs_list(&verbs, PCI_DIR "/infiniband_verbs", nic->address);
    if (!verbs.n) {
        finding(c, nic->iface ? ERROR : WARNING, "infiniband",
                "modprobe -a ib_uverbs mlx5_ib", "%s has no verbs device in "
                "/dev/infiniband, which DPDK needs.", subject(c, nic));
    } else if (!sysfs_exists("dev/infiniband/%s", verbs.names[0])) {
        finding(c, nic->iface ? ERROR : WARNING, "infiniband",
                "udevadm trigger --subsystem-match=infiniband_verbs",
                "%s needs /dev/infiniband/%s, which is missing.  A container "
                "must have /dev/infiniband mounted.", subject(c, nic),
                verbs.names[0]);
    }
    svec_destroy(&verbs);
}

/* vfio opens a group only if no device in it has a driver that does DMA. */
static void
check_group(struct check *c, const struct nic *nic, const char *group)
{
    static const char *const harmless[] = {
        "vfio-pci", "pci-stub", "pcieport",
    };
    const char *address;
    struct svec devices;
    size_t i;

    sysfs_list(&devices, "sys/kernel/iommu_groups/%s/devices", group);
    SVEC_FOR_EACH (i, address, &devices) {
        char *driver = sysfs_link_name(PCI_DIR "/driver", address);
        bool blocks = driver && strcmp(address, nic->address) != 0;

        for (size_t j = 0; blocks && j < ARRAY_SIZE(harmless); j++) {
            blocks = strcmp(driver, harmless[j]) != 0;
        }
        if (blocks) {
            finding(c, ERROR, "iommu-group",
                    bind_command(c, "vfio-pci", address),
                    "%s shares IOMMU group %s with %s, which is bound to %s.  "
                    "The host must give up both.", subject(c, nic), group,
                    address, driver);
        }
        free(driver);
    }
    svec_destroy(&devices);
}

static void
check_vfio(struct check *c, const struct nic *nic)
{
    char *group = sysfs_link_name(PCI_DIR "/iommu_group", nic->address);
    char *unsafe = sysfs_text("sys/module/vfio/parameters/"
                              "enable_unsafe_noiommu_mode");

    if (strcmp(nic->driver, "vfio-pci") != 0) {
        finding(c, ERROR, "driver", bind_command(c, "vfio-pci", nic->address),
                "%s is bound to %s, but DPDK needs it bound to vfio-pci.",
                subject(c, nic), driver_of(nic));
    } else if (group && (!sysfs_exists("dev/vfio/vfio")
                         || (!sysfs_exists("dev/vfio/%s", group)
                             && !sysfs_exists("dev/vfio/noiommu-%s",
                                              group)))) {
        finding(c, ERROR, "vfio", "modprobe vfio && udevadm trigger "
                "--subsystem-match=vfio", "%s needs /dev/vfio/vfio and "
                "/dev/vfio/%s, and one is missing.  A container must have "
                "/dev/vfio mounted.", subject(c, nic), group);
    }

    if (group) {
        check_group(c, nic, group);
    } else if (!nullable_string_is_equal(unsafe, "Y")) {
        finding(c, ERROR, "iommu", "sed -i 's/^GRUB_CMDLINE_LINUX=\"/&"
                "intel_iommu=on iommu=pt /' /etc/default/grub && update-grub",
                "%s is behind no IOMMU, which vfio-pci needs.  Turn it on in "
                "the firmware and the kernel, and reboot.", subject(c, nic));
    }
    free(unsafe);
    free(group);
}

void
check_drivers(struct check *c)
{
    const struct iface *iface;
    const struct nic *nic;

    SETUP_FOR_EACH_IFACE (iface, &c->setup) {
        char address[NIC_ADDRESS_SIZE];

        if (nic_address_of(iface, address) && !nics_find(&c->nics, iface)) {
            finding(c, ERROR, "nic-absent", "echo 1 > /sys/bus/pci/rescan",
                    "port %s: there is no network device at %s.  Some NICs "
                    "vanish while they have no cable.",
                    check_word(c, iface->name), address);
        }
    }

    NICS_FOR_EACH (nic, &c->nics) {
        if (nic->mellanox) {
            /* An unused one may be on vfio-pci for a guest. */
            if (nic->iface || (!c->has_setup && !nic->virtual)) {
                check_mellanox(c, nic);
            }
        } else if (nic->iface && !strstr(nic->driver, "uio")) {
            check_vfio(c, nic);
        }
    }
}
