"""Finds formulas for the sizes in a graph, from graphs that differ from it only in their sizes.

These are only guesses. Each becomes a guard, so a template serves a graph only if it is that graph.
"""

import itertools
import operator
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dotfuse.ir import ops
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.outline import SIZE_ATTRS, Outline, flattened, refilled
from dotfuse.ir.sizes import Symbols, varies
from dotfuse.ir.types import Shape
from dotfuse.program.options import Options

History = tuple[int, ...]  # the values that one number has had

_RECENT = 12  # formulas that are tried as parts of a new one
_DIVISORS = (2, 3, 4, 8)  # as in strided windows


class General(NamedTuple):
    graph: Graph
    options: Options


class Guesser:
    """It takes the numbers in their order. Those of the call that is being planned are the symbols' own."""

    def __init__(self, symbols: Symbols, earlier: Sequence[Sequence[int]]) -> None:
        self.symbols = symbols
        self.histories: Iterator[tuple[int, History]] = enumerate(zip(symbols.numbers, *earlier, strict=True))
        self.known: dict[History, int] = {}

    def guess(self) -> int:
        place, history = next(self.histories)
        if len(set(history)) == 1:
            return self.symbols.tie(place, history[0])
        if (formula := self.known.get(history)) is None:
            formula = next(self._formulas(history), None)
        formula = self.symbols.symbol(place) if formula is None else self.symbols.tie(place, formula)
        self._learn(history, formula)
        return formula

    def check(self, shape: Shape) -> None:
        """These follow from earlier numbers. Their products are what a reshape or a stride is likely to be."""
        dims = []
        for size, (place, history) in zip(shape, self.histories, strict=False):
            self._learn(history, self.symbols.tie(place, size))
            dims += [(history, size)] * varies(size)
        for count in range(2, min(len(dims), 3) + 1):
            for (history, size), *others in itertools.combinations(dims, count):
                for other, factor in others:
                    history, size = tuple(map(operator.mul, history, other)), size * factor
                self.known.setdefault(history, size)

    def _learn(self, history: History, formula: int) -> None:
        if varies(formula):
            self.known[history] = self.known.pop(history, formula)

    def _formulas(self, history: History) -> Iterator[int]:
        recent = list(self.known.items())[: -_RECENT - 1 : -1]
        recent += [(old, size) for old, size in self.known.items() if id(size) in map(id, self.symbols.free.values())]
        lines = [(size, line) for old, size in recent if (line := _line(old, history))]
        yield from (size * slope for size, (slope, offset) in lines if not offset)
        yield from (size * slope + offset for size, (slope, offset) in lines)
        for (a, x), (b, y) in itertools.combinations_with_replacement(recent, 2):
            for join in (operator.mul, operator.add, operator.sub):
                if line := _line(tuple(map(join, a, b)), history):
                    yield join(x, y) * line[0] + line[1]
        for (old, size), divisor in itertools.product(recent, _DIVISORS):
            for shift in range(divisor):
                if (line := _line(tuple((n + shift) // divisor for n in old), history)) and line[0] in (1, divisor):
                    yield (size + shift) // divisor * line[0] + line[1]


def _line(old: History, new: History) -> tuple[int, int] | None:
    """The whole slope and the offset that turn one into the other. A line through just two points proves nothing."""
    if old[0] and not new[0] % old[0] and all(y == new[0] // old[0] * x for x, y in zip(old, new, strict=True)):
        return new[0] // old[0], 0
    if (other := next((n for n, x in enumerate(old) if x != old[0]), None)) is None:
        return None
    slope = (new[other] - new[0]) // (old[other] - old[0])
    offset = new[0] - slope * old[0]
    fits = all(y == slope * x + offset for x, y in zip(old, new, strict=True))
    return (slope, offset) if fits and (len(set(old)) > 2 or abs(slope) == 1) else None


def generalised(graph: Graph, outline: Outline, options: Options, passed: Collection[int], guesser: Guesser) -> General:
    """The numbers are the outline's sizes, and then the options' strides. The `passed` constants become parameters."""
    copies: dict[Node, Node] = {}
    added: list[Node] = []
    constants = itertools.count()
    for node in outline.nodes:
        sized = {name: old for name, old in node.attrs.items() if name in SIZE_ATTRS}
        attrs = node.attrs | {name: refilled(old, iter(guesser.guess, None)) for name, old in sized.items()}
        with located(node.source, node.origin):
            if node.op == "constant" and next(constants) in passed:
                added.append(ops.parameter(dtype=node.dtype, shape=[guesser.guess() for _ in node.shape]))
                copies[node] = added[-1]
                continue
            copies[node] = ops.OPS[node.op](*map(copies.__getitem__, node.operands), **attrs)
        for _, shape in copies[node].types:
            guesser.check(shape)
    arguments, results = (
        tuple(strides and refilled(strides, iter(guesser.guess, None)) for strides in side)
        for side in (options.argument_strides, options.result_strides)
    )
    parameters = [*map(copies.__getitem__, graph.parameters), *added]
    general = Graph(parameters, list(map(copies.__getitem__, graph.outputs)), graph.name)
    return General(general, options._replace(argument_strides=arguments, result_strides=results))


def strides_in(options: Options) -> Iterator[int]:
    return flattened(tuple(filter(None, options.argument_strides + options.result_strides)))
