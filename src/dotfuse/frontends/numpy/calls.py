"""One call of a jitted function: its arguments, its trace, and what can be kept for the next call."""

import sys
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from dotfuse.errors import DotfuseError, DTypeError
from dotfuse.frontends.constant import Constant
from dotfuse.frontends.numpy import blame, library, namespace, trees, views  # noqa: F401 (library fills the tables)
from dotfuse.frontends.numpy.array import Proxy, Traced
from dotfuse.frontends.numpy.captures import sample
from dotfuse.frontends.numpy.operands import lift
from dotfuse.frontends.numpy.reach import Reach
from dotfuse.frontends.numpy.rebinding import rebound
from dotfuse.frontends.numpy.scalars import Number
from dotfuse.frontends.numpy.segments import Output, Segment
from dotfuse.frontends.numpy.settling import Settler
from dotfuse.frontends.numpy.trace import Storage, Trace, exact
from dotfuse.frontends.numpy.trees import Static, Structure, Substitute
from dotfuse.frontends.numpy.views import View
from dotfuse.ir.types import C128, F64, S64
from dotfuse.runtime.arrays import as_array, as_view
from dotfuse.runtime.dispatch import Argument, Result
from dotfuse.runtime.foreign import count_write, is_tensor
from dotfuse.runtime.threads import get_num_threads

_NUMBER_TYPES = {int: S64, float: F64, complex: C128}
_PLAIN_RESULTS = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype, type, Constant)


def _array_of(leaf: Any) -> np.ndarray | None:
    kind = type(leaf)
    if kind in _NUMBER_TYPES:
        return np.array(leaf, _NUMBER_TYPES[kind]) if kind is not int or -(2**63) <= leaf < 2**63 else None
    if kind is Traced:  # it outlived an earlier call
        return as_array(np.asarray(leaf))
    if kind is np.matrix:
        raise DTypeError("np.matrix is not supported, since its operators differ", hint="Pass np.asarray(matrix).")
    if hasattr(kind, "as_graph") or isinstance(leaf, str | bytes):
        return None
    return as_array(leaf) if isinstance(leaf, np.ndarray | np.generic) or hasattr(kind, "__dlpack__") else None


def _object_key(value: Any) -> Any:
    """None if it has no key. An object that is known by identity is not kept alive."""
    try:
        if type(value).__hash__ is object.__hash__ and type(value).__weakrefoffset__:
            return weakref.ref(value)
        hash(key := trees.value_key(value))
    except TypeError:
        return None
    return key


class Call:
    """`leaves` are the arguments, flattened. Each has an array, or else is one of the `objects`."""

    __slots__ = ("arguments", "arrays", "has_key", "key", "leaves", "objects", "options", "structure")

    def __init__(self, arguments: Sequence[Any], options: dict[str, Any], structure: Any, leaves: list[Any]) -> None:
        self.arguments, self.options, self.structure = arguments, options, structure
        self.leaves: list[Any] = []
        self.arrays: list[Any] = []
        self.objects: list[Any] = []
        self.has_key = True
        keys: list[Any] = [structure, get_num_threads()]  # a plan is for one number of threads
        for leaf in leaves:
            kind = type(leaf)
            array = as_array(leaf) if kind is np.ndarray else None if kind is Static else _array_of(leaf)
            if array is None:
                leaf = leaf.value if kind is Static else leaf
                self.objects.append(leaf)
                key = _object_key(leaf)
                self.has_key &= key is not None
            else:
                key = kind, array.dtype, array.shape, array.strides, _is_writeable(leaf, array)
            self.leaves.append(leaf)
            self.arrays.append(array)
            keys.append(key)
        self.key = tuple(keys)

    def overlaps(self, written: set[int]) -> bool:
        arrays = self.arrays
        others = [place for place, array in enumerate(arrays) if array is not None]
        return any(i != j and np.may_share_memory(arrays[i], arrays[j]) for i in written for j in others)

    def copy_back(self, written: set[int]) -> None:
        """An argument that had to be copied, being misaligned or byte-swapped, gets what was written to the copy."""
        for place in written:
            leaf, array = self.leaves[place], self.arrays[place]
            if leaf is not array and (isinstance(leaf, np.ndarray) or is_tensor(leaf)):
                count_write(leaf)
                if not np.may_share_memory(own := as_view(leaf), array):
                    own[...] = array


def _is_writeable(leaf: Any, array: np.ndarray) -> bool:
    if array.flags.owndata and is_tensor(leaf):  # it had to be copied
        return as_view(leaf).flags.writeable
    return (leaf if isinstance(leaf, np.ndarray) else array).flags.writeable


