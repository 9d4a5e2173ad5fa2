/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "state/marks.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "mac-learning.h"
#include "openvswitch/thread.h"
#include "openvswitch/vlog.h"
#include "ovs/spillway-hooks.h"
#include "ovs/state-hooks.h"
#include "sset.h"
#include "state/format.h"

VLOG_DEFINE_THIS_MODULE(state_marks);

/* A part's key is one of these letters, and then its name or number.  The
 * letter alone stands for every part of that kind. */
#define BRIDGE "b"
#define ZONE "z"

/* This part has the connections of every zone. */
#define JOURNAL ZONE"*"

static const struct state_mark revoked = STATE_MARK_REVOKED;

static struct ovs_mutex mutex = OVS_MUTEX_INITIALIZER;
static bool suspended OVS_GUARDED_BY(mutex);

/* The file in force, unless 'path' is null.  'marks' has those not revoked.
 *
 * A file that is 'inherited' from an earlier process can have rules that
 * outlast a boot.  What ends those must outlast a power failure too. */
static struct {
    char *path;
    int fd;
    struct state_marks marks;
    bool inherited;
} file OVS_GUARDED_BY(mutex);

/* The keys of the parts that have changed since the last file was begun. */
static bool is_writing OVS_GUARDED_BY(mutex);
static struct sset changes OVS_GUARDED_BY(mutex) = SSET_INITIALIZER(&changes);

void
state_marks_init(struct state_marks *marks)
{
    shash_init(&marks->offsets);
    marks->incomplete = false;
}

void
state_marks_destroy(struct state_marks *marks)
{
    shash_destroy_free_data(&marks->offsets);
}

/* Takes 'key'. */
static void
add_mark(struct state_marks *marks, char *key, uint64_t offset)
{
    marks->incomplete |= shash_find(&marks->offsets, key) != NULL;
    shash_add_nocopy(&marks->offsets, key, xmemdup(&offset, sizeof offset));
}

void
state_marks_add_bridge(struct state_marks *marks, const char *name,
                       uint64_t offset)
{
    add_mark(marks, xasprintf(BRIDGE"%s", name), offset);
}

void
state_marks_add_zone(struct state_marks *marks, uint16_t zone, uint64_t offset)
{
    add_mark(marks, xasprintf(ZONE"%"PRIu16, zone), offset);
}

void
state_marks_add_journal(struct state_marks *marks, uint64_t offset)
{
    add_mark(marks, xstrdup(JOURNAL), offset);
}

bool
state_mark_is_revoked(const struct state_mark *mark)
{
    return !is_all_zeros(mark, sizeof *mark);
}

void
state_mark_revoke(struct state_mark *mark)
{
    *mark = revoked;
}

/* Revokes the part that 'node' is for.  Returns a positive errno value on
 * failure. */
static int
revoke_node(int fd, struct state_marks *marks, struct shash_node *node)
{
    uint64_t *offset = node->data;
    ssize_t n = pwrite(fd, &revoked, sizeof revoked, *offset);
    int error = n == sizeof revoked ? 0 : n < 0 ? errno : EIO;

    shash_delete(&marks->offsets, node);
    free(offset);
    return error;
}

/* Likewise, for each part that 'key' stands for. */
static int
revoke_key(int fd, struct state_marks *marks, const char *key)
{
    struct shash_node *node;
    int error = 0;

    if (key[1]) {
        node = shash_find(&marks->offsets, key);
        if (!node && key[0] == *ZONE) {
            node = shash_find(&marks->offsets, JOURNAL);
        }
        return node ? revoke_node(fd, marks, node) : 0;
    }
    SHASH_FOR_EACH_SAFE (node, &marks->offsets) {
        if (!error && node->name[0] == key[0]) {
            error = revoke_node(fd, marks, node);
        }
    }
    return error;
}

static void
sync_directory(const char *path)
{
    char *directory = dir_name(path);
    int fd = open(directory, O_RDONLY | O_CLOEXEC);

    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    free(directory);
}

/* Call this once the file in force has been removed or replaced. */
static void
forget_file(void)
    OVS_REQUIRES(mutex)
{
    if (file.path && file.inherited) {
        sync_directory(file.path);
    }
    if (file.path) {
        close(file.fd);
        state_marks_destroy(&file.marks);
        free(file.path);
        file.path = NULL;
    }
}

