"""Registering a rule, and the settings that rules are written for. NumPy takes, or refuses, any other."""

import inspect
import operator
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dotfuse.frontends.constant import Constant
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import FUNCTIONS, Proxy, Traced, replace_proxies
from dotfuse.frontends.numpy.scalars import plain_number
from dotfuse.frontends.numpy.trace import current
from dotfuse.ir.types import ALL, DType

Function = TypeVar("Function", bound=Callable[..., Any])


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
def _positional_names(function: Any, rule: Any, count: int, keywords: tuple[str, ...]) -> tuple[str, ...]:
    """The parameters that the first arguments go to. Raises TypeError if this NumPy would not take such a call."""
    try:
        signature = inspect.signature(function if callable(function) else rule)
    except ValueError:  # older NumPy gives none for its C functions
        signature = inspect.signature(rule)
    signature.bind(*range(count), **dict.fromkeys(keywords))
    return tuple(name for name, x in signature.parameters.items() if x.kind < x.VAR_POSITIONAL)


def implements(*functions: Any, numbers: bool = False) -> Callable[[Function], Function]:
    """Trace these NumPy functions with the one decorated. Number arguments stay run-time values only with `numbers`."""

    def apply(function: Any, rule: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        if not numbers and current().has_numbers:
            arguments, options = replace_proxies((arguments, options), plain_number)
        names = _positional_names(function, rule, len(arguments), tuple(options))
        check_settings((*zip(names, arguments, strict=False), *options.items()))
        return rule(*arguments, **options)

    def register(rule: Function) -> Function:
        FUNCTIONS.update({function: partial(apply, function, rule) for function in functions})
        return rule

    return register


def checked_dtype(dtype: Any) -> DType:
    found = np.dtype(dtype)
    if found not in ALL or isinstance(dtype, Proxy):
        raise blame.unsupported(f"the element type {found}")
    return found


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if source != target and not np.can_cast(source, target, casting):
        raise blame.dtype_error(f"cannot cast {source} to {target} under the rule {casting!r}")


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    if type(axis) is list:
        raise blame.unsupported("a list of axes")
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def axis_of(axis: Any, rank: int) -> int:
    """None is the one axis of an array that has been flattened."""
    return normalize_axis_index(0 if axis is None else axis, rank)


def frozen(value: Any) -> Any:
    """A setting, such as a shape or a list of axes, as something hashable."""
    if isinstance(value, np.ndarray | Constant):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(frozen, value))
    return operator.index(value) if isinstance(value, np.integer | Traced) else plain_number(value)
