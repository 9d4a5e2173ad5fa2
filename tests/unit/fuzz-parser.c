/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The entry point for libFuzzer.  The whole input is a frame.  Its last bytes,
 * which in a longer frame are only payload, also choose the actions. */

#include <config.h>

#include <netinet/in.h>
#include <netinet/ip6.h>

#include "actions.h"
#include "differential.h"
#include "packets.h"

/* Leaves room to push a tag within an mbuf's 16-bit lengths. */
#define MAX_FRAME_LEN 65000

int LLVMFuzzerTestOneInput(const uint8_t *, size_t);
size_t LLVMFuzzerCustomMutator(uint8_t *, size_t, size_t, unsigned int);
size_t LLVMFuzzerMutate(uint8_t *, size_t, size_t);

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct choices choices = { data, size };

    if (size <= MAX_FRAME_LEN) {
        differential_check(data, size, &choices);
    }
    return 0;
}

/* Gives the 'size'-byte frame at 'data' an IP type and a length to match. */
static void
make_ip(void *data, size_t size, bool ipv6)
{
    struct eth_header *eth = data;
    void *l3 = eth + 1;

    eth->eth_type = htons(ipv6 ? ETH_TYPE_IPV6 : ETH_TYPE_IP);
    if (ipv6) {
        struct ovs_16aligned_ip6_hdr *ip = l3;

        ip->ip6_plen = htons(size - sizeof *eth - sizeof *ip);
    } else {
        struct ip_header *ip = l3;

        ip->ip_ihl_ver = IP_IHL_VER(5, 4);
        ip->ip_tot_len = htons(size - sizeof *eth);
        ip->ip_frag_off = 0;
    }
}

/* Blind mutation takes millions of tries to get past the parser's checks, so
 * this helps one input in 16 through them. */
size_t
LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size,
                        unsigned int seed)
{
    size = LLVMFuzzerMutate(data, size, max_size);
    if (seed % 32 < 2 && size >= ETH_HEADER_LEN + IPV6_HEADER_LEN) {
        make_ip(data, size, seed % 2);
    }
    return size;
}
