/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OPTIONS_H
#define OPTIONS_H 1

/* ovs-spillway's options and commands. */

#include <stdbool.h>

enum status {
    STATUS_OK,
    STATUS_WARNINGS,            /* "check" has found warnings, or errors. */
    STATUS_ERRORS,
    STATUS_UNAVAILABLE,         /* The command could not do its work. */
    STATUS_USAGE = 64,
};

struct options {
    const char *target;         /* These five may be null. */
    const char *db;
    const char *listen;
    const char *program;
    const char *write;
    const char *by;
    char *filter;
    unsigned int count;
    int duration_ms;            /* 0 for no end. */
    int timeout_ms;
    int interval_ms;
    bool json;
    bool once;
};

enum status check_main(const struct options *);
enum status top_main(const struct options *);
enum status metrics_main(const struct options *);
enum status restart_main(const struct options *);
enum status serve_main(const struct options *);
enum status talkers_main(const struct options *);
enum status trace_main(const struct options *);

#endif /* options.h */
