/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The file holds the OpenFlow messages that would make each object, since
 * those mean the same to every version of Open vSwitch. */

#include <config.h>
#include "state/openflow.h"

#include "netdev.h"
#include "ofproto/ofproto-provider.h"
#include "openvswitch/ofp-actions.h"
#include "openvswitch/ofp-match.h"
#include "openvswitch/ofp-meter.h"
#include "openvswitch/ofp-msgs.h"
#include "openvswitch/vlog.h"
#include "ovs/state-hooks.h"

VLOG_DEFINE_THIS_MODULE(state_openflow);

/* Frees 'message'. */
static void
put_message(struct state_writer *w, struct ofpbuf *message,
            long long int age_ms)
{
    ovs_be32 age = htonl(MIN(MAX(age_ms, 0), UINT32_MAX));

    ofpmsg_update_length(message);
    state_put(w, STATE_OPENFLOW, &age, sizeof age, message->data,
              message->size);
    ofpbuf_delete(message);
}

static void
put_options(struct state_writer *w, const struct ofproto *ofproto)
{
    struct ofputil_tlv_table_mod mod = { .command = NXTTMC_ADD };
    struct ofputil_tlv_table_reply table;

    tun_metadata_table_request(ofproto_get_tun_tab(ofproto), &table);
    if (!ovs_list_is_empty(&table.mappings)) {
        ovs_list_move(&mod.mappings, &table.mappings);
        put_message(w, ofputil_encode_tlv_table_mod(OFP15_VERSION, &mod), 0);
        ofputil_uninit_tlv_table(&mod.mappings);
    }
}

static void
put_meter(const struct ofputil_meter_config *config, void *w_)
{
    struct ofputil_meter_mod mod = { OFPMC13_ADD, *config };
    struct state_writer *w = w_;

    put_message(w, ofputil_encode_meter_mod(OFP15_VERSION, &mod), 0);
    w->counts[STATE_METERS]++;
}

/* A group can outgrow a message, so later ones add the rest of its buckets.
 * An action takes at most a few times as much there as here. */
static void
put_group(struct state_writer *w, const struct ofgroup *group)
{
    enum { BUCKET_SIZE = 32, SAFE_SIZE = 16384 };
    struct ofputil_group_mod mod = {
        .command = OFPGC15_ADD,
        .type = group->type,
        .group_id = group->group_id,
        .command_bucket_id = OFPG15_BUCKET_ALL,
        .props = group->props,
    };
    struct ovs_list rest = OVS_LIST_INITIALIZER(&rest);
    struct ofputil_bucket *bucket;

    ofputil_bucket_clone_list(&rest, &group->buckets, NULL);
    do {
        size_t size = 0;

        ovs_list_init(&mod.buckets);
        LIST_FOR_EACH_SAFE (bucket, list_node, &rest) {
            size += BUCKET_SIZE + bucket->ofpacts_len;
            if (size > SAFE_SIZE && !ovs_list_is_empty(&mod.buckets)) {
                break;
            }
            ovs_list_remove(&bucket->list_node);
            ovs_list_push_back(&mod.buckets, &bucket->list_node);
        }
        put_message(w, ofputil_encode_group_mod(OFP15_VERSION, &mod, NULL, -1),
                    0);
        ofputil_bucket_list_destroy(&mod.buckets);

        mod.command = OFPGC15_INSERT_BUCKET;
        mod.command_bucket_id = OFPG15_BUCKET_LAST;
        memset(&mod.props, 0, sizeof mod.props);
    } while (!ovs_list_is_empty(&rest));
    w->counts[STATE_GROUPS]++;
}

/* OpenFlow 1.0 allows actions that the match does not vouch for. */
static enum ofputil_protocol
protocol_for(const struct rule *rule, const struct match *match)
{
    const struct rule_actions *actions = rule_get_actions(rule);
    uint64_t stub[1024 / 8];
    struct ofpbuf copy = OFPBUF_STUB_INITIALIZER(stub);
    struct match scratch = *match;
    struct ofpact_check_params params = {
        .match = &scratch,
        .max_ports = OFPP_MAX,
        .table_id = rule->table_id,
        .n_tables = rule->ofproto->n_tables,
    };

    ofpbuf_put(&copy, actions->ofpacts, actions->ofpacts_len);
    ofpacts_check(copy.data, copy.size, &params);
    ofpbuf_uninit(&copy);
    return (params.usable_protocols & OFPUTIL_P_OF15_OXM
            ? OFPUTIL_P_OF15_OXM : OFPUTIL_P_OF10_NXM_TID);
}

