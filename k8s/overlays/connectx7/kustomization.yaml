# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: spillway
resources:
  - ../../base
  - ../../central  # Leave this out if the cluster has its own OVN.
# To serve metrics on each node's address, to anyone who can reach it:
# components: [../../metrics]
images:
  - {name: spillway, newName: localhost/spillway, newTag: 0.2.0}
configMapGenerator:
  - {name: spillway, files: [node.conf]}
patches:
  - path: devices.yaml
