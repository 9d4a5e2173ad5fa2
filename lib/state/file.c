/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "state/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "socket-util.h"
#include "timeval.h"
#include "unaligned.h"

#define END_SIZE 8

/* Writing. */

/* Starts on a file that is to replace 'path'.  This does no I/O. */
void
state_writer_init(struct state_writer *w, const char *path)
{
    struct state_header header = { .version = htonl(STATE_VERSION) };

    *w = (struct state_writer) {
        .now_ms = time_msec(),
        .saved_at_ms = time_wall_msec(),
        .path = xstrdup(path),
        .temporary = xasprintf("%s.new", path),
        .fd = -1,
    };
    state_marks_init(&w->marks);
    state_marks_begin_file();
    memcpy(header.magic, STATE_MAGIC, sizeof header.magic);
    put_32aligned_be64(&header.saved_at_ms, htonll(w->saved_at_ms));
    ofpbuf_init(&w->buffer, 65536);
    ofpbuf_put(&w->buffer, &header, sizeof header);
}

/* Appends to 'b' a record that has 'head' and then 'tail'. */
void
state_frame(struct ofpbuf *b, uint8_t type, const void *head, size_t head_size,
            const void *tail, size_t tail_size)
{
    size_t size = head_size + tail_size;
    ovs_be32 *record;

    ovs_assert(size <= STATE_MAX_RECORD);
    if (ofpbuf_tailroom(b) < size + 8) {
        ofpbuf_prealloc_tailroom(b, b->size + size + 8);
    }
    record = ofpbuf_put_uninit(b, 4 + ROUND_UP(size, 4));
    record[DIV_ROUND_UP(size, 4)] = 0;
    record[0] = htonl((uint32_t) type << 24 | size);
    nullable_memcpy(&record[1], head, head_size);
    nullable_memcpy((char *) &record[1] + head_size, tail, tail_size);
}

void
state_put(struct state_writer *w, enum state_type type, const void *head,
          size_t head_size, const void *tail, size_t tail_size)
{
    state_frame(&w->buffer, type, head, head_size, tail, tail_size);
}

void
state_put_named(struct state_writer *w, enum state_type type, const void *head,
                size_t head_size, const char *name)
{
    state_put(w, type, head, head_size, name, strnlen(name, UINT16_MAX));
}

/* Returns where in the file the contents of the next record will be. */
uint64_t
state_writer_next_offset(const struct state_writer *w)
{
    return w->n_bytes + w->buffer.size + sizeof(ovs_be32);
}

/* Returns what a record says for a time of 'until_ms', by time_msec(). */
ovs_be32
state_ms_left(const struct state_writer *w, long long int until_ms)
{
    return htonl(MIN(MAX(until_ms - w->now_ms, 0), STATE_FOR_EVER - 1));
}

static void
fail(struct state_writer *w, int error, const char *verb, const char *path)
{
    if (error && !w->error) {
        w->error = xasprintf("cannot %s %s (%s)", verb, path,
                             ovs_strerror(error));
    }
}

/* Returns true if 'path' has something that a mistyped key would destroy.  A
 * file of ours that a power failure has spoilt is short, or zeros. */
