/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* A bridge gets back exactly the rules that it last had, or stays as stock
 * starts it.  With only some of them, a packet that one of the others dropped
 * or diverted could fall through to a rule that allows it.
 *
 * So this reads the bridge's records three times: to check that they still
 * fit, to add the OpenFlow objects, and to apply the settings.  If an object
 * is refused, the bridge is flushed again. */

#include <config.h>
#include "state/bridge.h"

#include "lib/vswitch-idl.h"
#include "netdev.h"
#include "ofproto/ofproto-dpif.h"
#include "openvswitch/ofp-match.h"
#include "openvswitch/ofp-meter.h"
#include "openvswitch/ofp-msgs.h"
#include "ovs/state-hooks.h"

struct restorer {
    struct state_reader *r;     /* Just past the bridge's name. */
    const char *name;
    const struct ovsrec_bridge *row;
    struct ofproto *ofproto;

    bool has_setup;             /* The first release wrote none. */
    bool meters_only;
    enum state_fate fate;       /* Of the whole. */
    uint64_t n_objects[STATE_N_KINDS];
    struct ofpbuf expired;      /* A 'struct ofputil_flow_mod' for each. */
};

typedef void record_handler(struct restorer *, enum state_type,
                            struct ofpbuf *record);

static void
for_each_record(struct restorer *s, record_handler *handle)
{
    size_t start = s->r->offset;
    enum state_type type;
    struct ofpbuf record;

    while ((type = state_read(s->r, &record)) != STATE_END
           && type != STATE_BRIDGE && type != STATE_BRIDGE_NO_RULES
           && type != STATE_ZONE_START && type != STATE_CONNECTION) {
        handle(s, type, &record);
    }
    s->r->offset = start;
}

/* Decides that the rules do not come back.  The first reason stands. */
static void OVS_PRINTF_FORMAT(3, 4)
give_up(struct restorer *s, enum state_fate fate, const char *format, ...)
{
    va_list args;

    if (s->fate == STATE_RESTORED) {
        s->fate = fate;
        va_start(args, format);
        smap_replace_nocopy(&s->r->cold_bridges, s->name,
                            xvasprintf(format, args));
        va_end(args);
    }
}

/* Checking. */

static void
check_setup(struct restorer *s, const struct state_bridge *saved)
{
    struct state_bridge now;

    s->has_setup = true;
    state_marks_add_bridge(&s->r->marks, s->name,
                           (const uint8_t *) &saved->mark - s->r->data);
    if (s->fate != STATE_RESTORED) {
        return;
    }

    /* While the daemon runs, each of the last three flushes the bridge. */
    state_describe_bridge(s->ofproto, s->row, &now);
    if (state_mark_is_revoked(&saved->mark)) {
        give_up(s, STATE_OUTDATED, "its rules changed after they were saved");
    } else if (!is_all_zeros(saved->boot_id, sizeof saved->boot_id)
               && memcmp(saved->boot_id, now.boot_id,
                         sizeof now.boot_id) != 0) {
        give_up(s, STATE_OUTDATED, "the host went down without a last save");
    } else if (memcmp(saved->uuid, now.uuid, sizeof now.uuid) != 0
               || saved->is_kernels != now.is_kernels) {
        give_up(s, STATE_OUTDATED, "it has been made anew");
    } else if (saved->is_secure != now.is_secure) {
        give_up(s, STATE_OUTDATED, "its fail mode has changed");
    } else if (saved->has_controller != now.has_controller) {
        give_up(s, STATE_OUTDATED, "it has gained or lost its controller");
    } else if (saved->frags > OFPUTIL_FRAG_NX_MATCH) {
        give_up(s, STATE_REFUSED, "a record is malformed");
    }
}

/* Returns true if an interface with 'name' may yet open, and would not get
 * 'number' then. */
static bool
may_open_elsewhere(const struct restorer *s, const char *name,
                   ofp_port_t number)
{
    for (size_t i = 0; i < s->row->n_ports; i++) {
        const struct ovsrec_port *port = s->row->ports[i];

        for (size_t j = 0; j < port->n_interfaces; j++) {
            const struct ovsrec_interface *iface = port->interfaces[j];

            if (!strcmp(iface->name, name)) {
                return (!iface->n_ofport_request
                        || iface->ofport_request[0] != ofp_to_u16(number));
            }
        }
    }
    return false;
}

