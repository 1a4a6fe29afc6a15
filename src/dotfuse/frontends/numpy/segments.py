"""Compiled pieces of a trace, and the memory that lets a repeated trace find them again."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from dotfuse import compiler
from dotfuse.arrays.strided import Order
from dotfuse.errors import DotfuseError, Source
from dotfuse.frontends.numpy.blame import user_source
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.layout import dense_strides
from dotfuse.program.options import Options
from dotfuse.reuse.planner import Planner
from dotfuse.runtime.arrays import element_strides
from dotfuse.runtime.caches import Cache
from dotfuse.runtime.parallel.threads import get_num_threads

MAX_COMPILED = 256
MAX_REMEMBERED = 100_000  # ops
_BYTES_PER_OP = 2048  # so that large constants count for what they hold
SPECIALISED_COMPILES = 8  # a function that has needed more than this has shapes that keep changing


class Settings(NamedTuple):
    static: frozenset[int | str]  # positions and names
    allow_excess_precision: bool
    pure: bool
    strict: bool
    package: str  # that the function comes from
    traces_all: bool = False  # even ops that NumPy would do sooner


class Check(NamedTuple):
    """An error to raise if the compiled code sets a flag."""

    kind: type[DotfuseError]
    cause: str
    source: Source | None


class Output(NamedTuple):
    node: Node
    order: Order | None = None
    destination: int | None = None  # the input that it is written to


class Segment(NamedTuple):
    compiled: compiler.Compiled
    checks: tuple[Check, ...]  # one for each of the last results

    def failure(self, results: Sequence[np.ndarray]) -> DotfuseError | None:
        for check, failed in zip(self.checks, results[len(results) - len(self.checks) :], strict=True):
            if failed:
                return check.kind(check.cause, check.source)
        return None


def _forget_ops(built: dict[Any, Any], *evicted: Any) -> None:
    """They hold the constants of the code that was evicted."""
    built.clear()


class Memo:
    """What one function's traces have built.

    The same op on the same nodes gives the very same node, so a repeated trace builds nothing, and its outputs are the
    key to its compiled code.
    """

    def __init__(self, name: str, allow_excess_precision: bool) -> None:
        self.name, self.allow_excess_precision = name, allow_excess_precision
        self.built: dict[Any, Any] = {}
        self.compiled: Cache[Any, compiler.Compiled] = Cache(MAX_COMPILED, partial(_forget_ops, self.built))
        self.planner = Planner()
        self.compiles, self.seconds_compiling = 0, 0.0
        self.load = 0

    def trim(self, most: int = MAX_REMEMBERED) -> None:
        """Forget the ops if they are more than so many."""
        if self.load > most:
            self.built.clear()
            self.load = 0

    def remember(self, key: Any, function: Callable[..., Any], *arguments: Any, nbytes: int = 0) -> Any:
        with located(user_source()):
            made = function(*arguments)
        self.load += 1 + nbytes // _BYTES_PER_OP
        return self.built.setdefault(key, made)

    def compile(self, parameters: list[Node], inputs: list[np.ndarray], outputs: list[Output]) -> compiler.Compiled:
        key = (get_num_threads(), *parameters, *[array.strides for array in inputs], *outputs)
        compiled = self.compiled.get(key)
        if compiled is None:
            options = Options(
                allow_excess_precision=self.allow_excess_precision,
                specialise=self.compiles < SPECIALISED_COMPILES,
                argument_strides=tuple(map(element_strides, inputs)),
                result_strides=tuple(out.order and dense_strides(out.node.shape, out.order) for out in outputs),
                destinations=tuple(out.destination for out in outputs),
            )
            graph = Graph(parameters, [out.node for out in outputs], self.name)
            start = perf_counter()
            compiled = self.planner.compile(graph, options)
            self.seconds_compiling += perf_counter() - start
            self.compiled.add(key, compiled, compiled.holdings)
            self.compiles += 1
        return compiled


class Literals:
    """The numbers that a function's traces have used, in order. One that changes becomes an input."""

    def __init__(self) -> None:
        self.first: dict[Any, Any] = {}

    def varies(self, place: Any, value: Any) -> bool:
        if self.first.setdefault(place, value) == value:
            return False
        self.first[place] = None
        return True
