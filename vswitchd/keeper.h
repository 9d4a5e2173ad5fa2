/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_KEEPER_H
#define VSWITCHD_KEEPER_H 1

/* The processes of a restart.
 *
 * The old daemon starts its "successor" as a child, which thus has its
 * namespaces, control group and limits.  To let go of its ports and memory, it
 * executes itself again, as a "keeper".  If the successor then fails to come
 * up, the keeper turns back into the old daemon.  Otherwise it stays, for the
 * sake of whatever supervises its process id: it passes on signals, and ends
 * as the daemon does.  The keeper of a later restart leaves that to the first,
 * which runs whatever program the daemon does.
 *
 * The two talk over a socket.  The successor sends KEEPER_READY, gets
 * KEEPER_GO, and sends KEEPER_UP.  In place of either it may send an error. */

#include <stdbool.h>
#include <sys/types.h>

#include "compiler.h"

#define KEEPER_READY "ready"
#define KEEPER_CAUGHT_UP "caught up"    /* See restart.c. */
#define KEEPER_GO "go"
#define KEEPER_UP "up"

/* For each step. */
#define KEEPER_PATIENCE_MS 60000

struct successor {
    pid_t pid;
    int channel;
    int lifeline;               /* -1 if an earlier keeper has it. */
};

int keeper_spawn(const char *program, const char *plan, struct successor *);
bool keeper_has_said(const struct successor *, const char *message);
char *keeper_hear(const struct successor *, const char *expected);
OVS_NO_RETURN void keeper_become(const struct successor *);

/* What a process has been left by the last.  Either may be null. */
struct keeper_legacy {
    char *plan;                 /* It is a successor, with KEEPER_CHANNEL. */
    char *failure;              /* It is the old daemon again. */
};
#define KEEPER_CHANNEL 3

void keeper_start(struct keeper_legacy *);

#endif /* vswitchd/keeper.h */
