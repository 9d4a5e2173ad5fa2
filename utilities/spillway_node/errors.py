# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The exception that ends a command with a message."""


class Error(Exception):
    """A failure that the user can understand without a traceback."""
