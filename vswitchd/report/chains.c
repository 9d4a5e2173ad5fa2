/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Turns a PMD's graph of compiled megaflows into chains and their paths.
 *
 * A chain is a megaflow of the first pass.  Its paths are the megaflows that
 * it can end in, or their buckets, merged where they do the same.  A chain
 * goes on through conntrack, but a packet that leaves a tunnel starts
 * another. */

#include <config.h>
#include "vswitchd/report/report.h"

#include <rte_ethdev.h>

#include "fastpath/compile/cache.h"
#include "fastpath/batch/state.h"
#include "openvswitch/match.h"
#include "ovs/datapath.h"

/* Nodes copied under one hold of 'flow_mutex', which upcalls wait for. */
#define COPY_BATCH 128

/* Where packets end up.  Equal ends have equal bytes. */
struct end {
    struct fastpath_exit_spec exit;
    struct eth_addr next_hop;   /* Zero unless the last pass sets it. */
    uint8_t verdict;
    uint8_t blocker;
};

struct copy {
    struct fastpath_context context;
    struct fastpath_context next; /* For FASTPATH_VERDICT_RECIRC. */
    struct end end;
    uint64_t n_packets, n_bytes;
    struct fastpath_key *match; /* Value and mask, in the first pass only. */
    size_t last_walk;           /* Marks the first copy of a visited stage. */
};

struct paths {
    struct path {
        struct end end;
        uint64_t n_packets, n_bytes;
    } *paths;
    size_t n, allocated;
};

struct snapshot {
    struct dp_netdev_pmd_thread *pmd;
    size_t n_megaflows, n_chains;
    struct paths all;           /* Of all chains together. */

    bool has_copies;            /* Totals alone are much quicker to take. */
    struct copy *copies;        /* Sorted by context. */
    size_t n, allocated;
    size_t n_walks;
};

/* Returns as much of 'context' as is known on both sides of a tail. */
static struct fastpath_context
place_of(const struct fastpath_context *context)
{
    return (struct fastpath_context) {
        .in_port = context->in_port,
        .recirc_id = context->recirc_id,
        .ipv6 = context->ipv6,
    };
}

static void
paths_add(struct paths *paths, const struct end *end, const struct copy *copy)
{
    struct path *path = paths->paths;
    size_t i = 0;

    while (i < paths->n && memcmp(&path[i].end, end, sizeof *end) != 0) {
        i++;
    }
    if (i == paths->n) {
        if (paths->n == paths->allocated) {
            path = x2nrealloc(path, &paths->allocated, sizeof *path);
            paths->paths = path;
        }
        path[paths->n++] = (struct path) { .end = *end };
    }
    path[i].n_packets += copy->n_packets;
    path[i].n_bytes += copy->n_bytes;
}

/* Fills in where 'copy' leads, which has 'action' and 'next'.  Returns its
 * last action, and updates '*next' for that. */
static const struct fastpath_action *
follow_action(struct copy *copy, const struct fastpath_action *action,
              union fastpath_next *next)
{
    for (;; action = action->then) {
        if (eth_addr_is_zero(action->keep.dl_dst)) {
            copy->end.next_hop = action->set.dl_dst;
        }
        if (!action->then) {
            break;
        }
        *next = action->next;
    }
    copy->end.exit = action->exit_spec;
    copy->end.verdict = action->verdict;
    copy->end.blocker = action->blocker;
    if (action->verdict == FASTPATH_VERDICT_RECIRC) {
        copy->next = place_of(&next->stage->context);
    } else if (action->exit_spec.type == OVS_ACTION_ATTR_RECIRC) {
        copy->next.recirc_id = action->exit_spec.arg;
        copy->end.verdict = FASTPATH_VERDICT_RECIRC;
    }
    return action;
}

static void
add_copy(struct snapshot *s, struct copy *copy, struct dpif_flow_stats total)
{
    struct end end = copy->end;

    copy->n_packets = total.n_packets;
    copy->n_bytes = total.n_bytes;
    if (end.verdict != FASTPATH_VERDICT_RECIRC
        && end.exit.type != OVS_ACTION_ATTR_TUNNEL_POP
        && end.exit.type != OVS_ACTION_ATTR_TUNNEL_PUSH) {
        end.next_hop = eth_addr_zero;
        paths_add(&s->all, &end, copy);
    }
    if (s->has_copies) {
        if (s->n == s->allocated) {
            s->copies = x2nrealloc(s->copies, &s->allocated,
                                   sizeof *s->copies);
        }
        s->copies[s->n++] = *copy;
    }
}

