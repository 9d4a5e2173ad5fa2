/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The settings of DPDK ports. */

#include <config.h>
#include "check.h"

#include <stdlib.h>

#include "util.h"

#define DEFAULT_DESCRIPTORS 2048
#define MAX_DESCRIPTORS 4096

static void
check_descriptors(struct check *c, const struct iface *iface, const char *key)
{
    const char *text = smap_get(&iface->options, key);
    const char *name = check_word(c, iface->name);
    int asked, nearest = MAX_DESCRIPTORS;

    if (!text) {
        return;
    }
    if (!str_to_int(text, 10, &asked) || asked <= 0) {
        asked = MAX_DESCRIPTORS + 1;
    }
    while (nearest / 2 >= asked) {
        nearest /= 2;
    }
    if (nearest != asked) {
        finding(c, WARNING, "descriptors",
                check_format(c, "ovs-vsctl set Interface %s options:%s=%d",
                             name, key, nearest),
                "port %s: %s=%s is not a power of 2 up to %d, so Open vSwitch "
                "silently uses %d.", name, key, check_word(c, text),
                MAX_DESCRIPTORS, DEFAULT_DESCRIPTORS);
    }
}

/* Returns 'text' with mprq_en=0 if it turns that on, otherwise null. */
static const char *
without_mprq(struct check *c, const char *text)
{
    static const char key[] = ",mprq_en=";
    const char *value = text ? strstr(text, key) : NULL;

    if (!value) {
        return NULL;
    }
    value += strlen(key);
    return (strtol(value, NULL, 0)
            ? check_format(c, "%.*s0%s", (int) (value - text), text,
                           value + strcspn(value, ", "))
            : NULL);
}

static void
check_mprq(struct check *c, const char *subject, const char *setting,
           const char *text)
{
    const char *fixed = without_mprq(c, text);

    if (fixed) {
        finding(c, WARNING, "mprq",
                check_format(c, "%s=%s", setting, check_word(
                                 c, check_format(c, "\"%s\"", fixed))),
                "%s: mprq_en saves PCIe bandwidth but costs cycles for each "
                "packet.  Keep it only if loss is before DMA.", subject);
    }
}

static void
check_dpdk_port(struct check *c, const struct iface *iface)
{
    const char *name = check_word(c, iface->name);
    char address[NIC_ADDRESS_SIZE];

    check_descriptors(c, iface, "n_rxq_desc");
    check_descriptors(c, iface, "n_txq_desc");
    check_mprq(c, check_format(c, "port %s", name),
               check_format(c, "ovs-vsctl set Interface %s "
                            "options:dpdk-devargs", name),
               smap_get(&iface->options, "dpdk-devargs"));

    if (iface->mtu > 1500 && nic_address_of(iface, address)) {
        finding(c, NOTE, "scatter",
                check_format(c, "ovs-vsctl set Interface %s mtu_request=1500",
                             name),
                "port %s: MTU %d turns on scattered receive, which costs "
                "cycles for each packet, small ones too.", name, iface->mtu);
    }
}

void
check_ports(struct check *c)
{
    const struct iface *iface;
    bool needs_dpdk = false;

    SETUP_FOR_EACH_IFACE (iface, &c->setup) {
        const char *name = check_word(c, iface->name);

        /* With no daemon, the error is that of an earlier run. */
        if (*iface->error && c->running) {
            finding(c, ERROR, "port-error",
                    check_format(c, "ovs-vsctl del-port %s",
                                 check_word(c, iface->port)),
                    "port %s does not work: %s.  Correct it, or remove it.",
                    name, iface->error);
        }
        if (iface_is_dpdk(iface)) {
            check_dpdk_port(c, iface);
        }
        needs_dpdk = (needs_dpdk || iface_is_dpdk(iface)
                      || iface_is_vhost(iface));
    }

    check_mprq(c, "dpdk-extra", SET_ROOT "dpdk-extra",
               smap_get(&c->setup.other_config, "dpdk-extra"));
    if (needs_dpdk && !check_uses_dpdk(c)) {
        finding(c, ERROR, "dpdk-off", SET_ROOT "dpdk-init=true",
                "there are DPDK ports, but dpdk-init is not true.");
    }
}
