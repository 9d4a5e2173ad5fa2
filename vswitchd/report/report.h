/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_REPORT_REPORT_H
#define VSWITCHD_REPORT_REPORT_H 1

/* The reports of the spillway/...-show commands.  Each is gathered as JSON,
 * and its text is made from that, so the two forms cannot disagree.  Only the
 * main thread may gather. */

#include <stddef.h>
#include <stdint.h>

#include "ovs/json-access.h"
#include "util/counter-list.h"

struct dp_netdev_pmd_thread;
struct ds;
struct fastpath;
struct ovsdb_idl;

struct report_command {
    const char *name;
    void (*format)(const struct json *, struct ds *);
    struct json *(*report)(void);
    struct json *(*report_chains)(size_t max_chains);   /* Or else this. */
};

void report_register(struct report_command *);
void spillway_unixctl_register(void);
void state_register_commands(void);
void talkers_register_command(struct ovsdb_idl *);
void trace_register_commands(void);
void trace_commands_run(void);

struct json *cpu_report(void);
void cpu_report_format(const struct json *, struct ds *);

struct json *stats_report(void);
void stats_report_format(const struct json *, struct ds *);

struct json *backlog_report(void);
void backlog_report_format(const struct json *, struct ds *);

struct json *fastpath_report(size_t max_chains);
void fastpath_report_format(const struct json *, struct ds *);
void fastpath_report_chains(struct fastpath *, size_t max_chains,
                            struct json *pmd);
void next_hops_report(struct json *);
void next_hops_report_format(const struct json *, struct ds *);

void peers_report(struct json *);
void peers_report_format(const struct json *, struct ds *);

struct json *report_pmd_create(const struct dp_netdev_pmd_thread *);
void report_pmd_format(const struct json *, struct ds *);
double report_seconds(double cycles);
void report_put_text(struct json *, const char *name, const char *text);
void report_format_name(const char *, struct ds *);
void report_format_text(const struct json *, const char *name,
                        const char *before, const char *after, struct ds *);
void report_format_counts(const struct json *, const char *title, struct ds *);
char *report_pci_domain(const char *device_name);

void report_put_counters(struct json *, const struct counter_decl *list,
                         const void *owner);
void report_format_counter(const struct json *, const struct counter_decl *,
                           int indent, struct ds *);

#endif /* vswitchd/report/report.h */
