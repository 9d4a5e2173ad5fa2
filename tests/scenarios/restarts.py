# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Real TCP, LACP and BFD across restarts."""

import ctypes
import fcntl
import itertools
import json
import os
import random
import re
import shutil
import socket
import struct
import subprocess
import threading
import time
from pathlib import Path

from spillway_rig import ovn, packets, rpc, sandbox, veths
from spillway_rig.sandbox import in_network_of
from spillway_rig.switch import NULL_PORT, Switch

from .common import (QUICK, VERIFY, adopt, bridge, mempool_size, tool,
                     wait_until)

STATE = {"state-file": "state", "state-checkpoint-ms": 100}
SERVER, SERVICE = ("20.0.0.1", 80), ("30.0.0.1", 80)
CLIENTS = ("10.0.0.2", "10.0.0.3")
SIOCETHTOOL, ETHTOOL_STXCSUM = 0x8946, 0x17


def restart(switch, *args, status=0):
    return tool(switch.sandbox, "restart", *args,
                f"--target={switch.dir}/vswitchd.ctl", status=status)


def wait_ended(switch):
    """After a hand-over, the daemon may outlast the first process a little."""
    switch.process.wait(60)
    wait_until("the daemon's end",
               lambda: not rpc.is_listening(switch.dir / "vswitchd.ctl"))


def start_again(switch):
    wait_ended(switch)
    switch.start()
    wait_until("the state", lambda: {"restore", "cold_start"} & {
        name for name, value in switch.show("state").items() if value})


def assert_restored(switch):
    report = switch.show("state")
    assert not report["cold_start"], report
    assert not [kind for kind, counts in report["restore"].items()
                if isinstance(counts, dict) and counts["refused"]], report


def wait_checkpoint(switch):
    saves = switch.show("state")["saves"]
    wait_until("a checkpoint",
               lambda: switch.show("state")["saves"] >= saves + 2)


class Host(veths.Network):
    """The far ends of 'ports', each with an Ethernet address and IP ones."""

    def __init__(self, box, gateway, ports):
        super().__init__(box)
        self.call(lambda: [
            Path(f"/proc/sys/net/ipv4/conf/{name}/rp_filter").write_text("0")
            for name in ("all", "default")])
        for port, (mac, *addresses) in ports.items():
            name = veths.far_end(port)
            gateway.network.ip(f"link set {name} netns {self.pid}")
            self.ip(f"link set lo up\nlink set {name} address {mac} arp on up"
                    + "".join(f"\naddress add {address}/24 dev {name}"
                              for address in addresses))

            # The cable would carry segments without their checksums.
            request = ctypes.create_string_buffer(
                struct.pack("II", ETHTOOL_STXCSUM, 0))
            with self.call(socket.socket) as sock:
                fcntl.ioctl(sock, SIOCETHTOOL, struct.pack(
                    "16sP16x", name.encode(), ctypes.addressof(request)))

    def call(self, function):
        return in_network_of(self.pid, function)


def in_background(function, *args):
    threading.Thread(target=function, args=args, daemon=True).start()


def serve(listener):
    def echo(sock):
        with sock:
            try:
                while data := sock.recv(65536):
                    sock.sendall(data)
            except OSError:
                pass

    while True:
        in_background(echo, listener.accept()[0])


