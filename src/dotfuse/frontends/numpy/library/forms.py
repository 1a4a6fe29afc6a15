"""The settings that rules are written for. NumPy takes, or refuses, any other."""

import inspect
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from dotfuse.frontends.numpy import blame


def _is_integer(x: Any) -> bool:
    return x.__class__ is int or issubclass(x.__class__, np.integer)


def _are_integers(x: Any) -> bool:
    if type(x) in (tuple, list, range):
        return all(map(_are_integers, x))
    return x.__class__ is int or getattr(x, "dtype", np.dtype(float)).kind in "iu"


def _is_flag(x: Any) -> bool:
    return x.__class__ in (bool, np.bool_, int)


def _is_mask(x: Any) -> bool:
    return x is True or x is False or getattr(x, "dtype", None) == np.bool_ or type(x) is list


def _one_of(*choices: str | None) -> Callable[[Any], bool]:
    return lambda x: (x is None or type(x) is str) and x in choices


_TESTS: dict[str, Callable[[Any], bool]] = {
    "axis axes shape": lambda x: x is None or _are_integers(x),
    "kth reps repeats shift new_shape": _are_integers,
    "axisa axisb axisc k offset decimals num ndmin minlength": _is_integer,
    "keepdims subok invert endpoint bias assume_unique": _is_flag,
    "stable descending": lambda x: x is None or _is_flag(x),
    "where": _is_mask,
    "order": _one_of("K", "A", "C", "F", None),
    "casting": _one_of("no", "equiv", "safe", "same_kind", "unsafe"),
    "indexing": _one_of("xy", "ij"),
    "device": _one_of("cpu", None),
    "like": _one_of(None),
}
_BY_PARAMETER = {name: test for names, test in _TESTS.items() for name in names.split()}


def check_settings(settings: Iterable[tuple[str, Any]]) -> None:
    for name, value in settings:
        if name in _BY_PARAMETER and not _BY_PARAMETER[name](value) and value is not np._NoValue:
            raise blame.unsupported(f"this value of {name}=")


@lru_cache(maxsize=4096)
def positional_names(function: Any, rule: Any, count: int, keywords: tuple[str, ...]) -> tuple[str, ...]:
    """The parameters that the first arguments go to. Raises TypeError if this NumPy would not take such a call."""
    try:
        signature = inspect.signature(function if callable(function) else rule)
    except ValueError:  # older NumPy gives none for its C functions
        signature = inspect.signature(rule)
    signature.bind(*range(count), **dict.fromkeys(keywords))
    return tuple(name for name, x in signature.parameters.items() if x.kind < x.VAR_POSITIONAL)
