/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "mbufs.h"

#include <errno.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <sched.h>
#include <stdlib.h>

#include "check.h"
#include "test-spillway.h"

/* Every frame is a stretch of this. */
static uint8_t noise[4 * MAX_FRAME_LEN];

struct external {
    struct rte_mbuf_ext_shared_info info;
    uint8_t data[];
};
static size_t n_externals;

/* The mbufs that mempool_leave() has taken, in a mempool's private area. */
struct hoard {
    struct rte_pktmbuf_pool_private dpdk;
    size_t n;
    void *mbufs[];
};

/* Starts DPDK on the current CPU, with no devices and no files outside the
 * current directory. */
void
mbufs_init(void)
{
    char lcores[32];
    char *argv[] = {
        "test-spillway", "--no-huge", "--no-pci", "--no-shconf",
        "--no-telemetry", "--log-level=error", "-m", "32", lcores, NULL,
    };

    snprintf(lcores, sizeof lcores, "--lcores=0@%d", sched_getcpu());
    if (setenv("RUNTIME_DIRECTORY", ".", 1)) {
        ovs_fatal(errno, "setenv failed");
    }
    rte_openlog_stream(stderr);
    if (rte_eal_init(ARRAY_SIZE(argv) - 1, argv) < 0) {
        ovs_fatal(0, "cannot start DPDK: %s", rte_strerror(rte_errno));
    }
    random_bytes(noise, sizeof noise);
}

void
mbufs_exit(void)
{
    CHECK_EQ(n_externals, 0);
    rte_eal_cleanup();
}

/* Returns a pool of 'n' mbufs for frames of up to 'max_len' bytes. */
struct rte_mempool *
mempool_create(size_t n, size_t cache_size, size_t max_len)
{
    struct rte_pktmbuf_pool_private private = {
        .mbuf_data_room_size = RTE_PKTMBUF_HEADROOM + max_len,
    };
    char name[RTE_MEMPOOL_NAMESIZE];
    static unsigned int serial;
    struct rte_mempool *mp;

    snprintf(name, sizeof name, "pool%u", serial++);
    mp = rte_mempool_create(
        name, n, sizeof(struct rte_mbuf) + private.mbuf_data_room_size,
        cache_size, sizeof(struct hoard) + (n + 1) * sizeof(void *),
        rte_pktmbuf_pool_init, &private, rte_pktmbuf_init, NULL,
        SOCKET_ID_ANY, 0);
    CHECK(mp);
    ((struct hoard *) rte_mempool_get_priv(mp))->n = 0;
    return mp;
}

static int
compare_pointers(const void *a_, const void *b_)
{
    uintptr_t a = (uintptr_t) *(void *const *) a_;
    uintptr_t b = (uintptr_t) *(void *const *) b_;

    return a < b ? -1 : a > b;
}

/* Checks that each of the mbufs of 'mp' has come back once, and frees 'mp'. */
void
mempool_destroy(struct rte_mempool *mp)
{
    struct hoard *hoard = rte_mempool_get_priv(mp);

    while (hoard->n <= mp->size
           && !rte_mempool_get(mp, &hoard->mbufs[hoard->n])) {
        hoard->n++;
    }
    CHECK_EQ(hoard->n, mp->size);

    qsort(hoard->mbufs, hoard->n, sizeof *hoard->mbufs, compare_pointers);
    for (size_t i = 0; i < hoard->n; i++) {
        const struct rte_mbuf *m = hoard->mbufs[i];

        CHECK(m->pool == mp);
        CHECK(!i || m != hoard->mbufs[i - 1]);
    }
    rte_mempool_free(mp);
}

size_t
mempool_max_len(struct rte_mempool *mp)
{
    return rte_pktmbuf_data_room_size(mp) - RTE_PKTMBUF_HEADROOM;
}

/* Takes mbufs from 'mp', or gives back those taken before, until it has as
 * near to 'n_free' as possible. */
void
mempool_leave(struct rte_mempool *mp, size_t n_free)
{
    struct hoard *hoard = rte_mempool_get_priv(mp);
    size_t n = rte_mempool_avail_count(mp);

    for (; n > n_free; n--) {
        CHECK(!rte_mempool_get(mp, &hoard->mbufs[hoard->n++]));
    }
    for (; n < n_free && hoard->n; n++) {
        rte_mempool_put(mp, hoard->mbufs[--hoard->n]);
    }
}

/* A driver may put a frame anywhere in its buffer. */
static struct rte_mbuf *
create_plain(struct rte_mempool *mp, const uint8_t *bytes, size_t len)
{
    struct rte_mbuf *m = rte_pktmbuf_alloc(mp);

    if (m) {
        if (one_in(16)) {
            m->data_off = one_in(2) ? m->buf_len - len
                                    : random_range(m->buf_len - len + 1);
        }
        memcpy(rte_pktmbuf_append(m, len), bytes, len);
    }
    return m;
}

static struct rte_mbuf *
create_chained(struct rte_mempool *mp, const uint8_t *bytes, size_t len)
{
    size_t ofs = random_range(MIN(len, mempool_max_len(mp)) + 1);
    struct rte_mbuf *head = create_plain(mp, bytes, ofs);

    while (head && (ofs < len || !head->next)) {
        size_t n = MIN(len - ofs, mempool_max_len(mp));
        struct rte_mbuf *tail = create_plain(mp, bytes + ofs, n);

        if (!tail) {
            rte_pktmbuf_free(head);
            return NULL;
        }
        CHECK(!rte_pktmbuf_chain(head, tail));
        ofs += n;
    }
    return head;
}

