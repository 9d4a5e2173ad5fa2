/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "trace/trace.h"

#include <pcap/pcap.h>

#include "dp-packet.h"
#include "openvswitch/dynamic-string.h"
#include "ovs-rcu.h"
#include "ovs-thread.h"
#include "ovs/json-access.h"
#include "timeval.h"
#include "trace/frame.h"

/* A filter sees this much of a frame whose VLAN tags are taken off. */
#define MAX_UNTAGGED 256

struct session {
    uint32_t id;
    atomic_int n_left;          /* Packets. */
    struct bpf_program filter;
    struct bpf_insn insns[];
};

struct trace {
    uint32_t session;
    int n_refs;
    struct json *json, *steps;
};

atomic_bool trace_is_on__;
static OVSRCU_TYPE(struct session *) session;

static struct ovs_mutex mutex = OVS_MUTEX_INITIALIZER;
static uint32_t latest_id OVS_GUARDED_BY(mutex);
static struct json *finished OVS_GUARDED_BY(mutex);     /* Null if stopped. */

DEFINE_STATIC_PER_THREAD_DATA(struct trace *, current, NULL)

/* Sessions. */

static void
replace_session(struct session *new)
{
    struct session *old = ovsrcu_get_protected(struct session *, &session);

    ovs_mutex_lock(&mutex);
    latest_id++;
    if (new) {
        new->id = latest_id;
    }
    json_destroy(finished);
    finished = new ? json_array_create_empty() : NULL;
    ovs_mutex_unlock(&mutex);

    ovsrcu_set(&session, new);
    atomic_store(&trace_is_on__, new != NULL);
    if (old) {
        ovsrcu_postpone(free, old);
    }
}

/* Follows the next 'n_packets' that match the 'n' instructions of 'filter',
 * which must be valid.  Ends any earlier session. */
void
trace_start(const struct bpf_insn *filter, size_t n, unsigned int n_packets)
{
    struct session *new = xmalloc(sizeof *new + n * sizeof *filter);

    atomic_init(&new->n_left, n_packets);
    memcpy(new->insns, filter, n * sizeof *filter);
    new->filter = (struct bpf_program) { n, new->insns };
    replace_session(new);
}

/* Returns an array of the packets whose ways have ended since the last call.
 * The session must not have been stopped. */
struct json *
trace_read(void)
{
    struct json *array;

    ovs_mutex_lock(&mutex);
    array = finished;
    finished = json_array_create_empty();
    ovs_mutex_unlock(&mutex);
    return array;
}

void
trace_stop(void)
{
    replace_session(NULL);
}

/* Packets. */

/* 'frame' has the first 'n' of its 'size' bytes. */
static bool
accepts(const struct bpf_program *filter, const uint8_t *frame, size_t size,
        size_t n)
{
    struct pcap_pkthdr header = { .caplen = n, .len = size };

    return pcap_offline_filter(filter, &header, frame) != 0;
}

/* Users expect "host" to see through VLAN tags, as it does on Linux.  On a
 * gateway, the same goes for OVN's tunnels. */
static bool
matches(const struct bpf_program *filter, const uint8_t *frame, size_t size)
{
    enum { MACS = offsetof(struct eth_header, eth_type) };
    size_t type = frame_type_offset(frame, size), inner;

    if (accepts(filter, frame, size, size)) {
        return true;
    } else if (type > MACS) {
        size_t n = MIN(size - type, MAX_UNTAGGED - MACS);
        uint8_t untagged[MAX_UNTAGGED];

        memcpy(untagged, frame, MACS);
        memcpy(&untagged[MACS], &frame[type], n);
        if (accepts(filter, untagged, MACS + size - type, MACS + n)) {
            return true;
        }
    }
    inner = frame_inner_offset(frame, size);
    return inner && accepts(filter, &frame[inner], size - inner, size - inner);
}

/* Returns a reference on a new trace, if 'packet' is to be followed. */
struct trace *
trace_create(const struct dp_packet *packet)
{
    struct session *s = ovsrcu_get(struct session *, &session);
    struct trace *trace;

    if (!s || read_relaxed(&s->n_left) <= 0
        || !matches(&s->filter, dp_packet_data(packet), dp_packet_size(packet))
        || fetch_and(sub, &s->n_left, 1) <= 0) {
        return NULL;
    }

    trace = xmalloc(sizeof *trace);
    trace->session = s->id;
    trace->n_refs = 1;
    trace->json = json_object_create();
    trace->steps = add_array(trace->json, "steps");
    put_integer(trace->json, "time_us", time_wall_usec());
    return trace;
}

/* For whatever keeps this thread's packet for later.  May return null. */
struct trace *
trace_ref_current(void)
{
    struct trace *trace = *current_get();

    if (trace) {
        trace->n_refs++;
    }
    return trace;
}

/* Adds this thread's next steps to 'trace', which may be null.  Returns the
 * one that it followed before. */
struct trace *
trace_follow(struct trace *trace)
{
    struct trace *old = *current_get();

    *current_get() = trace;
    return old;
}

bool
trace_is_following__(void)
{
    return *current_get();
}

/* This thread must not be following 'trace' any more. */
void
trace_unref(struct trace *trace)
{
    if (!trace || --trace->n_refs) {
        return;
    }

    ovs_mutex_lock(&mutex);
    if (trace->session == latest_id) {
        json_array_add(finished, trace->json);
        trace->json = NULL;
    }
    ovs_mutex_unlock(&mutex);
    json_destroy(trace->json);
    free(trace);
}

/* Steps.  Each is an object, to which the caller may add. */

struct json *
trace_step(const char *name, const char *format, ...)
{
    struct trace *trace = *current_get();
    struct json *step;
    va_list args;

    ovs_assert(trace);
    step = append_object(trace->steps);
    json_object_put_string(step, "step", name);
    va_start(args, format);
    json_object_put(step, "text",
                    json_string_create_nocopy(xvasprintf(format, args)));
    va_end(args);
    return step;
}

struct json *
trace_step_with_flow(const char *name, const char *before,
                     const struct dp_packet *packet)
{
    int vlan = frame_vlan(dp_packet_data(packet), dp_packet_size(packet));
    struct ds ds = DS_EMPTY_INITIALIZER;
    struct json *step;

    frame_format_flow(dp_packet_data(packet), dp_packet_size(packet), &ds);
    step = (vlan ? trace_step(name, "%s%s, VLAN %d", before, ds_cstr(&ds),
                              vlan)
            : trace_step(name, "%s%s", before, ds_cstr(&ds)));
    json_object_put_string(step, "flow", ds_cstr(&ds));
    ds_destroy(&ds);
    return step;
}

void
trace_put_frame(struct json *step, const struct dp_packet *packet)
{
    static const char digits[] = "0123456789abcdef";

    const uint8_t *data = dp_packet_data(packet);
    size_t size = dp_packet_size(packet);
    char *hex = xzalloc(2 * size + 1);

    for (size_t i = 0; i < size; i++) {
        hex[2 * i] = digits[data[i] >> 4];
        hex[2 * i + 1] = digits[data[i] & 15];
    }
    json_object_put(step, "frame", json_string_create_nocopy(hex));
}
