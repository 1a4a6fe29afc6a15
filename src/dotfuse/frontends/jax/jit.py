"""The jitted function: JAX traces it, dotfuse compiles it, and calls go from JAX's buffers to native code."""

import inspect
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial, update_wrapper
from operator import attrgetter, call
from types import MethodType
from typing import Any

import jax
import numpy as np

from dotfuse.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from dotfuse.frontends.executable import Executable
from dotfuse.frontends.jax import internals
from dotfuse.frontends.jax.internals import ArrayImpl, is_debugging, is_untraced, trace_context
from dotfuse.frontends.jax.notices import left_to_xla
from dotfuse.frontends.jax.translate import translate
from dotfuse.frontends.jax.values import placeholder, to_numpy, wrapper
from dotfuse.frontends.xla_flags import excess_precision
from dotfuse.program.options import Options
from dotfuse.reuse.planner import Planner
from dotfuse.runtime.caches import Cache
from dotfuse.runtime.parallel.threads import get_num_threads

_MAX_PROGRAMS = 256  # for each function; the oldest is dropped

_flatten = jax.tree_util.default_registry.flatten
_aval = attrgetter("aval")
_ONLY_ARRAYS = frozenset({ArrayImpl})
_tracing_for_dotfuse = ContextVar("tracing_for_dotfuse", default=False)


def jit(fun: Callable[..., Any] | None = None, /, *, allow_excess_precision: bool | None = None, **options: Any) -> Any:
    """Like `jax.jit`, whose options it takes. Where `allow_excess_precision` is None, XLA_FLAGS decides."""
    if fun is None:
        return partial(jit, allow_excess_precision=allow_excess_precision, **options)
    if not callable(fun):
        raise DTypeError(f"jit needs a function, but got {type(fun).__name__}")
    return Jitted(fun, allow_excess_precision, options)


class _Program:
    """The function compiled for one kind of arguments."""

    def __init__(self, traced: Any, allow_excess_precision: bool, planner: Planner) -> None:
        jaxpr = traced.jaxpr
        graph = translate(jaxpr, traced.fun_name)
        self.compiled = planner.compile(graph, Options(allow_excess_precision=allow_excess_precision))
        self.in_avals, self.wrappers = jaxpr.in_avals, [wrapper(aval) for aval in jaxpr.out_avals]
        self.run, self.unflatten = self.compiled.routine.call, traced.out_tree.unflatten
        self.readers = [internals.reader(aval) for aval in jaxpr.in_avals]
        self.donated = _usable_donations(traced)

    def __call__(self, leaves: list[Any], only_arrays: bool) -> Any:
        results = self.run(*(map(call, self.readers, leaves) if only_arrays else map(to_numpy, leaves, self.in_avals)))
        for number in self.donated:
            if isinstance(leaves[number], jax.Array):
                leaves[number].delete()
        return self.unflatten(list(map(call, self.wrappers, results)))

    def call_checked(self, arguments: Any, tree: Any) -> Any:
        """Run on `arguments`, which must have the structure `tree` and the types that this was compiled for."""
        if not is_untraced():
            hint = "Call the jitted function itself."
            raise UnsupportedError("an executable cannot run under grad, vmap or jit", hint=hint)
        leaves, found = _flatten(arguments)
        if found != tree:
            raise DTypeError(f"this was compiled for the arguments {tree}, but got {found}")
        for number, (given, wanted) in enumerate(zip(map(_checked_aval, leaves), self.in_avals, strict=True)):
            if (given.shape, given.dtype) != (wanted.shape, wanted.dtype):
                kind = ShapeError if given.dtype == wanted.dtype else DTypeError
                raise kind(f"array {number} of the arguments must be {wanted}, but it is {given}")
        return self(leaves, _ONLY_ARRAYS.issuperset(map(type, leaves)))


def _usable_donations(traced: Any) -> list[int]:
    """As in JAX, a donated argument is given up only if a result of its type can take its place."""
    wanted = Counter((aval.shape, aval.dtype) for aval in traced.jaxpr.out_avals)
    usable = []
    for number, argument in enumerate(jax.tree.leaves(traced.args_info)):
        if argument.donated and wanted[argument.shape, argument.dtype]:
            wanted[argument.shape, argument.dtype] -= 1
            usable.append(number)
    return usable


class Lowered:
    """JAX's lowered function, except that dotfuse compiles it."""

    def __init__(self, traced: Any, allow_excess_precision: bool | None) -> None:
        self._traced, self._allow_excess_precision = traced, allow_excess_precision

    def compile(self) -> Executable:
        """As in JAX, the result is called without the static arguments."""
        program = _Program(self._traced, excess_precision(self._allow_excess_precision), Planner())
        tree = self._traced.in_tree
        return Executable(program.compiled, lambda *args, **kwargs: program.call_checked((args, kwargs), tree))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._traced.lower(), name)


