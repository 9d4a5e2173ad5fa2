/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Makes room in an mbuf for headers that do not fit before its data.
 *
 * A DPDK port receives a frame with 128 bytes of headroom, which a tunnel in a
 * tunnel or long Geneve options exceed.  Most frames leave the end of their
 * buffer free, and move there.  The others get an external buffer. */

#include <config.h>
#include "ovs/packet-hooks.h"

#include <rte_malloc.h>
#include <rte_mbuf.h>

#include "coverage.h"
#include "dp-packet.h"

COVERAGE_DEFINE(mbuf_headroom_shifted);
COVERAGE_DEFINE(mbuf_headroom_allocated);

struct external_buffer {
    struct rte_mbuf_ext_shared_info info;
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) uint8_t bytes[];
};

static void
free_buffer(void *bytes OVS_UNUSED, void *buffer)
{
    rte_free(buffer);
}

static bool
move_to_external_buffer(struct dp_packet *packet, size_t headroom)
{
    struct rte_mbuf *mbuf = &packet->mbuf;
    uint64_t flags = mbuf->ol_flags;
    size_t size = dp_packet_size(packet);
    struct external_buffer *buffer;

    if (headroom + size > UINT16_MAX) {
        return false;
    }
    buffer = rte_malloc(NULL, sizeof *buffer + headroom + size,
                        CACHE_LINE_SIZE);
    if (!buffer) {
        return false;
    }
    buffer->info.free_cb = free_buffer;
    buffer->info.fcb_opaque = buffer;
    rte_mbuf_ext_refcnt_set(&buffer->info, 1);
    memcpy(&buffer->bytes[headroom], dp_packet_data(packet), size);

    if (!RTE_MBUF_DIRECT(mbuf)) {
        /* This also clears the requests for offloads. */
        rte_pktmbuf_detach(mbuf);
        mbuf->ol_flags = flags & ~RTE_MBUF_F_INDIRECT;
    }
    rte_pktmbuf_attach_extbuf(mbuf, buffer->bytes,
                              rte_malloc_virt2iova(buffer)
                              + offsetof(struct external_buffer, bytes),
                              headroom + size, &buffer->info);
    mbuf->data_off = headroom;
    dp_packet_set_size(packet, size);
    return true;
}

/* Gives 'packet', which has less, at least 'size' bytes of headroom.  Returns
 * false if it is not an mbuf, or if there is no buffer for it. */
bool
spillway_mbuf_grow_headroom(struct dp_packet *packet, size_t size)
{
    size_t headroom = dp_packet_headroom(packet);

    /* The headers stay aligned, and what is left over serves the next push. */
    size_t shift = ROUND_UP(size - headroom, CACHE_LINE_SIZE);

    if (packet->source != DPBUF_DPDK) {
        return false;
    } else if (shift <= dp_packet_tailroom(packet)) {
        COVERAGE_INC(mbuf_headroom_shifted);
        dp_packet_shift(packet, shift);
        return true;
    } else {
        COVERAGE_INC(mbuf_headroom_allocated);
        return move_to_external_buffer(packet, headroom + shift);
    }
}
