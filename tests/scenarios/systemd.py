# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The package under Debian's units and needrestart, in a QEMU guest.

Its two ports are virtio NICs on vfio-pci, each cabled to one of the kernel."""

import os
import random
import re
import signal
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

from spillway_rig import sandbox, veths

from . import qemu
from .restarts import in_background, serve

SLOTS = {"in": 2, "out": 4}
FAR = 8                 # Added to a slot, gives that of the cable's far end.
SPEED = 25000           # In Mb/s, for the driver's argument.
CLIENTS, SERVER, NAT = ("10.0.0.2", "10.0.0.3"), "20.0.0.2", "20.0.0.1"
HOST_MACS = {"in": "02:00:00:00:00:02", "out": "02:00:00:00:01:02"}
ROUTER_MACS = {"in": "02:00:00:00:00:01", "out": "02:00:00:00:01:01"}

UNIT = "ovs-vswitchd.service"
PROGRAM = "/usr/lib/spillway/ovs-vswitchd"
RUN = Path("/run/openvswitch")
LOG = Path("/var/log/openvswitch/ovs-vswitchd.log")
HUGEPAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")
ENOUGH_PAGES = 1200

# After an interruption, TCP may back off for as long again.
PATIENCE = 180


def guest(box, root, files):
    # With a thread for each CPU, QEMU may abort whenever a device is reset.
    devices = ["-accel", "tcg,thread=single"]
    for name, slot in SLOTS.items():
        for nic, address, options in (
                (name, slot, ",disable-legacy=on,iommu_platform=on"),
                (f"far-{name}", slot + FAR, f",mac={HOST_MACS[name]}")):
            devices += ["-netdev", f"hubport,id={nic},hubid={slot}", "-device",
                        f"virtio-net-pci,netdev={nic},addr={address:x},"
                        f"romfile={options}"]
    qemu.run_tests(
        box, root, files, devices, SLOTS.values(),
        "systemd env SPILLWAY_BIN=/usr/lib/spillway "
        "PYTHONPATH=utilities:tests python3 -Bum scenarios systemd inside",
        timeout=3000, start="+ exec")


def sh(command, status=0):
    """Runs 'command' as the administrator would, and returns all it says."""
    result = subprocess.run(
        ["nsenter", "-t1", "-n", "sh", "-ec", command], text=True,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"})
    assert result.returncode == status, (command, result.stdout)
    return result.stdout.strip()


def wait_until(what, condition):
    return sandbox.wait_until(what, condition, PATIENCE)


def step(text):
    print(f"[{time.monotonic():4.0f} s] {text}")


def install(package, options=""):
    output = sh(f"apt-get install -y -q {options} ./{package}.deb")
    print(output[output.find("Unpacking"):])
    assert "not restarted" not in output
    return output


def daemon():
    return int((RUN / "ovs-vswitchd.pid").read_text())


def unit():
    """Returns what changes if systemd starts the daemon again."""
    return dict(line.split("=") for line in sh(
        f"systemctl show -p ActiveState,InvocationID,MainPID {UNIT}").split())


def rules():
    """Returns br0's rules, of every kind."""
    return sorted(re.findall(r".*(?:actions=|meter=|rate=|0xffff).*", sh(
        "for what in '--no-stats dump-flows' dump-groups dump-meters "
        "dump-tlv-map; do ovs-ofctl -O OpenFlow15 $what br0; done")))


def check_speed():
    for port in SLOTS:
        speed = sh(f"ovs-vsctl get Interface {port} link_speed")
        assert speed == f"{SPEED}000000", speed


class Hosts:
    """Two clients, and a server that can only answer the NAT's address."""

    def __init__(self, box):
        self.inside = self._host(box, "in", CLIENTS, "10.0.0.1")
        outside = self._host(box, "out", [SERVER], NAT)
        self.inside.ip("route add default via 10.0.0.1")
        in_background(serve, sandbox.in_network_of(
            outside.pid, lambda: socket.create_server(("", 80))))
        self.next_port = 5000

    @staticmethod
    def _host(box, port, addresses, router):
        network = veths.Network(box)
        device = f"/sys/bus/pci/devices/0000:00:{SLOTS[port] + FAR:02x}.0"
        name = next(Path(device).glob("virtio*/net/*")).name
        sh(f"ip link set {name} netns {network.pid}")
        network.ip("\n".join([
            f"link set {name} up",
            *(f"address add {address}/24 dev {name}" for address in addresses),
            f"neighbor add {router} lladdr {ROUTER_MACS[port]} dev {name}"]))
        return network


