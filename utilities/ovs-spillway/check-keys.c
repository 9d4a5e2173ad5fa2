/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Spillway's keys.  OVSDB takes any key in any map, and nothing warns of one
 * that no program reads. */

#include <config.h>
#include "check.h"

#include <ctype.h>
#include <stdlib.h>

#include "openvswitch/dynamic-string.h"
#include "openvswitch/json.h"
#include "util.h"

/* One map of one row. */
struct column {
    const char *row;            /* As ovs-vsctl names it. */
    const char *name;
    bool is_interface;
};

static int
fold(char c)
{
    return c == '_' ? '-' : tolower((unsigned char) c);
}

/* Returns the number of single-character edits between 'a' and 'b'. */
static size_t
distance(const char *a, const char *b)
{
    size_t n = strlen(b);
    size_t *row = xcalloc(n + 1, sizeof *row);
    size_t result;

    for (size_t j = 0; j <= n; j++) {
        row[j] = j;
    }
    for (; *a; a++) {
        size_t diagonal = row[0]++;

        for (size_t j = 1; j <= n; j++) {
            size_t replace = diagonal + (fold(*a) != fold(b[j - 1]));

            diagonal = row[j];
            row[j] = MIN(replace, MIN(row[j], row[j - 1]) + 1);
        }
    }
    result = row[n];
    free(row);
    return result;
}

/* Returns the key that 'name' is probably meant to be, or null.  None of
 * stock's keys is this close to one of ours, or has these words in it. */
static const struct spillway_key *
meant_key(const char *name, bool by_word)
{
    const struct spillway_key *best = NULL;
    size_t least = 3;

    if (by_word && (strcasestr(name, "backlog") || strcasestr(name, "ecmp"))) {
        least = SIZE_MAX;
    }
    for (size_t i = 0; i < N_SPILLWAY_KEYS; i++) {
        size_t d = distance(name, spillway_keys[i].name);

        if (d < least) {
            least = d;
            best = &spillway_keys[i];
        }
    }
    return best;
}

/* Returns 'text' as a word that ovs-vsctl reads as one string. */
static const char *
ovsdb_word(struct check *c, const char *text)
{
    struct ds ds = DS_EMPTY_INITIALIZER;
    const char *word = check_word(c, text);

    if (strcmp(word, text) != 0 || strpbrk(text, ":=,")) {
        json_string_escape(text, &ds);
        word = check_word(c, ds_cstr(&ds));
        ds_destroy(&ds);
    }
    return word;
}

static void
check_value(struct check *c, const struct column *column,
            const struct spillway_key *key, const char *text)
{
    struct ds range = DS_EMPTY_INITIALIZER;
    uint32_t value;

    if (!spillway_key_parse(key, text, check_uses_dpdk(c), &value)) {
        spillway_key_format_range(key, &range);
        ds_put_cstr(&range, ", so the default applies, which is ");
        spillway_key_format_value(key, value, &range);
        finding(c, WARNING, "key-value",
                check_format(c, "ovs-vsctl remove %s other_config %s",
                             column->row, key->name),
                "%s: %s=%s is not %s.", column->row,
                key->name, check_word(c, text), ds_cstr(&range));
        ds_destroy(&range);
    }
}

static void
check_pair(struct check *c, const struct column *column,
           const struct smap_node *pair)
{
    bool is_other_config = !strcmp(column->name, "other_config");
    const struct spillway_key *key = meant_key(pair->key, is_other_config);
    const char *home, *fix;

    if (!key) {
        return;
    }
    home = (!key->per_interface ? "Open_vSwitch ."
            : column->is_interface ? column->row : "Interface NAME");
    fix = check_format(c, "ovs-vsctl remove %s %s %s -- "
                       "set %s other_config:%s=%s", column->row, column->name,
                       ovsdb_word(c, pair->key), home, key->name,
                       ovsdb_word(c, pair->value));

    if (strcmp(pair->key, key->name) != 0) {
        finding(c, WARNING, "key-misspelt", fix, "%s: nothing reads %s:%s; "
                "the nearest key is %s.", column->row, column->name,
                check_word(c, pair->key), key->name);
    } else if (!is_other_config
               || key->per_interface != column->is_interface) {
        finding(c, WARNING, "key-misplaced", fix, "%s: nothing reads %s:%s; "
                "it belongs in the other_config of %s.", column->row,
                column->name, key->name,
                key->per_interface ? "an Interface" : "Open_vSwitch");
    } else {
        check_value(c, column, key, pair->value);
    }
}

static void
check_column(struct check *c, const char *row, const char *name,
             const struct smap *map, bool is_interface)
{
    const struct column column = { row, name, is_interface };
    const struct smap_node **pairs = smap_sort(map);

    for (size_t i = 0; i < smap_count(map); i++) {
        check_pair(c, &column, pairs[i]);
    }
    free(pairs);
}

void
check_keys(struct check *c)
{
    static const char root[] = "Open_vSwitch .";
    const struct iface *iface;

    check_column(c, root, "other_config", &c->setup.other_config, false);
    check_column(c, root, "external_ids", &c->setup.external_ids, false);
    SETUP_FOR_EACH_IFACE (iface, &c->setup) {
        const char *row = check_format(c, "Interface %s",
                                       check_word(c, iface->name));

        check_column(c, row, "other_config", &iface->other_config, true);
        check_column(c, row, "external_ids", &iface->external_ids, true);
        check_column(c, row, "options", &iface->options, true);
    }
}
