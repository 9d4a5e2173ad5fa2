/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* What the corrections of checksum offload and TSO do to a packet. */

#include <config.h>

#include "csum.h"
#include "ovs/offload.h"
#include "ovs/port-hooks.h"

/* A driver that refuses a smaller one loses the rest of the batch too. */
#define MIN_NIC_SEGMENT 256

/* Returns the length of a full segment of 'packet', with all its headers.
 * Returns SIZE_MAX if it is not TSO, or does not say how to segment it. */
size_t
spillway_packet_segment_len(const struct dp_packet *packet)
{
    size_t l4_ofs = packet->l4_ofs;
    const struct tcp_header *tcp;

    if (!spillway_packet_wants_segments(packet) || !packet->mbuf.tso_segsz) {
        return SIZE_MAX;
    }
#if OVS_HAS_CHECKSUM_OFFLOAD
    if (packet->inner_l4_ofs != UINT16_MAX) {
        l4_ofs = packet->inner_l4_ofs;
    }
#endif
    tcp = dp_packet_at(packet, l4_ofs, sizeof *tcp);
    return (tcp ? l4_ofs + 4 * TCP_OFFSET(tcp->tcp_ctl)
                  + packet->mbuf.tso_segsz
            : SIZE_MAX);
}

/* Makes the segments of 'm' fit 'mtu', or fill it if the sender has named no
 * size.  'devargs' is that of the port, or null if it is a vhost one.
 *
 * net_tap crashes if it segments an external buffer.  It refuses a packet
 * whose segments would fill the MTU, so that is the size for one. */
void
spillway_mbuf_limit_segments(struct rte_mbuf *m, int mtu, const char *devargs)
{
    int max = mtu - m->l3_len - m->l4_len;

    if (!m->tso_segsz || m->tso_segsz > max
        || (RTE_MBUF_HAS_EXTBUF(m) && devargs
            && !strncmp(devargs, "net_tap", strlen("net_tap")))) {
        m->tso_segsz = max;
    } else if (devargs && m->tso_segsz < MIN_NIC_SEGMENT) {
        m->tso_segsz = MIN(MIN_NIC_SEGMENT, max);
    }
}

#if OVS_HAS_CHECKSUM_OFFLOAD && !OVS_HAS_CHECKSUM_STATES

/* 'packet' is from the kernel, and is not TSO.  If the checksum that the
 * kernel has left unfinished is inside a tunnel, finishes it as a NIC would.
 * The kernel has already allowed for the result in the tunnel's checksum. */
void
spillway_packet_complete_nested(struct dp_packet *packet)
{
    size_t start = packet->csum_start, size = dp_packet_size(packet);
    ovs_be16 sum;
    void *field;

    field = dp_packet_at(packet, start + packet->csum_offset, sizeof sum);
    if (!start || !field) {
        return;
    }
    parse_tcp_flags(packet, NULL, NULL, NULL);
    if (packet->l4_ofs == start) {
        return;
    }

    sum = csum((char *) dp_packet_data(packet) + start, size - start);
    sum = sum ? sum : OVS_BE16_MAX;
    memcpy(field, &sum, sizeof sum);
    packet->csum_start = packet->csum_offset = 0;
    dp_packet_reset_offload(packet);
}

/* Makes 'packet', which has just got a tunnel's headers, an ordinary one that
 * asks nothing of a device.  One that is TSO stays as it is. */
void
spillway_packet_complete_tunnel(struct dp_packet *packet)
{
    if (!spillway_packet_wants_segments(packet)) {
        spillway_packet_complete(packet);
        packet->mbuf.ol_flags &= ~(RTE_MBUF_F_TX_OFFLOAD_MASK
                                   | DP_PACKET_OL_RX_IP_CKSUM_MASK
                                   | DP_PACKET_OL_RX_L4_CKSUM_MASK);
        packet->csum_start = packet->csum_offset = 0;
        packet->inner_l3_ofs = packet->inner_l4_ofs = UINT16_MAX;
    }
}

/* Frees the packets in 'batch' that are TSO inside a tunnel.  Returns their
 * number. */
size_t
spillway_batch_drop_tunnel_tso(struct dp_packet_batch *batch)
{
    size_t i, n = dp_packet_batch_size(batch);
    struct dp_packet *packet;

    DP_PACKET_BATCH_REFILL_FOR_EACH (i, n, packet, batch) {
        if (spillway_packet_wants_segments(packet)
            && spillway_packet_is_encapsulated(packet)) {
            dp_packet_delete(packet);
        } else {
            dp_packet_batch_refill(batch, packet, i);
        }
    }
    return n - dp_packet_batch_size(batch);
}

#endif