class ArgumentView(NamedTuple):
    position: int
    order: views.Order | None
    view: View


class ResultView(NamedTuple):
    number: int
    order: views.Order | None
    view: View


class Fixed(NamedTuple):
    value: Any


Pick = Result | Argument | ArgumentView | ResultView | Fixed


class Replay(NamedTuple):
    """A trace that serves later calls without running the function."""

    segment: Segment
    feeds: list[int | np.ndarray]  # for each input, a leaf's position or a fixed array
    pinned: dict[int, Hashable]  # the number arguments that must have these values
    written: set[int]
    copied: list[tuple[int, int]]  # results to copy into arguments, once the checks have passed
    structure: Structure
    picks: list[Pick]

    def serves(self, call: Call) -> bool:
        return all(exact(call.leaves[place]) == value for place, value in self.pinned.items())

    def run(self, call: Call) -> Any:
        inputs = [call.arrays[feed] if type(feed) is int else feed for feed in self.feeds]
        result = self.finish(self.segment.compiled.routine.call(*inputs), *call.leaves)
        call.copy_back(self.written - {place for place, _ in self.copied})
        return result

    def finish(self, results: Sequence[np.ndarray], *leaves: Any) -> Any:
        self.segment.checked(results)
        for place, number in self.copied:
            as_view(leaves[place])[...] = results[number]
            count_write(leaves[place])
        return trees.unflatten(self.structure, iter([_picked(pick, results, leaves) for pick in self.picks]))

    def native_returns(self) -> Any:
        """What the native call path can give back with no help, if that is the whole result."""
        if self.segment.checks or self.copied or not all(type(pick) in (Result, Argument) for pick in self.picks):
            return None
        if self.structure is None:
            return self.picks[0]
        return tuple(self.picks) if self.structure == (tuple, None, (None,) * len(self.picks)) else None


def _picked(pick: Any, results: Sequence[np.ndarray], leaves: Sequence[Any]) -> Any:
    if type(pick) is Result:
        return results[pick.number][()] if pick.scalar else results[pick.number]
    if type(pick) is Fixed:
        return pick.value
    if type(pick) is Argument:
        return leaves[pick.position]
    array = results[pick.number] if type(pick) is ResultView else as_array(leaves[pick.position])
    return views.view_of(array.transpose(pick.order) if pick.order else array, pick.view)


def _has_other_name(leaf: Any, array: np.ndarray, trace: Trace) -> bool:
    """Whether the function may also get at an argument's memory as a plain array."""
    reach = trace.lender.reach
    if reach is None or not trace.runs or isinstance(leaf, (np.generic, *_NUMBER_TYPES)):
        return False
    if leaf is not array and issubclass(type(leaf), np.ndarray) and reach.overlaps(leaf) and not reach.overlaps(array):
        raise blame.unsupported(
            "a misaligned or byte-swapped argument that the function also reaches by another name", "Pass a copy."
        )
    return not reach.is_complete or reach.overlaps(array)


def _stand_ins(trace: Trace, call: Call) -> list[Any]:
    given = list(call.leaves)
    for place, (leaf, array) in enumerate(zip(call.leaves, call.arrays, strict=True)):
        is_number = type(leaf) in _NUMBER_TYPES
        if array is None or (is_number and not trace.static):
            if type(leaf) is float:
                trace.argument_floats.add(id(leaf))
            continue
        order = None if array.flags.c_contiguous else views.memory_order(array.shape, array.strides)
        storage = Storage(trace, None, order, array)
        storage.argument, storage.writeable = place, _is_writeable(leaf, array)
        trace.arguments.append(storage)
        storage.shared = _has_other_name(leaf, array, trace)
        if not storage.shared:
            trace.value_of(storage)
        given[place] = Traced(storage, array.dtype, array.shape, None, is_number or isinstance(leaf, np.generic))
        if is_number:
            given[place], trace.has_numbers = Number(leaf, given[place], frozenset([place]), trace), True
    return given


