"""`np.zeros`, `np.asarray` and the like, which NumPy never hands over to another array type.

While any thread traces, the `numpy` module has a subclass for its class, with a property for each such name. For the
tracing thread the property gives a function that knows traced arrays. Every other thread, and NumPy's and dotfuse's own
code, get the real function, and the module's dict is never touched.
"""

import os
import sys
import sysconfig
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from dotfuse.frontends.numpy.array import FUNCTIONS, Traced, dispatch, eagerly, holds_unknown, replace_proxies
from dotfuse.frontends.numpy.blame import package_of, unsupported
from dotfuse.frontends.numpy.operands import lift
from dotfuse.frontends.numpy.scalars import Number
from dotfuse.frontends.numpy.trace import Trace, active

CREATORS = (
    *("zeros", "ones", "empty", "eye", "identity", "tri", "arange", "linspace", "logspace"),
    *("zeros_like", "ones_like", "empty_like", "full_like"),
)
CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "copy", "full", "take", "repeat")
# NumPy hands these over for an array, but not for a list of arrays, which is how they are often called.
_TAKE_LISTS = ("sum", "prod", "mean", "average", "std", "var", "median", "max", "min", "argmax", "argmin", "any", "all")
_FILLS = {"zeros": 0, "empty": 0, "ones": 1}
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
# Code that uses one of these names is likely to hand its arrays to something that needs real memory.
_NEEDS_MEMORY = frozenset(
    {"shuffle", "random", "standard_normal", "memoryview", "readinto", "ctypes", "nditer", "frombuffer", "from_numpy"}
)


def _is_users(frame: FrameType, trace: Trace) -> bool:
    """Whether arrays made in this frame should accept traced values. A plain one is right too, only slower."""
    code = frame.f_code
    is_own = package_of(frame) == trace.package or not code.co_filename.startswith(_INSTALLED)
    return is_own and _NEEDS_MEMORY.isdisjoint(code.co_names)


def _stacking(name: str, function: Callable[..., Any], for_user: bool) -> Callable[..., Any]:
    def call(a: Any, *arguments: Any, **options: Any) -> Any:
        return function(lift(a) if type(a) in (list, tuple) and holds_unknown(a) else a, *arguments, **options)

    return call


def _as_size(thing: Any) -> Any:
    return thing.dtype.type(thing.item()) if type(thing) is Traced and thing.is_unknown() and not thing.shape else thing


def _tracing(name: str, function: Callable[..., Any], for_user: bool) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        if holds_unknown(arguments) or holds_unknown(options.values()):
            if function in FUNCTIONS:
                return dispatch(function, arguments, options)
            arguments, options = replace_proxies((arguments, options), _as_size)
            if holds_unknown(arguments) or holds_unknown(options.values()):
                raise unsupported(f"numpy.{name} of a traced array")
        if not for_user:
            return function(*arguments, **options)
        if name in CONVERTERS and any(type(x) is Number and type(x.value) is float and x.is_live for x in arguments):
            return dispatch(function, arguments, options, force=True)
        made = eagerly(vars(np)[name.replace("empty", "zeros")], arguments, options)
        if type(made) is not np.ndarray and (kind := name.removesuffix("_like")) in _FILLS and hasattr(made, "storage"):
            made.storage.fill = _FILLS[kind]
        return made

    return call


class _Joiner:
    """`np.r_` and `np.c_`."""

    def __init__(self, name: str, real: Any, for_user: bool) -> None:
        self.join: Any = np.concatenate if name == "r_" else np.column_stack
        self.real = real

    def __getitem__(self, key: Any) -> Any:
        parts = key if type(key) is tuple else (key,)
        if not holds_unknown(parts) or isinstance(parts[0], str):
            return eagerly(self.real.__getitem__, (key,), {})
        parts = tuple(self.real[part] if isinstance(part, slice) else part for part in parts)
        dtype = np.result_type(*(np.array(part) if isinstance(part, list) else part for part in parts))
        arrays = [dispatch(np.array, (part, dtype), {"ndmin": 1}) for part in parts]
        return self.join(arrays)


class _StandIn(partial):
    """It passes for the real function where that is compared, used as a key, or asked for its name."""

    real: Any

    def __eq__(self, other: object) -> bool:
        return self.real == getattr(other, "real", other)

    def __hash__(self) -> int:
        return hash(self.real)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


@lru_cache(maxsize=256)
def _stand_in(make: Callable[[str, Any, bool], Any], name: str, real: Any, for_user: bool) -> Any:
    made = make(name, real, for_user)
    if callable(made):
        made = _StandIn(made)
        made.real = real
    return made


def _property(name: str, make: Callable[[str, Any, bool], Any]) -> property:
    names = vars(np)

    def get(module: ModuleType) -> Any:
        trace = active.trace
        if trace is None or package_of(caller := sys._getframe(1)) in ("dotfuse", "numpy"):
            return names[name]
        if caller.f_code.co_name == "<module>":  # a module that is being imported would keep what it is given
            return names[name]
        return _stand_in(make, name, names[name], _is_users(caller, trace))

    return property(get, lambda module, value: names.__setitem__(name, value), lambda module: names.__delitem__(name))


class _NumPy(ModuleType):
    def __getattr__(self, name: str) -> Any:
        """Its presence stops the interpreter from reading the module's dict directly."""
        return vars(self)["__getattr__"](name)

    def __reduce__(self) -> Any:
        return import_module, ("numpy",)


_MAKERS: dict[str, Callable[[str, Any, bool], Any]] = {
    **dict.fromkeys(CREATORS + CONVERTERS, _tracing),
    **dict.fromkeys(_TAKE_LISTS, _stacking),
    **dict.fromkeys(("r_", "c_"), _Joiner),
}
for _name, _make in _MAKERS.items():
    setattr(_NumPy, _name, _property(_name, _make))


def stand_in_for(name: str, value: Any) -> Any:
    """What the user's code should get for a global, which may be one of these functions imported by name."""
    return _stand_in(_MAKERS[name], name, value, True) if name in _MAKERS and value is vars(np)[name] else value


class _Tracers:
    """The threads that are tracing."""

    def __init__(self) -> None:
        self.lock, self.count = threading.Lock(), 0

    def add(self, change: int) -> None:
        with self.lock:
            self.count += change
            np.__class__ = _NumPy if self.count else ModuleType

    def after_fork(self) -> None:
        self.lock, self.count = threading.Lock(), 0
        self.add(active.trace is not None)


_tracers = _Tracers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tracers.after_fork)


def enter(trace: Trace) -> None:
    active.trace = trace
    _tracers.add(1)


def leave(trace: Trace) -> None:
    trace.lender.stop()
    active.trace = None
    _tracers.add(-1)
