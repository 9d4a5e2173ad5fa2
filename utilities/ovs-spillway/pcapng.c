/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The file is in this host's byte order, as the format allows. */

#include <config.h>
#include "pcapng.h"

#include <errno.h>
#include <fcntl.h>
#include <pcap/dlt.h>
#include <unistd.h>

#include "openvswitch/ofpbuf.h"
#include "util.h"

enum {
    BLOCK_INTERFACE = 1,
    BLOCK_PACKET = 6,
    BLOCK_SECTION = 0x0a0d0d0a,
    BYTE_ORDER_MAGIC = 0x1a2b3c4d,

    OPTION_END = 0,
    OPTION_COMMENT = 1,
    OPTION_INTERFACE_NAME = 2,
    OPTION_PACKET_FLAGS = 2,

    FLAG_INBOUND = 1,
    FLAG_OUTBOUND = 2,
};

static void
put_16s(struct ofpbuf *b, uint16_t first, uint16_t second)
{
    ofpbuf_put(b, (uint16_t[]) { first, second }, 2 * sizeof first);
}

static void
put_32(struct ofpbuf *b, uint32_t value)
{
    ofpbuf_put(b, &value, sizeof value);
}

static void
put_padded(struct ofpbuf *b, const void *data, size_t size)
{
    ofpbuf_put(b, data, size);
    ofpbuf_put_zeros(b, PAD_SIZE(size, 4));
}

static void
put_option(struct ofpbuf *b, uint16_t code, const void *data, size_t size)
{
    size = MIN(size, UINT16_MAX);
    put_16s(b, code, size);
    put_padded(b, data, size);
}

/* Writes and frees 'body'.  Returns 0 or an errno value. */
static int
write_block(struct pcapng *p, uint32_t type, struct ofpbuf *body)
{
    uint32_t head[2] = { type };
    bool ok;

    put_16s(body, OPTION_END, 0);
    head[1] = sizeof head + body->size + sizeof *head;
    put_32(body, head[1]);
    ofpbuf_push(body, head, sizeof head);
    ok = fwrite(body->data, body->size, 1, p->file) && !fflush(p->file);
    ofpbuf_delete(body);
    return ok ? 0 : errno;
}

/* Only its owner may read a new file, since it has users' traffic. */
int
pcapng_open(struct pcapng *p, const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    struct ofpbuf *b;

    if (fd < 0) {
        return errno;
    }
    p->file = fdopen(fd, "wb");
    simap_init(&p->interfaces);

    b = ofpbuf_new(0);
    put_32(b, BYTE_ORDER_MAGIC);
    put_16s(b, 1, 0);           /* The version. */
    put_32(b, UINT32_MAX);      /* The length is not known. */
    put_32(b, UINT32_MAX);
    return write_block(p, BLOCK_SECTION, b);
}

/* 'comment' may be empty. */
int
pcapng_write(struct pcapng *p, const char *port, bool is_sent,
             uint64_t time_us, const void *frame, size_t size,
             const char *comment)
{
    uint32_t flags = is_sent ? FLAG_OUTBOUND : FLAG_INBOUND;
    struct ofpbuf *b;

    if (!simap_contains(&p->interfaces, port)) {
        int error;

        simap_put(&p->interfaces, port, simap_count(&p->interfaces));
        b = ofpbuf_new(0);
        put_16s(b, DLT_EN10MB, 0);
        put_32(b, 0);           /* Frames are not cut. */
        put_option(b, OPTION_INTERFACE_NAME, port, strlen(port));
        error = write_block(p, BLOCK_INTERFACE, b);
        if (error) {
            return error;
        }
    }

    b = ofpbuf_new(size);
    put_32(b, simap_get(&p->interfaces, port));
    put_32(b, time_us >> 32);
    put_32(b, time_us);
    put_32(b, size);
    put_32(b, size);
    put_padded(b, frame, size);
    put_option(b, OPTION_PACKET_FLAGS, &flags, sizeof flags);
    if (*comment) {
        put_option(b, OPTION_COMMENT, comment, strlen(comment));
    }
    return write_block(p, BLOCK_PACKET, b);
}

int
pcapng_close(struct pcapng *p)
{
    simap_destroy(&p->interfaces);
    return fclose(p->file) ? errno : 0;
}
