/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_VERIFY_H
#define FASTPATH_VERIFY_H 1

#include "fastpath/batch/context.h"

void fastpath_verify(struct pipeline *, struct packet_list *one,
                     void (*finish)(struct pipeline *, struct packet_list *));

#endif /* fastpath/verify.h */