static bool
is_foreign(const char *path)
{
    char start[sizeof STATE_MAGIC - 1];
    struct stat s;
    ssize_t n;
    int fd;

    if (lstat(path, &s)) {
        return false;
    }
    fd = S_ISREG(s.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    n = fd < 0 ? -1 : read(fd, start, sizeof start);
    if (fd >= 0) {
        close(fd);
    }
    return n < 0 || (memcmp(start, STATE_MAGIC, n) != 0
                     && !is_all_zeros(start, n));
}

/* Removes 'path', unless it is something other than a state file. */
void
state_file_remove(const char *path)
{
    if (!is_foreign(path)) {
        unlink(path);
    }
}

static void
create(struct state_writer *w)
{
    const char *paths[] = { w->path, w->temporary };

    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        if (is_foreign(paths[i])) {
            w->error = xasprintf("%s is something other than a state file, "
                                 "and is left alone", paths[i]);
            return;
        }
    }
    unlink(w->temporary);
    w->fd = open(w->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    fail(w, w->fd < 0 ? errno : 0, "create", w->temporary);
}

/* Writes out the records so far.  Returns false if the file has failed. */
bool
state_writer_flush(struct state_writer *w)
{
    size_t n;

    if (w->fd < 0 && !w->error) {
        create(w);
    }
    if (!w->error) {
        w->crc = crc32_z(w->crc, w->buffer.data, w->buffer.size);
        fail(w, write_fully(w->fd, w->buffer.data, w->buffer.size, &n),
             "write", w->temporary);
        w->n_bytes += n;
    }
    ofpbuf_clear(&w->buffer);
    return !w->error;
}

/* Puts the file in the place of the old one, which stays on failure.  If
 * 'sync', first waits for the disk.  Only the counts outlast this. */
char *
state_writer_finish(struct state_writer *w, bool sync)
{
    ovs_be32 end[] = { htonl(STATE_END << 24 | sizeof(ovs_be32)), 0 };

    state_writer_flush(w);
    end[1] = htonl(crc32_z(w->crc, (const Bytef *) end, sizeof *end));
    ofpbuf_put(&w->buffer, end, sizeof end);
    state_writer_flush(w);

    if (w->fd >= 0) {
        fail(w, sync && fsync(w->fd) ? errno : 0, "write", w->temporary);
        if (!w->error) {
            fail(w, state_marks_replace_file(w->fd, w->temporary, w->path,
                                             &w->marks), "replace", w->path);
        }
        if (w->error) {
            close(w->fd);
            unlink(w->temporary);
        }
    }
    state_marks_destroy(&w->marks);
    ofpbuf_uninit(&w->buffer);
    free(w->temporary);
    free(w->path);
    return w->error;
}

/* Reading. */

/* Checks the 'size' bytes at 'data', which is aligned to 4 bytes, and makes
 * 'r' read them.  The error completes a sentence about the file. */
char *
state_reader_init(struct state_reader *r, const void *data, size_t size)
{
    const struct state_header *header = data;
    const ovs_be32 *end;

    *r = (struct state_reader) { .data = data, .size = size };
    if (size && memcmp(data, STATE_MAGIC,
                       MIN(size, sizeof header->magic)) != 0) {
        return xstrdup("is not a state file");
    } else if (size < sizeof *header) {
        return xstrdup("is truncated");
    } else if (header->version != htonl(STATE_VERSION)) {
        return xasprintf("has format version %"PRIu32", and this release "
                         "reads only %d", ntohl(header->version),
                         STATE_VERSION);
    }

    end = (const ovs_be32 *) data + (size - END_SIZE) / sizeof *end;
    if (size % 4 || size < sizeof *header + END_SIZE
        || end[0] != htonl(STATE_END << 24 | sizeof *end)) {
        return xstrdup("is truncated");
    } else if (end[1] != htonl(crc32_z(0, data, size - sizeof *end))) {
        return xstrdup("is damaged (its checksum is wrong)");
    }

    for (r->offset = sizeof *header; r->offset < size - END_SIZE;) {
        uint32_t word = ntohl(((const ovs_be32 *) data)[r->offset / 4]);

        r->offset += 4 + ROUND_UP(word & STATE_MAX_RECORD, 4);
    }
    if (r->offset != size - END_SIZE) {
        return xstrdup("is damaged (a record runs past its end)");
    }

    r->offset = sizeof *header;
    r->saved_at_ms = ntohll(get_32aligned_be64(&header->saved_at_ms))
                     & LLONG_MAX;
    r->age_ms = time_wall_msec() - r->saved_at_ms;
    return NULL;
}

/* Like state_reader_init(), for a file, which must be writable so that its
 * parts can be revoked.  The caller must close 'r' even if this fails. */
char *
state_reader_open(struct state_reader *r, const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
    void *data = NULL;
    struct stat s;
    char *error;

    *r = (struct state_reader) { .data = NULL };
    if (fd < 0) {
        error = (errno == ENOENT ? xstrdup("does not exist")
                 : xasprintf("cannot be opened (%s)", ovs_strerror(errno)));
    } else if (fstat(fd, &s) || !S_ISREG(s.st_mode)) {
        error = xstrdup("is not a regular file");
    } else if (s.st_size && (data = mmap(NULL, s.st_size, PROT_READ,
                                         MAP_PRIVATE, fd, 0)) == MAP_FAILED) {
        error = xasprintf("cannot be read (%s)", ovs_strerror(errno));
    } else {
        error = state_reader_init(r, data, s.st_size);
    }
    r->fd = fd;
    state_marks_init(&r->marks);
    smap_init(&r->cold_bridges);
    return error;
}

/* If 'path' is nonnull, the file is the one in force from now on.  The counts
 * and 'cold_bridges' outlast this. */
void
state_reader_close(struct state_reader *r, const char *path)
{
    if (r->data) {
        munmap(CONST_CAST(uint8_t *, r->data), r->size);
    }
    if (path) {
        state_marks_adopt_file(r->fd, path, &r->marks);
    } else if (r->fd >= 0) {
        close(r->fd);
    }
    state_marks_destroy(&r->marks);
}

/* Returns the type of the next record, and points 'record' at the rest. */
enum state_type
state_read(struct state_reader *r, struct ofpbuf *record)
{
    const ovs_be32 *word = ALIGNED_CAST(const ovs_be32 *, &r->data[r->offset]);

    ofpbuf_use_const(record, word + 1, ntohl(*word) & STATE_MAX_RECORD);
    r->offset += 4 + ROUND_UP(record->size, 4);
    return ntohl(*word) >> 24;
}

/* Returns the rest of 'record' as a string, which the caller must free. */
char *
state_pull_name(struct ofpbuf *record)
{
    size_t size = record->size;

    return xmemdup0(ofpbuf_pull(record, size), size);
}

/* Returns how many milliseconds there are by now of a record's 'ms_left'. */
long long int
state_still_left(const struct state_reader *r, ovs_be32 ms_left)
{
    return ntohl(ms_left) - MAX(r->age_ms, 0);
}
