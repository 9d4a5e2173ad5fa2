/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_LINK_H
#define SYNC_LINK_H 1

/* Records to and from a stream or a file, with no waiting.  For one thread at
 * a time. */

#include "openvswitch/ofpbuf.h"
#include "sync/wire.h"

struct stream;

/* A link that has this much to send fails. */
#define SYNC_LINK_MAX_QUEUE ((size_t) 16 << 20)

struct sync_link {
    struct stream *stream;      /* Or else: */
    int fd;

    struct ofpbuf in, out;
    uint64_t n_written;
    long long int heard_at;
    char *error;                /* The first.  It ends the link. */
};

struct sync_link *sync_link_create(struct stream *, int fd);
void sync_link_destroy(struct sync_link *);
void sync_link_fail(struct sync_link *, const char *format, ...)
    OVS_PRINTF_FORMAT(2, 3);
void sync_link_wait(struct sync_link *);

void sync_link_put(struct sync_link *, enum sync_type, const void *head,
                   size_t head_size, const void *tail, size_t tail_size);
void sync_link_put_number(struct sync_link *, enum sync_type, uint32_t);
void sync_link_send(struct sync_link *);

bool sync_link_receive(struct sync_link *);
bool sync_link_get(struct sync_link *, uint8_t *type, struct ofpbuf *record);
const void *sync_link_pull(struct sync_link *, struct ofpbuf *record, size_t);

/* What each end says first. */
struct sync_greeting {
    uint64_t instance;          /* Never 0. */
    uint32_t epoch;
};
void sync_link_greet(struct sync_link *, struct sync_greeting);
bool sync_link_get_greeting(struct sync_link *, struct sync_greeting *);

#endif /* sync/link.h */
