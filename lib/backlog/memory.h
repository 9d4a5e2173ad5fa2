/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef BACKLOG_MEMORY_H
#define BACKLOG_MEMORY_H 1

/* How DPDK's memory is shared between the ports and the backlogs.  This is all
 * for the main thread. */

#include <stdbool.h>
#include <stdint.h>

struct backlog_pool;

struct backlog_pool *backlog_memory_claim(const char *key, uint32_t size,
                                          unsigned int core_id, int numa_id);
void backlog_memory_release(struct backlog_pool *);
void backlog_memory_ports_changed(void);
void backlog_memory_collect(void);
bool backlog_memory_is_shortage(int error);
void backlog_memory_run(void);

#endif /* backlog/memory.h */
