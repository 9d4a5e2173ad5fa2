/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* A daemon that has been killed keeps its pidfile, devices and hugepages for
 * as long as the kernel takes to free its memory.  A supervisor that saw only
 * its keeper die can start the next one before that. */

#include <config.h>
#include "vswitchd/killed.h"

#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "openvswitch/dynamic-string.h"
#include "openvswitch/vlog.h"
#include "util.h"

VLOG_DEFINE_THIS_MODULE(killed);

#define PATIENCE_MS 30000
#define EACH_STATUS "/proc/[0-9]*/status"

/* Returns true if 'path', a process's status in /proc, is that of a daemon
 * with SIGKILL pending.  That stays so until it is reaped. */
static bool
is_killed_daemon(const char *path)
{
    struct ds line = DS_EMPTY_INITIALIZER;
    FILE *file = fopen(path, "re");
    unsigned long long int pending = 0;

    if (!file) {
        return false;
    } else if (!ds_get_line(&line, file)
               && !strcmp(ds_cstr(&line), "Name:\tovs-vswitchd")) {
        while (!ds_get_line(&line, file)
               && !ovs_scan(ds_cstr(&line), "ShdPnd: %llx", &pending)) {
            continue;
        }
    }
    fclose(file);
    ds_destroy(&line);
    return pending & 1ULL << (SIGKILL - 1);
}

/* Returns once no ovs-vswitchd is still dying of SIGKILL. */
void
await_killed_daemons(void)
{
    glob_t paths;

    if (glob(EACH_STATUS, GLOB_NOSORT, NULL, &paths)) {
        return;
    }
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        struct pollfd end = { .events = POLLIN };
        int pid;

        if (is_killed_daemon(paths.gl_pathv[i])
            && ovs_scan(paths.gl_pathv[i], "/proc/%d", &pid)
            && (end.fd = syscall(SYS_pidfd_open, pid, 0)) >= 0) {
            if (!poll(&end, 1, PATIENCE_MS)) {
                VLOG_WARN("Process %d has been killed, but does not end.",
                          pid);
            }
            close(end.fd);
        }
    }
    globfree(&paths);
}
