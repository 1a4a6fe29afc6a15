"""One run of a Python function on traced arrays: its inputs, its nodes, and the storage that its arrays share."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from dotfuse.compiler import Compiled
from dotfuse.errors import DotfuseError
from dotfuse.frontends.constant import is_frozen, snapshot
from dotfuse.frontends.numpy.blame import TracingError, unsupported, user_source
from dotfuse.frontends.numpy.captures import Capture, Lender, sample
from dotfuse.frontends.numpy.segments import Check, Literals, Memo, Output, Segment
from dotfuse.frontends.numpy.views import Order, address
from dotfuse.ir import build, ops
from dotfuse.ir.constants import interned
from dotfuse.ir.graph import Node
from dotfuse.ir.types import DType
from dotfuse.runtime.arrays import as_array

_KEYED_BY_CONTENT = 1 << 16  # bytes


class _Active(threading.local):
    trace: "Trace | None" = None


active = _Active()


def current() -> "Trace":
    trace = active.trace
    if trace is None:
        raise leaked()
    return trace


def leaked() -> TracingError:
    return TracingError(
        "a traced array was used outside the call, or the thread, that made it",
        user_source(),
        "Return it from the jitted function, or drop pure=True so that stored arrays get their values.",
    )


class Storage:
    """The memory of an array and of its views."""

    __slots__ = (
        "__weakref__",
        "argument",
        "array",
        "dirty",
        "fill",
        "known",
        "node",
        "order",
        "shared",
        "trace",
        "writeable",
    )

    def __init__(self, trace: "Trace | None", node: Node | None, order: Order | None, array: Any = None) -> None:
        self.trace, self.order = trace, order
        self.node = node  # its value; None while `array` has it
        self.array = array  # the real memory, if it has any yet
        self.known = False  # it does not depend on the arguments, so NumPy works on `array` directly
        self.shared = False  # code that is not traced can reach `array`
        self.dirty = False  # `node` has yet to be written to `array`
        self.writeable = True
        self.argument: int | None = None
        self.fill: Any = None  # the value of every element, while it is known to have just one
        if trace is not None:
            trace.storages.append(weakref.ref(self))

    def write(self, trace: "Trace", node: Node) -> None:
        trace.write(self, node)


def _parameter(number: int, dtype: DType, shape: tuple[int, ...]) -> Node:
    return ops.parameter(dtype=dtype, shape=shape)


def _constant(array: np.ndarray) -> Node:
    return ops.constant(value=array if is_frozen(array) else interned(array, snapshot))


def exact(value: Any) -> Hashable:
    """A key for a number that tells the zeros apart, and finds NaN again."""
    return value if value and value == value and not isinstance(value, complex | np.complexfloating) else repr(value)


class Trace:
    """With `static`, what the function captures is built into the code. Otherwise it is an input."""

    def __init__(self, memo: Memo, literals: Literals, *, static: bool, runs: bool) -> None:
        self.memo, self.built, self.literals, self.static = memo, memo.built, literals, static
        self.lender = Lender()
        self.package = ""  # where the function comes from
        self.runs = runs  # False when only compiling
        self.arguments: list[Storage] = []
        self.argument_floats: set[int] = set()  # the identities of those passed as plain floats
        self.pinned: set[int] = set()  # the number arguments whose values the trace depends on
        self.written: set[int] = set()
        self.interrupted = False  # part of it has run, so it is good for this call alone
        self.aliased = False  # it was interrupted to write to memory that two arrays share
        self.refusal: DotfuseError | None = None  # kept, since NumPy replaces some errors with its own
        self.has_numbers = False  # whether any argument is a `Number`
        self.numbers_used = 0
        self.compiled: Compiled | None = None  # what ran last
        self.storages: list[weakref.ref[Storage]] = []
        self._begin_segment()

    def _begin_segment(self) -> None:
        self.parameters: list[Node] = []
        self.inputs: list[np.ndarray | Capture] = []
        self.places: dict[Storage, int] = {}  # for each argument, which input it is
        self.captured: dict[int, tuple[Capture, Node]] = {}
        self.checks: dict[Node, Check] = {}

    def emit(self, *call: Any) -> Any:
        """`call[0](*call[1:])`, for a pure function of nodes and hashable values."""
        found = self.built.get(call)
        return self.memo.remember(call, *call) if found is None else found

    def check(self, failed: Node, kind: type[DotfuseError], cause: str) -> None:
        self.checks.setdefault(failed, Check(kind, cause, user_source()))

    def _input(self, array: np.ndarray, holder: Capture | None = None) -> Node:
        node = self.emit(_parameter, len(self.parameters), array.dtype, array.shape)
        self.parameters.append(node)
        self.inputs.append(array if holder is None else holder)
        return node

    def value_of(self, storage: Storage) -> Node:
        """The node for storage that has only real memory."""
        if storage.known:
            if storage.fill is None or storage.trace is not self:
                return self.capture(storage.array)
            return self.emit(build.broadcast_to, self.number(storage.fill, storage.array.dtype), storage.array.shape)
        if storage.trace is not self:
            raise leaked()
        if storage.argument is not None:
            if storage.shared:  # it can change through its other name, so each use takes it as it is then
                return self.capture(storage.array)
            self.places[storage] = len(self.inputs)
        storage.node = node = self._input(storage.array)
        return node

    def number(self, value: Any, dtype: DType) -> Node:
        key = exact(value)
        self.numbers_used += 1
        if self.literals.varies((self.numbers_used, dtype), key) or id(value) in self.argument_floats:
            with np.errstate(over="ignore"):
                return self._input(np.array(value, dtype))
        return self.built.get((dtype, key)) or self.memo.remember((dtype, key), build.scalar, value, dtype)

    def immutable(self, value: Any) -> Node:
        """The nodes of an object with `as_graph`."""
        key = ("as_graph", id(value))
        nbytes = getattr(value, "nbytes", 0)
        return (self.built.get(key) or self.memo.remember(key, lambda: (value.as_graph(), value), nbytes=nbytes))[0]

    def capture(self, array: np.ndarray) -> Node:
        """The value that a plain array has now."""
        key: Any
        if array.base is not None and is_frozen(array):
            key = id(array) if type(array.base) is not np.ndarray else (address(array), array.strides)
        elif self.static:
            key = array.tobytes() if array.nbytes <= _KEYED_BY_CONTENT else None
            self.numbers_used += 1
            # It may have been made from number arguments, whose every value should not need new code.
            if key and self.literals.varies((self.numbers_used, array.dtype, array.shape), key):
                return self._input(as_array(array).copy())
        else:
            key = None
        if key is not None:
            key = (_constant, key, array.dtype, array.shape)
            return self.built.get(key) or self.memo.remember(key, _constant, as_array(array), nbytes=array.nbytes)
        if self.written and any(a.dirty and np.may_share_memory(a.array, array) for a in self.arguments):
            self.flush()
        capture, node = self.captured.get(id(array), (None, None))
        if capture is None or node is None or not capture.is_current():
            capture = self.lender.capture(as_array(array))
            node = (
                self.memo.remember(object(), _constant, capture.value, nbytes=array.nbytes)
                if self.static
                else self._input(capture.value, capture)
            )
            if capture.array is array:
                self.captured[id(array)] = capture, node
        return node

    def write(self, storage: Storage, node: Node) -> None:
        if storage.trace is not self:
            storage.shared, storage.trace, storage.argument = True, self, None
            self.storages.append(weakref.ref(storage))
        storage.node, storage.known, storage.fill = node, False, None
        if storage.argument is None and not storage.shared:
            storage.array = None
            return
        storage.dirty = True
        if storage.argument is not None:
            self.written.add(storage.argument)
        if storage.shared:
            self.flush()
        elif self.runs and self._has_alias(storage):
            self.aliased = self.aliased or not self.interrupted
            self.flush()

    def _has_alias(self, storage: Storage) -> bool:
        others = [other.array for other in self.arguments if other is not storage]
        others += [capture.array for capture, _ in self.captured.values()]
        return any(np.may_share_memory(storage.array, other) for other in others)

    def live_storages(self) -> list[Storage]:
        live = [storage for reference in self.storages if (storage := reference()) is not None]
        if len(live) < len(self.storages):
            self.storages = [weakref.ref(storage) for storage in live]
        return live

    def output_of(self, storage: Storage) -> Output:
        """A written argument is its own destination, unless a failed check must leave it as it was."""
        assert storage.node is not None
        in_place = storage.dirty and not self.checks and not self.interrupted and (self.runs or self.static)
        if in_place and storage in self.places and 0 not in storage.array.strides:
            return Output(storage.node, None, self.places[storage])
        return Output(storage.node, storage.order)

    def compile(self, outputs: list[Output]) -> tuple[Segment, list[np.ndarray]]:
        """The code for `outputs` and the checks so far, and the arrays to call it with."""
        self.lender.stop()
        inputs = [self._settled(held) if isinstance(held, Capture) else held for held in self.inputs]
        compiled = self.memo.compile(self.parameters, inputs, outputs + [Output(flag) for flag in self.checks])
        return Segment(compiled, tuple(self.checks.values())), inputs

    def _settled(self, capture: Capture) -> np.ndarray:
        if capture.samples and capture.samples != sample(capture.array):
            raise TracingError(
                f"an array of shape {capture.array.shape} changed after the function had used it",
                user_source(),
                "Write to it with an assignment or with out=, which jit can see coming.",
            )
        return capture.value

    def run(self) -> None:
        """Compute every array that is still in use, and make the writes."""
        live = self.live_storages()
        pending = [storage for storage in live if storage.dirty or storage.array is None]
        if pending or self.checks or not self.runs:
            outputs = [self.output_of(storage) for storage in pending]
            segment, inputs = self.compile(outputs)
            self.compiled = segment.compiled
            results = iter(segment.checked(segment.compiled.routine.call(*inputs)))
            for storage, output in zip(pending, outputs, strict=True):
                if not storage.dirty:
                    storage.array = next(results)
                elif output.destination is None and self.runs:
                    storage.array[...] = next(results)
        for storage in live:
            storage.node, storage.dirty = None, False
            storage.known = storage.known or (storage.shared and storage.argument is None)

    def interrupt(self) -> None:
        """Note that Python has seen values of this call."""
        if not self.runs:
            raise unsupported(
                "compiling ahead a function that indexes or writes to a plain array with traced values",
                "Pass that array as an argument, or just call the function.",
            )
        self.interrupted = True

    def flush(self) -> None:
        """Run what has been traced so far, and carry on from its results."""
        self.interrupt()
        active.trace = None  # the compiled code may call back into Python
        try:
            self.run()
        finally:
            active.trace = self
        self._begin_segment()

    def close(self) -> None:
        """Let go of the call's arrays. A traced array that outlives the call then stands for its value."""
        for storage in self.live_storages():
            if storage.node is None:
                storage.known = storage.shared = True
        self.arguments, self.lender = [], Lender()
        self._begin_segment()


def emit(function: Callable[..., Any], *arguments: Any) -> Any:
    return current().emit(function, *arguments)
