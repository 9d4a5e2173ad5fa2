/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "faults.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <rte_debug.h>
#include <rte_errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* Returns the faults of the NIC 'name', which last for ever. */
struct nic_faults *
nic_faults_open(const char *name)
{
    char file_name[PATH_MAX];
    struct nic_faults *faults;
    int fd;

    snprintf(file_name, sizeof file_name, "%s.faults", name);
    fd = open(file_name, O_RDWR);
    faults = mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE,
                  fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
    if (faults == MAP_FAILED) {
        rte_panic("%s: cannot map (%s)\n", file_name, rte_strerror(errno));
    }
    if (fd >= 0) {
        close(fd);
    }
    return faults;
}

/* Takes as long as a query of the link does.  Returns false if that fails. */
bool
nic_faults_query_link(struct nic_faults *faults)
{
    bool fails;

    atomic_count_inc(&faults->n_in_flight);
    while (atomic_count_get(&faults->stalls)) {
        usleep(1000);
    }
    fails = atomic_count_get(&faults->n_failures);
    if (fails) {
        atomic_count_dec(&faults->n_failures);
    }
    atomic_count_inc(&faults->n_queries);
    atomic_count_dec(&faults->n_in_flight);
    return !fails;
}

/* A real driver could free what the query uses. */
void
nic_faults_assert_no_query(struct nic_faults *faults)
{
    if (atomic_count_get(&faults->n_in_flight)) {
        rte_panic("a port is changed during a query of its link\n");
    }
}