static void
remove_file(void)
    OVS_REQUIRES(mutex)
{
    /* Only the directory may be closed to us. */
    if (file.path && unlink(file.path) && errno != ENOENT
        && ftruncate(file.fd, 0)) {
        VLOG_ERR("%s is out of date, and cannot be removed (%s).", file.path,
                 ovs_strerror(errno));
    }
    forget_file();
}

static void
adopt_file(int fd, const char *path, struct state_marks *marks, bool inherited)
    OVS_REQUIRES(mutex)
{
    forget_file();
    file.path = xstrdup(path);
    file.fd = fd;
    file.inherited = inherited;
    state_marks_init(&file.marks);
    shash_swap(&file.marks.offsets, &marks->offsets);
    file.marks.incomplete = marks->incomplete;
}

/* Returns false if the file in force may still offer what 'key' stands for. */
static bool
revoke_in_file(const char *key)
    OVS_REQUIRES(mutex)
{
    size_t n = shash_count(&file.marks.offsets);

    return (!file.marks.incomplete && !revoke_key(file.fd, &file.marks, key)
            && (!file.inherited || n == shash_count(&file.marks.offsets)
                || !fdatasync(file.fd)));
}

/* Takes 'key'. */
static void
revoke_part(char *key, bool even_if_suspended)
    OVS_EXCLUDED(mutex)
{
    ovs_mutex_lock(&mutex);
    if (!suspended || even_if_suspended) {
        if (is_writing) {
            sset_add(&changes, key);
        }
        if (file.path && !revoke_in_file(key)) {
            remove_file();
        }
    }
    ovs_mutex_unlock(&mutex);
    free(key);
}

/* Call this before a packet can meet a change to the rules of the bridge with
 * 'name', or if that is null of any. */
void
spillway_bridge_changing(const char *name)
{
    revoke_part(xasprintf(BRIDGE"%s", name ? name : ""), false);
}

/* Call this before and after the bridge with 'name' learns a flow.  The
 * kernel's datapath and the revalidators go on learning after the last save,
 * and a packet-out learns without a new version of the tables. */
void
spillway_bridge_learning(const char *name)
{
    revoke_part(xasprintf(BRIDGE"%s", name), true);
}

/* A static address counts among the rules, and its table does not know whose
 * they are. */
void
spillway_mac_expiring(const struct mac_entry *e)
{
    if (e->expires == MAC_ENTRY_AGE_STATIC_ENTRY) {
        spillway_bridge_changing(NULL);
    }
}

/* Call this before connections are flushed from '*zone', or if that is null
 * from any. */
void
spillway_zone_changing(const uint16_t *zone)
{
    revoke_part(zone ? xasprintf(ZONE"%"PRIu16, *zone) : xstrdup(ZONE), false);
}

/* Call this before reading anything that is to go into a new file. */
void
state_marks_begin_file(void)
{
    ovs_mutex_lock(&mutex);
    sset_clear(&changes);
    is_writing = true;
    ovs_mutex_unlock(&mutex);
}

/* Renames the file that was last begun from 'temporary' to 'path', and takes
 * its 'fd' and 'marks'.  On failure, takes neither and returns a positive
 * errno value. */
int
state_marks_replace_file(int fd, const char *temporary, const char *path,
                         struct state_marks *marks)
{
    const char *key;
    int old, error = 0;

    ovs_mutex_lock(&mutex);
    SSET_FOR_EACH (key, &changes) {
        error = error ? error : revoke_key(fd, marks, key);
    }
    sset_clear(&changes);
    is_writing = false;

    /* The last close frees the old file's blocks, which can take long. */
    old = file.path ? dup(file.fd) : -1;
    error = error ? error : rename(temporary, path) ? errno : 0;
    if (!error) {
        adopt_file(fd, path, marks, false);
    }
    ovs_mutex_unlock(&mutex);

    if (old >= 0) {
        close(old);
    }
    return error;
}

/* Takes the 'fd' and 'marks' of a file that an earlier process has written. */
void
state_marks_adopt_file(int fd, const char *path, struct state_marks *marks)
{
    ovs_mutex_lock(&mutex);
    adopt_file(fd, path, marks, true);
    ovs_mutex_unlock(&mutex);
}

void
state_marks_remove_file(void)
{
    ovs_mutex_lock(&mutex);
    remove_file();
    ovs_mutex_unlock(&mutex);
}

/* While 'suspend' is true, only learning revokes.  That is for the changes
 * of a switch that is being taken down, which no packet will meet. */
void
state_marks_suspend(bool suspend)
{
    ovs_mutex_lock(&mutex);
    suspended = suspend;
    ovs_mutex_unlock(&mutex);
}
