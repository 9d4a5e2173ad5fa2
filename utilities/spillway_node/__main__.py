# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The commands.  Each imports only what it needs, since a probe runs one."""

import sys

from . import environment, process

USAGE = """\
usage: ovs-spillway-node COMMAND

  validate [FILE]  read a node's description, and name any mistake
  configure        check the description, and apply it to the database
  ovsdb            run ovsdb-server
  vswitchd         run ovs-vswitchd
  controller       run ovn-controller, and set up the node's router
  ready            succeed if DPDK is up, PMDs poll, and NICs and router work
  central nb|sb    run one of OVN's databases
  northd           run ovn-northd"""
EX_USAGE = 64


def main(args: list[str]) -> None:
    match args:
        case ["validate"] | ["validate", _]:
            from . import parser
            path = args[1] if args[1:] else environment.CONFIG
            parser.parse(path, parser.read(path), process.say)
        case ["configure"]:
            from . import configure
            configure.configure()
        case ["ready"]:
            from . import ready
            ready.check()
        case ["ovsdb"]:
            from . import daemons
            daemons.ovsdb()
        case ["vswitchd"]:
            from . import daemons
            daemons.vswitchd()
        case ["controller"]:
            from . import daemons
            daemons.controller()
        case ["central", "nb" | "sb" as name]:
            from . import daemons
            daemons.central(name)
        case ["northd"]:
            from . import daemons
            daemons.northd()
        case ["-h" | "--help"]:
            print(USAGE)
        case _:
            print(USAGE, file=sys.stderr)
            sys.exit(EX_USAGE)


if __name__ == "__main__":
    sys.exit(process.supervise(lambda: main(sys.argv[1:])))
