/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Older releases of ovn-controller name a router's zones by its UUID in the
 * southbound database.  This looks the name up there, in the way that the
 * switch's own database tells ovn-controller to connect.  A UUID stays if that
 * fails. */

#include <config.h>
#include "routers.h"

#include <stdlib.h>

#include "client.h"
#include "dirs.h"
#include "openvswitch/dynamic-string.h"
#include "options.h"
#include "ovs/json-access.h"
#include "sset.h"
#include "stream-ssl.h"
#include "uuid.h"

/* For each server. */
#define MAX_WAIT_MS 500

/* Returns the results of the transaction in 'text', or null. */
static struct json *
transact(const char *remote, const char *text)
{
    struct json *result, *refusal;

    client_call(remote, MAX_WAIT_MS, "transact", json_from_string(text),
                &result, &refusal);
    json_destroy(refusal);
    return result;
}

static const struct json *
first_row(const struct json *results, size_t i)
{
    return element(member(element(results, i), "rows"), 0);
}

static const char *
external_id(const struct json *row, const char *key)
{
    const struct json *pair;

    FOR_EACH_ELEMENT (pair, element(member(row, "external_ids"), 1)) {
        if (!strcmp(as_string(element(pair, 0)), key)) {
            return as_string(element(pair, 1));
        }
    }
    return "";
}

/* Returns the list of southbound servers, which the caller must free. */
static char *
find_servers(const struct options *options)
{
    char *local = xasprintf("unix:%s/db.sock", ovs_rundir());
    struct json *results = transact(
        options->db ? options->db : local,
        "[\"Open_vSwitch\","
        " {\"op\": \"select\", \"table\": \"Open_vSwitch\", \"where\": []},"
        " {\"op\": \"select\", \"table\": \"SSL\", \"where\": []}]");
    char *servers = xstrdup(external_id(first_row(results, 0), "ovn-remote"));
    const struct json *ssl = first_row(results, 1);

    if (ssl) {
        stream_ssl_set_key_and_cert(member_string(ssl, "private_key"),
                                    member_string(ssl, "certificate"));
        stream_ssl_set_ca_cert_file(member_string(ssl, "ca_cert"), false);
    }
    json_destroy(results);
    free(local);
    return servers;
}

/* Returns the southbound database's answer for each of 'uuids', or null. */
static struct json *
look_up(const struct options *options, const struct sset *uuids)
{
    struct ds query = DS_EMPTY_INITIALIZER;
    char *servers = find_servers(options), *rest = servers, *server;
    struct json *results = NULL;
    const char *uuid;

    ds_put_cstr(&query, "[\"OVN_Southbound\"");
    SSET_FOR_EACH (uuid, uuids) {
        ds_put_format(&query, ", {\"op\": \"select\", \"table\": "
                      "\"Datapath_Binding\", \"where\": [[\"_uuid\", \"==\", "
                      "[\"uuid\", \"%s\"]]]}", uuid);
    }
    ds_put_char(&query, ']');
    while (!results && (server = strsep(&rest, ", "))) {
        results = *server ? transact(server, ds_cstr(&query)) : NULL;
    }
    ds_destroy(&query);
    free(servers);
    return results;
}

/* Gives the rows of 'talkers' the names of their routers. */
void
routers_name(const struct options *options, const struct json *talkers)
{
    static const char *const lists[] = { "hosts", "connections" };

    struct sset uuids = SSET_INITIALIZER(&uuids);
    struct json *results, *row;
    struct uuid uuid;

    for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
        FOR_EACH_ELEMENT (row, member(talkers, lists[i])) {
            if (uuid_from_string(&uuid, member_string(row, "router"))) {
                sset_add(&uuids, member_string(row, "router"));
            }
        }
    }

    results = sset_is_empty(&uuids) ? NULL : look_up(options, &uuids);
    for (size_t i = 0; i < ARRAY_SIZE(lists) * n_elements(results); i++) {
        const struct json *found = first_row(results, i / ARRAY_SIZE(lists));
        const char *id = as_string(element(member(found, "_uuid"), 1));
        const char *name = external_id(found, "name");

        FOR_EACH_ELEMENT (row, member(talkers, lists[i % ARRAY_SIZE(lists)])) {
            if (*name && !strcmp(member_string(row, "router"), id)) {
                json_object_put_string(row, "router", name);
            }
        }
    }
    json_destroy(results);
    sset_destroy(&uuids);
}
