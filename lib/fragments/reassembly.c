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
 * its own, which its recirculation id and actions tell from the others.
 *
 * The table is in "shards", by zone and addresses.  That is all that a NIC can
 * hash of a fragment, so a shard tends to stay in one PMD's cache.
 *
 * Each thread has an "account".  That has the datagrams whose first fragment
 * the thread got, and a quota for their fragments, which is a part of the
 * limit.  It keeps its quota as datagrams come and go.  An account that has
 * run out gets more.  If none is left, all accounts return what they do not
 * use, and only if that is nothing is the table full.
 *
 *
 * Thread-safety
 * =============
 *
 * Mutexes are taken in this order: the table's, accounts', one shard's.  Only
 * a thread that has the first may have those of several accounts.
 *
 * A datagram changes only under the mutexes of both its account and its shard,
 * so either will do to read it.  The table's mutex is for changing quotas, and
 * a fragment that is within its quota does without it. */

#include <config.h>
#include "fragments/reassembly.h"

#include "coverage.h"
#include "dp-packet.h"
#include "hash.h"
#include "ipf.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/hmap.h"
#include "ovs/fragment-hooks.h"
#include "random.h"
#include "timeval.h"
#include "util/thread-slots.h"
#include "trace/samples.h"

COVERAGE_DEFINE(datapath_drop_fragment_evicted);
COVERAGE_DEFINE(datapath_drop_fragment_expired);
COVERAGE_DEFINE(datapath_drop_fragment_port_removed);

#define LIFETIME_MS 15000
#define N_SHARDS 1024

/* An account that runs out gets one of this many parts of what is left. */
#define N_PORTIONS 32

struct shard {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct ovs_mutex mutex;
    struct hmap datagrams OVS_GUARDED;
};

struct account {
    struct thread_slot slot;

    struct ovs_mutex mutex;
    struct hmap sources OVS_GUARDED;
    size_t n_fragments OVS_GUARDED;
    size_t quota OVS_GUARDED;
    uint64_t events[2][FRAGMENTS_N_EVENTS] OVS_GUARDED;     /* IPv4, IPv6. */
};

/* What one account has from a port and zone. */
struct source {
    struct hmap_node node;      /* In its account's 'sources'. */
    odp_port_t port;
    uint16_t zone;
    size_t n_fragments;
    struct ovs_list datagrams;  /* Oldest first. */
};

struct datagram {
    struct hmap_node node;      /* In its shard's 'datagrams'. */
    struct datagram_key key;
    struct shard *shard;
    struct account *account;    /* That of the fragment that came first. */
    struct source *source;      /* Likewise. */
    struct ovs_list source_node;
    uint32_t recirc_id;         /* Likewise. */
    long long int expires;

    struct ovs_list fragments;
    size_t n_fragments;
    size_t n_bytes;
};

struct reassembly {
    uint32_t basis;
    struct thread_slots accounts;
    atomic_size_t limit;        /* The quotas add up to no more. */

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct ovs_mutex mutex;
    size_t n_granted OVS_GUARDED;       /* The sum of the quotas. */

    struct shard shards[N_SHARDS];
};

static struct datagram *
oldest_of(const struct source *source)
{
    return CONTAINER_OF(ovs_list_front(&source->datagrams), struct datagram,
                        source_node);
}

static struct source *
find_source(const struct account *a, odp_port_t port, uint16_t zone)
    OVS_REQUIRES(a->mutex)
{
    struct source *source;

    HMAP_FOR_EACH_WITH_HASH (source, node, hash_2words(odp_to_u32(port), zone),
                             &a->sources) {
        if (source->port == port && source->zone == zone) {
            return source;
        }
    }
    return NULL;
}

static struct source *
get_source(struct account *a, odp_port_t port, uint16_t zone)
    OVS_REQUIRES(a->mutex)
{
    struct source *source = find_source(a, port, zone);

    if (!source) {
        source = xzalloc(sizeof *source);
        source->port = port;
        source->zone = zone;
        ovs_list_init(&source->datagrams);
        hmap_insert(&a->sources, &source->node,
                    hash_2words(odp_to_u32(port), zone));
    }
    return source;
}

/* Frees 'd', and moves its fragments to 'fragments'.  Frees its source too, if
 * that has no other. */
static void
take_datagram(struct account *a, struct shard *shard, struct datagram *d,
              struct ovs_list *fragments)
    OVS_REQUIRES(a->mutex, shard->mutex)
{
    ovs_list_push_back_all(fragments, &d->fragments);
    a->n_fragments -= d->n_fragments;

    ovs_list_remove(&d->source_node);
    d->source->n_fragments -= d->n_fragments;
    if (ovs_list_is_empty(&d->source->datagrams)) {
        hmap_remove(&a->sources, &d->source->node);
        free(d->source);
    }
    hmap_remove(&shard->datagrams, &d->node);
    free(d);
}

