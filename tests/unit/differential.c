/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "differential.h"

#include <stdio.h>

#include "actions.h"
#include "backlog/lane.h"
#include "check.h"
#include "csum.h"
#include "fastpath/compile/action.h"
#include "fastpath/compile/dp-hash.h"
#include "flow.h"
#include "netlink.h"
#include "odp-execute.h"
#include "odp-util.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/datapath.h"
#include "ovs/offload.h"
#include "test-packet.h"

/* A frame as a port receives it. */
struct input {
    const void *frame;
    size_t size;
    size_t headroom;
    bool has_rss;
    uint32_t rss;
    bool good_ip, good_l4;      /* What the NIC says of the checksums. */
};

/* What the stock executor did with a packet. */
struct result {
    struct dp_packet *packet;   /* Null if dropped. */
    uint32_t type;              /* The action that took 'packet'. */
    uint32_t arg;
};

/* The case in progress, for describe(). */
static struct input input;
static struct ofpbuf passes[FASTPATH_MAX_PASSES];
static size_t n_passes;

static void
describe(void)
{
    struct ds ds = DS_EMPTY_INITIALIZER;

    ds_put_hex_dump(&ds, input.frame, input.size, 0, false);
    for (size_t i = 0; i < n_passes; i++) {
        ds_put_format(&ds, "pass %"PRIuSIZE": ", i + 1);
        format_odp_actions(&ds, passes[i].data, passes[i].size, NULL);
        ds_put_char(&ds, '\n');
    }
    fputs(ds_cstr(&ds), stderr);
    ds_destroy(&ds);
}

/* Returns the input in a buffer that ends where the frame does. */
static struct dp_packet *
receive(void)
{
    struct dp_packet *packet = test_packet_new(input.headroom + input.size);

    dp_packet_reserve(packet, input.headroom);
    dp_packet_put(packet, input.frame, input.size);
    if (input.has_rss) {
        dp_packet_set_rss_hash(packet, input.rss);
    }
    spillway_packet_vouch(packet, input.good_ip, input.good_l4);
    return packet;
}

/* Also does what dpif-netdev does to a packet before it runs any action. */
static struct dp_packet *
stock_receive(void)
{
    struct dp_packet *packet = receive();
    struct netdev_flow_key key;

    miniflow_extract(packet, &key.mf);
    dpif_netdev_packet_get_rss_hash_orig_pkt(packet, &key.mf);
    return packet;
}

static void
stock_execute_cb(void *result_, struct dp_packet_batch *batch,
                 const struct nlattr *a, bool should_steal)
{
    struct result *result = result_;

    /* A compiled list hands the packet on once, as its last action. */
    CHECK(should_steal && !result->packet);
    result->packet = batch->packets[0];
    result->type = nl_attr_type(a);
    result->arg = nl_attr_get_u32(a);
}

/* Takes ownership of 'packet'. */
static struct result
stock_execute(struct dp_packet *packet, const struct ofpbuf *actions)
{
    struct result result = { .packet = NULL };
    struct dp_packet_batch batch;

    spillway_actions_init();
    dp_packet_batch_init_packet(&batch, packet);
    odp_execute_actions(&result, &batch, true, actions->data, actions->size,
                        stock_execute_cb);
    return result;
}

/* Checks that 'key' is what the stock parser finds in 'stock'. */
static void
check_key(const struct fastpath_key *key, bool ipv6, struct dp_packet *stock)
{
    struct flow expected, actual;
    struct fastpath_key projected;

    /* The rest of the metadata is in 'struct fastpath_context'. */
    flow_extract(stock, &expected);
    expected.recirc_id = expected.skb_priority = expected.pkt_mark = 0;
    expected.dp_hash &= UINT8_MAX;

    fastpath_key_to_flow(key, ipv6, &actual);
    CHECK(flow_equal(&actual, &expected));

    fastpath_key_from_flow(&projected, &expected, ipv6);
    projected.f.tcp_flags |= key->f.tcp_flags & htons(FASTPATH_DEI);
    CHECK(!memcmp(projected.f.u64, key->f.u64, sizeof key->f));
    CHECK(!ipv6 || !memcmp(projected.a6.u64, key->a6.u64, sizeof key->a6));
}

