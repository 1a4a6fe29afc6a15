"""Small graphs that reach each kind of kernel, with sizes that leave ragged edges."""

import contextlib
from functools import partial

import numpy as np
from machines import cramped, random_array

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.ops.products import ConvDims
from dotfuse.ir.ops.reductions import WindowDim
from dotfuse.ir.types import BF16, C64, C128, COMPLEX, F8E4M3FN, F8E5M2, F16, F32, F64, INEXACT, S8, S16, S32, S64, U8

TYPES = [F32, BF16, S8, F64, F16, U8, C64, S16, S32, F8E4M3FN, S64, C128]
SUM_TYPES = {BF16: F32, F16: F32, F8E4M3FN: F32, S8: S32, U8: S32, S16: S32}
TOLERANCES = {F64: 1e-12, C128: 1e-12, BF16: 2e-2, F16: 2e-3, F8E4M3FN: 0.13, F8E5M2: 0.26}


def assert_close(results, expected):
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype in INEXACT:
            tolerance, got, want = TOLERANCES.get(want.dtype, 2e-5), got.astype(C128), want.astype(C128)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=1))
        else:
            np.testing.assert_array_equal(got, want)


class Sample:
    """One graph of a kind in `KINDS`. The seed picks its sizes, its layouts and how it is compiled."""

    def __init__(self, kind, dtype, seed):
        self.rng, self.dtype = np.random.default_rng(seed), dtype
        self.total = SUM_TYPES.get(dtype, dtype)
        self.any_layout, self.specialise = self.rng.random() < 0.25, self.rng.random() < 0.6
        self.machine = cramped if kind in _NEED_CRAMPING or self.rng.random() < 0.4 else contextlib.nullcontext
        self.parameters, self.arrays = [], []
        output = KINDS[kind](self)
        self.graph = Graph(self.parameters, [output])

    def expected(self):
        return evaluate(self.graph, self.arrays)

    def size(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def given(self, array):
        self.arrays.append(array)
        self.parameters.append(ops.parameter(dtype=array.dtype, shape=array.shape))
        return self.parameters[-1]

    def values(self, shape, order="C", dtype=None):
        array = random_array(self.rng, shape, dtype or self.dtype)
        return array if self.any_layout else np.array(array, order=order)

    def input(self, *shape, order="C"):
        return self.given(self.values(shape, order))

    def indices(self, count, bound):
        """The first and the last place, and starts beyond both."""
        starts = self.rng.integers(-2, bound + 2, count).astype(S32)
        starts[:4] = bound - 1, 0, 2**31 - 1, -(2**31)
        return self.given(self.rng.permutation(starts))


def _added(x, y):
    return ops.elementwise("add", x, build.broadcast_to(y, x.shape))


def elementwise(s):
    n = s.size(1, 700)
    return _added(s.input(n), s.input(n))


def rows_and_bias(s):
    n = s.size(33, 150)
    return _added(s.input(s.size(2, 9), n), s.input(n))


def folded_lanes(s):
    m, n = s.size(5, 200), s.size(2, 7)
    column = ops.broadcast(s.input(m), shape=(m, n), dims=[0])
    return _added(_added(s.input(m, n), s.input(n)), column)


def stepped(s):
    n, step = s.size(17, 200), s.size(2, 5)
    return _added(
        build.slice_dim(s.input((n - 1) * step + 1), 0, 0, (n - 1) * step + 1, step), ops.reverse(s.input(n), dims=[0])
    )


def transpose(s):
    return ops.transpose(s.input(s.size(3, 140), s.size(3, 140)), permutation=[1, 0])


def reduction(s, dims):
    x = s.input(s.size(2, 400), s.size(2, 150))
    return build.reduce_with("add", build.cast(x, s.total), dims)


def gather(s, rows):
    n, width = s.size(5, 60), s.size(3, 70) if rows else 1
    where = {"offset_dims": [1], "collapsed_dims": [0], "index_map": [0], "index_vector_dim": 1}
    return ops.gather(s.input(n, width), s.indices(s.size(5, 70), n), **where, slice_sizes=[1, width])


def scatter(s):
    n, count, width = s.size(5, 60), s.size(5, 40), s.size(1, 40)
    x, updates = (build.cast(s.input(rows, width), s.total) for rows in (n, count))
    where = {"window_dims": [1], "inserted_dims": [0], "index_map": [0], "index_vector_dim": 1}
    return ops.scatter(x, s.indices(count, n), updates, **where, combiner=build.combiner("add", s.total))


def padded(s):
    m = s.size(2, 9)
    joined = ops.concatenate(s.input(m, s.size(1, 40)), s.input(m, s.size(1, 40)), dim=1)
    return ops.pad(joined, s.input(), padding=[(1, 2, 0), (s.size(0, 3), s.size(0, 3), s.size(0, 1))])


def sort(s):
    x = s.input(s.size(1, 3), s.size(2, 150))
    x = ops.elementwise("real", x) if s.dtype in COMPLEX else x
    less = build.scalar_graph([x.dtype] * 2, lambda a, b: [ops.compare(a, b, direction="LT")])
    return ops.sort(x, dim=1, comparator=less)


def running_sum(s):
    x, dim = build.cast(s.input(s.size(2, 40), s.size(2, 70)), s.total), s.size(0, 1)
    window = [WindowDim(n, low=n - 1) if d == dim else WindowDim(1) for d, n in enumerate(x.shape)]
    return ops.reduce_window(x, build.scalar(0, s.total), window=window, combiner=build.combiner("add", s.total))


def product(s, rows=(30, 130), depth=(17, 140), columns=(17, 140), orders="CC", constant=False):
    m, k, n = s.size(*rows), s.size(*depth), s.size(*columns)
    weight = s.values((k, n), orders[1], S8 if s.dtype == U8 else None)
    lhs, rhs = s.input(m, k, order=orders[0]), ops.constant(value=weight) if constant else s.given(weight)
    return _added(ops.dot(lhs, rhs, contracting=([1], [0]), dtype=s.total), s.given(s.values((n,), dtype=s.total)))


def batched(s):
    batch, m, k, n = s.size(3, 40), s.size(2, 20), s.size(2, 20), s.size(2, 20)
    return ops.dot(s.input(batch, m, k), s.input(batch, k, n), contracting=([2], [1]), batch=([0], [0]), dtype=s.total)


def triangle(s):
    x, summed = s.input(s.size(65, 140), s.size(65, 140)), [s.size(0, 1)]
    return ops.dot(x, x, contracting=(summed, summed), dtype=s.total)


def chain(s):
    hidden = product(s, rows=(100, 200), depth=(9, 30), columns=(30, 70))
    weight = s.given(s.values((hidden.shape[1], s.size(9, 30)), dtype=s.total))
    return ops.dot(hidden, weight, contracting=([1], [0]), dtype=s.total)


def convolution(s, channels_last):
    channels, taps, padding = s.size(1, 9), s.size(1, 3), s.size(0, 1)
    order = (0, 3, 1, 2) if channels_last else (0, 1, 2, 3)
    shape = np.array([2, channels, s.size(4, 9), s.size(4, 21)])[np.argsort(order)].tolist()
    window = [WindowDim(taps, stride=s.size(1, 2), low=padding, high=padding)] * 2
    lhs, rhs = s.input(*shape), s.input(taps, taps, channels, s.size(3, 35))
    return ops.convolution(lhs, rhs, dims=ConvDims(order, (3, 2, 0, 1), order), window=window, dtype=s.total)


KINDS = {
    **{kind.__name__: kind for kind in (elementwise, rows_and_bias, folded_lanes, stepped, transpose, scatter, padded)},
    **{kind.__name__: kind for kind in (sort, running_sum, batched, triangle, chain)},
    "row_sums": partial(reduction, dims=[1]),
    "column_sums": partial(reduction, dims=[0]),
    "whole_sum": partial(reduction, dims=[0, 1]),
    "gather_rows": partial(gather, rows=True),
    "gather_elements": partial(gather, rows=False),
    "product_in_place": partial(product, rows=(1, 5)),
    "product_packed": product,
    "product_turned": partial(product, orders="CF"),
    "product_left_transposed": partial(product, orders="FC"),
    "product_with_constant": partial(product, constant=True),
    "product_split": partial(product, rows=(2, 9), depth=(300, 700), columns=(5, 20)),
    "product_with_vector": partial(product, columns=(1, 1)),
    "convolution_nhwc": partial(convolution, channels_last=True),
    "convolution_nchw": partial(convolution, channels_last=False),
}
_NEED_CRAMPING = {"triangle", "chain", "product_split"}
