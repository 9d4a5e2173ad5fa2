/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "vswitchd/journal.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "conntrack/datapath.h"
#include "dirs.h"
#include "openvswitch/poll-loop.h"
#include "smap.h"
#include "state/file.h"
#include "sync/journal.h"
#include "vswitchd/keys.h"
#include "vswitchd/peers.h"

/* In the run directory. */
#define JOURNAL_FILE "spillway.journal"

/* How often the writer looks for an error, and the reader for more. */
#define WATCH_MS 100
#define FOLLOW_MS 1

static struct sync *writer;
static bool has_file;           /* One that is unfinished. */
static struct sync_journal *reader;

static const char *
get_path(void)
{
    static char *path;

    path = path ? path : abs_file_name(ovs_rundir(), JOURNAL_FILE);
    return path;
}

/* Call this when no state file names the journal.  One that is being written
 * stays. */
void
journal_remove(void)
{
    if (!has_file) {
        unlink(get_path());
    }
}

/* Returns false if the connections have to go by the state file. */
bool
journal_start(void)
{
    int fd = open(get_path(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    has_file = fd >= 0;
    if (has_file && (writer = peers_need_sync(true))) {
        sync_start_journal(writer, fd);
    } else if (has_file) {
        close(fd);
        journal_stop();
    }
    return has_file;
}

/* The datapath can go at any time, and its stream with it. */
static bool
is_writing(void)
{
    return (writer && (writer = peers_need_sync(true))
            && sync_journal_is_open(writer));
}

/* Gives up a journal that has not been finished, if there is one. */
void
journal_stop(void)
{
    if (is_writing()) {
        sync_abandon_journal(writer);
    }
    if (has_file) {
        unlink(get_path());
    }
    writer = NULL;
    has_file = false;
    peers_need_sync(false);
}

/* Call this in each turn of the main loop during a hand-over. */
void
journal_run(void)
{
    if (is_writing()) {
        poll_timer_wait(WATCH_MS);
    } else {
        journal_stop();
    }
}

/* Call this once forwarding has stopped.  Returns true if the journal has all
 * connections. */
bool
journal_finish(void)
{
    if (is_writing() && sync_finish_journal(writer)) {
        has_file = false;
        return true;
    }
    journal_stop();
    return false;
}

/* The successor. */

static bool
await(int fd)
{
    struct pollfd pollfd = { .fd = fd, .events = POLLIN };
    int n;

    ovsrcu_quiesce_start();
    n = poll(&pollfd, 1, FOLLOW_MS);
    ovsrcu_quiesce_end();
    return n > 0;
}

/* Reads the old process's full copy, and what has followed so far.  Gives up
 * if 'fd' becomes readable, as it does when that process ends. */
void
journal_catch_up(const struct smap *other_config, int fd)
{
    const struct spillway_key *key = &spillway_keys[KEY_CONNTRACK_LIMIT];
    uint32_t limit;

    spillway_key_parse(key, smap_get(other_config, key->name), true, &limit);
    conn_configure_limit(NULL, limit);

    reader = sync_journal_open(get_path());
    while (reader && !reader->receiver.has_full_copy
           && !sync_journal_is_abandoned(reader) && !await(fd)) {
        sync_journal_read(reader, conn_next_tracker());
    }
}

/* Returns true if the journal that this process has read is of use. */
bool
journal_has_copy(void)
{
    return reader && reader->receiver.has_full_copy;
}

/* Unless the journal is whole, forgets it and its connections. */
static void
read_to_end(struct conntrack *ct)
{
    sync_journal_read(reader, ct);
    if (!reader->receiver.has_ended) {
        conntrack_flush(ct, NULL);
        sync_journal_close(reader);
        reader = NULL;
    }
}

/* Reads the rest, until 'fd' says that the old process has let go. */
void
journal_follow(int fd)
{
    if (reader) {
        while (!await(fd)) {
            sync_journal_read(reader, conn_next_tracker());
        }
        read_to_end(conn_next_tracker());
    }
}

/* For a state file 'r' that names the journal.  Returns false if that is
 * missing or incomplete. */
bool
journal_restore(struct state_reader *r, struct conntrack *ct)
{
    uint64_t *counts = r->counts[STATE_CONNECTIONS];
    const struct spillway_counter *refusals;

    if (!reader && (reader = sync_journal_open(get_path()))) {
        read_to_end(ct);
    }
    if (!reader) {
        return false;
    }
    refusals = reader->counters.refusals;
    counts[STATE_RESTORED] = conn_limits_count(&ct->limits, CONN_ALL_ZONES);
    counts[STATE_NO_ROOM] = spillway_counter_read(&refusals[SYNC_NO_ROOM]);
    counts[STATE_REFUSED] = spillway_counter_read(&refusals[SYNC_MALFORMED]);
    sync_journal_close(reader);
    reader = NULL;
    return true;
}
