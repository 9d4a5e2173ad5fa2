# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0

import sys
from pathlib import Path

# The source tree may be read-only.
sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parent))

extensions = ["counters"]
project = "Spillway"
copyright = "2026 The Spillway Authors"
highlight_language = "none"
man_pages = [
    ("reference", "spillway",
     "keys, commands and counters that Spillway adds to ovs-vswitchd", [], 7),
    ("ovs-spillway", "ovs-spillway",
     "check and watch a switch that runs Spillway", [], 8),
    ("ovs-spillway-node", "ovs-spillway-node",
     "configure and run the daemons of a Spillway pod", [], 8),
    ("benchmark", "ovs-spillway-bench",
     "measure Spillway beside stock Open vSwitch, VPP and testpmd", [], 8),
]
