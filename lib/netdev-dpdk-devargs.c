/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Gives a port's driver the arguments in its dpdk-devargs.
 *
 * DPDK probes each PCI device as it starts, with no arguments, and stock takes
 * the device as it finds it.  After a hand-over, a device is probed only as
 * its port is added, and so has them.  To make the two alike, a device that
 * was probed without arguments is probed again.
 *
 * These functions are called with netdev-dpdk's dpdk_mutex. */

#include <config.h>

#include <rte_dev.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "openvswitch/vlog.h"
#include "ovs/spillway-hooks.h"
#include "socket-util.h"
#include "util.h"

VLOG_DEFINE_THIS_MODULE(netdev_dpdk_devargs);

/* Returns true if 'devargs' is a device's name, and then arguments that do not
 * choose among its ports. */
static bool
has_driver_arguments(const char *devargs)
{
    size_t n = strcspn(devargs, ",=");

    return (devargs[n] == ',' && devargs[n + 1]
            && !strstr(devargs, "representor="));
}

/* Removes the device of 'port_id', which 'devargs' names, if it lacks their
 * arguments and nothing uses it.  Those given in dpdk-extra stand. */
void
spillway_release_device(const char *devargs, uint16_t port_id)
{
    const struct rte_devargs *given;
    struct rte_eth_dev_info info;
    uint16_t sibling;

    if (!has_driver_arguments(devargs) || !rte_eth_dev_is_valid_port(port_id)
        || rte_eth_dev_info_get(port_id, &info)) {
        return;
    }
    given = rte_dev_devargs(info.device);
    if (given && given->args && *given->args) {
        return;
    }
    RTE_ETH_FOREACH_DEV_OF (sibling, info.device) {
        if (netdev_dpdk_uses_port(sibling)) {
            return;
        }
    }
    if (rte_dev_remove(info.device)) {
        VLOG_WARN("Device '%s' cannot be probed again, so its driver does not "
                  "get those arguments.", devargs);
    }
}

/* A memif server that is killed, or that hands over, leaves its socket in the
 * file system, and DPDK then cannot make it again.  Removes the one that
 * 'devargs' name, unless something listens on it. */
static void
remove_stale_socket(const char *devargs)
{
    const char *option = strstr(devargs, ",socket=");
    struct stat st;
    char *path;

    if (strncmp(devargs, "net_memif", strlen("net_memif")) != 0 || !option
        || !strstr(devargs, ",role=server")
        || !strstr(devargs, ",socket-abstract=no")) {
        return;
    }
    option += strlen(",socket=");
    path = xmemdup0(option, strcspn(option, ","));
    if (!lstat(path, &st) && S_ISSOCK(st.st_mode)) {
        /* A listener refuses another type with EPROTOTYPE, and sees none of
         * this. */
        int fd = make_unix_socket(SOCK_DGRAM, true, NULL, path);

        if (fd == -ECONNREFUSED) {
            unlink(path);
        } else if (fd >= 0) {
            close(fd);
        }
    }
    free(path);
}

/* Takes the place of rte_dev_probe().  A PCI device works on stock whatever
 * its arguments are, so it does without those that its driver refuses. */
int
spillway_probe_device(const char *devargs)
{
    int error;

    remove_stale_socket(devargs);
    error = rte_dev_probe(devargs);
    if (error && has_driver_arguments(devargs)
        && ovs_scan(devargs, "%*x:%*x")) {
        char *name = xmemdup0(devargs, strcspn(devargs, ","));

        error = rte_dev_probe(name);
        if (!error) {
            VLOG_WARN("The driver refuses the arguments in '%s', so the "
                      "device runs without them.", devargs);
        }
        free(name);
    }
    return error;
}