static void
put_flow(struct state_writer *w, struct rule *rule)
{
    const struct rule_actions *actions = rule_get_actions(rule);
    struct ofputil_flow_mod mod = {
        .priority = rule->cr.priority,
        .new_cookie = rule->flow_cookie,
        .table_id = rule->table_id,
        .command = OFPFC_ADD,
        .buffer_id = UINT32_MAX,
        .out_port = OFPP_ANY,
        .out_group = OFPG_ANY,
        .importance = rule->importance,
        .ofpacts = CONST_CAST(struct ofpact *, actions->ofpacts),
        .ofpacts_len = actions->ofpacts_len,
    };
    long long int modified;
    struct match match;

    ovs_mutex_lock(&rule->mutex);
    mod.idle_timeout = rule->idle_timeout;
    mod.hard_timeout = rule->hard_timeout;
    mod.flags = rule->flags;
    modified = rule->modified;
    ovs_mutex_unlock(&rule->mutex);

    /* The encoder finds Geneve's options through the match. */
    minimatch_expand(&rule->cr.match, &match);
    if (match.wc.masks.tunnel.metadata.present.map) {
        match.flow.tunnel.metadata.tab = ofproto_get_tun_tab(rule->ofproto);
        match.wc.masks.tunnel.metadata.tab = match.flow.tunnel.metadata.tab;
    }
    minimatch_init(&mod.match, &match);
    put_message(w, ofputil_encode_flow_mod(&mod, protocol_for(rule, &match)),
                w->now_ms - modified);
    minimatch_destroy(&mod.match);
    w->counts[STATE_FLOWS]++;
}

/* Takes no lock that a PMD which learns a flow would wait for. */
void
state_save_openflow(struct state_writer *w, struct ofproto *ofproto)
{
    const struct oftable *table;
    const struct ofgroup *group;
    const struct ofport *port;
    struct rule *rule;

    HMAP_FOR_EACH (port, hmap_node, &ofproto->ports) {
        ovs_be32 number = htonl(ofp_to_u16(port->ofp_port));

        state_put_named(w, STATE_PORT, &number, sizeof number,
                        netdev_get_name(port->netdev));
    }
    put_options(w, ofproto);
    ofproto_list_meters(ofproto, put_meter, w);
    CMAP_FOR_EACH (group, cmap_node, &ofproto->groups) {
        if (versions_visible_in_version(&group->versions, OVS_VERSION_MAX)) {
            put_group(w, group);
        }
    }
    OFPROTO_FOR_EACH_TABLE (table, ofproto) {
        CLS_FOR_EACH (rule, cr, &table->cls) {
            if (!(table->flags & OFTABLE_HIDDEN) && !rule_is_hidden(rule)) {
                put_flow(w, rule);
            }
        }
    }
}

/* Restoring. */

/* Empties 'ofproto', which may be null, of the flows that it was born with. */
void
state_bridge_begin(struct state_bridge *bridge, struct ofproto *ofproto)
{
    struct ofputil_flow_mod mod = {
        .command = OFPFC_DELETE,
        .table_id = OFPTT_ALL,
        .out_port = OFPP_ANY,
        .out_group = OFPG_ANY,
    };
    struct oftable *table;

    *bridge = (struct state_bridge) { .ofproto = ofproto };
    if (ofproto) {
        minimatch_init_catchall(&mod.match);
        ofproto_flow_mod(ofproto, &mod);
        minimatch_destroy(&mod.match);
        OFPROTO_FOR_EACH_TABLE (table, ofproto) {
            classifier_defer(&table->cls);
        }
    }
}

void
state_bridge_end(struct state_bridge *bridge)
{
    struct oftable *table;

    if (bridge->ofproto) {
        OFPROTO_FOR_EACH_TABLE (table, bridge->ofproto) {
            classifier_publish(&table->cls);
        }
    }
    free(bridge->gone);
    *bridge = (struct state_bridge) { .ofproto = NULL };
}