class Jitted:
    def __init__(self, fun: Callable[..., Any], allow_excess_precision: bool | None, options: dict[str, Any]) -> None:
        update_wrapper(self, fun, updated=())
        self._fun, self._allow_excess_precision, self._options = fun, allow_excess_precision, options
        try:
            self._on_xla = jax.jit(fun, **options)
        except (TypeError, ValueError) as error:
            kind = DTypeError if isinstance(error, TypeError) else ArgumentError
            raise kind(f"JAX refuses the options {options}: {error}") from None
        self.eval_shape, self.trace = self._on_xla.eval_shape, self._on_xla.trace
        self._static = _static_places(fun, options.get("static_argnums"), options.get("static_argnames"))
        # JAX keeps each trace too, with the arrays that it captured.
        forget_traces = self._on_xla.clear_cache
        self._programs: Cache[Hashable, _Program] = Cache(_MAX_PROGRAMS, lambda *_: forget_traces())
        self._planner = Planner()
        self._hooks = [internals.CacheHook(cache.clear) for cache in (self._programs, self._planner)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Under grad, vmap or an outer jit, JAX must see the function's own equations.
        if not is_untraced() or is_debugging():
            self._report_handover()
            return self._on_xla(*args, **kwargs)
        program, leaves, only_arrays = self._find(args, kwargs)
        return program(leaves, only_arrays)

    def compile(self, *args: Any, **kwargs: Any) -> Executable:
        """The program for arguments like these, to look inside or to call with the same static arguments."""
        program = self._find(args, kwargs)[0]
        dynamic, static = self._separated(args, kwargs)
        tree = _flatten(dynamic)[1]

        def run(*args: Any, **kwargs: Any) -> Any:
            given, given_static = self._separated(args, kwargs)
            if given_static != static:
                raise ArgumentError(f"this was compiled for {_spelled(static)}, but got {_spelled(given_static)}")
            return program.call_checked(given, tree)

        # A pickle holds the types of the arrays, and not their values.
        positional, named = tree.unflatten(map(placeholder, program.in_avals))
        for place, _, value in static:
            (named if isinstance(place, str) else positional)[place] = value
        return Executable(program.compiled, run, recipe=(partial(self.compile, **named), tuple(positional)))

    def lower(self, *args: Any, **kwargs: Any) -> "Lowered":
        return Lowered(self._traced(args, kwargs), self._allow_excess_precision)

    def clear_cache(self) -> None:
        self._programs.clear()
        self._planner.clear()
        self._on_xla.clear_cache()

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        before = _tracing_for_dotfuse.set(True)
        try:
            return self._on_xla.trace(*args, **kwargs)
        finally:
            _tracing_for_dotfuse.reset(before)

    def _report_handover(self) -> None:
        if not _tracing_for_dotfuse.get():
            debugging = "disable_jit, debug_nans or debug_infs is on"
            reason = debugging if is_untraced() else "it is called under a transformation such as grad, vmap or jax.jit"
            left_to_xla(f"the function {getattr(self, '__qualname__', type(self._fun).__name__)}", reason)

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Program, list[Any], bool]:
        dynamic, static = self._separated(args, kwargs) if self._static else ((args, kwargs), ())
        leaves, tree = _flatten(dynamic)
        only_arrays = _ONLY_ARRAYS.issuperset(map(type, leaves))
        key = tree, static, trace_context(), get_num_threads(), *map(_aval if only_arrays else _checked_aval, leaves)
        program = self._programs.get(key)
        if program is None:
            traced = self._traced(args, kwargs)
            program = _Program(traced, excess_precision(self._allow_excess_precision), self._planner)
            captured = [(x, x.nbytes) for x in traced.jaxpr.consts if isinstance(x, np.ndarray | jax.Array)]
            self._programs.add(key, program, program.compiled.holdings + captured)
        return program, leaves, only_arrays

    def _separated(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
        """The arguments with None for each static one, and the static ones."""
        positional, named, static = list(args), dict(kwargs), []
        for place in self._static:
            holder: Any = named if isinstance(place, str) else positional
            if place in named if isinstance(place, str) else -len(args) <= place < len(args):
                value, holder[place] = holder[place], None
                try:
                    hash(value)
                except TypeError:
                    cause = f"static argument {place!r} must be hashable, but it is a {type(value).__name__}"
                    raise ArgumentError(cause) from None
                static.append((place, type(value), value))
        return (positional, named), tuple(static)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return Jitted, (self._fun, self._allow_excess_precision, self._options)


def _spelled(static: tuple[Any, ...]) -> str:
    return f"the static arguments { ({place: value for place, _, value in static}) }"


def _checked_aval(leaf: Any) -> Any:
    try:
        return jax.typeof(leaf)
    except ValueError as error:  # a masked array
        raise ArgumentError(str(error)) from None
    except TypeError:
        if isinstance(leaf, np.ndarray):
            raise DTypeError(f"JAX has no arrays of {leaf.dtype}", hint="Convert it with astype.") from None
        hint = "Name it in static_argnums or static_argnames."
        raise DTypeError(f"an argument of type {type(leaf).__name__} is not a JAX value", hint=hint) from None
    except OverflowError:
        raise ArgumentError(f"the argument {leaf} does not fit JAX's integer type") from None


def _static_places(fun: Callable[..., Any], numbers: Any, names: Any) -> Sequence[int | str]:
    """Positions and names. As in JAX, where only one kind is given, the signature supplies the other."""
    given: list[int | str] = []
    for places in (numbers, names):
        given += places if isinstance(places, Iterable) and not isinstance(places, str) else [places]
    given = [place for place in given if place is not None]
    if not given or (numbers is not None and names is not None):
        return given
    try:
        parameters = inspect.signature(fun).parameters.values()
    except ValueError:
        return given
    for number, parameter in enumerate(parameters):
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and (number in given or parameter.name in given):
            given += number, parameter.name
    return list(dict.fromkeys(given))
