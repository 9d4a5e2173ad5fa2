/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "spillway-config.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "dpif-netdev-ecmp.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/vlog.h"
#include "smap.h"
#include "spillway-hooks.h"
#include "spillway-prefix.h"
#include "spillway-select.h"
#include "util.h"

VLOG_DEFINE_THIS_MODULE(spillway);

#define MAX_BACKLOG_SIZE (1u << 24)
#define DEFAULT_TARGET_US 1000

struct key {
    const char *name;
    uint32_t fallback;

    /* The value is the index of one of 'words' or, if that is null, a number
     * from 'min' to 'max'. */
    const char *const *words;
    uint32_t min, max;
};

static const char *const booleans[] = { "false", "true", NULL };
static const char *const modes[] = {
    [ECMP_OFF] = "off", [ECMP_ON] = "on", [ECMP_VERIFY] = "verify", NULL
};
static const char *const hashes[] = {
    [SELECT_HASH_STOCK] = "stock", [SELECT_HASH_5TUPLE] = "5-tuple",
    [SELECT_HASH_TUNNEL] = "tunnel", NULL
};

static struct spillway_config config = {
    .backlog_target_us = DEFAULT_TARGET_US,
};

static struct setting {
    struct key key;
    uint32_t *value;
    char *last_bad;

    /* Stands in for the key where that is absent, so that test suites which
     * know nothing of Spillway can exercise it. */
    const char *environment;
} settings[] = {
    { .key = { "pmd-backlog-size", .max = MAX_BACKLOG_SIZE },
      .value = &config.backlog_size },
    { .key = { "pmd-backlog-target-us", DEFAULT_TARGET_US,
               .min = 10, .max = 10 * 1000 * 1000 },
      .value = &config.backlog_target_us },
    { .key = { "pmd-tx-backlog-size", .max = MAX_BACKLOG_SIZE },
      .value = &config.tx_backlog_size },
    { .key = { "ecmp-fastpath", ECMP_OFF, .words = modes },
      .value = &config.ecmp_mode,
      .environment = "SPILLWAY_ECMP_FASTPATH" },
    { .key = { "ecmp-hash", SELECT_HASH_STOCK, .words = hashes },
      .value = &config.hash },
    { .key = { "ecmp-hash-seed", .max = UINT32_MAX },
      .value = &config.hash_seed },
    { .key = { "ecmp-resilient", false, .words = booleans },
      .value = &config.resilient },
};

static bool
parse_value(const struct key *key, const char *text, uint32_t *value)
{
    long long int number;

    if (key->words) {
        for (uint32_t i = 0; key->words[i]; i++) {
            if (!strcasecmp(text, key->words[i])) {
                *value = i;
                return true;
            }
        }
        return false;
    }

    if (!str_to_llong(text, 10, &number)
        || number < key->min || number > key->max) {
        return false;
    }
    *value = number;
    return true;
}

static void
format_value(const struct key *key, uint32_t value, struct ds *ds)
{
    if (key->words) {
        ds_put_cstr(ds, key->words[value]);
    } else {
        ds_put_format(ds, "%"PRIu32, value);
    }
}

static void
warn_of_value(const struct key *key, const char *text, const char *interface)
{
    struct ds ds = DS_EMPTY_INITIALIZER;

    if (interface) {
        ds_put_format(&ds, "%s: ", interface);
    }
    ds_put_format(&ds, "other_config:%s=\"%s\" is not ", key->name, text);
    if (key->words) {
        for (size_t i = 0; key->words[i]; i++) {
            ds_put_format(&ds, "%s%s", !i ? "" : key->words[i + 1] ? ", "
                                                                   : " or ",
                          key->words[i]);
        }
    } else {
        ds_put_format(&ds, "a whole number from %"PRIu32" to %"PRIu32,
                      key->min, key->max);
    }
    ds_put_cstr(&ds, "; using ");
    format_value(key, key->fallback, &ds);

    VLOG_WARN("%s", ds_cstr(&ds));
    ds_destroy(&ds);
}

/* Returns the value for 'key' in 'text', or the default if 'text' is null or
 * bad.  Warns of a bad value unless it equals '*last_bad'. */
static uint32_t
get_value(const struct key *key, const char *text, const char *interface,
          char **last_bad)
{
    uint32_t value = key->fallback;
    bool bad = text && !parse_value(key, text, &value);

    if (bad && !nullable_string_is_equal(text, *last_bad)) {
        warn_of_value(key, text, interface);
    }
    free(*last_bad);
    *last_bad = bad ? xstrdup(text) : NULL;
    return bad ? key->fallback : value;
}

/* Reads the Open_vSwitch table's 'other_config'. */
void
spillway_config_update(const struct smap *other_config)
{
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        struct setting *s = &settings[i];
        const char *text = smap_get(other_config, s->key.name);
        uint32_t value;

        if (!text && s->environment) {
            text = getenv(s->environment);
        }
        value = get_value(&s->key, text, NULL, &s->last_bad);
        if (value != *s->value) {
            struct ds ds = DS_EMPTY_INITIALIZER;

            *s->value = value;
            format_value(&s->key, value, &ds);
            VLOG_INFO("%s is now %s", s->key.name, ds_cstr(&ds));
            ds_destroy(&ds);
        }
    }
    spillway_select_configure(config.hash, config.hash_seed, config.resilient);
    spillway_prefix_set_tracking(config.ecmp_mode != ECMP_OFF);
}

const struct spillway_config *
spillway_config(void)
{
    return &config;
}

const char *
spillway_config_ecmp_mode_name(void)
{
    return modes[config.ecmp_mode];
}

/* Returns backlog-enable from an Interface's 'other_config'.  The caller keeps
 * '*last_bad', initially null, between calls, and frees it. */
bool
spillway_config_backlog_enable(const struct smap *other_config,
                               const char *interface, char **last_bad)
{
    static const struct key key = { "backlog-enable", 1, .words = booleans };

    return get_value(&key, smap_get(other_config, key.name), interface,
                     last_bad);
}

void
spillway_print_version(void)
{
    printf("Spillway %s\n", SPILLWAY_VERSION);
}
