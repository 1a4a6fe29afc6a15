"""Putting real arrays in the place of traced ones, in whatever is about to leave the tracer's sight."""

import operator
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

from dotfuse.frontends.numpy import kinds, trees
from dotfuse.frontends.numpy.array import Proxy, Traced
from dotfuse.frontends.numpy.trace import active

_LONG, _REMEMBERED = 32, 16  # items, and containers


class Handed:
    def __init__(self) -> None:
        self.variables: set[str] = set()  # of closures
        self.containers: dict[int, Any] = {}  # the latest long ones, which can never hold a traced array again


def realised(thing: Any, compute: Callable[[], None] | None = None, seen: Any = None, depth: int = 0) -> Any:
    """`compute` is called if an array has no values yet. Lists, dicts and closures are changed in place.

    No other object can hold a traced array, because a store into one is given real arrays.
    """
    kind = type(thing)
    if kind in kinds.ATOMS or depth > trees.MAX_DEPTH:
        return thing
    if issubclass(kind, Proxy):
        if compute is not None and kind is Traced and thing.is_unknown():
            compute()
        return thing if kind is Traced and thing.is_unknown() else thing.plain()
    if kind is MethodType and type(thing.__func__) is kinds.Method:
        return getattr(realised(thing.__self__, compute), thing.__func__.__name__)
    if kind is not FunctionType and kind is not slice and not trees.is_container(kind):
        return thing
    seen = {} if seen is None else seen
    if id(thing) in seen:
        return seen[id(thing)][1]
    if (handed := active.handed) is not None and kind in kinds.MUTABLE and len(thing) > _LONG:
        if id(thing) in handed.containers:
            return thing
        handed.containers = {id(thing): thing, **dict(list(handed.containers.items())[:_REMEMBERED])}
    seen[id(thing)] = thing, thing

    def inner(part: Any) -> Any:
        return realised(part, compute, seen, depth + 1)

    if kind is FunctionType:
        if handed is not None:
            handed.variables.update(thing.__code__.co_freevars)
        for cell in thing.__closure__ or ():
            with suppress(ValueError):  # it has no value yet
                cell.cell_contents = inner(cell.cell_contents)
        if (defaults := inner(thing.__defaults__)) is not thing.__defaults__:
            thing.__defaults__ = defaults
        inner(thing.__kwdefaults__)
    elif kind is slice:
        return slice(inner(thing.start), inner(thing.stop), inner(thing.step))
    elif isinstance(thing, tuple):
        if not all(map(operator.is_, items := [inner(item) for item in thing], thing)):
            seen[id(thing)] = thing, trees.assemble(kind, None, items)
    elif kind is not list or not kinds.ATOMS.issuperset(map(type, thing)):
        for key, item in list(enumerate(thing) if kind is list else thing.items()):
            if (value := inner(item)) is not item:
                thing[key] = value
    return seen[id(thing)][1]
