"""Caches of compiled programs, which all share one budget in bytes.

A hit is a plain dict lookup and records nothing, so it is the oldest entries that go. Memory that several entries hold
counts once. Two kinds do not count, since dropping them would only have the next call build them again:

- What each cache's newest entry holds.
- Weights: arrays that something else keeps alive. One is known by `note_weight`, or by outliving its entries.

There is no lock. Each step is one operation on a dict, and a race can only drop an entry early or trim a little late.
"""

import itertools
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dotfuse.ir.constants import owner_of
from dotfuse.ir.graph import Graph
from dotfuse.passes.rewrite import all_nodes
from dotfuse.targets.host import host_memory

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

# Objects that allow weak references, each with the bytes that it takes.
Holdings = Iterable[tuple[Any, int]]

MOST_BYTES = min(256 << 20, host_memory() // 32)
_KEPT_AFTER_TRIM = 0.75  # a trim visits every entry, so it makes room for many
_COPIES_OF_A_WEIGHT = 3  # the room that it earns: a snapshot, and panels of a type that is twice as wide
_BYTES_PER_NODE = 600  # of Python objects, measured roughly
_BYTES_PER_ENTRY = 1024


class _Claim(NamedTuple):
    age: int
    held: dict[int, tuple[weakref.ref, int]]  # by id

    def alive(self) -> dict[int, int]:
        return {identity: size for identity, (reference, size) in self.held.items() if reference() is not None}


class Cache(dict[Key, Value]):
    """A dict of at most `capacity` entries, to be changed only by `add`, `drop` and `clear`.

    `on_evict(key, value)` is called for each entry that goes to make room, on whichever thread needs the room.
    """

    def __init__(self, capacity: int, on_evict: Callable[[Key, Value], object] | None = None) -> None:
        self.capacity, self._on_evict = capacity, on_evict
        self._claims: dict[Key, _Claim] = {}
        _caches[id(self)] = self

    def add(self, key: Key, value: Value, holdings: Holdings = ()) -> Value:
        """Make this the newest entry. `holdings` is the memory that it keeps alive."""
        claim = _Claim(next(_ages), {id(thing): (weakref.ref(thing), size) for thing, size in holdings})
        self._claims.pop(key, None)
        self[key] = value
        self._claims[key] = claim
        if len(self._claims) > self.capacity:
            for oldest in list(self._claims)[: -self.capacity]:
                self._evict(oldest)
        _budget.spend(_BYTES_PER_ENTRY + sum(size for _, size in claim.held.values()))
        return value

    def drop(self, key: Key) -> Value | None:
        self._claims.pop(key, None)
        return self.pop(key, None)

    def clear(self) -> None:
        self._claims.clear()
        super().clear()

    def _evict(self, key: Key) -> None:
        if (value := self.drop(key)) is not None and self._on_evict:
            self._on_evict(key, value)


class _Budget:
    def __init__(self) -> None:
        self.spent = 0  # at least what counts, since each entry adds all that it holds
        self.weights: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def spend(self, size: int) -> None:
        self.spent += size
        if self.spent > MOST_BYTES:
            self.trim()

    def trim(self) -> None:
        """Keep the newest entries that fit."""
        caches = [cache for reference in _caches.valuerefs() if (cache := reference()) is not None]
        entries = [(claim, cache, key) for cache in caches for key, claim in cache._claims.copy().items()]
        entries.sort(key=lambda entry: -entry[0].age)
        newest = {id(cache): claim for claim, cache, _ in reversed(entries)}
        held = [claim.alive() for claim, _, _ in entries]
        weights = {identity: size for sizes in held for identity, size in sizes.items() if identity in self.weights}
        paid_for = set(weights).union(*(claim.alive() for claim in newest.values()))
        spent, unwanted = -_COPIES_OF_A_WEIGHT * sum(weights.values()), []
        for (claim, cache, key), sizes in zip(entries, held, strict=True):
            own = _BYTES_PER_ENTRY + sum(size for identity, size in sizes.items() if identity not in paid_for)
            if claim is newest[id(cache)]:
                continue
            if spent + own <= _KEPT_AFTER_TRIM * MOST_BYTES:
                spent += own
                paid_for.update(sizes)
            else:
                unwanted.append((claim, cache, key))
        self.spent = max(spent, 0)  # the room that weights earn may go with them before the next trim
        for claim, cache, key in unwanted:
            cache._evict(key)
            for identity, (reference, _) in claim.held.items():
                if identity not in paid_for and (survivor := reference()) is not None:
                    self.weights[identity] = survivor


_caches: weakref.WeakValueDictionary[int, Cache] = weakref.WeakValueDictionary()
_ages = itertools.count()
_budget = _Budget()


def note_weight(array: np.ndarray) -> None:
    """Say that the user keeps this memory alive."""
    _budget.weights[id(owner_of(array))] = owner_of(array)


def array_holdings(arrays: Iterable[np.ndarray]) -> Iterator[tuple[Any, int]]:
    return ((owner, owner.nbytes) for owner in map(owner_of, arrays))


def graph_holdings(graph: Graph) -> list[tuple[Any, int]]:
    return [(graph, _BYTES_PER_NODE * len(all_nodes(graph))), *array_holdings(constants_of(graph))]


def constants_of(graph: Graph) -> list[np.ndarray]:
    return [node.attrs["value"] for node in all_nodes(graph) if node.op == "constant"]
