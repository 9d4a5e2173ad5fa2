# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The networks that OpenStack and ovn-kubernetes build with OVN."""
