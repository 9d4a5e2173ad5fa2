/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The table holds at most a given number of fragments.  When it is full, the
 * port and zone that hold the most give up their oldest datagram.  A flood
 * thus takes nothing from other ports or zones, and on its own only shortens
 * the time in which a datagram must arrive.
 *
 * The fragments of a datagram may come by different ports, or different ways
 * through the tables, so neither is in its key.  But one datagram may also be
 * copied onto several ways through one zone.  Each copy then gets an entry of
 * its own, which its recirculation id and actions tell from the others. */

#include <config.h>
#include "fragments/reassembly.h"

#include "coverage.h"
#include "dp-packet.h"
#include "hash.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/hmap.h"
#include "openvswitch/thread.h"
#include "ovs/fragment-hooks.h"
#include "random.h"
#include "timeval.h"

COVERAGE_DEFINE(datapath_drop_fragment_evicted);
COVERAGE_DEFINE(datapath_drop_fragment_expired);
COVERAGE_DEFINE(datapath_drop_fragment_port_removed);

#define LIFETIME_MS 15000

struct source {
    struct hmap_node node;      /* In 'sources'. */
    odp_port_t port;
    uint16_t zone;
    size_t n_fragments;
    struct ovs_list datagrams;  /* Oldest first. */
};

struct datagram {
    struct hmap_node node;      /* In 'datagrams'. */
    struct datagram_key key;
    struct source *source;      /* That of the fragment that came first. */
    struct ovs_list source_node;
    uint32_t recirc_id;         /* Likewise. */
    long long int expires;

    struct ovs_list fragments;
    size_t n_fragments;
    size_t n_bytes;
};

struct reassembly {
    struct ipf *ipf;            /* Has the counters. */
    uint32_t basis;

    struct ovs_mutex mutex;
    struct hmap datagrams OVS_GUARDED;
    struct hmap sources OVS_GUARDED;
    size_t n_fragments OVS_GUARDED;
};

static struct datagram *
oldest_of(const struct source *source)
{
    return CONTAINER_OF(ovs_list_front(&source->datagrams), struct datagram,
                        source_node);
}

static struct source *
get_source(struct reassembly *r, odp_port_t port, uint16_t zone)
    OVS_REQUIRES(r->mutex)
{
    uint32_t hash = hash_2words(odp_to_u32(port), zone);
    struct source *source;

    HMAP_FOR_EACH_WITH_HASH (source, node, hash, &r->sources) {
        if (source->port == port && source->zone == zone) {
            return source;
        }
    }
    source = xzalloc(sizeof *source);
    source->port = port;
    source->zone = zone;
    ovs_list_init(&source->datagrams);
    hmap_insert(&r->sources, &source->node, hash);
    return source;
}

/* Frees 'd', and moves its fragments to 'fragments'.  Frees its source too, if
 * that has no other. */
static void
take_datagram(struct reassembly *r, struct datagram *d,
              struct ovs_list *fragments)
    OVS_REQUIRES(r->mutex)
{
    ovs_list_push_back_all(fragments, &d->fragments);
    r->n_fragments -= d->n_fragments;
    ipf_set_held(r->ipf, r->n_fragments);

    ovs_list_remove(&d->source_node);
    d->source->n_fragments -= d->n_fragments;
    if (ovs_list_is_empty(&d->source->datagrams)) {
        hmap_remove(&r->sources, &d->source->node);
        free(d->source);
    }
    hmap_remove(&r->datagrams, &d->node);
    free(d);
}

/* Returns the number of fragments. */
static size_t
drop_datagram(struct reassembly *r, struct datagram *d,
              enum spillway_fragment_event event)
    OVS_REQUIRES(r->mutex)
{
    struct ovs_list fragments = OVS_LIST_INITIALIZER(&fragments);
    size_t n = d->n_fragments;

    ipf_count_event(r->ipf, d->key.ipv6, event, n);
    take_datagram(r, d, &fragments);
    fragments_drop(&fragments);
    return n;
}

