"""Python numbers passed as arguments. They are run-time values until Python needs to look at one."""

from typing import Any

import numpy as np

from dotfuse.frontends.numpy.array import Dispatching, Proxy, Traced
from dotfuse.frontends.numpy.trace import active


class Number(Dispatching, Proxy):
    """It knows its value in this call. Looking at that pins the arguments that it came from to their values."""

    __slots__ = ("array", "roots", "trace", "value")

    def __init__(self, value: Any, array: Traced, roots: frozenset[int], trace: Any) -> None:
        self.value, self.array, self.roots, self.trace = value, array, roots, trace

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    @property
    def is_live(self) -> bool:
        return self.trace is active.trace and not self.roots <= self.trace.pinned

    def is_unknown(self) -> bool:
        return False

    def plain(self) -> Any:
        self.trace.pinned |= self.roots
        return self.value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.plain(), dtype)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.value, name)
        self.plain()
        return found

    def __reduce__(self) -> Any:
        return type(self.value), (self.plain(),)

    def __neg__(self) -> Any:
        return self * -1.0 if type(self.value) is float else -self.plain()  # type: ignore[operator]


def plain_number(thing: Any) -> Any:
    return thing.plain() if type(thing) is Number else thing
