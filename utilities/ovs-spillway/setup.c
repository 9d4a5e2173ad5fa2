/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Reads the database from its server or, with none running, from its file.
 * The same query serves both, and neither is changed or locked. */

#include <config.h>
#include "setup.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "client.h"
#include "dirs.h"
#include "options.h"
#include "ovs/json-access.h"
#include "ovsdb-error.h"
#include "ovsdb/file.h"
#include "ovsdb/ovsdb.h"
#include "ovsdb/storage.h"
#include "ovsdb/transaction.h"
#include "stream.h"
#include "util.h"

enum { ROOT, BRIDGES, PORTS, INTERFACES, N_TABLES };

static struct json *
make_query(void)
{
    return json_from_string(
        "[\"Open_vSwitch\","
        " {\"op\": \"select\", \"table\": \"Open_vSwitch\", \"where\": []},"
        " {\"op\": \"select\", \"table\": \"Bridge\", \"where\": []},"
        " {\"op\": \"select\", \"table\": \"Port\", \"where\": []},"
        " {\"op\": \"select\", \"table\": \"Interface\", \"where\": []}]");
}

static char *
query_server(const char *remote, int timeout_ms, struct json **result,
             bool *absent)
{
    struct json *refusal;
    int error = client_call(remote, timeout_ms, "transact", make_query(),
                            result, &refusal);

    *absent = error == ENOENT || error == ECONNREFUSED;
    json_destroy(refusal);
    return error ? xasprintf("%s: %s", remote, ovs_strerror(error)) : NULL;
}

/* ovsdb_file_read() would end the program on an error. */
static struct ovsdb_error *
replay(struct ovsdb_storage *storage, struct ovsdb **db)
{
    for (;;) {
        struct ovsdb_schema *schema;
        struct ovsdb_error *error;
        struct ovsdb_txn *txn;
        struct json *json;

        error = ovsdb_storage_read(storage, &schema, &json, NULL);
        if (error || (!schema && !json)) {
            return error;
        }
        if (schema && !*db) {
            *db = ovsdb_create(schema, ovsdb_storage_create_unbacked(NULL));
        } else {
            ovsdb_schema_destroy(schema);
        }
        if (json && *db) {
            error = ovsdb_file_txn_from_json(*db, json, false, &txn);
            error = error ? error : ovsdb_txn_replay_commit(txn);
        }
        json_destroy(json);
        if (error) {
            return error;
        }
    }
}

static char *
query_file(const char *path, struct json **result, bool *absent)
{
    struct ovsdb_storage *storage = NULL;
    struct ovsdb_error *error;
    struct ovsdb *db = NULL;

    *absent = access(path, F_OK) && errno == ENOENT;
    if (access(path, R_OK)) {
        return xasprintf("%s: %s", path, ovs_strerror(errno));
    }

    error = ovsdb_storage_open(path, false, &storage);
    if (!error && !ovsdb_storage_is_clustered(storage)) {
        error = replay(storage, &db);
    }
    if (!error && db) {
        struct json *query = make_query();

        *result = ovsdb_execute(db, NULL, query, true, NULL, NULL, 0, NULL);
        json_destroy(query);
    }
    ovsdb_destroy(db);
    ovsdb_storage_close(storage);
    return error ? ovsdb_error_to_string_free(error) : NULL;
}

static char *
query_default(int timeout_ms, struct json **result, bool *absent)
{
    char *remote = xasprintf("unix:%s/db.sock", ovs_rundir());
    char *path = xasprintf("%s/conf.db", ovs_dbdir());
    char *error = query_server(remote, timeout_ms, result, absent);

    if (*absent) {
        free(error);
        error = query_file(path, result, absent);
    }
    free(remote);
    free(path);
    return error;
}

static void
read_map(const struct json *row, const char *column, struct smap *map)
{
    const struct json *pair;

    smap_init(map);
    FOR_EACH_ELEMENT (pair, element(member(row, column), 1)) {
        smap_replace(map, as_string(element(pair, 0)),
                     as_string(element(pair, 1)));
    }
}

/* Adds to 'owners', by UUID, 'row' for each row that its 'column' refers to.
 * A set of one is written as its element. */
static void
index_references(const struct json *row, const char *column,
                 struct shash *owners)
{
    const struct json *value = element(member(row, column), 1);
    const struct json *reference;

    shash_replace(owners, as_string(value), row);
    FOR_EACH_ELEMENT (reference, value) {
        shash_replace(owners, as_string(element(reference, 1)), row);
    }
}

