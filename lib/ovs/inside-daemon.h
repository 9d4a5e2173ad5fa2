/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_DAEMON_H
#define OVS_INSIDE_DAEMON_H 1

/* A function of ours that needs what is private to Open vSwitch's
 * lib/daemon-unix.c.  Only that file includes this. */

#include "ovs/state-hooks.h"

/* Undoes --detach and --monitor, which an earlier process has carried out. */
void
daemon_stay_attached(void)
{
    detach = monitor = false;
}

#endif /* ovs/inside-daemon.h */
