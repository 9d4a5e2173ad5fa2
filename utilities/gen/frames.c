/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "gen.h"

#include <errno.h>
#include <pcap/pcap.h>

#include "openvswitch/ofpbuf.h"
#include "packets.h"
#include "util.h"

void
gen_frames_clear(struct gen_frames *frames)
{
    free(frames->data);
    free(frames->offsets);
    free(frames->verdicts);
    memset(frames, 0, sizeof *frames);
}

/* Does a model NIC's parsing in advance, which at line rate is too slow. */
void
gen_frames_parse(struct gen_frames *frames)
{
    frames->verdicts = xcalloc(frames->n, sizeof *frames->verdicts);
    for (size_t i = 0; i < frames->n; i++) {
        const size_t *offset = &frames->offsets[i];

        frames->verdicts[i] = nic_parse(frames->data + offset[0],
                                        offset[1] - offset[0]);
    }
}

/* Appends 'frame' as a host would send it to 'router': untagged, and to the
 * router's address. */
static void
put_for_router(struct ofpbuf *data, const uint8_t *frame, size_t len,
               const struct eth_addr *router)
{
    size_t rest = 2 * ETH_ADDR_LEN;

    while (rest + VLAN_HEADER_LEN + sizeof(ovs_be16) <= len
           && eth_type_vlan(htons(frame[rest] << 8 | frame[rest + 1]))) {
        rest += VLAN_HEADER_LEN;
    }
    ofpbuf_put(data, router, ETH_ADDR_LEN);
    ofpbuf_put(data, frame + ETH_ADDR_LEN, ETH_ADDR_LEN);
    ofpbuf_put(data, frame + rest, len - rest);
}

static char *
read_frames(struct gen_frames *frames, pcap_t *pcap, size_t max_len,
            const struct eth_addr *router)
{
    struct pcap_pkthdr *header;
    const uint8_t *frame;
    size_t allocated = 0;
    struct ofpbuf data;
    int status;

    ofpbuf_init(&data, 0);
    frames->min_len = SIZE_MAX;
    do {
        if (frames->n >= allocated) {
            frames->offsets = x2nrealloc(frames->offsets, &allocated,
                                         sizeof *frames->offsets);
        }
        frames->offsets[frames->n] = data.size;

        status = pcap_next_ex(pcap, &header, &frame);
        if (status != 1) {
            continue;
        } else if (!header->caplen || header->caplen > max_len) {
            frames->n_skipped++;
            continue;
        } else if (data.size > INT32_MAX / 2) {
            frames->data = ofpbuf_steal_data(&data);
            return xstrdup("it has more than 1 GB of frames");
        }

        if (ofpbuf_tailroom(&data) < max_len) {
            ofpbuf_prealloc_tailroom(&data, data.size / 2 + max_len);
        }
        if (router && header->caplen >= ETH_HEADER_LEN) {
            put_for_router(&data, frame, header->caplen, router);
        } else {
            ofpbuf_put(&data, frame, header->caplen);
        }

        size_t len = data.size - frames->offsets[frames->n++];
        frames->min_len = MIN(frames->min_len, len);
        frames->max_len = MAX(frames->max_len, len);
        frames->n_cut += header->caplen < header->len;
    } while (status == 1);

    /* Senders copy at least a cache line. */
    ofpbuf_put_zeros(&data, CACHE_LINE_SIZE);
    frames->data = ofpbuf_steal_data(&data);

    if (status != PCAP_ERROR_BREAK) {
        return xasprintf("after packet %"PRIuSIZE": %s",
                         frames->n + frames->n_skipped, pcap_geterr(pcap));
    } else if (!frames->n && frames->n_skipped) {
        return xasprintf("it has no frame of 1 to %"PRIuSIZE" bytes", max_len);
    }
    return frames->n ? NULL : xstrdup("it has no packets");
}

/* Replaces 'frames' by those in a pcap or pcapng file that are at most
 * 'max_len' bytes long.  If 'router' is nonnull, readdresses them to it.
 * Returns null, or an error message that the caller must free. */
char *
gen_frames_load(struct gen_frames *frames, const char *file_name,
                size_t max_len, const struct eth_addr *router)
{
    char pcap_error[PCAP_ERRBUF_SIZE];
    char *error;
    pcap_t *pcap;
    FILE *file;

    gen_frames_clear(frames);
    file = fopen(file_name, "rb");
    if (!file) {
        return xstrdup(ovs_strerror(errno));
    }
    pcap = pcap_fopen_offline(file, pcap_error);
    if (!pcap) {
        fclose(file);
        return xasprintf("not a pcap or pcapng file (%s)", pcap_error);
    }

    if (pcap_datalink(pcap) != DLT_EN10MB) {
        error = xasprintf("its link type is %s, not Ethernet",
                          pcap_datalink_val_to_description_or_dlt(
                              pcap_datalink(pcap)));
    } else {
        error = read_frames(frames, pcap, max_len, router);
    }
    pcap_close(pcap);

    if (error) {
        gen_frames_clear(frames);
    }
    return error;
}
