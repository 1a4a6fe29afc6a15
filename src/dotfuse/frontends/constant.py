"""Arrays that never change, so that compiled code may pack them once."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from dotfuse.errors import ArgumentError
from dotfuse.ir import ops
from dotfuse.ir.graph import Node
from dotfuse.ir.once import made_once
from dotfuse.runtime.arrays import as_array

ALIGNMENT = 64


class _Frozen(np.ndarray):
    """Memory that nothing can write to. Its type marks every view of it."""


def is_frozen(array: np.ndarray) -> bool:
    """Whether `array` is a snapshot, or a view of one."""
    base = array.base
    while type(base) is np.ndarray:
        base = base.base
    return type(base) is _Frozen


def snapshot(array: np.ndarray) -> np.ndarray:
    """An aligned copy that cannot be made writeable. Fortran order is kept."""
    memory = _Frozen((array.nbytes + ALIGNMENT,), np.uint8)
    offset = -memory.ctypes.data % ALIGNMENT
    copy = np.ndarray(array.shape, array.dtype, memory, offset, order="F" if array.flags.fnc else "C")
    copy[...] = array
    copy.flags.writeable = memory.flags.writeable = False
    return copy


def _plain(thing: Any) -> Any:
    if type(thing) in (list, tuple):
        return type(thing)(map(_plain, thing))
    return thing.array if isinstance(thing, Constant) else thing


class Constant(NDArrayOperatorsMixin):
    """A read-only snapshot, which NumPy treats as the array that it holds."""

    __hash__ = object.__hash__

    def __init__(self, array: np.ndarray) -> None:
        self.array = array if is_frozen(array) else snapshot(array)

    def as_graph(self) -> Node:
        return ops.constant(value=self.array)

    @made_once
    def T(self) -> "Constant":
        return Constant(self.array.T)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        targets = inputs[:1] if method == "at" else options.get("out", ())
        if any(isinstance(target, Constant) for target in targets):
            raise _read_only()
        return getattr(ufunc, method)(*_plain(inputs), **{name: _plain(value) for name, value in options.items()})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "array":
            raise AttributeError(f"a constant has no attribute {name!r}")
        return getattr(self.array, name)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise _read_only()

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.array,)

    def __repr__(self) -> str:
        return f"constant({self.array!r})"


def _forwarded(name: str) -> Callable[..., Any]:
    return lambda self, *arguments, **options: getattr(self.array, name)(*arguments, **options)


# Python looks for these on the class, so `__getattr__` cannot supply them.
for _name in ("getitem", "len", "iter", "bool", "int", "float", "complex", "dlpack", "dlpack_device"):
    setattr(Constant, f"__{_name}__", _forwarded(f"__{_name}__"))


def _read_only() -> ArgumentError:
    return ArgumentError("a constant is read-only", hint="Write to a copy of it, or make a new constant.")


def constant(array: Any) -> Constant:
    """A snapshot of `array`. It goes wherever an array goes, and a product packs it only once."""
    if isinstance(array, Constant):
        return array
    return Constant(as_array(np.asarray(array) if isinstance(array, list | tuple | int | float | complex) else array))
