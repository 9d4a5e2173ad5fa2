/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "vswitchd/keys.h"

#include <strings.h>

#include "conntrack/datapath.h"
#include "dpif-netdev-ecmp.h"
#include "nexthop/links.h"
#include "nexthop/select.h"
#include "openvswitch/dynamic-string.h"
#include "packets.h"
#include "socket-util.h"
#include "util.h"

#define MAX_BACKLOG_SIZE (1u << 24)
#define BLANKS " \t\r\n"

static const char *const booleans[] = { "false", "true", NULL };
static const char *const modes[] = { [FASTPATH_OFF] = "off",
                                     [FASTPATH_ON] = "on",
                                     [FASTPATH_VERIFY] = "verify",
                                     NULL };
static const char *const hashes[] = {
    [SELECT_HASH_STOCK] = "stock", [SELECT_HASH_5TUPLE] = "5-tuple",
    [SELECT_HASH_TUNNEL] = "tunnel", NULL
};

BUILD_ASSERT_DECL(FASTPATH_OFF == 0 && SELECT_HASH_STOCK == 0);

const struct spillway_key spillway_keys[N_SPILLWAY_KEYS] = {
    [KEY_BACKLOG_SIZE] = { "pmd-backlog-size", 131072, .needs_dpdk = true,
                           .max = MAX_BACKLOG_SIZE },
    [KEY_BACKLOG_TARGET_US] = { "pmd-backlog-target-us",
                                SPILLWAY_DEFAULT_TARGET_US,
                                .min = 10, .max = 10 * 1000 * 1000 },
    [KEY_TX_BACKLOG_SIZE] = { "pmd-tx-backlog-size", 32768, .needs_dpdk = true,
                              .max = MAX_BACKLOG_SIZE },
    [KEY_ECMP_FASTPATH] = { "ecmp-fastpath", FASTPATH_ON, .needs_dpdk = true,
                            .words = modes },
    [KEY_ECMP_HASH] = { "ecmp-hash", SELECT_HASH_5TUPLE, .needs_dpdk = true,
                        .words = hashes },
    [KEY_ECMP_HASH_SEED] = { "ecmp-hash-seed", .max = UINT32_MAX },
    [KEY_ECMP_RESILIENT] = { "ecmp-resilient", true, .needs_dpdk = true,
                             .words = booleans },
    [KEY_ECMP_REROUTE] = { "ecmp-reroute", true, .needs_dpdk = true,
                           .words = booleans },
    [KEY_ECMP_HOLD_DOWN_MS] = { "ecmp-hold-down-ms",
                                SELECT_DEFAULT_HOLD_DOWN_MS, .max = 600000 },
    [KEY_UPCALL_SHARE] = { "pmd-upcall-share", UPCALL_QUEUE_DEFAULT_SHARE,
                           .min = 1, .max = 100 },
    [KEY_PMD_CPU_AUTO] = { "pmd-cpu-auto", .max = 1024 },
    [KEY_CONNTRACK_LIMIT] = { "conntrack-limit", CONN_DEFAULT_LIMIT,
                              .min = 1, .max = UINT32_MAX },
    [KEY_CONNTRACK_HOST_LIMIT] = { "conntrack-host-limit", .max = INT32_MAX },
    [KEY_STATE_CHECKPOINT_MS] = { "state-checkpoint-ms",
                                  SPILLWAY_DEFAULT_CHECKPOINT_MS,
                                  .max = 3600 * 1000 },
    [KEY_STATE_MAX_AGE] = { "state-max-age", SPILLWAY_DEFAULT_MAX_AGE,
                            .min = 1, .max = 24 * 3600 },
    [KEY_STATE_FILE] = { "state-file", .is_text = true },
    [KEY_STATE_SYNC_LISTEN] = { "state-sync-listen", .is_text = true },
    [KEY_STATE_SYNC_PEERS] = { "state-sync-peers", .is_text = true },
    [KEY_NAT_LOG_COLLECTOR] = { "nat-log-collector", .is_text = true,
                                .is_address = true },
    [KEY_BACKLOG_ENABLE] = { "backlog-enable", true, .per_interface = true,
                             .words = booleans },
};

/* Returns false unless 'host' is an IP address and 'port' is from 1 to 65535.
 * Either may be null, which for 'port' means 'default_port'. */
bool
spillway_key_parse_host_port(const char *host, const char *port,
                             uint16_t default_port,
                             struct sockaddr_storage *address)
{
    unsigned int number = default_port;
    struct in6_addr ipv6;
    ovs_be32 ipv4;
    bool ok = (host && (!port || str_to_uint(port, 10, &number))
               && number && number <= UINT16_MAX);

    memset(address, 0, sizeof *address);
    if (ok && ip_parse(host, &ipv4)) {
        *(struct sockaddr_in *) address = (struct sockaddr_in) {
            .sin_family = AF_INET, .sin_port = htons(number),
            .sin_addr.s_addr = ipv4,
        };
    } else if (ok && ipv6_parse(host, &ipv6)) {
        *(struct sockaddr_in6 *) address = (struct sockaddr_in6) {
            .sin6_family = AF_INET6, .sin6_port = htons(number),
            .sin6_addr = ipv6,
        };
    }
    return address->ss_family != AF_UNSPEC;
}

/* Returns false unless 'text' is IP[:PORT]. */
bool
spillway_key_parse_address(const char *text, uint16_t default_port,
                           struct sockaddr_storage *address)
{
    char *copy = xstrdup(text + strspn(text, BLANKS)), *host, *port;
    size_t length = strcspn(copy, BLANKS);
    bool ok = !copy[length + strspn(copy + length, BLANKS)];

    copy[length] = '\0';
    inet_parse_host_port_tokens(copy, &host, &port);
    ok = ok && spillway_key_parse_host_port(host, port, default_port, address);
    free(copy);
    return ok;
}

/* Stores in '*value' the value in 'text', or the default if 'text' is null or
 * bad.  Returns false if it is bad. */
bool
spillway_key_parse(const struct spillway_key *key, const char *text,
                   bool has_dpdk, uint32_t *value)
{
    struct sockaddr_storage address;
    long long int number;

    *value = has_dpdk || !key->needs_dpdk ? key->fallback : 0;
    if (!text || key->is_text) {
        return (!text || !key->is_address
                || spillway_key_parse_address(text, 1, &address));
    }

    if (key->words) {
        for (uint32_t i = 0; key->words[i]; i++) {
            if (!strcasecmp(text, key->words[i])) {
                *value = i;
                return true;
            }
        }
        return false;
    }

    if (!str_to_llong(text, 10, &number)
        || number < key->min || number > key->max) {
        return false;
    }
    *value = number;
    return true;
}

void
spillway_key_format_value(const struct spillway_key *key, uint32_t value,
                          struct ds *ds)
{
    if (key->is_address) {
        ds_put_cstr(ds, "none");
    } else if (key->words) {
        ds_put_cstr(ds, key->words[value]);
    } else {
        ds_put_format(ds, "%"PRIu32, value);
    }
}

void
spillway_key_format_range(const struct spillway_key *key, struct ds *ds)
{
    if (key->is_address) {
        ds_put_cstr(ds, SPILLWAY_ADDRESS_RANGE);
    } else if (key->words) {
        for (size_t i = 0; key->words[i]; i++) {
            ds_put_format(ds, "%s%s", !i ? "" : key->words[i + 1] ? ", "
                                                                  : " or ",
                          key->words[i]);
        }
    } else {
        ds_put_format(ds, "a whole number from %"PRIu32" to %"PRIu32,
                      key->min, key->max);
    }
}
