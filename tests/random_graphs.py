"""Seeded random graphs that stress the planner: views, folds, products and assembly, with shared values."""

import math

import numpy as np
from machines import random_array

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.types import F32, F64, S32

SIZES = [1, 2, 3, 4, 5, 6, 8, 12, 15, 16, 17, 24, 33, 48, 64, 65, 100, 130]
MOST = 40_000


class RandomGraph:
    def __init__(self, seed, steps=8):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype = (F32, F32, F64, S32)[rng.integers(4)]
        self.parameters, self.arrays = [], []
        self.values = [self.leaf(self.shape(rng.integers(1, 5)))]
        moves = [self.binary] * 4 + [self.product, self.normalise, self.reshape, self.transpose] * 2
        moves += [self.unary, self.reduce, self.slice, self.concatenate, self.pad, self.update, self.loop]
        for _ in range(rng.integers(1, steps + 1)):
            self.values.append(self.pick(moves)(self.values[-1] if rng.random() < 0.8 else self.pick(self.values)))
        outputs = [self.values[-1], *(value for value in self.values if rng.random() < 0.1)]
        self.graph = Graph(self.parameters, outputs)

    def pick(self, things):
        return things[self.rng.integers(len(things))]

    def shape(self, rank, most=MOST):
        while math.prod(shape := [self.pick(SIZES) for _ in range(rank)]) > max(most, 1):
            pass
        return shape

    def leaf(self, shape):
        array = random_array(self.rng, shape, self.dtype)
        if self.parameters and self.rng.random() < 0.25:
            return ops.constant(value=array)
        self.parameters.append(ops.parameter(dtype=self.dtype, shape=shape))
        self.arrays.append(array)
        return self.parameters[-1]

    def tamed(self, x):
        """Keep floats near 1, so that one tolerance fits every program."""
        return (
            x if self.dtype == S32 else ops.elementwise("tanh", ops.elementwise("multiply", x, build.full_like(x, 0.1)))
        )

    def unary(self, x):
        return self.tamed(ops.elementwise(self.pick(["abs", "negate"]), x))

    def binary(self, x):
        dims = [dim for dim in range(x.rank) if self.rng.random() < 0.7]
        others = [value for value in self.values if value.shape == x.shape]
        y = ops.broadcast(self.leaf([x.shape[dim] for dim in dims]), shape=x.shape, dims=dims)
        if self.rng.random() < 0.3:
            y = self.pick(others)
        elif x.rank and self.rng.random() < 0.1:
            y = ops.iota(dtype=self.dtype, shape=x.shape, dim=int(self.rng.integers(x.rank)))
        return ops.elementwise(self.pick(["add", "subtract", "multiply", "maximum"]), x, y)

    def product(self, x):
        roles = self.rng.choice(3, x.rank, p=[0.2, 0.5, 0.3])
        if x.rank and self.rng.random() < 0.7:
            roles[-1] = 2
        batch, summed = ([dim for dim in range(x.rank) if roles[dim] == role] for role in (0, 2))
        kept = math.prod(x.shape[dim] for dim in range(x.rank) if dim not in summed)
        if self.rng.random() < 0.15 and kept**2 < MOST and x.rank < 4:
            return self.tamed(ops.dot(x, x, contracting=(summed, summed), batch=(batch, batch), dtype=self.dtype))
        shared = [x.shape[dim] for dim in batch + summed]
        shape = shared + self.shape(self.pick([0, 1, 1, 1, 2]) * (x.rank < 5), MOST // max(kept, math.prod(shared)))
        right = list(range(len(shared)))
        dims = {"contracting": (summed, right[len(batch) :]), "batch": (batch, right[: len(batch)])}
        result = ops.dot(x, self.leaf(shape), **dims, dtype=self.dtype)
        return self.tamed(result) if self.rng.random() < 0.7 else result

    def reduce(self, x):
        dims = [dim for dim in range(x.rank) if self.rng.random() < 0.4]
        return build.reduce_with(self.pick(["add", "maximum"]), x, dims)

    def normalise(self, x):
        if not x.rank:
            return x
        dim = self.pick([x.rank - 1, x.rank - 1, int(self.rng.integers(x.rank))])
        kept = [d for d in range(x.rank) if d != dim]
        largest = ops.broadcast(build.reduce_with("maximum", x, [dim]), shape=x.shape, dims=kept)
        return self.tamed(ops.elementwise("subtract", x, largest))

    def reshape(self, x):
        shape, left = [], x.size
        for _ in range(self.rng.integers(3)):
            shape.append(self.pick([n for n in range(1, 131) if left % n == 0]))
            left //= shape[-1]
        return ops.reshape(x, shape=[*shape, left])

    def transpose(self, x):
        return ops.transpose(x, permutation=self.rng.permutation(x.rank).tolist())

    def slice(self, x):
        starts = [int(self.rng.integers(size)) // 3 for size in x.shape]
        x = ops.slice_(x, starts=starts, limits=x.shape, strides=[self.pick([1, 1, 2]) for _ in starts])
        return ops.reverse(x, dims=[dim for dim in range(x.rank) if self.rng.random() < 0.2])

    def concatenate(self, x):
        fits = x.rank and x.size < MOST
        return ops.concatenate(x, self.binary(x), dim=int(self.rng.integers(x.rank))) if fits else x

    def pad(self, x):
        padding = [(self.pick([0, 1, 2]), self.pick([0, 1, -1]) * (n > 1), self.pick([0, 0, 0, 1])) for n in x.shape]
        return ops.pad(x, self.leaf([]), padding=padding) if x.size < MOST else x

    def update(self, x):
        starts = [ops.parameter(dtype=S32, shape=()) for _ in x.shape]
        self.parameters += starts
        self.arrays += [np.array(self.rng.integers(-1, size), np.int32) for size in x.shape]
        block = ops.dynamic_slice(x, *starts[::-1], sizes=[(size + 1) // 2 for size in x.shape])
        return ops.dynamic_update_slice(x, ops.elementwise("negate", block), *starts)

    def loop(self, x):
        def carries():
            return [ops.parameter(dtype=S32, shape=()), *(ops.parameter(dtype=x.dtype, shape=x.shape) for _ in "ab")]

        tested, (count, a, b) = carries(), carries()
        condition = Graph(tested, [ops.compare(tested[0], build.scalar(3, S32), direction="LT")])
        turned = ops.reverse(a, dims=range(a.rank))
        news = self.pick([(b, a), (ops.elementwise("add", a, b), b), (ops.elementwise("subtract", turned, b), a)])
        body = Graph([count, a, b], [ops.elementwise("add", count, build.scalar(1, S32)), *news])
        return ops.results(ops.while_loop(build.scalar(0, S32), x, self.binary(x), condition=condition, body=body))[1]