static void
check_parse(struct dp_packet *packet, const struct fastpath_key *key,
            const struct fastpath_frame *frame)
{
    struct dp_packet *stock = stock_receive();
    size_t l3_ofs = stock->l3_ofs;

    check_key(key, frame->ipv6, stock);
    CHECK(frame->l3 == (uint8_t *) dp_packet_data(packet) + l3_ofs);
    CHECK_EQ(frame->tagged, l3_ofs > ETH_HEADER_LEN);
    CHECK_EQ(frame->untagged_size, input.size - l3_ofs + ETH_HEADER_LEN);
    CHECK_EQ(frame->ip_len,
             input.size - l3_ofs - dp_packet_l2_pad_size(stock));
    dp_packet_delete(stock);
}

static void
check_hash(const struct fastpath_key *key, const struct fastpath_frame *frame,
           uint32_t alg, uint32_t basis)
{
    bool ipv6 = frame->ipv6;
    struct ovs_action_hash hash = { .hash_alg = alg, .hash_basis = basis };
    struct dp_packet *packet = receive();
    struct ofpbuf actions;
    struct result result;

    ofpbuf_init(&actions, 0);
    nl_msg_put_unspec(&actions, OVS_ACTION_ATTR_HASH, &hash, sizeof hash);
    nl_msg_put_u32(&actions, OVS_ACTION_ATTR_RECIRC, 1);
    result = stock_execute(stock_receive(), &actions);

    CHECK(fastpath_hash_is_known(alg));
    CHECK_EQ(fastpath_hash(packet, key, frame, ipv6, alg, basis),
             result.packet->md.dp_hash);
    if (alg != OVS_HASH_ALG_L4) {
        /* The executor runs our parser for these, so try stock's too. */
        CHECK_EQ(fastpath_hash_slowly(result.packet, alg, basis),
                 result.packet->md.dp_hash);
    }
    CHECK_EQ(fastpath_hash_rss(packet, key, ipv6),
             dp_packet_get_rss_hash(result.packet));

    dp_packet_delete(result.packet);
    dp_packet_delete(packet);
    ofpbuf_uninit(&actions);
}

/* Writes 'key' to 'packet' and compares that with 'stock'. */
static enum outcome
check_rewrite(struct dp_packet *packet, const struct fastpath_key *key,
              const struct fastpath_frame *frame, bool translated,
              struct dp_packet *stock)
{
    size_t size = dp_packet_size(stock);

    spillway_packet_complete(stock);
    if (translated) {
        fastpath_rewrite_tuple(packet, frame, key, frame->ipv6);
    }
    fastpath_rewrite(packet, frame, &key->f, frame->ipv6);
    CHECK_EQ(dp_packet_size(packet), size);
    CHECK_EQ(stock->cutlen, 0);
    for (size_t i = 0; i < size; i++) {
        const uint8_t *actual = dp_packet_data(packet);
        const uint8_t *expected = dp_packet_data(stock);

        CHECK_EQ(actual[i], expected[i]);
    }
    return (size > input.size ? OUTCOME_SENT_PUSHED
            : size < input.size ? OUTCOME_SENT_POPPED
            : OUTCOME_SENT);
}

/* Takes 'packet' and '*stock' through a chain of action lists, comparing them
 * after each.  As in the fast path, only 'key' changes until the last. */
static enum outcome
check_chain(struct dp_packet *packet, struct fastpath_key *key,
            const struct fastpath_frame *frame, struct dp_packet **stock,
            struct choices *choices)
{
    struct fastpath_context context = { .ipv6 = frame->ipv6 };
    bool translated = false;

