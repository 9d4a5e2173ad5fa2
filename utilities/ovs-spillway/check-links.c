/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* What each NIC's PCIe link allows, and which ports compete for one. */

#include <config.h>
#include "check.h"

#include "util.h"

/* Root ports often allow no more than this, whatever the NIC could do. */
#define USUAL_PAYLOAD 256

static double
link_gbps(const struct nic *nic)
{
    return nic_link_gbps(nic->speed, nic->width, nic->payload);
}

static const char *
port_name(struct check *c, const struct nic *nic)
{
    return check_word(c, nic->iface->name);
}

static void
check_link(struct check *c, const struct nic *nic)
{
    const char *link;

    link = check_format(c, "%s: the PCIe link runs at %g GT/s x%d with %s, "
                        "which carries at most %.0f Gb/s each way",
                        nic->address, nic->speed, nic->width,
                        nic->payload
                        ? check_format(c, "%d-byte payloads", nic->payload)
                        : "payloads taken to be 256 bytes (root can tell)",
                        link_gbps(nic));

    if (nic->speed < nic->max_speed || nic->width < nic->max_width) {
        bool suffices = nic->port_gbps && nic->port_gbps <= link_gbps(nic);

        finding(c, suffices ? NOTE : WARNING, "pcie-link",
                check_format(c, "lspci -PP -vv -s %s | grep -E '^[0-9a-f]|"
                             "Lnk(Cap|Sta):'", nic->address),
                "%s.  The NIC can do %g GT/s x%d, or %.0f Gb/s: see whether "
                "its slot is the limit, and reseat or move it.", link,
                nic->max_speed, nic->max_width,
                nic_link_gbps(nic->max_speed, nic->max_width, nic->payload));
    } else {
        finding(c, NOTE, "pcie-rate", NULL, "%s.", link);
    }

    if (nic->payload < MIN(nic->max_payload, USUAL_PAYLOAD)) {
        finding(c, WARNING, "pcie-payload",
                "sed -i 's/^GRUB_CMDLINE_LINUX=\"/&pci=pcie_bus_perf /' "
                "/etc/default/grub && update-grub",
                "%s: PCIe payloads are %d bytes.  The NIC can take %d, which "
                "would allow %.0f Gb/s instead of %.0f, after a reboot.",
                nic->address, nic->payload, nic->max_payload,
                nic_link_gbps(nic->speed, nic->width, nic->max_payload),
                link_gbps(nic));
    }
}

static bool
shares_connector(const struct nic *a, const struct nic *b)
{
    return a != b && !strcmp(a->connector, b->connector);
}

/* 'nic' is in use and 'twin' is on the same connector. */
static void
check_twin(struct check *c, const struct nic *nic, const struct nic *twin)
{
    if (!twin->iface) {
        bool suffices = nic->port_gbps && nic->port_gbps <= link_gbps(nic);
        const char *name = check_word(c, check_format(c, "%s-%.4s",
                                                      nic->iface->name,
                                                      twin->address));

        finding(c, suffices ? NOTE : WARNING, "unused-domain",
                check_format(c, "ovs-vsctl add-br br-%s -- set Bridge br-%s "
                             "datapath_type=netdev -- add-port br-%s %s -- "
                             "set Interface %s type=dpdk "
                             "options:dpdk-devargs=%s", name, name, name,
                             name, name, twin->address),
                "port %s: its connector is also %s, on another PCIe link, "
                "which no port uses.  Route over both with ECMP.",
                port_name(c, nic), twin->address);
    } else if (nic < twin) {
        bool loop = (!strcmp(nic->iface->bridge, twin->iface->bridge)
                     && strcmp(nic->iface->port, twin->iface->port) != 0);

        finding(c, loop ? WARNING : NOTE, "shared-connector",
                loop ? check_format(c, "ovs-vsctl del-port %s",
                                    check_word(c, twin->iface->port)) : NULL,
                "ports %s and %s are one connector, and share its rate%s.",
                port_name(c, nic), port_name(c, twin),
                loop ? ".  On one bridge they form a loop: give each its own"
                     : "");
    }
}

/* Returns true if no function before 'nic' on its link is of interest. */
static bool
leads_link(const struct check *c, const struct nic *nic)
{
    for (const struct nic *other = c->nics.nics; other < nic; other++) {
        if (nic_shares_link(nic, other) && (other->iface || !c->has_setup)) {
            return false;
        }
    }
    return true;
}

void
check_links(struct check *c)
{
    const struct nic *nic, *other;

    NICS_FOR_EACH (nic, &c->nics) {
        if ((nic->iface || !c->has_setup) && nic->speed && nic->width
            && leads_link(c, nic)) {
            check_link(c, nic);
        }
        if (!nic->iface) {
            continue;
        }
        NICS_FOR_EACH (other, &c->nics) {
            if (shares_connector(nic, other)) {
                check_twin(c, nic, other);
            } else if (nic < other && other->iface && nic->speed
                       && nic_shares_link(nic, other)) {
                finding(c, NOTE, "shared-link", NULL, "ports %s and %s share "
                        "a PCIe link, so together they get at most %.0f Gb/s "
                        "each way.", port_name(c, nic), port_name(c, other),
                        link_gbps(nic));
            }
        }
    }
}
