/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/link.h"

#include <errno.h>
#include <unistd.h>

#include "byte-order.h"
#include "socket-util.h"
#include "state/file.h"
#include "stream.h"
#include "timeval.h"
#include "unaligned.h"

/* For each system call.  A TLS stream copies what it cannot send at once. */
#define CHUNK_SIZE 65536

#define WORD_SIZE sizeof(ovs_be32)

/* Takes 'stream', or if that is null 'fd'. */
struct sync_link *
sync_link_create(struct stream *stream, int fd)
{
    struct sync_link *link = xmalloc(sizeof *link);

    *link = (struct sync_link) {
        .stream = stream, .fd = fd, .heard_at = time_msec(),
    };
    ofpbuf_init(&link->in, WORD_SIZE + SYNC_MAX_RECORD + CHUNK_SIZE);
    ofpbuf_init(&link->out, 0);
    return link;
}

void
sync_link_destroy(struct sync_link *link)
{
    if (link) {
        if (link->stream) {
            stream_close(link->stream);
        } else {
            close(link->fd);
        }
        ofpbuf_uninit(&link->in);
        ofpbuf_uninit(&link->out);
        free(link->error);
        free(link);
    }
}

void
sync_link_fail(struct sync_link *link, const char *format, ...)
{
    if (!link->error) {
        va_list args;

        va_start(args, format);
        link->error = xvasprintf(format, args);
        va_end(args);
    }
}

void
sync_link_wait(struct sync_link *link)
{
    if (link && link->stream) {
        stream_run_wait(link->stream);
        stream_recv_wait(link->stream);
        if (link->out.size) {
            stream_send_wait(link->stream);
        }
    }
}

/* Moves the contents of 'b' to its start, but keeps their alignment. */
static void
compact(struct ofpbuf *b)
{
    char *start = (char *) b->base + ofpbuf_headroom(b) % WORD_SIZE;

    b->data = memmove(start, b->data, b->size);
}

/* Sending. */

void
sync_link_put(struct sync_link *link, enum sync_type type, const void *head,
              size_t head_size, const void *tail, size_t tail_size)
{
    if (link->out.size >= SYNC_LINK_MAX_QUEUE) {
        sync_link_fail(link, "it has fallen %"PRIuSIZE" MB behind",
                       SYNC_LINK_MAX_QUEUE >> 20);
    } else if (!link->error) {
        state_frame(&link->out, type, head, head_size, tail, tail_size);
    }
}

void
sync_link_put_number(struct sync_link *link, enum sync_type type,
                     uint32_t number)
{
    ovs_be32 word = htonl(number);

    sync_link_put(link, type, &word, sizeof word, NULL, 0);
}

/* Returns how many bytes of the queue have gone, or a negative errno value. */
static int
send_chunk(struct sync_link *link)
{
    size_t n = MIN(link->out.size, CHUNK_SIZE);
    int error;

    if (link->stream) {
        return stream_send(link->stream, link->out.data, n);
    }
    error = write_fully(link->fd, link->out.data, n, &n);
    return error ? -error : (int) n;
}

void
sync_link_send(struct sync_link *link)
{
    struct ofpbuf *out = &link->out;

    if (link->stream) {
        stream_run(link->stream);
    }
    while (out->size && !link->error) {
        int n = send_chunk(link);

        if (n == -EAGAIN) {
            break;
        } else if (n < 0) {
            sync_link_fail(link, "cannot write (%s)", ovs_strerror(-n));
        } else {
            ofpbuf_pull(out, n);
            link->n_written += n;
        }
    }
    if (ofpbuf_headroom(out) > out->size) {
        compact(out);
    }
}

/* Receiving. */

/* Reads some more, which ends the life of the records so far.  Returns false
 * if nothing has come. */
bool
sync_link_receive(struct sync_link *link)
{
    struct ofpbuf *in = &link->in;
    size_t room;
    ssize_t n;

    compact(in);
    room = MIN(ofpbuf_tailroom(in), CHUNK_SIZE);
    if (link->error || !room) {
        return false;
    } else if (link->stream) {
        n = stream_recv(link->stream, ofpbuf_tail(in), room);
    } else {
        n = read(link->fd, ofpbuf_tail(in), room);
        n = n < 0 ? -errno : n ? n : -EAGAIN;
    }

    if (n > 0) {
        in->size += n;
        link->heard_at = time_msec();
    } else if (!n) {
        sync_link_fail(link, "it has closed the connection");
    } else if (n != -EAGAIN) {
        sync_link_fail(link, "cannot read (%s)", ovs_strerror((int) -n));
    }
    return n > 0;
}

/* Points 'record' at the next one that has been received, or returns false. */
bool
sync_link_get(struct sync_link *link, uint8_t *type, struct ofpbuf *record)
{
    const ovs_be32 *word = ofpbuf_at(&link->in, 0, WORD_SIZE);
    size_t size = word ? ntohl(*word) & STATE_MAX_RECORD : 0;

    if (size > SYNC_MAX_RECORD) {
        sync_link_fail(link, "it has sent a record of %"PRIuSIZE" bytes, and "
                       "the limit is %d", size, SYNC_MAX_RECORD);
    }
    if (link->error || !word
        || !ofpbuf_try_pull(&link->in, WORD_SIZE + ROUND_UP(size, 4))) {
        return false;
    }
    *type = ntohl(*word) >> 24;
    ofpbuf_use_const(record, word + 1, size);
    return true;
}

/* Pulls 'size' bytes from 'record', or fails and returns null. */
const void *
sync_link_pull(struct sync_link *link, struct ofpbuf *record, size_t size)
{
    const void *data = ofpbuf_try_pull(record, size);

    if (!data) {
        sync_link_fail(link, "it has sent a record that is too short");
    }
    return data;
}

void
sync_link_greet(struct sync_link *link, struct sync_greeting own)
{
    struct sync_hello hello = {
        .version = htonl(SYNC_VERSION), .epoch = htonl(own.epoch),
    };

    memcpy(hello.magic, SYNC_MAGIC, sizeof hello.magic);
    put_32aligned_be64(&hello.instance, htonll(own.instance));
    sync_link_put(link, SYNC_HELLO, &hello, sizeof hello, NULL, 0);
}

/* Takes the first record, or returns false. */
bool
sync_link_get_greeting(struct sync_link *link, struct sync_greeting *other)
{
    const struct sync_hello *hello;
    struct ofpbuf record;
    uint8_t type;

    hello = ofpbuf_at(&link->in, WORD_SIZE, offsetof(struct sync_hello,
                                                     instance));
    if (!hello) {
        return false;
    } else if (memcmp(hello->magic, SYNC_MAGIC, sizeof hello->magic) != 0) {
        sync_link_fail(link, "it does not speak Spillway's protocol, or only "
                       "one end uses TLS");
    } else if (hello->version != htonl(SYNC_VERSION)) {
        sync_link_fail(link, "it speaks version %"PRIu32", and this release "
                       "only %d", ntohl(hello->version), SYNC_VERSION);
    }
    if (!sync_link_get(link, &type, &record)
        || !sync_link_pull(link, &record, sizeof *hello)) {
        return false;
    }
    other->instance = ntohll(get_32aligned_be64(&hello->instance)) | 1;
    other->epoch = ntohl(hello->epoch);
    return true;
}