class Transfers:
    """Pairs of clients with one source port, through SNAT, a load balancer and
    an ACL that only lets replies back in."""

    def __init__(self, box, config=STATE):
        self.gateway = gateway = veths.Gateway(
            box, {**QUICK, **VERIFY, **config}, ["20.0.0.0/16"],
            "10.0.0.0/24", workload="vm")
        self.switch = adopt(gateway.switch)
        gateway.ovn.nbctl(*"""lb-add lb 30.0.0.1:80 20.0.0.2:80,20.0.0.3:80
            -- lr-lb-add gw lb
            -- lsp-add ls-in vm
            -- acl-add ls-in from-lport 2 inport=="vm"&&tcp allow-related
            -- acl-add ls-in to-lport 1 outport=="vm"&&ip drop
            -- lsp-set-addresses vm""".split(),
                          " ".join([packets.HOST_MAC, *CLIENTS]))
        gateway.router.finish()

        self.inside = Host(box, gateway, {"in": (packets.HOST_MAC, *CLIENTS)})
        self.inside.ip("route add default via 10.0.0.1")
        outside = Host(box, gateway, {
            port: (ovn.next_hop_mac(i), ovn.next_hop(i))
            for i, port in enumerate(ovn.UPLINKS)})
        outside.ip("address add 20.0.0.1/24 dev lo")
        in_background(serve, outside.call(
            lambda: socket.create_server(("", 80))))

        self.errors, self.rounds, self.n_short = [], {}, 0
        for number, server in enumerate([SERVER, SERVICE] * 3):
            for client in CLIENTS:
                source = client, 5000 + number
                self.rounds[source] = 0
                in_background(self._transfer, self._connect(source, server),
                              source)
        self.wait_progress()
        self.translations = self._translations()
        assert any(not reply.endswith(original.split("sport=")[1][:4])
                   for original, reply in self.translations)

    def _connect(self, source, server, timeout=None):
        sock = self.inside.call(socket.socket)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.settimeout(timeout)
        sock.bind(source)
        sock.connect(server)
        return sock

    def _transfer(self, sock, source):
        rng = random.Random(str(source))
        try:
            while True:
                sock.sendall(data := rng.randbytes(30000))
                if sock.recv(len(data), socket.MSG_WAITALL) != data:
                    raise OSError("the echo differs")
                self.rounds[source] += 1
                time.sleep(0.02)
        except OSError as error:
            self.errors.append((source, error))

    def churn(self):
        """Opens short connections.  Those may fail, but get nobody else's
        answer."""
        for number in itertools.count():
            source = CLIENTS[number % 2], 10000 + number // 2 % 20000
            token = str(source).encode()
            try:
                with self._connect(source, SERVER, 0.2) as sock:
                    sock.sendall(token)
                    if (reply := sock.recv(100)) and reply != token:
                        self.errors.append((source, reply))
                    self.n_short += 1
            except OSError:
                pass
            time.sleep(0.01)

    def _translations(self):
        return set(re.findall(
            r"orig=\(([^)]*sport=500\d,[^)]*)\),reply=\(([^)]*)\)",
            self.switch.appctl("dpctl/dump-conntrack")))

    def wait_progress(self, n=3):
        old = dict(self.rounds)
        wait_until("the transfers", lambda: self.errors or all(
            self.rounds[source] >= old[source] + n for source in old))
        assert not self.errors

    def check(self):
        self.wait_progress()
        assert self._translations() == self.translations
        assert_restored(self.switch)


def transfers(box):
    rig = Transfers(box)
    switch, north = rig.switch, rig.gateway.ovn

    # None of these waits for ovn-controller.
    north.pause()
    for stop in (switch.process.terminate, lambda: switch.appctl("exit")):
        stop()
        start_again(switch)
        rig.check()
    for _ in range(2):
        assert "Restarted, with " in restart(switch).stdout
        rig.check()

    # Nor does its return disturb them, though it replaces every rule.
    switch.ofctl("add-flow", "br-int", "table=250,cookie=0x57a1e,actions=drop")
    restart(switch)
    assert "0x57a1e" in switch.ofctl("dump-flows", "br-int")
    north.resume()
    wait_until("the stale rule to go",
               lambda: "0x57a1e" not in switch.ofctl("dump-flows", "br-int"))
    rig.check()


