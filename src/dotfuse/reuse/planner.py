"""Compiles graphs that come with plain sizes, and notices when only their sizes change."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from dotfuse import compiler
from dotfuse.ir.constants import name_of
from dotfuse.ir.graph import Graph
from dotfuse.ir.once import made_once
from dotfuse.ir.outline import Outline
from dotfuse.ir.sizes import Symbols
from dotfuse.program.options import Options
from dotfuse.reuse.formulas import Guesser, generalised, strides_in
from dotfuse.reuse.templates import Match, Templates
from dotfuse.runtime.caches import Cache
from dotfuse.runtime.routine import Call, Routine, checked_call
from dotfuse.runtime.template import Template

PLAIN_PLANS = 2  # a function that meets no more sizes than this is not taken to have changing ones
_SAMPLES = 6
_STRUCTURES = 64
_SIZES_KEPT = 256
_OVERHEAD_NANOSECONDS = 40_000  # of a call that goes through Python
# A loop's work cannot be foreseen, and a callback is made for its sizes.
_NEVER_GENERAL = frozenset({"callback", "conditional", "while"})

Kept = dict[int, Hashable]  # the constants that a template has built in, by number, with their names


class _Family:
    """Graphs of one structure."""

    def __init__(self) -> None:
        self.samples: list[tuple[tuple[int, ...], list[Hashable]]] = []  # numbers, and the names of the constants
        self.templates: Templates[Kept] = Templates()


class Planner:
    """It belongs to one function."""

    def __init__(self) -> None:
        self._families: Cache[Hashable, _Family] = Cache(_STRUCTURES)
        self._borrowed: Cache[Hashable, compiler.Compiled] = Cache(_SIZES_KEPT)

    def compile(self, graph: Graph, options: Options) -> compiler.Compiled:
        outline, machine = Outline(graph), compiler.this_machine()
        if outline.ops & _NEVER_GENERAL:
            return compiler.compile_graph(graph, options)
        given = [strides is None for strides in options.argument_strides + options.result_strides]
        settings = options.allow_excess_precision, options.destinations, len(options.argument_strides), *given
        key = outline.structure, settings, machine
        family = self._families.get(key) or self._families.add(key, _Family())
        numbers, names = (*outline.sizes, *strides_in(options)), list(map(name_of, outline.constants))
        if compiled := self._borrowed.get(exactly := (family, numbers, *names)):
            return compiled
        match = family.templates.find(numbers, lambda kept: all(names[n] == name for n, name in kept.items()))
        if match is None:
            others = [sample for sample in family.samples if sample[0] != numbers]
            if len(others) >= PLAIN_PLANS:
                match = family.templates.add(numbers, partial(_template, graph, outline, options, others, names))
                self._families.add(key, family, family.templates.holdings())
            family.samples = [(numbers, names), *others[: _SAMPLES - 1]]
        if match is None or not (calls := match.calls_to_repay(_OVERHEAD_NANOSECONDS)):
            return compiler.compile_graph(graph, options)
        passed = [constant for number, constant in enumerate(outline.constants) if number not in match.plan]
        compiled = compiler.Compiled(graph, options, machine, Borrowed(match, passed, calls, graph, options))
        return self._borrowed.add(exactly, compiled, compiled.holdings)

    def clear(self) -> None:
        self._families.clear()
        self._borrowed.clear()


def _template(
    graph: Graph,
    outline: Outline,
    options: Options,
    others: Sequence[tuple[tuple[int, ...], list[Hashable]]],
    names: list[Hashable],
    symbols: Symbols,
) -> tuple[Template, Kept]:
    kept = {number: name for number, name in enumerate(names) if all(old[number] == name for _, old in others)}
    guesser = Guesser(symbols, [numbers for numbers, _ in others])
    general = generalised(graph, outline, options, range(len(names)) - kept.keys(), guesser)
    return compiler.compile_template(general.graph, general.options, symbols), kept


class Borrowed(Routine):
    """It runs on a template, until it has been called often enough to repay a plan of its own."""

    def __init__(self, match: Match[Kept], passed: list[np.ndarray], calls: int, graph: Graph, options: Options):
        self._match, self._calls, self._source = match, calls, (graph, options)
        self._passed = [np.require(constant, requirements="C") for constant in passed]
        self.label = None

    @made_once
    def _own(self) -> Routine:
        return compiler.compile_graph(*self._source).routine

    @made_once
    def _shared(self) -> Call:
        return checked_call(self._match.template.typed(self._match.instance))

    @property
    def is_final(self) -> bool:  # type: ignore[override]
        return "_own" in vars(self)

    def call(self, *arguments: Any) -> tuple[np.ndarray, ...]:
        self._calls -= 1
        if self._calls < 0 or self.is_final:
            self.call = self._own.call  # type: ignore[method-assign]
            return self._own.call(*arguments)
        return self._shared(*arguments, *self._passed)

    def __getattr__(self, name: str) -> Any:
        """Whoever looks inside gets a plan of its own."""
        if name not in ("program", "target", "encoded"):
            raise AttributeError(name)
        return getattr(self._own, name)

    @property
    def holdings(self) -> list[tuple[Any, int]]:
        if self.is_final:
            return self._own.holdings
        return [*self._match.template.holdings, (self, len(self._match.instance.encoded.words))]
