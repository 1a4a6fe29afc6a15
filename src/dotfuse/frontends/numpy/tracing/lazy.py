"""A call whose Python code runs in full. Its large arrays are lazy: they are computed when something needs them."""

import math
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from types import FunctionType, GeneratorType
from typing import Any

import numpy as np

from dotfuse.errors import DotfuseError
from dotfuse.frontends.constant import is_frozen
from dotfuse.frontends.numpy import blame, instrument, kinds
from dotfuse.frontends.numpy.array import Partial, Proxy, Traced, real_if_settled, replace_proxies
from dotfuse.frontends.numpy.calls import Call, is_lent
from dotfuse.frontends.numpy.instrument import CodeSite
from dotfuse.frontends.numpy.segments import Literals, Memo, Settings
from dotfuse.frontends.numpy.trace import Storage, active, settled
from dotfuse.frontends.numpy.tracing.realising import Handed, realised
from dotfuse.frontends.numpy.tracing.tracer import Abandoned, Thunk, TracedStep, Tracer, given
from dotfuse.ir.graph import Node
from dotfuse.ir.types import NARROW_FLOATS
from dotfuse.reports.account import Account
from dotfuse.runtime.arrays import as_view
from dotfuse.runtime.dispatch import ABSENT
from dotfuse.runtime.foreign import count_write

# What tracing costs, in the time that fusing saves on one element of a simple op, which is about a nanosecond.
STEP_COST = 7_000
LIGHT_STEP_COST = 2_000
OP_COST = 25_000
PART_COST = 100_000
UNCERTAINTY = 16  # that saving varies by this much with the op, the CPU and its caches
SMALL = 2 * OP_COST  # an op on fewer elements is left to NumPy
NARROW_WEIGHT = 16  # NumPy converts such floats one at a time
PATIENCE = 30_000_000  # a call that has lost this much is traced no further
PART_OPS = 128  # a part of this length ends with a turn of its loop, so that later turns can use it again
MAX_COMPILES = 8  # for one instruction, whose shapes or offsets must then depend on values

_LIGHT = kinds.SHALLOW | {id(operator.setitem), id(operator.iadd)}
_HOLDERS = kinds.ARRAYS | kinds.MUTABLE | {Traced, tuple}
_SUBSCRIPTS = (operator.getitem, operator.setitem)
_STORED = "an array is stored"
_PRODUCTS = frozenset({"matmul", "dot", "inner", "tensordot"})


def _weight(x: Any) -> int:
    return math.prod(x.shape) * (NARROW_WEIGHT if x.dtype in NARROW_FLOATS else 1)


def _work(arrays: list[Any]) -> int:
    largest, total = max(weights := list(map(_weight, arrays))), math.prod(weights)
    if largest < SMALL <= total:
        try:
            return math.prod(np.broadcast_shapes(*(x.shape for x in arrays)))
        except ValueError:  # they are not operands of a ufunc
            pass
    return largest


def _has_arrays(step: TracedStep) -> bool:
    """A long list is known by its first items."""
    operands = [x[:2] if type(x) is list else x for x in (*step.arguments, *step.options.values())]
    return any(isinstance(x, np.ndarray | Proxy) for x in kinds.collect(operands, []))


def _overlaps(things: list[Any], arrays: Iterable[np.ndarray]) -> bool:
    return any(type(x) in kinds.ARRAYS and np.may_share_memory(x, array) for array in arrays for x in things)


def _view(array: np.ndarray, key: Any) -> np.ndarray | None:
    """`array[key]`, if that is a view or an element."""
    parts = key if type(key) is tuple else (key,)
    if kinds.collect(parts, []) or any(type(part) in (list, tuple, range, bool, np.bool_) for part in parts):
        return None
    try:
        return array[parts if ... in parts else (*parts, ...)]
    except (IndexError, TypeError, ValueError):
        return None


