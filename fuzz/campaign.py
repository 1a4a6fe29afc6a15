"""The loop that time-boxed campaigns share."""

import argparse
import faulthandler
import itertools
import os
import time
import traceback
from collections.abc import Callable

from dotfuse.targets.host import available_targets


def run_campaign(parser: argparse.ArgumentParser, check: Callable[[int, argparse.Namespace], None]) -> int:
    """Call `check` with one seed after another, on each target in turn, and give the exit status."""
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1000, help="the first seed; each seed also picks its target")
    parser.add_argument("--verbose", action="store_true", help="print each seed before it runs, to place a crash")
    options = parser.parse_args()
    faulthandler.enable()
    targets, deadline, failures = available_targets(), time.monotonic() + options.seconds, 0
    for seed in itertools.count(options.seed):
        os.environ["DOTFUSE_MAX_ISA"] = target = targets[seed % len(targets)].name
        if options.verbose:
            print(seed, target, flush=True)
        try:
            check(seed, options)
        except Exception:
            failures += 1
            print(f"FAILED seed {seed} on {target}\n{traceback.format_exc()}", flush=True)
        if time.monotonic() > deadline:
            break
    print(f"seeds {options.seed} to {seed}: {failures} failed")
    return int(failures > 0)
