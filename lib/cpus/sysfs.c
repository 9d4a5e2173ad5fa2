/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "cpus/sysfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "openvswitch/dynamic-string.h"
#include "sset.h"
#include "svec.h"
#include "util.h"

/* No attribute is longer than a page. */
#define MAX_TEXT 65536

static const char *root = "";

/* Does not copy 'dir', which may be null for the real root. */
void
sysfs_set_root(const char *dir)
{
    root = dir ? dir : "";
}

/* Assigns to PATH the full name for FORMAT, a function's last parameter. */
#define FORMAT_PATH(PATH, FORMAT)                       \
    do {                                                \
        struct ds ds__ = DS_EMPTY_INITIALIZER;          \
        va_list args__;                                 \
                                                        \
        ds_put_format(&ds__, "%s/", root);              \
        va_start(args__, FORMAT);                       \
        ds_put_format_valist(&ds__, FORMAT, args__);    \
        va_end(args__);                                 \
        (PATH) = ds_steal_cstr(&ds__);                  \
    } while (0)

bool
sysfs_exists(const char *format, ...)
{
    bool exists;
    char *path;

    FORMAT_PATH(path, format);
    exists = !access(path, F_OK);
    free(path);
    return exists;
}

/* Frees 'path'. */
static ssize_t
read_bytes(char *path, void *buffer, size_t size)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t n = -1;

    if (fd >= 0) {
        n = read(fd, buffer, size);
        close(fd);
    }
    free(path);
    return n;
}

/* Frees 'path'. */
static char *
read_text(char *path)
{
    char *text = xmalloc(MAX_TEXT + 1);
    ssize_t n = read_bytes(path, text, MAX_TEXT);

    if (n < 0) {
        free(text);
        return NULL;
    }
    text[n && text[n - 1] == '\n' ? n - 1 : n] = '\0';
    return xrealloc(text, n + 1);
}

/* Returns the number of bytes read, or -1. */
ssize_t
sysfs_bytes(void *buffer, size_t size, const char *format, ...)
{
    char *path;

    FORMAT_PATH(path, format);
    return read_bytes(path, buffer, size);
}

/* Returns a file without its last new-line, or null if it cannot be read. */
char *
sysfs_text(const char *format, ...)
{
    char *path;

    FORMAT_PATH(path, format);
    return read_text(path);
}

/* Returns the decimal or hexadecimal number in a file, or 'fallback'. */
long long int
sysfs_number(long long int fallback, const char *format, ...)
{
    long long int number;
    char *path, *text;

    FORMAT_PATH(path, format);
    text = read_text(path);
    if (!text || !str_to_llong(text, 0, &number)) {
        number = fallback;
    }
    free(text);
    return number;
}

/* Returns the last component of a symbolic link's target, or null. */
char *
sysfs_link_name(const char *format, ...)
{
    char target[PATH_MAX];
    char *path;
    ssize_t n;

    FORMAT_PATH(path, format);
    n = readlink(path, target, sizeof target - 1);
    free(path);
    if (n < 0) {
        return NULL;
    }
    target[n] = '\0';
    return base_name(target);
}

/* Initializes 'names' to the sorted entries of a directory, if it exists. */
void
sysfs_list(struct svec *names, const char *format, ...)
{
    const struct dirent *entry;
    char *path;
    DIR *dir;

    FORMAT_PATH(path, format);
    dir = opendir(path);
    free(path);

    svec_init(names);
    if (dir) {
        while ((entry = readdir(dir))) {
            if (entry->d_name[0] != '.') {
                svec_add(names, entry->d_name);
            }
        }
        closedir(dir);
    }
    svec_sort(names);
}

/* A group lacks the files of a controller that its parent has not passed on,
 * and a container may see only the end of its own path.  Either way, the
 * nearest ancestor that has 'file' speaks for 'group'. */
static char *
nearest_text(const char *mount, char *group, const char *file)
{
    for (;;) {
        char *text = sysfs_text("sys/fs/cgroup/%s%s/%s", mount, group, file);
        char *slash = strrchr(group, '/');

        if (text || !slash) {
            return text;
        }
        *slash = '\0';
    }
}

/* Returns a file of this process's control group, or null. */
char *
sysfs_cgroup_text(const char *controller, const char *v1_file,
                  const char *v2_file)
{
    char *groups = sysfs_text("proc/self/cgroup");
    char *text = NULL;
    char *rest = groups;
    char *line;

    while (!text && (line = strsep(&rest, "\n"))) {
        struct sset names;
        char *controllers;

        strsep(&line, ":");
        controllers = strsep(&line, ":");
        if (!line) {
            continue;
        }

        sset_from_delimited_string(&names, controllers, ",");
        if (sset_is_empty(&names)) {
            text = nearest_text("", line, v2_file);
        } else if (sset_contains(&names, controller)) {
            text = nearest_text(controllers, line, v1_file);
        }
        sset_destroy(&names);
    }
    free(groups);
    return text;
}
