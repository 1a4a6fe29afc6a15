"""The cost model of register tiles."""

from functools import lru_cache

from dotfuse.ir.layout import ceil_div
from dotfuse.targets.families import Target

MAX_ROWS = 8  # each row needs a general register for its address
MANY_ROWS = 840  # a count that every tile height divides
MAX_VECTORS = 8


def step_cycles(rows: int, vectors: int, target: Target) -> float:
    """One step along the sum."""
    core, tiles = target.costs.core, target.costs.tiles
    bound = max(
        rows * vectors / core.vector_ops, (rows + vectors) / core.loads, core.mac_latency, tiles.panel_load * vectors
    )
    return bound + tiles.row_toll * rows + tiles.vector_toll * vectors


def tallest(vectors: int, target: Target, most: int = MAX_ROWS) -> int:
    spare = 1 if target.has_fma else 2
    return min((target.registers - spare) // vectors - 1, most)


def _row_cycles(rows: int, vectors: int, width: int, target: Target) -> float:
    """One step for a strip of tiles that is `width` vectors wide in all."""
    panels, rest = divmod(width, vectors)
    return panels * step_cycles(rows, vectors, target) + (step_cycles(rows, rest, target) if rest else 0)


@lru_cache(maxsize=4096)
def heights(rows: int, vectors: int, width: int, target: Target) -> tuple[float, int, int]:
    """Cycles a step, the tile's height, and that of a shorter tile for the last rows (0 if none is worth its code)."""
    options = []
    for height in range(1, min(tallest(vectors, target), rows) + 1):
        tiles, rest = divmod(rows, height)
        each = _row_cycles(height, vectors, width, target)
        options.append((ceil_div(rows, height) * each, height, 0))
        if rest and (short := rest + rest % 2) < height:
            both = tiles * each + _row_cycles(short, vectors, width, target)
            options.append((both * target.costs.tiles.second_height, height, short))
    return min(options)


@lru_cache(maxsize=4096)
def panel_width(rows: int, width: int, target: Target) -> int:
    """The vectors in a panel."""
    widths = [vectors for vectors in range(1, min(width, MAX_VECTORS) + 1) if tallest(vectors, target) > 0]
    short, odd = target.costs.tiles.short_panel, target.costs.tiles.odd_width
    return min(widths, key=lambda v: heights(rows, v, width, target)[0] * (1 + short * bool(width % v) + odd * (v % 2)))


# Where shapes keep changing, a few usual tiles serve them all, so that LLVM is seldom reached.


def usual_width(target: Target) -> int:
    return panel_width(MANY_ROWS, MANY_ROWS, target)


def usual_heights(rows: int, vectors: int, target: Target) -> tuple[int, int]:
    height = tallest(vectors, target)
    return (rows, 0) if rows <= 2 else (height, height // 2)
