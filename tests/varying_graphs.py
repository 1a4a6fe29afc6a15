"""Random graphs whose sizes are formulas, and walks over their sizes on guard pages."""

import math
import sys

import numpy as np
from guard_pages import Guarded
from kernel_samples import assert_close
from machines import cramped_machine
from random_graphs import RandomGraph

from dotfuse import compiler
from dotfuse.ir import build, ops
from dotfuse.ir.evaluator import evaluator
from dotfuse.ir.graph import Graph
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.layout import dense_strides
from dotfuse.ir.outline import SIZE_ATTRS, flattened, refilled
from dotfuse.ir.sizes import Symbols, value_of, varies
from dotfuse.passes.rewrite import all_nodes, mapped_subgraphs
from dotfuse.program.options import Options
from dotfuse.reuse.templates import Templates
from dotfuse.runtime.routine import unchecked_call

FIXED = [1, 2, 3, 8, 16, 17, 48]
MOST = 300_000


class VaryingGraph(RandomGraph):
    """It has three symbols."""

    def __init__(self, seed):
        self.symbols = Symbols([11, 13, 19])
        self.sizes = [self.symbols.symbol(place) for place in range(3)]
        super().__init__(seed, steps=6)
        self.orders = [
            self.rng.permutation(x.rank).tolist() if self.rng.random() < 0.3 else None for x in self.parameters
        ]
        self.symbols.take_guards()

    def shape(self, rank, most=40_000):
        while value_of(math.prod(shape := [self.pick(self.pick([FIXED, self.sizes])) for _ in range(rank)])) > max(
            value_of(most), 1
        ):
            pass
        return shape

    def leaf(self, shape):
        if self.parameters and not varies(*shape) and self.rng.random() < 0.5:
            return ops.constant(value=self.values_for(shape))
        self.parameters.append(ops.parameter(dtype=self.dtype, shape=shape))
        return self.parameters[-1]

    def values_for(self, shape):
        return np.asarray(self.rng.standard_normal(shape) * (1 if self.dtype.kind == "f" else 9)).astype(self.dtype)

    def unary(self, x):
        size = build.broadcast_to(build.scalar(self.pick(self.sizes), self.dtype), x.shape)
        return super().unary(ops.elementwise("add", x, size) if self.rng.random() < 0.3 else x)

    def reshape(self, x):
        """Join two dims, or take a factor out of one."""
        if x.rank > 1 and self.rng.random() < 0.7:
            dim = int(self.rng.integers(x.rank - 1))
            return ops.reshape(x, shape=[*x.shape[:dim], x.shape[dim] * x.shape[dim + 1], *x.shape[dim + 2 :]])
        for dim, size in enumerate(x.shape):
            if not varies(size % 4) and size % 4 == 0:
                return ops.reshape(x, shape=[*x.shape[:dim], size // 4, 4, *x.shape[dim + 1 :]])
        return x

    def slice(self, x):
        starts = [self.pick([0, 0, size // 2, min(1, size - 1)]) for size in x.shape]
        x = ops.slice_(x, starts=starts, limits=x.shape, strides=[self.pick([1, 1, 2]) for _ in starts])
        return ops.reverse(x, dims=[dim for dim in range(x.rank) if self.rng.random() < 0.2])

    def update(self, x):
        if not x.rank:
            return x
        dim = int(self.rng.integers(x.rank))
        if self.rng.random() < 0.5:
            add = build.combiner("add", x.dtype)
            return self.tamed(ops.scan(x, build.scalar(0, x.dtype), dim=dim, reverse=False, combiner=add))
        less = build.scalar_graph([x.dtype] * 2, lambda a, b: [ops.compare(a, b, direction="LT")])
        return ops.sort(x, dim=dim, comparator=less)

    def at(self, numbers):
        """The graph for these numbers, which may be sizes themselves, and the strides of its parameters."""
        found = [node.attrs[name] for node in all_nodes(self.graph) for name in _sized(node)]
        found += [x.shape for x in self.parameters]
        formulas = [size for size in dict.fromkeys(flattened(tuple(found))) if varies(size)]
        values = dict(zip(formulas, evaluator(self.symbols, formulas)(numbers), strict=True))
        graph = _substituted(self.graph, values)
        return graph, tuple(
            dense_strides(x.shape, order) for x, order in zip(graph.parameters, self.orders, strict=True)
        )

    def arrays_for(self, graph):
        orders = [order or list(range(x.rank)) for x, order in zip(graph.parameters, self.orders, strict=True)]
        return [
            self.values_for([x.shape[dim] for dim in order]).transpose(np.argsort(order))
            for x, order in zip(graph.parameters, orders, strict=True)
        ]


def _sized(node):
    return ["value"] if node.op == "size" else [name for name in node.attrs if name in SIZE_ATTRS]


def _substituted(graph, values):
    copies = {}
    for node in dict.fromkeys([*graph.parameters, *graph.nodes]):
        attrs = node.attrs | mapped_subgraphs(node, lambda inner: _substituted(inner, values))
        for name in _sized(node):
            attrs[name] = refilled(attrs[name], (values[x] if varies(x) else x for x in flattened(attrs[name])))
        if node.op == "size":
            copies[node] = build.scalar(attrs["value"], node.dtype)
        else:
            copies[node] = ops.OPS[node.op](*map(copies.get, node.operands), **attrs)
    return Graph(list(map(copies.get, graph.parameters)), list(map(copies.get, graph.outputs)))


def steps_of_a_walk(seed, count):
    """From middling sizes, one at a time moves to an edge of a vector, a tile, a block or a plan's range."""
    rng, numbers = np.random.default_rng(seed), [5 + seed % 30, 23, 9]
    edges = [0, 1, *range(2, 10), 15, 16, 17, 31, 32, 33, 47, 48, 49, 64, 65, 127, 129, 257, 591, 592, 593, 700]
    for _ in range(count):
        yield tuple(numbers)
        numbers = [min(max(number, 2), 40) for number in numbers]
        numbers[rng.integers(3)] = int(rng.choice(edges))


def walk(seed, count):
    """Gives how many calls ran, and how many templates they took."""
    program, templates, calls, made = VaryingGraph(seed), Templates(), 0, 0
    machine = cramped_machine(compiler.this_machine().target) if seed % 2 else compiler.this_machine()

    def make(symbols):
        graph, strides = program.at([symbols.symbol(place) for place in range(3)])
        outs = [ops.parameter(dtype=x.dtype, shape=x.shape) for x in graph.outputs]
        places = tuple(range(len(strides), len(strides) + len(outs)))
        options = Options(argument_strides=strides, destinations=places)
        graph = Graph([*graph.parameters, *outs], graph.outputs)
        return compiler.compile_template(graph, options, symbols, machine=machine), None

    for numbers in steps_of_a_walk(seed, count):
        try:
            graph, _ = program.at(numbers)
        except ops.table.ShapeError:  # a slice of an empty dim
            continue
        if (
            max(math.prod(node.shape) * _depth(node) for node in graph.nodes) > 30 * MOST
            or max(x.size for x in graph.nodes) > MOST
        ):
            continue
        if (match := templates.find(numbers)) is None:
            made += 1
            templates.kept = (make(Symbols(numbers)), *templates.kept)
            match = templates.find(numbers)
        arrays = program.arrays_for(graph)
        expected = evaluate(graph, arrays)
        guarded = [Guarded(array, at_end=calls % 2) for array in (*arrays, *map(_blank, expected))]
        unchecked_call(match.instance.encoded)(*(each.array.ctypes.data for each in guarded))
        assert_close([each.take() for each in guarded][len(arrays) :], expected)
        calls += 1
    return calls, made


def _blank(array):
    return np.ones(array.shape, array.dtype)


def _depth(node):
    return math.prod(node.operands[0].shape[dim] for dim in node.attrs["contracting"][0]) if node.op == "dot" else 1


if __name__ == "__main__":
    # Each argument is a seed, and is printed before it runs, so that the last line places a crash.
    for seed in sys.argv[2:]:
        print(seed, end=" ", flush=True)
        print(*walk(int(seed), int(sys.argv[1])), flush=True)
