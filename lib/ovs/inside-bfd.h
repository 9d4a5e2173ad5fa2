/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_BFD_H
#define OVS_INSIDE_BFD_H 1

/* What the state file needs of all that is private to Open vSwitch's
 * lib/bfd.c.  Only that file includes this. */

#include "ovs/state-hooks.h"

void
bfd_list(void (*cb)(const struct spillway_bfd *, void *), void *aux)
{
    const struct bfd *bfd;

    ovs_mutex_lock(&mutex);
    HMAP_FOR_EACH (bfd, node, all_bfds) {
        if (bfd->state == STATE_UP) {
            cb(&(struct spillway_bfd) {
                .name = bfd->name,
                .disc = bfd->disc,
                .rmt_disc = bfd->rmt_disc,
                .rmt_min_tx = bfd->rmt_min_tx,
                .rmt_min_rx = bfd->rmt_min_rx,
                .udp_src = bfd->udp_src,
                .rmt_mult = bfd->rmt_mult,
                .rmt_diag = bfd->rmt_diag,
                .expires = bfd->detect_time,
            }, aux);
        }
    }
    ovs_mutex_unlock(&mutex);
}

/* Call this before the session has sent a packet. */
bool
bfd_restore(const struct spillway_bfd *s)
{
    struct bfd *bfd;

    ovs_mutex_lock(&mutex);
    bfd = bfd_find_by_name(s->name);
    if (bfd) {
        hmap_remove(all_bfds, &bfd->node);
        bfd->disc = s->disc;
        hmap_insert(all_bfds, &bfd->node, bfd->disc);

        bfd->udp_src = s->udp_src;
        bfd->rmt_disc = s->rmt_disc;
        bfd->rmt_state = STATE_UP;
        bfd->rmt_diag = s->rmt_diag & DIAG_MASK;
        bfd->rmt_mult = s->rmt_mult;
        bfd->rmt_min_tx = s->rmt_min_tx;
        bfd->rmt_min_rx = s->rmt_min_rx;
        bfd->detect_time = time_msec() + bfd_rx_interval(bfd) * s->rmt_mult;
        bfd->next_tx = 0;
        bfd_set_state(bfd, STATE_UP, DIAG_NONE);
    }
    ovs_mutex_unlock(&mutex);
    return bfd != NULL;
}

#endif /* ovs/inside-bfd.h */
