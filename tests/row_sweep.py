"""Every way to load and store a row, over pairs of types and widths, with canary bytes on both sides of each row.

The tests take a share of the cases. `python tests/row_sweep.py [PATH ...]` takes every width for each pair of element
sizes, on the target that DOTFUSE_MAX_ISA allows.
"""

import contextlib
import sys
from itertools import product
from typing import NamedTuple

import numpy as np
from machines import compiled, cramped

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.types import BY_NAME, COMPLEX, F32, NAMES, PRED, S64, DType

WIDTHS = range(1, 131)
PAIRS = [(a, b) for a, b in product(BY_NAME.values(), repeat=2) if b in COMPLEX or a not in COMPLEX]
PAIRS_BY_SIZES = {}
for _pair in PAIRS:
    PAIRS_BY_SIZES.setdefault((_pair[0].itemsize, _pair[1].itemsize), []).append(_pair)
MARGIN = 64  # elements, which is a whole vector of the narrowest type
CANARY = 0xA5


class Case(NamedTuple):
    path: str
    source: DType
    target: DType
    width: int
    built_in: bool  # whether small kernels have their sizes in their code

    def __str__(self):
        sizes = "built-in" if self.built_in else "run-time"
        return f"{self.path}, {NAMES[self.source]} to {NAMES[self.target]}, width {self.width}, {sizes} sizes"


class Fenced:
    """An array among canary bytes. `step` spaces its columns, and without `gaps` only its two ends have canaries."""

    def __init__(self, shape, dtype, step=1, gaps=True):
        rows, length = shape[0], shape[1] * abs(step)
        pitch = length + MARGIN * gaps
        self.memory = np.full((rows * pitch + 2 * MARGIN) * dtype.itemsize, CANARY, np.uint8)
        self.array = self.memory.view(dtype)[MARGIN:-MARGIN].reshape(rows, pitch)[:, :length][:, ::step]


class Rows:
    """Builds one case: a path gives a node, and the values that NumPy finds for it."""

    def __init__(self, case):
        self.width, self.source, self.target = case.width, case.source, case.target
        self.rng = np.random.default_rng(case.width)
        self.parameters, self.arrays = [], []
        self.layout, self.machine = {}, contextlib.nullcontext

    def given(self, array):
        self.arrays.append(array)
        self.parameters.append(ops.parameter(dtype=array.dtype, shape=array.shape))
        return self.parameters[-1], array.real.astype("f8")

    def input(self, rows, columns=None, *, turned=False, below=8, **layout):
        """Small whole numbers, which every type holds."""
        shape = (rows, columns or self.width)[:: -1 if turned else 1]
        array = Fenced(shape, self.source, **layout).array
        array[...] = self.rng.integers(0, below, shape).astype("f4").astype(self.source)
        return self.given(array.T if turned else array)

    def converted(self, rows, **options):
        x, values = self.input(rows, **options)
        return build.cast(x, self.target), values

    def written(self, rows, **layout):
        self.layout = layout
        return self.converted(rows, gaps=layout.get("gaps", True))

    def summands(self, rows, columns=None):
        """Zeros and ones in f32, so that a sum of a few fits every type."""
        x, values = self.input(rows, columns, below=2)
        return build.cast(ops.elementwise("real", x) if x.dtype in COMPLEX else x, F32), values


def _repeated_column(rows):
    x, values = rows.converted(3, columns=1)
    shape = 3, rows.width
    return ops.broadcast(build.reshape(x, [3]), shape=shape, dims=[0]), np.broadcast_to(values, shape)


def _streamed(rows):
    rows.machine = cramped
    return rows.converted(20, columns=2048 + rows.width)


def _padded(rows):
    x, values = rows.converted(3)
    padded = ops.pad(x, build.scalar(1, x.dtype), padding=[(0, 0, 0), (1, 2, 0)])
    return padded, np.pad(values, [(0, 0), (1, 2)], constant_values=1)


def _stacked(rows):
    parts, values = zip(*(rows.converted(2) for _ in range(3)), strict=True)
    joined = ops.concatenate(*(build.reshape(x, (*x.shape, 1)) for x in parts), dim=2)
    return build.reshape(joined, (2, 3 * rows.width)), np.stack(values, -1).reshape(2, -1)