/* The rules for a port that is absent stay, as they do when one is removed
 * from a running switch.  Its number must not come to mean another port. */
static void
check_port(struct restorer *s, ofp_port_t number, const char *name)
{
    const struct ofport *port = ofproto_get_port(s->ofproto, number);

    if (!port && may_open_elsewhere(s, name, number)) {
        give_up(s, STATE_PORT_GONE, "port %s is absent, and no longer has "
                "number %"PRIu32, name, ofp_to_u16(number));
    } else if (port && strcmp(netdev_get_name(port->netdev), name) != 0) {
        give_up(s, STATE_PORT_GONE, "port %s no longer has number %"PRIu32,
                name, ofp_to_u16(number));
    } else if (!port) {
        ofproto_retire_port_number(s->ofproto, number);
    }
}

static void
check_retired_port(struct restorer *s, ofp_port_t number)
{
    const struct ofport *port = ofproto_get_port(s->ofproto, number);

    /* A running switch too would give it to a port that asks for it. */
    if (!port) {
        ofproto_retire_port_number(s->ofproto, number);
    } else if (may_open_elsewhere(s, netdev_get_name(port->netdev), number)) {
        give_up(s, STATE_PORT_GONE, "port %s has the number of one that was "
                "removed", netdev_get_name(port->netdev));
    }
}

static void
check_record(struct restorer *s, enum state_type type, struct ofpbuf *record)
{
    size_t size = (type == STATE_BRIDGE_SETUP ? sizeof(struct state_bridge)
                   : type == STATE_TABLE ? sizeof(struct state_table)
                   : type == STATE_PORT_CONFIG ? 2 * sizeof(ovs_be32)
                   : type == STATE_PORT || type == STATE_PORT_RETIRED
                   ? sizeof(ovs_be32) : 0);
    const void *head = ofpbuf_try_pull(record, size);
    const struct state_table *table = head;
    const ovs_be32 *number = head;

    if (!head || (type == STATE_TABLE && s->ofproto
                  && (table->id >= s->ofproto->n_tables
                      || table->miss > OFPUTIL_TABLE_MISS_DROP))) {
        give_up(s, STATE_REFUSED, "a record is malformed");
    } else if (type == STATE_BRIDGE_SETUP) {
        check_setup(s, head);
    } else if (s->fate != STATE_RESTORED) {
        return;
    } else if (type == STATE_PORT) {
        char *name = state_pull_name(record);

        check_port(s, u16_to_ofp(ntohl(*number)), name);
        free(name);
    } else if (type == STATE_PORT_RETIRED) {
        check_retired_port(s, u16_to_ofp(ntohl(*number)));
    } else if (type == STATE_PORT_CONFIG
               && !ofproto_get_port(s->ofproto, u16_to_ofp(ntohl(*number)))) {
        give_up(s, STATE_PORT_GONE, "port %"PRIu32" is absent, and would lack "
                "its OpenFlow settings", ntohl(*number));
    }
}

/* Adding the OpenFlow objects. */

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

static enum ofperr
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
    return error;
}

static enum ofperr
restore_group(struct ofproto *ofproto, const struct ofp_header *oh)
{
    struct ofputil_group_mod mod;
    enum ofperr error = ofputil_decode_group_mod(oh, &mod);

    if (error) {
        return error;
    } else if (mod.command != OFPGC15_INSERT_BUCKET) {
        mod.command = OFPGC15_ADD;
    }
    return ofproto_restore_group(ofproto, &mod);
}

/* A lower limit leaves a running table's flows alone, so a hand-over may pass
 * it.  Otherwise this refuses a flow that would evict another. */
static enum ofperr
add_flow(const struct restorer *s, const struct ofputil_flow_mod *mod)
{
    struct oftable *table;
    unsigned int limit;
    enum ofperr error;

    if (mod->table_id >= s->ofproto->n_tables) {
        return OFPERR_OFPFMFC_BAD_TABLE_ID;
    }
    table = &s->ofproto->tables[mod->table_id];
    limit = table->max_flows;
    if (table->n_flows >= limit && !s->r->is_hand_over) {
        return OFPERR_OFPFMFC_TABLE_FULL;
    }
    table->max_flows = UINT_MAX;
    error = ofproto_flow_mod(s->ofproto, mod);
    table->max_flows = limit;
    return error;
}

