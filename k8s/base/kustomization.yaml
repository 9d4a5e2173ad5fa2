# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: spillway
resources:
  - namespace.yaml
  - daemonset.yaml
