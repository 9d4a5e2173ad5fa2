# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Scenarios for the test suite.  Each takes a sandbox and asserts."""
