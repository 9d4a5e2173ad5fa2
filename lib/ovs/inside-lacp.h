/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_LACP_H
#define OVS_INSIDE_LACP_H 1

/* What the state file needs of all that is private to Open vSwitch's
 * lib/lacp.c.  Only that file includes this. */

#include "ovs/state-hooks.h"

BUILD_ASSERT_DECL(MEMBER_SIZEOF(struct spillway_lacp, partner)
                  == sizeof(struct lacp_info));

void
lacp_list(void (*cb)(const struct spillway_lacp *, void *), void *aux)
{
    const struct member *member;
    const struct lacp *lacp;

    lacp_lock();
    LIST_FOR_EACH (lacp, node, all_lacps) {
        HMAP_FOR_EACH (member, node, &lacp->members) {
            struct spillway_lacp s = {
                .name = member->name,
                .gives_key = member == lacp->key_member,
                .expires = member->rx.t,
            };

            if (member->status == LACP_CURRENT) {
                memcpy(s.partner, &member->partner, sizeof s.partner);
                cb(&s, aux);
            }
        }
    }
    lacp_unlock();
}

bool
lacp_restore(const struct spillway_lacp *s)
{
    struct member *member;
    bool found = false;
    struct lacp *lacp;

    lacp_lock();
    LIST_FOR_EACH (lacp, node, all_lacps) {
        HMAP_FOR_EACH (member, node, &lacp->members) {
            if (!strcmp(member->name, s->name) && member->carrier_up) {
                memcpy(&member->partner, s->partner, sizeof s->partner);
                member->status = LACP_CURRENT;
                timer_set_duration(&member->rx, LACP_RX_MULTIPLIER
                                   * (lacp->fast ? LACP_FAST_TIME_TX
                                                 : LACP_SLOW_TIME_TX));
                timer_set_expired(&member->tx);
                lacp->key_member = s->gives_key ? member : lacp->key_member;
                lacp_update_attached(lacp);
                found = true;
            }
        }
    }
    lacp_unlock();
    return found;
}

#endif /* ovs/inside-lacp.h */