/* Returns the number of fragments. */
static size_t
drop_datagram(struct account *a, struct datagram *d, enum fragment_event event)
    OVS_REQUIRES(a->mutex)
{
    struct ovs_list fragments = OVS_LIST_INITIALIZER(&fragments);
    struct shard *shard = d->shard;
    size_t n = d->n_fragments;

    a->events[d->key.ipv6][event] += n;
    ovs_mutex_lock(&shard->mutex);
    take_datagram(a, shard, d, &fragments);
    ovs_mutex_unlock(&shard->mutex);
    if (n) {
        const struct dp_packet *packet = CONTAINER_OF(
            ovs_list_front(&fragments), struct fragment, node)->packet;
        odp_port_t polled = samples_swap_in_port(packet->md.in_port.odp_port);

        samples_offer("datapath", "fragment", NULL, dp_packet_data(packet),
                      dp_packet_size(packet));
        samples_swap_in_port(polled);
    }
    fragments_drop(&fragments);
    return n;
}

/* Returns the oldest datagram of the port and zone that hold the most, in all
 * the accounts from 'first' on.  The caller has their mutexes. */
static struct datagram *
choose_victim(const struct account *first)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct datagram *victim = NULL;
    size_t most = 0;

    for (const struct account *a = first; a; a = thread_slots_next(a)) {
        const struct source *source;

        /* The first account that has a source arrives at its whole sum. */
        HMAP_FOR_EACH (source, node, &a->sources) {
            struct datagram *oldest = oldest_of(source);
            const struct account *b = a;
            size_t n = source->n_fragments;

            while ((b = thread_slots_next(b))) {
                const struct source *same = find_source(b, source->port,
                                                        source->zone);

                if (same) {
                    n += same->n_fragments;
                    if (oldest_of(same)->expires < oldest->expires) {
                        oldest = oldest_of(same);
                    }
                }
            }
            if (n > most) {
                most = n;
                victim = oldest;
            }
        }
    }
    ovs_assert(victim);
    return victim;
}

/* Takes back the quotas that are not in use, and drops datagrams until fewer
 * than 'limit' fragments are left.  An account that is made meanwhile has no
 * quota, and so no datagram. */
static void
make_room(struct reassembly *r, size_t limit)
    OVS_REQUIRES(r->mutex) OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct account *first = thread_slots_first(&r->accounts), *a;

    r->n_granted = 0;
    for (a = first; a; a = thread_slots_next(a)) {
        ovs_mutex_lock(&a->mutex);
        r->n_granted += a->n_fragments;
    }
    while (r->n_granted >= limit) {
        struct datagram *d = choose_victim(first);
        size_t n = drop_datagram(d->account, d, FRAGMENTS_PURGED);

        COVERAGE_ADD(datapath_drop_fragment_evicted, n);
        r->n_granted -= n;
    }
    for (a = first; a; a = thread_slots_next(a)) {
        a->quota = a->n_fragments;
        ovs_mutex_unlock(&a->mutex);
    }
}

