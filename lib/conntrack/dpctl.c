/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The functions of conntrack.h that dump, flush and configure. */

#include <config.h>

#include <errno.h>

#include "conntrack/changes.h"
#include "conntrack/expect.h"
#include "conntrack/icmp.h"
#include "openvswitch/vlog.h"
#include "ovs/conntrack-versions.h"
#include "timeval.h"

/* This needs the types above. */
#include "conntrack-tp.h"

VLOG_DEFINE_THIS_MODULE(conntrack);

static void
export_tuple(const struct conn_tuple *tuple, struct ct_dpif_tuple *out)
{
    const union conn_key *key = &tuple->key;

    out->l3_type = conn_key_is_ipv6(key) ? AF_INET6 : AF_INET;
    out->ip_proto = key->proto;
    memcpy(&out->src, conn_address(tuple, true), conn_address_size(tuple));
    memcpy(&out->dst, conn_address(tuple, false), conn_address_size(tuple));
    out->src_port = key->src_port;
    if (conn_key_is_icmp(key)) {
        out->icmp_type = conn_icmp_type(key);
    } else {
        out->dst_port = key->dst_port;
    }
}

/* Returns false if no connection can have 'in'. */
static bool
import_tuple(const struct ct_dpif_tuple *in, uint16_t zone,
             struct conn_tuple *tuple)
{
    bool ipv6 = in->l3_type == AF_INET6;

    tuple->key = (union conn_key) {
        .zone = zone, .proto = in->ip_proto, .kind = ipv6,
        .src_port = in->src_port, .dst_port = in->dst_port,
    };
    memcpy(conn_address(tuple, true), &in->src, conn_address_size(tuple));
    memcpy(conn_address(tuple, false), &in->dst, conn_address_size(tuple));
    if (in->ip_proto == conn_icmp_proto(ipv6)) {
        tuple->key.dst_port = in->icmp_id;
        return (!in->icmp_code
                && conn_icmp_set_type(&tuple->key, in->icmp_type));
    }
    return true;
}

static uint8_t
export_tcp_flags(const struct conn_tcp_progress *tcp)
{
    return ((tcp->scale & CONN_SCALE_OFFERED ? CT_DPIF_TCPF_WINDOW_SCALE : 0)
            | (tcp->scale & CONN_SCALE_UNKNOWN ? CT_DPIF_TCPF_BE_LIBERAL : 0));
}

static void
export_progress(uint8_t proto, const struct conn_progress *progress,
                struct ct_dpif_protoinfo *out)
{
    const struct conn_tcp_progress *tcp = progress->tcp;

    if (proto == IPPROTO_TCP) {
        out->proto = proto;
        out->tcp.state_orig = tcp[0].state;
        out->tcp.state_reply = tcp[1].state;
        out->tcp.wscale_orig = tcp[0].scale & CONN_SCALE_SHIFT;
        out->tcp.wscale_reply = tcp[1].scale & CONN_SCALE_SHIFT;
        out->tcp.flags_orig = export_tcp_flags(&tcp[0]);
        out->tcp.flags_reply = export_tcp_flags(&tcp[1]);
    } else if (proto == IPPROTO_SCTP) {
        out->proto = proto;
        out->sctp.state = progress->sctp_state;
        out->sctp.vtag_orig = progress->sctp_tags[0];
        out->sctp.vtag_reply = progress->sctp_tags[1];
    }
}

static void
export_conn(const struct conn_info *info, struct ct_dpif_entry *entry)
{
    memset(entry, 0, sizeof *entry);
    export_tuple(&info->tuples[0], &entry->tuple_orig);
    export_tuple(&info->tuples[1], &entry->tuple_reply);
    if (info->traits & CONN_RELATED) {
        export_tuple(&info->parent, &entry->tuple_parent);
    }
    export_progress(info->tuples->key.proto, &info->progress,
                    &entry->protoinfo);
    entry->helper.name = nullable_xstrdup(conn_helper_name(info->helper));
    entry->zone = info->tuples->key.zone;
    entry->counters_orig.packets = info->n_packets[0];
    entry->counters_orig.bytes = info->n_bytes[0];
    entry->counters_reply.packets = info->n_packets[1];
    entry->counters_reply.bytes = info->n_bytes[1];
    entry->labels = info->label;
    entry->mark = info->mark;
    entry->timeout = info->ms_left / 1000;
}

/* A dump keeps its place in its 'bucket'. */
int
conntrack_dump_start(struct conntrack *ct, struct conntrack_dump *dump,
                     const uint16_t *zone, int *n_buckets)
{
    *n_buckets = 1;
    return conntrack_exp_dump_start(ct, dump, zone);
}

int
conntrack_dump_next(struct conntrack_dump *dump, struct ct_dpif_entry *entry)
{
    const struct conn_thread *t = conn_begin(dump->ct, time_msec());
    const uint16_t *zone = dump->filter_zone ? &dump->zone : NULL;
    struct conn_info info;

    for (uint32_t id = dump->bucket; (id = conn_next(t, zone, id));) {
        if (conn_is_current(t, conn_entry(id, false))) {
            dump->bucket = id;
            conn_get_info(t, id, &info);
            export_conn(&info, entry);
            return 0;
        }
    }
    return EOF;
}

int
conntrack_dump_done(struct conntrack_dump *dump OVS_UNUSED)
{
    return 0;
}

int
conntrack_exp_dump_start(struct conntrack *ct, struct conntrack_dump *dump,
                         const uint16_t *zone)
{
    *dump = (struct conntrack_dump) {
        .ct = ct,
        .filter_zone = zone != NULL,
        .zone = zone ? *zone : 0,
    };
    return 0;
}