static const struct json *
owner_of(const struct shash *owners, const struct json *row)
{
    return shash_find_data(owners,
                           as_string(element(member(row, "_uuid"), 1)));
}

static void
read_iface(const struct json *row, const struct shash *owners,
           struct iface *iface)
{
    const struct json *port = owner_of(owners, row);
    double mtu = member_number(row, "mtu_request");

    iface->name = xstrdup(member_string(row, "name"));
    iface->type = xstrdup(member_string(row, "type"));
    iface->error = xstrdup(member_string(row, "error"));
    iface->port = xstrdup(member_string(port, "name"));
    iface->bridge = xstrdup(member_string(owner_of(owners, port), "name"));
    iface->mtu = mtu > 0 ? MIN(mtu, UINT16_MAX) : 1500;
    iface->link_speed = member_number(row, "link_speed");
    read_map(row, "options", &iface->options);
    read_map(row, "other_config", &iface->other_config);
    read_map(row, "external_ids", &iface->external_ids);
    read_map(row, "status", &iface->status);
}

static int
compare_rows(const void *a, const void *b)
{
    return strcmp(member_string(*(const struct json *const *) a, "name"),
                  member_string(*(const struct json *const *) b, "name"));
}

static void
read_tables(const struct json *result, struct setup *setup)
{
    struct shash owners = SHASH_INITIALIZER(&owners);
    const struct json *rows[N_TABLES];
    const struct json **sorted;
    const struct json *row;

    for (size_t i = 0; i < N_TABLES; i++) {
        rows[i] = member(element(result, i), "rows");
    }
    read_map(element(rows[ROOT], 0), "other_config", &setup->other_config);
    read_map(element(rows[ROOT], 0), "external_ids", &setup->external_ids);

    FOR_EACH_ELEMENT (row, rows[BRIDGES]) {
        index_references(row, "ports", &owners);
    }
    FOR_EACH_ELEMENT (row, rows[PORTS]) {
        index_references(row, "interfaces", &owners);
    }

    setup->n_ifaces = n_elements(rows[INTERFACES]);
    setup->ifaces = xcalloc(setup->n_ifaces, sizeof *setup->ifaces);
    sorted = xcalloc(setup->n_ifaces, sizeof(const struct json *));
    for (size_t i = 0; i < setup->n_ifaces; i++) {
        sorted[i] = element(rows[INTERFACES], i);
    }
    qsort(sorted, setup->n_ifaces, sizeof(const struct json *), compare_rows);
    for (size_t i = 0; i < setup->n_ifaces; i++) {
        read_iface(sorted[i], &owners, &setup->ifaces[i]);
    }
    free(sorted);
    shash_destroy(&owners);
}

/* Fills in 'setup' and returns null.  On failure, leaves it empty, returns a
 * message, and says in '*absent' whether there simply is no database. */
char *
setup_read(const struct options *options, struct setup *setup, bool *absent)
{
    struct json *result = NULL;
    char *error;

    if (!options->db) {
        error = query_default(options->timeout_ms, &result, absent);
    } else if (!stream_verify_name(options->db)) {
        error = query_server(options->db, options->timeout_ms, &result,
                             absent);
    } else {
        error = query_file(options->db, &result, absent);
    }
    if (!error && !member(element(result, INTERFACES), "rows")) {
        error = xasprintf("%s is not an Open_vSwitch database",
                          options->db ? options->db : "the default database");
    }

    read_tables(error ? NULL : result, setup);
    json_destroy(result);
    return error;
}

void
setup_destroy(struct setup *setup)
{
    struct iface *iface;

    SETUP_FOR_EACH_IFACE (iface, setup) {
        free(iface->name);
        free(iface->type);
        free(iface->port);
        free(iface->bridge);
        free(iface->error);
        smap_destroy(&iface->options);
        smap_destroy(&iface->other_config);
        smap_destroy(&iface->external_ids);
        smap_destroy(&iface->status);
    }
    free(setup->ifaces);
    smap_destroy(&setup->other_config);
    smap_destroy(&setup->external_ids);
}

bool
iface_is_dpdk(const struct iface *iface)
{
    return !strcmp(iface->type, "dpdk");
}

bool
iface_is_vhost(const struct iface *iface)
{
    return !strncmp(iface->type, "dpdkvhostuser", strlen("dpdkvhostuser"));
}
