# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: spillway
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: spillway}
  updateStrategy:
    type: RollingUpdate
    # The old pod must let go of the NICs before the new one starts.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: spillway}
      annotations:
        kubectl.kubernetes.io/default-container: vswitchd
    spec:
      nodeSelector: {spillway: enabled}
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # ovs-appctl finds a daemon by its PID, and a PID 1 ignores SIGTERM.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        seccompProfile: {type: RuntimeDefault}

      # Each container has limits and no other requests, which makes the pod
      # Guaranteed.  Only vswitchd has whole CPUs, and so gets its own.
      initContainers:
        - name: configure
          image: spillway
          args: [configure]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - name: CPUS
              valueFrom:
                resourceFieldRef:
                  {containerName: vswitchd, resource: limits.cpu}
            - name: MEMORY_MB
              valueFrom:
                resourceFieldRef:
                  containerName: vswitchd
                  resource: limits.memory
                  divisor: 1Mi
            - name: HUGEPAGES_MB
              valueFrom:
                resourceFieldRef:
                  containerName: vswitchd
                  resource: limits.hugepages-2Mi
                  divisor: 1Mi
            - {name: STATE_DIR, value: /run/state}
          resources:
            limits: {cpu: 900m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/spillway, readOnly: true}
            - {name: database, mountPath: /var/lib/openvswitch}
            - {name: run, mountPath: /run}
            - {name: tmp, mountPath: /tmp}

      containers:
        - name: ovsdb
          image: spillway
          args: [ovsdb]
          resources:
            limits: {cpu: 200m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: database, mountPath: /var/lib/openvswitch}
            - {name: run, mountPath: /run}
            - {name: tmp, mountPath: /tmp}

        - name: vswitchd
          image: spillway
          args: [vswitchd]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            limits: {cpu: "2", memory: 1Gi, hugepages-2Mi: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            # For the bridges' tap devices, and DPDK's memory.
            capabilities:
              drop: [ALL]
              add: [IPC_LOCK, NET_ADMIN, NET_RAW, SYS_NICE]
          volumeMounts:
            - {name: database, mountPath: /var/lib/openvswitch}
            - {name: run, mountPath: /run}
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /run/state}
            - {name: tls, mountPath: /etc/spillway/tls, readOnly: true}
            - {name: vhost, mountPath: /run/vhost}
            - {name: hugepages, mountPath: /dev/hugepages}
            - {name: tun, mountPath: /dev/net/tun}

        - name: ovn-controller
          image: spillway
          args: [controller]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources:
            limits: {cpu: 500m, memory: 512Mi}
          # In vswitchd's container, this could run on a PMD's CPU.
          readinessProbe:
            exec: {command: [ovs-spillway-node, ready]}
            periodSeconds: 10
            timeoutSeconds: 30
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: run, mountPath: /run}
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/spillway/tls, readOnly: true}

      volumes:
        - name: config
          configMap: {name: spillway}
        # A node whose databases need no certificates does without.
        - name: tls
          secret: {secretName: ovn-tls, defaultMode: 0400, optional: true}
        - name: database
          hostPath: {path: /var/lib/spillway, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /run/spillway/state, type: DirectoryOrCreate}
        - name: vhost
          hostPath: {path: /run/spillway/vhost, type: DirectoryOrCreate}
        - name: run
          emptyDir: {medium: Memory}
        - name: tmp
          emptyDir: {medium: Memory}
        - name: hugepages
          emptyDir: {medium: HugePages-2Mi}
        - name: tun
          hostPath: {path: /dev/net/tun, type: CharDevice}
