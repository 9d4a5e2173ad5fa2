/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Hands the fast path's packets to stock's output actions. */

#include <config.h>
#include "dpif-netdev-ecmp-walk.h"

#include "dpif-netdev-ecmp-cache.h"
#include "netlink.h"

/* Sends the first 'n' packets of 'exit'. */
static void
send_packets(const struct ecmp *ecmp, struct ecmp_exit *exit, size_t n)
{
    struct dp_packet_batch batch;
    struct {
        struct nlattr header;
        uint32_t arg;
    } action = { { sizeof action, exit->spec.type }, exit->spec.arg };

    dp_packet_batch_init(&batch);
    batch.count = n;
    exit->n_packets -= n;
    memcpy(batch.packets, exit->packets, sizeof batch.packets);
    memcpy(exit->packets, &exit->packets[NETDEV_MAX_BURST],
           sizeof batch.packets);
    dp_netdev_pmd_execute(ecmp->pmd, &batch, &action.header,
                          exit->spec.type ? sizeof action : 0);
}

/* Sends every packet that ecmp_walk() has held back. */
void
ecmp_flush(struct ecmp *ecmp)
{
    for (size_t i = 0; i < ecmp->n_exits; i++) {
        struct ecmp_exit *exit = ecmp->exits[i];

        if (exit->n_packets) {
            send_packets(ecmp, exit, exit->n_packets);
        }
        exit->is_open = false;
    }
    ecmp->n_exits = 0;
}

/* Each send has a fixed cost, so this holds back what would not fill one. */
void
ecmp_send_full_batches(struct ecmp *ecmp)
{
    for (size_t i = 0; i < ecmp->n_exits; i++) {
        if (ecmp->exits[i]->n_packets >= NETDEV_MAX_BURST) {
            send_packets(ecmp, ecmp->exits[i], NETDEV_MAX_BURST);
        }
    }
    if (OVS_UNLIKELY(ecmp->n_exits
                     > ARRAY_SIZE(ecmp->exits) - NETDEV_MAX_BURST)) {
        ecmp_flush(ecmp);
    }
}
