/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Turns two samples into rates, and says what would cure each loss. */

#include <config.h>
#include "view.h"

#include <stdlib.h>

#include "causes.h"
#include "ovs/json-access.h"
#include "sample.h"
#include "util.h"

/* A PMD that is this busy for a whole interval has no time to catch up. */
#define SATURATED 0.97

struct interval {
    const struct json *before, *after;
    double seconds;
};

static const struct json *
pmds_of(const struct json *sample, const char *report)
{
    return member(member(sample, report), "pmds");
}

static bool
same_member(const struct json *a, const struct json *b, const char *name)
{
    const struct json *x = member(a, name), *y = member(b, name);

    return x && y ? json_equal(x, y) : x == y;
}

static const struct json *
find_like(const struct json *array, const struct json *like, const char *key)
{
    const struct json *json;

    FOR_EACH_ELEMENT (json, array) {
        if (same_member(json, like, key)) {
            return json;
        }
    }
    return NULL;
}

/* A counter that has gone down was cleared meanwhile. */
static double
growth(const struct json *before, const struct json *after, const char *name)
{
    double old = member_number(before, name);
    double new = member_number(after, name);

    return new >= old ? new - old : new;
}

static void
put_fraction(struct json *json, const char *name, double part, double rest)
{
    json_object_put(json, name, part + rest > 0
                                ? json_real_create(part / (part + rest))
                                : json_null_create());
}

/* Finds the member of 'name' that has grown most, if by more than '*most'. */
static void
find_cause(const struct json *old, const struct json *new, const char *name,
           double *most, const char **cause)
{
    const struct shash_node *node;

    SHASH_FOR_EACH (node, members(member(new, name))) {
        double n = growth(member(old, name), member(new, name), node->name);

        /* Other members say what is behind these two. */
        if (n > *most && strcmp(node->name, "action") != 0
            && strcmp(node->name, "backoff") != 0) {
            *most = n;
            *cause = node->name;
        }
    }
}

/* Adds to 'json' the share of packets that stayed in the fast path to their
 * end, between two reports on a PMD, and the main cause for the rest. */
void
view_put_shares(struct json *json, const struct json *old,
                const struct json *new)
{
    static const char *const causes[] = {
        "miss_reasons", "backoff_reasons", "miss_actions", "handoff_actions",
        "resume_miss_reasons",
    };
    double hits = growth(old, new, "hits");
    double partial = MIN(growth(old, new, "partial_hits"), hits);
    const char *cause = NULL;
    double most = 0;

    put_fraction(json, "whole_rate", hits - partial,
                 partial + growth(old, new, "misses"));
    for (size_t i = 0; i < ARRAY_SIZE(causes); i++) {
        find_cause(old, new, causes[i], &most, &cause);
    }
    json_object_put(json, "cause", cause ? json_string_create(cause)
                                         : json_null_create());
}

static void
add_pmds(const struct interval *in, struct json *array)
{
    const struct json *new;

    FOR_EACH_ELEMENT (new, pmds_of(in->after, "stats")) {
        struct json *pmd = append_object(array);
        const struct json *old, *old_ecmp, *ecmp;

        old = find_like(pmds_of(in->before, "stats"), new, "core");
        old_ecmp = find_like(pmds_of(in->before, "ecmp"), new, "core");
        ecmp = find_like(pmds_of(in->after, "ecmp"), new, "core");

        copy_member(pmd, new, "core");
        copy_member(pmd, new, "numa");
        put_fraction(pmd, "load", growth(old, new, "busy_cycles"),
                     growth(old, new, "idle_cycles"));
        put_number(pmd, "packets_per_second",
                   growth(old, new, "packets") / in->seconds);
        put_number(pmd, "upcalls_per_second",
                   growth(old, new, "upcalls") / in->seconds);
        put_fraction(pmd, "hit_rate", growth(old_ecmp, ecmp, "hits"),
                     growth(old_ecmp, ecmp, "misses"));
        view_put_shares(pmd, old_ecmp, ecmp);
    }
}

