"""Users' arguments, in the form that the native call path takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotfuse.errors import ArgumentError, DTypeError
from dotfuse.ir.types import ALL, C128, F64, PRED, S64, DType
from dotfuse.primitives.formats.descriptor import MemoryDesc
from dotfuse.primitives.formats.dtypes import NIBBLES
from dotfuse.primitives.graphs.recipe import Descs
from dotfuse.runtime.arrays import address_of, as_array, as_view, element_strides, is_addressable

PYTHON_NUMBERS: dict[type, DType] = {bool: PRED, int: S64, float: F64, complex: C128}
# Arguments of these types, and immutable values, are guarded natively.
DIRECT_TYPES = frozenset({np.ndarray, type(None), *PYTHON_NUMBERS, *(dtype.type for dtype in ALL)})


class Described:
    """What a call reads of a `Memory`."""

    __slots__ = ("encoding", "lender", "stored")
    stored: np.ndarray  # what a kernel is passed
    encoding: MemoryDesc | None  # which it needs if that is not simply the logical array
    lender: Any  # the user's buffer


def is_immutable(thing: Any) -> bool:
    return hasattr(type(thing), "as_graph")


def is_traced(thing: Any) -> bool:
    return hasattr(type(thing), "apply_graph")


def unwrapped(arguments: Sequence[Any]) -> tuple[list[Any], Descs] | None:
    """The array inside each `Memory`, DLPack object or list. None if every argument is direct already."""
    plain, changed = list(arguments), False
    descs: list[MemoryDesc | None] = []
    for position, thing in enumerate(arguments):
        if type(thing) in DIRECT_TYPES:
            continue
        if isinstance(thing, Described):
            plain[position] = thing.stored
            if thing.encoding is not None:
                descs = descs or [None] * len(arguments)
                descs[position] = thing.encoding
        elif is_traced(thing) or (position and is_immutable(thing)):
            continue
        elif position == 0:
            plain[0] = _destination(thing)
        else:
            plain[position] = readable(thing, arguments)
        changed = True
    return (plain, tuple(descs)) if changed else None


def readable(thing: Any, arguments: Sequence[Any] = ()) -> Any:
    """An array that a kernel can read, or a Python number. `arguments` are named if there is none."""
    if not isinstance(thing, np.ndarray | np.generic):
        for kind in PYTHON_NUMBERS:
            if isinstance(thing, kind):
                return kind(thing)
    if isinstance(thing, list | tuple) or (hasattr(thing, "__array__") and not hasattr(thing, "__dlpack__")):
        try:
            thing = np.asarray(thing)
        except (TypeError, ValueError) as error:
            raise DTypeError(f"cannot read a {type(thing).__name__} as an array: {error}") from None
    if isinstance(thing, np.ndarray) and thing.dtype in NIBBLES:
        return thing.astype(NIBBLES[thing.dtype])
    try:
        return as_array(thing)
    except DTypeError as error:
        names = [str(getattr(x, "dtype", type(x).__name__)) for x in arguments[1:] if x is not None]
        context = f"cannot combine {' and '.join(names[:12])}: " if len(names) > 1 else ""
        raise DTypeError(context + error.cause, hint=error.hint) from None


def _destination(out: Any) -> Any:
    if is_immutable(out):
        raise ArgumentError("out is read-only")
    if isinstance(out, np.ndarray) and not hasattr(out, "_mask"):
        return np.asarray(out)
    if not isinstance(out, np.ndarray) and not hasattr(out, "__dlpack__"):
        check_writeable(out)
    return as_view(out)


def check_writeable(out: Any) -> None:
    if type(out) is not np.ndarray:
        raise DTypeError(f"out must be an array or a Memory, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ArgumentError("out is read-only")
    if out.size and any(size > 1 and not stride for size, stride in zip(out.shape, out.strides, strict=True)):
        raise ArgumentError(f"out has the shape {out.shape} and the strides {out.strides}, so its elements overlap")


def same_layout(a: Any, b: Any) -> bool:
    alike = type(a) is type(b) is np.ndarray and a.dtype == b.dtype and a.shape == b.shape
    return alike and element_strides(a) == element_strides(b)


def same_view(a: Any, b: Any) -> bool:
    return same_layout(a, b) and address_of(a) == address_of(b)


def separated(arguments: Sequence[Any]) -> list[Any] | None:
    """With a copy of each operand that a kernel cannot read, or that `out` overlaps in part. None if there is none."""
    out, *operands = arguments
    changed = False
    for position, x in enumerate(operands):
        if type(x) is not np.ndarray:
            continue
        if not is_addressable(x):
            operands[position], changed = readable(x, arguments), True
        elif out is not None and np.may_share_memory(x, out) and not same_view(x, out):
            operands[position], changed = x.copy("K"), True
    return [out, *operands] if changed else None
