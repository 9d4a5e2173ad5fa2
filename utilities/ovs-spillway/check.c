/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* ovs-spillway check: gathers the facts, runs each part, and prints. */

#include <config.h>
#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "client.h"
#include "options.h"
#include "ovs/json-access.h"
#include "text.h"
#include "util.h"

static const char *const severities[] = {
    [NOTE] = "note", [WARNING] = "warning", [ERROR] = "error",
};

/* Takes 'string'. */
const char *
check_keep(struct check *c, char *string)
{
    svec_add_nocopy(&c->scratch, string);
    return string;
}

const char *
check_format(struct check *c, const char *format, ...)
{
    va_list args;
    char *string;

    va_start(args, format);
    string = xvasprintf(format, args);
    va_end(args);
    return check_keep(c, string);
}

/* Returns 'name' as a word for the shell.  Messages use this form too. */
const char *
check_word(struct check *c, const char *name)
{
    return check_keep(c, text_shell_word(name));
}

/* 'fix' is a command, or null if there is nothing to fix. */
void
finding(struct check *c, enum severity severity, const char *id,
        const char *fix, const char *format, ...)
{
    struct json *json = append_object(c->findings);
    const char *message;
    va_list args;

    va_start(args, format);
    message = check_keep(c, xvasprintf(format, args));
    va_end(args);

    json_object_put_string(json, "severity", severities[severity]);
    json_object_put_string(json, "id", id);
    json_object_put(json, "message",
                    json_string_create_nocopy(text_printable(message)));
    json_object_put(json, "fix",
                    fix ? json_string_create_nocopy(text_printable(fix))
                        : json_null_create());
}

uint32_t
check_key(const struct check *c, enum spillway_key_id id)
{
    const struct spillway_key *key = &spillway_keys[id];
    uint32_t value;

    spillway_key_parse(key, smap_get(&c->setup.other_config, key->name),
                       check_uses_dpdk(c), &value);
    return value;
}

bool
check_uses_dpdk(const struct check *c)
{
    const char *init = smap_get_def(&c->setup.other_config, "dpdk-init", "");

    return !strcasecmp(init, "true") || !strcasecmp(init, "try");
}

/* Returns the first word of dpdk-extra that has 'text' in it, or null. */
const char *
check_eal_option(struct check *c, const char *text)
{
    struct svec words = SVEC_EMPTY_INITIALIZER;
    const char *found = NULL;

    svec_parse_words(&words, smap_get_def(&c->setup.other_config,
                                          "dpdk-extra", ""));
    for (size_t i = 0; !found && i < words.n; i++) {
        if (strstr(words.names[i], text)) {
            found = check_format(c, "%s", words.names[i]);
        }
    }
    svec_destroy(&words);
    return found;
}

static void
find_switch(struct check *c)
{
    struct switch_error error = { SWITCH_OK, NULL };
    bool has_keys = false;

    for (size_t i = 0; i < N_SPILLWAY_KEYS; i++) {
        has_keys = has_keys || smap_get(&c->setup.other_config,
                                        spillway_keys[i].name);
    }

    c->cpu_report = switch_show(c->options, "spillway/cpu-show --json",
                                &error);
    c->running = error.state != SWITCH_ABSENT;
    if (error.state == SWITCH_ABSENT) {
        finding(c, NOTE, "switch-absent", "systemctl start openvswitch-switch",
                "%s, so pins and traffic are not checked.", error.message);
    } else if (error.state == SWITCH_STOCK) {
        finding(c, has_keys ? WARNING : NOTE, "switch-stock",
                "update-alternatives --config ovs-vswitchd && "
                "systemctl restart openvswitch-switch",
                "%s, so it ignores Spillway's keys, and pins and traffic are "
                "not checked.", error.message);
    } else if (error.state == SWITCH_FAILING) {
        finding(c, ERROR, "switch-failing",
                "systemctl restart openvswitch-switch", "%s.", error.message);
    }
    free(error.message);
}

static enum status
print_findings(const struct check *c)
{
    size_t counts[ARRAY_SIZE(severities)] = { 0 };
    struct json *report = json_object_create();
    struct json *sorted = add_array(report, "findings");
    const struct json *json;

    for (int severity = ERROR; severity >= NOTE; severity--) {
        FOR_EACH_ELEMENT (json, c->findings) {
            if (!strcmp(member_string(json, "severity"),
                        severities[severity])) {
                json_array_add(sorted, json_clone(json));
                counts[severity]++;
            }
        }
    }

    if (c->options->json) {
        text_print_json(report);
    } else {
        FOR_EACH_ELEMENT (json, sorted) {
            printf("%s [%s]: %s\n", member_string(json, "severity"),
                   member_string(json, "id"), member_string(json, "message"));
            if (*member_string(json, "fix")) {
                printf("  fix: %s\n", member_string(json, "fix"));
            }
        }
        printf("errors: %"PRIuSIZE", warnings: %"PRIuSIZE", notes: %"PRIuSIZE
               "\n", counts[ERROR], counts[WARNING], counts[NOTE]);
    }
    json_destroy(report);
    return (counts[ERROR] ? STATUS_ERRORS
            : counts[WARNING] ? STATUS_WARNINGS : STATUS_OK);
}

enum status
check_main(const struct options *options)
{
    struct check c = { .options = options };
    enum status status = STATUS_UNAVAILABLE;
    bool absent = false;
    char *error;

    c.findings = json_array_create_empty();
    error = setup_read(options, &c.setup, &absent);
    c.has_setup = !error;
    if (error && (options->db || !absent)) {
        ovs_error(0, "cannot read the database: %s",
                  check_keep(&c, text_printable(error)));
    } else {
        if (error) {
            finding(&c, NOTE, "database-absent", "ovs-spillway check "
                    "--db=DATABASE", "there is no database (%s), so only the "
                    "host is checked.", error);
        }
        nics_read(&c.nics, &c.setup);
        cpu_topology_read(&c.topology);
        find_switch(&c);

        check_keys(&c);
        check_ports(&c);
        check_drivers(&c);
        check_links(&c);
        check_cpus(&c);
        check_memory(&c);
        check_backlog(&c);
        check_state(&c);
        check_traffic(&c);
        status = print_findings(&c);
    }

    free(error);
    json_destroy(c.cpu_report);
    json_destroy(c.findings);
    nics_destroy(&c.nics);
    setup_destroy(&c.setup);
    svec_destroy(&c.scratch);
    return status;
}
