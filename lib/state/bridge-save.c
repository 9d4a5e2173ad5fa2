/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The file holds the OpenFlow messages that would make each object, since
 * those mean the same to every version of Open vSwitch. */

#include <config.h>
#include "state/bridge.h"

#include <errno.h>

#include "lib/vswitch-idl.h"
#include "netdev.h"
#include "ofproto/connmgr.h"
#include "ofproto/ofproto-provider.h"
#include "openvswitch/ofp-actions.h"
#include "openvswitch/ofp-match.h"
#include "openvswitch/ofp-meter.h"
#include "openvswitch/ofp-msgs.h"
#include "ovs/spillway-hooks.h"
#include "ovs/state-hooks.h"
#include "uuid.h"

#define BOOT_ID "/proc/sys/kernel/random/boot_id"

BUILD_ASSERT_DECL(OFPUTIL_TABLE_MISS_DEFAULT == 0
                  && OFPUTIL_TABLE_MISS_DROP == 3);

/* Decodes a flow of 'ofproto' as the file has it.  On success, the caller must
 * destroy the match in 'mod'. */
enum ofperr
state_decode_flow(struct ofproto *ofproto, const struct ofp_header *oh,
                  struct ofputil_flow_mod *mod, struct ofpbuf *actions)
{
    return ofputil_decode_flow_mod(
        mod, oh, (oh->version == OFP10_VERSION ? OFPUTIL_P_OF10_NXM_TID
                                               : OFPUTIL_P_OF15_OXM),
        ofproto_get_tun_tab(ofproto), &ofproto->vl_mff_map, actions,
        u16_to_ofp(ofproto->max_ports), ofproto->n_tables);
}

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

/* Returns true if only OpenFlow 1.0 can say one of 'actions'.  Its VLAN
 * actions push a tag only where there is none, and "enqueue" keeps an earlier
 * queue. */
static bool
has_old_action(const struct ofpact *actions, size_t size)
{
    const struct ofpact *a;

    OFPACT_FOR_EACH_FLATTENED (a, actions, size) {
        if (a->type == OFPACT_ENQUEUE
            || (a->type == OFPACT_SET_VLAN_VID
                && ofpact_get_SET_VLAN_VID(a)->push_vlan_if_needed)
            || (a->type == OFPACT_SET_VLAN_PCP
                && ofpact_get_SET_VLAN_PCP(a)->push_vlan_if_needed)) {
            return true;
        }
    }
    return false;
}

static enum ofp_version
version_for_bucket(const struct ovs_list *node)
{
    const struct ofputil_bucket *bucket
        = CONTAINER_OF(node, struct ofputil_bucket, list_node);

    return (has_old_action(bucket->ofpacts, bucket->ofpacts_len)
            ? OFP10_VERSION : OFP15_VERSION);
}

/* A group can outgrow a message, or its buckets can need different versions,
 * so later messages add the rest of them.  An action takes at most a few times
 * as much there as here. */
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
        enum ofp_version version = (ovs_list_is_empty(&rest) ? OFP15_VERSION
                                    : version_for_bucket(rest.next));
        size_t size = 0;

        ovs_list_init(&mod.buckets);
        LIST_FOR_EACH_SAFE (bucket, list_node, &rest) {
            size += BUCKET_SIZE + bucket->ofpacts_len;
            if ((size > SAFE_SIZE && !ovs_list_is_empty(&mod.buckets))
                || version_for_bucket(&bucket->list_node) != version) {
                break;
            }
            ovs_list_remove(&bucket->list_node);
            ovs_list_push_back(&mod.buckets, &bucket->list_node);
        }
        put_message(w, ofputil_encode_group_mod(version, &mod, NULL, -1), 0);
        ofputil_bucket_list_destroy(&mod.buckets);

        mod.command = OFPGC15_INSERT_BUCKET;
        mod.command_bucket_id = OFPG15_BUCKET_LAST;
        memset(&mod.props, 0, sizeof mod.props);
    } while (!ovs_list_is_empty(&rest));
    w->counts[STATE_GROUPS]++;
}

/* Returns true if only Nicira's match can say what 'match' asks of a tag's
 * priority.  OXM has all of that or none, and only for a tagged packet. */
