/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CLIENT_H
#define CLIENT_H 1

/* Requests to the daemons.  None waits for longer than its timeout. */

#include "compiler.h"

struct json;
struct options;

int client_call(const char *remote, int timeout_ms, const char *method,
                struct json *params, struct json **result,
                struct json **error);

enum switch_state {
    SWITCH_OK,
    SWITCH_ABSENT,
    SWITCH_STOCK,
    SWITCH_FAILING,             /* It may be there, but gave no answer. */
};

struct switch_error {
    enum switch_state state;
    char *message;              /* The caller frees it. */
};

char *switch_tell(const struct options *, const char *command,
                  const char *last, struct switch_error *);
char *switch_ask(const struct options *, const char *command,
                 struct switch_error *);
struct json *switch_show(const struct options *, const char *command,
                         struct switch_error *);

#endif /* client.h */
