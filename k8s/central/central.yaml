# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
#
# One copy of OVN's databases and ovn-northd, for a cluster that has none.
apiVersion: v1
kind: Service
metadata:
  name: ovn-central
spec:
  selector: {app.kubernetes.io/name: ovn-central}
  # Headless, so that nodes reach it without kube-proxy.
  clusterIP: None
  ports:
    - {name: nb, port: 6641}
    - {name: sb, port: 6642}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ovn-central
spec:
  serviceName: ovn-central
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: ovn-central}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ovn-central}
      annotations:
        kubectl.kubernetes.io/default-container: nb
    spec:
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nb
          image: spillway
          args: [central, nb]
          env:
            - {name: TLS_DIR, value: /etc/spillway/tls}
          readinessProbe:
            tcpSocket: {port: 6641}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run/ovn}
            - {name: tmp, mountPath: /tmp}
            - {name: databases, mountPath: /var/lib/ovn}
            - {name: tls, mountPath: /etc/spillway/tls, readOnly: true}
        - name: sb
          image: spillway
          args: [central, sb]
          env:
            - {name: TLS_DIR, value: /etc/spillway/tls}
          readinessProbe:
            tcpSocket: {port: 6642}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run/ovn}
            - {name: tmp, mountPath: /tmp}
            - {name: databases, mountPath: /var/lib/ovn}
            - {name: tls, mountPath: /etc/spillway/tls, readOnly: true}
        - name: northd
          image: spillway
          args: [northd]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run/ovn}
            - {name: tmp, mountPath: /tmp}
      volumes:
        # ../make-secret makes this.
        - name: tls
          secret: {secretName: ovn-tls, defaultMode: 0440}
        - name: run
          emptyDir: {medium: Memory}
        - name: tmp
          emptyDir: {medium: Memory}
  volumeClaimTemplates:
    - metadata: {name: databases}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