def crash(box):
    """The transfers are many windows past the checkpoint."""
    rig = Transfers(box, {**STATE, "state-checkpoint-ms": 0})
    rig.switch.appctl("spillway/state-save")
    rig.wait_progress(100)
    rig.switch.process.kill()
    start_again(rig.switch)
    rig.check()

    rig.switch.clear_stats()
    rig.wait_progress(10)
    pmd = rig.switch.show("ecmp")["pmds"][0]
    assert pmd["tracked"] > pmd["hits"] > 10 * pmd["misses"], pmd


def all_daemons(box):
    """As when a pod is deleted, all three get SIGTERM at once."""
    rig = Transfers(box)
    daemons = (rig.switch.server, rig.switch, rig.gateway.ovn.controller)
    for daemon in daemons:
        daemon.process.terminate()
    for daemon in daemons:
        daemon.process.wait(60)
    for daemon in daemons:
        daemon.start()
    rig.gateway.ovn.sync()
    rig.check()


def upgrade(box, program):
    rig = Transfers(box)
    old = rig.switch.appctl("version")
    restart(rig.switch, f"--program={program}")
    rig.check()
    print(old, rig.switch.appctl("version"))
    assert rig.switch.appctl("version") != old


def run(box, count):
    """A third of the restarts are kills, at any point of a checkpoint."""
    rig = Transfers(box, {**STATE, "state-checkpoint-ms": 1})
    rng = random.Random(16)
    in_background(rig.churn)
    for i in range(int(count)):
        time.sleep(rng.random() / 2)
        if i % 3 == 0:
            restart(rig.switch)
        else:
            rig.switch.process.send_signal(9 if i % 3 == 1 else 15)
            start_again(rig.switch)
        rig.check()
    print(f"{count} restarts, and {rig.n_short} short connections")
    assert rig.n_short > int(count)


def failed_successor(box):
    rig = Transfers(box)
    switch = rig.switch
    instance = switch.show("stats")["instance"]
    for program, message in (("/bin/false", "exit status 1"),
                             (box.dir / "absent", "No such file")):
        result = restart(switch, f"--program={program}", status=3)
        assert "nothing has changed" in result.stderr
        assert message in result.stderr
    assert switch.show("stats")["instance"] == instance
    rig.wait_progress()

    # This one is given the ports, and then does not come up.
    script = box.dir / "quitter"
    script.write_text("#!/bin/sh\nprintf ready >&3\nhead -c2 <&3\nexit 7\n")
    script.chmod(0o755)
    result = restart(switch, f"--program={script}", status=3)
    assert "old program runs again" in result.stderr
    assert "exit status 7" in result.stderr
    assert switch.show("stats")["instance"] != instance
    assert Path(f"/proc/{switch.process.pid}/comm").read_text() == (
        "ovs-vswitchd\n")
    rig.check()
    restart(switch)
    rig.check()

    switch.server.process.terminate()
    switch.server.process.wait(60)
    assert "database is not available" in restart(switch, status=3).stderr
    switch.server.start()


