/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/helper.h"

#include <netinet/tcp.h>

#include "conntrack/changes.h"
#include "conntrack/ftp.h"
#include "csum.h"
#include "dp-packet.h"
#include "ovs/offload.h"

/* Replaces the 'n_old' bytes at 'offset' in the TCP data of 'packet' by the
 * 'n_new' in 'text'.  Returns false if there is no room. */
static bool
splice_data(struct dp_packet *packet, bool ipv6, size_t offset, size_t n_old,
            const char *text, size_t n_new)
{
    size_t l3_size = dp_packet_l3_size(packet) + n_new - n_old;
    size_t rest = (dp_packet_get_tcp_payload_length(packet) - offset - n_old
                   + dp_packet_l2_pad_size(packet));
    char *at;

    if (l3_size > UINT16_MAX
        || (packet->source != DPBUF_MALLOC && packet->source != DPBUF_STUB
            && dp_packet_tailroom(packet) + n_old < n_new)) {
        return false;
    }
    dp_packet_prealloc_tailroom(packet, n_new > n_old ? n_new - n_old : 0);
    at = CONST_CAST(char *, (const char *) dp_packet_get_tcp_payload(packet));
    memmove(at + offset + n_new, at + offset + n_old, rest);
    memcpy(at + offset, text, n_new);
    dp_packet_set_size(packet, dp_packet_size(packet) + n_new - n_old);

    if (ipv6) {
        struct ovs_16aligned_ip6_hdr *ip = dp_packet_l3(packet);

        ip->ip6_plen = htons(l3_size - IPV6_HEADER_LEN);
    } else {
        struct ip_header *ip = dp_packet_l3(packet);

        ip->ip_csum = recalc_csum16(ip->ip_csum, ip->ip_tot_len,
                                    htons(l3_size));
        ip->ip_tot_len = htons(l3_size);
    }
    return true;
}

/* Expects the connection that 'packet' offers, if any.  If it 'translates',
 * rewrites the offer and returns how much longer that makes it. */
static int
take_offer(struct conn_thread *t, uint32_t entry, struct dp_packet *packet,
           bool ipv6, bool translates)
{
    bool rewrites = conn_at(t->all, entry)->traits & CONN_REWRITES;
    struct conn_tuple own, other;
    char text[FTP_MAX_OFFER];
    struct ftp_offer offer;
    size_t size, n;

    if (!ftp_find_offer(dp_packet_get_tcp_payload(packet),
                        dp_packet_get_tcp_payload_length(packet), ipv6,
                        &offer)) {
        return 0;
    }

    /* A host may offer only its own address, inside or outside. */
    conn_get_tuple(t->all, entry, ipv6, &own);
    conn_get_tuple(t->all, entry ^ 1, ipv6, &other);
    size = conn_address_size(&own);
    if (offer.form != FTP_PORT_ONLY
        && memcmp(&offer.address, conn_address(&own, true), size) != 0
        && memcmp(&offer.address, conn_address(&other, false), size) != 0) {
        return 0;
    }

    offer.port = ntohs(conn_expect(t, entry ^ 1, htons(offer.port),
                                   htons(offer.port), rewrites));
    if (!translates || !offer.port) {
        return 0;
    }
    memcpy(&offer.address, conn_address(&other, false), size);
    n = ftp_format_offer(&offer, ipv6, text);
    size = offer.end - offer.start;
    return splice_data(packet, ipv6, offer.start, size, text, n) ? n - size
                                                                 : 0;
}

/* Takes 'skew' out of the number at 'p', which need not be aligned. */
static void
unskew(void *p, const struct conn_skew *skew)
{
    uint32_t n = ntohl(get_unaligned_be32(p));

    n -= INT_MOD_GT(n - skew->before, skew->position) ? skew->after
                                                      : skew->before;
    put_unaligned_be32(p, htonl(n));
}

