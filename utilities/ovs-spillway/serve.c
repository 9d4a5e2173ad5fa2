/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* ovs-spillway metrics --listen.
 *
 * One thread serves all clients, and they share a sample for a moment, so no
 * number of them can keep ovs-vswitchd's main thread busy.
 *
 * A connection carries one request.  It is cut off at its deadline, or when it
 * is the oldest of too many, whether it is slow to ask or slow to read.  The
 * timeout of libmicrohttpd would not do, because each byte restarts it. */

#include <config.h>

#include <errno.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "client.h"
#include "fatal-signal.h"
#include "metrics.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/json.h"
#include "openvswitch/list.h"
#include "options.h"
#include "socket-util.h"
#include "timeval.h"
#include "util.h"

#define FRESH_MS 250
#define MAX_CLIENTS 64
#define DEADLINE_MS 10000

struct connection {
    struct ovs_list node;       /* In 'connections', until it is cut off. */
    long long int deadline;
    int fd;                     /* Belongs to libmicrohttpd. */
};

struct server {
    const struct options *options;
    char *text;
    long long int stale_at;
    char *last_error;
    struct ovs_list connections;    /* The oldest is first. */
};

/* Makes libmicrohttpd find 'connection' closed the next time that it runs. */
static void
cut_off(struct connection *connection)
{
    /* The kernel would otherwise keep what the client has not read. */
    struct linger reset = { .l_onoff = 1, .l_linger = 0 };

    setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    shutdown(connection->fd, SHUT_RDWR);
    ovs_list_remove(&connection->node);
    ovs_list_init(&connection->node);
}

static void
cut_off_stalled(struct server *server)
{
    size_t n = ovs_list_size(&server->connections);
    long long int now = time_msec();
    struct connection *connection;

    LIST_FOR_EACH_SAFE (connection, node, &server->connections) {
        if (n <= MAX_CLIENTS && now < connection->deadline) {
            break;
        }
        cut_off(connection);
        n--;
    }
}

/* libmicrohttpd calls this after it accepts a socket, and before it closes
 * one. */
static void
track(void *server_, struct MHD_Connection *mhd, void **context,
      enum MHD_ConnectionNotificationCode event)
{
    struct connection *connection = *context;
    struct server *server = server_;

    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        *context = connection = xmalloc(sizeof *connection);
        connection->deadline = time_msec() + DEADLINE_MS;
        connection->fd = MHD_get_connection_info(
            mhd, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        ovs_list_push_back(&server->connections, &connection->node);
    } else {
        ovs_list_remove(&connection->node);
        free(connection);
    }
}

static void
extend_deadlines(struct server *server, long long int ms)
{
    struct connection *connection;

    LIST_FOR_EACH (connection, node, &server->connections) {
        connection->deadline += ms;
    }
}

static const char *
current_text(struct server *server)
{
    long long int start = time_msec();

    if (start >= server->stale_at) {
        struct switch_error error;
        struct json *metrics = metrics_collect(server->options, &error);

        if (!nullable_string_is_equal(error.message, server->last_error)) {
            ovs_error(0, "%s", error.message ? error.message
                                             : "ovs-vswitchd answers again");
        }
        free(server->last_error);
        server->last_error = error.message;

        free(server->text);
        server->text = metrics_to_text(metrics);
        server->stale_at = time_msec() + FRESH_MS;
        json_destroy(metrics);

        /* A slow ovs-vswitchd is not the clients' fault. */
        extend_deadlines(server, time_msec() - start);
    }
    return server->text;
}

static enum MHD_Result
respond(struct MHD_Connection *connection, unsigned int code, const char *text)
{
    struct MHD_Response *response;
    enum MHD_Result result;

    response = MHD_create_response_from_buffer(
        strlen(text), CONST_CAST(char *, text), MHD_RESPMEM_MUST_COPY);
    if (!response) {
        return MHD_NO;
    }
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result
handle(void *server, struct MHD_Connection *connection, const char *url,
       const char *method, const char *version OVS_UNUSED,
       const char *upload OVS_UNUSED, size_t *upload_size OVS_UNUSED,
       void **state OVS_UNUSED)
{
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET.\n");
    }
    if (strcmp(url, "/metrics") != 0) {
        return respond(connection, MHD_HTTP_NOT_FOUND, "See /metrics.\n");
    }
    return respond(connection, MHD_HTTP_OK, current_text(server));
}

/* Turns [IP:]PORT into Open vSwitch's PORT:IP, which the caller must free.
 * Returns null if 'text' has another form, or a host name. */
static char *
passive_target(const char *text)
{
    const char *colon = strrchr(text, ':');
    struct sockaddr_storage address;
    unsigned int port;
    char *target;

    if (!str_to_uint(colon ? colon + 1 : text, 10, &port) || port > 65535
        || colon == text) {
        return NULL;
    }
    target = (colon ? xasprintf("%u:%.*s", port, (int) (colon - text), text)
                    : xasprintf("%u:127.0.0.1", port));
    if (!inet_parse_passive(target, -1, &address, false, NULL)) {
        free(target);
        return NULL;
    }
    return target;
}

/* Runs until a signal ends it. */
enum status
serve_main(const struct options *options)
{
    struct server server = { .options = options, .stale_at = LLONG_MIN };
    char *target = passive_target(options->listen);
    struct ds host = DS_EMPTY_INITIALIZER;
    struct sockaddr_storage address;
    struct MHD_Daemon *daemon;
    int fd;

    if (!target) {
        ovs_error(0, "--listen=%s is not PORT, IP:PORT or [IPV6]:PORT",
                  options->listen);
        return STATUS_USAGE;
    }
    fd = inet_open_passive(SOCK_STREAM, target, -1, &address, 0, false);
    free(target);

    /* The one connection too many takes the place of the oldest. */
    ovs_list_init(&server.connections);
    daemon = fd < 0 ? NULL : MHD_start_daemon(
        MHD_USE_AUTO, 0, NULL, NULL, handle, &server,
        MHD_OPTION_LISTEN_SOCKET, fd,
        MHD_OPTION_CONNECTION_LIMIT, MAX_CLIENTS + 1,
        MHD_OPTION_NOTIFY_CONNECTION, track, &server, MHD_OPTION_END);
    if (!daemon) {
        ovs_error(fd < 0 ? -fd : errno, "cannot listen on %s",
                  options->listen);
        return STATUS_UNAVAILABLE;
    }

    fatal_signal_init();
    ss_format_address(&address, &host);
    printf("Serving HTTP at %s:%d/metrics\n", ds_cstr(&host),
           ss_get_port(&address));
    fflush(stdout);
    ds_destroy(&host);

    while (MHD_run_wait(daemon, 1000) == MHD_YES) {
        cut_off_stalled(&server);
        fatal_signal_run();
    }
    ovs_error(errno, "cannot go on serving");
    MHD_stop_daemon(daemon);
    free(server.text);
    free(server.last_error);
    return STATUS_UNAVAILABLE;
}