def _gathered(rows):
    x, values = rows.input(2)
    places, numbers = rows.given(rows.rng.permutation(rows.width))
    found = ops.lookup(x, build.broadcast_to(places, x.shape), start_dims=[1], walks=[0, None])
    return build.cast(found, rows.target), values[:, numbers.astype(int)]


def _masked_update(rows):
    (x, values), (applies, chosen) = rows.converted(3), rows.given(rows.rng.random((3, rows.width)) < 0.5)
    operands = build.full(1, x.dtype, x.shape), x, applies, build.full(0, S64, x.shape)
    updated = ops.update(*operands, count=1, start_dims=[0], walks=[0, 1], combiner=None, unique=True)
    return updated, np.where(chosen, values, 1)


def _column_sums(rows):
    x, values = rows.summands(7)
    return build.cast(build.reshape(build.reduce_with("add", x, [0]), (1, rows.width)), rows.target), values.sum(0)


def _row_maxima(rows):
    x, values = rows.summands(5)
    return build.cast(build.reshape(build.reduce_with("maximum", x, [1]), (1, 5)), rows.target), values.max(1)


def _product(rows):
    (x, left), (w, right) = rows.summands(13, 7), rows.summands(7)
    return build.cast(ops.dot(x, w, contracting=([1], [0]), dtype=F32), rows.target), left @ right


def _running_maxima(rows):
    dtype = F32 if rows.target in COMPLEX else rows.target
    x, values = rows.summands(3)
    window = [ops.WindowDim(3, low=2), ops.WindowDim(1)]
    running = build.reduce_window_with("maximum", build.cast(x, dtype), window)
    return build.cast(running, rows.target), np.maximum.accumulate(values)


PATHS = {
    "one_row": lambda rows: rows.converted(1),
    "rows": lambda rows: rows.converted(3),
    "dense_rows": lambda rows: rows.written(9, gaps=False),
    "rows_to_dense": lambda rows: (rows.layout.update(gaps=False), rows.converted(9))[1],
    "near_loads": lambda rows: rows.converted(2, step=2),
    "far_loads": lambda rows: rows.converted(2, step=37),
    "reversed_loads": lambda rows: rows.converted(2, step=-1),
    "transposed_loads": lambda rows: rows.converted(19, turned=True),
    "spaced_stores": lambda rows: rows.written(2, step=3),
    "reversed_stores": lambda rows: rows.written(2, step=-1),
    "repeated_column": _repeated_column,
    "streamed": _streamed,
    "padded": _padded,
    "stacked": _stacked,
    "gathered": _gathered,
    "masked_update": _masked_update,
    "column_sums": _column_sums,
    "row_maxima": _row_maxima,
    "product": _product,
    "running_maxima": _running_maxima,
}


def check(case):
    rows = Rows(case)
    node, values = PATHS[case.path](rows)
    found, expected = (Fenced(node.shape, case.target, **rows.layout) for _ in range(2))
    expected.array[...] = values != 0 if case.target == PRED else values.astype("f4").astype(case.target)
    destination = len(rows.arrays)
    rows.given(found.array)
    with rows.machine():
        graph = Graph(rows.parameters, [node])
        routine = compiled(graph, rows.arrays, destinations=(destination,), specialise=case.built_in).routine
    routine.call_addresses(*(array.ctypes.data for array in rows.arrays))
    assert found.memory.tobytes() == expected.memory.tobytes(), str(case)


def every_width(path, sizes, built_in):
    """The pairs of types that have these sizes take turns."""
    pairs = PAIRS_BY_SIZES[sizes]
    return [Case(path, *pairs[width % len(pairs)], width, built_in) for width in WIDTHS]


def share(seed):
    """Each path, pair of types and width at least once, the widths with built-in and with run-time sizes."""
    rng, count = np.random.default_rng(seed), max(len(PAIRS), 2 * len(WIDTHS))
    columns = [*PATHS], PAIRS, [*product(WIDTHS, (False, True))]
    dealt = ([column[turn % len(column)] for turn in rng.permutation(count)] for column in columns)
    return [Case(path, *pair, *sizes) for path, pair, sizes in zip(*dealt, strict=True)]


if __name__ == "__main__":
    for arguments in product(sys.argv[1:] or PATHS, PAIRS_BY_SIZES, (False, True)):
        print(*arguments, flush=True)
        for each in every_width(*arguments):
            check(each)
