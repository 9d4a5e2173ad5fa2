/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "state/snapshot.h"

#include "bitmap.h"
#include "lib/vswitch-idl.h"
#include "ofproto/ofproto-dpif.h"
#include "ovs/state-hooks.h"
#include "simap.h"
#include "state/bridge.h"
#include "state/connections.h"
#include "state/neighbors.h"
#include "timeval.h"

#define N_ZONES (UINT16_MAX + 1)

/* ovn-controller notes each zone's owner in its bridge's external_ids. */
#define ZONE_PREFIX "ct-zone-"

/* Adds to 'owners' the zone of each. */
void
state_get_zone_owners(const struct ovsdb_idl *idl, struct simap *owners)
{
    const struct ovsrec_bridge *row;
    const struct smap_node *node;
    unsigned int zone;

    OVSREC_BRIDGE_FOR_EACH (row, idl) {
        SMAP_FOR_EACH (node, &row->external_ids) {
            if (!strncmp(node->key, ZONE_PREFIX, strlen(ZONE_PREFIX))
                && str_to_uint(node->value, 10, &zone) && zone < N_ZONES) {
                simap_put(owners, node->key + strlen(ZONE_PREFIX), zone);
            }
        }
    }
}

static void
put_zones(struct state_writer *w, const struct ovsdb_idl *idl)
{
    struct simap owners = SIMAP_INITIALIZER(&owners);
    const struct simap_node *node;

    state_get_zone_owners(idl, &owners);
    SIMAP_FOR_EACH (node, &owners) {
        ovs_be32 number = htonl(node->data);

        state_put_named(w, STATE_ZONE, &number, sizeof number, node->name);
    }
    simap_destroy(&owners);
}

/* Appends all but the connections. */
void
state_save_bridges(struct state_writer *w, const struct ovsdb_idl *idl,
                   enum state_rules rules)
{
    bool has_rules = rules != STATE_NO_RULES;
    const struct ovsrec_bridge *row;

    put_zones(w, idl);
    OVSREC_BRIDGE_FOR_EACH (row, idl) {
        struct ofproto_dpif *ofproto = ofproto_dpif_lookup_by_name(row->name);

        if (ofproto) {
            state_put_named(w, has_rules ? STATE_BRIDGE
                                         : STATE_BRIDGE_NO_RULES,
                            NULL, 0, row->name);
            if (has_rules) {
                state_save_rules(w, &ofproto->up, row,
                                 rules == STATE_RULES_LASTING);
            }
            state_save_macs(w, ofproto, has_rules);
        }
    }
    state_save_neighbors(w);
}

/* Appends what stands for the connections, when a journal has those. */
void
state_save_journal(struct state_writer *w)
{
    static const struct state_mark mark;

    state_marks_add_journal(&w->marks, state_writer_next_offset(w));
    state_put(w, STATE_JOURNAL, &mark, sizeof mark, NULL, 0);
}

/* Restoring. */

struct restorer {
    struct state_reader *r;
    const struct ovsdb_idl *idl;
    struct conntrack *ct;       /* Null without a userspace datapath. */
    const char *why_no_rules;
    bool (*read_journal)(struct state_reader *, struct conntrack *);
    long long int now;
    char *shortfall;

    /* The last bridge. */
    struct ofproto_dpif *ofproto;       /* Null if it is gone. */
    bool has_rules;
    const struct dpif_backer *backer;   /* That of 'ct'. */

