/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "state/snapshot.h"

#include "bitmap.h"
#include "lib/vswitch-idl.h"
#include "ofproto/ofproto-dpif.h"
#include "ovs/state-hooks.h"
#include "state/connections.h"
#include "state/neighbors.h"
#include "state/openflow.h"
#include "timeval.h"

#define N_ZONES (UINT16_MAX + 1)

/* ovn-controller notes each zone's owner in its bridge's external_ids. */
#define ZONE_PREFIX "ct-zone-"

static void
put_zones(struct state_writer *w, const struct smap *external_ids)
{
    const struct smap_node *node;
    unsigned int zone;

    SMAP_FOR_EACH (node, external_ids) {
        if (!strncmp(node->key, ZONE_PREFIX, strlen(ZONE_PREFIX))
            && str_to_uint(node->value, 10, &zone) && zone < N_ZONES) {
            ovs_be32 number = htonl(zone);

            state_put_named(w, STATE_ZONE, &number, sizeof number,
                            node->key + strlen(ZONE_PREFIX));
        }
    }
}

/* Appends all but the connections. */
void
state_save_bridges(struct state_writer *w, const struct ovsdb_idl *idl)
{
    const struct ovsrec_bridge *row;

    OVSREC_BRIDGE_FOR_EACH (row, idl) {
        struct ofproto_dpif *ofproto = ofproto_dpif_lookup_by_name(row->name);

        put_zones(w, &row->external_ids);
        if (ofproto) {
            state_put_named(w, STATE_BRIDGE, NULL, 0, row->name);
            state_save_openflow(w, &ofproto->up);
            state_save_macs(w, ofproto);
        }
    }
    state_save_neighbors(w);
}

/* Restoring. */

struct restorer {
    struct state_reader *r;
    const struct ovsdb_idl *idl;
    struct conntrack *ct;       /* Null without a userspace datapath. */
    long long int now;

    struct ofproto_dpif *ofproto;       /* Null if it is gone. */
    struct state_bridge bridge;
    const struct dpif_backer *backer;   /* That of 'ct'. */
    char *failed_port;

    /* Several owners can share a zone, so one that remains is enough. */
    unsigned long *owned_zones, *kept_zones;
};

static void
note_zone(struct restorer *s, struct ofpbuf *record)
{
    const ovs_be32 *number = ofpbuf_try_pull(record, sizeof *number);
    char *owner = state_pull_name(record);
    char *key = xasprintf(ZONE_PREFIX"%s", owner);
    uint32_t zone = number ? ntohl(*number) : N_ZONES;
    const struct ovsrec_bridge *row;

    if (zone < N_ZONES) {
        bitmap_set1(s->owned_zones, zone);
        OVSREC_BRIDGE_FOR_EACH (row, s->idl) {
            if (smap_get_uint(&row->external_ids, key, N_ZONES) == zone) {
                bitmap_set1(s->kept_zones, zone);
            }
        }
    }
    free(key);
    free(owner);
}

static void
begin_bridge(struct restorer *s, struct ofpbuf *record)
{
    char *name = state_pull_name(record);

    s->ofproto = ofproto_dpif_lookup_by_name(name);
    state_bridge_end(&s->bridge);
    state_bridge_begin(&s->bridge, s->ofproto ? &s->ofproto->up : NULL);
    if (s->ofproto) {
        ofproto_dpif_note_carriers(s->ofproto);
        if (strcmp(s->ofproto->up.type, "system") != 0) {
            s->backer = s->ofproto->backer;
        }
    }
    free(name);
}

static void
note_port(struct restorer *s, struct ofpbuf *record)
{
    const ovs_be32 *number = ofpbuf_try_pull(record, sizeof *number);
    char *name = state_pull_name(record);
    const struct ovsrec_interface *row;

    if (number && !state_bridge_note_port(&s->bridge,
                                          u16_to_ofp(ntohl(*number)), name)) {
        OVSREC_INTERFACE_FOR_EACH (row, s->idl) {
            if (!s->failed_port && !strcmp(row->name, name)
                && (row->error || !s->ofproto)) {
                s->failed_port = xstrdup(name);
            }
        }
    }
    free(name);
}

/* A policy's id is particular to a process. */
static uint32_t
find_policy(const struct restorer *s, const struct conn_key *key)
{
    unsigned int id = 0;
    char *name = NULL;
    bool unwildcard;

    if (s->backer && ofproto_dpif_ct_zone_timeout_policy_get_name(
            s->backer, key->zone, ntohs(key->dl_type), key->nw_proto, &name,
            &unwildcard)) {
        str_to_uint(name, 10, &id);
    }
    free(name);
    return id;
}

static enum state_fate
restore_connection(const struct restorer *s, struct ofpbuf *record)
{
    struct state_conn c;
    long long int ms_left;

    if (!state_conn_parse(record, &c)) {
        return STATE_REFUSED;
    } else if (!s->ct) {
        return STATE_PORT_GONE;
    } else if (bitmap_is_set(s->owned_zones, c.keys[0].zone)
               && !bitmap_is_set(s->kept_zones, c.keys[0].zone)) {
        return STATE_ZONE_GONE;
    } else if ((ms_left = state_still_left(s->r, c.head.ms_left)) <= 0) {
        return STATE_EXPIRED;
    }
    return state_conn_restore(s->ct, &c, s->now + ms_left,
                              c.head.flags & STATE_CONN_POLICY
                              ? find_policy(s, &c.keys[0]) : 0);
}

static void
restore_record(struct restorer *s, enum state_type type, struct ofpbuf *record)
{
    struct state_reader *r = s->r;

    switch (type) {
    case STATE_ZONE:
        note_zone(s, record);
        break;
    case STATE_BRIDGE:
        begin_bridge(s, record);
        break;
    case STATE_PORT:
        note_port(s, record);
        break;
    case STATE_OPENFLOW:
        state_restore_openflow(r, &s->bridge, record);
        break;
    case STATE_MAC:
        r->counts[STATE_MACS][state_restore_mac(r, s->ofproto, record)]++;
        break;
    case STATE_NEIGHBOR:
        r->counts[STATE_NEIGHBORS][state_restore_neighbor(r, record)]++;
        break;
    case STATE_LACP:
        r->counts[STATE_SESSIONS][state_restore_lacp(r, record)]++;
        break;
    case STATE_BFD:
        r->counts[STATE_SESSIONS][state_restore_bfd(r, record)]++;
        break;
    case STATE_CONNECTION:
        r->counts[STATE_CONNECTIONS][restore_connection(s, record)]++;
        break;
    case STATE_END:
    default:
        break;
    }
}

/* Gives the bridges, which have just been configured from 'idl', and 'ct' what
 * 'r' has for them.  Returns the name of a port that worked when the file was
 * saved and now has an error, or null.  The caller must free that. */
char *
state_restore(struct state_reader *r, const struct ovsdb_idl *idl,
              struct conntrack *ct)
{
    struct restorer s = {
        .r = r,
        .idl = idl,
        .ct = ct,
        .now = time_msec(),
        .owned_zones = bitmap_allocate(N_ZONES),
        .kept_zones = bitmap_allocate(N_ZONES),
    };
    enum state_type type;
    struct ofpbuf record;

    while ((type = state_read(r, &record)) != STATE_END) {
        restore_record(&s, type, &record);
    }
    state_bridge_end(&s.bridge);
    bitmap_free(s.owned_zones);
    bitmap_free(s.kept_zones);
    return s.failed_port;
}