/* Adds the ways of 'select', as if 'from' recirculated to them. */
static void
add_buckets(struct snapshot *s, struct copy *from,
            const struct fastpath_select *select,
            const struct flow_stats *stats)
{
    /* No real place has a mark. */
    from->next.pkt_mark = stats->id + 1;
    from->end.verdict = FASTPATH_VERDICT_RECIRC;

    for (size_t i = 0; i < select->n_buckets; i++) {
        union fastpath_next next = { select->buckets[i].next };
        struct copy copy = { .context = from->next, .next = from->context };
        struct dpif_flow_stats total = { .n_packets = 0 };

        follow_action(&copy, select->buckets[i].action, &next);
        flow_stats_read(&stats[i], &total);
        add_copy(s, &copy, total);
    }
}

static void
add_node(struct snapshot *s, const struct fastpath_cache *cache,
         uint32_t index)
{
    const struct fastpath_node_rest *rest = &cache->rests[index];
    const struct fastpath_node *node = &cache->nodes[index];
    struct copy copy = { .context = place_of(&rest->stage->context) };
    union fastpath_next next = node->next;
    const struct fastpath_action *last;

    copy.next = copy.context;
    last = follow_action(&copy, node->action, &next);
    if (last->select) {
        add_buckets(s, &copy, last->select, next.stats);
    }
    if (!copy.context.recirc_id && s->has_copies) {
        copy.match = xmalloc(2 * sizeof *copy.match);
        copy.match[0] = (struct fastpath_key) { node->value, rest->value };
        copy.match[1] = *node->mask;
    }

    /* The totals are spared the megaflow, which is slow to fetch. */
    if (s->has_copies || copy.end.verdict != FASTPATH_VERDICT_RECIRC) {
        add_copy(s, &copy, megaflow_pmd_stats(
                     megaflow_use_cast(node->stats)->flow, s->pmd));
    }
    s->n_megaflows++;
    s->n_chains += !copy.context.recirc_id;
}

/* 'context' is the first member of a copy, so this also takes a context. */
static int
compare_contexts(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct fastpath_context));
}

/* Fills in 's'.  Returns the memory that the cache uses. */
static size_t
take_snapshot(struct fastpath *fp, struct snapshot *s)
{
    size_t n_bytes = 0;
    uint32_t index = 0;
    bool done = false;

    while (!done) {
        const struct fastpath_cache *cache;

        ovs_mutex_lock(&fp->pmd->flow_mutex);
        cache = fp->cache;
        for (int i = 0; cache && i < COPY_BATCH && index < cache->end; i++) {
            const struct fastpath_node_rest *rest = &cache->rests[index];

            /* Of a megaflow's nodes, one is enough. */
            if (rest->stage && !rest->retired
                && rest->link == FASTPATH_NO_NODE) {
                add_node(s, cache, index);
            }
            index++;
        }
        done = !cache || index >= cache->end;
        n_bytes = cache ? fastpath_cache_size(cache) : 0;
        ovs_mutex_unlock(&fp->pmd->flow_mutex);
    }

    if (s->n) {
        qsort(s->copies, s->n, sizeof *s->copies, compare_contexts);
    }
    return n_bytes;
}

/* Adds the ends that 'copy' leads to, but none twice in one walk. */
static void
walk(struct snapshot *s, const struct copy *copy, int pass,
     struct paths *paths)
{
    struct copy *next;

    if (copy->end.verdict != FASTPATH_VERDICT_RECIRC) {
        paths_add(paths, &copy->end, copy);
        return;
    }

    next = bsearch(&copy->next, s->copies, s->n, sizeof *next,
                   compare_contexts);
    while (next && next > s->copies && !compare_contexts(next - 1, next)) {
        next--;
    }
    if (next && next->last_walk != s->n_walks && pass < FASTPATH_MAX_PASSES) {
        next->last_walk = s->n_walks;
        for (; next < s->copies + s->n && !compare_contexts(next, &copy->next);
             next++) {
            walk(s, next, pass + 1, paths);
        }
    }
}

static struct json *
string_or_null(char *string)
{
    return string ? json_string_create_nocopy(string) : json_null_create();
}

static void
put_port(const struct snapshot *s, odp_port_t port_no, struct json *json)
{
    struct netdev *netdev = dp_netdev_pmd_ref_netdev(s->pmd, port_no);
    char device[RTE_ETH_NAME_MAX_LEN] = "";
    struct netdev_dpdk_info info;

    if (netdev) {
        json_object_put_string(json, "port", netdev_get_name(netdev));
        if (netdev_dpdk_get_info(netdev, &info) && info.devargs) {
            rte_eth_dev_get_name_by_port(info.port_id, device);
        }
        netdev_close(netdev);
    } else {
        json_object_put_format(json, "port", "#%"PRIu32, odp_to_u32(port_no));
    }
    json_object_put(json, "pcie_domain",
                    string_or_null(report_pci_domain(device)));
}

