"""The first try at a call: trace all of it, run nothing, and change nothing.

It is given up at the first step that needs values or would have an effect, so the call can then start again.
"""

import contextvars
import inspect
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from dotfuse.errors import DotfuseError
from dotfuse.frontends.constant import is_frozen
from dotfuse.frontends.numpy import blame, kinds, trees
from dotfuse.frontends.numpy.array import Proxy, Traced
from dotfuse.frontends.numpy.calls import NUMBER_TYPES, Call
from dotfuse.frontends.numpy.instrument import CodeSite, Instrumented
from dotfuse.frontends.numpy.library import respelled
from dotfuse.frontends.numpy.library.functions.indexing import Picked
from dotfuse.frontends.numpy.library.operands import lift
from dotfuse.frontends.numpy.scalars import Number
from dotfuse.frontends.numpy.segments import Literals, Memo, Output, Settings
from dotfuse.frontends.numpy.trace import Storage, active
from dotfuse.frontends.numpy.tracing.replay import Fixed, Pick, Replay, ViewOf, layout_of
from dotfuse.frontends.numpy.tracing.tracer import Abandoned, Thunk, TracedStep, Tracer, given
from dotfuse.frontends.numpy.tracing.watches import MAX_WATCHED, Watches
from dotfuse.ir.graph import Node
from dotfuse.runtime.arrays import is_addressable
from dotfuse.runtime.dispatch import ABSENT, Argument, Result

MAX_OPS = 1 << 16  # distinct ones; compiling this many takes about 15 s
# Python's own steps are traced a hundred times slower than they run, which only the ops among them can repay.
MAX_STEPS, STEPS_PER_OP = 30_000, 16


