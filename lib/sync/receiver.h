/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_RECEIVER_H
#define SYNC_RECEIVER_H 1

/* Applies one peer's records to the table, or those of a hand-over.
 *
 * A peer that comes back sends a full copy.  What it had sent before and now
 * leaves out has ended meanwhile, and ends here too, unless it is an orphan.
 * See sync/history.h. */

#include "sync/link.h"
#include "sync/merge.h"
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

struct sync_receiver;

/* Any of these may be null. */
struct sync_receiver_hooks {
    /* The peer has recycled a zone.  Our match for it is 'zone', or -1. */
    void (*recycled)(struct sync_receiver *, int zone, uint32_t epoch);

    /* Connection 'id' is about to end, at the peer's word. */
    void (*ending)(struct sync_receiver *, struct conn_thread *, uint32_t id);
};

struct sync_receiver {
    struct sync_history history;
    struct sync_counters *counters;
    struct sync_receiver_hooks hooks;
    bool marks_changes;                 /* For a hand-over's journal. */
    struct sync_zones zones;            /* The peer's. */

    /* These last for a link. */
    struct sync_link *link;             /* Null if there is none. */
    bool is_greeted, has_full_copy, has_ended;
    bool is_new;                        /* It is its instance's first. */
    bool has_refused;                   /* For lack of room. */
    uint16_t refused_zone;              /* The last time, */
    uint32_t refused_at;                /* and its tick. */
    uint32_t copy_started_at;
    uint16_t *timeouts;                 /* Our sets, by the peer's numbers. */
    unsigned long *flushed;             /* Zones of ours, yet to be flushed. */
    bool has_flushed;

    /* From its marks. */
    uint32_t lag_ms;                    /* The sender's. */
    uint64_t marked_at;                 /* The last, by the sender's clock. */
    uint64_t offset;                    /* From that clock to ours. */
    unsigned int n_marks;
};

void sync_receiver_init(struct sync_receiver *, uint8_t origin,
                        const struct sync_zones *own, struct sync_counters *);
void sync_receiver_destroy(struct sync_receiver *);
void sync_receiver_set_link(struct sync_receiver *, struct sync_link *);
void sync_receiver_run(struct sync_receiver *, struct conn_thread *);
void sync_receiver_end(struct sync_receiver *, struct conn_thread *,
                       uint32_t id);

#endif /* sync/receiver.h */
