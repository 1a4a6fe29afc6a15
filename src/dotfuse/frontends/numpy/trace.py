"""The graph that traced arrays build: its inputs, its nodes, and the storage that its arrays share."""

import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from dotfuse.arrays.strided import Order
from dotfuse.errors import DotfuseError
from dotfuse.frontends.constant import is_frozen, snapshot
from dotfuse.frontends.numpy.blame import TracingError, user_source
from dotfuse.frontends.numpy.segments import Check, Literals, Memo, Output, Segment, Settings
from dotfuse.frontends.numpy.trees import exact
from dotfuse.ir import build, ops
from dotfuse.ir.constants import interned
from dotfuse.ir.graph import Node
from dotfuse.ir.types import DType
from dotfuse.runtime.arrays import address_of, as_array

_KEYED_BY_CONTENT = 1 << 16  # bytes


class _Active(threading.local):
    trace: Any = None  # None too while code that is not traced runs
    handed: Any = None  # what a lazy run has given to other code
    call: Any = None  # the trace of the call that is under way


active = _Active()
settled: set[weakref.ref["Storage"]] = set()  # those that have their values, while traced arrays still stand for them


def current() -> "Trace":
    trace = active.trace
    if trace is None:
        raise TracingError("a traced array was used outside the call that made it", user_source(), "Drop pure=True.")
    return trace


class Storage:
    """The memory of an array and of its views."""

    __slots__ = ("__weakref__", "array", "borrowed", "dirty", "fill", "known", "node", "order", "trace", "writeable")

    def __init__(self, trace: "Trace | None", node: Node | None, order: Order | None, array: Any = None) -> None:
        self.trace, self.order = trace, order
        self.node = node  # its value; None while `array` has it
        self.array = array  # the real memory, if it has any yet
        self.known = False  # NumPy works on `array` directly
        self.borrowed = False  # `array` is the user's
        self.dirty = False  # `node` has yet to be written to `array`
        self.writeable = True
        self.fill: Any = None  # the value of every element, while it is known to have just one
        if trace is not None:
            trace.storages.append(weakref.ref(self))

    def write(self, trace: "Trace", node: Node) -> None:
        trace.write(self, node)


def _parameter(number: int, dtype: DType, shape: tuple[int, ...]) -> Node:
    return ops.parameter(dtype=dtype, shape=shape)


def _constant(array: np.ndarray) -> Node:
    return ops.constant(value=array if is_frozen(array) else interned(array, snapshot))


class Trace:
    """What the library's rules record into."""

    is_recording = False  # nothing runs, and the graph is to serve later calls
    has_numbers = False  # whether any argument is a `Number`

    def __init__(self, memo: Memo, literals: Literals, settings: Settings) -> None:
        self.memo, self.built, self.literals, self.settings = memo, memo.built, literals, settings
        self.place: Any = None  # with `numbers_used`, it names a number from one call to the next
        self.numbers_used = 0
        self.data: set[int] = set()  # the identities of numbers that are inputs from the start
        self.begin_segment()

    def begin_segment(self) -> None:
        self.storages: list[weakref.ref[Storage]] = []
        self.parameters: list[Node] = []
        self.inputs: list[np.ndarray] = []
        self.borrowed: dict[Storage, int] = {}  # which input each is
        self.checks: dict[Node, Check] = {}

    @abstractmethod
    def need_values(self, reason: DotfuseError) -> None:
        """Python wants to look at a traced array. When this returns, it can."""

    def emit(self, *call: Any) -> Any:
        """`call[0](*call[1:])`, for a pure function of nodes and hashable values."""
        found = self.built.get(call)
        return self.memo.remember(call, *call) if found is None else found

    def check(self, failed: Node, kind: type[DotfuseError], cause: str) -> None:
        self.checks.setdefault(failed, Check(kind, cause, user_source()))

    def input(self, array: np.ndarray) -> Node:
        node = self.emit(_parameter, len(self.parameters), array.dtype, array.shape)
        self.parameters.append(node)
        self.inputs.append(array)
        return node

    def value_of(self, storage: Storage) -> Node:
        """The node for storage that is known."""
        if storage.fill is None:
            return self.capture(storage.array)
        return self.emit(build.broadcast_to, self.number(storage.fill, storage.array.dtype), storage.array.shape)

    def number(self, value: Any, dtype: DType) -> Node:
        key = exact(value)
        if id(value) in self.data or self._varies(dtype, key):
            with np.errstate(over="ignore"):
                return self.input(np.array(value, dtype))
        return self.built.get((dtype, key)) or self.memo.remember((dtype, key), build.scalar, value, dtype)

    def _varies(self, kind: Any, key: Any) -> bool:
        self.numbers_used += 1
        return self.literals.varies((self.place, self.numbers_used, kind), key)

    def immutable(self, value: Any) -> Node:
        """The nodes of an object with `as_graph`."""
        key = ("as_graph", id(value))
        nbytes = getattr(value, "nbytes", 0)
        return (self.built.get(key) or self.memo.remember(key, lambda: (value.as_graph(), value), nbytes=nbytes))[0]

    def capture(self, array: np.ndarray) -> Node:
        """The value that a plain array has now."""
        key: Any
        if array.base is not None and is_frozen(array):
            key = id(array) if type(array.base) is not np.ndarray else (address_of(array), array.strides)
        else:
            key = array.tobytes() if array.nbytes <= _KEYED_BY_CONTENT else object()
            # It may have been made from numbers, whose every value should not need new code.
            if self._varies((array.dtype, array.shape), key) if type(key) is bytes else not self.is_recording:
                return self.input(as_array(array).copy())
        key = (_constant, key, array.dtype, array.shape)
        return self.built.get(key) or self.memo.remember(key, _constant, as_array(array), nbytes=array.nbytes)

    def write(self, storage: Storage, node: Node) -> None:
        storage.node, storage.known, storage.fill, storage.dirty = node, False, None, storage.borrowed
        if not storage.borrowed:
            storage.array = None

    def has_alias(self, storage: Storage) -> bool:
        return any(np.may_share_memory(storage.array, other.array) for other in self.borrowed if other is not storage)

    def output_of(self, storage: Storage) -> Output:
        """A written array is its own destination, unless it must stay as it is until all has gone well."""
        assert storage.node is not None
        if storage.dirty and not self.checks and 0 not in storage.array.strides and not self.has_alias(storage):
            return Output(storage.node, None, self.borrowed[storage])
        return Output(storage.node, storage.order)

    def compile(self, outputs: list[Output]) -> Segment:
        """The code for `outputs` and the checks so far, which takes `inputs`."""
        compiled = self.memo.compile(self.parameters, self.inputs, outputs + [Output(flag) for flag in self.checks])
        return Segment(compiled, tuple(self.checks.values()))


def emit(function: Callable[..., Any], *arguments: Any) -> Any:
    return current().emit(function, *arguments)