class Transfers:
    """The other client's idle connections have the source ports of these, so
    NAT must change them.  A daemon that had lost them all would not."""

    def __init__(self, hosts):
        self.ports = range(hosts.next_port, hosts.next_port + 4)
        hosts.next_port += 1000
        self.idle, busy = ([self._connect(hosts, (client, port))
                            for port in self.ports] for client in CLIENTS)
        self.translations = self._translations()
        for port in self.ports:
            assert self.translations[CLIENTS[0], port] == port
            assert self.translations[CLIENTS[1], port] not in self.ports

        self.rounds = dict.fromkeys(self.ports, 0)
        self.errors, self.ending = [], threading.Event()
        for sock, port in zip(busy, self.ports):
            in_background(self._transfer, sock, port)
        self.check()

    @staticmethod
    def _connect(hosts, source):
        sock = sandbox.in_network_of(hosts.inside.pid, socket.socket)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                        struct.pack("ii", 1, 0))
        sock.bind(source)
        sock.connect((SERVER, 80))
        return sock

    def _transfer(self, sock, port):
        rng = random.Random(port)
        try:
            with sock:
                while not self.ending.wait(0.2):
                    sock.sendall(data := rng.randbytes(5000))
                    if sock.recv(len(data), socket.MSG_WAITALL) != data:
                        raise OSError("the echo differs")
                    self.rounds[port] += 1
        except OSError as error:
            self.errors.append((port, error))

    def _translations(self):
        """Maps each client to its outside port."""
        return {(client, int(port)): int(outside)
                for client, port, outside in re.findall(
                    r"orig=\(src=([\d.]+),[^)]*sport=(\d+),[^)]*\),"
                    rf"reply=\([^)]*dst={NAT},[^)]*dport=(\d+)\)",
                    sh("ovs-appctl dpctl/dump-conntrack"))
                if int(port) in self.ports}

    def check(self):
        old = dict(self.rounds)
        wait_until("the transfers", lambda: self.errors or all(
            self.rounds[port] >= old[port] + 3 for port in old))
        assert not self.errors, self.errors
        assert self._translations() == self.translations

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ending.set()
        for sock in self.idle:
            sock.close()


def start_afresh(package, config=""):
    """Leaves the daemon of 'package' running, with DPDK and no bridge."""
    sh(f"""systemctl stop ovn-host ovn-controller ovn-central
        systemctl stop openvswitch-switch ovs-vswitchd ovsdb-server
        rm -rf {RUN}/* /var/lib/openvswitch/conf.db /dev/hugepages/*
        NEEDRESTART_SUSPEND=1 apt-get install -y --allow-downgrades \\
            ./{package}.deb
        update-alternatives --set ovs-vswitchd {PROGRAM}
        systemctl start openvswitch-switch
        ovs-vsctl set Open_vSwitch . other_config:dpdk-init=true \\
            other_config:pmd-cpu-mask=2 other_config:pmd-sleep-max=5000 \\
            {config}""")


def add_port(bridge, port, settings=""):
    sh(f"ovs-vsctl add-port {bridge} {port} -- set Interface {port} type=dpdk "
       f"options:dpdk-devargs='\"0000:00:0{SLOTS[port]}.0,speed={SPEED}\"' "
       f"{settings}")
    assert sh(f"ovs-vsctl get Interface {port} error") == "[]"