/* A flow's idle time starts again, since the file cannot say for how long it
 * went on being used.
 *
 * A flow that has expired is added too, and later deleted, since that takes
 * with it the flows that it has learned with "delete_learned". */
static enum ofperr
restore_flow(struct restorer *s, const struct ofp_header *oh,
             long long int age_ms)
{
    uint64_t stub[1024 / 8];
    struct ofpbuf actions = OFPBUF_STUB_INITIALIZER(stub);
    struct ofputil_flow_mod mod;
    enum ofperr error = state_decode_flow(s->ofproto, oh, &mod, &actions);

    if (!error) {
        age_ms += MAX(s->r->age_ms, 0);
        if (mod.hard_timeout && age_ms >= mod.hard_timeout * 1000LL) {
            struct ofputil_flow_mod *deletion;

            deletion = ofpbuf_put(&s->expired, &mod, sizeof mod);
            deletion->command = OFPFC_DELETE_STRICT;
            deletion->ofpacts = NULL;
            deletion->ofpacts_len = 0;
            minimatch_clone(&deletion->match, &mod.match);
        } else if (mod.hard_timeout) {
            mod.hard_timeout -= age_ms / 1000;
        }
        mod.flags &= ~OFPUTIL_FF_CHECK_OVERLAP;
        error = (mod.command == OFPFC_ADD ? add_flow(s, &mod)
                 : OFPERR_OFPFMFC_BAD_COMMAND);
        minimatch_destroy(&mod.match);
    }
    ofpbuf_uninit(&actions);
    return error;
}

static void
delete_expired_flows(struct restorer *s)
{
    struct ofputil_flow_mod *mod;

    while ((mod = ofpbuf_try_pull(&s->expired, sizeof *mod))) {
        ofproto_flow_mod(s->ofproto, mod);
        minimatch_destroy(&mod->match);
        s->n_objects[STATE_FLOWS]--;
        s->r->counts[STATE_FLOWS][STATE_EXPIRED]++;
    }
}

/* Counts what 'oh' makes, and makes it unless the bridge is to stay cold. */
static enum ofperr
restore_message(struct restorer *s, const struct ofp_header *oh,
                long long int age_ms)
{
    bool skip = s->fate != STATE_RESTORED;
    struct ofpbuf body = ofpbuf_const_initializer(oh, ntohs(oh->length));
    enum ofpraw raw;
    enum ofperr error = ofpraw_pull(&raw, &body);
    enum ofptype type;

    if (error) {
        return error;
    }
    type = ofptype_from_ofpraw(raw);
    if (type == OFPTYPE_FLOW_MOD) {
        s->n_objects[STATE_FLOWS]++;
        return skip ? 0 : restore_flow(s, oh, age_ms);
    } else if (type == OFPTYPE_GROUP_MOD) {
        /* Each starts with its command. */
        s->n_objects[STATE_GROUPS] += (*(const ovs_be16 *) body.data
                                       == htons(OFPGC15_ADD));
        return skip ? 0 : restore_group(s->ofproto, oh);
    } else if (type == OFPTYPE_METER_MOD) {
        s->n_objects[STATE_METERS]++;
        return skip && !s->meters_only ? 0 : restore_meter(s->ofproto, oh);
    } else if (type == OFPTYPE_NXT_TLV_TABLE_MOD) {
        return skip ? 0 : restore_options(s->ofproto, oh);
    }
    return OFPERR_OFPBRC_BAD_TYPE;
}

static void
add_object(struct restorer *s, enum state_type type, struct ofpbuf *record)
{
    const ovs_be32 *age = ofpbuf_try_pull(record, sizeof *age);
    struct ofp_header *oh;
    enum ofperr error;

    if (type != STATE_OPENFLOW) {
        return;
    }

    /* The decoders need it aligned. */
    oh = (age && record->size >= sizeof *oh
          ? xmemdup(record->data, record->size) : NULL);
    error = (!oh || ntohs(oh->length) != record->size ? OFPERR_OFPBRC_BAD_LEN
             : oh->version != OFP10_VERSION && oh->version != OFP15_VERSION
             ? OFPERR_OFPBRC_BAD_VERSION
             : restore_message(s, oh, ntohl(*age)));
    if (error) {
        give_up(s, STATE_REFUSED, "a saved OpenFlow message is refused (%s)",
                ofperr_get_name(error));
    }
    free(oh);
}

