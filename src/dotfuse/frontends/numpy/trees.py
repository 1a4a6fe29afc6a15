"""Tuples, lists and dicts of values, taken apart and put together again."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dotfuse.errors import LimitError
from dotfuse.frontends.numpy.trace import exact

MAX_DEPTH = 100
MAPPINGS = (dict, OrderedDict)
# None for a leaf. Otherwise the container's type, its keys if it has any, and the structure of each item.
Structure = tuple[type, Any, tuple[Any, ...]] | None


class Static(NamedTuple):
    """An argument that is one leaf, whatever it holds."""

    value: Any


def is_container(kind: type) -> bool:
    if kind is tuple or kind is list or kind in MAPPINGS:
        return True
    return issubclass(kind, tuple) and hasattr(kind, "_make") and kind is not Static


def items_of(container: Any) -> Any:
    return container.values() if type(container) in MAPPINGS else container


def assemble(kind: Any, keys: Any, items: list[Any]) -> Any:
    if kind in MAPPINGS:
        return kind(zip(keys, items, strict=True))
    return kind(items) if kind is tuple or kind is list else kind._make(items)


def value_key(value: Any) -> Any:
    """A key that tells 1, 1.0 and True apart, and the two zeros."""
    if isinstance(value, tuple | frozenset):
        return type(value), tuple(map(value_key, value))
    return type(value), exact(value) if isinstance(value, float | complex | np.inexact) else value


def flatten(thing: Any, leaves: list[Any], depth: int = 0) -> Structure:
    kind = type(thing)
    if kind is np.ndarray or not is_container(kind):
        leaves.append(thing)
        return None
    if depth > MAX_DEPTH:
        raise LimitError(f"tuples, lists and dicts are nested more than {MAX_DEPTH} deep, or hold themselves")
    keys = None
    if kind in MAPPINGS:
        keys, thing = tuple(thing), thing.values()
        keys = keys, all(type(key) is str for key in keys) or value_key(keys)
    return kind, keys, tuple([flatten(item, leaves, depth + 1) for item in thing])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, items = structure
    return assemble(kind, keys and keys[0], [unflatten(item, leaves) for item in items])


def fixed_parts(structure: Structure) -> Iterator[Any]:
    """What a function can reach through a structure, apart from its leaves."""
    if structure is not None:
        kind, keys, items = structure
        yield keys[0] if keys else kind
        for item in items:
            yield from fixed_parts(item)


class Substitute(NamedTuple):
    """A list or a dict that the function was given in place of the caller's own."""

    original: Any
    given: Any
    contents: list[Any]  # as it was given

    @property
    def has_changed(self) -> bool:
        now = contents_of(self.given)
        return len(now) != len(self.contents) or any(a is not b for a, b in zip(now, self.contents, strict=True))


def contents_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) in MAPPINGS else list(container)


def substitute(thing: Any, leaves: Iterator[Any], made: list[Substitute], chosen: dict[int, Any]) -> Any:
    """`thing` with other leaves. A container whose leaves stay the same is not copied.

    `chosen` has what to give for a list or a dict, by its identity, so that one with two names stays one object.
    """
    kind = type(thing)
    if kind is np.ndarray or not is_container(kind):
        return next(leaves)
    items = [substitute(item, leaves, made, chosen) for item in items_of(thing)]
    same = all(new is old for new, old in zip(items, items_of(thing), strict=True))
    given = thing if same else assemble(kind, thing, items)
    if not isinstance(thing, tuple):
        given = chosen.setdefault(id(thing), given)
        made.append(Substitute(thing, given, contents_of(given)))
    return given
