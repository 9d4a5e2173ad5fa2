/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_JOURNAL_H
#define VSWITCHD_JOURNAL_H 1

/* The journal's part in a hand-over.  sync/journal.h says what that is.  For
 * the main thread. */

#include <stdbool.h>

struct conntrack;
struct smap;
struct state_reader;

/* In the old process. */
bool journal_start(void);
void journal_run(void);
bool journal_finish(void);
void journal_stop(void);

/* In its successor. */
void journal_catch_up(const struct smap *other_config, int fd);
bool journal_has_copy(void);
void journal_follow(int fd);

/* In any process. */
bool journal_restore(struct state_reader *, struct conntrack *);
void journal_remove(void);

#endif /* vswitchd/journal.h */