def _replay(trace: Trace, call: Call, result: Any) -> Replay | None:
    leaves: list[Any] = []
    structure = trees.flatten(result, leaves)
    if not all(isinstance(leaf, (Proxy, np.ndarray, *_PLAIN_RESULTS)) for leaf in leaves):
        return None
    distinct = {id(leaf): leaf for leaf in leaves}.values()
    sharers = Counter(leaf.storage for leaf in distinct if type(leaf) is Traced)
    plain = [leaf for leaf in distinct if type(leaf) is np.ndarray and leaf.flags.writeable]
    memory = [storage.array for storage in sharers if storage.known and storage.shared]
    if any(np.may_share_memory(a, b) for a, b in combinations(plain + memory, 2)):
        return None
    wholes: dict[Storage, int] = {}  # results that are returned through several views
    outputs: list[Output] = []
    picks: dict[int, Pick] = {}
    for leaf in leaves:
        if id(leaf) in picks:
            continue
        if type(leaf) is not Traced and type(leaf) is not np.ndarray:
            picks[id(leaf)] = Fixed(leaf.plain() if isinstance(leaf, Proxy) else leaf)
        elif (place := (x := lift(leaf)).storage.argument) is not None and x.storage.trace is trace:
            picks[id(leaf)] = ArgumentView(place, x.storage.order, x.window) if x.window else Argument(place)
        elif sharers[storage := x.storage] > 1 and not x.is_scalar:
            if storage not in wholes:
                wholes[storage] = len(outputs)
                outputs.append(Output(storage.node or trace.value_of(storage), storage.order))
            picks[id(leaf)] = ResultView(wholes[storage], storage.order, x.layout)
        else:
            picks[id(leaf)] = Result(len(outputs), x.is_scalar)
            outputs.append(Output(x.node, x.order))
    copied, count = [], len(outputs)
    for storage in trace.arguments:
        if storage.dirty:
            outputs.append(trace.output_of(storage))
            if outputs[-1].destination is None:
                copied.append((storage.argument, count))
                count += 1
    segment, inputs = trace.compile(outputs)
    feeds: list[Any] = list(inputs)
    for storage, number in trace.places.items():
        if storage.argument not in trace.pinned:
            feeds[number] = storage.argument
    pinned = {place: exact(call.leaves[place]) for place in trace.pinned}
    return Replay(segment, feeds, pinned, trace.written, copied, structure, [picks[id(leaf)] for leaf in leaves])  # type: ignore[arg-type]


def _run_function(function: Callable[..., Any], trace: Trace, call: Call, made: list[Substitute]) -> Any:
    given = iter(_stand_ins(trace, call))
    chosen = trace.lender.reach.changing_containers() if trace.lender.reach and trace.runs else {}
    arguments = [trees.substitute(argument, given, made, chosen) for argument in call.arguments]
    options = {name: trees.substitute(value, given, made, chosen) for name, value in call.options.items()}
    try:
        return rebound(function)(*arguments, **options)
    except Exception as error:
        if not isinstance(error, DotfuseError) and (refusal := trace.refusal or blame.scipy_failure(error)):
            raise refusal from None
        raise


def _sampled_arguments(trace: Trace, call: Call) -> list[tuple[np.ndarray, bytes]]:
    """A last defence, against a name for an argument that only an installed library holds."""
    pairs = zip(call.leaves, call.arrays, strict=True)
    return [(x, sample(x)) for leaf, x in pairs if leaf is x and not _has_other_name(leaf, x, trace)]


def trace_call(function: Callable[..., Any], trace: Trace, call: Call) -> tuple[Any, Replay | None]:
    """Gives a replay, not yet run, if the trace can serve other calls. Otherwise it runs, and gives the result."""
    made: list[Substitute] = []
    trace.lender.entry = sys._getframe()
    if not trace.static:
        trace.lender.reach = Reach([function, *call.objects], trace.package)
    samples = [] if trace.static else _sampled_arguments(trace, call)
    size_before = trace.memo.load
    try:
        namespace.enter(trace)
        try:
            result = _run_function(function, trace, call, made)
            trace.memo.longest_trace = max(trace.memo.longest_trace, trace.memo.load - size_before)
            is_repeatable = trace.static and not trace.interrupted and not any(item.has_changed for item in made)
            if is_repeatable and (replay := _replay(trace, call, result)):
                return None, replay
        finally:
            namespace.leave(trace)
        if not trace.interrupted and any(sample(array) != before for array, before in samples):
            raise blame.TracingError(
                "an argument was changed through another name while the function was traced",
                blame.user_source(),
                "Write to the parameter itself, or pass a copy.",
            )
        trace.static = False
        trace.run()
        call.copy_back(trace.written if trace.runs else set())
    finally:
        trace.close()
    settler = Settler(trace, made, call.leaves)
    settler.update_arguments()
    result = settler.settled(result)
    holders = settler.others
    del settler, made
    if trace.live_storages() or trace.has_numbers:  # something else still holds a proxy
        Settler(trace, [], call.leaves).search([*holders, function, *call.objects, result])
    return result, None
