"""Tells which constants of different graphs are the same, so that what is made from a weight is made once.

A constant never changes, so a name stands for its value. No name is ever used again for another.
"""

import ctypes
import hashlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

# By the id of a constant: itself, and the function and the arguments that made it.
Recipes = dict[int, tuple[np.ndarray, Callable[..., np.ndarray], tuple[Any, ...]]]

_NAMED_BY_CONTENT = 4096  # bytes
_SAMPLES = 64  # enough to tell most weights of one shape apart

_names: dict[int, tuple[Hashable, weakref.ref]] = {}  # by the id of the array that owns the memory
_digests: dict[int, dict[Hashable, bytes]] = {}  # likewise
_recipes: ContextVar[Recipes] = ContextVar("recipes")
_serials = itertools.count()
_derived: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()
_interned: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


def owner_of(array: np.ndarray) -> np.ndarray:
    """The array whose memory this is a view of."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _named(owner: np.ndarray, name: Hashable) -> Hashable:
    """The name that it has, or else this one."""
    identity, forget = id(owner), _names.pop
    return _names.setdefault(identity, (name, weakref.ref(owner, lambda _: forget(identity, None))))[0]


def name_of(array: np.ndarray) -> Hashable:
    """Equal only for constants with the same layout and values. It does not keep the array alive."""
    layout = array.dtype.name, array.shape, array.strides
    if array.nbytes <= _NAMED_BY_CONTENT:
        return *layout, array.tobytes()
    owner = owner_of(array)
    return *layout, _named(owner, next(_serials)), array.ctypes.data - owner.ctypes.data


def digest_of(array: np.ndarray) -> Hashable:
    """As `name_of`, but the same in every process. It reads a large array once."""
    if array.nbytes <= _NAMED_BY_CONTENT:
        return array.dtype.name, array.shape, array.strides, hashlib.sha256(array.tobytes()).digest()
    owner = owner_of(array)
    if id(owner) not in _digests:
        weakref.finalize(owner, _digests.pop, id(owner), None).atexit = False
    known = _digests.setdefault(id(owner), {})
    if (name := name_of(array)) not in known:
        low, high = byte_bounds(array)
        known[name] = hashlib.sha256((ctypes.c_char * (high - low)).from_address(low)).digest()
    return array.dtype.name, array.shape, array.strides, known[name]


@contextmanager
def noting_recipes() -> Iterator[Recipes]:
    token = _recipes.set({})
    try:
        yield _recipes.get()
    finally:
        _recipes.reset(token)


def made(function: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
    """Make a constant from others, in such a way that a stored plan can make it again."""
    array = function(*arguments)
    if (recipes := _recipes.get(None)) is not None:
        recipes.setdefault(id(array), (array, function, arguments))
    return array


def derived(recipe: Hashable, sources: Sequence[np.ndarray], make: Callable[[], np.ndarray]) -> np.ndarray:
    """What `make` gives, which must follow from `sources` and the repr of `recipe`.

    It is made again only if nothing holds it, and then it gets the name that it had.
    """
    name = hashlib.sha256(repr((recipe, *map(name_of, sources))).encode()).digest()
    if (array := _derived.get(name)) is None:
        array = _derived[name] = make()
        _named(owner_of(array), name)
    return array


def interned(array: np.ndarray, keep: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`keep(array)`, which must never change, or what that gave for an equal array if something still holds it."""
    key = keep, array.dtype, array.shape, array.strides, array.flat[:: array.size // _SAMPLES | 1].tobytes()
    if (kept := _interned.get(key)) is None or not _same_bits(kept, array):
        kept = _interned[key] = keep(array)
    return kept


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    if a.ctypes.data == b.ctypes.data and a.strides == b.strides:
        return True
    word = f"u{min(a.itemsize, 8)}"
    return np.array_equal(a[..., None].view(word), b[..., None].view(word))
