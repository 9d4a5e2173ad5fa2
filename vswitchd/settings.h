/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_SETTINGS_H
#define VSWITCHD_SETTINGS_H 1

/* Spillway's other_config keys.  Only the main thread may use this module. */

#include <stdbool.h>
#include <stdint.h>

struct smap;

struct spillway_config {
    uint32_t backlog_size;
    uint32_t backlog_target_us;
    uint32_t tx_backlog_size;
    uint32_t ecmp_mode;         /* An 'enum ecmp_mode'. */
    uint32_t hash;              /* An 'enum select_hash'. */
    uint32_t hash_seed;
    uint32_t resilient;         /* Boolean. */
    uint32_t n_auto_pmds;
};

const struct spillway_config *spillway_config(void);
const char *spillway_config_ecmp_mode_name(void);
bool spillway_config_backlog_enable(const struct smap *, const char *interface,
                                    char **last_bad);

#endif /* vswitchd/settings.h */
