/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_HANDOFF_H
#define FASTPATH_BATCH_HANDOFF_H 1

/* Giving packets to stock's actions. */

#include "conntrack/tracker.h"
#include "fastpath/batch/state.h"

/* The packets may come back through fastpath_resume() before this returns. */
static inline void
fastpath_execute(struct fastpath *fp, struct dp_packet_batch *batch,
                 const struct fastpath_context *context,
                 const struct nlattr *actions, size_t size)
{
    /* Conntrack reads no more of the megaflow's match. */
    static const struct flow flows[] = {
        { .dl_type = CONSTANT_HTONS(ETH_TYPE_IP) },
        { .dl_type = CONSTANT_HTONS(ETH_TYPE_IPV6) },
    };

    fp->n_tails_running++;
    dp_netdev_pmd_execute(fp->pmd, batch, &flows[context->ipv6],
                          context->depth, actions, size);
    fp->n_tails_running--;
}

/* Makes 'md' what stock's passes would have left, for a packet that has come
 * to 'context' with conntrack's 'fields', the tracker's 'entry' and 'dp_hash'.
 * 'fields' may be null if there has been no ct action.  'md' is only valid on
 * entry if the packet was resumed. */
static inline ALWAYS_INLINE void
fastpath_set_metadata(struct pkt_metadata *md,
                      const struct fastpath_context *context,
                      const union conn_fields *fields,
                      const struct conn_thread *tracker, uint32_t entry,
                      uint32_t dp_hash)
{
    if (!context->start) {
        pkt_metadata_init(md, context->in_port);
    } else if (!(context->flags & FASTPATH_TRACKED)) {
        md->ct_state = 0;
        pkt_metadata_init_conn(md);
    }
    if (fields && context->flags & FASTPATH_TRACKED
        && context->flags & FASTPATH_AFTER_CT) {
        conn_fields_store(fields, entry ? tracker->all : NULL, entry, md);
    }
    md->recirc_id = context->recirc_id;
    md->skb_priority = context->skb_priority;
    md->pkt_mark = context->pkt_mark;
    if (context->flags & FASTPATH_HASHED) {
        md->dp_hash = dp_hash;
    }
}

#endif /* fastpath/batch/handoff.h */
