/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* ecmp-fastpath=verify, which also gives a traced packet's steps.
 *
 * Runs a copy of a packet through the stock parser, classifier and action
 * executor.  Only the actions that need the datapath are replaced, so that the
 * copy is neither sent nor counted.  A ct action cannot run twice, so the copy
 * is checked against the connection that the fast path found, and translated
 * by that.  The copy stops short of a tail, and is compared in all that the
 * tail would be given. */

#include <config.h>
#include "fastpath/verify.h"

#include "conntrack/execute.h"
#include "coverage.h"
#include "fastpath/batch/copy.h"
#include "fastpath/compile/tail.h"
#include "netlink.h"
#include "megaflows/sharing.h"
#include "odp-execute.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/vlog.h"
#include "ovs/batch.h"
#include "trace/hooks.h"

VLOG_DEFINE_THIS_MODULE(dpif_netdev_ecmp);

COVERAGE_DEFINE(ecmp_verify_difference);

/* A megaflow or a bucket that a packet went through, and what it was credited
 * with. */
struct fastpath_pass {
    const struct flow_stats *stats;
    uint32_t size;
    uint16_t tcp_flags;
};

/* A copy of it that was not left to chance. */
struct fastpath_outcome_copy {
    struct dp_packet *packet;
    const struct fastpath_tail *tail;
};

/* What the fast path did with a packet. */
struct fastpath_outcome {
    const struct dp_packet *packet;     /* As it is about to be sent. */
    struct fastpath_exit_spec exit;
    const struct fastpath_tail *tail;   /* If nonnull, replaces 'exit'. */
    bool is_tunnel;                     /* If so, 'tail' needs no metadata. */
    struct fastpath_pass passes[FASTPATH_MAX_PASSES];
    int n_passes;
    const struct conn_thread *tracker;
    const uint32_t *entries;            /* For each ct action. */
    const union conn_fields *ct_results;
    int n_cts;
    const struct fastpath_outcome_copy *copies;
    size_t n_copies;
};

struct shadow {
    struct dp_netdev_pmd_thread *pmd;
    const struct fastpath_outcome *expected;
    const struct dp_netdev_flow *flow;  /* The latest megaflow. */
    int start;                  /* Recirculations before the first pass. */
    int n_passes;
    int n_cts;
    int n_exits;
    size_t n_copies;
    const char *difference;     /* The first one found, if any. */
};

static void shadow_pass(struct shadow *, struct dp_packet *);

static void
require(struct shadow *s, bool condition, const char *difference)
{
    if (!condition && !s->difference) {
        s->difference = difference;
    }
}

static void
compare_contents(struct shadow *s, const struct dp_packet *stock,
                 const struct dp_packet *fast)
{
    struct dp_packet *a = dp_packet_clone(stock), *b = dp_packet_clone(fast);

    spillway_packet_complete(a);
    spillway_packet_complete(b);
    require(s, dp_packet_equal(a, b) && !stock->cutlen, "contents");
    dp_packet_delete(a);
    dp_packet_delete(b);
}

static bool
same_conntrack(const struct pkt_metadata *a, const struct pkt_metadata *b)
{
    size_t size = (a->ct_orig_tuple_ipv6
                   ? OFFSETOFEND(struct ovs_key_ct_tuple_ipv6, ipv6_proto)
                   : OFFSETOFEND(struct ovs_key_ct_tuple_ipv4, ipv4_proto));

    return (a->ct_state == b->ct_state && a->conn == b->conn
            && (!a->conn || a->reply == b->reply)
            && (!a->ct_state
                || (a->ct_zone == b->ct_zone && a->ct_mark == b->ct_mark
                    && ovs_u128_equals(a->ct_label, b->ct_label)
                    && a->ct_orig_tuple_ipv6 == b->ct_orig_tuple_ipv6
                    && !memcmp(&a->ct_orig_tuple, &b->ct_orig_tuple, size))));
}

static bool
same_metadata(const struct pkt_metadata *a, const struct pkt_metadata *b)
{
    return (a->recirc_id == b->recirc_id && a->dp_hash == b->dp_hash
            && a->skb_priority == b->skb_priority && a->pkt_mark == b->pkt_mark
            && same_conntrack(a, b) && a->orig_in_port == b->orig_in_port
            && a->in_port.odp_port == b->in_port.odp_port
            && fastpath_metadata_flags(a) == fastpath_metadata_flags(b));
}

