# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Private switches, OVN and traffic, for the benchmark, demo and tests."""
