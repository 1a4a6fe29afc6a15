"""Random cases that nobody has tuned to, and the problems of benchdnn's lists."""

import bisect
import math
import random
from pathlib import Path

from benchmarks.cases import STATES, Case, Operand
from benchmarks.workloads import WORKLOADS

SHORTEST = 1e-6
MOST_BYTES = 400e6  # every engine holds its own copy, so work that memory bounds stops well short of a second
# Sizes are drawn for a made-up CPU, so that a seed gives the same cases everywhere.
NOMINAL_F32_FLOPS, NOMINAL_BANDWIDTH = 300e9, 50e9
RANGES = {"h": (1, 32), "s": (4, 4096), "d": (8, 128)}  # heads, sequence or feature length, head size
GROUPS = {"product": 35, "fused": 25, "binary": 22, "reduction": 18}
LAYOUTS = {"": 64, "t": 18, "p": 10, "s": 5, "tp": 3}
STATE_WEIGHTS = (76, 12, 12)


def sweep(seed: int, count: int, longest: float) -> list[Case]:
    return [_random_case(random.Random(f"{seed} {number}"), longest) for number in range(count)]


def nominal_seconds(case: Case) -> float:
    size = {"f16": 4, "c64": 4, "c128": 8}.get(case.type, case.dtype.itemsize)
    return max(case.flops * size / 4 / NOMINAL_F32_FLOPS, case.bytes / NOMINAL_BANDWIDTH)


def _fits(case: Case, seconds: float) -> bool:
    stored = sum(math.prod(operand.stored_shape) for operand in case.operands) + case.work.results
    return nominal_seconds(case) <= seconds and stored * case.dtype.itemsize + 4 * case.work.temporaries <= MOST_BYTES


def _draw(rng: random.Random, weights: dict[str, int]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def _broadcast_operands(rng: random.Random) -> str:
    letters = "mnkbij"[: rng.choice([1, 2, 2, 2, 3, 4, 4, 6])]
    kept = rng.choice([1, 0.6, 0.4])
    second = [letter if rng.random() < kept else "1" for letter in letters]
    first = [
        letter if other == "1" or rng.random() < 0.85 else "1" for letter, other in zip(letters, second, strict=True)
    ]
    return f"{' '.join(first)}, {' '.join(second)}"


_ROUNDINGS = [
    lambda size: size,
    lambda size: size | 1,
    lambda size: 1 << size.bit_length() - 1,
    lambda size: size - size % 16 or size,
]


def _random_case(rng: random.Random, longest: float) -> Case:
    group = _draw(rng, GROUPS)
    kind = rng.choice([name for name, workload in WORKLOADS.items() if workload.group == group])
    workload = WORKLOADS[kind]
    type_name, state = rng.choice(workload.types), rng.choices(STATES, STATE_WEIGHTS)[0]
    patterns = [pattern.split() for pattern in (workload.operands or _broadcast_operands(rng)).split(",")]
    dims = [[word for word in pattern if word != "w"] for pattern in patterns]
    marks = ["w" * ("w" in pattern) for pattern in patterns]
    marks = [mark + (_draw(rng, LAYOUTS) if len(own) > 1 else "") for mark, own in zip(marks, dims, strict=True)]
    letters = sorted({letter for own in dims for letter in own} - {"1"})
    # Each size is a power of one scale. Unequal powers give thin, flat and deep shapes.
    powers = {letter: rng.choice([0.15, 0.5, 1, 1, 1]) * rng.uniform(0.7, 1.3) for letter in letters}
    roundings = {letter: rng.choice(_ROUNDINGS) for letter in letters}

    def scaled(step: int) -> Case:
        sizes = {"1": 1}
        for letter in letters:
            low, high = RANGES.get(letter, (1, 2**27))
            sizes[letter] = roundings[letter](min(int(low * 1.05 ** (step * powers[letter])), high))
        shapes = [tuple(sizes[letter] for letter in own) for own in dims]
        return Case(kind, type_name, tuple(map(Operand, shapes, marks)), state)

    if group in ("binary", "reduction"):
        longest = min(longest, MOST_BYTES / NOMINAL_BANDWIDTH)
    seconds = SHORTEST * (longest / SHORTEST) ** rng.random()
    step = 1
    while step < 4096 and _fits(scaled(2 * step), seconds):
        step *= 2
    return scaled(step - 1 + bisect.bisect(range(step, 2 * step), False, key=lambda s: not _fits(scaled(s), seconds)))


def benchdnn_cases(paths: list[Path], types: list[str], longest: float) -> list[Case]:
    """The distinct matmul problems of these files that are within the limits of time and memory."""
    from dotfuse.cli.bench.arguments import parse
    from dotfuse.cli.bench.tokens import spliced

    requests = parse(spliced(["--matmul", *(f"--batch={path}" for path in paths)])).requests
    cases = [
        Case("matmul", type_name, tuple(Operand(tuple(shape)) for shape in request.problem.shapes[:2]))
        for request in requests
        for type_name in types
    ]
    return [case for case in dict.fromkeys(cases) if case.flops and _fits(case, longest)]