static void
shadow_tail(struct shadow *s, struct dp_packet *packet)
{
    const struct dp_packet *sent = s->expected->packet;

    s->n_exits++;
    require(s, s->expected->tail->context.depth == s->start + s->n_passes - 1,
            "depth");
    require(s, s->expected->is_tunnel || same_metadata(&packet->md, &sent->md),
            "metadata");

    /* A pop discards all of these. */
    if (!s->expected->is_tunnel
        || s->expected->exit.type != OVS_ACTION_ATTR_TUNNEL_POP) {
        require(s, packet->l2_5_ofs == sent->l2_5_ofs
                   && packet->l3_ofs == sent->l3_ofs
                   && packet->l4_ofs == sent->l4_ofs
                   && packet->l2_pad_size == sent->l2_pad_size, "offsets");
        require(s, spillway_packet_same_offloads(packet, sent), "flags");
        require(s, dp_packet_rss_valid(sent)
                   && (dp_packet_get_rss_hash(packet)
                       == dp_packet_get_rss_hash(sent)), "RSS hash");
    }
    compare_contents(s, packet, sent);
}

static void
shadow_exit(struct shadow *s, struct dp_packet *packet, const struct nlattr *a)
{
    const struct dp_packet *sent = s->expected->packet;
    int type = nl_attr_type(a);

    s->n_exits++;
    require(s, !s->expected->tail && type == s->expected->exit.type
               && nl_attr_get_u32(a) == s->expected->exit.arg, "exit");
    compare_contents(s, packet, sent);
    require(s, packet->md.skb_priority == sent->md.skb_priority, "priority");
    if (type == OVS_ACTION_ATTR_LB_OUTPUT || dp_packet_rss_valid(sent)) {
        require(s, dp_packet_get_rss_hash(packet)
                   == dp_packet_get_rss_hash(sent), "RSS hash");
    }
}

/* 'a' would run on a copy of 'packet'. */
static void
shadow_copy(struct shadow *s, const struct dp_packet *packet,
            const struct nlattr *a)
{
    const struct fastpath_outcome_copy *copy;

    require(s, s->n_copies < s->expected->n_copies, "number of copies");
    if (!s->difference) {
        copy = &s->expected->copies[s->n_copies++];
        require(s, copy->tail->size == NLA_ALIGN(a->nla_len)
                   && !memcmp(a, copy->tail->actions, a->nla_len), "copy");
        compare_contents(s, packet, copy->packet);
    }
}

static void
shadow_execute_cb(void *s_, struct dp_packet_batch *batch,
                  const struct nlattr *a, bool should_steal)
{
    struct dp_packet *packet = batch->packets[0];
    int type = nl_attr_type(a);
    struct shadow *s = s_;

    if (type == OVS_ACTION_ATTR_RECIRC) {
        packet->md.recirc_id = nl_attr_get_u32(a);
        if (s->expected->tail && s->n_passes == s->expected->n_passes) {
            /* The packet has escaped from the next pass. */
            require(s, s->expected->tail->size == NLA_ALIGN(a->nla_len)
                       && !memcmp(a, s->expected->tail->actions, a->nla_len),
                    "tail");
            shadow_tail(s, packet);
        } else {
            shadow_pass(s, packet);
        }
    } else {
        shadow_exit(s, packet, a);
    }
    dp_packet_delete_batch(batch, should_steal);
}

static void
shadow_ct(struct shadow *s, struct dp_packet *packet, const struct nlattr *a)
{
    const struct fastpath_outcome *expected = s->expected;
    struct conn_action action = { .zone = 0 };
    int i = s->n_cts++;

    require(s, i < expected->n_cts, "number of ct actions");
    require(s, s->difference
               || (conn_action_parse(a, &action)
                   && conn_replay(expected->tracker, packet,
                                  s->flow->flow.dl_type, &action,
                                  expected->entries[i],
                                  &expected->ct_results[i])), "connection");
}

/* If the last action, 'a', only stands for a list of others that 'packet' is
 * to take, returns that list. */
static const struct nlattr *
unwrap(const struct nlattr *a, const struct dp_packet *packet)
{
    if (nl_attr_type(a) == OVS_ACTION_ATTR_CHECK_PKT_LEN) {
        uint16_t max = nl_attr_get_u16(
            nl_attr_find_nested(a, OVS_CHECK_PKT_LEN_ATTR_PKT_LEN));

        return nl_attr_find_nested(
            a, (dp_packet_size(packet) - dp_packet_l2_pad_size(packet) > max
                ? OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_GREATER
                : OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_LESS_EQUAL));
    }
    return nl_attr_type(a) == OVS_ACTION_ATTR_CLONE ? a : NULL;
}