static void
make_room(struct reassembly *r, size_t limit)
    OVS_REQUIRES(r->mutex)
{
    while (r->n_fragments >= limit) {
        const struct source *source, *largest = NULL;
        size_t n;

        HMAP_FOR_EACH (source, node, &r->sources) {
            if (!largest || source->n_fragments > largest->n_fragments) {
                largest = source;
            }
        }
        ovs_assert(largest);
        n = drop_datagram(r, oldest_of(largest), FRAGMENTS_PURGED);
        COVERAGE_ADD(datapath_drop_fragment_evicted, n);
    }
}

/* Returns the node of 'd' that 'f' belongs before, or null if 'f' overlaps a
 * fragment or disagrees with it on where the datagram ends. */
static struct ovs_list *
find_place(struct datagram *d, const struct fragment *f)
{
    struct ovs_list *head = &d->fragments, *after = head;

    while (after->prev != head && fragment_at(after->prev)->start > f->start) {
        after = after->prev;
    }
    if (after != head && (f->last || f->end > fragment_at(after)->start)) {
        return NULL;
    } else if (after->prev != head) {
        const struct fragment *before = fragment_at(after->prev);

        return before->last || before->end > f->start ? NULL : after;
    }
    return after;
}

static bool
goes_the_same_way(const struct datagram *d, const struct fragment *f)
{
    const struct fragment *held = fragment_at(ovs_list_front(&d->fragments));

    return (d->recirc_id == f->packet->md.recirc_id
            && fragments_share_actions(held, f));
}

static struct datagram *
get_datagram(struct reassembly *r, const struct datagram_key *key,
             const struct fragment *f)
    OVS_REQUIRES(r->mutex)
{
    uint32_t hash = hash_bytes(key, sizeof *key, r->basis);
    const struct pkt_metadata *md = &f->packet->md;
    struct datagram *d, *fitting = NULL;

    HMAP_FOR_EACH_WITH_HASH (d, node, hash, &r->datagrams) {
        if (memcmp(&d->key, key, sizeof *key) != 0) {
            continue;
        } else if (goes_the_same_way(d, f)) {
            return d;
        } else if (!fitting && find_place(d, f)) {
            fitting = d;
        }
    }
    if (fitting) {
        return fitting;
    }

    d = xzalloc(sizeof *d);
    d->key = *key;
    d->source = get_source(r, md->in_port.odp_port, key->zone);
    d->recirc_id = md->recirc_id;
    d->expires = time_msec() + LIFETIME_MS;
    ovs_list_init(&d->fragments);
    ovs_list_push_back(&d->source->datagrams, &d->source_node);
    hmap_insert(&r->datagrams, &d->node, hash);
    return d;
}

/* Takes 'f' and returns true, unless it contradicts its datagram.  If that is
 * now complete, moves all its fragments to 'whole'.  'limit' is not 0. */
bool
reassembly_add(struct reassembly *r, const struct datagram_key *key,
               struct fragment *f, size_t limit, struct ovs_list *whole)
{
    struct ovs_list *place;
    struct datagram *d;

    ovs_mutex_lock(&r->mutex);
    make_room(r, limit);
    d = get_datagram(r, key, f);
    place = find_place(d, f);
    if (place) {
        const struct fragment *last;

        ovs_list_insert(place, &f->node);
        d->n_bytes += f->end - f->start;
        d->n_fragments++;
        d->source->n_fragments++;
        ipf_set_held(r->ipf, ++r->n_fragments);

        last = fragment_at(ovs_list_back(&d->fragments));
        if (last->last && last->end == d->n_bytes) {
            take_datagram(r, d, whole);
        }
    }
    ovs_mutex_unlock(&r->mutex);
    return place != NULL;
}

