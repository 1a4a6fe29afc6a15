import argparse
import faulthandler
import logging
import pickle
import random
import re
import sys
from collections import Counter
from pathlib import Path

from numpy_oracle.generate import generate
from numpy_oracle.harvest import harvest
from numpy_oracle.replay import replay

parser = argparse.ArgumentParser(description=sys.modules["numpy_oracle"].__doc__)
parser.add_argument("action", choices=["harvest", "replay", "generate"])
parser.add_argument("file", nargs="?", type=Path)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--count", type=int, default=20, help="the most calls of each function")
parser.add_argument("--only", default="", help="a pattern for the functions' names")
options = parser.parse_args()
faulthandler.enable()
logging.getLogger("dotfuse.numpy").setLevel(logging.ERROR)

if options.action == "harvest":
    options.file.write_bytes(pickle.dumps(harvest()))
    sys.exit()
calls = pickle.loads(options.file.read_bytes()) if options.file else list(generate(options.seed, options.count))
random.Random(options.seed).shuffle(calls)
made, verdicts = Counter(), Counter()
try:
    for call in calls:
        made[call.name] += 1
        if made[call.name] <= options.count and re.search(options.only, call.name):
            verdict, fault = replay(call)
            verdicts[verdict] += 1
            if fault:
                print(fault, flush=True)
finally:
    print(verdicts.total(), "calls:", dict(verdicts))
sys.exit(bool(verdicts["wrong"]))