static struct json *
end_report(const struct snapshot *s, const struct end *end)
{
    struct json *json = json_object_create();

    json_object_put(json, "port", json_null_create());
    json_object_put(json, "pcie_domain", json_null_create());
    json_object_put(json, "next_hop", string_or_null(
        eth_addr_is_zero(end->next_hop)
        ? NULL : xasprintf(ETH_ADDR_FMT, ETH_ADDR_ARGS(end->next_hop))));

    if (end->verdict == FASTPATH_VERDICT_PUNT) {
        json_object_put_format(json, "action", "stock path (%s)",
                               fastpath_blocker_name(end->blocker));
    } else if (end->exit.type == OVS_ACTION_ATTR_OUTPUT) {
        json_object_put_string(json, "action", "output");
        put_port(s, u32_to_odp(end->exit.arg), json);
    } else if (end->exit.type == OVS_ACTION_ATTR_LB_OUTPUT) {
        json_object_put_format(json, "action", "lb_output(%"PRIu32")",
                               end->exit.arg);
    } else if (end->exit.type == OVS_ACTION_ATTR_DROP
               || end->exit.type == OVS_ACTION_ATTR_UNSPEC) {
        json_object_put_string(json, "action", "drop");
    } else {
        json_object_put_string(json, "action",
                               fastpath_blocker_name(end->exit.type));
    }
    return json;
}

static int
compare_paths(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct end));
}

/* Consumes 'paths'. */
static struct json *
paths_report(const struct snapshot *s, struct paths *paths)
{
    struct json *array = json_array_create_empty();
    uint64_t n_packets = 0, n_bytes = 0;

    for (size_t i = 0; i < paths->n; i++) {
        n_packets += paths->paths[i].n_packets;
        n_bytes += paths->paths[i].n_bytes;
    }
    if (paths->n) {
        qsort(paths->paths, paths->n, sizeof *paths->paths, compare_paths);
    }
    for (size_t i = 0; i < paths->n; i++) {
        const struct path *path = &paths->paths[i];
        struct json *json = end_report(s, &path->end);

        put_integer(json, "packets", path->n_packets);
        put_integer(json, "bytes", path->n_bytes);
        json_object_put(json, "packet_share", json_real_create(
                            (double) path->n_packets / MAX(n_packets, 1)));
        json_object_put(json, "byte_share", json_real_create(
                            (double) path->n_bytes / MAX(n_bytes, 1)));
        json_array_add(array, json);
    }
    free(paths->paths);
    return array;
}

static char *
match_string(const struct copy *copy)
{
    struct match match;

    memset(&match, 0, sizeof match);
    fastpath_key_to_flow(&copy->match[0], copy->context.ipv6, &match.flow);
    fastpath_key_to_flow(&copy->match[1], copy->context.ipv6, &match.wc.masks);
    match.flow.packet_type = match.wc.masks.packet_type = 0;
    match.wc.masks.dl_type = OVS_BE16_MAX;
    return match_to_string(&match, NULL, OFP_DEFAULT_PRIORITY);
}

static struct json *
chain_report(struct snapshot *s, const struct copy *copy)
{
    struct json *json = json_object_create();
    struct paths paths = { .n = 0 };

    put_port(s, copy->context.in_port, json);
    json_object_put(json, "match",
                    json_string_create_nocopy(match_string(copy)));
    put_integer(json, "packets", copy->n_packets);
    put_integer(json, "bytes", copy->n_bytes);

    s->n_walks++;
    walk(s, copy, 1, &paths);
    json_object_put(json, "paths", paths_report(s, &paths));
    return json;
}

static int
compare_busiest(const void *a_, const void *b_)
{
    const struct copy *a = *(const struct copy *const *) a_;
    const struct copy *b = *(const struct copy *const *) b_;

    return (a->n_packets < b->n_packets) - (a->n_packets > b->n_packets);
}

/* Adds to 'pmd' the 'max_chains' busiest chains of 'fp', and totals. */
void
fastpath_report_chains(struct fastpath *fp, size_t max_chains,
                       struct json *pmd)
{
    struct snapshot s = { .pmd = fp->pmd, .has_copies = max_chains > 0 };
    const struct copy **roots;
    struct json *chains;
    size_t n_roots = 0;

    put_integer(pmd, "memory_bytes", take_snapshot(fp, &s));
    put_integer(pmd, "n_megaflows", s.n_megaflows);
    put_integer(pmd, "n_chains", s.n_chains);
    json_object_put(pmd, "paths", paths_report(&s, &s.all));

    roots = xcalloc(s.n, sizeof(const struct copy *));
    for (size_t i = 0; i < s.n; i++) {
        if (s.copies[i].match) {
            roots[n_roots++] = &s.copies[i];
        }
    }
    qsort(roots, n_roots, sizeof(const struct copy *), compare_busiest);
    chains = add_array(pmd, "chains");
    for (size_t i = 0; i < MIN(n_roots, max_chains); i++) {
        json_array_add(chains, chain_report(&s, roots[i]));
    }

    for (size_t i = 0; i < s.n; i++) {
        free(s.copies[i].match);
    }
    free(s.copies);
    free(roots);
}
