/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MEGAFLOWS_SHARING_H
#define MEGAFLOWS_SHARING_H 1

/* How a PMD comes to use another's megaflow, and how a change to that reaches
 * it.  megaflows/megaflow.h has the terms. */

#include "megaflows/megaflow.h"

struct megaflow_use *megaflow_find(struct dp_netdev_pmd_thread *pmd,
                                   odp_port_t in_port,
                                   const struct netdev_flow_key *)
    OVS_REQUIRES(pmd->flow_mutex);
void megaflows_set_sharing(struct dp_netdev_pmd_thread *, bool shares);
bool megaflows_are_changing(void);

#endif /* megaflows/sharing.h */