class Recording(Tracer):
    is_recording = True

    def __init__(self, memo: Memo, literals: Literals, settings: Settings) -> None:
        super().__init__(memo, literals, settings)
        self.watches = Watches()
        self.positions: dict[Storage, int] = {}  # of arguments, and then of captured arrays
        self.captured: dict[int, Traced] = {}
        self.containers: set[int] = set()  # those that the arguments came in
        self.pinned: set[int] = set()  # the number arguments whose values the trace depends on
        self.is_aliased = False  # it was given up because of where this call's arrays lie
        self.generators: list[Any] = []
        self.visits: Counter[CodeSite] = Counter()
        self.done: dict[tuple[CodeSite, int], Any] = {}  # the results of steps that ran, which must not run again
        self.steps, self.first_load, self.leaves, self.ops = 0, memo.load, 0, 0

    def stop(self, reason: DotfuseError | str) -> NoReturn:
        self.abandoned = self.abandoned or (blame.unsupported(reason) if isinstance(reason, str) else reason)
        raise Abandoned

    def take(self, site: CodeSite, step: TracedStep) -> Thunk:
        self.steps, self.site = self.steps + 1, site
        self.visits[site] += 1
        is_long = self.steps > MAX_STEPS + STEPS_PER_OP * self.ops or self.memo.load - self.first_load > MAX_OPS
        if self.abandoned is not None or (is_long and not self.settings.strict):
            self.stop("a loop that unrolls to so many steps")
        return self.perform(step)

    def leave(self, step: TracedStep, reason: DotfuseError | None = None) -> Thunk:
        if not self.trusts or reason is not None:
            self.stop(reason or step.name)
        key, call = (self.site, self.visits[self.site]), step.realised(lambda: self.stop(step.name)).run()
        return lambda: self.done.setdefault(key, call())

    def store(self, step: TracedStep, holder: Any) -> Thunk:
        name, is_free = step.variable if holder is ABSENT else ("", False)
        is_outside = is_free and name in ("", *self.watches.variables)
        is_outside |= holder is not ABSENT and id(holder) in self.watches.outside
        if id(holder) in self.containers or (is_outside and not self.trusts):
            self.stop("a change that outlives the call")
        return self.leave(step) if is_outside else step.run()

    def compute(self, step: TracedStep, arrays: list[Any]) -> Thunk:
        if not arrays and step.function in kinds.OPERATORS and type(step.arguments[0]) in kinds.ATOMS:
            return step.run()
        self.ops += bool(arrays)
        result = self.by_rule(step)
        return self.stop(result) if isinstance(result, DotfuseError) else given(result)

    def adopted(self, thing: Any) -> Any:
        """An array from outside is read anew at each call."""
        if type(thing) not in kinds.ARRAYS or id(thing) not in self.watches.outside:
            return thing
        if id(thing) not in self.captured and not self.settings.pure and not is_frozen(thing):
            if type(thing) is not np.ndarray or not is_addressable(thing):
                self.stop(f"this {type(thing).__name__} of {thing.dtype}")
            x = self.captured[id(thing)] = self.borrow(thing)
            self.positions[x.storage] = self.leaves + len(self.captured) - 1
        return self.captured.get(id(thing), thing)

    def capture(self, array: np.ndarray) -> Node:
        return x.node if (x := self.adopted(array)) is not array else super().capture(array)

    def is_safe_iterator(self, thing: Any) -> bool:
        is_built_in = type(thing).__module__ in ("builtins", "itertools", "numpy") and issubclass(type(thing), Iterator)
        return is_built_in and id(thing) not in self.watches.outside

    def comparing(self, a: Any, b: Any) -> None:
        """Whether two arguments are one object is not part of a call's key."""
        given = [x for x in (a, b) if id(x) in self.containers or (type(x) is Traced and x.storage.borrowed)]
        are_old = len(given) + sum(id(x) in self.watches.outside for x in (a, b)) > 1
        if given and are_old and a is not b and a.__class__ is b.__class__:
            self.stop("comparing the identities of arguments")

    def entering(self, function: Any, code: Instrumented, call: Thunk) -> Thunk:
        if function.__globals__ is not vars(respelled):
            self.watches.function(function, code.globals_read, any(function is x for x in self.objects))
            self._check_watches()
        if code.code.co_flags & inspect.CO_GENERATOR:
            self.generators.append(call())
            return given(self.generators[-1])
        return call

    def _run_and_close(self, step: TracedStep) -> Any:
        """A generator's `finally` must run while it can still be stopped from having an effect."""
        try:
            return self.call_traced(step)
        finally:
            outer, active.call, active.trace = active.call, self, self
            while self.generators:
                with suppress(Abandoned, Exception):
                    self.generators.pop().close()
            active.call = outer

    def reading(self, owner: Any, name: str, stored: Any) -> None:
        self.watches.attribute(owner, name, stored)
        self._check_watches()

    def _check_watches(self) -> None:
        if self.watches.size > MAX_WATCHED and not self.trusts:
            self.stop(f"a function that reaches more than {MAX_WATCHED} objects")

    def record(self, function: Any, call: Call) -> Replay | None:
        """None if it was given up. `abandoned` then says why, unless the function raised an error."""
        self.leaves, self.objects, outer = len(call.leaves), call.objects, active.trace
        # The promise of `pure` does not cover arguments.
        self.trusts = self.settings.pure and all(kinds.is_constant(x) or type(x) is FunctionType for x in call.objects)
        arguments, options = call.rebuilt([self._stand_in(call, place) for place in range(self.leaves)])
        self.containers = set(map(id, trees.containers_in([*arguments, *options.values()], call.objects))) - {id(())}
        self.watches.enter((function, *call.objects, *trees.keys_in(call.structure[0])))
        try:
            self._check_watches()
            # NumPy's error state is in the context, which must be as it was however the function ends.
            result = contextvars.copy_context().run(self._run_and_close, TracedStep(function, arguments, options))
            return None if self.abandoned else self._replay(call, result)
        except DotfuseError as error:
            self.abandoned = error.with_traceback(None)
        except (Abandoned, Exception):  # the next try meets the function's own error again
            pass
        finally:
            active.trace, self.positions, self.captured = outer, {}, {}
            self.begin_segment()
        self.memo.trim(self.first_load + MAX_OPS // 64)  # a long trace is not worth its memory
        return None

    def _stand_in(self, call: Call, place: int) -> Any:
        leaf, array = call.leaves[place], call.arrays[place]
        if array is None:
            return leaf
        x = self.borrow(array)
        x.is_scalar = type(leaf) in NUMBER_TYPES or type(leaf) in kinds.SCALARS
        self.positions[x.storage] = place
        if type(leaf) not in NUMBER_TYPES:
            return x
        self.has_numbers = True
        return Number(leaf, x, frozenset([place]), self)

    def _replay(self, call: Call, result: Any) -> Replay:
        written = [storage for storage in self.borrowed if storage.dirty]
        if any(map(self.has_alias, written)):
            self.is_aliased = True
            self.stop("a write to an array that overlaps another")
        leaves: list[Any] = []
        structure = trees.flatten(self._opened(result, set()), leaves, MAX_WATCHED)
        leaves = list(map(self.adopted, leaves))
        picks, outputs = self._picks(leaves)
        copied, count = [], len(outputs)
        for storage in written:
            outputs.append(self.output_of(storage))
            if outputs[-1].destination is None:
                copied.append((self.positions[storage], count))
                count += 1
        feeds: list[Any] = list(self.inputs)
        for storage, number in self.borrowed.items():
            if self.positions[storage] not in self.pinned:
                feeds[number] = self.positions[storage]
        captured = [x.storage.array for x in self.captured.values()]
        return Replay(
            segment=self.compile(outputs),
            feeds=feeds,
            captured=captured,
            layouts=list(map(layout_of, captured)),
            watches=[] if self.trusts else self.watches.all(),
            pinned={place: trees.exact(call.leaves[place]) for place in self.pinned},
            written=[self.positions[storage] for storage in written],
            copied=copied,
            structure=structure,
            picks=picks,
        )

    def _opened(self, thing: Any, seen: set[int]) -> Any:
        """A result in which each new object is a container."""
        kind, is_old = type(thing), id(thing) in self.containers or id(thing) in self.watches.outside
        is_new = not is_old and kind.__new__ is object.__new__ and not kind.__module__.startswith(("dotfuse.", "numpy"))
        if not (trees.is_container(kind) or (is_new and kind.__dictoffset__ and not hasattr(kind, "__slots__"))):
            return thing
        if id(thing) in self.containers or (not isinstance(thing, tuple) and (is_old or id(thing) in seen)):
            self.stop("returning a container that is not new, or one twice")
        seen.add(id(thing))
        if not trees.is_container(kind):
            return trees.Instance(kind, self._opened(vars(thing), seen))
        items = [self._opened(item, seen) for item in (thing.values() if kind in trees.MAPPINGS else thing)]
        return trees.assemble(kind, thing, items)

    def _picks(self, leaves: list[Any]) -> tuple[list[Pick], list[Output]]:
        distinct = {id(leaf): leaf for leaf in leaves}.values()
        sharers = Counter(leaf.storage for leaf in distinct if type(leaf) is Traced)
        plain = [x for x in distinct if type(x) is np.ndarray and x.flags.writeable]
        if any(np.may_share_memory(a, b) for a, b in combinations(plain, 2)):
            self.stop("returning views of one plain array")
        wholes: dict[Storage, Result] = {}  # results that are returned through several views
        outputs: list[Output] = []
        picks: dict[int, Pick] = {}
        for leaf in distinct:
            if type(leaf) is not Traced and not (type(leaf) is np.ndarray and is_addressable(leaf)):
                if not (isinstance(leaf, Proxy) or kinds.is_value(leaf) or id(leaf) in self.watches.outside):
                    self.stop(f"returning a new {type(leaf).__name__}")
                picks[id(leaf)] = Fixed(leaf.plain() if isinstance(leaf, Proxy) else leaf)
                continue
            x = lift(leaf)
            storage = x.storage
            parent = storage.parent.storage if type(storage) is Picked and not self.settings.strict else None
            if parent is not None and (parent.borrowed or parent in sharers):
                self.stop("returning a view whose place depends on values")
            if storage.borrowed:
                argument = Argument(self.positions[storage])
                picks[id(leaf)] = ViewOf(argument, storage.order, x.window) if x.window else argument
            elif sharers[storage] > 1 and not x.is_scalar:
                if storage not in wholes:
                    wholes[storage] = Result(len(outputs))
                    outputs.append(Output(storage.node or self.value_of(storage), storage.order))
                picks[id(leaf)] = ViewOf(wholes[storage], storage.order, x.layout)
            else:
                picks[id(leaf)] = Result(len(outputs), x.is_scalar)
                outputs.append(Output(x.node, x.order))
        return [picks[id(leaf)] for leaf in leaves], outputs
