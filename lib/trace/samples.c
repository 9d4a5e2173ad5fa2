/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "trace/samples.h"

#include "netdev.h"
#include "odp-util.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/shash.h"
#include "ovs-thread.h"
#include "ovs/trace-hooks.h"
#include "timeval.h"
#include "trace/frame.h"

#define ROUND_MS 1000

/* This also ends the samples of ports that have gone. */
#define MAX_AGE_MS (3600 * 1000LL)

atomic_uint32_t samples_round = 1, samples_marks[SAMPLES_N_MARKS];

static struct ovs_mutex mutex = OVS_MUTEX_INITIALIZER;
static struct shash samples OVS_GUARDED_BY(mutex)
    = SHASH_INITIALIZER(&samples);

DEFINE_STATIC_PER_THREAD_DATA(odp_port_t, in_port, ODPP_NONE)

void
spillway_note_in_port(odp_port_t port)
{
    samples_swap_in_port(port);
}

/* Like spillway_note_in_port(), but returns the earlier port. */
odp_port_t
samples_swap_in_port(odp_port_t port)
{
    odp_port_t old = *in_port_get();

    *in_port_get() = port;
    return old;
}

void
samples_take__(const char *place, const char *cause,
               const struct netdev *netdev, const void *frame, size_t size,
               uint32_t mark)
{
    const char *port = netdev ? netdev_get_name(netdev) : NULL;
    struct sample *sample;
    char key[256];

    if (ovs_mutex_trylock(&mutex)) {
        return;
    }
    snprintf(key, sizeof key, "%s %s %s", place, cause ? cause : "",
             port ? port : "");
    sample = shash_find_data(&samples, key);
    if (!sample) {
        sample = xmalloc(sizeof *sample);
        sample->place = place;
        sample->cause = cause;
        sample->port = nullable_xstrdup(port);
        shash_add(&samples, key, sample);
    }
    sample->in_port = *in_port_get();
    sample->at_ms = time_msec();
    sample->size = size;
    memcpy(sample->head, frame, MIN(size, sizeof sample->head));
    atomic_store_relaxed(&samples_marks[mark], read_relaxed(&samples_round));
    ovs_mutex_unlock(&mutex);
}

void
samples_run(void)
{
    static long long int next_round;

    long long int now = time_msec();
    struct shash_node *node;

    if (now < next_round) {
        return;
    }

    /* No PMD is to wait for a page of these. */
    for (size_t i = 0; !next_round && i < SAMPLES_N_MARKS; i++) {
        atomic_store_relaxed(&samples_marks[i], 0);
    }
    next_round = now + ROUND_MS;

    ovs_mutex_lock(&mutex);
    SHASH_FOR_EACH_SAFE (node, &samples) {
        struct sample *sample = node->data;

        if (now > sample->at_ms + MAX_AGE_MS) {
            free(sample->port);
            free(sample);
            shash_delete(&samples, node);
        }
    }
    ovs_mutex_unlock(&mutex);
    add_unlocked(&samples_round, 1);
}

void
samples_read(void (*cb)(const struct sample *, const char *flow, void *aux),
             void *aux)
{
    struct ds flow = DS_EMPTY_INITIALIZER;
    const struct shash_node *node;
    struct sample *copies;
    size_t n = 0;

    ovs_mutex_lock(&mutex);
    copies = xcalloc(shash_count(&samples), sizeof *copies);
    SHASH_FOR_EACH (node, &samples) {
        copies[n++] = *(const struct sample *) node->data;
    }
    ovs_mutex_unlock(&mutex);
    add_unlocked(&samples_round, 1);

    for (const struct sample *s = copies; s < copies + n; s++) {
        /* The parser wants a frame to be as long as its IP header says. */
        uint8_t *frame = xzalloc(s->size);

        memcpy(frame, s->head, MIN(s->size, sizeof s->head));
        ds_clear(&flow);
        frame_format_flow(frame, s->size, &flow);
        cb(s, ds_cstr(&flow), aux);
        free(frame);
    }
    ds_destroy(&flow);
    free(copies);
}
