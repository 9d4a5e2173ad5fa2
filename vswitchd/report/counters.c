/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The JSON and the text of the counters that util/counter-list.h declares. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "openvswitch/dynamic-string.h"

static void
put_array(struct json *json, const struct counter_decl *decl,
          const void *owner)
{
    for (size_t i = 0; i < decl->n; i++) {
        uint64_t n = counter_decl_read(decl, owner, i);
        const char *key = decl->key(i);

        if (n || !decl->sparse) {
            put_integer(json, key, n + member_integer(json, key));
        }
    }
}

static void
put_histogram(struct json *json, const struct counter_decl *decl,
              const void *owner)
{
    for (size_t i = 0; i < decl->n; i++) {
        struct json *bucket = append_object(json);

        json_object_put(bucket, "below_us",
                        i < decl->n - 1 ? json_integer_create(decl->bound(i))
                                        : json_null_create());
        put_integer(bucket, "packets", counter_decl_read(decl, owner, i));
    }
}

/* Adds to 'json' the counters in 'list', which are members of 'owner'. */
void
report_put_counters(struct json *json, const struct counter_decl *list,
                    const void *owner)
{
    const struct counter_decl *decl;

    COUNTER_FOR_EACH (decl, list) {
        if (decl->name && decl->key) {
            put_array(add_object(json, decl->name), decl, owner);
        } else if (decl->name && decl->bound) {
            put_histogram(add_array(json, decl->name), decl, owner);
        } else if (decl->name) {
            put_integer(json, decl->name, counter_decl_read(decl, owner, 0));
        }
    }
}

static void
format_histogram(const struct json *buckets, const char *title, int indent,
                 struct ds *ds)
{
    const struct json *bucket;
    int64_t bound = 0;

    FOR_EACH_ELEMENT (bucket, buckets) {
        bool last = member_is(bucket, "below_us", JSON_NULL);
        int64_t n = member_integer(bucket, "packets");

        bound = last ? bound : member_integer(bucket, "below_us");
        if (n) {
            ds_put_format(ds, "%s%s%*s  %s %7"PRId64" us: %"PRId64"\n", title,
                          *title ? "\n" : "", indent, "", last ? ">=" : "< ",
                          bound, n);
            title = "";
        }
    }
}

/* Appends the line or lines of 'decl', unless 'json' has only zeros for it.
 * A number that goes with another is added to the last line of 'ds'. */
void
report_format_counter(const struct json *json, const struct counter_decl *decl,
                      int indent, struct ds *ds)
{
    if (!decl->text || (decl->with && !member_integer(json, decl->with))) {
        return;
    }

    const struct json *value = member(json, decl->name);
    char *title = xasprintf("%*s%s:", indent, "", decl->text);

    if (decl->key) {
        report_format_counts(value, title, ds);
    } else if (decl->bound) {
        format_histogram(value, title, indent, ds);
    } else if (decl->with) {
        ds_chomp(ds, '\n');
        ds_put_format(ds, ", %s %"PRId64"\n", decl->text, as_integer(value));
    } else if (as_integer(value)) {
        ds_put_format(ds, "%*s%s %"PRId64"\n", indent, "", decl->text,
                      as_integer(value));
    }
    free(title);
}
