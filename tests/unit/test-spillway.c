/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The unit tests.  Each runs in a child process, so that the parent can print
 * the seed however the child dies: by a check, a signal or a sanitizer. */

#include <config.h>
#include "test-spillway.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "command-line.h"
#include "process.h"
#include "util.h"

#define DEFAULT_SEED 1

static void
run(struct ovs_cmdl_context *ctx, void (*test)(void))
{
    unsigned int seed = DEFAULT_SEED;
    int status;
    pid_t pid;

    if (ctx->argc > 1 && !str_to_uint(ctx->argv[1], 10, &seed)) {
        ovs_fatal(0, "%s: seed must be a 32-bit decimal number", ctx->argv[1]);
    }

    pid = fork();
    if (pid < 0) {
        ovs_fatal(errno, "fork failed");
    } else if (!pid) {
        /* The generator cannot start from 0. */
        random_set_seed(seed ? seed : UINT32_MAX);
        test();
        exit(EXIT_SUCCESS);
    }

    if (waitpid(pid, &status, 0) < 0) {
        ovs_fatal(errno, "waitpid failed");
    } else if (status) {
        ovs_fatal(0, "%s failed with seed %u: %s", ctx->argv[0], seed,
                  process_status_msg(status));
    }
}

int
main(int argc, char *argv[])
{
    static const struct {
        const char *name;
        void (*function)(void);
    } tests[] = {
        { "cost", test_cost },
        { "fastpath", test_fastpath }, { "hash", test_hash },
        { "trie", test_trie }, { "lane", test_lane },
        { "pci", test_pci }, { "ring", test_ring }, { "slots", test_slots },
        { "nexthop-group", test_nexthop_group }, { "table", test_table },
        { "races", test_races }, { "events", test_events },
        { "ftp", test_ftp }, { "upcall-lock", test_upcall_lock },
    };
    struct ovs_cmdl_context ctx = { .argc = argc - 1, .argv = argv + 1 };

    set_program_name(argv[0]);
    for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(tests); i++) {
        if (!strcmp(argv[1], tests[i].name)) {
            run(&ctx, tests[i].function);
            return 0;
        }
    }
    ovs_fatal(0, "usage: %s TEST [SEED]", program_name);
}
