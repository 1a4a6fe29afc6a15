"""What a recorded function has read from outside itself. While all of that holds, it would do the same again."""

import operator
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

from dotfuse.frontends.numpy import kinds
from dotfuse.runtime.dispatch import ABSENT, Attribute, Item

Watch = Item | Attribute
MAX_WATCHED = 4096  # objects; checking more would cost a call as much as tracing it


class _Facts(list[Callable[[], bool]]):
    """Those that native code cannot check by itself. It reads `hold` as it would any attribute."""

    @property
    def hold(self) -> bool:
        return all(map(operator.call, self))


def _has_contents(container: Any, contents: list[Any]) -> bool:
    now = [*container, *container.values()] if isinstance(container, dict) else container
    return len(now) == len(contents) and all(map(operator.is_, now, contents))


class Watches:
    def __init__(self) -> None:
        self.outside: dict[int, Any] = {}  # all that existed before the call and is within its reach, by identity
        self.variables: set[str] = set()  # of closures
        self.size = 0
        self._watches: dict[tuple[int, str], Watch] = {}
        self._facts = _Facts()

    def all(self) -> list[Watch]:
        return [*self._watches.values(), *[Attribute(self._facts, "hold", True)] * bool(self._facts)]

    def enter(self, thing: Any) -> None:
        """Note an object that comes from outside, and what it holds."""
        waiting = [thing]
        while waiting and self.size <= MAX_WATCHED:
            thing = waiting.pop()
            kind = type(thing)
            if kinds.is_value(thing) or id(thing) in self.outside:
                continue
            self.outside[id(thing)] = thing
            if (parts := kinds.parts_of(thing)) is not None:
                waiting += (contents := list(parts))
                self.size += len(contents)
                if kind in kinds.MUTABLE or kind in kinds.VIEWS:
                    self._facts.append(partial(_has_contents, thing, contents))
            elif kind in (MethodType, BuiltinFunctionType, classmethod, staticmethod, property):
                waiting += [getattr(thing, name, None) for name in ("__self__", "__func__", "fget")]
            elif issubclass(kind, partial):
                waiting += thing.func, thing.args, thing.keywords
            elif issubclass(kind, kinds.Inlined):
                waiting.append(thing.__wrapped__)

    def _item(self, holder: dict[str, Any], name: str) -> Any:
        self.enter(value := holder.get(name, ABSENT))
        self._watches[id(holder), name] = Item(holder, name, value)
        return value

    def _attribute(self, holder: Any, name: str, weakly: bool = False) -> Any:
        value = _attribute_of(holder, name)
        is_weak = weakly and type(holder).__weakrefoffset__
        self._watches[id(holder), name] = Attribute(weakref.proxy(holder) if is_weak else holder, name, value)
        return value

    def function(self, function: Any, globals_read: Iterable[str], is_argument: bool) -> None:
        for name in globals_read:
            if self._item(function.__globals__, name) is ABSENT:
                self._item(function.__builtins__, name)
        if id(function) in self.outside:
            self._attribute(function, "__code__", is_argument)
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self.enter(self._attribute(function, name, is_argument))
            self.variables.update(function.__code__.co_freevars)
            for cell in function.__closure__ or ():
                self.enter(self._attribute(cell, "cell_contents"))

    def attribute(self, owner: Any, name: str, stored: Any) -> None:
        """`stored` is what its class has under that name."""
        kind = type(owner)
        if kind is ModuleType:
            self._item(vars(owner), name)
            return
        self.enter(stored)
        if kind is super or type(stored) is classmethod:  # no attribute gives the same object twice
            classes = kinds.classes_of(owner)
            self._facts.append(lambda: kinds.class_attribute(classes, name, ABSENT) is stored)
        else:
            self.enter(self._attribute(owner if issubclass(kind, type) else kind, name))
        if id(owner) in self.outside and not issubclass(kind, type):
            self._attribute(owner, "__class__", weakly=True)
            if type(stored) in kinds.FIELDS:
                self.enter(self._attribute(owner, name, weakly=True))
            elif hasattr(owner, "__dict__"):
                self._item(self._attribute(owner, "__dict__", weakly=True), name)


def _attribute_of(holder: Any, name: str) -> Any:
    try:
        return getattr(holder, name)
    except (AttributeError, ValueError, ReferenceError):  # a closure's variable may have no value
        return ABSENT


def still_hold(watches: Iterable[Watch]) -> bool:
    return all(
        (watch[0].get(watch[1], ABSENT) if type(watch) is Item else _attribute_of(*watch[:2])) is watch[2]
        for watch in watches
    )
