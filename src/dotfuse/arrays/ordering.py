"""Sorting and searching, in which NaN has a place."""

from collections.abc import Callable
from functools import cache

from dotfuse.arrays.elementwise import compare, eq, ne, parts_of, where
from dotfuse.arrays.indexing import take, take_along
from dotfuse.arrays.shapes import Ints, flat_positions, positions, repeated_over
from dotfuse.arrays.statistics import count
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.types import COMPLEX, FLOATS, INEXACT, S32, S64, U64, DType


def compare_any(direction: str, a: Node, b: Node) -> Node:
    """With the comparisons that HLO lacks: complex numbers in dictionary order, and s64 with u64."""
    if a.dtype in COMPLEX:
        (a_re, a_im), (b_re, b_im) = parts_of(a), parts_of(b)
        if direction in ("EQ", "NE"):
            equal = eq(a_re, b_re) & eq(a_im, b_im)
            return equal if direction == "EQ" else ~equal
        by_real = compare(direction[0] + "T", a_re, b_re) & eq(a_im, a_im) & eq(b_im, b_im)
        return by_real | (eq(a_re, b_re) & compare(direction, a_im, b_im))
    if a.dtype == b.dtype:
        return compare(direction, a, b)
    # No type holds both. A negative value is less than any unsigned one.
    signed, true_if_less = (a, ("NE", "LT", "LE")) if a.dtype == S64 else (b, ("NE", "GT", "GE"))
    return where(signed < 0, direction in true_if_less, compare(direction, build.cast(a, U64), build.cast(b, U64)))


def extreme_of(name: str, a: Node, b: Node) -> Node:
    """The maximum or the minimum of complex numbers, in which NaN wins."""
    return where(compare_any("GE" if name == "maximum" else "LE", a, b) | ne(a, a), a, b)


def precedes(a: Node, b: Node, direction: str = "LT") -> Node:
    """A comparison by which every number comes before NaN."""
    plain = compare(direction, a, b)
    return plain | (eq(a, a) & ne(b, b)) if a.dtype in FLOATS else plain


@cache
def _comparator(dtypes: tuple[DType, ...], descending: bool, nan_first: bool) -> Graph:
    def comes_first(a: Node, b: Node, *others: Node) -> list[Node]:
        a, b = (b, a) if nan_first else (a, b)
        return [precedes(a, b, "LT" if descending == nan_first else "GT")]

    with located(None):
        return build.scalar_graph([dtype for dtype in dtypes for _ in range(2)], comes_first, "precedes")


def sorted_by_first(dim: int, descending: bool, *arrays: Node, nan_first: bool = False) -> list[Node]:
    """Each array, in the stable order that sorts the first."""
    comparator = _comparator(tuple(x.dtype for x in arrays), descending, nan_first)
    return ops.results(ops.sort(*arrays, dim=dim, comparator=comparator))


def bisect(table: Node, x: Node, is_before: Callable[[Node], Node]) -> Node:
    """For each element of `x`, how many entries come before it. `table` is a vector, or has a row for each of x's.

    It probes the entries that a plain binary search does, with no branches.
    """
    start, length, covered = build.full(0, S64, x.shape), build.full(table.shape[-1], S64, x.shape), 1
    while covered <= table.shape[-1]:
        half = length >> 1
        entry = take(table, [0], 0, start + half) if table.rank == 1 else take_along(table, x.rank - 1, start + half)
        moves = is_before(entry) & (length > 0)
        start, length = where(moves, start + half + 1, start), where(moves, length - half - 1, half)
        covered *= 2
    return start


def position_of(extreme: Node, x: Node, dims: Ints) -> Node:
    """Where `x` first holds NaN, or else its maximum or minimum over `dims`, which are one dim or all.

    Two plain reductions vectorise better than one of a pair.
    """
    dtype = S32 if count(x, dims) < 2**31 else S64
    places = positions(x.shape, dims[0], dtype) if len(dims) == 1 else flat_positions(x.shape, dtype)
    found = eq(x, repeated_over(extreme, x, dims))
    candidates = where(found | ne(x, x) if x.dtype in INEXACT else found, places, count(x, dims) - 1)
    return build.cast(build.reduce_with("minimum", candidates, dims), S64)
