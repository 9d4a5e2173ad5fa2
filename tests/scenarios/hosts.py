# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Trees that stand for the /sys, /proc and /dev of other machines."""

import shutil

PCI = "sys/bus/pci/devices"
CPU = "sys/devices/system/cpu"
SPARK_IN = ("0000:01:00.0", "0002:01:00.0")
SPARK_OUT = ("0000:01:00.1", "0002:01:00.1")
INTEL = "0000:3b:00.0"


def _list(cpus):
    return ",".join(map(str, cpus))


class Host:
    """'nodes' has each CPU's NUMA node."""

    def __init__(self, box, nodes):
        self.root = box.subdir("host")
        self.nodes = nodes
        self.write(f"{CPU}/online", f"0-{len(nodes) - 1}")
        for node in set(nodes):
            self.write(f"sys/devices/system/node/node{node}/cpulist",
                       _list(i for i, n in enumerate(nodes) if n == node))
            self.hugepages(node, 2048)
            self.hugepages(node, 0, kb=1048576)

    def write(self, path, content=""):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        new = self.root / "new"
        new.write_bytes(content if isinstance(content, bytes)
                        else f"{content}\n".encode())
        new.rename(path)

    def link(self, path, name):
        (self.root / path).unlink(missing_ok=True)
        if name is not None:
            (self.root / path).symlink_to(f"../{name}")

    def remove(self, path):
        shutil.rmtree(self.root / path)

    def hugepages(self, node, total, free=None, kb=2048):
        path = f"sys/devices/system/node/node{node}/hugepages/hugepages-{kb}kB"
        self.write(f"{path}/nr_hugepages", total)
        self.write(f"{path}/free_hugepages", total if free is None else free)

    def cpuset(self, cpus, version=2):
        """Puts the process in a pod.  Its own group lacks the file."""
        if version == 2:
            self.write("proc/self/cgroup", "0::/kubepods/pod1/vswitchd")
            self.write("sys/fs/cgroup/cpuset.cpus.effective", "0-1023")
            self.write("sys/fs/cgroup/kubepods/pod1/cpuset.cpus.effective",
                       cpus)
        else:
            self.write("proc/self/cgroup", "4:cpu,cpuacct:/a\n3:cpuset:/b/c")
            self.write("sys/fs/cgroup/cpuset/cpuset.effective_cpus", cpus)

    def pcie(self, address, speed, width, payload=512, best=None):
        best_speed, best_width = best or (speed, width)
        config = bytearray(256)
        config[0x34], config[0x40:0x42], config[0x60] = 0x40, b"\1\x60", 0x10
        config[0x64], config[0x68] = 2, (payload.bit_length() - 8) << 5
        for name, content in (("current_link_speed", f"{speed}.0 GT/s PCIe"),
                              ("max_link_speed", f"{best_speed}.0 GT/s PCIe"),
                              ("current_link_width", width),
                              ("max_link_width", best_width),
                              ("config", bytes(config))):
            self.write(f"{PCI}/{address}/{name}", content)

    def device(self, address, vendor, driver, node=-1, group=None,
               kind="0x020000"):
        for name, content in (("class", kind), ("vendor", vendor),
                              ("numa_node", node)):
            self.write(f"{PCI}/{address}/{name}", content)
        self.link(f"{PCI}/{address}/driver", driver)
        self.link(f"{PCI}/{address}/iommu_group", group)
        if group is not None:
            self.write(f"sys/kernel/iommu_groups/{group}/devices/{address}")


def spark(box):
    """A DGX Spark."""
    host = Host(box, [0] * 20)
    for cpu, capacity in enumerate([718] * 5 + [997] * 5 + [731] * 5
                                   + [1017] * 4 + [1024]):
        host.write(f"{CPU}/cpu{cpu}/cpu_capacity", capacity)
    for i, address in enumerate(SPARK_IN + SPARK_OUT):
        host.device(address, "0x15b3", "mlx5_core", group=i)
        host.pcie(address, 32, 4)
        host.write(f"{PCI}/{address}/infiniband/mlx5_{i}/sys_image_guid",
                   "0200:0003:0000:0001")
        host.write(f"{PCI}/{address}/infiniband_verbs/uverbs{i}/dev")
        host.write(f"{PCI}/{address}/net/eth{i}/speed", 200000)
        host.write(f"dev/infiniband/uverbs{i}")
    return host


def server(box):
    """Two sockets of four cores, and an Intel NIC on the second.  CPUs n and
    n + 8 are one core."""
    host = Host(box, ([0] * 4 + [1] * 4) * 2)
    for cpu in range(16):
        host.write(f"{CPU}/cpu{cpu}/topology/thread_siblings_list",
                   _list((cpu % 8, cpu % 8 + 8)))
    host.device(INTEL, "0x8086", "vfio-pci", node=1, group=7)
    host.pcie(INTEL, 8, 8, 256)
    host.write("dev/vfio/vfio")
    host.write("dev/vfio/7")
    return host