class LazyRun(Tracer):
    """Real arrays are never out of date: a write to one is made before the next step."""

    def __init__(self, memo: Memo, literals: Literals, settings: Settings, compiles: Counter[CodeSite]) -> None:
        super().__init__(memo, literals, settings)
        self.compiles = compiles
        self.traces_all = settings.strict or settings.traces_all
        self.saved = self.cost = 0
        self.account: Account | None = None  # kept only if it is asked for
        self.lent: dict[int, np.ndarray] = {}  # the arguments that are other libraries' arrays
        self.contents: dict[int, bytes] = {}  # of those, before anything could have written to them
        self.done: dict[tuple[CodeSite, int], Any] = {}  # by visit, the steps that a recording has run already
        self.visits: Counter[CodeSite] = Counter()

    def begin_segment(self) -> None:
        super().begin_segment()
        self.wrappers: dict[int, Traced] = {}
        self.new_sites: set[CodeSite] = set()  # those that built what no earlier part had
        self.undo: list[tuple[Storage, Node | None, bool]] = []
        self.ops, self.is_dirty = 0, False

    @property
    def pays(self) -> bool:
        return self.saved > self.cost or self.settings.strict or bool(self.lent)

    @property
    def is_close(self) -> bool:
        """Whether only timing can tell that it pays."""
        return self.saved < UNCERTAINTY * self.cost and not (self.settings.strict or self.lent)

    def run(self, function: Any, call: Call) -> Any:
        self.lent = {id(leaf): as_view(leaf) for leaf in call.leaves if is_lent(leaf)}
        self.traces_all |= bool(self.lent)
        outer, active.handed = active.handed, Handed()
        try:
            result = self.call_traced(TracedStep(function, call.arguments, call.options))
        except Abandoned:
            raise self.abandoned from None  # type: ignore[misc]
        finally:
            self.flush()
            active.handed = outer
            for leaf in call.leaves if self.contents else ():
                if id(leaf) in self.contents and self.contents[id(leaf)] != self.lent[id(leaf)].tobytes():
                    count_write(leaf)
        return realised(result) if settled else result

    def _expose(self, arrays: list[Any]) -> None:
        """They may be about to be written to. If they are a tensor's memory, its contents will tell."""
        for key, memory in self.lent.items():
            if key not in self.contents and _overlaps(arrays, [memory]):
                self.contents[key] = memory.tobytes()

    def stop(self, reason: DotfuseError) -> None:
        """Trace no more of this call."""
        self.flush()
        self._note(lambda: reason)
        active.call = active.trace = None  # the rest runs as it is, `finally` blocks too
        self.saved = 0
        if self.settings.strict:
            self.abandoned = type(reason)(reason.cause, reason.source, reason.hint or "It runs without strict=True.")
            raise Abandoned

    def _note(self, reason: Callable[[], DotfuseError]) -> None:
        if self.account is not None:
            found = reason()
            count = self.account.breaks.get(key := (found.source, found.cause), (found, 0))[1]
            self.account.breaks[key] = found, count + 1

    def take(self, site: CodeSite, step: TracedStep) -> Thunk:
        if self.is_dirty or (self.ops >= PART_OPS and step.function is instrument.looped):
            self.flush()  # only now has a step that wrote let go of its operands
        if self.done:
            self.visits[site] += 1
            if (site, self.visits[site]) in self.done:
                return given(self.done.pop((site, self.visits[site])))
        # While no array is lazy, some steps run unexamined, unless they get an array or what may hold one.
        is_idle = id(step.function) in _LIGHT and not (self.storages or self.traces_all or site.in_generator)
        if is_idle and (_HOLDERS if settled else kinds.ARRAYS).isdisjoint(map(type, step.arguments)):
            self.cost, active.trace = self.cost + LIGHT_STEP_COST, None
            return step.run()
        self.place, self.numbers_used = site, 0
        self.cost += STEP_COST
        if self.cost - self.saved > PATIENCE and not self.pays:
            self.stop(blame.unsupported("the rest of a call that has so many small steps"))
            return step.realised().run()
        if settled:
            step.arguments = list(map(real_if_settled, step.arguments))
        if self.lent:
            step.arguments = [self.lent.get(id(x), x) for x in step.arguments]
        return self.perform(step)

    def leave(self, step: TracedStep, reason: DotfuseError | None = None) -> Thunk:
        is_work = reason is not None or (
            (self.account is not None or self.settings.strict) and step.function is not setattr and _has_arrays(step)
        )
        if is_work and self.settings.strict and (reason is None or isinstance(reason, blame.REFUSALS)):
            self.stop(reason or blame.unsupported(step.name))
        if self.flush() or is_work:
            self._note(lambda: reason or blame.unsupported(step.name))
        step = step.realised() if self._may_hold_proxies(step) else step
        self._expose(step.objects() if self.lent else [])
        thunk, active.trace = step.run(), None
        if reason is not None and self.settings.strict:
            thunk()  # if NumPy too finds fault with it, that is an error which the function may catch
            self.stop(reason)
        return thunk

    def store(self, step: TracedStep, holder: Any) -> Thunk:
        name, is_free = step.variable if holder is ABSENT else ("", True)
        is_safe = not is_free and name not in active.handed.variables  # its own variable, which no closure took out
        if self._may_hold_proxies(step) and not is_safe:
            kept = 0 if holder is None or holder is ABSENT else 1  # the holder may be long, and stays where it is
            rest, step.options = realised((tuple(step.arguments[kept:]), step.options), lambda: self._split(_STORED))
            step.arguments = *step.arguments[:kept], *rest
        return step.run()

    def _may_hold_proxies(self, step: TracedStep) -> bool:
        return bool(self.storages or settled) or FunctionType in map(type, step.arguments)  # a closure may, later

    def _split(self, cause: str) -> None:
        if self.flush():
            self._note(lambda: DotfuseError(cause, blame.user_source()))

    def is_safe_iterator(self, thing: Any) -> bool:
        kind = type(thing)
        return kind in kinds.PLAIN_ITERATORS or (kind is GeneratorType and instrument.is_instrumented(thing.gi_code))

    def compute(self, step: TracedStep, arrays: list[Any]) -> Thunk:
        if any(type(x) is Traced and x.storage.known for x in arrays):
            step.arguments, step.options = replace_proxies((tuple(step.arguments), step.options), real_if_settled)
            arrays = step.objects()
        function, arguments = step.function, step.arguments
        if not arrays or kinds.makes_post_op(function):
            return self.store(step, None) if arrays else step.run()
        is_lazy = self.traces_all or any(issubclass(type(x), Proxy) for x in arrays)
        if arguments and type(target := arguments[0]) in kinds.ARRAYS:
            view = _view(target, arguments[1]) if function in _SUBSCRIPTS else None
            if function is operator.setitem and not is_lazy and _overlaps([target], self.inputs):
                self._split("this changes an array that a lazy one has yet to read")
            if function is getattr or (function in _SUBSCRIPTS and not is_lazy):
                return step.run()
            # As an input, a view gives the same code at every offset.
            if view is not None and function is operator.getitem and (view.ndim or not self.settings.strict):
                return step.run()
            if view is not None:
                step = TracedStep(function, (view, (), *arguments[2:]), {})
        if not (is_lazy or _work(arrays) >= SMALL or _overlaps(arrays, self.inputs)):  # NumPy may write to them
            return step.run()
        if isinstance(result := self._traced(step, arrays), DotfuseError):
            return self.leave(TracedStep(function, arguments, step.options), result)
        return given(result)

    def adopted(self, thing: Any) -> Any:
        if type(thing) in kinds.ARRAYS and id(thing) not in self.wrappers and not is_frozen(thing):
            self.wrappers[id(thing)] = self.borrow(thing)
            self.wrappers[id(thing)].original = thing
        return self.wrappers.get(id(thing), thing)

    def _traced(self, step: TracedStep, arrays: list[Any]) -> Any:
        """The result, or else an error, with all as it was."""
        if self.compiles[self.place] >= MAX_COMPILES and not self.settings.strict and step.function is not getattr:
            return blame.unsupported("an operation whose shapes keep changing")
        self.data = {id(x) for x in step.arguments if type(x) is float or type(x) in kinds.SCALARS}
        self.undo, load = [], self.memo.load
        result = self.by_rule(step)
        results = result if issubclass(type(result), tuple | list) else [result]
        if not self.settings.strict:
            result = next((x.reason for x in results if isinstance(x, Partial)), result)
        is_view = not self.undo and any(type(x) is Traced and x.storage.borrowed for x in results)
        if is_view and np.memmap in map(type, arrays):
            result = blame.unsupported("a view of a memory map")
        if self.memo.load > load:
            self.new_sites.add(self.place)
        if self.checks and not isinstance(result, DotfuseError):  # an error must come from the step that causes it
            self._note(lambda: DotfuseError("this step may raise an error, so it is done at once", blame.user_source()))
            result = self._run() or result
        if isinstance(result, DotfuseError):
            for storage, node, dirty in reversed(self.undo):
                storage.node, storage.dirty = node, dirty
            self.checks, self.is_dirty = {}, False
            return result
        if self.is_dirty:
            self._note(lambda: DotfuseError("a write to a real array is made at once", blame.user_source()))
        if made := [x for x in results if type(x) is Traced and (self.undo or not (x.window or x.storage.borrowed))]:
            is_product = step.function.__name__ in _PRODUCTS and made[0].dtype.char in "fdFD"  # BLAS is as quick
            self.saved += max(_weight(x) for x in (made if is_product else made + arrays) if not isinstance(x, Partial))
        self.cost += OP_COST
        self.ops += 1
        return replace_proxies(result, lambda x: x if type(x) is not Traced or x.original is None else x.original)

    def write(self, storage: Storage, node: Node) -> None:
        self.undo.append((storage, storage.node, storage.dirty))
        super().write(storage, node)
        self.is_dirty |= storage.borrowed
        self._expose([storage.array])

    def flush(self) -> bool:
        """Compute every lazy array that is still in use. Gives whether there was one."""
        before = self.cost
        if self.storages:
            self._run()
        return self.cost != before

    def _run(self) -> DotfuseError | None:
        """If a check fails, this gives its error and changes nothing."""
        live = [storage for reference in self.storages if (storage := reference()) is not None]
        pending = [storage for storage in live if storage.dirty or storage.array is None]
        if pending or self.checks:
            outputs, compiles = list(map(self.output_of, pending)), self.memo.compiles
            segment = self.compile(outputs)
            self.compiles.update(self.new_sites if self.memo.compiles > compiles else ())
            self.cost += PART_COST
            if self.account is not None:
                self.account.parts.append(segment.compiled)
            results = segment.compiled.routine.call(*self.inputs)
            if error := segment.failure(results):
                self.refusal = error
                return error
            new = iter(results)
            for storage, output in zip(pending, outputs, strict=True):
                if not storage.dirty:
                    storage.array = next(new)
                elif output.destination is None:
                    storage.array[...] = next(new)
        for storage in live:
            storage.node, storage.dirty, storage.known = None, False, True
            settled.add(weakref.ref(storage, settled.discard))
        self.begin_segment()
        return None
