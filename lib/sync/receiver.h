/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_RECEIVER_H
#define SYNC_RECEIVER_H 1

/* Applies one peer's records to the table, or those of a hand-over.
 *
 * A peer that comes back sends a full copy.  What it had sent before and now
 * leaves out has ended meanwhile, and ends here too.  But if it has restarted
 * or recycled a zone, it has merely forgotten.  Its connections are "orphans"
 * then, which stay, and go back to it.
 *
 * To tell these apart, each such event takes the next number of a count, and
 * each connection's note has the count when it last came. */

#include "sync/link.h"
#include "sync/merge.h"
#include "sync/zones.h"
#include "util/counter-list.h"

/* util/counter-list.h explains the entries. */
#define SYNC_COUNTERS(X)                                                      \
    X(COUNTER, n_sent, "sent", "Records of connections sent to the peer.",    \
      .text = "sent", .metric = "sync_sent_total")                            \
    X(COUNTER, n_received, "received",                                        \
      "Records of connections received from the peer.",                       \
      .text = "received", .metric = "sync_received_total")                    \
    X(COUNTER, n_copies, "full_copies",                                       \
      "Full copies that were begun for the peer.",                            \
      .note = "There is one each time that it is connected.",                 \
      .text = "full copies", .metric = "sync_full_copies_total")              \
    X(ARRAY, refusals, SYNC_N_REFUSALS, sync_refusal_name, "refused",         \
      "Records from the peer that made no connection here.",                  \
      .note = "The reason is ``no zone`` if this gateway does not have the "  \
              "router or port, which is harmless.  The others are "           \
              "``no room``, ``malformed`` and ``disputed``.",                 \
      .text = "refused", .metric = "sync_refused_total", .label = "reason")

struct sync_counters {
    COUNTER_MEMBERS(SYNC_COUNTERS)
};
const struct counter_decl *sync_counter_list(void);

struct sync_receiver {
    uint8_t origin;                     /* For notes.  0 for a hand-over. */
    const struct sync_zones *own_zones; /* Null for a hand-over. */
    struct sync_counters *counters;

    /* These last for a link. */
    struct sync_link *link;             /* Null if there is none. */
    bool is_greeted, has_full_copy, has_ended;
    bool is_new;                        /* It is its instance's first. */
    uint32_t lag_ms;                    /* The sender's, at its last mark. */
    long long int age_ms;               /* Of a hand-over's records. */
    uint16_t *timeouts;                 /* Our sets, by the peer's numbers. */
    unsigned long *flushed;             /* Zones of ours, yet to be flushed. */
    bool has_flushed;

    /* These last for an instance of the peer. */
    uint64_t instance;
    struct sync_zones zones;
    uint32_t restarted_at, copy_started_at;
    uint32_t *recycled_at;              /* By our zones. */

    /* Called when the peer has recycled its match for our 'zone'. */
    void (*recycled)(struct sync_receiver *, uint16_t zone, uint32_t epoch);
};

void sync_receiver_init(struct sync_receiver *, uint8_t origin,
                        const struct sync_zones *own, struct sync_counters *);
void sync_receiver_destroy(struct sync_receiver *);
void sync_receiver_set_link(struct sync_receiver *, struct sync_link *);
void sync_receiver_run(struct sync_receiver *, struct conn_thread *);

bool sync_receiver_is_source(const struct sync_receiver *,
                             const struct conn_thread *, uint32_t id);

#endif /* sync/receiver.h */