/* Returns the next pass that the fast path took 'packet' through, or null. */
static const struct fastpath_pass *
next_pass(struct shadow *s, const struct dp_packet *packet)
{
    const struct fastpath_pass *pass;

    require(s, s->n_passes < s->expected->n_passes, "number of passes");
    if (s->difference) {
        return NULL;
    }
    pass = &s->expected->passes[s->n_passes++];
    require(s, dp_packet_size(packet) == pass->size, "byte count");
    return pass;
}

/* Returns the list of actions that the select action 'a' has for 'packet'. */
static const struct nlattr *
shadow_select(struct shadow *s, const struct dp_packet *packet,
              const struct nlattr *a)
{
    struct select_action *select = select_action_find(a);
    const struct select_buckets *buckets = select->buckets;
    size_t i = select_buckets_pick(buckets, nexthop_group_find(buckets->nhg),
                                   packet->md.dp_hash);
    const struct fastpath_pass *pass = next_pass(s, packet);

    require(s, pass && pass->stats == select_action_stats(select, s->pmd) + i,
            "bucket");
    trace_bucket(i, buckets->n_buckets);
    return buckets->lists[i];
}

/* Runs the 'left' bytes of actions at 'a', but for any tail that ends them. */
static void
shadow_actions(struct shadow *s, struct dp_packet *packet,
               const struct nlattr *a, size_t left)
{
    const struct fastpath_tail *tail = s->expected->tail;

    while (left && !s->difference) {
        size_t size = NLA_ALIGN(a->nla_len);
        int type = nl_attr_type(a);
        const struct nlattr *inner = left == size ? unwrap(a, packet) : NULL;
        struct dp_packet_batch batch;

        if (tail && s->n_passes == s->expected->n_passes && left == tail->size
            && (type != OVS_ACTION_ATTR_RECIRC || left != size)
            && !memcmp(a, tail->actions, left)) {
            shadow_tail(s, packet);
            return;
        } else if (inner || type == SPILLWAY_ACTION_SELECT) {
            inner = inner ? inner : shadow_select(s, packet, a);
            left = nl_attr_get_size(inner);
            a = nl_attr_get(inner);
            continue;
        } else if (type == OVS_ACTION_ATTR_CT) {
            shadow_ct(s, packet, a);
        } else if (type == OVS_ACTION_ATTR_METER) {
            /* The fast path has charged it. */
        } else if (left > size && fastpath_action_is_copy(a)) {
            if (type != OVS_ACTION_ATTR_SAMPLE) {
                shadow_copy(s, packet, a);
            }
        } else if (type == OVS_ACTION_ATTR_DROP) {
            /* The executor would count the drop a second time. */
            shadow_exit(s, packet, a);
        } else {
            dp_packet_batch_init_packet(&batch, packet);
            odp_execute_actions(s, &batch, false, a, size, shadow_execute_cb);
            spillway_batch_destroy(&batch);
        }
        left -= size;
        a = nl_attr_next(a);
    }
}

static void
shadow_pass(struct shadow *s, struct dp_packet *packet)
{
    odp_port_t in_port = packet->md.in_port.odp_port;
    const struct dp_netdev_actions *actions;
    const struct fastpath_pass *pass = next_pass(s, packet);
    struct megaflow_use *use = pass ? megaflow_use_cast(pass->stats) : NULL;
    struct netdev_flow_key key;

    s->flow = use ? use->flow : NULL;
    if (!s->flow) {
        require(s, false, "megaflow");
        return;
    }

    miniflow_extract(packet, &key.mf);
    dpif_netdev_packet_get_rss_hash_orig_pkt(packet, &key.mf);

    require(s, !s->flow->dead, "dead megaflow");

    /* Megaflows can overlap until they are revalidated.  Stock then uses
     * whichever one its caches hold, so any megaflow that matches is right. */
    require(s, dp_netdev_pmd_lookup(s->pmd, in_port, &key) == s->flow
               || (s->flow->flow.in_port.odp_port == in_port
                   && dpcls_rule_matches_key(&s->flow->cr, &key)),
            "megaflow");
    require(s, miniflow_get_tcp_flags(&key.mf) == pass->tcp_flags,
            "TCP flags");
    if (s->difference) {
        return;
    }

    trace_megaflow(s->flow, "fast path");
    actions = spillway_megaflow_actions(s->flow);
    shadow_actions(s, packet, actions->actions, actions->size);
}

static void
log_difference(const struct shadow *s, const struct dp_packet *original)
{
    static struct vlog_rate_limit rl = VLOG_RATE_LIMIT_INIT(1, 5);
    struct ds ds = DS_EMPTY_INITIALIZER;

    if (!VLOG_DROP_WARN(&rl)) {
        ds_put_hex_dump(&ds, dp_packet_data(original),
                        MIN(dp_packet_size(original), 96), 0, false);
        VLOG_WARN("fast path differs from stock path in %s, at pass %d, for "
                  "this packet from datapath port %"PRIu32":\n%s",
                  s->difference, s->n_passes,
                  odp_to_u32(original->md.in_port.odp_port), ds_cstr(&ds));
        ds_destroy(&ds);
    }
}

