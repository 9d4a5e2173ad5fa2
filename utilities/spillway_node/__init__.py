# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ovs-spillway-node, which runs each container of a Spillway pod.

A node's file goes through parser.py to become a Description.  switch.py makes
the Open_vSwitch database match that, and router.py OVN's northbound one.  Both
mark what they add, and remove nothing that lacks the mark."""
