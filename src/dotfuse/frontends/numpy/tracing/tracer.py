"""The choice at each step of a traced function: record it, follow it, let it run, or stop tracing for it.

A step is let run only if it is known to leave arrays alone. So nothing else ever sees a traced array, or changes a real
one that is still to be read.
"""

import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dotfuse.arrays import strided
from dotfuse.errors import DotfuseError
from dotfuse.frontends.numpy import blame, instrument, kinds
from dotfuse.frontends.numpy.array import Proxy, Traced, real_if_settled, replace_proxies
from dotfuse.frontends.numpy.instrument import CodeSite
from dotfuse.frontends.numpy.library import respelled, traced_call
from dotfuse.frontends.numpy.trace import Storage, Trace, active, settled
from dotfuse.frontends.numpy.tracing.realising import realised
from dotfuse.runtime.arrays import is_addressable

Thunk = Callable[[], Any]
_QUIET = {"ignore", "warn"}
HANDLERS: dict[int, Callable[["Tracer", "TracedStep"], Thunk]] = {}  # for built-in functions, by identity


class Abandoned(BaseException):
    """Unwinds the traced function. The user's `except Exception` does not see it."""


class TracedStep:
    __slots__ = ("arguments", "function", "options")

    def __init__(self, function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> None:
        self.function, self.arguments, self.options = function, arguments, options

    def run(self) -> Thunk:
        if type(self.function) is kinds.Method:
            return partial(getattr(self.arguments[0], self.function.__name__), *self.arguments[1:], **self.options)
        return partial(self.function, *self.arguments, **self.options)

    def via(self, function: Any, *first: Any) -> "TracedStep":
        return TracedStep(function, (*first, *self.arguments), self.options)

    def objects(self) -> list[Any]:
        return kinds.collect(self.arguments, kinds.collect(self.options.values(), []) if self.options else [])

    def realised(self, compute: Callable[[], None] | None = None) -> "TracedStep":
        return TracedStep(*realised((self.function, tuple(self.arguments), self.options), compute))

    @property
    def variable(self) -> tuple[str, bool]:
        """For a store to one: its name in a closure, if it is not a global, and whether it is another function's."""
        return (self.arguments[1], self.arguments[2]) if len(self.arguments) > 1 else ("", True)

    @property
    def name(self) -> str:
        function, arguments = self.function, self.arguments
        if function is getattr or function is setattr or type(function) is kinds.Method:
            member = function.__name__ if type(function) is kinds.Method else arguments[1]
            return f"{blame.name_of(arguments[0].__class__)}.{member}"
        if any(
            function is each for each in (instrument.unknown, instrument.stored, instrument.imported, kinds.natively)
        ):
            return "this statement"
        if getattr(function, "__module__", None) in (instrument.__name__, "_operator"):
            return f"this use of {' and '.join(dict.fromkeys(blame.name_of(x.__class__) for x in arguments))}"
        return blame.name_of(function)


def hook(site: CodeSite, function: Any, /, *arguments: Any, **options: Any) -> Thunk:
    if function is operator.call and arguments:
        function, arguments = arguments[0], arguments[1:]
    tracer = active.call
    # Only a generator can be resumed by code that is not traced, or outlive the call.
    if tracer is not None and not (site.in_generator and active.trace is None):
        active.trace = tracer
        return tracer.take(site, TracedStep(function, arguments, options))
    if function is instrument.looped:
        return given(tracer is not None or bool(settled))
    if not settled:
        return partial(function, *arguments, **options)
    if id(function) in kinds.SHALLOW:
        return partial(function, *map(real_if_settled, arguments), **options)
    return TracedStep(function, arguments, options).realised().run()


def given(value: Any) -> Thunk:
    return lambda: value


class Tracer(Trace):
    """What recording and lazy runs share."""

    in_rule = False
    missed: DotfuseError | None = None  # why the rule under way wanted values
    refusal: DotfuseError | None = None  # the last error of a rule
    abandoned: DotfuseError | None = None

    @abstractmethod
    def take(self, site: CodeSite, step: TracedStep) -> Thunk:
        """What the function is to call in place of a step."""

    @abstractmethod
    def compute(self, step: TracedStep, arrays: list[Any]) -> Thunk:
        """A step of a pure function, whose operands hold only values and `arrays`."""

    @abstractmethod
    def store(self, step: TracedStep, holder: Any) -> Thunk:
        """A step that puts its operands in `holder`, which is ABSENT for a variable and None for a new object."""

    @abstractmethod
    def leave(self, step: TracedStep, reason: DotfuseError | None = None) -> Thunk:
        """A step that cannot be traced."""

    @abstractmethod
    def adopted(self, thing: Any) -> Any:
        """An operand as a rule is to get it."""

    @abstractmethod
    def is_safe_iterator(self, thing: Any) -> bool:
        """Whether it gives its next item with no code run unseen."""

    def entering(self, function: Any, code: instrument.Instrumented, call: Thunk) -> Thunk:
        """A Python function is about to be followed."""
        return call

    def reading(self, owner: Any, name: str, stored: Any) -> None:
        """An attribute is about to be read. `stored` is what the class has under that name."""

    def comparing(self, a: Any, b: Any) -> None:
        """Two identities are about to be compared."""

    def call_traced(self, step: TracedStep) -> Any:
        outer, active.call = (active.call, active.trace), self
        try:
            result = hook(_ENTRY, step.function, *step.arguments, **step.options)()
        except Exception:
            if self.abandoned is None:
                raise
        finally:
            active.call, active.trace = outer
        if self.abandoned is not None:  # the function may have caught it
            raise Abandoned
        return result

    def perform(self, step: TracedStep) -> Thunk:
        function, kind = step.function, type(step.function)
        if handler := HANDLERS.get(id(function)):
            return handler(self, step)
        if kinds.is_pure(function):
            return self.perform_pure(step)
        if kind is FunctionType:
            return self.follow(step)
        if kind is MethodType:
            return self.perform(step.via(function.__func__, function.__self__))
        if kind is BuiltinFunctionType and not isinstance(function.__self__, ModuleType | type | None):
            return self.perform(step.via(kinds.method(function.__name__), function.__self__))
        if issubclass(kind, partial) and kind.__call__ is partial.__call__:
            return self.perform(
                TracedStep(function.func, (*function.args, *step.arguments), function.keywords | step.options)
            )
        if issubclass(kind, kinds.Inlined):
            return self.perform(step.via(function.__wrapped__))
        call = kinds.class_attribute(kind.__mro__, "__call__")
        if handler := HANDLERS.get(id(call)):
            return handler(self, step)
        if self.is_followed(call, step):
            self.reading(function, "__call__", call)
            return self.follow(step.via(call, function))
        return self.leave(step)

    def perform_pure(self, step: TracedStep) -> Thunk:
        arrays = step.objects()
        for x in arrays:
            if type(x) not in kinds.ARRAYS and not issubclass(type(x), Proxy) and not kinds.is_constant(x):
                return self.leave(step)
        return self.compute(step, arrays)

    def is_followed(self, function: Any, step: TracedStep) -> bool:
        """Another installed package is followed only while that puts off computing a traced array."""
        if type(function) is not FunctionType:
            return False
        if type(wrapped := vars(function).get("__wrapped__")) is FunctionType and self.is_followed(wrapped, step):
            return True  # a decorator's
        if blame.is_library(scope := function.__globals__):
            return scope is vars(respelled)
        is_users = blame.package_of(scope) == self.settings.package or not blame.is_installed(scope)
        return is_users or (bool(self.storages) and any(isinstance(x, Proxy) for x in step.objects()))

    def follow(self, step: TracedStep) -> Thunk:
        function = step.function
        if id(function.__code__) in kinds.HARMLESS_CODE:
            return step.run()
        if not (code := self.is_followed(function, step) and instrument.instrumented(function.__code__, hook)):
            return self.leave(step)
        copy = FunctionType(code.code, function.__globals__, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
        return self.entering(function, code, partial(copy, *step.arguments, **step.options))

    def borrow(self, array: np.ndarray) -> Traced:
        """A traced array that reads and writes the user's memory."""
        if not is_addressable(array):
            raise blame.unsupported(f"an array of {array.dtype}{'' if array.flags.aligned else ' that is misaligned'}")
        order = None if array.flags.c_contiguous else strided.memory_order(array.shape, array.strides)
        storage = Storage(self, self.input(np.asarray(array)), order, array)
        storage.borrowed, storage.writeable = True, array.flags.writeable
        self.borrowed[storage] = len(self.inputs) - 1
        return Traced(storage, array.dtype, array.shape)

    def by_rule(self, step: TracedStep) -> Any:
        """The traced result. Or, if the library cannot trace this for whatever reason, an error that says why."""
        if not _QUIET.issuperset(np.geterr().values()) and any(hasattr(x, "dtype") for x in step.objects()):
            return blame.unsupported("a step that is to raise floating-point errors")
        self.in_rule, self.missed = True, None
        try:
            result = traced_call(step.function, *replace_proxies((tuple(step.arguments), step.options), self.adopted))
        except DotfuseError as error:
            result = self.refusal = type(error)(error.cause, error.source, error.hint)  # this one holds no frames
        except Exception:
            result = blame.unsupported(f"this form of {step.name}")
        finally:
            self.in_rule = False
        return self.missed or result

    def need_values(self, reason: DotfuseError) -> None:
        if self.in_rule:
            self.missed = reason  # NumPy may catch the error, and go on another way
            raise TypeError(reason.cause)
        self.leave(TracedStep(instrument.unknown, (), {}), reason)


_ENTRY = CodeSite(hook.__code__)