/* Puts the saved objects in the place of the flows that the bridge was born
 * with. */
static void
add_objects(struct restorer *s)
{
    struct ofputil_flow_mod mod = {
        .command = OFPFC_DELETE,
        .table_id = OFPTT_ALL,
        .out_port = OFPP_ANY,
        .out_group = OFPG_ANY,
    };
    struct ofproto *ofproto = s->ofproto;
    struct oftable *table;

    minimatch_init_catchall(&mod.match);
    ofproto_flow_mod(ofproto, &mod);
    minimatch_destroy(&mod.match);

    OFPROTO_FOR_EACH_TABLE (table, ofproto) {
        classifier_defer(&table->cls);
    }
    ofpbuf_init(&s->expired, 0);
    for_each_record(s, add_object);
    delete_expired_flows(s);
    ofpbuf_uninit(&s->expired);
    OFPROTO_FOR_EACH_TABLE (table, ofproto) {
        classifier_publish(&table->cls);
    }
    if (s->fate != STATE_RESTORED) {
        ofproto_start_afresh(ofproto);
    }
}

/* Applying the settings. */

static void
apply_setting(struct restorer *s, enum state_type type, struct ofpbuf *record)
{
    const struct state_bridge *setup = record->data;
    const struct state_table *table = record->data;
    const ovs_be32 *words = record->data;

    if (type == STATE_BRIDGE_SETUP) {
        ofproto_restore_frags(s->ofproto, setup->frags);
    } else if (type == STATE_PORT_CONFIG) {
        ofproto_restore_port(s->ofproto, u16_to_ofp(ntohl(words[0])),
                             ntohl(words[1]));
    } else if (type == STATE_TABLE) {
        ofproto_restore_table(s->ofproto, &(struct ofputil_table_mod) {
            .table_id = table->id,
            .miss = table->miss,
            .eviction = (table->evicts ? OFPUTIL_TABLE_EVICTION_ON
                                       : OFPUTIL_TABLE_EVICTION_OFF),
            .vacancy = (table->reports_vacancy ? OFPUTIL_TABLE_VACANCY_ON
                                               : OFPUTIL_TABLE_VACANCY_OFF),
            .table_vacancy = { table->vacancy_down, table->vacancy_up, 0 },
        });
    }
}

/* Gives the bridge with 'name' the rules that come next in 'r', unless there
 * is an 'objection' to that, and counts them.  'r' does not advance. */
enum state_fate
state_restore_rules(struct state_reader *r, const char *name,
                    const struct ovsdb_idl *idl, const char *objection)
{
    struct ofproto_dpif *ofproto = ofproto_dpif_lookup_by_name(name);
    struct restorer s = { .r = r, .name = name };
    const struct ovsrec_bridge *row;

    OVSREC_BRIDGE_FOR_EACH (row, idl) {
        s.row = strcmp(row->name, name) ? s.row : row;
    }
    if (!ofproto || !s.row) {
        give_up(&s, STATE_PORT_GONE, "it is gone");
    } else if (objection && !r->keeps_meters) {
        give_up(&s, STATE_OUTDATED, "%s", objection);
    } else {
        s.ofproto = &ofproto->up;
    }

    for_each_record(&s, check_record);
    r->marks.incomplete |= !s.has_setup;
    if (objection) {
        s.meters_only = s.fate == STATE_RESTORED;
        give_up(&s, STATE_OUTDATED, "%s", objection);
    }
    if (s.fate == STATE_RESTORED) {
        add_objects(&s);
    } else {
        for_each_record(&s, add_object);
    }
    if (s.fate == STATE_RESTORED) {
        for_each_record(&s, apply_setting);
    }

    for (size_t kind = 0; kind < STATE_N_KINDS; kind++) {
        r->counts[kind][s.fate] += s.n_objects[kind];
    }
    return s.fate;
}
