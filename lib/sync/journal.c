/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/journal.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "timeval.h"

/* Returns null if there is none. */
struct sync_journal *
sync_journal_open(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct sync_journal *j;

    if (fd < 0) {
        return NULL;
    }
    j = xzalloc(sizeof *j);
    sync_receiver_init(&j->receiver, 0, NULL, &j->counters);
    sync_receiver_set_link(&j->receiver, sync_link_create(NULL, fd));
    return j;
}

void
sync_journal_close(struct sync_journal *j)
{
    if (j) {
        sync_receiver_destroy(&j->receiver);
        free(j);
    }
}

/* Gives 'ct' all that has been written so far.  This quiesces. */
void
sync_journal_read(struct sync_journal *j, struct conntrack *ct)
{
    while (sync_link_receive(j->receiver.link)) {
        sync_receiver_run(&j->receiver, conn_begin(ct, time_msec()));
        ovsrcu_quiesce();
    }
}

/* Returns true if there will be no more to read. */
bool
sync_journal_is_abandoned(const struct sync_journal *j)
{
    const struct sync_link *link = j->receiver.link;
    struct stat s;

    return link->error || fstat(link->fd, &s) || !s.st_nlink;
}