int
conntrack_exp_dump_next(struct conntrack_dump *dump, struct ct_dpif_exp *out)
{
    const struct conn_thread *t = conn_begin(dump->ct, time_msec());
    const struct conn_expectation *e;
    struct conn_info parent;

    while ((e = conn_expectation_next(dump->ct, &dump->bucket))) {
        if ((!dump->filter_zone || e->tuple.key.zone == dump->zone)
            && conn_is_live(conn_at(t->all, e->via))) {
            conn_get_info(t, conn_entry_id(e->via), &parent);
            memset(out, 0, sizeof *out);
            export_tuple(&e->tuple, &out->tuple_orig);
            export_tuple(&parent.tuples[0], &out->tuple_parent);
            out->zone = e->tuple.key.zone;
            out->protoinfo.proto = e->tuple.key.proto;
            out->labels = parent.label;
            out->mark = parent.mark;
            return 0;
        }
    }
    return EOF;
}

int
conntrack_exp_dump_done(struct conntrack_dump *dump OVS_UNUSED)
{
    return 0;
}

int
conntrack_flush(struct conntrack *ct, const uint16_t *zone)
{
    struct conn_thread *t = conn_begin(ct, time_msec());

    conn_flush_begin(ct, zone, NULL);
    for (uint32_t id = 0; (id = conn_next(t, zone, id));) {
        conn_end(t, id);
    }
    conn_flush_end(ct);
    return 0;
}

int
conntrack_flush_tuple(struct conntrack *ct, const struct ct_dpif_tuple *in,
                      uint16_t zone)
{
    struct conn_thread *t = conn_begin(ct, time_msec());
    struct conn_tuple tuple;
    uint32_t entry = 0;

    if (import_tuple(in, zone, &tuple)) {
        conn_flush_begin(ct, &zone, &tuple);
        entry = conn_find(t, &tuple);
        if (entry) {
            conn_remove(t, conn_entry_id(entry));
        }
        conn_flush_end(ct);
    }
    return entry ? 0 : ENOENT;
}

int
conntrack_set_maxconns(struct conntrack *ct, uint32_t limit)
{
    conn_pool_set_limit(&ct->pool, limit);
    atomic_store_relaxed(&ct->limits.limit, limit);
    return 0;
}

int
conntrack_get_maxconns(struct conntrack *ct, uint32_t *limit)
{
    *limit = read_relaxed(&ct->limits.limit);
    return 0;
}

int
conntrack_get_nconns(struct conntrack *ct, uint32_t *count)
{
    *count = conn_limits_count(&ct->limits, CONN_ALL_ZONES);
    return 0;
}

int
conntrack_set_tcp_seq_chk(struct conntrack *ct, bool enabled)
{
    atomic_store_relaxed(&ct->checks_windows, enabled);
    return 0;
}

bool
conntrack_get_tcp_seq_chk(struct conntrack *ct)
{
    return read_relaxed(&ct->checks_windows);
}

int
conntrack_set_sweep_interval(struct conntrack *ct, uint32_t ms)
{
    atomic_store_relaxed(&ct->sweep_ms, ms);
    return 0;
}

uint32_t
conntrack_get_sweep_interval(struct conntrack *ct)
{
    return read_relaxed(&ct->sweep_ms);
}

/* As in Linux, a zone with no limit shows no count. */
spillway_zone_info
zone_limit_get(struct conntrack *ct, int32_t zone)
{
    const struct conn_limits *limits = &ct->limits;
    uint32_t count;
    int64_t limit;

    if (zone < MIN_ZONE || zone > MAX_ZONE) {
        return SPILLWAY_ZONE_INFO(
            DEFAULT_ZONE, read_relaxed(&limits->default_zone_limit), 0);
    }
    limit = conn_limits_of_zone(limits, zone);
    count = conn_limits_count(limits, zone);
    zone = read_relaxed(&limits->zone_limits[zone]) ? zone : DEFAULT_ZONE;
    return (limit == CONN_NO_LIMIT ? SPILLWAY_ZONE_INFO(zone, 0, 0)
                                   : SPILLWAY_ZONE_INFO(zone, limit, count));
}

int
zone_limit_update(struct conntrack *ct, int32_t zone, uint32_t limit)
{
    if (zone == DEFAULT_ZONE) {
        atomic_store_relaxed(&ct->limits.default_zone_limit, limit);
        VLOG_INFO("the default limit for a zone is now %"PRIu32, limit);
    } else if (zone >= MIN_ZONE && zone <= MAX_ZONE) {
        atomic_store_relaxed(&ct->limits.zone_limits[zone],
                             limit + UINT64_C(1));
        VLOG_INFO("the limit for zone %"PRId32" is now %"PRIu32, zone, limit);
    } else {
        return EINVAL;
    }
    return 0;
}

int
zone_limit_delete(struct conntrack *ct, spillway_limited_zone which)
{
    int32_t zone = which;

    if (zone < MIN_ZONE || zone > MAX_ZONE) {
        return zone_limit_update(ct, zone, 0);
    }
    atomic_store_relaxed(&ct->limits.zone_limits[zone], 0);
    VLOG_INFO("zone %"PRId32" now has no limit of its own", zone);
    return 0;
}

int
timeout_policy_update(struct conntrack *ct, struct timeout_policy *policy)
{
    return conn_timeouts_put_policy(&ct->timeouts, &policy->policy);
}

int
timeout_policy_delete(struct conntrack *ct, uint32_t id)
{
    return conn_timeouts_delete_policy(&ct->timeouts, id);
}

struct timeout_policy *
timeout_policy_get(struct conntrack *ct, int32_t id)
{
    return conn_timeouts_get_policy(&ct->timeouts, id);
}
