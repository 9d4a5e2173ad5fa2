/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_SETTINGS_H
#define VSWITCHD_SETTINGS_H 1

/* Spillway's other_config keys.  Only the main thread may use this module. */

#include "vswitchd/keys.h"

uint32_t spillway_config_value(enum spillway_key_id);
const char *spillway_config_fastpath_mode(void);

#endif /* vswitchd/settings.h */