static void
free_external(void *data OVS_UNUSED, void *external)
{
    n_externals--;
    free(external);
}

static struct rte_mbuf *
create_external(struct rte_mempool *mp, const uint8_t *bytes, size_t len)
{
    struct rte_mbuf *m = rte_pktmbuf_alloc(mp);

    if (m) {
        struct external *ext = xmalloc(sizeof *ext + len);

        n_externals++;
        ext->info.free_cb = free_external;
        ext->info.fcb_opaque = ext;
        rte_mbuf_ext_refcnt_set(&ext->info, 1);
        rte_pktmbuf_attach_extbuf(m, ext->data, RTE_BAD_IOVA, len, &ext->info);
        memcpy(rte_pktmbuf_append(m, len), bytes, len);
    }
    return m;
}

static struct rte_mbuf *
create_indirect(struct rte_mempool *mp, const uint8_t *bytes, size_t len)
{
    struct rte_mbuf *direct = create_plain(mp, bytes, len);
    struct rte_mbuf *m = direct ? rte_pktmbuf_clone(direct, mp) : NULL;

    rte_pktmbuf_free(direct);
    return m;
}

/* Returns an mbuf with random contents and metadata, which it records in '*s',
 * or null if 'mp' has too few.  Shortens 'len' if 'shape' requires that.  With
 * 'dynamic', one dynamic flag is set. */
struct rte_mbuf *
mbuf_create(struct rte_mempool *mp, enum shape shape, size_t len, bool dynamic,
            struct snapshot *s)
{
    const uint64_t not_static = (
        (2 * RTE_MBUF_F_LAST_FREE - RTE_MBUF_F_FIRST_FREE)
        | RTE_MBUF_F_EXTERNAL | RTE_MBUF_F_INDIRECT);
    const uint8_t *bytes = &noise[random_range(sizeof noise - len)];
    static uint32_t serial;
    struct rte_mbuf *m;

    if (shape == SHAPE_PLAIN || shape == SHAPE_INDIRECT) {
        len = MIN(len, mempool_max_len(mp));
    }
    m = (shape == SHAPE_PLAIN ? create_plain(mp, bytes, len)
         : shape == SHAPE_CHAINED ? create_chained(mp, bytes, len)
         : shape == SHAPE_EXTERNAL ? create_external(mp, bytes, len)
         : create_indirect(mp, bytes, len));
    if (!m) {
        return NULL;
    }

    m->ol_flags |= random_uint64() & ~not_static;
    if (dynamic) {
        int n = raw_ctz(RTE_MBUF_F_LAST_FREE / RTE_MBUF_F_FIRST_FREE) + 1;

        m->ol_flags |= RTE_MBUF_F_FIRST_FREE << random_range(n);
    }

    *s = (struct snapshot) {
        .mbuf = m,
        .shape = shape,
        .bytes = bytes,
        .len = len,
        .ol_flags = m->ol_flags,
        .dynamic = dynamic,
    };
    s->tx_offload = m->tx_offload = random_uint64();
    s->packet_type = m->packet_type = random_uint32();
    s->rss = m->hash.rss = random_uint32();
    s->mark = m->hash.fdir.hi = ++serial * UINT32_C(0x9e3779b1);
    s->port = m->port = random_uint32();
    s->vlan_tci = m->vlan_tci = random_uint32();
    s->vlan_tci_outer = m->vlan_tci_outer = random_uint32();
    random_bytes(s->dynfield1, sizeof s->dynfield1);
    memcpy(m->dynfield1, s->dynfield1, sizeof s->dynfield1);
    return m;
}

/* Checks that 'm' is the mbuf of 's' or, if that was plain, a copy of it. */
void
mbuf_check_and_free(struct rte_mbuf *m, const struct snapshot *s)
{
    const char *reason;
    size_t ofs = 0;

    CHECK_EQ(m->hash.fdir.hi, s->mark);
    CHECK(m == s->mbuf || s->shape == SHAPE_PLAIN);
    CHECK(!rte_mbuf_check(m, true, &reason));
    CHECK_EQ(rte_mbuf_refcnt_read(m), 1);

    CHECK_EQ(m->pkt_len, s->len);
    for (const struct rte_mbuf *seg = m; seg; seg = seg->next) {
        CHECK(seg->data_off + seg->data_len <= seg->buf_len);
        CHECK(!memcmp(rte_pktmbuf_mtod(seg, const void *), s->bytes + ofs,
                      seg->data_len));
        ofs += seg->data_len;
    }
    CHECK_EQ(ofs, s->len);
    CHECK(m == s->mbuf || m->data_off == RTE_PKTMBUF_HEADROOM);

    CHECK_EQ(m->ol_flags, s->ol_flags);
    CHECK_EQ(m->tx_offload, s->tx_offload);
    CHECK_EQ(m->packet_type, s->packet_type);
    CHECK_EQ(m->hash.rss, s->rss);
    CHECK_EQ(m->port, s->port);
    CHECK_EQ(m->vlan_tci, s->vlan_tci);
    CHECK_EQ(m->vlan_tci_outer, s->vlan_tci_outer);
    CHECK(!s->dynamic
          || !memcmp(m->dynfield1, s->dynfield1, sizeof s->dynfield1));
    rte_pktmbuf_free(m);
}
