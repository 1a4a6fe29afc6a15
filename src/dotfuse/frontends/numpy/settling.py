"""Putting real arrays in the places where a function left traced ones."""

import operator
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from dotfuse.frontends.numpy import trees
from dotfuse.frontends.numpy.array import Proxy, Traced
from dotfuse.frontends.numpy.trace import Storage, Trace
from dotfuse.frontends.numpy.trees import Substitute

# A search runs at every call of a function that keeps state, so it must not cost the size of the user's heap.
MAX_VISITS = 20_000
SPARE_VISITS = 64  # after every array has been found once, for other references to them
LAST_ITEMS = 256  # of each list and dict, which is where a history grows


class Settler:
    """Used once every traced array has its value."""

    def __init__(self, trace: Trace, substitutes: Sequence[Substitute], leaves: Sequence[Any]) -> None:
        self.trace, self.leaves = trace, leaves
        self.originals = {id(made.given): made.original for made in substitutes}
        self.done: dict[int, tuple[Any, Any]] = {}
        self.others: list[Any] = []  # objects met, which may hold more
        self.missing: set[Storage] = set()
        self.searching = False  # a search may meet proxies of other calls
        self.changed = [made for made in substitutes if made.has_changed]

    def update_arguments(self) -> None:
        """Repeat on the caller's lists and dicts what the function did to their substitutes."""
        for original, given, _ in self.changed:
            self._settle_items(given, 0)
            if given is not original:
                original.clear()
                (original.extend if type(original) is list else original.update)(given)

    def settled(self, thing: Any, depth: int = 0) -> Any:
        """`thing` with real values for its proxies. Lists and dicts are changed in place."""
        if id(thing) in self.done:
            return self.done[id(thing)][1]
        if type(thing) is Traced:
            self.missing.discard(thing.storage)
        if (
            type(thing) is Traced
            and thing.window is None
            and thing.storage.trace is self.trace
            and thing.storage.argument is not None
        ):
            return self.leaves[thing.storage.argument]
        if isinstance(thing, Proxy):
            value = thing if self.searching and thing.is_unknown() else thing.plain()
            self.done[id(thing)] = thing, value
            return value
        if id(thing) in self.originals:
            return self.originals[id(thing)]
        if not (trees.is_container(type(thing)) or isinstance(thing, dict | deque)) or depth > trees.MAX_DEPTH:
            self.others.append(thing)
            return thing
        if isinstance(thing, tuple):
            items = [self.settled(item, depth + 1) for item in thing]
            return thing if all(map(operator.is_, items, thing)) else trees.assemble(type(thing), None, items)
        self.done[id(thing)] = thing, thing
        self._settle_items(thing, depth)
        return thing

    def _settle_items(self, container: Any, depth: int) -> None:
        keys = reversed(container) if isinstance(container, dict) else reversed(range(len(container)))
        for key in list(islice(keys, LAST_ITEMS if self.searching else None)):
            if (value := self.settled(item := container[key], depth + 1)) is not item:
                container[key] = value

    def search(self, roots: Iterable[Any]) -> None:
        """Settle what was stored in objects, closures and globals. What this misses goes on standing for its array."""
        self.others += roots
        self.searching = True
        self.missing = set(self.trace.live_storages())
        seen: dict[int, Any] = {}
        limit = MAX_VISITS
        for thing in self.others:  # it grows as the search goes on
            if not self.missing:
                limit = min(limit, len(seen) + SPARE_VISITS)
            if len(seen) > limit:
                break
            if id(thing) not in seen:
                seen[id(thing)] = thing
                self._open(thing)

    def _open(self, thing: Any) -> None:
        kind = type(thing)
        if kind is CellType:
            with suppress(ValueError):
                thing.cell_contents = self.settled(thing.cell_contents)
        elif kind is FunctionType:
            self.others += thing.__closure__ or ()
            for name in thing.__globals__.keys() & thing.__code__.co_names:
                if (value := self.settled(thing.__globals__[name])) is not thing.__globals__[name]:
                    thing.__globals__[name] = value
        elif kind is MethodType:
            self.others += thing.__self__, thing.__func__
        elif kind is partial:
            self.others.append(thing.func)
            self.settled((thing.args, thing.keywords))
        elif not isinstance(thing, type | ModuleType):
            self.settled(getattr(thing, "__dict__", None))
            for name in (name for base in kind.__mro__ for name in vars(base).get("__slots__", ())):
                if isinstance(item := getattr(thing, name, None), Proxy):
                    object.__setattr__(thing, name, self.settled(item))