static void
unskew_acknowledgments(struct tcp_header *tcp, const struct conn_skew *skew)
{
    size_t end = TCP_OFFSET(tcp->tcp_ctl) * (size_t) 4;
    uint8_t *bytes = (uint8_t *) tcp;

    unskew(&tcp->tcp_ack, skew);
    for (size_t i = TCP_HEADER_LEN; i + 2 <= end && bytes[i] != TCPOPT_EOL;
         i += bytes[i] == TCPOPT_NOP ? 1 : MAX(bytes[i + 1], 2)) {
        for (size_t j = i + 2; (bytes[i] == TCPOPT_SACK
                                && j + 4 <= MIN(i + bytes[i + 1], end));
             j += 4) {
            unskew(&bytes[j], skew);
        }
    }
}

/* Notes that the segment 'tcp', from one side, has grown by 'growth'.  Then
 * moves its numbers by what both sides' segments have. */
static void
apply_skews(struct conn_helper *helper, bool reply, struct tcp_header *tcp,
            int growth)
{
    uint32_t seq = ntohl(get_16aligned_be32(&tcp->tcp_seq));
    struct conn_skew *own;

    ovs_assert(helper);
    ovs_mutex_lock(&helper->mutex);
    own = &helper->skews[reply];
    if (tcp->tcp_ctl & htons(TCP_SYN)) {
        /* A connection that starts again has none. */
        if (tcp->tcp_ctl & htons(TCP_ACK)) {
            memset(helper->skews, 0, sizeof helper->skews);
        }
    } else {
        /* One that is sent again has been counted. */
        if (growth && (own->before == own->after
                       || INT_MOD_GT(seq, own->position))) {
            *own = (struct conn_skew) { seq, own->after, own->after + growth };
        }
        seq += INT_MOD_GT(seq, own->position) ? own->after : own->before;
        put_16aligned_be32(&tcp->tcp_seq, htonl(seq));
        if (tcp->tcp_ctl & htons(TCP_ACK)) {
            unskew_acknowledgments(tcp, &helper->skews[!reply]);
        }
    }
    ovs_mutex_unlock(&helper->mutex);
}

static void
run_ftp(struct conn_thread *t, uint32_t entry, struct dp_packet *packet,
        bool translates)
{
    const struct conn *conn = conn_at(t->all, entry);
    bool ipv6 = conn_key_is_ipv6(&conn->sides->key);
    int growth = take_offer(t, entry, packet, ipv6, translates);
    struct tcp_header *tcp = dp_packet_l4(packet);
    size_t size = dp_packet_l4_size(packet);
    const void *l3 = dp_packet_l3(packet);

    if (!translates) {
        return;
    }
    apply_skews(conn_helper(t->all, conn), conn_entry_is_reply(entry), tcp,
                growth);
    if (growth) {
        conn_note_change(t, conn_entry_id(entry));
    }
    if (!spillway_packet_lacks_l4_checksum(packet)) {
        tcp->tcp_csum = 0;
        tcp->tcp_csum = (
            ipv6 ? packet_csum_upperlayer6(l3, tcp, IPPROTO_TCP, size)
            : csum_finish(csum_continue(packet_csum_pseudoheader(l3), tcp,
                                        size)));
    }
}

/* For a valid 'packet' of 'entry', whose data NAT has not changed yet.  If
 * 'translates', NAT has just changed its headers. */
void
conn_helper_run(struct conn_thread *t, uint32_t entry,
                struct dp_packet *packet, bool translates)
{
    const struct conn *conn = conn_at(t->all, entry);

    if (conn->sides->key.proto == IPPROTO_TCP) {
        run_ftp(t, entry, packet, translates);
    } else if (!conn_entry_is_reply(entry)) {
        /* A TFTP server answers from a port of its choice. */
        conn_expect(t, entry ^ 1, conn->sides[0].key.src_port,
                    conn->sides[1].key.dst_port, false);
    }
}