def set_up_ovn():
    sh("""systemctl start ovn-central
        ovs-vsctl add-br br-out -- set Bridge br-out datapath_type=netdev \\
            -- set Open_vSwitch . external_ids:ovn-encap-type=geneve \\
            external_ids:ovn-encap-ip=192.0.2.1 \\
            external_ids:ovn-remote=unix:/run/ovn/ovnsb_db.sock \\
            external_ids:ovn-bridge-datapath-type=netdev \\
            external_ids:ovn-bridge-mappings=out:br-out
        systemctl start ovn-host
        ovs-vsctl --timeout=120 wait-until Interface br-int 'ofport>0'""")
    add_port("br-int", "in", "external_ids:iface-id=vm")
    add_port("br-out", "out")
    chassis = sh("ovs-vsctl get Open_vSwitch . external_ids:system-id")
    commands = ["lr-add gw",
                f"set Logical_Router gw options:chassis={chassis}"]
    for name, address in (("in", "10.0.0.1"), ("out", NAT)):
        commands += [
            f"lrp-add gw gw-{name} {ROUTER_MACS[name]} {address}/24",
            f"ls-add {name} -- lsp-add {name} {name}-gw",
            f"lsp-set-type {name}-gw router",
            f"lsp-set-addresses {name}-gw router",
            f"lsp-set-options {name}-gw router-port=gw-{name}"]
    commands += [
        "lsp-add in vm",
        f"lsp-set-addresses vm '{HOST_MACS['in']} {' '.join(CLIENTS)}'",
        "lsp-add out uplink -- lsp-set-type uplink localnet",
        "lsp-set-addresses uplink unknown",
        "lsp-set-options uplink network_name=out",
        f"lr-nat-add gw snat {NAT} 10.0.0.0/24"]
    sh("ovn-nbctl --timeout=120 --wait=hv " + " -- ".join(commands))


def add_rules(metered=False):
    """Traffic needs the group and any meter, which ovs-save leaves out."""
    def send(port):
        return (f"mod_dl_src:{ROUTER_MACS[port]},mod_dl_dst:{HOST_MACS[port]},"
                f"output:{port}")

    meter = "meter:1," if metered else ""
    if metered:
        sh("ovs-ofctl -O OpenFlow15 add-meter br0 "
           "meter=1,pktps,band=type=drop,rate=100000")
    sh(f"""ofctl='ovs-ofctl -O OpenFlow15'
        $ofctl add-tlv-map br0 '{{class=0xffff,type=1,len=4}}->tun_metadata0'
        $ofctl add-group br0 'group_id=1,type=select,bucket={send("out")}'
        $ofctl add-flows br0 - <<END
        in_port=in,tcp,actions={meter}ct(commit,nat(src={NAT}),table=1)
        in_port=out,tcp,actions=ct(nat,table=2)
        table=1,actions=group:1
        table=2,ct_state=+est,actions={send("in")}
        table=3,tun_metadata0=1,actions=drop\nEND""")


def set_up_openflow(metered=False):
    sh("ovs-vsctl add-br br0 "
       "-- set Bridge br0 datapath_type=netdev fail_mode=secure")
    for port in SLOTS:
        add_port("br0", port)
    add_rules(metered)


def upgrade(transfers):
    """An earlier keeper may go on running its deleted program, which
    needrestart then finds."""
    step("Upgrading")
    key = "ovs-vsctl --if-exists get Open_vSwitch . other_config:state-file"
    setting = sh(key)
    assert "Restarted, with " in install("later")
    assert os.path.samefile(f"/proc/{daemon()}/exe", PROGRAM)
    assert sh(key) == setting
    transfers.check()
    check_speed()
    wait_until("a state file", (RUN / "spillway.state").exists)


def reinstall(transfers):
    step("Installing again")
    old_unit, old_daemon = unit(), daemon()
    output = install("later", "--reinstall")
    assert "No services need to be restarted" in output
    assert "NEEDRESTART-SVC" not in sh("needrestart -b -r l")
    assert unit() == old_unit and daemon() != old_daemon
    transfers.check()
    check_speed()


def hand_over(transfers):
    step("Handing over")
    old_unit, old_daemon = unit(), daemon()
    print(sh("ovs-spillway restart"))
    assert unit() == old_unit and daemon() != old_daemon
    transfers.check()
    check_speed()


def reload(transfers, name):
    step(f"Reloading {name}")
    cursor = sh("journalctl -q -n1 --show-cursor").split()[-1]
    old_daemon = daemon()
    sh(f"systemctl reload {name}; journalctl --sync")
    journal = sh("journalctl -o cat -u 'ovs*' -u 'openvswitch*' "
                 f"--after-cursor='{cursor}'")
    print(journal)
    assert "Restoring saved flows" in journal
    assert not re.search("OFPT_ERROR|Error OFP|ovs-ofctl:|failed!", journal)
    assert int(unit()["MainPID"]) == daemon() != old_daemon
    assert "flow-restore-wait" not in sh(
        "ovs-vsctl get Open_vSwitch . other_config")
    transfers.check()


