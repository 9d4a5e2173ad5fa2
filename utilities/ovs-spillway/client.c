/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "client.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "dirs.h"
#include "jsonrpc.h"
#include "openvswitch/poll-loop.h"
#include "options.h"
#include "ovs/json-access.h"
#include "stream.h"
#include "svec.h"
#include "text.h"
#include "timeval.h"
#include "util.h"

static int
await_reply(struct jsonrpc *rpc, long long int deadline,
            struct jsonrpc_msg **reply)
{
    for (;;) {
        int error;

        jsonrpc_run(rpc);
        error = jsonrpc_recv(rpc, reply);
        if (!error) {
            if ((*reply)->type == JSONRPC_REPLY
                || (*reply)->type == JSONRPC_ERROR) {
                return 0;
            }
            jsonrpc_msg_destroy(*reply);
        } else if (error != EAGAIN) {
            return error == EOF ? ECONNRESET : error;
        }
        if (time_msec() >= deadline) {
            return ETIMEDOUT;
        }
        jsonrpc_wait(rpc);
        jsonrpc_recv_wait(rpc);
        poll_timer_wait_until(deadline);
        poll_block();
    }
}

/* Sends a request, which takes 'params', on a connection of its own.  Returns
 * a positive errno value if there is no answer.  Otherwise returns 0, and
 * stores the answer in one of '*result' and '*error', and null in the
 * other. */
int
client_call(const char *remote, int timeout_ms, const char *method,
            struct json *params, struct json **result, struct json **error)
{
    long long int deadline = time_msec() + timeout_ms;
    struct jsonrpc_msg *reply = NULL;
    struct stream *stream;
    struct jsonrpc *rpc;
    int status;

    *result = *error = NULL;
    status = stream_open_block(jsonrpc_stream_open(remote, &stream, 0),
                               timeout_ms, &stream);
    if (status) {
        json_destroy(params);
        return status;
    }

    rpc = jsonrpc_open(stream);
    jsonrpc_send(rpc, jsonrpc_create_request(method, params, NULL));
    status = await_reply(rpc, deadline, &reply);
    if (!status) {
        *(reply->error ? error : result) = json_clone(
            reply->error ? reply->error : reply->result);
        jsonrpc_msg_destroy(reply);
    }
    jsonrpc_close(rpc);
    return status;
}

/* Returns the daemon's control socket, or null if it has no pidfile.  Unlike
 * ovs-appctl, this works from another PID namespace too. */
static char *
find_socket(const struct options *options)
{
    char *path = NULL;
    char line[32];
    char *pidfile;
    FILE *file;
    int pid;

    if (options->target) {
        return abs_file_name(NULL, options->target);
    }

    pidfile = xasprintf("%s/ovs-vswitchd.pid", ovs_rundir());
    file = fopen(pidfile, "r");
    if (file) {
        if (fgets(line, sizeof line, file) && ovs_scan(line, "%d", &pid)) {
            path = xasprintf("%s/ovs-vswitchd.%d.ctl", ovs_rundir(), pid);
        }
        fclose(file);
    }
    free(pidfile);
    return path;
}

static void OVS_PRINTF_FORMAT(3, 4)
fail(struct switch_error *error, enum switch_state state,
     const char *format, ...)
{
    va_list args;
    char *message;

    va_start(args, format);
    message = xvasprintf(format, args);
    va_end(args);

    *error = (struct switch_error) { state, text_printable(message) };
    free(message);
}

static void
explain_status(const struct options *options, const char *path, int status,
               struct switch_error *error)
{
    if (status == ENOENT || status == ECONNREFUSED) {
        fail(error, SWITCH_ABSENT, "ovs-vswitchd is not running (nothing "
             "listens on %s)", path);
    } else if (status == ETIMEDOUT) {
        fail(error, SWITCH_FAILING, "ovs-vswitchd did not answer within %g s",
             options->timeout_ms / 1e3);
    } else if (status == ECONNRESET || status == EPIPE) {
        fail(error, SWITCH_FAILING, "ovs-vswitchd stopped before it answered");
    } else {
        fail(error, SWITCH_FAILING, "cannot ask ovs-vswitchd on %s (%s)",
             path, ovs_strerror(status));
    }
}

/* Runs 'command', a line as for ovs-appctl, with one more argument if 'last'
 * is nonnull.  Returns its output, or null after filling in '*error'. */
char *
switch_tell(const struct options *options, const char *command,
            const char *last, struct switch_error *error)
{
    struct svec words = SVEC_EMPTY_INITIALIZER;
    struct json *params, *result, *refusal;
    char *path = find_socket(options);
    char *output = NULL;
    char *remote;
    int status;

    if (!path) {
        fail(error, SWITCH_ABSENT, "ovs-vswitchd is not running (no pidfile "
             "in %s; see --target)", ovs_rundir());
        return NULL;
    }

    svec_parse_words(&words, command);
    params = json_array_create_empty();
    for (size_t i = 1; i < words.n; i++) {
        json_array_add(params, json_string_create(words.names[i]));
    }
    if (last) {
        json_array_add(params, json_string_create(last));
    }
    remote = xasprintf("unix:%s", path);
    status = client_call(remote, options->timeout_ms, words.names[0], params,
                         &result, &refusal);

    if (status) {
        explain_status(options, path, status, error);
    } else if (result) {
        output = xstrdup(as_string(result));
    } else if (strstr(as_string(refusal), "is not a valid command")) {
        fail(error, SWITCH_STOCK, "the running ovs-vswitchd is stock, not "
             "Spillway's (it has no %s)", words.names[0]);
    } else {
        const char *reason = as_string(refusal);
        int n = strlen(reason);

        /* The daemon ends it with a newline. */
        fail(error, SWITCH_FAILING, "ovs-vswitchd refuses %s: %.*s",
             words.names[0], n - (n && reason[n - 1] == '\n'), reason);
    }

    json_destroy(result);
    json_destroy(refusal);
    svec_destroy(&words);
    free(remote);
    free(path);
    return output;
}

char *
switch_ask(const struct options *options, const char *command,
           struct switch_error *error)
{
    return switch_tell(options, command, NULL, error);
}

/* Like switch_ask(), for a command that prints a JSON object. */
struct json *
switch_show(const struct options *options, const char *command,
            struct switch_error *error)
{
    char *output = switch_ask(options, command, error);
    struct json *json = output ? json_from_string(output) : NULL;

    if (json && !has_type(json, JSON_OBJECT)) {
        fail(error, SWITCH_FAILING, "the answer to %s is not JSON", command);
        json_destroy(json);
        json = NULL;
    }
    free(output);
    return json;
}
