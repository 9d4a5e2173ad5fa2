# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The manifests, before a real API server and on a real kubelet."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

from spillway_rig import sandbox

from . import qemu
from .common import skip
from .dns import NameServer

K8S = Path(os.environ["SOURCE"]) / "k8s"
HOST, GUEST = "192.0.2.1", "192.0.2.2"
LINKS = {"control": f"{HOST}/24", "lan": "10.0.10.2/24",
         "wan0": "10.0.20.2/24", "wan1": "10.0.22.2/24"}


def _ip(*commands):
    return subprocess.check_output(["ip", "-batch", "-"], text=True,
                                   input="\n".join(commands),
                                   env={"PATH": sandbox.SEARCH_PATH})


def _write(path, value):
    path.write_text(json.dumps(value))
    return path


class Cluster:
    """A control plane that listens on 'address'."""

    def __init__(self, box, address):
        if not shutil.which("kube-apiserver"):
            skip("build-aux/install-k8s has not been run")
        self.box = box
        self.dir = box.subdir("cluster")
        subprocess.run(["openssl", "genrsa", "-out", self.dir / "key"],
                       check=True, capture_output=True)
        (self.dir / "tokens").write_text("test,admin,1,system:masters\n")
        self.kubeconfig = _write(self.dir / "kubeconfig", {
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {
                "server": f"https://{address}:6443",
                "insecure-skip-tls-verify": True}}],
            "users": [{"name": "test", "user": {"token": "test"}}],
            "contexts": [{"name": "test", "context": {
                "cluster": "test", "user": "test", "namespace": "spillway"}}]})

        self.start("etcd", "--data-dir=etcd", "--unsafe-no-fsync")
        self.start("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
                   f"--bind-address={address}", "--cert-dir=.",
                   f"--advertise-address={address}", "--allow-privileged",
                   "--endpoint-reconciler-type=none",
                   "--token-auth-file=tokens", "--service-account-issuer=test",
                   "--service-account-key-file=key",
                   "--service-account-signing-key-file=key",
                   "--service-cluster-ip-range=10.96.0.0/24",
                   "--kubelet-preferred-address-types=InternalIP")
        sandbox.wait_until("the API server", lambda: self.kubectl(
            "get", "--raw=/readyz", check=False) == "ok", 120)

    def start(self, *argv):
        self.box.start(self.dir, argv, log=argv[0], all_cpus=True)

    def kubectl(self, *args, stdin=None, check=True):
        result = subprocess.run(
            ["kubectl", f"--kubeconfig={self.kubeconfig}",
             f"--cache-dir={self.dir}", *map(str, args)], text=True,
            input=stdin and json.dumps(stdin), stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT)
        assert not check or not result.returncode, result.stdout
        return result.stdout

    def make_secret(self):
        subprocess.run([K8S / "make-secret", f"--kubeconfig={self.kubeconfig}",
                        f"--cache-dir={self.dir}"], check=True)

    def pods(self, name):
        return json.loads(self.kubectl(
            "get", "pods", "-ojson",
            f"--selector=app.kubernetes.io/name={name}"))["items"]


def dry_run(box):
    _ip("link set lo up")
    cluster = Cluster(box, "127.0.0.1")
    cluster.make_secret()
    assert set(json.loads(cluster.kubectl(
        "get", "secret", "ovn-tls", "-ojson"))["data"]) == {
            "tls.key", "tls.crt", "ca.crt"}
    cluster.kubectl("create", "serviceaccount", "default")
    strict = ("--dry-run=server", "--validate=strict", "--warnings-as-errors",
              "-ojson")

    for name, device in (("vfio", "/dev/vfio"), ("demo", None),
                         ("connectx7", "/dev/infiniband")):
        overlay = K8S / "overlays" / name
        box.run(box.dir, "ovs-spillway-node", "validate",
                str(overlay / "node.conf"))
        objects = {item["kind"]: item for item in json.loads(
            cluster.kubectl("apply", "-k", overlay, *strict))["items"]}
        spec = objects["DaemonSet"]["spec"]
        assert spec["updateStrategy"]["rollingUpdate"]["maxSurge"] == 0

        # Only a pod is checked against the policy, and given a class.
        pod = json.loads(cluster.kubectl("create", "-f-", *strict, stdin={
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "test"},
            "spec": spec["template"]["spec"]}))
        assert pod["status"]["qosClass"] == "Guaranteed"
        containers = {c["name"]: c for c in pod["spec"]["containers"]
                      + pod["spec"]["initContainers"]}
        assert not any("ports" in c for c in containers.values())
        databases = objects["StatefulSet"]["spec"]["template"]["spec"]
        for c in (*databases["containers"][:2], containers["ovn-controller"]):
            [tls] = [mount["mountPath"] for mount in c["volumeMounts"]
                     if mount["name"] == "tls"]
            assert (f"certificates {tls}/" in (overlay / "node.conf")
                    .read_text())
            assert (c["name"] == "ovn-controller"
                    or {"name": "TLS_DIR", "value": tls} in c["env"])
        limits = containers["vswitchd"]["resources"]["limits"]
        assert limits["cpu"].isdigit() and limits["hugepages-2Mi"]
        assert [(key, probe) for key, c in containers.items() for probe in c
                if "Probe" in probe] == [("ovn-controller", "readinessProbe")]
        privileged = [key for key, c in containers.items()
                      if c["securityContext"].get("privileged")]
        assert privileged == (["vswitchd"] if device else [])
        for key in ("configure", "vswitchd") if device else ():
            assert device in [mount["mountPath"]
                              for mount in containers[key]["volumeMounts"]]

    text = cluster.kubectl("apply", "-k", _overlay(box), *strict)
    assert '"containerPort": 19475' in text
    assert len(set(re.findall(r'"image": "(.*)"', text))) == 1, text
    objects["DaemonSet"]["spec"]["template"]["spec"]["hostNetwrok"] = True
    assert "hostNetwrok" in cluster.kubectl(
        "apply", "-f-", *strict, stdin=objects["DaemonSet"], check=False)


