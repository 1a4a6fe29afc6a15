"""A long campaign of random NumPy programs against NumPy: python fuzz/programs.py --seconds 600"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from campaign import run_campaign
from random_programs import check_program

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6, help="statements in each program")
    parser.add_argument("--large", action="store_true", help="use sizes in the hundreds")
    sys.exit(run_campaign(parser, lambda seed, options: check_program(seed, options.steps, options.large)))
