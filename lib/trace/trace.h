/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef TRACE_TRACE_H
#define TRACE_TRACE_H 1

/* Follows the packets that match a filter, for "ovs-spillway trace".
 *
 * A PMD takes such a packet out of its batch, and forwards it alone, through
 * the same code as any other.  Whatever the thread does meanwhile is thus done
 * to that packet, so packets need no mark.  The code on its way only asks
 * trace_is_following(), and adds a step.
 *
 *
 * Thread-safety
 * =============
 *
 * The main thread starts, reads and stops the one session.  RCU protects its
 * filter.  A 'struct trace' is its PMD's alone, until its last reference goes.
 * Its steps then join the session's, under a mutex. */

#include <stddef.h>

#include "util.h"
#include "util/atomic-value.h"

struct bpf_insn;
struct dp_packet;
struct json;
struct trace;

#define TRACE_MAX_PACKETS 1000

/* For the main thread. */
void trace_start(const struct bpf_insn *, size_t n, unsigned int n_packets);
struct json *trace_read(void);
void trace_stop(void);

/* For a PMD. */
struct trace *trace_create(const struct dp_packet *);
struct trace *trace_ref_current(void);
struct trace *trace_follow(struct trace *);
void trace_unref(struct trace *);

struct json *trace_step(const char *name, const char *format, ...)
    OVS_PRINTF_FORMAT(2, 3);
struct json *trace_step_with_flow(const char *name, const char *before,
                                  const struct dp_packet *);
void trace_put_frame(struct json *step, const struct dp_packet *);

extern atomic_bool trace_is_on__;
bool trace_is_following__(void);

static inline bool
trace_is_on(void)
{
    return OVS_UNLIKELY(read_relaxed(&trace_is_on__));
}

static inline bool
trace_is_following(void)
{
    return trace_is_on() && trace_is_following__();
}

#endif /* trace/trace.h */
