# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spillway
spec:
  template:
    spec:
      containers:
        - name: metrics
          image: spillway
          command: [ovs-spillway, metrics, "--listen=[$(NODE_IP)]:19475"]
          env:
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports:
            - {name: metrics, containerPort: 19475}
          resources:
            limits: {cpu: 100m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run, readOnly: true}
