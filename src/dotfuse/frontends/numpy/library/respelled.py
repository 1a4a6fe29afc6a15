"""Built-in functions that operate on items or call back, in Python, so that the tracer can follow their steps."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from dotfuse.frontends.numpy.kinds import natively

_NOTHING: Any = object()


def _sum(items: Iterable[Any], /, start: Any = 0) -> Any:
    numbers = []  # the built-in adds these, since it carries their rounding errors along
    for item in items:
        if type(item) is float or type(item) is int:
            numbers.append(item)
        else:
            start, numbers = (sum(numbers, start) if numbers else start) + item, []
    return sum(numbers, start) if numbers else start


def _reduce(function: Callable[[Any, Any], Any], items: Iterable[Any], /, initial: Any = _NOTHING) -> Any:
    items = iter(items)
    total = next(items, _NOTHING) if initial is _NOTHING else initial
    if total is _NOTHING:
        raise TypeError("reduce() of empty iterable with no initial value")
    for item in items:
        total = function(total, item)
    return total


def product(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    return _reduce(lambda a, b: a * b, items, start)


def mapped(function: Callable[..., Any], /, *iterables: Iterable[Any], strict: bool = False) -> Iterator[Any]:
    return (function(*items) for items in zip(*iterables, strict=strict))


def _any(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def _all(items: Iterable[Any], /) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def drained(function: Callable[..., Any], items: Iterable[Any], /, *more: Any, **options: Any) -> Any:
    return function([item for item in items], *more, **options)  # noqa: C416


def from_pairs(kind: type, pairs: Iterable[Any], /, **more: Any) -> Any:
    return kind({key: value for key, value in pairs}, **more)  # noqa: C416


def iterator(special: Callable[[Any], Any], iterable: Any) -> Any:
    items = special(iterable)
    return natively(iter, items) if items is iterable else iter(items)


def constructed(kind: type, /, *arguments: Any, **options: Any) -> Any:
    made: Any = object.__new__(kind)
    kind.__init__(made, *arguments, **options)  # type: ignore[misc]
    return made


def overloaded(special: Callable[..., Any], function: Callable[..., Any], *operands: Any) -> Any:
    """An operator, through the special method of its first operand."""
    result = special(*operands)
    return natively(function, *operands) if result is NotImplemented else result


RESPELLED = {sum: _sum, functools.reduce: _reduce, any: _any, all: _all}
