/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef STATE_FORMAT_H
#define STATE_FORMAT_H 1

/* The state file, which Documentation/state-format.rst describes.
 *
 * Every later release must read what this one writes.  A record may grow a new
 * type, which old readers skip.  Any other change needs a new version. */

#include "openvswitch/types.h"
#include "util.h"

#define STATE_MAGIC "SPILLWAY"
#define STATE_VERSION 1

struct state_header {
    char magic[8];
    ovs_be32 version;
    ovs_32aligned_be64 saved_at_ms;     /* Times in records count from this. */
};
BUILD_ASSERT_DECL(sizeof(struct state_header) == 20);

/* A record starts with a word that has its type in the top byte, and below
 * that the size of the rest.  Zeros pad it to a multiple of 4 bytes. */
#define STATE_MAX_RECORD 0xffffff

enum state_type {
    STATE_END = 1,              /* The CRC-32 of all before that. */
    STATE_ZONE,                 /* A number, and the name of its owner. */
    STATE_BRIDGE,               /* A name.  Its rules and addresses follow. */
    STATE_PORT,                 /* An OpenFlow number, and a name. */
    STATE_OPENFLOW,             /* A flow's age in ms, and a message. */
    STATE_MAC,
    STATE_NEIGHBOR,
    STATE_LACP,
    STATE_BFD,
    STATE_CONNECTION,
    STATE_BRIDGE_SETUP,         /* A 'struct state_bridge'. */
    STATE_BRIDGE_NO_RULES,      /* A name.  Only addresses follow. */
    STATE_ZONE_START,           /* A 'struct state_zone'. */
    STATE_PORT_CONFIG,          /* An OpenFlow number, and OFPPC_* of 1.0. */
    STATE_TABLE,                /* A 'struct state_table'. */
    STATE_PORT_RETIRED,         /* The OpenFlow number of a removed port. */
    STATE_JOURNAL,              /* A mark.  The connections are in that. */
};

/* Zeros, while the part of the file that it starts is in force.  What revokes
 * it is CRC-32's polynomial, so the file's checksum stays right. */
struct state_mark {
    uint8_t bytes[8];
};
#define STATE_MARK_REVOKED { { 0x41, 0x06, 0x71, 0xdb, 0x01 } }

struct state_bridge {
    struct state_mark mark;
    ovs_be32 uuid[4];           /* Of its row in the database. */
    uint8_t is_secure;
    uint8_t has_controller;
    uint8_t is_kernels;
    uint8_t frags;              /* OFPC_FRAG_*. */
    ovs_be32 boot_id[4];        /* Zeros if it may outlast a boot. */
};
BUILD_ASSERT_DECL(sizeof(struct state_bridge) == 44);

struct state_zone {
    struct state_mark mark;
    ovs_be32 zone;
};
BUILD_ASSERT_DECL(sizeof(struct state_zone) == 12);

struct state_table {
    uint8_t id;
    uint8_t miss;               /* 0: default, 1: controller, 2: continue,
                                 * 3: drop. */
    uint8_t evicts;
    uint8_t reports_vacancy;
    uint8_t vacancy_down, vacancy_up;
};
BUILD_ASSERT_DECL(sizeof(struct state_table) == 6);

#define STATE_FOR_EVER UINT32_MAX

/* Each of these four is followed by a name. */

struct state_mac {              /* Of the port. */
    ovs_be32 ms_left;           /* Or STATE_FOR_EVER. */
    struct eth_addr mac;
    ovs_be16 vlan;
};
BUILD_ASSERT_DECL(sizeof(struct state_mac) == 12);

struct state_neighbor {         /* Of the bridge. */
    ovs_be32 ms_left;
    uint8_t address[16];        /* IPv4 is mapped. */
    struct eth_addr mac;
    uint8_t zeros[2];
};
BUILD_ASSERT_DECL(sizeof(struct state_neighbor) == 28);

struct state_lacp {             /* Of the interface. */
    ovs_be32 ms_left;
    uint8_t partner[15];        /* As in its LACPDUs, from system priority. */
    uint8_t gives_key;          /* 1 if the bond takes its key from this. */
};
BUILD_ASSERT_DECL(sizeof(struct state_lacp) == 20);

struct state_bfd {              /* Of the interface. */
    ovs_be32 ms_left;
    ovs_be32 discriminator;
    ovs_be32 remote_discriminator;
    ovs_be32 remote_min_tx_ms;
    ovs_be32 remote_min_rx_ms;
    ovs_be16 udp_src;
    uint8_t remote_multiplier;
    uint8_t remote_diagnostic;
};
BUILD_ASSERT_DECL(sizeof(struct state_bfd) == 24);

/* After this come the original and the reply tuple, then for TCP each side's
 * 'struct state_tcp', and then what 'flags' name, in their order. */
struct state_connection {
    ovs_be32 ms_left;
    ovs_be32 mark;
    ovs_be16 zone;
    uint8_t protocol;
    uint8_t flags;              /* STATE_CONN_*. */
    uint8_t nat;                /* 1: source, 2: its port, 4 and 8: the same
                                 * for the destination. */
    uint8_t progress;           /* Other than for TCP, from 0 to 2. */
    uint8_t zeros[2];
};
BUILD_ASSERT_DECL(sizeof(struct state_connection) == 16);

enum {
    STATE_CONN_IPV6 = 1 << 0,
    STATE_CONN_POLICY = 1 << 1,     /* It has its zone's timeout policy. */
    STATE_CONN_LABEL = 1 << 2,      /* 16 bytes. */
    STATE_CONN_RELATED = 1 << 3,    /* Its parent's tuple, and protocol. */
    STATE_CONN_HELPER = 1 << 4,     /* A 'struct state_helper'. */
};

struct state_tcp {
    ovs_be32 sent;
    ovs_be32 may_send;
    ovs_be16 max_window;
    uint8_t scale;
    uint8_t state;
};
BUILD_ASSERT_DECL(sizeof(struct state_tcp) == 12);

struct state_helper {
    ovs_be32 skew;
    uint8_t skews_replies;
    char name[11];              /* Padded with at least one zero. */
};
BUILD_ASSERT_DECL(sizeof(struct state_helper) == 16);

#endif /* state/format.h */