static void
add_queues(const struct json *pmd, const char *direction, struct json *array)
{
    const struct json *budget = member(pmd, direction);
    const struct json *source;

    FOR_EACH_ELEMENT (source, member(budget, "queues")) {
        struct json *queue = append_object(array);

        json_object_put_string(queue, "direction", direction);
        copy_member(queue, pmd, "core");
        copy_member(queue, budget, "size");
        copy_member(queue, source, "port");
        copy_member(queue, source, "queue");
        copy_member(queue, source, "depth");
        copy_member(queue, source, "peak");
        copy_member(queue, source, "bursts");
        copy_member(queue, source, "enabled");
        copy_member(queue, source, "overloaded");
    }
}

static struct json *
find_path(const struct json *paths, const struct json *like)
{
    struct json *path;

    FOR_EACH_ELEMENT (path, paths) {
        if (same_member(path, like, "port")
            && same_member(path, like, "action")) {
            return path;
        }
    }
    return NULL;
}

/* A path's count is that of its megaflows, so it falls when one expires. */
static void
add_paths(const struct interval *in, struct json *array)
{
    const struct json *pmd, *new;
    struct json *path;
    double total = 0;

    FOR_EACH_ELEMENT (pmd, pmds_of(in->after, "ecmp")) {
        const struct json *old_pmd;

        old_pmd = find_like(pmds_of(in->before, "ecmp"), pmd, "core");
        FOR_EACH_ELEMENT (new, member(pmd, "paths")) {
            const struct json *old = find_path(member(old_pmd, "paths"), new);
            double rate = (member_number(new, "packets")
                           - member_number(old, "packets")) / in->seconds;

            path = find_path(array, new);
            if (!path) {
                path = append_object(array);
                copy_member(path, new, "action");
                copy_member(path, new, "port");
                copy_member(path, new, "pcie_domain");
            }
            rate = MAX(rate, 0);
            total += rate;
            put_number(path, "packets_per_second",
                       member_number(path, "packets_per_second") + rate);
        }
    }
    FOR_EACH_ELEMENT (path, array) {
        double rate = member_number(path, "packets_per_second");

        put_fraction(path, "share", rate, total - rate);
    }
}

/* Returns true if a PMD that polls 'port' cannot keep up at all. */
static bool
is_overloaded(const struct json *view, const char *port)
{
    const struct json *queue;

    FOR_EACH_ELEMENT (queue, member(view, "queues")) {
        const struct json *pmd = find_like(member(view, "pmds"), queue,
                                           "core");

        if (!strcmp(member_string(queue, "port"), port)
            && !strcmp(member_string(queue, "direction"), "rx")
            && (member_is(queue, "overloaded", JSON_TRUE)
                || member_number(pmd, "load") >= SATURATED)) {
            return true;
        }
    }
    return false;
}

/* Returns how much the member 'name' of 'port' has grown. */
static double
port_growth(const struct interval *in, const struct json *port,
            const char *name)
{
    const struct json *old = member(member(in->before, "stats"), "ports");
    const struct json *new = member(member(in->after, "stats"), "ports");

    return growth(find_like(old, port, "port"), find_like(new, port, "port"),
                  name);
}

static void
put_advice(const struct interval *in, const struct json *view,
           struct json *loss)
{
    static const struct cause overload = { .advice = "overload; add PMDs" };
    static const struct cause starved = { .advice = "mempool too small" };
    const char *place = member_string(loss, "place");
    const char *name = member_string(loss, "cause");
    const struct cause *cause = cause_find(place, name);

    if (!strcmp(place, "no_descriptor")
        && port_growth(in, loss, "failed_allocations") > 0) {
        cause = &starved;
    } else if (cause->backlog_cures && strcmp(place, "transmit") != 0
               && member_number(loss, "per_second") > 0
               && is_overloaded(view, member_string(loss, "port"))) {
        cause = &overload;
    }
    json_object_put(loss, "backlog_cures",
                    json_boolean_create(cause->backlog_cures));
    json_object_put_string(loss, "advice",
                           cause->advice ? cause->advice : name);
}

/* Returns true if 'sample' is of a packet that has met 'loss'. */
static bool
is_sample_of(const struct json *sample, const struct json *loss)
{
    const char *cause = member_string(sample, "cause");

    /* One sample stands for all the causes that start with "fragment". */
    return (*cause && same_member(sample, loss, "place")
            && !strncmp(member_string(loss, "cause"), cause, strlen(cause))
            && (!*member_string(loss, "port")
                || same_member(sample, loss, "port")));
}

