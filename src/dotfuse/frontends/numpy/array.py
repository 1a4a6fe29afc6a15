"""The array that a jitted function is given, and the hand-over from NumPy to the functions that trace it."""

import dis
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from dotfuse.frontends.constant import Constant
from dotfuse.frontends.numpy import blame, views
from dotfuse.frontends.numpy.trace import Storage, active, current, leaked
from dotfuse.frontends.numpy.views import Order, View
from dotfuse.ir import build
from dotfuse.ir.graph import Node, in_order
from dotfuse.ir.types import ALL, ArrayType, DType, Shape

# What stands in for each NumPy function, and for each method of ufuncs (by its name), on traced arrays.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


class Proxy:
    """Something that stands for a value while a function is traced."""

    __slots__ = ()

    def is_unknown(self) -> bool:
        raise NotImplementedError

    def plain(self) -> Any:
        """The value itself, which must not be unknown."""
        raise NotImplementedError

    def __array_function__(self, function: Any, types: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        return dispatch(function, arguments, options)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return FUNCTIONS[np.ufunc](ufunc, method, inputs, options)


def holds_unknown(things: Iterable[Any]) -> bool:
    for thing in things:
        if isinstance(thing, Proxy):
            if thing.is_unknown():
                return True
        elif type(thing) in (list, tuple) and holds_unknown(thing):
            return True
    return False


def replace_proxies(thing: Any, replace: Callable[[Any], Any]) -> Any:
    if type(thing) in (list, tuple):
        return type(thing)([replace_proxies(part, replace) for part in thing])
    if type(thing) is dict:
        return {name: replace_proxies(part, replace) for name, part in thing.items()}
    if type(thing) is slice:
        return slice(*replace_proxies((thing.start, thing.stop, thing.step), replace))
    return replace(thing) if isinstance(thing, Proxy | Constant | np.ndarray) else thing


def name_of(function: Any) -> str:
    return f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}".removeprefix("_operator.")


def dispatch(function: Any, arguments: Sequence[Any], options: dict[str, Any], force: bool = False) -> Any:
    if not (force or holds_unknown(arguments) or holds_unknown(options.values())):
        return eagerly(function, arguments, options)
    if function not in FUNCTIONS:
        raise blame.unsupported(name_of(function))
    try:
        return FUNCTIONS[function](*arguments, **options)
    except blame.NUMPY_ERRORS as error:
        arrays = blame.describe(*(argument for argument in arguments if hasattr(argument, "shape")))
        raise blame.translated(error, f"{name_of(function)} of {arrays or 'these arrays'}") from None