static bool
has_old_match(const struct match *match)
{
    uint16_t mask = ntohs(match->wc.masks.vlans[0].tci);
    uint16_t tci = ntohs(match->flow.vlans[0].tci);

    return (mask & VLAN_PCP_MASK && !(mask & VLAN_CFI && !tci)
            && !((mask & VLAN_PCP_MASK) == VLAN_PCP_MASK && tci & VLAN_CFI));
}

/* Returns the protocol that is likeliest to say 'rule' exactly.  OpenFlow 1.0
 * also allows actions that the match does not vouch for. */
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
    enum ofperr error;

    ofpbuf_put(&copy, actions->ofpacts, actions->ofpacts_len);
    error = ofpacts_check(copy.data, copy.size, &params);
    ofpbuf_uninit(&copy);
    return (!error && params.usable_protocols & OFPUTIL_P_OF15_OXM
            && !has_old_action(actions->ofpacts, actions->ofpacts_len)
            && !has_old_match(match)
            ? OFPUTIL_P_OF15_OXM : OFPUTIL_P_OF10_NXM_TID);
}

/* Returns true if 'message', in OpenFlow 1.0, gives back the actions of 'mod'.
 * A flow's match and actions can have come in different versions. */
static bool
keeps_actions(struct ofproto *ofproto, struct ofpbuf *message,
              const struct ofputil_flow_mod *mod)
{
    struct ofputil_flow_mod back;
    struct ofpbuf actions;
    bool keeps = false;

    ofpmsg_update_length(message);
    ofpbuf_init(&actions, 0);
    if (!state_decode_flow(ofproto, message->data, &back, &actions)) {
        keeps = ofpacts_equal_stringwise(back.ofpacts, back.ofpacts_len,
                                         mod->ofpacts, mod->ofpacts_len);
        minimatch_destroy(&back.match);
    }
    ofpbuf_uninit(&actions);
    return keeps;
}

/* Returns false if 'rule' would come back changed. */
static bool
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
    enum ofputil_protocol protocol;
    struct ofpbuf *message;
    long long int modified;
    struct match match;
    bool is_exact;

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
    protocol = protocol_for(rule, &match);
    message = ofputil_encode_flow_mod(&mod, protocol);
    is_exact = (protocol == OFPUTIL_P_OF15_OXM
                || (!mod.importance
                    && keeps_actions(rule->ofproto, message, &mod)));
    put_message(w, message, w->now_ms - modified);
    minimatch_destroy(&mod.match);
    w->counts[STATE_FLOWS]++;
    return is_exact;
}

static void
put_retired_port(ofp_port_t number, void *w)
{
    ovs_be32 word = htonl(ofp_to_u16(number));

    state_put(w, STATE_PORT_RETIRED, &word, sizeof word, NULL, 0);
}

static void
put_port(struct state_writer *w, const struct ofport *port)
{
    enum ofputil_port_config config = port->pp.config & ~OFPUTIL_PC_PORT_DOWN;
    ovs_be32 words[2] = { htonl(ofp_to_u16(port->ofp_port)) };
    enum netdev_flags flags;

    /* A port can outlast its device for a while. */
    if (!strcmp(netdev_get_type(port->netdev), "system")
        && netdev_get_ifindex(port->netdev) == -ENODEV) {
        put_retired_port(port->ofp_port, w);
        return;
    }
    state_put_named(w, STATE_PORT, words, sizeof *words,
                    netdev_get_name(port->netdev));

    /* The kernel knows whether its own interfaces are up. */
    if (netdev_dpdk_get_info(port->netdev, NULL)
        && !netdev_get_flags(port->netdev, &flags) && !(flags & NETDEV_UP)) {
        config |= OFPUTIL_PC_PORT_DOWN;
    }
    if (config) {
        words[1] = htonl(config);
        state_put(w, STATE_PORT_CONFIG, words, sizeof words, NULL, 0);
    }
}

