/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CPUS_SYSFS_H
#define CPUS_SYSFS_H 1

/* Reads /sys, /proc and /dev, or a copy of them under another root.  Each path
 * is a printf() format, from that root.  The caller frees any string that is
 * returned. */

#include <stdbool.h>
#include <sys/types.h>

#include "compiler.h"

struct svec;

void sysfs_set_root(const char *);

bool sysfs_exists(const char *, ...) OVS_PRINTF_FORMAT(1, 2);
ssize_t sysfs_bytes(void *, size_t, const char *, ...) OVS_PRINTF_FORMAT(3, 4);
char *sysfs_text(const char *, ...) OVS_PRINTF_FORMAT(1, 2);
long long int sysfs_number(long long int fallback, const char *, ...)
    OVS_PRINTF_FORMAT(2, 3);
char *sysfs_link_name(const char *, ...) OVS_PRINTF_FORMAT(1, 2);
void sysfs_list(struct svec *, const char *, ...) OVS_PRINTF_FORMAT(2, 3);
char *sysfs_cgroup_text(const char *controller, const char *v1_file,
                        const char *v2_file);

#endif /* cpus/sysfs.h */