def sessions(box):
    """The neighbor is stock, and notices nothing."""
    network, far = veths.Network(box), veths.Network(box)
    switch = bridge(box, STATE, wrapper=network.enter)
    peer = Switch(box, sandbox.program("stock"), dpdk=False, wrapper=far.enter)
    peer.add_bridge("peer")
    for i in range(3):
        network.ip(f"link add near{i} up type veth peer far{i} "
                   f"netns {far.pid}")
        far.ip(f"link set far{i} up")
    bond = ("lacp=active", "bond_mode=balance-tcp",
            "other_config:lacp-time=fast")
    bfd = ("bfd:enable=true", "bfd:min_tx=300", "bfd:min_rx=300", "bfd:mult=9")
    peer.vsctl("add-bond", "peer", "bond", "far0", "far1", *bond)
    peer.add_port("peer", "far2", *bfd)
    switch.vsctl("add-bond", "br0", "bond", "p0", "p1", *bond, *(
        word for i in (0, 1) for word in (
            "--", "set", "Interface", f"p{i}", "type=dpdk",
            f'options:dpdk-devargs="net_af_packet{i},iface=near{i}"')))
    switch.add_device("br0", "p2", "net_af_packet2,iface=near2", *bfd)
    for end, name in ((switch, "br0"), (peer, "peer")):
        end.set_flows(name, [])

    def are_up():
        return all(end.appctl("bond/show").count(": enabled") >= 2
                   and end.appctl("lacp/show").count("current attached") == 2
                   and "Forwarding: true" in end.appctl("bfd/show")
                   and "Remote Session State: up" in end.appctl("bfd/show")
                   for end in (switch, peer))

    def received():
        return sum(map(int, re.findall(r"RX PDUs: (\d+)",
                                       peer.appctl("lacp/show-stats"))))

    wait_until("the sessions", are_up)
    count = received()
    wait_until("calm", lambda: received() >= count + 4 and are_up())
    start = len(peer.log())
    for _ in range(2):
        restart(switch)
        assert are_up()
        counts = switch.show("state")["restore"]["sessions"]
        assert counts["restored"] == 3, counts
        count = received()
        wait_until("more LACP", lambda: received() >= count + 4)
    assert are_up()
    assert not re.search("BFD state change|member far", peer.log()[start:])


def supervised(box):
    """The process id that a supervisor has goes on standing for the daemon."""
    switch = bridge(box, {**STATE, "state-checkpoint-ms": 0})
    for number in (15, 9):
        for _ in range(2):
            restart(switch)
        pid = switch.process.pid
        children = Path(f"/proc/{pid}/task/{pid}/children")
        wait_until("one child", lambda: len(children.read_text().split()) == 1)
        switch.ofctl("add-flow", "br0", f"table={number},actions=drop")
        if number == 15:
            # A supervisor may signal the daemon too.
            os.kill(int(children.read_text()), number)
        switch.process.send_signal(number)
        assert switch.process.wait(60) == -number
        start_again(switch)
        flows = switch.ofctl("dump-flows", "br0")
        assert ("table=15" in flows) == (number == 15)


def keeper_killed(box):
    """The next daemon finds the last one's pidfile free."""
    switch = bridge(box, args=["--pidfile"], megabytes=2400)
    switch.add_device("br0", "a", NULL_PORT)
    for _ in range(4):
        restart(switch)
        switch.process.kill()
        switch.process.wait()
        (switch.dir / "vswitchd.ctl").unlink()
        switch.start()
        wait_until("its ports", lambda: switch.show("state")["saves"])


def keeper_follows(box):
    """No process is left running a program that an upgrade has deleted."""
    program = box.subdir("bin") / "ovs-vswitchd"

    def install():
        program.unlink(missing_ok=True)
        shutil.copy(sandbox.program("ovs-vswitchd"), program)

    install()
    switch = bridge(box, STATE, binary=str(program), dpdk=False)
    keeper = Path(f"/proc/{switch.process.pid}")
    for _ in range(3):
        install()
        restart(switch)
        wait_until("the keeper", lambda: (
            os.readlink(keeper / "exe") == str(program)
            and (keeper / "comm").read_text() == "ovs-keeper\n"))


def mempool_sizes(box):
    """A successor that would get a smaller mempool does not take over."""
    switch = bridge(box, {"per-port-memory": False})
    switch.add_device("br0", "a", NULL_PORT)
    size = mempool_size(switch, "a")
    instance = switch.show("stats")["instance"]

    # Without hugepages, only the option can leave it short of memory.
    extra = json.loads(switch.vsctl("get", "Open_vSwitch", ".",
                                    "other_config:dpdk-extra"))
    switch.configure({"dpdk-extra": extra.replace("-m 1200", "-m 500")})
    message = restart(switch, status=3).stderr
    assert re.search(rf"gets [1-9]\d+ of its {size} mbufs", message), message
    assert switch.show("stats")["instance"] == instance

    # DPDK takes no --in-memory beside --legacy-mem.
    switch.configure({"dpdk-extra": extra.replace("--no-shconf",
                                                  "--file-prefix mine")})
    restart(switch)
    assert mempool_size(switch, "a") == size


