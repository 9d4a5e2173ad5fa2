/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "conntrack/talkers.h"
#include "cpus/sysfs.h"
#include "dirs.h"
#include "fatal-signal.h"
#include "openvswitch/vlog.h"
#include "options.h"
#include "svec.h"
#include "trace/trace.h"
#include "util.h"

#define DEFAULT_COUNT 10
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
           "  trace FILTER       follow packets that match a pcap filter as "
           "they arrive\n"
           "  talkers            list the busiest hosts and connections\n"
           "  restart            hand over to a new ovs-vswitchd\n\n"
           "Options:\n"
           "  -t, --target=SOCKET  ovs-vswitchd's control socket (default: "
           "found in\n"
           "                       %s)\n"
           "  --json               print JSON\n"
           "  --timeout=SECS       wait this long for an answer (default: 5)\n"
           "  --interval=SECS      check, top: measure for this long "
           "(default: 1)\n"
           "  --db=DATABASE        check, talkers: a server, such as "
           "unix:PATH\n"
           "  --sysroot=DIR        check: read /sys, /proc and /dev under "
           "DIR\n"
           "  --once               top: print one screen\n"
           "  --listen[=[IP:]PORT] metrics: serve HTTP (default: %s)\n"
           "  --count=N            trace, talkers: show this many "
           "(default: 10)\n"
           "  --duration=SECS      trace: end after this long\n"
           "  --write=FILE         trace: write the packets as pcapng too\n"
           "  --by=ORDER           talkers: bytes (default), packets or "
           "entries\n"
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

/* 'other' may be null. */
static void
require(const char *command, bool given, const char *option, const char *owner,
        const char *other)
{
    if (given && strcmp(command, owner) != 0
        && !nullable_string_is_equal(command, other)) {
        bad_usage("--%s is only for \"%s%s%s\"", option, owner,
                  other ? "\" and \"" : "", other ? other : "");
    }
}

/* 'text' may be null. */
static unsigned int
parse_count(const char *text, unsigned int max)
{
    unsigned int count = DEFAULT_COUNT;

    if (text && (!str_to_uint(text, 10, &count) || !count || count > max)) {
        bad_usage("--count=%s is not a whole number from 1 to %u", text, max);
    }
    return count;
}

static const char *
parse_order(const char *text)
{
    for (size_t i = 0; i < TALKERS_N_ORDERS; i++) {
        if (!strcasecmp(text, talkers_orders[i])) {
            return talkers_orders[i];
        }
    }
    bad_usage("--by=%s is not bytes, packets or entries", text);
}

/* As for tcpdump, the filter may be one argument or several. */
static char *
join_filter(int n, char *words[])
{
    struct svec svec = { .names = words, .n = n };

    if (!n) {
        bad_usage("trace needs a filter, such as \"host 10.0.0.2\"");
    }
    return svec_join(&svec, " ", "");
}

/* Returns the command. */
static const char *
parse_options(int argc, char *argv[], struct options *options)
{
    enum {
        OPT_BY = UCHAR_MAX + 1, OPT_COUNT, OPT_DB, OPT_DURATION, OPT_INTERVAL,
        OPT_JSON, OPT_LISTEN, OPT_ONCE, OPT_PROGRAM, OPT_SYSROOT, OPT_TIMEOUT,
        OPT_WRITE,
    };
    static const struct option long_options[] = {
        { "by", required_argument, NULL, OPT_BY },
        { "count", required_argument, NULL, OPT_COUNT },
        { "db", required_argument, NULL, OPT_DB },
        { "duration", required_argument, NULL, OPT_DURATION },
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
        { "write", required_argument, NULL, OPT_WRITE },
        { NULL, 0, NULL, 0 },
    };
    const char *sysroot = NULL, *count = NULL, *by = NULL;
    const char *command;
    bool is_trace;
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
        case OPT_BY:
            by = optarg;
            break;
        case OPT_COUNT:
            count = optarg;
            break;
        case OPT_DURATION:
            options->duration_ms = parse_seconds("duration", optarg);
            break;
        case OPT_WRITE:
            options->write = optarg;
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
        bad_usage("a command is missing: check, top, metrics, trace, talkers "
                  "or restart");
    }
    command = argv[optind];
    is_trace = !strcmp(command, "trace");
    if (is_trace) {
        options->filter = join_filter(argc - optind - 1, &argv[optind + 1]);
    } else if (optind + 1 < argc) {
        bad_usage("unexpected argument \"%s\"; an option's value follows "
                  "\"=\"", argv[optind + 1]);
    }
    require(command, options->db != NULL, "db", "check", "talkers");
    require(command, sysroot != NULL, "sysroot", "check", NULL);
    require(command, options->once, "once", "top", NULL);
    require(command, options->listen != NULL, "listen", "metrics", NULL);
    require(command, options->program != NULL, "program", "restart", NULL);
    require(command, count != NULL, "count", "trace", "talkers");
    require(command, options->duration_ms, "duration", "trace", NULL);
    require(command, options->write != NULL, "write", "trace", NULL);
    require(command, by != NULL, "by", "talkers", NULL);
    options->count = parse_count(count, is_trace ? TRACE_MAX_PACKETS
                                                 : TALKERS_MAX);
    options->by = parse_order(by ? by : "bytes");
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
    } else if (!strcmp(command, "trace")) {
        status = trace_main(&options);
        free(options.filter);
    } else if (!strcmp(command, "talkers")) {
        status = talkers_main(&options);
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
