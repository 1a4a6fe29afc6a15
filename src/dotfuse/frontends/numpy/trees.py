"""Tuples, lists and dicts of values, taken apart and put together again."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dotfuse.errors import LimitError

MAX_DEPTH = 100
MAPPINGS = (dict, OrderedDict)
# None for a leaf. Otherwise the container's type, its keys if it has any, and the structure of each item.
Structure = tuple[type, Any, tuple[Any, ...]] | None


class Static(NamedTuple):
    """An argument that is one leaf, whatever it holds."""

    value: Any


class Instance(NamedTuple):
    """It stands for a new object among a call's results, and is put together as one."""

    kind: type
    attributes: dict[str, Any]


def is_container(kind: type) -> bool:
    if kind is tuple or kind is list or kind in MAPPINGS:
        return True
    return issubclass(kind, tuple) and hasattr(kind, "_make") and kind is not Static


def assemble(kind: Any, keys: Any, items: list[Any]) -> Any:
    if kind is Instance:
        vars(made := object.__new__(items[0])).update(items[1])
        return made
    if kind in MAPPINGS:
        return kind(zip(keys, items, strict=True))
    return kind(items) if kind is tuple or kind is list else tuple.__new__(kind, items)


def exact(value: Any) -> Hashable:
    """A key for a number that tells the zeros apart, and finds NaN again."""
    return value if value and value == value and not isinstance(value, complex | np.complexfloating) else repr(value)


def value_key(value: Any) -> Any:
    """A key that tells 1, 1.0 and True apart, and the two zeros."""
    if isinstance(value, tuple | list | frozenset):
        return type(value), tuple(map(value_key, value))
    return type(value), exact(value) if isinstance(value, float | complex | np.inexact) else value


def flatten(thing: Any, leaves: list[Any], most: int, depth: int = 0) -> Structure:
    kind = type(thing)
    if kind is np.ndarray or not is_container(kind) or (kind.__dictoffset__ and vars(thing)):
        leaves.append(thing)
        return None
    if depth > MAX_DEPTH or len(leaves) + len(thing) > most:
        raise LimitError(f"tuples, lists and dicts hold more than {most} items, or are more than {MAX_DEPTH} deep")
    keys = None
    if kind in MAPPINGS:
        keys, thing = tuple(thing), thing.values()
        keys = keys, all(type(key) is str for key in keys) or value_key(keys)
    return kind, keys, tuple([flatten(item, leaves, most, depth + 1) for item in thing])


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, items = structure
    return assemble(kind, keys and keys[0], [unflatten(item, leaves) for item in items])


def containers_in(things: Iterable[Any], leaves: Sequence[Any]) -> Iterator[Any]:
    """At any depth, but not inside `leaves`."""
    for thing in things:
        if is_container(type(thing)) and not any(thing is leaf for leaf in leaves):
            yield thing
            yield from containers_in(thing.values() if type(thing) in MAPPINGS else thing, leaves)


def keys_in(structure: Structure) -> Iterator[Any]:
    if structure is not None:
        yield structure[1] and structure[1][0]
        for item in structure[2]:
            yield from keys_in(item)
