# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""pmd-cpu-auto, on machines that are made up and on this one."""

import contextlib
import os
import re
from pathlib import Path

from . import hosts
from .checks import live_findings
from .common import (bridge, need_two_cpus, numbered, openflow_rig, skip,
                     start_switch, wait_until)

NO_MASK = {"pmd-cpu-mask": ""}


def _imaginary(box, host, *nic_nodes):
    """Returns a daemon that takes 'host' for its machine."""
    os.environ["SPILLWAY_SYSROOT"] = str(host.root)
    switch = start_switch(box, NO_MASK, dpdk=False, args=[
        "--enable-dummy", f"--dummy-numa={','.join(map(str, host.nodes))}"])
    switch.add_bridge("br0")
    for i, node in enumerate(nic_nodes):
        switch.add_port("br0", f"nic{i}", "type=dummy-pmd",
                        f"options:numa_id={node}")
    return switch


def _cores(switch):
    """Returns where stock's own command says that the PMDs are."""
    return [int(n) for n in re.findall(
        r"core_id (\d+)", switch.appctl("dpif-netdev/pmd-stats-show"))]


def _place(switch, n):
    switch.configure({"pmd-cpu-auto": n})
    return _cores(switch)


def throttling(box):
    host = hosts.server(box)
    switch = _imaginary(box, host, 0)
    for version, group in ((2, "kubepods/pod1/vswitchd"),
                           (1, "cpu,cpuacct/a")):
        host.cpuset("0-15", version)
        for n in (7, 0):
            host.write(f"sys/fs/cgroup/{group}/cpu.stat",
                       f"nr_periods 90\nnr_throttled {n}\nthrottled_usec 5")
            assert switch.show("cpu")["throttled"] == n
            assert ("cpu-throttled" in live_findings(box, switch)) == bool(n)


def main_lcore(box):
    """Its number is not its CPU's, so any CPU will do."""
    need_two_cpus(box)
    switch = start_switch(
        box, {"dpdk-extra": " ".join([*box.eal_args(256), "--no-pci"])},
        wrapper=["unshare", "--net", "taskset", "-c", str(box.pmd_cpu)])
    switch.add_bridge("br0")
    assert re.match(rf"lcore 0, .* cpuset {box.pmd_cpu}\b",
                    switch.appctl("dpdk/lcore-list"))


def spark(box):
    switch = _imaginary(box, hosts.spark(box), 0)
    assert _place(switch, 10) == [*range(5, 10), *range(15, 20)]
    report = switch.show("cpu")
    assert report["mask"] == "0xf83e0" and report["mode"] == "pmd-cpu-auto"
    assert all("big core" in pmd["reason"] for pmd in report["pmds"])

    assert _place(switch, 11)[0] == 1
    assert "little core" in switch.appctl("spillway/cpu-show")
    assert _place(switch, 19) == [*range(1, 20)]
    assert "|WARN|" not in "".join(re.findall(".*placement.*", switch.log()))
    assert _place(switch, 25) == [*range(20)]
    assert len(re.findall(r"WARN.*pmd-cpu-auto=25.* 20 ", switch.log())) == 1

    switch.configure({"pmd-cpu-mask": "0x6"})
    assert _cores(switch) == [1, 2]
    assert switch.show("cpu")["mode"] == "pmd-cpu-mask"
    switch.configure({"pmd-cpu-mask": None, "pmd-cpu-auto": None})
    assert len(_cores(switch)) == 1


def two_sockets(box):
    switch = _imaginary(box, hosts.server(box), 1)
    assert _place(switch, 4) == [4, 5, 6, 7]
    assert _place(switch, 5) == [4, 5, 6, 7, 12]
    assert "shares a core with the PMD on CPU 4" in switch.show(
        "cpu")["pmds"][4]["reason"]
    assert _place(switch, 9) == [1, 4, 5, 6, 7, 12, 13, 14, 15]

    # A NIC on the other node gets its share.  CPU 8 is on the first CPU's
    # core, so it comes after the whole cores.
    _place(switch, 4)
    switch.add_port("br0", "other", "type=dummy-pmd", "options:numa_id=0")
    assert _cores(switch) == [1, 2, 4, 5]
    assert _place(switch, 8) == [1, 2, 3, 4, 5, 6, 7, 8]


def isolated(box):
    host = hosts.server(box)
    host.write(f"{hosts.CPU}/isolated", "2-3,6-7")
    switch = _imaginary(box, host, 1)
    assert _place(switch, 2) == [6, 7]
    assert _place(switch, 3) == [4, 6, 7]


def pod(box, version):
    host = hosts.server(box)
    host.cpuset("2-3,10-11", int(version))
    switch = _imaginary(box, host, 1)
    assert _place(switch, 2) == [3, 10]
    assert _place(switch, 3) == [3, 10, 11]
    assert "no NIC on its NUMA node" in switch.appctl("spillway/cpu-show")

    host.cpuset("3-6", int(version))
    wait_until("the PMDs to move", lambda: _cores(switch) == [4, 5, 6])
    assert switch.show("cpu")["allowed"] == "3-6"
    assert re.search(r"WARN.*cpuset.*2-3,10-11.*3-6", switch.log())


