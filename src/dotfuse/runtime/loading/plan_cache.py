"""Planned programs on disk, beside the kernels. Whatever goes wrong here costs only time.

An entry holds no weights. It says which of the graph's constants each one is, or how it is made from them.
"""

import io
import itertools
import logging
import pickle
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dotfuse.ir.constants import Recipes, digest_of, noting_recipes
from dotfuse.ir.graph import Graph
from dotfuse.ir.outline import Outline
from dotfuse.ir.sizes import Computed, Size, Symbols, holds
from dotfuse.passes.rewrite import all_nodes
from dotfuse.program.options import Options
from dotfuse.program.steps import Program
from dotfuse.runtime.caches import constants_of
from dotfuse.runtime.loading import disk_cache
from dotfuse.targets.host import Machine

log = logging.getLogger("dotfuse")

FEWEST_NODES = 48  # a smaller graph is planned in about the time that it takes to find its entry
_PLANS_PER_GRAPH = 4  # for different ranges of its sizes
_LITERAL_BYTES = 4096  # a table that a pass made from no constant may be stored, up to this size
_PLANNING_FOLDERS = ("arrays", "lower", "passes", "plan")


def planned(
    graph: Graph, options: Options, machine: Machine, symbols: Symbols | None, plan: Callable[[], Program]
) -> Program:
    """What `plan` gives, or gave in an earlier process."""
    nodes = all_nodes(graph)
    is_plain = options.force is None and options.observe is None and all(node.op != "callback" for node in nodes)
    if len(nodes) < FEWEST_NODES or not is_plain or (folder := disk_cache.usable_folder()) is None:
        return plan()
    outline, sources = Outline(graph), constants_of(graph)
    places = [(node.source, node.origin) for node in nodes]
    about = outline.structure, outline.sizes, list(map(digest_of, sources)), places, options, machine[1:]
    name = disk_cache.digest(repr((about, symbols is None, disk_cache.sources_digest(_PLANNING_FOLDERS))))
    for number in range(_PLANS_PER_GRAPH):
        key = disk_cache.key_for((name, number), machine.target)
        if (entry := disk_cache.read(folder, key)) is None:
            break
        if (program := _loaded(entry, sources, symbols)) is not None:
            return program
    earlier = {} if symbols is None else symbols.take_guards()
    with noting_recipes() as recipes:
        program = plan()
    guards = [] if symbols is None else list(symbols.guards)
    if symbols is not None:
        symbols.guards = earlier | symbols.guards
    try:
        pickler = _Pickler(file := io.BytesIO(), sources, recipes)
        pickler.dump(guards)
        pickler.dump(program)
        disk_cache.write(folder, key, file.getvalue())
    except (pickle.PicklingError, AttributeError, RecursionError) as reason:
        log.debug("a plan is not kept: %r", reason)
    return program


def _loaded(entry: bytes, sources: Sequence[np.ndarray], symbols: Symbols | None) -> Program | None:
    """None if it was planned for other sizes."""
    unpickler = _Unpickler(io.BytesIO(entry), sources, symbols)
    try:
        guards = unpickler.load()
    except (ArithmeticError, LookupError, ValueError):  # a formula that makes no sense for this call's numbers
        return None
    if not all(itertools.starmap(holds, guards)):
        return None
    if symbols is not None:
        symbols.guards |= dict.fromkeys(guards)
    return unpickler.load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, sources: Sequence[np.ndarray], recipes: Recipes) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.sources, self.recipes = {id(array): number for number, array in enumerate(sources)}, recipes

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is Symbols:
            return _Unpickler.given, ("symbols",)
        if kind is Size:
            return _reduced_size(thing)
        if not isinstance(thing, np.ndarray):
            return NotImplemented
        if id(thing) in self.sources:
            return _Unpickler.given, (self.sources[id(thing)],)
        if id(thing) in self.recipes:
            return self.recipes[id(thing)][1:]
        if thing.nbytes > _LITERAL_BYTES:
            raise pickle.PicklingError("it holds a large array that has no recipe")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, sources: Sequence[np.ndarray], symbols: Symbols | None) -> None:
        super().__init__(file)
        self.things: dict[Hashable, Any] = {"symbols": symbols, **dict(enumerate(sources))}

    def given(self, name: Hashable) -> Any:
        return self.things[name]

    def find_class(self, module: str, name: str) -> Any:
        return self.given if name == "_Unpickler.given" else super().find_class(module, name)


def _reduced_size(size: Size) -> Any:
    symbols, ((key, factor), *others) = size.symbols, size.terms.items()
    if not others and factor == len(key) == 1:
        return _atom, (symbols, *symbols.atoms[key[0]][:2])
    return _polynomial, ([(k, [symbols.size({(n,): 1}) for n in key]) for key, k in size.terms.items()],)


def _atom(symbols: Symbols, source: Computed | None, place: int) -> int:
    return symbols.given(place) if source is None else symbols.computed(source)[place]


def _polynomial(terms: list[tuple[Any, list[Size]]]) -> int:
    numbered = {tuple(sorted(next(iter(atom.terms))[0] for atom in atoms)): factor for factor, atoms in terms}
    return next(atom for _, atoms in terms for atom in atoms).symbols.size(numbered)
