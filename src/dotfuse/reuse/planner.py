"""Compiles graphs that come with plain sizes, and notices when only their sizes change."""

import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dotfuse import compiler
from dotfuse.ir.constants import name_of, owner_of
from dotfuse.ir.graph import Graph
from dotfuse.ir.once import made_once
from dotfuse.ir.outline import Outline
from dotfuse.ir.sizes import Symbols
from dotfuse.passes.patterns import PRODUCTS, VIEWS
from dotfuse.passes.rewrite import SMALL
from dotfuse.program.options import Options
from dotfuse.reuse.formulas import Guesser, generalised, strides_in
from dotfuse.reuse.templates import Match, Templates
from dotfuse.runtime.caches import Cache
from dotfuse.runtime.routine import Call, Routine, checked_call
from dotfuse.runtime.template import Template

PLAIN_PLANS = 2  # a function that meets no more sizes than this is not taken to have changing ones
_SAMPLES = 6
_FAMILIES = 1024  # a primitive has one for each weight of a model
_LOANS = 256
_OVERHEAD_NANOSECONDS = 40_000  # of a call that goes through Python
# A loop's work cannot be foreseen, and a callback is made for its sizes.
_NEVER_GENERAL = frozenset({"callback", "conditional", "while"})

Kept = dict[int, Hashable]  # the constants that a template has built in, by number, with their names


class _Sample(NamedTuple):
    numbers: tuple[int, ...]
    names: tuple[Hashable, ...]  # of the constants


@dataclass(eq=False)
class _Loan:
    """A template at one set of sizes."""

    match: Match[Kept]
    calls_left: int

    @made_once
    def call(self) -> Call:
        return checked_call(self.match.template.typed(self.match.instance))


class _Family:
    """Graphs of one structure, with the same weights."""

    def __init__(self, watchers: list[weakref.ref]) -> None:
        self.watchers = watchers
        self.samples: list[_Sample] = []
        self.templates: Templates[Kept] = Templates()

    @made_once
    def loans(self) -> Cache[_Sample, _Loan]:
        return Cache(_LOANS)

    def lend(self, sample: _Sample) -> _Loan | None:
        def fits(kept: Kept) -> bool:
            return all(sample.names[number] == name for number, name in kept.items())

        if not self.templates.kept:
            return None
        if (loan := self.loans.get(sample)) is None and (match := self.templates.find(sample.numbers, fits)):
            loan = _Loan(match, match.calls_to_repay(_OVERHEAD_NANOSECONDS))
            self.loans.add(sample, loan, [(loan, len(match.instance.encoded.words))])
        return loan


class Planner:
    """It belongs to one function."""

    def __init__(self) -> None:
        self._families: Cache[Hashable, _Family] = Cache(_FAMILIES)

    def compile(self, graph: Graph, options: Options) -> compiler.Compiled:
        outline, machine = Outline(graph), compiler.this_machine()
        if outline.ops & _NEVER_GENERAL:
            return compiler.compile_graph(graph, options)
        given = [strides is None for strides in options.argument_strides + options.result_strides]
        settings = options.allow_excess_precision, options.destinations, len(options.argument_strides), *given
        weights = list(_weights(graph))
        key = outline.structure, settings, machine, *map(name_of, weights)
        family = self._families.get(key) or self._new_family(key, weights)
        sample = _Sample((*outline.sizes, *strides_in(options)), tuple(map(name_of, outline.constants)))
        if (loan := family.lend(sample)) is None:
            others = [other for other in family.samples if other.numbers != sample.numbers]
            family.samples = [sample, *others[: _SAMPLES - 1]]
            if len(others) >= PLAIN_PLANS:
                family.templates.add(sample.numbers, partial(_template, graph, outline, options, sample, others))
                self._families.add(key, family, family.templates.holdings())
                loan = family.lend(sample)
        if loan is None or loan.calls_left <= 0:
            return compiler.compile_graph(graph, options)
        passed = [constant for number, constant in enumerate(outline.constants) if number not in loan.match.plan]
        return compiler.Compiled(graph, options, machine, Borrowed(loan, passed, graph, options))

    def _new_family(self, key: Hashable, weights: Sequence[np.ndarray]) -> _Family:
        forget = partial(_forget, weakref.ref(self._families), key)
        return self._families.add(key, _Family([weakref.ref(owner_of(weight), forget) for weight in weights]))

    def clear(self) -> None:
        self._families.clear()


def _forget(families: weakref.ref, key: Hashable, _: weakref.ref) -> None:
    if (cache := families()) is not None:
        cache.drop(key)


def _weights(graph: Graph) -> Iterator[np.ndarray]:
    """The constants that would be packed. Any other may be passed to a template, as a mask that has its size is."""
    for node in graph.nodes:
        for factor in node.operands if node.op in PRODUCTS else ():
            while factor.op in VIEWS or factor.op == "convert":
                factor = factor.operands[0]
            if factor.op == "constant" and factor.size > SMALL:
                yield factor.attrs["value"]


def _template(
    graph: Graph, outline: Outline, options: Options, sample: _Sample, others: Sequence[_Sample], symbols: Symbols
) -> tuple[Template, Kept]:
    kept = {n: name for n, name in enumerate(sample.names) if all(other.names[n] == name for other in others)}
    guesser = Guesser(symbols, [other.numbers for other in others])
    general = generalised(graph, outline, options, range(len(sample.names)) - kept.keys(), guesser)
    return compiler.compile_template(general.graph, general.options, symbols), kept


class Borrowed(Routine):
    """It runs on a template, until it has been called often enough to repay a plan of its own."""

    def __init__(self, loan: _Loan, passed: list[np.ndarray], graph: Graph, options: Options) -> None:
        self._loan, self._source, self.label = loan, (graph, options), None
        self._passed = [np.require(constant, requirements="C") for constant in passed]

    @made_once
    def _own(self) -> Routine:
        return compiler.compile_graph(*self._source).routine

    @property
    def is_final(self) -> bool:  # type: ignore[override]
        return "_own" in vars(self)

    def call(self, *arguments: Any) -> tuple[np.ndarray, ...]:
        if self._loan.calls_left <= 0 or self.is_final:
            return self._own.call(*arguments)
        self._loan.calls_left -= 1
        return self._loan.call(*arguments, *self._passed)

    def __getattr__(self, name: str) -> Any:
        """Whoever looks inside gets a plan of its own."""
        if name not in ("program", "target", "encoded"):
            raise AttributeError(name)
        return getattr(self._own, name)

    @property
    def holdings(self) -> list[tuple[Any, int]]:
        return self._own.holdings if self.is_final else self._loan.match.template.holdings
