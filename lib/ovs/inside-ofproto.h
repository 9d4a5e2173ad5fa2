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

#endif /* ovs/inside-ofproto.h */