/* Returns true if 'number' is still the port with 'name'. */
bool
state_bridge_note_port(struct state_bridge *bridge, ofp_port_t number,
                       const char *name)
{
    const struct ofport *port = (bridge->ofproto
                                 ? ofproto_get_port(bridge->ofproto, number)
                                 : NULL);

    if (port && !strcmp(netdev_get_name(port->netdev), name)) {
        return true;
    } else if (bridge->n_gone == bridge->allocated) {
        bridge->gone = x2nrealloc(bridge->gone, &bridge->allocated,
                                  sizeof *bridge->gone);
    }
    bridge->gone[bridge->n_gone++] = number;
    return false;
}

static bool
uses_lost_port(const struct state_bridge *bridge, ofp_port_t in_port,
               const struct ofpact *actions, size_t size)
{
    for (size_t i = 0; i < bridge->n_gone; i++) {
        if (in_port == bridge->gone[i]
            || ofpacts_output_to_port(actions, size, bridge->gone[i])) {
            return true;
        }
    }
    return false;
}

static enum state_fate
fate_of(const struct ofproto *ofproto, enum ofperr error)
{
    static struct vlog_rate_limit rl = VLOG_RATE_LIMIT_INIT(1, 5);

    if (error) {
        VLOG_WARN_RL(&rl, "%s: a saved OpenFlow message is refused (%s)",
                     ofproto->name, ofperr_get_name(error));
    }
    return error ? STATE_REFUSED : STATE_RESTORED;
}

static enum ofperr
restore_options(struct ofproto *ofproto, const struct ofp_header *oh)
{
    struct tun_table *old, *new;
    struct ofputil_tlv_table_mod mod;
    enum ofperr error = ofputil_decode_tlv_table_mod(oh, &mod);

    if (error) {
        return error;
    }
    old = ovsrcu_get_protected(struct tun_table *, &ofproto->metadata_tab);
    error = (mod.command == NXTTMC_ADD
             ? tun_metadata_table_mod(&mod, old, &new)
             : OFPERR_NXTTMFC_BAD_COMMAND);
    if (!error) {
        ovs_mutex_lock(&ofproto->vl_mff_map.mutex);
        error = mf_vl_mff_map_mod_from_tun_metadata(&ofproto->vl_mff_map,
                                                    &mod);
        ovs_mutex_unlock(&ofproto->vl_mff_map.mutex);
        ovsrcu_set(&ofproto->metadata_tab, error ? old : new);
        tun_metadata_postpone_free(error ? new : old);
    }
    ofputil_uninit_tlv_table(&mod.mappings);
    return error;
}

static enum state_fate
restore_meter(struct ofproto *ofproto, const struct ofp_header *oh)
{
    struct ofputil_meter_mod mod;
    struct ofpbuf bands;
    enum ofperr error;

    ofpbuf_init(&bands, 0);
    error = ofputil_decode_meter_mod(oh, &mod, &bands);
    if (!error) {
        error = (mod.command == OFPMC13_ADD
                 ? ofproto_restore_meter(ofproto, &mod.meter)
                 : OFPERR_OFPMMFC_BAD_COMMAND);
    }
    ofpbuf_uninit(&bands);
    return fate_of(ofproto, error);
}

/* A group keeps those of its buckets that still have their ports. */
static enum state_fate
restore_group(struct state_bridge *bridge, const struct ofp_header *oh)
{
    struct ofputil_bucket *bucket;
    struct ofputil_group_mod mod;
    enum ofperr error = ofputil_decode_group_mod(oh, &mod);

    if (!error) {
        struct ovs_list lost = OVS_LIST_INITIALIZER(&lost);

        LIST_FOR_EACH_SAFE (bucket, list_node, &mod.buckets) {
            if (uses_lost_port(bridge, OFPP_NONE, bucket->ofpacts,
                               bucket->ofpacts_len)) {
                ovs_list_remove(&bucket->list_node);
                ovs_list_push_back(&lost, &bucket->list_node);
            }
        }
        ofputil_bucket_list_destroy(&lost);
        mod.command = (mod.command == OFPGC15_INSERT_BUCKET ? mod.command
                                                            : OFPGC15_ADD);
        error = ofproto_restore_group(bridge->ofproto, &mod);
    }
    return fate_of(bridge->ofproto, error);
}

