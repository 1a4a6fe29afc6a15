"""A long campaign of random NumPy programs against NumPy: python fuzz/programs.py --seconds 600"""

import argparse
import faulthandler
import itertools
import os
import sys
import time
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from random_programs import check_program

from dotfuse.targets.host import available_targets


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=1000, help="the first seed; each seed also picks its target")
    parser.add_argument("--steps", type=int, default=6, help="statements in each program")
    parser.add_argument("--large", action="store_true", help="use sizes in the hundreds")
    parser.add_argument("--verbose", action="store_true", help="print each seed before it runs, to place a crash")
    options = parser.parse_args()
    faulthandler.enable()
    targets, deadline, failures = available_targets(), time.monotonic() + options.seconds, 0
    for seed in itertools.count(options.seed):
        os.environ["DOTFUSE_MAX_ISA"] = target = targets[seed % len(targets)].name
        if options.verbose:
            print(seed, target, flush=True)
        try:
            check_program(seed, options.steps, options.large)
        except Exception:
            failures += 1
            print(f"FAILED on {target}\n{traceback.format_exc(limit=-3)}", flush=True)
        if time.monotonic() > deadline:
            break
    print(f"seeds {options.seed} to {seed}: {failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