def _disks(box, cluster, root, images):
    files = box.subdir("files")
    for name in ("pause.tar", "spillway.tar"):
        shutil.copy(f"{images}/{name}", files)
    shutil.copy(cluster.kubeconfig, files)
    (files / "containerd.toml").write_text(
        'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\n'
        'sandbox_image = "localhost/pause:latest"\n'
        'cni = {bin_dir = "/usr/lib/cni"}\n')
    _write(files / "cni.conflist", {
        "cniVersion": "1.0.0", "name": "pods", "plugins": [{
            "type": "bridge", "isGateway": True,
            "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]})
    _write(files / "kubelet.json", {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs",
        "authentication": {"anonymous": {"enabled": True},
                           "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [HOST], "clusterDomain": "cluster.local",
        "resolvConf": "", "makeIPTablesUtilChains": False,
        "cpuManagerPolicy": "static", "reservedSystemCPUs": "0",
        # Emulation is too slow for real limits.
        "cpuCFSQuota": False, "runtimeRequestTimeout": "10m"})
    qemu.make_disks(box, root, files)


def _wire():
    """Makes tap devices, and returns QEMU's options for NICs on them."""
    nics = []
    for slot, (name, address) in enumerate(LINKS.items(), 3):
        _ip(f"tuntap add {name} mode tap", f"link set {name} up",
            f"address add {address} dev {name}")
        nics += ["-netdev", f"tap,id={name},ifname={name},script=no,"
                 "downscript=no", "-device",
                 f"virtio-net-pci,netdev={name},addr={slot},romfile=,"
                 "disable-legacy=on,iommu_platform=on"]
    _ip("link set lo up", "route add 198.51.100.0/24 via 10.0.10.1")
    return nics


def _overlay(box, privileged=True):
    """Returns the vfio overlay, cut down to fit an emulated machine."""
    directory = box.subdir("overlay")
    shutil.copytree(K8S, directory / "k8s")
    with open(directory / "k8s/overlays/vfio/node.conf", "a") as file:
        file.write("set per-port-memory true\nset pmd-sleep-max 10000\n")
    _write(directory / "kustomization.yaml", {
        "resources": ["k8s/overlays/vfio"], "components": ["k8s/metrics"],
        "patches": [{"patch": json.dumps({
            "apiVersion": "apps/v1", "kind": "DaemonSet",
            "metadata": {"name": "spillway", "namespace": "spillway"},
            "spec": {"template": {"spec": {"containers": [{
                "name": "vswitchd",
                "securityContext": {"privileged": privileged},
                "resources": {"limits": {"hugepages-2Mi": "384Mi"}}}]}}}})}]})
    return directory


def _is_ready(pod):
    return "deletionTimestamp" not in pod["metadata"] and any(
        (condition["type"], condition["status"]) == ("Ready", "True")
        for condition in pod["status"].get("conditions", []))


def _routes():
    """Sends 200 flows.  Returns true if each uplink carries its share."""
    with contextlib.ExitStack() as stack:
        taps = [stack.enter_context(socket.socket(
            socket.AF_PACKET, socket.SOCK_DGRAM)) for _ in range(2)]
        for i, tap in enumerate(taps):
            tap.bind((f"wan{i}", 0x800))
            tap.settimeout(1)
        sender = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        for port in range(2000, 2200):
            sender.sendto(b"spillway", ("198.51.100.1", port))

        counts = [0, 0]
        for i, tap in enumerate(taps):
            with contextlib.suppress(TimeoutError):
                while packet := tap.recv(2000):
                    counts[i] += packet[8] == 63 and b"spillway" in packet
    return sum(counts) == 200 and min(counts) > 50


def _connect_through_nat(cluster, node):
    """Returns both ends of two TCP connections that have one source port."""
    cluster.kubectl("exec", "ovn-central-0", "--", "ovn-nbctl", *f"""--wait=hv
        lb-add lb 198.51.100.80:80 10.0.20.2:8080 -- lr-lb-add {node} lb
        -- lr-nat-add {node} snat 10.0.20.1 10.0.10.0/24""".split())
    _ip("address add 10.0.10.3/24 dev lan")
    pairs, ports = [], set()
    with socket.create_server(("10.0.20.2", 8080)) as listener:
        for client in ("10.0.10.2", "10.0.10.3"):
            near = socket.create_connection(("198.51.100.80", 80), 120,
                                            (client, 5000))
            far, (address, port) = listener.accept()
            assert address == "10.0.20.1"
            far.settimeout(120)
            pairs.append((near, far))
            ports.add(port)
    assert len(ports) == 2
    return pairs


def _exchange(pairs):
    """The server goes first, so conntrack cannot just pick them up again."""
    for near, far in pairs:
        for sender, receiver in ((far, near), (near, far)):
            sender.sendall(data := os.urandom(1000))
            assert receiver.makefile("rb").read(len(data)) == data


def _exercise(box, cluster, machine, dns):
    def ready_pod(name):
        return next(filter(_is_ready, cluster.pods(name)), None)

    def execute(*command):
        return cluster.kubectl("exec", "daemonset/spillway", "-cvswitchd",
                               "--", *command, check=False)

    cluster.make_secret()
    cluster.kubectl("apply", "-k", _overlay(box))
    central = machine.wait("OVN central", lambda: ready_pod("ovn-central"))
    dns.hosts["ovn-central.spillway.svc.cluster.local"] = (
        central["status"]["podIP"])
    first = machine.wait("the pod", lambda: ready_pod("spillway"))
    machine.wait("traffic on both paths", _routes)
    machine.wait("fast path hits", lambda: _routes() and re.search(
        r"^spillway_fastpath_hits_total\S+ \d{3}", execute("ovs-spillway",
                                                           "metrics"), re.M))
    with socket.create_connection((GUEST, 19475), 60) as client:
        client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert "spillway_up 1" in client.makefile().read()

    cpus = json.loads(execute("ovs-appctl", "spillway/cpu-show", "--json"))
    assert [pmd["pinned"] for pmd in cpus["pmds"]] == [True], cpus
    assert cpus["allowed"] in ("1-2", "2-3"), cpus
    uuid = execute("ovs-vsctl", "get", "Interface", "lan", "_uuid")

    pairs = _connect_through_nat(cluster, first["spec"]["nodeName"])
    _exchange(pairs)
    cluster.kubectl("delete", "pod", first["metadata"]["name"])
    machine.wait("a new pod", lambda: ready_pod("spillway"))
    machine.wait("traffic again", _routes)
    print(execute("ovs-appctl", "spillway/state-show"))
    _exchange(pairs)
    assert execute("ovs-vsctl", "get", "Interface", "lan", "_uuid") == uuid

    def is_refused():
        pods = [pod for pod in cluster.pods("spillway")
                if pod["status"]["phase"] not in ("Failed", "Succeeded")]
        assert len(pods) <= 1
        return pods and "NIC lan: " in execute("ovs-spillway-node", "ready")
    cluster.kubectl("apply", "-k", _overlay(box, privileged=False))
    machine.wait("a pod that cannot open its NICs", is_refused)
    machine.wait("its probe to fail", lambda: "NIC lan: " in cluster.kubectl(
        "get", "events"))
    assert not ready_pod("spillway")


def guest(box, root, images):
    nics = _wire()
    dns = NameServer(HOST)
    cluster = Cluster(box, HOST)
    for program in ("kube-controller-manager", "kube-scheduler"):
        cluster.start(program, "--kubeconfig=kubeconfig", "--secure-port=0",
                      "--leader-elect=false")
    cluster.kubectl("create", "-f-", stdin={
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": "central"},
        "spec": {"accessModes": ["ReadWriteOnce"],
                 "capacity": {"storage": "1Gi"},
                 "hostPath": {"path": "/var/lib/central"}}})
    _disks(box, cluster, root, images)

    try:
        machine = qemu.boot("the node", lambda _: " Ready " in cluster.kubectl(
            "get", "nodes"), box, root, nics, (4, 5, 6))
        _exercise(box, cluster, machine, dns)
    except Exception:
        print(cluster.kubectl("describe", "pods", check=False))
        print(cluster.kubectl("logs", "daemonset/spillway", "--all-containers",
                              "--tail=40", "--request-timeout=30s",
                              check=False))
        raise