static ofp_port_t
in_port_of(const struct minimatch *match)
{
    return MINIFLOW_GET_TYPE(match->flow, ofp_port_t, in_port.ofp_port);
}

static enum state_fate
restore_flow(const struct state_reader *r, struct state_bridge *bridge,
             const struct ofp_header *oh, long long int age_ms)
{
    long long int down_ms = MAX(r->age_ms, 0);
    struct ofproto *ofproto = bridge->ofproto;
    uint64_t stub[1024 / 8];
    struct ofpbuf actions = OFPBUF_STUB_INITIALIZER(stub);
    struct ofputil_flow_mod mod;
    enum state_fate fate;
    enum ofperr error;

    error = ofputil_decode_flow_mod(
        &mod, oh, (oh->version == OFP10_VERSION ? OFPUTIL_P_OF10_NXM_TID
                                                : OFPUTIL_P_OF15_OXM),
        ofproto_get_tun_tab(ofproto), &ofproto->vl_mff_map, &actions,
        u16_to_ofp(ofproto->max_ports), ofproto->n_tables);
    if (error) {
        ofpbuf_uninit(&actions);
        return fate_of(ofproto, error);
    }

    age_ms += down_ms;
    if ((mod.hard_timeout && age_ms >= mod.hard_timeout * 1000LL)
        || (mod.idle_timeout && down_ms >= mod.idle_timeout * 1000LL)) {
        fate = STATE_EXPIRED;
    } else if (uses_lost_port(bridge, in_port_of(&mod.match), mod.ofpacts,
                              mod.ofpacts_len)) {
        fate = STATE_PORT_GONE;
    } else {
        mod.hard_timeout -= mod.hard_timeout ? age_ms / 1000 : 0;
        mod.flags &= ~OFPUTIL_FF_CHECK_OVERLAP;
        fate = fate_of(ofproto, mod.command == OFPFC_ADD
                                ? ofproto_flow_mod(ofproto, &mod)
                                : OFPERR_OFPFMFC_BAD_COMMAND);
    }
    minimatch_destroy(&mod.match);
    ofpbuf_uninit(&actions);
    return fate;
}

/* Restores a STATE_OPENFLOW 'record', and counts it. */
void
state_restore_openflow(struct state_reader *r, struct state_bridge *bridge,
                       struct ofpbuf *record)
{
    const ovs_be32 *age = ofpbuf_try_pull(record, sizeof *age);
    struct ofproto *ofproto = bridge->ofproto;
    struct ofp_header *oh;
    enum ofptype type;

    /* The decoders need it aligned. */
    oh = (age && record->size >= sizeof *oh
          ? xmemdup(record->data, record->size) : NULL);
    if (!oh || ntohs(oh->length) != record->size
        || (oh->version != OFP10_VERSION && oh->version != OFP15_VERSION)
        || ofptype_decode(&type, oh)) {
        r->counts[STATE_FLOWS][STATE_REFUSED]++;
    } else if (type == OFPTYPE_FLOW_MOD) {
        r->counts[STATE_FLOWS][ofproto
                               ? restore_flow(r, bridge, oh, ntohl(*age))
                               : STATE_PORT_GONE]++;
    } else if (type == OFPTYPE_GROUP_MOD) {
        enum state_fate fate = (ofproto ? restore_group(bridge, oh)
                                        : STATE_PORT_GONE);

        /* Each starts with its command. */
        r->counts[STATE_GROUPS][fate] += (
            fate == STATE_REFUSED
            || *(const ovs_be16 *) (oh + 1) == htons(OFPGC15_ADD));
    } else if (type == OFPTYPE_METER_MOD) {
        r->counts[STATE_METERS][ofproto ? restore_meter(ofproto, oh)
                                        : STATE_PORT_GONE]++;
    } else if (type == OFPTYPE_NXT_TLV_TABLE_MOD && ofproto) {
        fate_of(ofproto, restore_options(ofproto, oh));
    }
    free(oh);
}