static void
put_table(struct state_writer *w, struct ofproto *ofproto, uint8_t id)
{
    struct ofputil_table_desc desc;
    struct state_table table;

    ofproto_describe_table(ofproto, id, &desc);
    table = (struct state_table) {
        .id = id,
        .miss = ofproto_table_get_miss_config(ofproto, id),
        .evicts = desc.eviction == OFPUTIL_TABLE_EVICTION_ON,
        .reports_vacancy = desc.vacancy == OFPUTIL_TABLE_VACANCY_ON,
        .vacancy_down = desc.table_vacancy.vacancy_down,
        .vacancy_up = desc.table_vacancy.vacancy_up,
    };
    if (table.miss || table.evicts || table.reports_vacancy) {
        state_put(w, STATE_TABLE, &table, sizeof table, NULL, 0);
    }
}

static void
put_uuid(ovs_be32 words[4], const struct uuid *uuid)
{
    for (size_t i = 0; i < ARRAY_SIZE(uuid->parts); i++) {
        words[i] = htonl(uuid->parts[i]);
    }
}

/* Returns Linux's id for this boot.  If that cannot be read, returns one that
 * no other process has. */
static const struct uuid *
boot_id(void)
{
    static struct uuid id;

    if (uuid_is_zero(&id)) {
        FILE *file = fopen(BOOT_ID, "re");
        char line[UUID_LEN + 1];

        if (!file || !fgets(line, sizeof line, file)
            || !uuid_from_string(&id, line)) {
            uuid_generate(&id);
        }
        if (file) {
            fclose(file);
        }
    }
    return &id;
}

/* Fills in 'setup' for 'ofproto' as it is now.  'row' is its bridge's, and may
 * have changes that are yet to be applied. */
void
state_describe_bridge(const struct ofproto *ofproto,
                      const struct ovsrec_bridge *row,
                      struct state_bridge *setup)
{
    *setup = (struct state_bridge) {
        .is_secure = (connmgr_get_fail_mode(ofproto->connmgr)
                      == OFPROTO_FAIL_SECURE),
        .has_controller = connmgr_has_controllers(ofproto->connmgr),
        .is_kernels = !strcmp(ofproto->type, "system"),
        .frags = ofproto->frag_handling,
    };
    put_uuid(setup->uuid, &row->header_.uuid);
    put_uuid(setup->boot_id, boot_id());
}

/* Appends the rules of 'ofproto', which is made from 'row'.  A power failure
 * could undo their revocation, so they outlast a boot only if 'lasting'.
 *
 * This takes no lock that a PMD which learns a flow would wait for. */
void
state_save_rules(struct state_writer *w, struct ofproto *ofproto,
                 const struct ovsrec_bridge *row, bool lasting)
{
    const struct oftable *table;
    const struct ofgroup *group;
    struct state_bridge setup;
    const struct ofport *port;
    bool is_exact = true;
    struct rule *rule;
    size_t mark_at;

    state_describe_bridge(ofproto, row, &setup);
    if (lasting) {
        memset(setup.boot_id, 0, sizeof setup.boot_id);
    }
    mark_at = state_writer_next_offset(w);
    state_marks_add_bridge(&w->marks, row->name, mark_at);
    state_put(w, STATE_BRIDGE_SETUP, &setup, sizeof setup, NULL, 0);

    HMAP_FOR_EACH (port, hmap_node, &ofproto->ports) {
        put_port(w, port);
    }
    ofproto_list_retired_ports(ofproto, put_retired_port, w);
    put_options(w, ofproto);
    ofproto_list_meters(ofproto, put_meter, w);
    CMAP_FOR_EACH (group, cmap_node, &ofproto->groups) {
        if (versions_visible_in_version(&group->versions, OVS_VERSION_MAX)) {
            put_group(w, group);
        }
    }
    OFPROTO_FOR_EACH_TABLE (table, ofproto) {
        if (!(table->flags & OFTABLE_HIDDEN)) {
            put_table(w, ofproto, table - ofproto->tables);
            CLS_FOR_EACH (rule, cr, &table->cls) {
                is_exact &= rule_is_hidden(rule) || put_flow(w, rule);
            }
        }
    }

    if (!is_exact) {
        state_mark_revoke(ofpbuf_at_assert(&w->buffer, mark_at - w->n_bytes,
                                           sizeof setup.mark));
        w->unsaved_bridge = ofproto->name;
    }
}
