/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Prefix tracking for IPv6 destinations.
 *
 * The classifier can use its tries only for masks that are prefixes.  Each OVN
 * router has a flow for reserved multicast addresses whose mask is not
 * one, fff0:ffff:...:ffff, so every destination gets a megaflow of its own.
 * But a packet cannot match a flow unless it matches the run of ones that the
 * mask starts with, so that run can stand for the flow in a trie. */

#include <config.h>
#include "ovs/prefix.h"

#include "classifier.h"
#include "flow.h"
#include "ofproto/ofproto-provider.h"
#include "ovs-atomic.h"
#include "ovs/spillway-hooks.h"

static atomic_bool tracking;

/* True during the reconfiguration that turns tracking on or off.  The main
 * thread's alone. */
static bool changed;

static bool
is_tracking(void)
{
    bool enabled;

    atomic_read_relaxed(&tracking, &enabled);
    return enabled;
}

/* A subtable keeps the length that it was given, so this may change at any
 * time. */
void
spillway_prefix_set_tracking(bool enable)
{
    changed = enable != is_tracking();
    atomic_store_relaxed(&tracking, enable);
}

/* Takes the 'settings' that the bridge is about to give a table, and sees to
 * it that they track IPv6 destinations as spillway_prefix_set_tracking() last
 * asked.  A table's own 'prefixes', such as OVN sets, get no field added.
 *
 * 'configure' is ofproto_configure_table(), which not every program that has
 * this file links with. */
void
spillway_prefix_adjust(
    struct ofproto *ofproto, int table_id,
    struct ofproto_table_settings *settings, bool is_default,
    void (*configure)(struct ofproto *, int table_id,
                      const struct ofproto_table_settings *))
{
    unsigned int i = 0;

    while (i < settings->n_prefix_fields
           && settings->prefix_fields[i] != MFF_IPV6_DST) {
        i++;
    }

    if (i == settings->n_prefix_fields) {
        if (is_default && is_tracking()
            && i < ARRAY_SIZE(settings->prefix_fields)) {
            settings->prefix_fields[settings->n_prefix_fields++]
                = MFF_IPV6_DST;
        }
    } else if (changed
               && !classifier_is_empty(&ofproto->tables[table_id].cls)) {
        /* The table has the trie already.  Drop it, so that the bridge builds
         * it again.  That can wait for RCU, so empty tables are spared. */
        struct ofproto_table_settings without = *settings;

        without.n_prefix_fields = i;
        configure(ofproto, table_id, &without);
    }
}

/* Returns the prefix length under which to track 'field' for rules with
 * 'mask', which is not a prefix, or 0 to leave them out. */
unsigned int
spillway_prefix_len(const struct minimask *mask, const struct mf_field *field)
{
    unsigned int length = 0;

    if (field->id == MFF_IPV6_DST && is_tracking()) {
        for (unsigned int i = 0; i < 4 && length == 32 * i; i++) {
            ovs_be32 word = minimask_get_be32(mask, field->flow_be32ofs + i);

            length += clz32(~ntohl(word));
        }
    }
    return length;
}