/* Drops the datagrams that have waited too long by 'now'. */
void
reassembly_expire(struct reassembly *r, long long int now)
{
    struct datagram *d;

    ovs_mutex_lock(&r->mutex);
    HMAP_FOR_EACH_SAFE (d, node, &r->datagrams) {
        if (now >= d->expires) {
            size_t n = drop_datagram(r, d, FRAGMENTS_EXPIRED);

            COVERAGE_ADD(datapath_drop_fragment_expired, n);
        }
    }
    ovs_mutex_unlock(&r->mutex);
}

static bool
datagram_names_port(const struct datagram *d, odp_port_t port, bool as_input)
{
    const struct fragment *f;

    LIST_FOR_EACH (f, node, &d->fragments) {
        if (fragment_names_port(f, port, as_input)) {
            return true;
        }
    }
    return false;
}

/* Drops the datagrams with a fragment that meets fragment_names_port(). */
void
reassembly_forget_port(struct reassembly *r, odp_port_t port, bool as_input)
{
    struct datagram *d;

    ovs_mutex_lock(&r->mutex);
    HMAP_FOR_EACH_SAFE (d, node, &r->datagrams) {
        if (datagram_names_port(d, port, as_input)) {
            size_t n = drop_datagram(r, d, FRAGMENTS_PURGED);

            COVERAGE_ADD(datapath_drop_fragment_port_removed, n);
        }
    }
    ovs_mutex_unlock(&r->mutex);
}

static void
format_datagram(const struct datagram *d, struct ds *ds)
{
    bool first = !fragment_at(ovs_list_front(&d->fragments))->start;
    bool last = fragment_at(ovs_list_back(&d->fragments))->last;

    ds_put_cstr(ds, "(src=");
    ipv6_format_mapped(&d->key.src, ds);
    ds_put_cstr(ds, ",dst=");
    ipv6_format_mapped(&d->key.dst, ds);
    ds_put_format(ds, ",recirc_id=%"PRIu32",ip_id=%"PRIu32",dl_type=0x%x,"
                  "zone=%"PRIu16",nw_proto=%"PRIu8",num_fragments=%"PRIuSIZE
                  ",state=%s frag)", d->recirc_id, ntohl(d->key.id),
                  d->key.ipv6 ? ETH_TYPE_IPV6 : ETH_TYPE_IP, d->key.zone,
                  d->key.proto, d->n_fragments,
                  first ? (last ? "first/last" : "first")
                        : (last ? "last" : "other"));
}

/* Returns the line of dpctl/ipf-get-status for the datagram at 'position',
 * which the caller must free, or null at the end. */
char *
reassembly_dump(struct reassembly *r, struct hmap_position *position)
{
    struct ds ds = DS_EMPTY_INITIALIZER;
    struct hmap_node *node;

    ovs_mutex_lock(&r->mutex);
    node = hmap_at_position(&r->datagrams, position);
    if (node) {
        format_datagram(CONTAINER_OF(node, struct datagram, node), &ds);
    }
    ovs_mutex_unlock(&r->mutex);
    return node ? ds_steal_cstr(&ds) : NULL;
}

struct reassembly *
reassembly_create(struct ipf *ipf)
{
    struct reassembly *r = xzalloc(sizeof *r);

    r->ipf = ipf;
    r->basis = random_uint32();
    ovs_mutex_init_adaptive(&r->mutex);
    ovs_mutex_lock(&r->mutex);
    hmap_init(&r->datagrams);
    hmap_init(&r->sources);
    ovs_mutex_unlock(&r->mutex);
    return r;
}

void
reassembly_destroy(struct reassembly *r)
{
    reassembly_expire(r, LLONG_MAX);
    ovs_mutex_lock(&r->mutex);
    hmap_destroy(&r->datagrams);
    hmap_destroy(&r->sources);
    ovs_mutex_unlock(&r->mutex);
    ovs_mutex_destroy(&r->mutex);
    free(r);
}
