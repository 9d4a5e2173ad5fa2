/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "state/neighbors.h"

#include "mac-learning.h"
#include "ofproto/ofproto-dpif.h"
#include "ovs/state-hooks.h"
#include "timeval.h"

/* Static addresses count as rules. */
void
state_save_macs(struct state_writer *w, const struct ofproto_dpif *bridge,
                bool with_rules)
{
    struct mac_learning *ml = bridge->ml;
    const struct mac_entry *e;

    ovs_rwlock_rdlock(&ml->rwlock);
    LIST_FOR_EACH (e, lru_node, &ml->lrus) {
        const void *bundle = mac_entry_get_port(ml, e);
        struct state_mac mac = {
            .ms_left = (e->expires == MAC_ENTRY_AGE_STATIC_ENTRY
                        ? htonl(STATE_FOR_EVER)
                        : state_ms_left(w, e->expires * 1000LL)),
            .mac = e->mac,
            .vlan = htons(e->vlan),
        };

        if (bundle && (with_rules || mac.ms_left != htonl(STATE_FOR_EVER))) {
            state_put_named(w, STATE_MAC, &mac, sizeof mac,
                            ofproto_dpif_bundle_name(bundle));
            w->counts[STATE_MACS]++;
        }
    }
    ovs_rwlock_unlock(&ml->rwlock);
}

static void
put_neighbor(const struct spillway_neighbor *neighbor, void *w_)
{
    struct state_writer *w = w_;
    struct state_neighbor record = {
        .ms_left = state_ms_left(w, neighbor->expires),
        .mac = neighbor->mac,
    };

    memcpy(record.address, &neighbor->address, sizeof record.address);
    state_put_named(w, STATE_NEIGHBOR, &record, sizeof record,
                    neighbor->bridge);
    w->counts[STATE_NEIGHBORS]++;
}

static void
put_lacp(const struct spillway_lacp *lacp, void *w_)
{
    struct state_writer *w = w_;
    struct state_lacp record = {
        .ms_left = state_ms_left(w, lacp->expires),
        .gives_key = lacp->gives_key,
    };

    memcpy(record.partner, lacp->partner, sizeof record.partner);
    state_put_named(w, STATE_LACP, &record, sizeof record, lacp->name);
    w->counts[STATE_SESSIONS]++;
}

static void
put_bfd(const struct spillway_bfd *bfd, void *w_)
{
    struct state_writer *w = w_;
    struct state_bfd record = {
        .ms_left = state_ms_left(w, bfd->expires),
        .discriminator = htonl(bfd->disc),
        .remote_discriminator = htonl(bfd->rmt_disc),
        .remote_min_tx_ms = htonl(bfd->rmt_min_tx),
        .remote_min_rx_ms = htonl(bfd->rmt_min_rx),
        .udp_src = htons(bfd->udp_src),
        .remote_multiplier = bfd->rmt_mult,
        .remote_diagnostic = bfd->rmt_diag,
    };

    state_put_named(w, STATE_BFD, &record, sizeof record, bfd->name);
    w->counts[STATE_SESSIONS]++;
}

/* Writes all that is not one bridge's. */
void
state_save_neighbors(struct state_writer *w)
{
    tnl_neigh_list(put_neighbor, w);
    lacp_list(put_lacp, w);
    bfd_list(put_bfd, w);
}

/* Restoring. */

static void
learn(struct mac_learning *ml, const struct state_mac *mac, void *bundle,
      long long int ms_left)
{
    struct mac_entry *e;

    ovs_rwlock_wrlock(&ml->rwlock);
    e = mac_learning_insert(ml, mac->mac, ntohs(mac->vlan));
    mac_entry_set_port(ml, e, bundle);
    e->expires = MIN(e->expires, (time_msec() + ms_left) / 1000);
    ovs_rwlock_unlock(&ml->rwlock);
}

/* 'bridge' is null if it is gone. */
enum state_fate
state_restore_mac(const struct state_reader *r,
                  const struct ofproto_dpif *bridge, bool has_rules,
                  struct ofpbuf *record)
{
    const struct state_mac *mac = ofpbuf_try_pull(record, sizeof *mac);
    char *name = state_pull_name(record);
    void *bundle = bridge ? ofproto_dpif_bundle_by_name(bridge, name) : NULL;
    long long int ms_left;
    bool may_learn;