def driver_arguments(box):
    """DPDK has probed the device without them."""
    extra = " ".join([*box.eal_args(500), "--no-pci", "--vdev=net_null7"])
    switch = bridge(box, {"dpdk-extra": extra})
    switch.add_device("br0", "a", "net_null7,no-rx=1")
    for _ in range(2):
        switch.wait_idle()
        assert switch.port_stats()["a"]["rx"] == 0
        restart(switch)


def many_ports(box):
    """A hand-over assigns each queue to a PMD a few times, not once a port."""
    def assignments():
        return switch.log().count("assigned port")

    switch = bridge(box, {"per-port-memory": False})
    switch.vsctl(*(word for i in range(100) for word in (
        "--", "add-port", "br0", f"v{i}", "--", "set", "Interface", f"v{i}",
        "type=dpdkvhostuserclient",
        f"options:vhost-server-path={switch.dir}/v{i}")))
    before = assignments()
    restart(switch)
    assert 100 <= assignments() - before < 400
    assert switch.appctl("dpif-netdev/pmd-rxq-show").count("port: v") == 100


def package_upgrade(box):
    """The daemon has detached, and has a pidfile and a monitor."""
    switch = bridge(box, STATE, dpdk=False)
    switch.set_flows("br0", ["cookie=0x16,actions=drop"])
    switch.appctl("exit")
    switch.process.wait(60)
    start = (f"ovs-vswitchd unix:{switch.database} --pidfile --detach "
             "--monitor --log-file --disable-system")
    postinst = Path(os.environ["SOURCE"]) / "debian/spillway.postinst"

    # Whatever detaches ends with this PID namespace.
    script = f"""pid() {{ cat ovs-vswitchd.pid; }}
        {start}; first=$(pid)
        sh {postinst} configure ''; test $(pid) = $first
        sh {postinst} configure 0.0.1; second=$(pid); test $second != $first
        ovs-ofctl dump-flows br0 | grep cookie=0x16
        ovs-vsctl --db=unix:{switch.database} remove Open_vSwitch . \\
            other_config state-file
        sh {postinst} configure 0.0.1; test $(pid) = $second
        ovs-appctl exit --cleanup
        while pgrep -a 'ovs-|monitor' | grep -v defunct; do sleep 0.1; done"""
    programs = box.subdir("bin")
    for name in ("ovs-vswitchd", "ovs-appctl", "ovs-ofctl", "ovs-vsctl",
                 "ovs-spillway"):
        (programs / name).symlink_to(sandbox.program(name))
    subprocess.run(
        ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child",
         "sh", "-exc", script], check=True, cwd=switch.dir, timeout=200,
        env={**box.environment(switch.dir),
             "PATH": f"{programs}:{sandbox.SEARCH_PATH}"})
    start_again(switch)


def memif_socket(box):
    """A server's socket stays in the file system when its daemon goes."""
    switch = bridge(box)
    switch.add_memif("br0", "in")
    other = bridge(box)

    def error():
        return switch.vsctl("get", "Interface", "in", "error").strip()

    restart(switch)
    assert error() == "[]"
    switch.process.kill()
    start_again(switch)
    switch.sync()
    assert error() == "[]"

    # One that is in use is not taken away.
    inode = (switch.dir / "in.memif").stat().st_ino
    other.vsctl("--no-wait", "add-port", "br0", "in", "--", "set", "Interface",
                "in", "type=dpdk", "options:dpdk-devargs=" + switch.vsctl(
                    "get", "Interface", "in", "options:dpdk-devargs").strip())
    other.sync()
    assert other.vsctl("get", "Interface", "in", "error").strip() != "[]"
    assert (switch.dir / "in.memif").stat().st_ino == inode
