/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_SYNC_H
#define SYNC_SYNC_H 1

/* Keeps the connections of several gateways alike, and hands them over to a
 * new process.  Documentation/standby.rst has the user's view.
 *
 * There are two streams between a pair of peers.  Each sends its connections
 * on the one that it has opened.  The main thread opens and accepts streams,
 * since Open vSwitch's TLS needs that, and a thread of this module does the
 * rest.  A PMD only marks what it has changed.
 *
 *
 * Thread-safety
 * =============
 *
 * These functions are for the main thread.  One mutex guards all of sync/, and
 * the module's thread lets go of it after each short piece of work.  The main
 * thread holds it during a flush, so no record of a flushed connection can
 * follow that of its flush. */

#include "sync/peer.h"

struct sync;

struct sync *sync_create(struct conntrack *);
void sync_destroy(struct sync *);
bool sync_has_tracker(const struct sync *, const struct conntrack *);
void sync_set_zone_owners(struct sync *, const struct simap *);

/* A peer's 'index' is below SYNC_MAX_PEERS. */
void sync_add_peer(struct sync *, size_t index, const char *name);
void sync_remove_peer(struct sync *, size_t index);
void sync_send_on(struct sync *, size_t index, struct stream *);
void sync_receive_on(struct sync *, size_t index, struct stream *);

/* Changes when a stream that was given to sync_send_on() has ended. */
struct seq *sync_get_seq(const struct sync *);

void sync_get_status(struct sync *, size_t index, struct sync_status *);

/* The stream of a hand-over goes into a file, which sync/journal.h reads. */
void sync_start_journal(struct sync *, int fd);
bool sync_journal_is_open(struct sync *);
bool sync_finish_journal(struct sync *);
void sync_abandon_journal(struct sync *);

#endif /* sync/sync.h */