/* Returns true if 'sample' is of the traffic that 'loss' has come out of. */
static bool
is_sample_beside(const struct json *sample, const struct json *loss)
{
    bool is_sent = !strcmp(member_string(loss, "place"), "transmit");

    return (!*member_string(sample, "cause") && *member_string(loss, "port")
            && same_member(sample, loss, "port")
            && !strcmp(member_string(sample, "place"),
                       is_sent ? "transmit" : "receive"));
}

static void
put_recent_flow(const struct interval *in, struct json *loss)
{
    const struct json *sample, *best = NULL;
    struct json *json;

    FOR_EACH_ELEMENT (sample, member(member(in->after, "stats"),
                                     "recent_flows")) {
        if (is_sample_of(sample, loss)
            || (!best && is_sample_beside(sample, loss)
                && member_number(loss, "per_second") > 0)) {
            best = sample;
        }
    }
    if (!best) {
        json_object_put(loss, "recent", json_null_create());
        return;
    }

    json = add_object(loss, "recent");
    copy_member(json, best, "flow");
    copy_member(json, best, "port");
    copy_member(json, best, "ms_ago");
    json_object_put(json, "lost",
                    json_boolean_create(is_sample_of(best, loss)));
}

static char *
loss_key(const struct json *loss)
{
    return xasprintf("%s %s %s", member_string(loss, "place"),
                     member_string(loss, "cause"),
                     member_string(loss, "port"));
}

static void
add_losses(const struct interval *in, struct json *view)
{
    struct shash earlier = SHASH_INITIALIZER(&earlier);
    struct json *array = add_array(view, "losses");
    const struct json *old, *new;

    FOR_EACH_ELEMENT (old, member(in->before, "losses")) {
        shash_add_nocopy(&earlier, loss_key(old), old);
    }
    for (size_t i = 0; i < N_LOSS_PLACES; i++) {
        FOR_EACH_ELEMENT (new, member(in->after, "losses")) {
            if (member_number(new, "packets") > 0
                && !strcmp(member_string(new, "place"), loss_places[i])) {
                struct json *loss = json_deep_clone(new);
                char *key = loss_key(new);

                old = shash_find_data(&earlier, key);
                put_number(loss, "per_second",
                           growth(old, new, "packets") / in->seconds);
                put_advice(in, view, loss);
                put_recent_flow(in, loss);
                json_array_add(array, loss);
                free(key);
            }
        }
    }
    shash_destroy(&earlier);
}

/* Lists the ports that may have missed frames, and cannot tell. */
static void
add_uncounted(const struct interval *in, struct json *array)
{
    const struct json *port;

    FOR_EACH_ELEMENT (port, member(member(in->after, "stats"), "ports")) {
        if (member_is(port, "counts_missed", JSON_FALSE)
            && member_number(port, "full_rings") > 0) {
            struct json *json = append_object(array);

            copy_member(json, port, "port");
            copy_member(json, port, "full_rings");
            put_number(json, "per_second",
                       port_growth(in, port, "full_rings") / in->seconds);
        }
    }
}

/* Returns null if the samples are from different runs of the daemon. */
struct json *
view_create(const struct json *before, const struct json *after)
{
    const struct json *old = member(before, "stats");
    const struct json *new = member(after, "stats");
    struct interval in = { before, after, 0 };
    struct json *view, *queues;
    const struct json *pmd;

    if (!same_member(old, new, "instance")) {
        return NULL;
    }
    in.seconds = MAX(growth(old, new, "uptime_ms"), 1) / 1000;

    view = json_object_create();
    put_number(view, "seconds", in.seconds);
    copy_member(view, new, "uptime_ms");
    copy_member(view, new, "connections");
    json_object_put_string(view, "fastpath",
                           member_string(member(after, "ecmp"), "mode"));
    add_pmds(&in, add_array(view, "pmds"));
    queues = add_array(view, "queues");
    FOR_EACH_ELEMENT (pmd, pmds_of(after, "backlog")) {
        add_queues(pmd, "rx", queues);
        add_queues(pmd, "tx", queues);
    }
    add_paths(&in, add_array(view, "paths"));
    copy_member(view, member(after, "ecmp"), "next_hops");
    copy_member(view, member(member(after, "state"), "sync"), "peers");
    add_losses(&in, view);
    add_uncounted(&in, add_array(view, "uncounted"));
    return view;
}
