"""The array that a jitted function is given, and the hand-over from NumPy to the functions that trace it."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dotfuse.arrays import strided
from dotfuse.arrays.strided import Order
from dotfuse.frontends.constant import Constant
from dotfuse.frontends.numpy import blame, views
from dotfuse.frontends.numpy.trace import Storage, active, current
from dotfuse.frontends.numpy.views import View
from dotfuse.ir import build
from dotfuse.ir.graph import Node
from dotfuse.ir.types import ALL, ArrayType, DType, Shape

# What stands in for each NumPy function, and for each method of ufuncs (by its name), on traced arrays.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


class Proxy:
    """Something that stands for a value while a function is traced."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def is_unknown(self) -> bool:
        return True

    def plain(self) -> Any:
        """The value itself, which must not be unknown."""
        raise NotImplementedError


class Partial(Proxy):
    """It is good for a few uses, and cannot become a real array. So it is kept only where a trace can be given up."""

    __slots__ = ("reason",)

    def __init__(self, cause: str, hint: str | None = None) -> None:
        self.reason = blame.TracingError(cause, blame.user_source(), hint)

    def plain(self, *ignored: Any, **options: Any) -> Any:
        if active.trace is not None:
            active.trace.need_values(self.reason)
        raise self.reason

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.plain()
        raise AttributeError(name)

    __array__ = __array_function__ = __array_ufunc__ = __len__ = __bool__ = __iter__ = __getitem__ = __eq__ = plain


class Dispatching:
    """NumPy hands its functions over to it."""

    __slots__ = ()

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
    """Plain arrays and constants are replaced too."""
    kind = type(thing)
    if kind is tuple or kind is list:
        return kind([replace_proxies(part, replace) for part in thing])
    if kind is dict:
        return thing and {name: replace_proxies(part, replace) for name, part in thing.items()}
    if kind is slice:
        return slice(*replace_proxies((thing.start, thing.stop, thing.step), replace))
    return replace(thing) if issubclass(kind, (Proxy, Constant, np.ndarray)) else thing


def dispatch(function: Any, arguments: Sequence[Any], options: dict[str, Any], force: bool = False) -> Any:
    if not (force or holds_unknown(arguments) or holds_unknown(options.values())):
        return eagerly(function, arguments, options)
    if function not in FUNCTIONS:
        raise blame.unsupported(blame.name_of(function))
    try:
        return FUNCTIONS[function](*arguments, **options)
    except blame.NUMPY_ERRORS as error:
        arrays = blame.describe(*(argument for argument in arguments if hasattr(argument, "shape")))
        raise blame.translated(error, f"{blame.name_of(function)} of {arrays or 'these arrays'}") from None


def eagerly(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """Let NumPy do work that does not depend on traced values. Its results can still be written to with such values."""
    operands: list[tuple[Any, np.ndarray]] = []

    def unwrap(thing: Any) -> Any:
        value = thing.plain() if isinstance(thing, Proxy) else thing.array if isinstance(thing, Constant) else thing
        if isinstance(value, np.ndarray):
            operands.append((thing, value))
        return value

    def wrap(result: Any) -> Any:
        if type(result) is not np.ndarray or not (active.trace and active.trace.is_recording):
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
    storage = Storage(active.trace, None, strided.memory_order(array.shape, array.strides), array)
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
    return build.transpose(views.write(build.transpose(storage, order), view, value), strided.inverse(order))


def real_if_settled(thing: Any) -> Any:
    return thing.plain() if type(thing) is Traced and thing.storage.known else thing


_BRANCH_HINT = (
    "Choose with np.where(condition, a, b), or np.maximum and np.minimum for max and min, "
    "or pass what decides it as a Python number or a static argument."
)
_NUMBER_HINT = "Keep it as an array (np.exp for math.exp, np.float64 for float), and convert it after the call."


class Traced(Dispatching, Proxy):
    """An ndarray, or a NumPy scalar, whose operations are recorded. `methods` gives it the rest of their interface."""

    __slots__ = ("dtype", "is_scalar", "original", "shape", "storage", "window")

    def __init__(
        self, storage: Storage, dtype: DType, shape: Shape, view: View | None = None, is_scalar: bool = False
    ) -> None:
        self.storage, self.dtype, self.shape, self.is_scalar = storage, dtype, shape, is_scalar
        self.window = view  # None for the whole of the storage
        self.original: Any = None  # the real array that it stands for, once it has one for good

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
        return self.storage.order if self.window is None else strided.memory_order(self.shape, self.window.strides)

    @property
    def node(self) -> Node:
        """Its value now."""
        node = self.storage.node or current().value_of(self.storage)
        return node if self.window is None else current().emit(_read, node, self.storage.order, self.window)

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
        raise blame.unsupported(f"a view of {array.dtype}")

    def is_unknown(self) -> bool:
        return not self.storage.known

    def plain(self) -> Any:
        if self.original is not None:
            return self.original
        storage = self.storage
        storage.fill = None
        array = storage.array if self.window is None else views.view_of(self._memory(), self.window)
        found = array[()] if self.is_scalar else array
        if storage.trace is not None and not storage.trace.is_recording:
            self.original = found
        return found

    def _values(self, use: str, hint: str | None = None) -> Any:
        """The real array, for Python or NumPy code that cannot be traced."""
        if not self.storage.known:
            current().need_values(blame.needs_values(f"{use} {blame.describe(self)}", hint))
        return self.plain()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._values("make a plain array of"), dtype, copy=copy)

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "iu":
            raise blame.dtype_error(f"only an integer scalar can be a size or a position, not {blame.describe(self)}")
        hint = "Pass sizes as Python numbers. For a slice that moves, write x[start + np.arange(size)]."
        return operator.index(self._values("take a size or a position from", hint))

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

    def apply_graph(self, function: Callable[..., Sequence[Node]], operands: Sequence[Any]) -> list["Traced"]:
        """Record `function(*nodes)`. This is how the eager primitives take part in a trace."""
        return FUNCTIONS[Traced.apply_graph](function, operands)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        if active.trace is not None:
            raise blame.unsupported(f"numpy.ndarray.{name}")
        return getattr(self._values(f"get {name} of"), name)

    def __repr__(self) -> str:
        return repr(self.plain()) if self.storage.known else f"Traced({ArrayType(self.dtype, self.shape)})"


def _looking(name: str, use: str, hint: str | None) -> Callable[..., Any]:
    return lambda self, *more: getattr(self._values(use, hint), name)(*more)


for _names, _use, _hint in (
    ("__bool__", "branch on", _BRANCH_HINT),
    ("__float__", "make a Python float of", _NUMBER_HINT),
    ("__int__ __complex__ item tolist", "take Python numbers from", _NUMBER_HINT),
    ("__hash__ __reduce__ __format__ __str__", "look at", None),
):
    for _name in _names.split():
        setattr(Traced, _name, _looking(_name, _use, _hint))