/* Gives 'a' room for at least one more fragment. */
static void
raise_quota(struct reassembly *r, struct account *a, size_t limit)
    OVS_REQUIRES(r->mutex)
{
    size_t n;

    if (r->n_granted >= limit) {
        make_room(r, limit);
    }
    if (read_relaxed(&r->limit) != limit) {
        atomic_store_relaxed(&r->limit, limit);
    }

    n = DIV_ROUND_UP(limit - r->n_granted, N_PORTIONS);
    r->n_granted += n;
    ovs_mutex_lock(&a->mutex);
    a->quota += n;
    ovs_mutex_unlock(&a->mutex);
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

/* Returns the datagram for 'f', or null if it is the first of a new one. */
static struct datagram *
find_datagram(const struct shard *shard, const struct datagram_key *key,
              uint32_t hash, const struct fragment *f)
    OVS_REQUIRES(shard->mutex)
{
    struct datagram *d, *fitting = NULL;

    HMAP_FOR_EACH_WITH_HASH (d, node, hash, &shard->datagrams) {
        if (memcmp(&d->key, key, sizeof *key) != 0) {
            continue;
        } else if (goes_the_same_way(d, f)) {
            return d;
        } else if (!fitting && find_place(d, f)) {
            fitting = d;
        }
    }
    return fitting;
}

static struct datagram *
create_datagram(struct account *a, struct shard *shard,
                const struct datagram_key *key, uint32_t hash,
                const struct pkt_metadata *md)
    OVS_REQUIRES(a->mutex, shard->mutex)
{
    struct datagram *d = xzalloc(sizeof *d);

    d->key = *key;
    d->shard = shard;
    d->account = a;
    d->source = get_source(a, md->in_port.odp_port, key->zone);
    d->recirc_id = md->recirc_id;
    d->expires = time_msec() + LIFETIME_MS;
    ovs_list_init(&d->fragments);
    ovs_list_push_back(&d->source->datagrams, &d->source_node);
    hmap_insert(&shard->datagrams, &d->node, hash);
    return d;
}

static enum fragment_event
insert_fragment(struct account *a, struct shard *shard, struct datagram *d,
                struct fragment *f, struct ovs_list *whole)
    OVS_REQUIRES(a->mutex, shard->mutex)
{
    struct ovs_list *place = find_place(d, f);
    const struct fragment *last;

    if (!place) {
        return FRAGMENTS_OVERLAPPING;
    }
    ovs_list_insert(place, &f->node);
    d->n_bytes += f->end - f->start;
    d->n_fragments++;
    d->source->n_fragments++;
    a->n_fragments++;

    last = fragment_at(ovs_list_back(&d->fragments));
    if (last->last && last->end == d->n_bytes) {
        take_datagram(a, shard, d, whole);
    }
    return FRAGMENTS_ACCEPTED;
}

/* Does what reassembly_add() does, stores its result in '*taken', and returns
 * null.  Or else returns the account that has no room for 'f'. */
static struct account *
add_within_quota(struct reassembly *r, const struct datagram_key *key,
                 struct fragment *f, struct ovs_list *whole, bool *taken)
{
    uint32_t ends = hash_bytes(key, offsetof(struct datagram_key, id),
                               r->basis);
    uint32_t hash = hash_int((OVS_FORCE uint32_t) key->id, ends);
    struct account *own = thread_slots_get(&r->accounts), *a, *owner = own;
    struct shard *shard = &r->shards[ends % N_SHARDS];
    bool has_room;

    /* Only the shard tells whose mutex to take before its own. */
    do {
        struct datagram *d;

        a = owner;
        ovs_mutex_lock(&a->mutex);
        ovs_mutex_lock(&shard->mutex);
        d = find_datagram(shard, key, hash, f);
        owner = d ? d->account : own;
        has_room = a->n_fragments < a->quota;
        if (a == owner && has_room) {
            enum fragment_event event;

            d = d ? d : create_datagram(a, shard, key, hash, &f->packet->md);
            event = insert_fragment(a, shard, d, f, whole);
            a->events[key->ipv6][event]++;
            *taken = event == FRAGMENTS_ACCEPTED;
        }
        ovs_mutex_unlock(&shard->mutex);
        ovs_mutex_unlock(&a->mutex);
    } while (a != owner);
    return has_room ? NULL : a;
}

/* Takes 'f' and returns true, unless it contradicts its datagram, and counts
 * it either way.  If the datagram is now complete, moves all its fragments to
 * 'whole'.  'limit' is not 0. */
bool
reassembly_add(struct reassembly *r, const struct datagram_key *key,
               struct fragment *f, size_t limit, struct ovs_list *whole)
{
    struct account *needy;
    bool taken = false;

    needy = (limit == read_relaxed(&r->limit)
             ? add_within_quota(r, key, f, whole, &taken)
             : thread_slots_get(&r->accounts));
    if (OVS_UNLIKELY(needy)) {
        /* The mutex keeps others from taking the new quota back unused. */
        ovs_mutex_lock(&r->mutex);
        do {
            raise_quota(r, needy, limit);
        } while ((needy = add_within_quota(r, key, f, whole, &taken)));
        ovs_mutex_unlock(&r->mutex);
    }
    return taken;
}

void
reassembly_count(struct reassembly *r, bool ipv6, enum fragment_event event,
                 size_t n)
{
    struct account *a = thread_slots_get(&r->accounts);

    ovs_mutex_lock(&a->mutex);
    a->events[ipv6][event] += n;
    ovs_mutex_unlock(&a->mutex);
}

/* Drops the datagrams that 'matches' picks, counts their fragments as 'event',
 * and returns the number of those. */
static size_t
drop_datagrams(struct reassembly *r, enum fragment_event event,
               bool (*matches)(const struct datagram *, const void *aux),
               const void *aux)
{
    struct account *a;
    size_t n = 0;

    THREAD_SLOTS_FOR_EACH (a, &r->accounts) {
        struct source *source;

        ovs_mutex_lock(&a->mutex);
        HMAP_FOR_EACH_SAFE (source, node, &a->sources) {
            struct ovs_list *node = ovs_list_front(&source->datagrams);

            /* The source goes with its last datagram, and so does the list. */
            for (size_t i = ovs_list_size(&source->datagrams); i; i--) {
                struct datagram *d = CONTAINER_OF(node, struct datagram,
                                                  source_node);

                node = node->next;
                if (matches(d, aux)) {
                    n += drop_datagram(a, d, event);
                }
            }
        }
        ovs_mutex_unlock(&a->mutex);
    }
    return n;
}

static bool
datagram_has_expired(const struct datagram *d, const void *now)
{
    return *(const long long int *) now >= d->expires;
}

/* Drops the datagrams that have waited too long by 'now'. */
void
reassembly_expire(struct reassembly *r, long long int now)
{
    size_t n = drop_datagrams(r, FRAGMENTS_EXPIRED, datagram_has_expired,
                              &now);

    COVERAGE_ADD(datapath_drop_fragment_expired, n);
}

struct removed_port {
    odp_port_t port;
    bool as_input;
};

static bool
datagram_names_port(const struct datagram *d, const void *removed_)
{
    const struct removed_port *removed = removed_;
    const struct fragment *f;

    LIST_FOR_EACH (f, node, &d->fragments) {
        if (fragment_names_port(f, removed->port, removed->as_input)) {
            return true;
        }
    }
    return false;
}

/* Drops the datagrams with a fragment that meets fragment_names_port(). */
void
reassembly_forget_port(struct reassembly *r, odp_port_t port, bool as_input)
{
    struct removed_port removed = { port, as_input };
    size_t n = drop_datagrams(r, FRAGMENTS_PURGED, datagram_names_port,
                              &removed);

    COVERAGE_ADD(datapath_drop_fragment_port_removed, n);
}

static void
add_events(struct ipf_proto_status *status, const uint64_t events[])
{
    status->nfrag_accepted += events[FRAGMENTS_ACCEPTED];
    status->nfrag_completed_sent += events[FRAGMENTS_COMPLETED];
    status->nfrag_expired_sent += events[FRAGMENTS_EXPIRED];
    status->nfrag_too_small += events[FRAGMENTS_TOO_SMALL];
    status->nfrag_overlap += events[FRAGMENTS_OVERLAPPING];
    status->nfrag_purged += events[FRAGMENTS_PURGED];
}

/* Adds the table's counts to 'status'. */
void
reassembly_add_status(struct reassembly *r, struct ipf_status *status)
{
    struct account *a;

    /* While the quotas stand still, the sum is within the limit. */
    ovs_mutex_lock(&r->mutex);
    THREAD_SLOTS_FOR_EACH (a, &r->accounts) {
        ovs_mutex_lock(&a->mutex);
        status->nfrag += a->n_fragments;
        add_events(&status->v4, a->events[false]);
        add_events(&status->v6, a->events[true]);
        ovs_mutex_unlock(&a->mutex);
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
 * which the caller must free, or null at the end.  The position's bucket
 * stands for both a shard and a bucket in that. */
char *
reassembly_dump(struct reassembly *r, struct hmap_position *position)
{
    struct hmap_position inner = { position->bucket / N_SHARDS,
                                   position->offset };

    /* The end of a shard puts 'inner' back at the start. */
    for (size_t i = position->bucket % N_SHARDS; i < N_SHARDS; i++) {
        struct ds ds = DS_EMPTY_INITIALIZER;
        struct shard *shard = &r->shards[i];
        struct hmap_node *node;

        ovs_mutex_lock(&shard->mutex);
        node = hmap_at_position(&shard->datagrams, &inner);
        if (node) {
            format_datagram(CONTAINER_OF(node, struct datagram, node), &ds);
        }
        ovs_mutex_unlock(&shard->mutex);

        if (node) {
            position->bucket = inner.bucket * N_SHARDS + i;
            position->offset = inner.offset;
            return ds_steal_cstr(&ds);
        }
    }
    return NULL;
}

static void
init_account(void *a_, void *aux OVS_UNUSED)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct account *a = a_;

    ovs_mutex_init_adaptive(&a->mutex);
    hmap_init(&a->sources);
}

struct reassembly *
reassembly_create(void)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct reassembly *r = xzalloc_cacheline(sizeof *r);

    r->basis = random_uint32();
    thread_slots_init(&r->accounts, sizeof(struct account), init_account,
                      NULL);
    ovs_mutex_init_adaptive(&r->mutex);
    for (size_t i = 0; i < N_SHARDS; i++) {
        ovs_mutex_init_adaptive(&r->shards[i].mutex);
        hmap_init(&r->shards[i].datagrams);
    }
    return r;
}

void
reassembly_destroy(struct reassembly *r)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct account *a;

    reassembly_expire(r, LLONG_MAX);
    for (size_t i = 0; i < N_SHARDS; i++) {
        hmap_destroy(&r->shards[i].datagrams);
        ovs_mutex_destroy(&r->shards[i].mutex);
    }
    THREAD_SLOTS_FOR_EACH (a, &r->accounts) {
        hmap_destroy(&a->sources);
        ovs_mutex_destroy(&a->mutex);
    }
    thread_slots_destroy(&r->accounts);
    ovs_mutex_destroy(&r->mutex);
    free_cacheline(r);
}