    /* The last zone of connections. */
    bool has_mark, is_revoked;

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
begin_bridge(struct restorer *s, enum state_type type, struct ofpbuf *record)
{
    char *name = state_pull_name(record);
    enum state_fate fate = STATE_OUTDATED;

    s->ofproto = ofproto_dpif_lookup_by_name(name);
    if (s->ofproto) {
        ofproto_dpif_note_carriers(s->ofproto);
        if (strcmp(s->ofproto->up.type, "system") != 0) {
            s->backer = s->ofproto->backer;
        }
    }

    if (type == STATE_BRIDGE) {
        fate = state_restore_rules(s->r, name, s->idl, s->why_no_rules);
    }
    s->has_rules = fate == STATE_RESTORED;
    if (fate == STATE_REFUSED && !s->shortfall) {
        s->shortfall = xasprintf("on bridge %s, %s", name,
                                 smap_get(&s->r->cold_bridges, name));
    }
    free(name);
}

static void
note_port(struct restorer *s, struct ofpbuf *record)
{
    char *name = (ofpbuf_try_pull(record, sizeof(ovs_be32))
                  ? state_pull_name(record) : NULL);
    const struct ovsrec_interface *row;

    if (name && !s->shortfall
        && !(s->ofproto && shash_find(&s->ofproto->up.port_by_name, name))) {
        OVSREC_INTERFACE_FOR_EACH (row, s->idl) {
            if (!strcmp(row->name, name) && (row->error || !s->ofproto)) {
                s->shortfall = xasprintf("port %s has failed", name);
                break;
            }
        }
    }
    free(name);
}

static void
begin_zone(struct restorer *s, struct ofpbuf *record)
{
    const struct state_zone *zone = ofpbuf_try_pull(record, sizeof *zone);

    s->has_mark = zone != NULL;
    s->is_revoked = !zone || state_mark_is_revoked(&zone->mark);
    if (zone) {
        state_marks_add_zone(&s->r->marks, ntohl(zone->zone),
                             (const uint8_t *) &zone->mark - s->r->data);
    }
}

/* A policy's id is particular to a process. */
static uint32_t
find_policy(const struct restorer *s, const union conn_key *key)
{
    unsigned int id = 0;
    char *name = NULL;
    bool unwildcard;

    if (s->backer && ofproto_dpif_ct_zone_timeout_policy_get_name(
            s->backer, key->zone,
            conn_key_is_ipv6(key) ? ETH_TYPE_IPV6 : ETH_TYPE_IP, key->proto,
            &name, &unwildcard)) {
        str_to_uint(name, 10, &id);
    }
    free(name);
    return id;
}

static bool
is_zone_gone(const struct restorer *s, uint16_t zone)
{
    return (bitmap_is_set(s->owned_zones, zone)
            && !bitmap_is_set(s->kept_zones, zone));
}

static void
restore_journal(struct restorer *s, struct ofpbuf *record)
{
    const struct state_mark *mark = ofpbuf_try_pull(record, sizeof *mark);
    uint64_t *counts = s->r->counts[STATE_CONNECTIONS];
    size_t zone;

    if (!mark || !s->ct || s->r->has_journal) {
        return;
    }
    s->r->has_journal = true;
    state_marks_add_journal(&s->r->marks, (const uint8_t *) mark - s->r->data);
    if (state_mark_is_revoked(mark)) {
        conntrack_flush(s->ct, NULL);
    } else if (!s->read_journal(s->r, s->ct) && !s->shortfall) {
        s->shortfall = xstrdup("the journal of connections cannot be read");
    }

    BITMAP_FOR_EACH_1 (zone, N_ZONES, s->owned_zones) {
        uint32_t n = conn_limits_count(&s->ct->limits, zone);

        if (n && is_zone_gone(s, zone)) {
            conntrack_flush(s->ct, &(uint16_t) { zone });
            counts[STATE_RESTORED] -= MIN(n, counts[STATE_RESTORED]);
            counts[STATE_ZONE_GONE] += n;
        }
    }
}

static enum state_fate
restore_connection(const struct restorer *s, struct ofpbuf *record)
{
    struct state_conn c;
    long long int ms_left;

    if (!state_conn_parse(record, &c)) {
        return STATE_REFUSED;
    } else if (s->is_revoked) {
        return STATE_OUTDATED;
    } else if (!s->ct) {
        return STATE_PORT_GONE;
    } else if (is_zone_gone(s, ntohs(c.head.zone))) {
        return STATE_ZONE_GONE;
    } else if ((ms_left = state_still_left(s->r, c.head.ms_left)) <= 0) {
        return STATE_EXPIRED;
    }
    return state_conn_restore(s->ct, &c, s->now, ms_left,
                              c.head.flags & STATE_CONN_POLICY
                              ? find_policy(s, &c.info.tuples->key) : 0);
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
    case STATE_BRIDGE_NO_RULES:
        begin_bridge(s, type, record);
        break;
    case STATE_PORT:
        note_port(s, record);
        break;
    case STATE_MAC:
        r->counts[STATE_MACS][state_restore_mac(r, s->ofproto, s->has_rules,
                                                record)]++;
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
    case STATE_ZONE_START:
        begin_zone(s, record);
        break;
    case STATE_CONNECTION:
        r->marks.incomplete |= !s->has_mark;
        r->counts[STATE_CONNECTIONS][restore_connection(s, record)]++;
        break;
    case STATE_JOURNAL:
        restore_journal(s, record);
        break;
    case STATE_BRIDGE_SETUP:
    case STATE_OPENFLOW:
    case STATE_PORT_CONFIG:
    case STATE_PORT_RETIRED:
    case STATE_TABLE:
    case STATE_END:
    default:
        break;
    }
}

/* Gives the bridges, which have just been configured from 'idl', and 'ct' what
 * 'r' has for them.  If 'why_no_rules' is nonnull, that is no rules.
 *
 * Returns null, or what worked when the file was saved and now fails.  The
 * caller must free that. */
char *
state_restore(struct state_reader *r, const struct ovsdb_idl *idl,
              struct conntrack *ct, const char *why_no_rules,
              bool (*read_journal)(struct state_reader *, struct conntrack *))
{
    struct restorer s = {
        .r = r,
        .idl = idl,
        .ct = ct,
        .why_no_rules = why_no_rules,
        .read_journal = read_journal,
        .now = time_msec(),
        .owned_zones = bitmap_allocate(N_ZONES),
        .kept_zones = bitmap_allocate(N_ZONES),
    };
    enum state_type type;
    struct ofpbuf record;

    if (ct) {
        state_expect_connections(ct, r);
    }
    while ((type = state_read(r, &record)) != STATE_END) {
        restore_record(&s, type, &record);
    }
    bitmap_free(s.owned_zones);
    bitmap_free(s.kept_zones);
    return s.shortfall;
}
