/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_CONNTRACK_HOOKS_H
#define OVS_CONNTRACK_HOOKS_H 1

/* The calls between Open vSwitch's conntrack and Spillway's connection table.
 * lib/conntrack defines them. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "openvswitch/types.h"
#include "ovs-atomic.h"

struct conn;
struct conn_key;
struct conn_segment;
struct conn_table;
struct conntrack;
struct conntrack_dump;
struct dp_packet;
struct dp_packet_batch;
struct hmap_position;
struct ipf;
struct miniflow;
struct nat_action_info_t;
struct nlattr;

/* Our part of a connection.  All-zero-bytes is its initial value. */
struct spillway_conn {
    atomic_uint64_t summary;        /* See conntrack/open.h. */
    atomic_uint64_t seqno;          /* Likewise. */
    atomic_uint32_t turn;           /* Likewise. */
    atomic_flag window_lock;        /* Likewise. */
    uint8_t unheard;                /* Since a restore: a bit for each side of
                                     * TCP.  Under the lock. */
    ATOMIC(uintptr_t) older[2];     /* See conntrack/table.h. */
};

/* A place in a table.  All-zero-bytes is the start. */
struct spillway_conn_cursor {
    uint32_t zone;
    uint32_t slot;                  /* The next one in 'segment'. */
    uint64_t prefix;                /* Where the next segment starts. */
    const struct conn_segment *segment;
    uintptr_t entry;                /* The next one in the last slot. */
};

enum spillway_conn_refusal {
    CONN_TABLE_FULL,
    CONN_ZONE_FULL,
    CONN_NAT_EXHAUSTED,
    CONN_N_REFUSALS
};

struct conn_table *spillway_conn_table_create(void);
void spillway_conn_table_destroy(struct conn_table *);

/* The limit that a table starts with.  Main thread only. */
#define SPILLWAY_DEFAULT_CONN_LIMIT 3000000
uint32_t spillway_conn_limit(void);
void spillway_conn_set_limit(struct conntrack *, uint32_t);

bool spillway_ends_in_ct(const struct nlattr *actions, size_t size);

void *spillway_conn_alloc(size_t size);
void spillway_conn_free(struct conn *);

/* With 'ct_lock'. */
void spillway_conn_insert(struct conntrack *, struct conn *);
void spillway_conn_remove(struct conntrack *, struct conn *);
void spillway_conn_refuse(struct conntrack *, enum spillway_conn_refusal,
                          struct dp_packet *,
                          const struct nat_action_info_t *);
bool spillway_conn_find_icmp_id(struct conntrack *, struct conn_key *,
                                uint16_t min, uint16_t max);
bool spillway_conn_find_port(struct conntrack *, const struct conn_key *,
                             ovs_be16 *port, uint16_t first, uint16_t min,
                             uint16_t max);

/* With the connection's lock: around a packet's update of its protocol's
 * state, and after any other change to it. */
void spillway_conn_begin_update(struct conn *, const struct dp_packet *,
                                bool reply);
void spillway_conn_end_update(struct conn *);
void spillway_conn_changed(struct conn *);

/* With no lock. */
bool spillway_conn_lookup(struct conntrack *, const struct conn_key *,
                          long long int now, struct conn **, bool *reply);
struct conn *spillway_conn_dump(struct conntrack_dump *, long long int now);
void spillway_conn_flush(struct conntrack *, const uint16_t *zone,
                         void (*clean)(struct conntrack *, struct conn *));
void spillway_conn_drop_untranslated(struct conntrack *,
                                     struct dp_packet_batch *, bool commit,
                                     const struct nat_action_info_t *);
void spillway_conn_set_icmp_id(struct dp_packet *, const struct conn_key *);

/* From ipf and the parser. */
struct reassembly *reassembly_create(struct ipf *);
void reassembly_destroy(struct reassembly *);
void reassembly_expire(struct reassembly *, long long int now);
char *reassembly_dump(struct reassembly *, struct hmap_position *);
void spillway_fragment_parsed(struct dp_packet *, struct miniflow *);

/* The counters of dpctl/ipf-get-status, in its order. */
enum spillway_fragment_event {
    FRAGMENTS_ACCEPTED,
    FRAGMENTS_COMPLETED,
    FRAGMENTS_EXPIRED,
    FRAGMENTS_TOO_SMALL,
    FRAGMENTS_OVERLAPPING,
    FRAGMENTS_PURGED
};

/* Into conntrack and ipf. */
void conntrack_adopt(struct conntrack *, struct conn *, uint16_t zone);
struct reassembly *ipf_reassembly(const struct ipf *);
void ipf_count_event(struct ipf *, bool v6, enum spillway_fragment_event,
                     size_t n);
void ipf_set_held(struct ipf *, size_t n);

/* Each protocol keeps its state right after 'struct conn', in types that are
 * private to its file.  These are their likes, which those files check. */
struct spillway_tcp_peer {
    uint32_t seqlo;                 /* The end of what it has sent. */
    uint32_t seqhi;                 /* The end of what it may send. */
    uint16_t max_win;
    uint8_t wscale;                 /* A shift, and SPILLWAY_WSCALE_*. */
    uint8_t state;                  /* One of CT_DPIF_TCPS_*. */
};

enum {
    SPILLWAY_WSCALE_SHIFT = 0x0f,
    SPILLWAY_WSCALE_UNKNOWN = 0x40, /* The handshake was not seen. */
    SPILLWAY_WSCALE_OFFERED = 0x80,
    SPILLWAY_WSCALE_MAX = 14,
};

enum { SPILLWAY_UDP_REPEATED = 1, SPILLWAY_UDP_ANSWERED = 2 };

#define SPILLWAY_SAME_PEER_MEMBER(MEMBER)                       \
    (offsetof(struct tcp_peer, MEMBER)                          \
     == offsetof(struct spillway_tcp_peer, MEMBER))

#define SPILLWAY_ASSERT_TCP_STATE()                                         \
    BUILD_ASSERT(offsetof(struct conn_tcp, peer) == sizeof(struct conn)     \
                 && (sizeof(struct tcp_peer)                                \
                     == sizeof(struct spillway_tcp_peer))                   \
                 && SPILLWAY_SAME_PEER_MEMBER(seqlo)                        \
                 && SPILLWAY_SAME_PEER_MEMBER(seqhi)                        \
                 && SPILLWAY_SAME_PEER_MEMBER(max_win)                      \
                 && SPILLWAY_SAME_PEER_MEMBER(wscale)                       \
                 && SPILLWAY_SAME_PEER_MEMBER(state)                        \
                 && CT_WSCALE_MASK == SPILLWAY_WSCALE_SHIFT                 \
                 && CT_WSCALE_UNKNOWN == SPILLWAY_WSCALE_UNKNOWN            \
                 && CT_WSCALE_FLAG == SPILLWAY_WSCALE_OFFERED               \
                 && TCP_MAX_WSCALE == SPILLWAY_WSCALE_MAX)

#define SPILLWAY_ASSERT_UDP_STATE()                                         \
    BUILD_ASSERT(offsetof(struct conn_other, state) == sizeof(struct conn)  \
                 && sizeof(enum other_state) == 1                           \
                 && (int) OTHERS_MULTIPLE == SPILLWAY_UDP_REPEATED          \
                 && (int) OTHERS_BIDIR == SPILLWAY_UDP_ANSWERED)

#endif /* ovs/conntrack-hooks.h */
