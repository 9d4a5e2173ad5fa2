/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CHECK_H
#define CHECK_H 1

/* What the parts of "ovs-spillway check" share. */

#include "compiler.h"
#include "cpus/cpus.h"
#include "nic.h"
#include "ovs/json-access.h"
#include "setup.h"
#include "svec.h"
#include "vswitchd/keys.h"

#define SET_ROOT "ovs-vsctl set Open_vSwitch . other_config:"

struct check {
    const struct options *options;
    bool has_setup;             /* If false, 'setup' is empty. */
    struct setup setup;
    struct nics nics;
    struct cpu_topology topology;
    bool running;               /* Some ovs-vswitchd is. */
    struct json *cpu_report;    /* Null unless that is Spillway's. */
    cpu_set_t pmds;             /* From check_cpus(). */

    struct json *findings;
    struct svec scratch;
};

enum severity { NOTE, WARNING, ERROR };

void finding(struct check *, enum severity, const char *id, const char *fix,
             const char *format, ...) OVS_PRINTF_FORMAT(5, 6);

/* These strings last as long as the 'struct check'. */
const char *check_keep(struct check *, char *);
const char *check_format(struct check *, const char *format, ...)
    OVS_PRINTF_FORMAT(2, 3);
const char *check_word(struct check *, const char *);

uint32_t check_key(const struct check *, enum spillway_key_id);
bool check_uses_dpdk(const struct check *);
const char *check_eal_option(struct check *, const char *prefix);

/* Returns how much the member 'name' has grown, or a negative amount. */
static inline double
growth(const struct json *old, const struct json *new, const char *name)
{
    return member_number(new, name) - member_number(old, name);
}

void check_keys(struct check *);
void check_ports(struct check *);
void check_drivers(struct check *);
void check_links(struct check *);
void check_cpus(struct check *);
void check_memory(struct check *);
void check_backlog(struct check *);
void check_state(struct check *);
void check_peers(struct check *, const struct json *report);
void check_traffic(struct check *);
void check_connections(struct check *, const struct json *before,
                       const struct json *after);
void check_next_hops(struct check *, const struct json *report);

#endif /* check.h */