def eagerly(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Let NumPy do work that does not depend on traced values. Its results can still be written to with such values."""
    operands: list[tuple[Any, np.ndarray]] = []

    def unwrap(thing: Any) -> Any:
        value = thing.plain() if isinstance(thing, Proxy) else thing.array if isinstance(thing, Constant) else thing
        if isinstance(value, np.ndarray):
            operands.append((thing, value))
        return value

    def wrap(result: Any) -> Any:
        if type(result) is not np.ndarray or active.trace is None:
            return result
        for thing, value in operands:
            if result is value:
                return thing
            if result.base is not None and np.may_share_memory(result, value):
                return thing.view_at(result) if type(thing) is Traced else result
        return known(result)

    result = function(*replace_proxies(tuple(arguments), unwrap), **replace_proxies(options, unwrap))
    return type(result)(map(wrap, result)) if type(result) in (list, tuple) else wrap(result)


def known(array: np.ndarray, fill: Any = None) -> Any:
    """A new array that nothing else refers to, as a traced array whose values are known."""
    if array.dtype not in ALL or not array.flags.writeable:
        return array
    storage = Storage(active.trace, None, views.memory_order(array.shape, array.strides), array)
    storage.known, storage.fill = True, fill
    return Traced(storage, array.dtype, array.shape)


def traced(node: Node, order: Order | None = None, *, scalar: bool = True) -> "Traced":
    """A new array. As in NumPy, a result of rank 0 is a scalar unless the operation says otherwise."""
    return Traced(Storage(active.trace, node, order), node.dtype, node.shape, None, scalar and not node.shape)


def _read(storage: Node, order: Order | None, view: View) -> Node:
    return views.read(build.transpose(storage, order) if order else storage, view)


def _write(storage: Node, order: Order | None, view: View, value: Node) -> Node:
    if order is None:
        return views.write(storage, view, value)
    return build.transpose(views.write(build.transpose(storage, order), view, value), views.inverse(order))


def _rests_on_scalars(node: Node) -> bool:
    """Whether no array goes into it. NumPy scalars may decide shapes and branches, as Python numbers may."""
    return not any(source.shape for source in in_order([node]))


def _is_subscripting(frame: FrameType) -> bool:
    """Whether the frame is in the middle of `a[b]` or `a[b] = c`."""
    code, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    name = dis.opname[code]
    return "SUBSCR" in name or name.endswith("_SLICE") or (name == "BINARY_OP" and argument == _NB_SUBSCR)


_NB_SUBSCR = 26  # from Python 3.14, a subscript is a binary operator
_BRANCH_HINT = (
    "Choose with np.where(condition, a, b), or np.maximum and np.minimum for max and min, "
    "or pass what decides it as a Python number or a static argument."
)
_NUMBER_HINT = "Keep it as an array (np.exp for math.exp, np.float64 for float), and convert it after the call."
_ARRAY_HINT = "Write np.stack([a, b]) for [a, b], x.astype(t) for t(x), and np.asarray through its module."


class Traced(Proxy):
    """An ndarray, or a NumPy scalar, whose operations are recorded. `methods` gives it the rest of their interface."""

    __slots__ = ("_dtype", "_shape", "is_scalar", "storage", "window")
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, storage: Storage, dtype: DType, shape: Shape, view: View | None = None, is_scalar: bool = False
    ) -> None:
        self.storage, self._dtype, self._shape, self.is_scalar = storage, dtype, shape, is_scalar
        self.window = view  # None for the whole of the storage

    def _become(self, view: Any) -> None:
        if view.storage is not self.storage:
            raise blame.shape_error(f"{blame.describe(self)} cannot take the shape {view.shape} in place")
        self._dtype, self._shape, self.window = view.dtype, view.shape, view.window

    shape: Any = property(operator.attrgetter("_shape"), lambda self, shape: self._become(self.reshape(shape)))
    dtype: Any = property(operator.attrgetter("_dtype"), lambda self, dtype: self._become(self.view(dtype)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(x, np.ndarray)` say what it would without jit."""
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> View:
        return self.window or View.dense(self.dtype, self.shape, self.storage.order, self.storage.writeable)

    @property
    def order(self) -> Order | None:
        return self.storage.order if self.window is None else views.memory_order(self.shape, self.window.strides)

    @property
    def node(self) -> Node:
        """Its value now."""
        storage, trace = self.storage, active.trace
        node = storage.node
        if node is None:
            node = current().value_of(storage)
        elif storage.trace is not trace:
            raise leaked()
        return node if self.window is None else current().emit(_read, node, storage.order, self.window)

    def store(self, value: Node) -> None:
        """Assign a value of its own type and shape."""
        storage, trace = self.storage, current()
        if not storage.writeable or (self.window is not None and not self.window.writeable):
            raise blame.argument_error("assignment destination is read-only", "Write to a copy of it.")
        if self.window is not None:
            value = trace.emit(_write, storage.node or trace.value_of(storage), storage.order, self.window, value)
        storage.write(trace, value)

    def through(self, view: View) -> "Traced":
        return Traced(self.storage, view.dtype, view.shape, view)

    def _memory(self) -> np.ndarray:
        array, order = self.storage.array, self.storage.order
        return array.transpose(order) if order else array

    def view_at(self, array: np.ndarray) -> Any:
        """The traced array for a real view of its memory."""
        if self._memory().flags.c_contiguous and array.dtype in ALL:
            return self.through(View.of(array, self._memory()))
        self.storage.shared = True
        return array

    def is_unknown(self) -> bool:
        return not self.storage.known

    def plain(self) -> Any:
        self.storage.fill = None
        array = self.storage.array if self.window is None else views.view_of(self._memory(), self.window)
        return array[()] if self.is_scalar else array

    def _values(self, use: str, hint: str) -> Any:
        """The real array, for Python or NumPy code that cannot be traced."""
        storage, caller = self.storage, sys._getframe(2)
        if storage.known:
            return self.plain()
        trace = current()
        untouched = not storage.dirty and storage.array is not None
        is_subscript = _is_subscripting(caller) and blame.package_of(caller) != "dotfuse"
        if not is_subscript and not (self.is_scalar and (untouched or _rests_on_scalars(self.node))):
            trace.refusal = blame.needs_values(f"{use} {blame.describe(self)}", hint, caller)
            raise trace.refusal
        # What is done with a plain array, a list or a number cannot be recorded, so it happens now.
        if untouched and "STORE" not in dis.opname[caller.f_code.co_code[caller.f_lasti]]:
            trace.interrupted = True
        else:
            trace.flush()
        return self.plain()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = self._values("make a plain array of", _ARRAY_HINT)
        self.storage.shared |= self.storage.known
        return np.array(values, dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self._values("branch on", _BRANCH_HINT))

    def __float__(self) -> float:
        return float(self._values("make a Python float of", _NUMBER_HINT))

    def __complex__(self) -> complex:
        return complex(self._values("make a Python complex of", _NUMBER_HINT))

    def __int__(self) -> int:
        return int(self._values("make a Python int of", _NUMBER_HINT))

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise blame.dtype_error(f"only an integer scalar can be a size or a position, not {blame.describe(self)}")
        hint = "Pass sizes as Python numbers. For a slice that moves, write x[start + np.arange(size)]."
        return operator.index(self._values("take a size or a position from", hint))

    def item(self, *position: Any) -> Any:
        return self._values("take a Python number from", _NUMBER_HINT).item(*position)

    def tolist(self) -> Any:
        return self._values("make a list of", "Use list(x) for its rows, or convert it after the call.").tolist()

    def __len__(self) -> int:
        if not self.shape:
            raise blame.dtype_error(f"{blame.describe(self)} has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return dispatch(operator.getitem, (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        dispatch(operator.setitem, (self, key, value), {})

    def index_into(self, constant: Any, key: Any) -> Any:
        """`constant[key]`, where this array is part of `key`."""
        return dispatch(operator.getitem, (constant, key), {})

    def apply_graph(self, function: Callable[..., Sequence[Node]], operands: Sequence[Any]) -> list["Traced"]:
        """Record `function(*nodes)`. This is how the eager primitives take part in a trace."""
        return FUNCTIONS[Traced.apply_graph](function, operands)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if not self.storage.known:
            raise blame.MissingAttributeError(f"ndarray.{name} is not supported inside jit", blame.user_source())
        if callable(method := getattr(np.ndarray, name)):
            return partial(lambda *arguments, **options: eagerly(method, arguments, options), self)
        self.storage.shared = True
        return getattr(self.plain(), name)

    def __reduce__(self) -> Any:
        return np.asarray(self._values("pickle", "Return it, and pickle the result.")).__reduce__()

    def __repr__(self) -> str:
        return repr(self.plain()) if self.storage.known else f"Traced({ArrayType(self.dtype, self.shape)})"

    def __format__(self, spec: str) -> str:
        return format(self.plain(), spec) if self.storage.known else repr(self)

    def __str__(self) -> str:
        return format(self)
