/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_OFPROTO_DPIF_H
#define OVS_INSIDE_OFPROTO_DPIF_H 1

/* What the state file needs of all that is private to Open vSwitch's
 * ofproto/ofproto-dpif.c.  Only that file includes this. */

#include "ovs/state-hooks.h"

/* Has LACP learn of each port's link now.  It would forget its partner if it
 * did so after a restore. */
void
ofproto_dpif_note_carriers(struct ofproto_dpif *ofproto)
{
    struct ofport_dpif *port;

    HMAP_FOR_EACH (port, up.hmap_node, &ofproto->up.ports) {
        if (port->bundle && port->bundle->lacp) {
            bool carrier = netdev_get_carrier(port->up.netdev);

            port->carrier_seq = netdev_get_carrier_resets(port->up.netdev);
            lacp_member_carrier_changed(port->bundle->lacp, port, carrier);
        }
    }
}

/* 'bundle' is what a bridge's MAC table has for a port. */
const char *
ofproto_dpif_bundle_name(const void *bundle)
{
    return ((const struct ofbundle *) bundle)->name;
}

void *
ofproto_dpif_bundle_by_name(const struct ofproto_dpif *ofproto,
                            const char *name)
{
    struct ofbundle *bundle;

    HMAP_FOR_EACH (bundle, hmap_node, &ofproto->bundles) {
        if (!strcmp(bundle->name, name)) {
            return bundle;
        }
    }
    return NULL;
}

#endif /* ovs/inside-ofproto-dpif.h */