    free(name);
    if (!mac || ntohs(mac->vlan) > VLAN_VID_MASK) {
        return STATE_REFUSED;
    } else if (!bundle) {
        return STATE_PORT_GONE;
    } else if (mac->ms_left == htonl(STATE_FOR_EVER)) {
        return (!has_rules ? STATE_OUTDATED
                : mac_learning_add_static_entry(bridge->ml, mac->mac,
                                                ntohs(mac->vlan), bundle)
                ? STATE_RESTORED : STATE_NO_ROOM);
    } else if ((ms_left = state_still_left(r, mac->ms_left)) <= 0) {
        return STATE_EXPIRED;
    }

    ovs_rwlock_rdlock(&bridge->ml->rwlock);
    may_learn = (mac_learning_may_learn(bridge->ml, mac->mac, ntohs(mac->vlan))
                 && !mac_learning_lookup(bridge->ml, mac->mac,
                                         ntohs(mac->vlan)));
    ovs_rwlock_unlock(&bridge->ml->rwlock);
    if (may_learn) {
        learn(bridge->ml, mac, bundle, ms_left);
    }
    return may_learn ? STATE_RESTORED : STATE_REFUSED;
}

enum state_fate
state_restore_neighbor(const struct state_reader *r, struct ofpbuf *record)
{
    const struct state_neighbor *n = ofpbuf_try_pull(record, sizeof *n);
    long long int ms_left = n ? state_still_left(r, n->ms_left) : 0;
    char *name = state_pull_name(record);
    enum state_fate fate = (!n ? STATE_REFUSED
                            : !ofproto_dpif_lookup_by_name(name)
                            ? STATE_PORT_GONE
                            : ms_left <= 0 ? STATE_EXPIRED : STATE_RESTORED);

    if (fate == STATE_RESTORED) {
        struct spillway_neighbor neighbor = {
            .bridge = name,
            .mac = n->mac,
            .expires = time_msec() + ms_left,
        };

        memcpy(&neighbor.address, n->address, sizeof n->address);
        tnl_neigh_restore(&neighbor);
    }
    free(name);
    return fate;
}

enum state_fate
state_restore_lacp(const struct state_reader *r, struct ofpbuf *record)
{
    const struct state_lacp *l = ofpbuf_try_pull(record, sizeof *l);
    struct spillway_lacp lacp;
    enum state_fate fate;
    char *name;

    if (!l || state_still_left(r, l->ms_left) <= 0) {
        return l ? STATE_EXPIRED : STATE_REFUSED;
    }
    name = state_pull_name(record);
    lacp = (struct spillway_lacp) { .name = name, .gives_key = l->gives_key };
    memcpy(lacp.partner, l->partner, sizeof lacp.partner);
    fate = lacp_restore(&lacp) ? STATE_RESTORED : STATE_PORT_GONE;
    free(name);
    return fate;
}

enum state_fate
state_restore_bfd(const struct state_reader *r, struct ofpbuf *record)
{
    const struct state_bfd *b = ofpbuf_try_pull(record, sizeof *b);
    char *name;
    bool found;

    if (!b || !b->discriminator || !b->remote_multiplier
        || !b->remote_min_rx_ms || !b->remote_min_tx_ms) {
        return STATE_REFUSED;
    } else if (state_still_left(r, b->ms_left) <= 0) {
        return STATE_EXPIRED;
    }
    name = state_pull_name(record);
    found = bfd_restore(&(struct spillway_bfd) {
        .name = name,
        .disc = ntohl(b->discriminator),
        .rmt_disc = ntohl(b->remote_discriminator),
        .rmt_min_tx = ntohl(b->remote_min_tx_ms),
        .rmt_min_rx = ntohl(b->remote_min_rx_ms),
        .udp_src = ntohs(b->udp_src),
        .rmt_mult = b->remote_multiplier,
        .rmt_diag = b->remote_diagnostic,
    });
    free(name);
    return found ? STATE_RESTORED : STATE_PORT_GONE;
}
