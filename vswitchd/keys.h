/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_KEYS_H
#define VSWITCHD_KEYS_H 1

/* The names and ranges of Spillway's other_config keys. */

#include <stdbool.h>
#include <stdint.h>

struct ds;
struct sockaddr_storage;

#define SPILLWAY_DEFAULT_TARGET_US 1000
#define SPILLWAY_DEFAULT_CHECKPOINT_MS 2000
#define SPILLWAY_DEFAULT_MAX_AGE 600

#define SPILLWAY_ADDRESS_RANGE "IP[:PORT], with an IPv6 address in brackets"

enum spillway_key_id {
    KEY_BACKLOG_SIZE,
    KEY_BACKLOG_TARGET_US,
    KEY_TX_BACKLOG_SIZE,
    KEY_ECMP_FASTPATH,
    KEY_ECMP_HASH,
    KEY_ECMP_HASH_SEED,
    KEY_ECMP_RESILIENT,
    KEY_ECMP_REROUTE,
    KEY_ECMP_HOLD_DOWN_MS,
    KEY_UPCALL_SHARE,
    KEY_PMD_CPU_AUTO,
    KEY_CONNTRACK_LIMIT,
    KEY_CONNTRACK_HOST_LIMIT,
    KEY_STATE_CHECKPOINT_MS,
    KEY_STATE_MAX_AGE,
    KEY_STATE_FILE,
    KEY_STATE_SYNC_LISTEN,
    KEY_STATE_SYNC_PEERS,
    KEY_NAT_LOG_COLLECTOR,
    KEY_BACKLOG_ENABLE,
    N_SPILLWAY_KEYS
};

struct spillway_key {
    const char *name;
    uint32_t fallback;
    bool needs_dpdk;            /* Without DPDK, the default is 0. */
    bool per_interface;         /* Otherwise, in the Open_vSwitch table. */
    bool is_text;               /* Its own module reads it. */
    bool is_address;            /* A text that is IP[:PORT]. */

    /* The value is the index of one of 'words' or, if that is null, a number
     * from 'min' to 'max'. */
    const char *const *words;
    uint32_t min, max;
};

extern const struct spillway_key spillway_keys[N_SPILLWAY_KEYS];

bool spillway_key_parse(const struct spillway_key *, const char *text,
                        bool has_dpdk, uint32_t *value);
bool spillway_key_parse_host_port(const char *host, const char *port,
                                  uint16_t default_port,
                                  struct sockaddr_storage *);
bool spillway_key_parse_address(const char *text, uint16_t default_port,
                                struct sockaddr_storage *);
void spillway_key_format_value(const struct spillway_key *, uint32_t value,
                               struct ds *);
void spillway_key_format_range(const struct spillway_key *, struct ds *);

#endif /* vswitchd/keys.h */