def restart():
    step("Restarting")
    sh("systemctl restart openvswitch-switch")
    check_speed()


def crash():
    step("Killing the daemon")
    old_unit = unit()
    os.kill(daemon(), signal.SIGKILL)
    wait_until("systemd", lambda: (
        now := unit()) != old_unit and now["ActiveState"] == "active")


def too_few_hugepages(transfers):
    """A mempool of half the size would fit."""
    used = ENOUGH_PAGES - int((HUGEPAGES / "free_hugepages").read_text())
    step(f"Handing over {used} hugepages, with {used * 3 // 4} free")
    (HUGEPAGES / "nr_hugepages").write_text(str(used + used * 3 // 4))
    old_unit, old_daemon = unit(), daemon()
    output = sh("ovs-spillway restart", status=3)
    print(output)
    assert "nothing has changed" in output and "hugepages" in output
    assert (unit(), daemon()) == (old_unit, old_daemon)
    transfers.check()
    (HUGEPAGES / "nr_hugepages").write_text(str(ENOUGH_PAGES))


def with_ovn(hosts):
    step("OVN, and no key")
    start_afresh("earlier")
    set_up_ovn()
    with Transfers(hosts) as transfers:
        upgrade(transfers)
        for stop in (crash, restart):
            stop()
            transfers.check()

        # The earlier package's keeper is now gone.
        for _ in range(2):
            reinstall(transfers)
        reload(transfers, "openvswitch-switch")


def with_state_file(hosts):
    step("OpenFlow rules, and state-file")
    start_afresh("earlier", "other_config:state-file=spillway.state")
    set_up_openflow(metered=True)
    expected = rules()
    with Transfers(hosts) as transfers:
        upgrade(transfers)
        assert rules() == expected
        reload(transfers, UNIT)
        assert rules() == expected
        restart()
        assert rules() == expected
        transfers.check()


def with_no_key(hosts):
    step("OpenFlow rules, and no key")
    start_afresh("earlier")
    set_up_openflow()
    expected = rules()
    with Transfers(hosts) as transfers:
        upgrade(transfers)
        assert rules() == expected


def by_default(hosts):
    step("OpenFlow rules, and the later package alone")
    start_afresh("later")
    set_up_openflow()
    check_speed()
    expected = rules()
    with Transfers(hosts) as transfers:
        too_few_hugepages(transfers)
        for name in (UNIT, "openvswitch-switch"):
            reinstall(transfers)
            assert rules() == expected
            reload(transfers, name)
            assert rules() == expected

        # As on stock, a full stop ends the rules.
        restart()
        assert not rules()
        add_rules()
        transfers.check()


def with_legacy_memory(hosts):
    """Without --huge-unlink, the first daemon's files keep their pages."""
    for options, count in (("--legacy-mem", 1),
                           ("--legacy-mem --huge-unlink", 2)):
        step(options)
        start_afresh("later", "other_config:dpdk-socket-mem=1024 "
                     f"other_config:dpdk-extra='\"{options}\"'")
        set_up_openflow()
        check_speed()
        with Transfers(hosts) as transfers:
            for _ in range(count):
                hand_over(transfers)


def inside(box):
    signal.alarm(2700)

    # As on Ubuntu 24.04, services are restarted unasked.
    Path("/etc/needrestart/conf.d/unasked.conf").write_text(
        "$nrconf{restart} = 'a';\n")
    (HUGEPAGES / "nr_hugepages").write_text(str(ENOUGH_PAGES))
    assert int((HUGEPAGES / "free_hugepages").read_text()) == ENOUGH_PAGES
    hosts = Hosts(box)
    try:
        for case in (by_default, with_legacy_memory, with_ovn,
                     with_state_file, with_no_key):
            case(hosts)
    except Exception:
        print(sh("journalctl -n 60"), sandbox.log_tail(LOG, 100), sep="\n")
        raise
    step("Done")
