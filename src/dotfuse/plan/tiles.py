"""The cost model of register tiles."""

from functools import lru_cache

from dotfuse.plan.cost import VECTOR_OPS_PER_CYCLE, ceil_div
from dotfuse.targets.families import Target

MAX_ROWS = 8  # each row needs a general register for its address
MANY_ROWS = 840  # a count that every tile height divides
LOADS_PER_CYCLE = 2
LATENCY = 4  # of one multiply-accumulate
MAX_VECTORS = 8


def step_cycles(rows: int, vectors: int) -> float:
    """One step along the sum. A panel comes from further away than the rows do, so its loads weigh more."""
    bound = max(rows * vectors / VECTOR_OPS_PER_CYCLE, (rows + vectors) / LOADS_PER_CYCLE, LATENCY, 1.5 * vectors)
    return bound + 0.1 * rows + 0.25 * vectors


def tallest(vectors: int, target: Target, most: int = MAX_ROWS) -> int:
    spare = 1 if target.has_fma else 2
    return min((target.registers - spare) // vectors - 1, most)


def _row_cycles(rows: int, vectors: int, width: int) -> float:
    """One step for a strip of tiles that is `width` vectors wide in all."""
    panels, rest = divmod(width, vectors)
    return panels * step_cycles(rows, vectors) + (step_cycles(rows, rest) if rest else 0)


@lru_cache(maxsize=4096)
def heights(rows: int, vectors: int, width: int, target: Target) -> tuple[float, int, int]:
    """Cycles a step, the tile's height, and that of a shorter tile for the last rows (0 if none is worth its code)."""
    options = []
    for height in range(1, min(tallest(vectors, target), rows) + 1):
        tiles, rest = divmod(rows, height)
        each = _row_cycles(height, vectors, width)
        options.append((ceil_div(rows, height) * each, height, 0))
        if rest and (short := rest + rest % 2) < height:
            options.append(((tiles * each + _row_cycles(short, vectors, width)) * 1.02, height, short))
    return min(options)


@lru_cache(maxsize=4096)
def panel_width(rows: int, width: int, target: Target) -> int:
    """The vectors in a panel."""
    widths = [vectors for vectors in range(1, min(width, MAX_VECTORS) + 1) if tallest(vectors, target) > 0]
    # A short last panel doubles the code, and odd widths share out badly.
    return min(
        widths, key=lambda v: heights(rows, v, width, target)[0] * (1 + 0.01 * bool(width % v) + 0.015 * (v % 2))
    )


# Where shapes keep changing, a few usual tiles serve them all, so that LLVM is seldom reached.


def usual_width(target: Target) -> int:
    return panel_width(MANY_ROWS, MANY_ROWS, target)


def usual_heights(rows: int, vectors: int, target: Target) -> tuple[int, int]:
    height = tallest(vectors, target)
    return (rows, 0) if rows <= 2 else (height, height // 2)
