/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef STATE_FILE_H
#define STATE_FILE_H 1

/* Writes and reads the records of a state file.  Each object here is for one
 * thread at a time.  A function that returns a string has failed, and the
 * caller must free that. */

#include "openvswitch/ofpbuf.h"
#include "smap.h"
#include "state/format.h"
#include "state/marks.h"

/* What a file holds, for counting. */
enum state_kind {
    STATE_CONNECTIONS,
    STATE_FLOWS,
    STATE_GROUPS,
    STATE_METERS,
    STATE_MACS,
    STATE_NEIGHBORS,
    STATE_SESSIONS,
    STATE_N_KINDS
};

/* What becomes of it. */
enum state_fate {
    STATE_RESTORED,
    STATE_EXPIRED,
    STATE_PORT_GONE,            /* Or its bridge. */
    STATE_ZONE_GONE,            /* Or it has another owner. */
    STATE_NO_ROOM,
    STATE_REFUSED,              /* It is malformed, or this OVS will not. */
    STATE_OUTDATED,             /* It has changed since, or may have. */
    STATE_N_FATES
};

struct state_writer {
    long long int now_ms;       /* What the header has, by time_msec(). */
    long long int saved_at_ms;
    uint64_t counts[STATE_N_KINDS];
    uint64_t n_bytes;
    const char *unsaved_bridge; /* One with a rule that no message can make. */

    struct state_marks marks;
    struct ofpbuf buffer;       /* Yet to be written. */
    char *path, *temporary;
    int fd;
    uint32_t crc;
    char *error;                /* The first. */
};

void state_frame(struct ofpbuf *, uint8_t type, const void *head,
                 size_t head_size, const void *tail, size_t tail_size);

void state_writer_init(struct state_writer *, const char *path);
void state_put(struct state_writer *, enum state_type, const void *head,
               size_t head_size, const void *tail, size_t tail_size);
void state_put_named(struct state_writer *, enum state_type, const void *head,
                     size_t head_size, const char *name);
uint64_t state_writer_next_offset(const struct state_writer *);
ovs_be32 state_ms_left(const struct state_writer *, long long int until_ms);
bool state_writer_flush(struct state_writer *);
char *state_writer_finish(struct state_writer *, bool sync);

struct state_reader {
    long long int saved_at_ms;
    long long int age_ms;
    uint64_t counts[STATE_N_KINDS][STATE_N_FATES];

    bool keeps_meters;          /* Even where the other rules stay away. */
    bool has_journal;           /* It has named one for its connections. */
    bool is_hand_over;          /* It has only just been saved. */

    const uint8_t *data;
    size_t size, offset;

    /* Only state_reader_open() sets these up. */
    int fd;
    struct state_marks marks;   /* Those that have been read. */
    struct smap cold_bridges;   /* Why each has not got its rules back. */
};

void state_file_remove(const char *path);

char *state_reader_open(struct state_reader *, const char *path);
char *state_reader_init(struct state_reader *, const void *data, size_t size);
void state_reader_close(struct state_reader *, const char *path);
enum state_type state_read(struct state_reader *, struct ofpbuf *record);
char *state_pull_name(struct ofpbuf *record);
long long int state_still_left(const struct state_reader *, ovs_be32 ms_left);

#endif /* state/file.h */
