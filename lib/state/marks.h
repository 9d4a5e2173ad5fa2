/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef STATE_MARKS_H
#define STATE_MARKS_H 1

/* Revokes the parts of the state file that are no longer true.
 *
 * A bridge's rules, and a zone's connections, each have a "mark" in the file.
 * Before such a part changes, its mark is overwritten in place.  That takes
 * one small write, whatever the size of the tables, and needs no free space.
 * So however the daemon ends, the file offers no older version of a part.
 *
 * If a mark cannot be written, the whole file is removed.
 *
 *
 * Thread-safety
 * =============
 *
 * Any thread may revoke, with any lock held.  A part that changes while a new
 * file is being written is revoked there before that takes the old one's
 * place.  One new file may be under way at a time. */

#include <stdbool.h>
#include <stdint.h>

#include "openvswitch/shash.h"

struct state_mark;

/* Where the marks of one file are. */
struct state_marks {
    struct shash offsets;
    bool incomplete;            /* It has a part without one. */
};

void state_marks_init(struct state_marks *);
void state_marks_destroy(struct state_marks *);
void state_marks_add_bridge(struct state_marks *, const char *name,
                            uint64_t offset);
void state_marks_add_zone(struct state_marks *, uint16_t zone,
                          uint64_t offset);
void state_marks_add_journal(struct state_marks *, uint64_t offset);

bool state_mark_is_revoked(const struct state_mark *);
void state_mark_revoke(struct state_mark *);

/* The file in force.  ovs/spillway-hooks.h declares what revokes its parts. */
void state_marks_begin_file(void);
int state_marks_replace_file(int fd, const char *temporary, const char *path,
                             struct state_marks *);
void state_marks_adopt_file(int fd, const char *path, struct state_marks *);
void state_marks_remove_file(void);
void state_marks_suspend(bool);

#endif /* state/marks.h */