    while (n_passes < ARRAY_SIZE(passes)) {
        struct ofpbuf *actions = &passes[n_passes++];
        struct fastpath_action action;
        struct result result;

        ofpbuf_init(actions, 256);
        actions_put(actions, choices, frame->ipv6, frame->ip_len);
        fastpath_action_compile(actions->data, actions->size,
                                fastpath_fields_tagged(&key->f), &context,
                                &action);
        if (action.verdict == FASTPATH_VERDICT_PUNT) {
            /* The packet loop finds punts by this limit. */
            CHECK_EQ(action.max_ip_len, 0);
            CHECK(action.blocker < FASTPATH_N_BLOCKERS);
            return OUTCOME_PUNTED;
        }

        if (action.translates) {
            /* A NIC would not vouch for these random checksums. */
            if (!fastpath_can_translate(&action, &key->f, frame, frame->ipv6)
                || input.good_l4) {
                return OUTCOME_PUNTED;
            }
            fastpath_hash_rss(packet, key, frame->ipv6);
            translated = true;
        }

        result = stock_execute(*stock, actions);
        *stock = result.packet;
        CHECK_EQ(frame->ip_len > action.max_ip_len,
                 result.type == OVS_ACTION_ATTR_OUTPUT
                 && result.arg == TOO_LONG_PORT);
        if (frame->ip_len > action.max_ip_len) {
            return OUTCOME_TOO_LONG;
        } else if (!result.packet) {
            CHECK_EQ(action.verdict, FASTPATH_VERDICT_EXIT);
            CHECK(action.exit_spec.type == OVS_ACTION_ATTR_DROP
                  || action.exit_spec.type == OVS_ACTION_ATTR_UNSPEC);
            return OUTCOME_DROPPED;
        }

        fastpath_action_apply(&action, &key->f);
        if (frame->ipv6) {
            fastpath_action_apply6(&action, &key->a6);
        }
        if (action.verdict == FASTPATH_VERDICT_EXIT) {
            CHECK_EQ(action.exit_spec.type, result.type);
            CHECK_EQ(action.exit_spec.arg, result.arg);
            CHECK_EQ(action.skb_priority, result.packet->md.skb_priority);
            break;
        }

        CHECK_EQ(result.type, OVS_ACTION_ATTR_RECIRC);
        CHECK_EQ(context.recirc_id, result.arg);
        CHECK_EQ(context.skb_priority, result.packet->md.skb_priority);
        CHECK_EQ(context.pkt_mark, result.packet->md.pkt_mark);
        if (action.hash_alg != FASTPATH_NO_HASH) {
            key->f.dp_hash = fastpath_hash(packet, key, frame, frame->ipv6,
                                           action.hash_alg, action.hash_basis);
        }
        check_key(key, frame->ipv6, result.packet);
    }
    return check_rewrite(packet, key, frame, translated, *stock);
}

/* Returns only if the fast path treats the 'size'-byte frame at 'data' as
 * stock does, under the actions and the RSS hash that 'choices' selects. */
enum outcome
differential_check(const void *data, size_t size, struct choices *choices)
{
    enum outcome outcome = OUTCOME_REFUSED;
    uint8_t flags = choose_u8(choices);
    struct dp_packet *packet;
    struct fastpath_frame frame;
    struct fastpath_key key;
    bool has_pair;
    uint32_t pair;

    /* Without headroom, pushing a tag moves the frame. */
    input = (struct input) {
        .frame = data,
        .size = size,
        .headroom = flags & 1 ? 16 : 0,
        .has_rss = flags & 2,
        .rss = choose_u32(choices),
    };
    check_describe = describe;
    packet = receive();

    /* Receiving does not reset what stock's parser would. */
    packet->l2_pad_size = size;

    /* The sanitizer checks that these two stay inside the frame. */
    CHECK(backlog_classify(dp_packet_data(packet), size) <= BACKLOG_DATA);
    has_pair = fastpath_host_pair(packet, &pair);

    /* Shows up any field that the parser leaves unset. */
    memset(&key, 0xa5, sizeof key);
    if (fastpath_parse(packet, &key, &frame) == FASTPATH_HIT) {
        uint32_t basis = choose_u32(choices);
        struct dp_packet *stock;

        if (flags & 4) {
            input.good_l4 = true;
            input.good_ip = !frame.ipv6 && !csum(frame.l3, IP_HEADER_LEN);
        }
        stock = stock_receive();
        CHECK(has_pair);
        check_parse(packet, &key, &frame);
        check_hash(&key, &frame, OVS_HASH_ALG_L4, basis);
        check_hash(&key, &frame, OVS_HASH_ALG_SYM_L4, basis);
        check_hash(&key, &frame, SPILLWAY_HASH_5TUPLE, basis);
        check_hash(&key, &frame, SPILLWAY_HASH_NO_UDP, basis);
        check_hash(&key, &frame, SPILLWAY_HASH_TUNNEL, basis);
        outcome = check_chain(packet, &key, &frame, &stock, choices);
        dp_packet_delete(stock);
    } else {
        CHECK(!memcmp(dp_packet_data(packet), data, size));
        CHECK(fastpath_hash_slowly(packet, SPILLWAY_HASH_TUNNEL, 0));
    }

    while (n_passes) {
        ofpbuf_uninit(&passes[--n_passes]);
    }
    dp_packet_delete(packet);
    check_describe = NULL;
    return outcome;
}
