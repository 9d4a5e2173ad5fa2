# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""usage: python3 -m scenarios [MODEL] MODULE FUNCTION [ARGUMENT...]

With a MODEL of NIC, or $NIC, the generator is cabled to that and not to memif.
With $PMDS, switches have that many PMDs, among which the model's RSS spreads
the traffic.  The model is then mlx5 by default.
"""

import importlib
import os
import re
import signal
import sys

from spillway_rig import sandbox
from spillway_rig.switch import NIC_MODELS

from . import common

# These mean a defect in any test.
FATAL = re.compile(r"\|EMER\||runtime error:|Sanitizer|fast path differs")


def time_out(*_):
    raise sandbox.Error("the test is taking too long")


def check_logs(box):
    for log in box.dir.glob("*/*.log"):
        text = log.read_text(errors="replace")
        found = FATAL.search(text)
        assert not found, (
            f"{log}:\n" + text[max(found.start() - 200, 0):][:4000])


def main(nic, module, function, *args):
    signal.signal(signal.SIGALRM, time_out)
    if function not in ("run", "table"):    # The soak, and the fault table.
        signal.alarm(3600 if function == "guest" else 900)
    sandbox.isolate()
    scenario = getattr(importlib.import_module(f"scenarios.{module}"),
                       function)
    pmds = int(os.environ.get("PMDS") or 1)
    with sandbox.Sandbox(nic=nic or "mlx5" * (pmds > 1), pmds=pmds) as box:
        # A test's PMD mostly sleeps, so its CPU has time for other programs.
        os.sched_setaffinity(0, box.allowed)
        try:
            scenario(box, *args)
            try:
                common.stop_all()
            finally:
                # A sanitizer's report may be why a daemon's status is bad.
                check_logs(box)
        except Exception:
            for log in box.dir.glob("*/*.log"):
                print(f"--- {log}\n{sandbox.log_tail(log, 60)}")
            raise


main(*([] if sys.argv[1] in NIC_MODELS else [os.environ.get("NIC", "")]),
     *sys.argv[1:])