def _affinities(switch):
    """Returns the sets of CPUs of the PMDs, and of the other threads."""
    pmds, others = [], set()
    for task in Path(f"/proc/{switch.process.pid}/task").iterdir():
        with contextlib.suppress(OSError):
            cpus = os.sched_getaffinity(int(task.name))
            if (task / "comm").read_text().startswith("pmd-"):
                pmds.append(cpus)
            else:
                others |= cpus
    return sorted(pmds, key=min), others


def _wait_for(switch, pmds, others):
    wait_until(f"PMDs on {pmds} and the rest on {others}",
               lambda: _affinities(switch) == (pmds, others))


def _two_cpus(box):
    """Makes the daemons that follow start with just two CPUs."""
    need_two_cpus(box)
    box.allowed = [box.cpu, box.pmd_cpu]
    return box.allowed


def real_threads(box):
    first, second = _two_cpus(box)
    rig = openflow_rig(box, "a", {**NO_MASK, "pmd-cpu-auto": 1,
                                  "dpdk-extra": " ".join(
                                      [*box.eal_args(1200), "--no-pci"])})
    switch = rig.switch
    switch.set_flows("br0", ["actions=output:a"])
    _wait_for(switch, [{second}], {first})
    report = switch.show("cpu")
    assert report["pmds"][0]["pinned"] and not report["repairs"], report

    # Older kernels do this to every thread when a cpuset changes.
    for task in os.listdir(f"/proc/{switch.process.pid}/task"):
        os.sched_setaffinity(int(task), {first, second})
    _wait_for(switch, [{second}], {first})
    assert switch.show("cpu")["repairs"] == 1
    assert re.search(rf"WARN.*CPU {second} had lost its pin", switch.log())
    rig.generator.play(numbered(100))
    assert len(rig.output()["a"]) == 100

    switch.configure({"pmd-cpu-auto": 2})
    _wait_for(switch, [{first}, {second}], {first, second})
    switch.configure({"pmd-cpu-auto": 1})
    _wait_for(switch, [{second}], {first})
    switch.configure({"pmd-cpu-mask": hex(1 << second)})
    _wait_for(switch, [{second}], {first, second})


def taskset(box):
    """A daemon that was started on some CPUs keeps to them."""
    need_two_cpus(box)
    box.allowed = [box.cpu]
    switch = bridge(box, {**NO_MASK, "pmd-cpu-auto": 1})
    switch.add_recorder("br0", "a")
    assert _cores(switch) == [box.cpu]


@contextlib.contextmanager
def _cpuset(switch):
    """Moves 'switch' to a cpuset of its own, under ours.  Yields its file."""
    ours = Path("/proc/self/cgroup").read_text()
    found = (re.search(r":(cpuset):(.*)", ours)
             or re.search(r"^0:():(.*)", ours, re.M))
    parent = Path(f"/sys/fs/cgroup/{found[1]}{found[2]}")
    group = parent / f"spillway-test-{os.getpid()}"
    try:
        group.mkdir()
    except OSError:
        skip("cannot make a cpuset")
    try:
        if not (group / "cpuset.cpus").exists():
            skip("cannot make a cpuset")
        for name in ("cpuset.cpus", "cpuset.mems"):
            (group / name).write_text((parent / name).read_text())
        (group / "cgroup.procs").write_text(str(switch.process.pid))
        yield group / "cpuset.cpus"
    finally:
        with contextlib.suppress(OSError):
            (parent / "cgroup.procs").write_text(str(switch.process.pid))
        group.rmdir()


def real_cpuset(box, visibility):
    """The kernel takes a PMD's CPU away.  If the daemon cannot see its cpuset,
    only a failed pin tells it."""
    first, second = _two_cpus(box)
    if visibility == "hidden":
        host = hosts.Host(box, [0] * (second + 1))
        os.environ["SPILLWAY_SYSROOT"] = str(host.root)
    rig = openflow_rig(box, "a", {**NO_MASK, "pmd-cpu-auto": 1})
    switch = rig.switch
    switch.set_flows("br0", ["actions=output:a"])
    with _cpuset(switch) as cpus:
        _wait_for(switch, [{second}], {first})
        cpus.write_text(str(first))
        wait_until("the PMD to move", lambda: _cores(switch) == [first])
        rig.generator.play(numbered(100))
        assert len(rig.output()["a"]) == 100

        if visibility == "hidden":
            assert switch.show("cpu")["refused"] == str(second)
            assert re.search(rf"WARN.*Cannot pin.*CPU {second}", switch.log())
        else:
            cpus.write_text(f"{first},{second}")
            _wait_for(switch, [{second}], {first})
