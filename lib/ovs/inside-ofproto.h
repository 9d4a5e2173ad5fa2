/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_OFPROTO_H
#define OVS_INSIDE_OFPROTO_H 1

/* What the state file needs of all that is private to Open vSwitch's
 * ofproto/ofproto.c.  Only that file includes this. */

#include "ovs/state-hooks.h"

void
ofproto_list_meters(struct ofproto *ofproto,
                    void (*cb)(const struct ofputil_meter_config *, void *),
                    void *aux)
{
    const struct meter *meter;

    HMAP_FOR_EACH (meter, node, &ofproto->meters) {
        cb(&(struct ofputil_meter_config) {
            .meter_id = meter->id,
            .flags = meter->flags,
            .n_bands = meter->n_bands,
            .bands = meter->bands,
        }, aux);
    }
}

enum ofperr
ofproto_restore_meter(struct ofproto *ofproto,
                      const struct ofputil_meter_config *config)
{
    struct ofputil_meter_mod mm = { OFPMC13_ADD, *config };
    uint32_t id = config->meter_id;

    if (!ofproto->meter_features.max_meters || !id
        || (id > OFPM13_MAX && id != OFPM13_SLOWPATH
            && id != OFPM13_CONTROLLER)) {
        return OFPERR_OFPMMFC_INVALID_METER;
    }
    return (config->n_bands > ofproto->meter_features.max_bands
            ? OFPERR_OFPMMFC_OUT_OF_BANDS : handle_add_meter(ofproto, &mm));
}

/* Frees what is in 'gm'. */
enum ofperr
ofproto_restore_group(struct ofproto *ofproto, struct ofputil_group_mod *gm)
{
    struct ofproto_group_mod ogm = { .gm = *gm };
    enum ofperr error;

    ovs_list_move(&ogm.gm.buckets, &gm->buckets);
    ovs_mutex_lock(&ofproto_mutex);
    ogm.version = ofproto->tables_version + 1;
    error = ofproto_group_mod_start(ofproto, &ogm);
    if (!error) {
        ofproto_bump_tables_version(ofproto);
        ofproto_group_mod_finish(ofproto, &ogm, NULL);
    }
    ovs_mutex_unlock(&ofproto_mutex);
    ofputil_uninit_group_mod(&ogm.gm);
    return error;
}

/* Call this as 'rule', which may be null, is learned again.  That puts off its
 * hard timeout. */
void
spillway_rule_refreshing(struct rule *rule)
{
    bool has_deadline = false;

    if (rule) {
        ovs_mutex_lock(&rule->mutex);
        has_deadline = rule->hard_timeout != 0;
        ovs_mutex_unlock(&rule->mutex);
    }
    if (has_deadline) {
        spillway_bridge_changing(rule->ofproto->name);
    }
}

void
ofproto_describe_table(struct ofproto *ofproto, uint8_t id,
                       struct ofputil_table_desc *desc)
{
    query_table_desc__(desc, ofproto, id);
}

void
ofproto_restore_table(struct ofproto *ofproto,
                      const struct ofputil_table_mod *mod)
{
    table_mod__(&ofproto->tables[mod->table_id], mod);
}

/* Sets the OFPUTIL_PC_* bits in 'config' on a port that exists. */
void
ofproto_restore_port(struct ofproto *ofproto, ofp_port_t number,
                     uint32_t config)
{
    update_port_config(NULL, ofproto_get_port(ofproto, number), config,
                       config);
}

void
ofproto_restore_frags(struct ofproto *ofproto, uint8_t handling)
{
    if (ofproto->ofproto_class->set_frag_handling(ofproto, handling)) {
        ofproto->frag_handling = handling;
    }
}

/* Lists the numbers that alloc_ofp_port() avoids because flows may still name
 * the ports that had them. */
void
ofproto_list_retired_ports(const struct ofproto *ofproto,
                           void (*cb)(ofp_port_t, void *), void *aux)
{
    long long int an_hour_ago = time_msec() - 60LL * 60 * 1000;
    const struct ofport_usage *usage;

    HMAP_FOR_EACH (usage, hmap_node, &ofproto->ofport_usage) {
        if (usage->last_used != LLONG_MAX && usage->last_used > an_hour_ago) {
            cb(usage->ofp_port, aux);
        }
    }
}

/* Keeps new ports off 'number', as if its port had just been removed. */
void
ofproto_retire_port_number(struct ofproto *ofproto, ofp_port_t number)
{
    if (ofp_to_u16(number) < ofproto->max_ports) {
        ofport_set_usage(ofproto, number, LLONG_MAX);
        ofport_set_usage(ofproto, number, time_msec());
    }
}

/* Leaves 'ofproto' with only the flows of a new bridge. */
void
ofproto_start_afresh(struct ofproto *ofproto)
{
    struct tun_table *options = ovsrcu_get_protected(struct tun_table *,
                                                     &ofproto->metadata_tab);

    ofproto_flush_flows(ofproto);
    ovsrcu_set(&ofproto->metadata_tab, tun_metadata_alloc(NULL));
    tun_metadata_postpone_free(options);

    /* A flow lets go of its options only as it is freed. */
    ovsrcu_barrier();
    ovsrcu_barrier();
    ovs_mutex_lock(&ofproto->vl_mff_map.mutex);
    mf_vl_mff_map_clear(&ofproto->vl_mff_map, false);
    ovs_mutex_unlock(&ofproto->vl_mff_map.mutex);
}

#endif /* ovs/inside-ofproto.h */
