/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Makes a model NIC ask for a reset as iavf does: from another thread, for
 * which it waits, in the middle of the port's configuration.
 *
 * It does so when its MTU is set while the file DEVICE.reset is in the working
 * directory, where DEVICE is DPDK's name for it.  The reset removes the file.
 * Only the thread that configures ports calls these functions. */

#include <config.h>

#include <dlfcn.h>
#include <pthread.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include "util.h"

/* DPDK's own function of this name. */
#define REAL(FUNCTION) ((OVS_TYPEOF(&(FUNCTION))) dlsym(RTLD_NEXT, #FUNCTION))

#define SUFFIX ".reset"
#define NAME_SIZE (RTE_ETH_NAME_MAX_LEN + sizeof SUFFIX)

static rte_eth_dev_cb_fn reset_callback;
static void *reset_argument;

static bool
wants_reset(uint16_t id, char file_name[NAME_SIZE])
{
    char name[RTE_ETH_NAME_MAX_LEN];

    if (rte_eth_dev_get_name_by_port(id, name)) {
        return false;
    }
    snprintf(file_name, NAME_SIZE, "%s" SUFFIX, name);
    return !access(file_name, F_OK);
}

int
rte_eth_dev_callback_register(uint16_t id, enum rte_eth_event_type type,
                              rte_eth_dev_cb_fn callback, void *argument)
{
    if (type == RTE_ETH_EVENT_INTR_RESET) {
        reset_callback = callback;
        reset_argument = argument;
    }
    return REAL(rte_eth_dev_callback_register)(id, type, callback, argument);
}

static void *
report_reset(void *id)
{
    reset_callback(*(uint16_t *) id, RTE_ETH_EVENT_INTR_RESET, reset_argument,
                   NULL);
    return NULL;
}

int
rte_eth_dev_set_mtu(uint16_t id, uint16_t mtu)
{
    char file_name[NAME_SIZE];
    pthread_t thread;

    if (reset_callback && wants_reset(id, file_name)
        && !pthread_create(&thread, NULL, report_reset, &id)) {
        pthread_join(thread, NULL);
    }
    return REAL(rte_eth_dev_set_mtu)(id, mtu);
}

int
rte_eth_dev_reset(uint16_t id)
{
    char file_name[NAME_SIZE];

    if (wants_reset(id, file_name)) {
        unlink(file_name);
    }
    rte_eth_dev_stop(id);
    return REAL(rte_eth_dev_reset)(id);
}
