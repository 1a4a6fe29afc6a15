"""`np.zeros`, `np.asarray` and the like, which NumPy never hands over to another array type.

While any thread traces, the `numpy` module has a subclass for its class, with a property for each such name. For the
tracing thread the property gives a function that knows traced arrays. Every other thread, and NumPy's and dotfuse's own
code, get the real function, and the module's dict is never touched.
"""

import operator
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from dotfuse.frontends.numpy.array import FUNCTIONS, Traced, dispatch, eagerly, holds_unknown, replace_proxies
from dotfuse.frontends.numpy.blame import package_of, unsupported
from dotfuse.frontends.numpy.callsites import callees
from dotfuse.frontends.numpy.operands import lift
from dotfuse.frontends.numpy.reach import INSTALLED
from dotfuse.frontends.numpy.scalars import Number
from dotfuse.frontends.numpy.trace import Trace, active
from dotfuse.ir.types import ALL

CREATORS = (
    *("zeros", "ones", "empty", "eye", "identity", "tri", "arange", "linspace", "logspace"),
    *("zeros_like", "ones_like", "empty_like", "full_like"),
)
CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "copy", "full", "take", "repeat")
# NumPy hands these over for an array, but not for a list of arrays, which is how they are often called.
_TAKE_LISTS = (
    "sum", "prod", "mean", "average", "std", "var", "median", "max", "min", "argmax", "argmin", "any", "all", "amax",
    "amin", "nansum", "nanmean", "nanmax", "nanmin", "ptp", "cumsum", "cumprod", "diff", "sort", "argsort", "clip",
    "round", "dot", "inner", "outer", "cross", "where", "diag", "reshape", "ravel", "transpose", "squeeze", "tile",
    "cov", "corrcoef", "quantile", "percentile",
)  # fmt: skip
# Code compares these by identity and uses them as types, so they have stand-ins only where they are being called.
_UFUNCS = tuple(name for name, value in vars(np).items() if type(value) is np.ufunc)
_SCALAR_TYPES = tuple(name for name, value in vars(np).items() if any(value is dtype.type for dtype in ALL))
_UFUNC_METHODS = ("reduce", "accumulate", "outer")
_FILLS = {"zeros": 0, "empty": 0, "ones": 1}
# Code that uses one of these names is likely to hand its arrays to something that needs real memory.
_NEEDS_MEMORY = frozenset(
    {"shuffle", "random", "standard_normal", "memoryview", "readinto", "ctypes", "nditer", "frombuffer", "from_numpy"}
)


def _is_users(frame: FrameType, trace: Trace) -> bool:
    """Whether arrays made in this frame should accept traced values. A plain one is right too, only slower."""
    code = frame.f_code
    is_own = package_of(frame) == trace.package or not code.co_filename.startswith(INSTALLED)
    return is_own and _NEEDS_MEMORY.isdisjoint(code.co_names)


def _stacking(name: str, function: Callable[..., Any], for_user: bool) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        return function(
            *[lift(x) if type(x) in (list, tuple) and holds_unknown(x) else x for x in arguments], **options
        )

    return call


def _converting(name: str, kind: Any, for_user: bool) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        if len(arguments) != 1 or not (
            holds_unknown(arguments) or (issubclass(kind, np.floating) and _has_live_float(arguments))
        ):
            return kind(*arguments)
        converted = dispatch(np.asarray, (*arguments, kind), {}, force=True)
        return converted if converted.shape else converted[()]

    return call


def _has_live_float(arguments: Sequence[Any]) -> bool:
    return any(type(x) is Number and type(x.value) is float and x.is_live for x in arguments)


def _as_size(thing: Any) -> Any:
    if type(thing) is not Traced or not thing.is_unknown() or thing.shape:
        return thing
    return thing.dtype.type(operator.index(thing) if thing.dtype.kind in "iu" else thing.item())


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
        if name in CONVERTERS and _has_live_float(arguments):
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
        found = getattr(self.real, name)
        return _stacking(name, found, True) if name in _UFUNC_METHODS else found


@lru_cache(maxsize=256)
def _stand_in(make: Callable[[str, Any, bool], Any], name: str, real: Any, for_user: bool) -> Any:
    made = make(name, real, for_user)
    if callable(made):
        made = _StandIn(made)
        made.real = real
    return made


def _property(name: str, make: Callable[[str, Any, bool], Any], owner: ModuleType = np) -> property:
    names = vars(owner)
    only_called = name in _UFUNCS or name in _SCALAR_TYPES
    called_as = (name, *_UFUNC_METHODS) if name in _UFUNCS else (name,)

    def get(module: ModuleType) -> Any:
        trace = active.trace
        if trace is None or package_of(caller := sys._getframe(1)) in ("dotfuse", "numpy"):
            return names[name]
        if caller.f_code.co_name == "<module>":  # a module that is being imported would keep what it is given
            return names[name]
        if only_called:
            is_called = callees(caller.f_code).get(caller.f_lasti) in called_as
            return _stand_in(make, name, names[name], True) if is_called else names[name]
        return _stand_in(make, name, names[name], _is_users(caller, trace))

    return property(get, lambda module, value: names.__setitem__(name, value), lambda module: names.__delitem__(name))


class _NumPy(ModuleType):
    def __getattr__(self, name: str) -> Any:
        """Its presence stops the interpreter from reading the module's dict directly."""
        return vars(self)["__getattr__"](name)

    def __reduce__(self) -> Any:
        return import_module, ("numpy",)


class _Linalg(ModuleType):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"module 'numpy.linalg' has no attribute {name!r}")

    def __reduce__(self) -> Any:
        return import_module, ("numpy.linalg",)


for _name in ("norm", "solve", "det", "inv"):
    setattr(_Linalg, _name, _property(_name, _stacking, np.linalg))

_MAKERS: dict[str, Callable[[str, Any, bool], Any]] = {
    **dict.fromkeys(CREATORS + CONVERTERS, _tracing),
    **dict.fromkeys(_TAKE_LISTS + _UFUNCS, _stacking),
    **dict.fromkeys(_SCALAR_TYPES, _converting),
    **dict.fromkeys(("r_", "c_"), _Joiner),
}
for _name, _make in _MAKERS.items():
    setattr(_NumPy, _name, _property(_name, _make))


def stand_in_for(name: str, value: Any) -> Any:
    """What the user's code should get for a global, which may be one of these functions imported by name."""
    is_replaced = name in _MAKERS and value is vars(np)[name] and not isinstance(value, type | np.ufunc)
    return _stand_in(_MAKERS[name], name, value, True) if is_replaced else value


class _Tracers:
    """The threads that are tracing."""

    def __init__(self) -> None:
        self.lock, self.count = threading.Lock(), 0

    def add(self, change: int) -> None:
        with self.lock:
            self.count += change
            np.__class__ = _NumPy if self.count else ModuleType
            np.linalg.__class__ = _Linalg if self.count else ModuleType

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
