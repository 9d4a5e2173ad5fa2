/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/ct.h"

#include "netlink.h"

/* Returns true if the NAT in 'nat' names a direction, and so is for making a
 * connection. */
static bool
parse_nat(const struct nlattr *nat, struct fastpath_ct *ct)
{
    const struct nlattr *address, *port;
    bool source = nl_attr_find_nested(nat, OVS_NAT_ATTR_SRC) != NULL;
    bool destination = nl_attr_find_nested(nat, OVS_NAT_ATTR_DST) != NULL;

    ct->nat = true;
    address = nl_attr_find_nested(nat, OVS_NAT_ATTR_IP_MIN);
    if (address) {
        memcpy(&ct->nat_address, nl_attr_get(address),
               MIN(nl_attr_get_size(address), sizeof ct->nat_address));
        ct->nat_source = source;
        ct->nat_destination = destination;
    }
    port = nl_attr_find_nested(nat, OVS_NAT_ATTR_PROTO_MIN);
    ct->nat_port = port ? htons(nl_attr_get_u16(port)) : 0;
    return source || destination;
}

/* Adds to '*ct', which must be all zeros, what action 'a' does to a packet
 * that makes no connection.  Returns false if only stock can do that. */
bool
fastpath_ct_parse(const struct nlattr *a, struct fastpath_ct *ct)
{
    bool needs_commit = false;
    const struct nlattr *b;
    unsigned int left;

    NL_NESTED_FOR_EACH_UNSAFE (b, left, a) {
        const uint8_t *payload = nl_attr_get(b);

        switch (nl_attr_type(b)) {
        case OVS_CT_ATTR_FORCE_COMMIT:
            ct->force = true;
            /* fall through */
        case OVS_CT_ATTR_COMMIT:
            ct->commit = true;
            break;

        case OVS_CT_ATTR_ZONE:
            ct->zone = nl_attr_get_u16(b);
            break;

        case OVS_CT_ATTR_MARK:
            memcpy(&ct->mark, payload, sizeof ct->mark);
            memcpy(&ct->mark_mask, payload + sizeof ct->mark, sizeof ct->mark);
            break;

        case OVS_CT_ATTR_LABELS:
            ct->sets_label = true;
            memcpy(&ct->label, payload, sizeof ct->label);
            memcpy(&ct->label_mask, payload + sizeof ct->label,
                   sizeof ct->label);
            break;

        case OVS_CT_ATTR_NAT:
            needs_commit = parse_nat(b, ct);
            break;

        case OVS_CT_ATTR_EVENTMASK:
        case OVS_CT_ATTR_TIMEOUT:
            break;

        default:
            return false;
        }
    }

    /* Stock warns of such an action. */
    return ct->commit || !needs_commit;
}
