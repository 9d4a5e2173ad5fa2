# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
#
# Serves the metrics on port 19475 of the node's address, to anyone.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: metrics.yaml
# An overlay beneath this one may already have renamed the image.
replacements:
  - source:
      kind: DaemonSet
      name: spillway
      fieldPath: spec.template.spec.containers.[name=vswitchd].image
    targets:
      - select: {kind: DaemonSet, name: spillway}
        fieldPaths: ["spec.template.spec.containers.[name=metrics].image"]
