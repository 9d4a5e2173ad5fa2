# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
apiVersion: v1
kind: Namespace
metadata:
  name: spillway
  labels:
    pod-security.kubernetes.io/enforce: privileged