/* Counts a difference unless the stock path does with 'original', which has
 * entered in 'context', just what 'outcome' says that the fast path did. */
static void
compare_with_stock(struct fastpath *fp, struct dp_packet *original,
                   const struct fastpath_context *context,
                   const struct fastpath_outcome *outcome)
{
    struct shadow s = {
        .pmd = fp->pmd,
        .expected = outcome,
        .start = context->start,
    };
    struct dp_packet *copy;

    if (!context->start) {
        pkt_metadata_init(&original->md, context->in_port);
    }

    copy = dp_packet_clone(original);
    shadow_pass(&s, copy);
    dp_packet_delete(copy);

    require(&s, s.n_passes == outcome->n_passes, "number of passes");
    require(&s, s.n_cts == outcome->n_cts, "number of ct actions");
    require(&s, s.n_copies == outcome->n_copies, "number of copies");
    require(&s, s.n_exits == (outcome->exit.type != OVS_ACTION_ATTR_UNSPEC)
                || outcome->exit.type == OVS_ACTION_ATTR_DROP, "exit");

    if (s.difference) {
        bool raced;

        /* If a megaflow or a link changed during this batch, the two paths may
         * have seen different tables, and each may be right. */
        atomic_thread_fence(memory_order_acquire);
        ovs_mutex_lock(&fp->pmd->flow_mutex);
        raced = megaflows_are_changing();
        atomic_thread_fence(memory_order_acquire);
        raced = raced || fastpath_cache_is_stale(fp->cache);
        ovs_mutex_unlock(&fp->pmd->flow_mutex);
        if (raced) {
            return;
        }
        COVERAGE_INC(ecmp_verify_difference);
        spillway_counter_add(&fp->stats.differences, 1);
        log_difference(&s, original);
    }
    spillway_counter_add(&fp->stats.verified, fp->mode == FASTPATH_VERIFY);
}

static void
describe_walk(const struct pipeline *p, const struct packet_ctx *ctx,
              struct fastpath_outcome *outcome)
{
    const struct fastpath_exit_id *id = &ctx->action->exit->id;
    size_t n;
    const uintptr_t *credits = ctx_credits(p, ctx, &n);

    outcome->exit = ctx->action->exit_spec;
    outcome->tail = id->tail ? id->tail : id->tunnel;
    outcome->is_tunnel = id->tunnel != NULL;
    outcome->n_passes = n;
    for (size_t i = 0; i < n; i++) {
        outcome->passes[i] = (struct fastpath_pass) {
            .stats = credit_stats(credits[i]),
            .size = (ctx->frame.untagged_size
                     + credit_tag_size(credits[i])),
            .tcp_flags = TCP_FLAGS(ctx->key.f.tcp_flags),
        };
    }
}

/* Has 'finish' finish the 'one' packet, and compares the result with what the
 * stock path makes of a copy. */
void
fastpath_verify(struct pipeline *p, struct packet_list *one,
                void (*finish)(struct pipeline *, struct packet_list *))
{
    struct packet_ctx *ctx = one->at[0];
    struct dp_packet *original = dp_packet_clone(ctx->packet);
    struct fastpath_outcome_copy copies[MAX_SIDE_ACTIONS];
    struct fastpath_outcome outcome = {
        .packet = ctx->packet,
        .copies = copies,
        .tracker = p->tracker,
        .entries = p->stateful ? ctx->tracking->walk.entries : NULL,
        .ct_results = ctx_ct_results(p, ctx),
        .n_cts = p->stateful ? ctx->tracking->total.n_cts : 0,
    };

    if (!(p->had_rss & ctx_bit(p, ctx))) {
        spillway_packet_forget_rss(original);
    }
    for (size_t i = 0; i < p->n_copies; i++) {
        const struct side_copy *side = &p->fp->sides->copies[i];

        if (side->ctx == ctx
            && side->spec->type != OVS_ACTION_ATTR_SAMPLE) {
            copies[outcome.n_copies++] = (struct fastpath_outcome_copy) {
                fastpath_copy_make(side), side->spec->tail };
        }
    }

    finish(p, one);
    describe_walk(p, ctx, &outcome);
    compare_with_stock(p->fp, original, &p->entry->context, &outcome);

    dp_packet_delete(original);
    for (size_t i = 0; i < outcome.n_copies; i++) {
        dp_packet_delete(copies[i].packet);
    }
}
