# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spillway
  namespace: spillway
spec:
  template:
    spec:
      initContainers:
        - name: configure
          volumeMounts:
            - {name: infiniband, mountPath: /dev/infiniband, readOnly: true}
      containers:
        - name: vswitchd
          # A mount alone does not let a container open a device.
          securityContext: {privileged: true}
          resources:
            limits: {cpu: "5", hugepages-2Mi: 2Gi}
          volumeMounts:
            - {name: infiniband, mountPath: /dev/infiniband}
      volumes:
        - name: infiniband
          hostPath: {path: /dev/infiniband, type: DirectoryOrCreate}
