/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_JOURNAL_H
#define SYNC_JOURNAL_H 1

/* Reads the connections of a hand-over.
 *
 * The old process writes the stream for its successor into a file, the
 * "journal", which the successor follows.  The last state file then names the
 * journal in the place of its connections.  So if the successor fails, the old
 * program can read both again.  For the main thread. */

#include "sync/receiver.h"

struct sync_journal {
    struct sync_receiver receiver;
    struct sync_counters counters;
};

struct sync_journal *sync_journal_open(const char *path);
void sync_journal_close(struct sync_journal *);
void sync_journal_read(struct sync_journal *, struct conntrack *);
bool sync_journal_is_abandoned(const struct sync_journal *);

#endif /* sync/journal.h */
