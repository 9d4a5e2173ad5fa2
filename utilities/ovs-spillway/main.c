/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "cpus/sysfs.h"
#include "dirs.h"
#include "fatal-signal.h"
#include "openvswitch/vlog.h"
#include "options.h"
#include "util.h"

#define DEFAULT_LISTEN "127.0.0.1:19475"

static void
usage(void)
{
    printf("%s: explains an Open vSwitch that runs Spillway\n"
           "usage: %s [OPTION...] COMMAND\n\n"
           "Commands:\n"
           "  check              find faults in the host and configuration\n"
           "  top                show load, backlogs, paths and loss, live\n"
           "  metrics            print counters in Prometheus's format\n"
           "  restart            hand over to a new ovs-vswitchd\n\n"
           "Options:\n"
           "  -t, --target=SOCKET  ovs-vswitchd's control socket (default: "
           "found in\n"
           "                       %s)\n"
           "  --json               print JSON\n"
           "  --timeout=SECS       wait this long for an answer (default: 5)\n"
           "  --interval=SECS      check, top: measure for this long "
           "(default: 1)\n"
           "  --db=DATABASE        check: a server, such as unix:PATH, or a "
           "file\n"
           "  --sysroot=DIR        check: read /sys, /proc and /dev under "
           "DIR\n"
           "  --once               top: print one screen\n"
           "  --listen[=[IP:]PORT] metrics: serve HTTP (default: %s)\n"
           "  --program=PATH       restart: run this in its place\n"
           "  -h, --help           print this\n"
           "  -V, --version        print the version\n\n"
           "Exit status: 0 all is well; 1 check has warnings; 2 check has "
           "errors;\n3 the command could not do its work; 64 bad usage.\n",
           program_name, program_name, ovs_rundir(), DEFAULT_LISTEN);
}

OVS_NO_RETURN static void OVS_PRINTF_FORMAT(1, 2)
bad_usage(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    ovs_error_valist(0, format, args);
    va_end(args);
    fprintf(stderr, "Try \"%s --help\".\n", program_name);
    exit(STATUS_USAGE);
}

static int
parse_seconds(const char *option, const char *text)
{
    double seconds;
    char *end;

    ovs_assert(text);
    seconds = strtod(text, &end);
    if (*end || !(seconds >= 0.01 && seconds <= 3600)) {
        bad_usage("--%s=%s is not a number of seconds from 0.01 to 3600",
                  option, text);
    }
    return seconds * 1000;
}

static void
require(const char *command, bool given, const char *option, const char *owner)
{
    if (given && strcmp(command, owner) != 0) {
        bad_usage("--%s is only for \"%s\"", option, owner);
    }
}

/* Returns the command. */
static const char *
parse_options(int argc, char *argv[], struct options *options)
{
    enum {
        OPT_DB = UCHAR_MAX + 1, OPT_INTERVAL, OPT_JSON, OPT_LISTEN, OPT_ONCE,
        OPT_PROGRAM, OPT_SYSROOT, OPT_TIMEOUT,
    };
    static const struct option long_options[] = {
        { "db", required_argument, NULL, OPT_DB },
        { "help", no_argument, NULL, 'h' },
        { "interval", required_argument, NULL, OPT_INTERVAL },
        { "json", no_argument, NULL, OPT_JSON },
        { "listen", optional_argument, NULL, OPT_LISTEN },
        { "once", no_argument, NULL, OPT_ONCE },
        { "program", required_argument, NULL, OPT_PROGRAM },
        { "sysroot", required_argument, NULL, OPT_SYSROOT },
        { "target", required_argument, NULL, 't' },
        { "timeout", required_argument, NULL, OPT_TIMEOUT },
        { "version", no_argument, NULL, 'V' },
        { NULL, 0, NULL, 0 },
    };
    const char *sysroot = NULL;
    const char *command;
    int c;

    while ((c = getopt_long(argc, argv, "ht:V", long_options, NULL)) != -1) {
        switch (c) {
        case 'h':
            usage();
            exit(STATUS_OK);
        case 'V':
            printf("%s (Spillway) %s\n", program_name, SPILLWAY_VERSION);
            exit(STATUS_OK);
        case 't':
            options->target = optarg;
            break;
        case OPT_DB:
            options->db = optarg;
            break;
        case OPT_INTERVAL:
            options->interval_ms = parse_seconds("interval", optarg);
            break;
        case OPT_JSON:
            options->json = true;
            break;
        case OPT_LISTEN:
            options->listen = optarg ? optarg : DEFAULT_LISTEN;
            break;
        case OPT_ONCE:
            options->once = true;
            break;
        case OPT_PROGRAM:
            options->program = optarg;
            break;
        case OPT_SYSROOT:
            sysroot = optarg;
            break;
        case OPT_TIMEOUT:
            options->timeout_ms = parse_seconds("timeout", optarg);
            break;
        default:
            exit(STATUS_USAGE);
        }
    }

    if (optind == argc) {
        bad_usage("a command is missing: check, top, metrics or restart");
    }
    command = argv[optind];
    if (optind + 1 < argc) {
        bad_usage("unexpected argument \"%s\"; an option's value follows "
                  "\"=\"", argv[optind + 1]);
    }
    require(command, options->db != NULL, "db", "check");
    require(command, sysroot != NULL, "sysroot", "check");
    require(command, options->once, "once", "top");
    require(command, options->listen != NULL, "listen", "metrics");
    require(command, options->program != NULL, "program", "restart");
    if (options->listen && options->json) {
        bad_usage("--listen serves Prometheus's format, not --json");
    }

    sysfs_set_root(sysroot);
    if (sysroot && !sysfs_exists("sys")) {
        bad_usage("--sysroot=%s has no directory \"sys\"", sysroot);
    }
    return command;
}

int
main(int argc, char *argv[])
{
    struct options options = { .timeout_ms = 5000, .interval_ms = 1000 };
    const char *command;
    enum status status;

    set_program_name(argv[0]);
    vlog_set_levels(NULL, VLF_ANY_DESTINATION, VLL_OFF);
    fatal_ignore_sigpipe();
    command = parse_options(argc, argv, &options);

    if (!strcmp(command, "check")) {
        status = check_main(&options);
    } else if (!strcmp(command, "top")) {
        status = top_main(&options);
    } else if (!strcmp(command, "metrics")) {
        status = (options.listen ? serve_main : metrics_main)(&options);
    } else if (!strcmp(command, "restart")) {
        status = restart_main(&options);
    } else {
        bad_usage("unknown command \"%s\"", command);
    }

    if (fflush(stdout) || ferror(stdout)) {
        ovs_error(errno, "cannot write the output");
        return STATUS_UNAVAILABLE;
    }
    return status;
}
