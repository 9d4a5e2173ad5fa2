# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A QEMU guest with an IOMMU, in which tests/platforms/guest-init is PID 1."""

import subprocess

from spillway_rig import sandbox


def make_disks(box, root, files):
    """Makes the guest's two disks from directories."""
    for name, source in (("root", root), ("files", files)):
        subprocess.run(["mke2fs", "-q", "-text4", "-O^has_journal", "-d",
                        source, box.dir / f"{name}.img", "6G"], check=True)


class Guest:
    """'devices' are options for QEMU.  guest-init binds those in the PCI
    'slots' to vfio-pci, and runs 'command' if there is one."""

    def __init__(self, box, root, devices, slots, command=""):
        self.dir = box.subdir("qemu")
        slots = " ".join(map(str, slots))
        argv = ["qemu-system-x86_64", "-nodefaults", "-display", "none",
                "-serial", "stdio", "-no-reboot", "-M", "q35", "-cpu",
                "Nehalem", "-smp", "4", "-m", "4096", "-device",
                "intel-iommu,intremap=on,caching-mode=on",
                "-kernel", f"{root}/vmlinuz", "-initrd", f"{root}/initrd.img",
                "-append", "console=ttyS0 quiet root=/dev/vda rw panic=1 "
                "init=/guest-init intel_iommu=on iommu=pt hugepages=400 "
                f'mitigations=off VFIO_SLOTS="{slots}" -- {command}', *devices]
        for slot, name in enumerate(("root", "files"), 7):
            argv += ["-drive", f"file={box.dir}/{name}.img,format=raw,if=none,"
                     f"id={name},cache=unsafe,snapshot=on", "-device",
                     f"virtio-blk-pci,drive={name},addr={slot}"]
        self.process = box.start(self.dir, argv, log="qemu", all_cpus=True)

    def console(self):
        return (self.dir / "qemu.log").read_text(errors="replace")

    def wait(self, what, condition, timeout=600):
        def check():
            if self.process.poll() is not None:
                raise ChildProcessError(
                    sandbox.log_tail(self.dir / "qemu.log"))
            return condition()
        print(f"Waiting for {what}", flush=True)
        return sandbox.wait_until(what, check, timeout)


def boot(what, condition, *args, timeout=600):
    """Returns Guest(*args) once 'condition' is true of it."""
    # QEMU itself now and then aborts during a boot with an IOMMU.
    for tries_left in (2, 1, 0):
        machine = Guest(*args)
        try:
            machine.wait(what, lambda: condition(machine), timeout)
            return machine
        except ChildProcessError as error:
            if not tries_left or "iotlb_to_section" not in str(error):
                raise


def run_tests(box, root, files, devices, slots, command, timeout, start):
    """Runs 'command' in a guest, which must succeed.  Prints the console from
    the text 'start' on."""
    make_disks(box, root, files)
    console = boot(
        "the tests", lambda machine: "guest-init: finished" in
        machine.console(), box, root, devices, slots, command,
        timeout=timeout).console()
    print(console[console.find(start):])
    assert "guest-init: failed" not in console
