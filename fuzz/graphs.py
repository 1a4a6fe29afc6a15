"""A long campaign of random graphs against the interpreter and XLA: python fuzz/graphs.py --seconds 600

Every array touches a protected page. A seed picks the graph, the target and how it is compiled, so
`--seed N --seconds 0` repeats one, and `--verbose` places a crash.
"""

import argparse
import contextlib
import random
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from campaign import run_campaign
from guard_pages import check_sample, run_guarded
from kernel_samples import KINDS, TYPES, assert_close
from machines import compiled, cramped
from random_graphs import RandomGraph

from dotfuse.hlo.printer import to_text
from dotfuse.ir.interpreter import evaluate


def check_graph(seed: int, choices: random.Random, options: argparse.Namespace) -> None:
    program = RandomGraph(seed, options.steps)
    graph, arrays, specialise = program.graph, program.arrays, choices.random() < 0.6
    expected = evaluate(graph, arrays)
    with cramped(choices.choice([1, 3, 8])) if choices.random() < 0.5 else contextlib.nullcontext():
        results = compiled(graph, arrays, specialise=specialise).routine.call(*arrays)
        assert_close(results, expected)
        for guarded in run_guarded(graph, arrays, program.rng, specialise=specialise):
            assert_close(guarded, expected)
    # XLA cannot read back its own StableHLO for a dynamic slice of a scalar.
    if options.xla and "dynamic_slice_sizes={}" not in (text := to_text(graph)):
        from hlo_oracle import run_on_xla

        assert_close(results, run_on_xla(text, arrays))


def check(seed: int, options: argparse.Namespace) -> None:
    choices = random.Random(seed)
    check_graph(seed, choices, options)
    # Random graphs have few types, and no gathers, sorts or convolutions.
    check_sample(choices.choice(list(KINDS)), choices.choice(TYPES), seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=8, help="the most steps in a graph")
    parser.add_argument("--xla", action=argparse.BooleanOptionalAction, default=True, help="compare with XLA too")
    sys.exit(run_campaign(parser, check))
