# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Makes the manual's page of figures from one run of the benchmark."""
