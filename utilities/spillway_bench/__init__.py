# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ovs-spillway-bench, and the demo, which runs a few of its cases."""
