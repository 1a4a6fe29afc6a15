"""`jit`: what is kept between calls of a function, and the choice of path for each call."""

import functools
import inspect
import pickle
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from types import MethodType
from typing import Any, NamedTuple, overload
from weakref import ref

import numpy as np

from dotfuse.errors import ArgumentError, DTypeError, ShapeError
from dotfuse.frontends.executable import Executable
from dotfuse.frontends.numpy import blame, purity, trees
from dotfuse.frontends.numpy.calls import Call, Replay, trace_call
from dotfuse.frontends.numpy.rebinding import rebound
from dotfuse.frontends.numpy.segments import Literals, Memo
from dotfuse.frontends.numpy.trace import Trace, active
from dotfuse.frontends.numpy.trees import Static
from dotfuse.runtime.caches import Cache, array_holdings
from dotfuse.runtime.dispatch import Dispatcher

MAX_SIGNATURES = 256
MAX_REPLAYS = 32  # for one signature, whose number arguments are pinned to different values
MAX_STRUCTURES = 32
MAX_PROOFS = 4  # a function whose names are rebound more often than this is cheaper to trace at each call
_MISS = object()


class Settings(NamedTuple):
    static: frozenset[int | str]  # positions and names
    allow_excess_precision: bool
    pure: bool


class _Signature:
    """What is known about calls with the same structure, array types and other objects."""

    def __init__(self) -> None:
        self.watches: list[purity.Watch] | None = None  # None if the function must be traced at each call
        self.proofs = 0
        self.replays: tuple[Replay, ...] = ()
        self.written: set[int] = set()
        self.literals = Literals()
        self.misses = 0

    def holdings(self) -> Iterator[tuple[Any, int]]:
        for replay in self.replays:
            yield from replay.segment.compiled.holdings
            yield from array_holdings(feed for feed in replay.feeds if isinstance(feed, np.ndarray))


class Jitted:
    """A function that runs as compiled code."""

    # With `__call__` as a slot, a call reaches native code without a Python frame.
    __slots__ = (
        *("__call__", "__dict__", "__weakref__"),
        *("_dispatcher", "_expected", "_function", "_memo", "_nested", "_settings", "_signatures"),
    )
    __call__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings = function, settings
        self._memo = Memo(getattr(function, "__name__", "main").strip("<>"), settings.allow_excess_precision)
        self._signatures: Cache[Any, _Signature] = Cache(MAX_SIGNATURES)
        self._nested: Cache[Hashable, Dispatcher] = Cache(MAX_STRUCTURES)  # by structure; these take the leaves
        self._expected: tuple[Any, list[str]] | None = None  # the only arguments that it takes, in an Executable
        self._dispatcher = Dispatcher(self._on_miss)
        self.__call__ = self._dispatcher.call

    def _flatten(self, arguments: Sequence[Any], options: dict[str, Any]) -> tuple[Any, Any, Any, list[Any]]:
        if static := self._settings.static:
            arguments = [Static(value) if place in static else value for place, value in enumerate(arguments)]
            options = {name: Static(value) if name in static else value for name, value in options.items()}
        leaves: list[Any] = []
        structure = trees.flatten((*arguments, options) if options else tuple(arguments), leaves)
        return arguments, options, (structure, bool(options)), leaves

    def _on_miss(self, /, *arguments: Any, **options: Any) -> Any:
        if active.trace is not None:
            return rebound(self._function)(*arguments, **options)
        arguments, options, structure, leaves = self._flatten(arguments, options)
        if self._nested and (nested := self._nested.get(structure)) is not None:
            result = nested.call(
                *([x.value if type(x) is Static else x for x in leaves] if self._settings.static else leaves)
            )
            if result is not _MISS:
                return result
        call = Call(arguments, options, structure, leaves)
        if self._expected is not None:
            self._check_expected(call)
        signature = self._signature(call)
        result, replay, _ = self._prepare(signature, call, runs=True)
        if replay is None:
            return result
        self._add_native(signature, replay, call)
        return replay.run(call)

    def _signature(self, call: Call) -> _Signature:
        signature = self._signatures.get(call.key)
        if signature is not None and (signature.watches is None or purity.still_hold(signature.watches)):
            return signature
        if ref in map(type, call.key):
            for key in [key for key in list(self._signatures) if any(type(k) is ref and k() is None for k in key)]:
                self._signatures.drop(key)  # an argument has gone, such as a constant that was built in
        fresh = _Signature()
        if signature is not None:
            fresh.proofs, fresh.literals = signature.proofs + 1, signature.literals
            self._signatures.drop(call.key)
        if call.has_key and fresh.proofs < MAX_PROOFS:
            roots = [self._function, *call.objects, *trees.fixed_parts(call.structure[0])]
            fresh.watches = [] if self._settings.pure else purity.prove(roots)
        return self._signatures.add(call.key, fresh)

    def _prepare(self, signature: _Signature, call: Call, *, runs: bool) -> tuple[Any, Replay | None, Any]:
        """A replay that serves the call, or else its result; and the compiled code."""
        static = signature.watches is not None and not (runs and call.overlaps(signature.written))
        if static:
            for replay in signature.replays:
                if replay.serves(call):
                    return None, replay, replay.segment.compiled
        self._memo = memo = self._memo.renewed()
        trace = Trace(memo, signature.literals, static=static, runs=runs)
        trace.package = str(getattr(self._function, "__module__", "")).partition(".")[0]
        result, fresh = trace_call(self._function, trace, call)
        signature.written = signature.written | trace.written
        if fresh is not None:
            signature.replays = (fresh, *signature.replays[: MAX_REPLAYS - 1])
            self._signatures.add(call.key, signature, signature.holdings())
            return None, fresh, fresh.segment.compiled
        if static and not trace.aliased:
            signature.watches = None
        return result, None, trace.compiled

    def _add_native(self, signature: _Signature, replay: Replay, call: Call) -> None:
        # Some calls always miss, such as those with torch tensors, so entries are added ever more rarely.
        signature.misses += 1
        if (signature.misses > MAX_REPLAYS and signature.misses % 64) or signature.watches is None:
            return
        if replay.copied:  # the native guards know only of writes that the routine makes itself
            return
        dispatcher = self._dispatcher
        if call.options or any(call.structure[0][2]):
            dispatcher = self._nested.get(call.structure)  # type: ignore[assignment]
            if dispatcher is None:
                dispatcher = self._nested.add(call.structure, Dispatcher(lambda *_: _MISS))
        returns = replay.native_returns()
        finish = replay.finish if returns is None else None
        routine = replay.segment.compiled.routine
        dispatcher.add(
            call.leaves, routine, feeds=replay.feeds, returns=returns, watches=signature.watches, finish=finish
        )

    def compile(self, /, *arguments: Any, **options: Any) -> Executable:
        """Compile for arguments like these. No argument is written to."""
        if active.trace is not None:
            raise blame.unsupported("compile")
        call = Call(*self._flatten(arguments, options))
        compiled = self._prepare(self._signature(call), call, runs=False)[2]
        bound = Jitted(self._function, self._settings)
        bound._memo, bound._signatures, bound._expected = self._memo, self._signatures, (call.structure, _types(call))
        return Executable(compiled, bound.__call__, recipe=(_compile, (self, arguments, options)))

    def _check_expected(self, call: Call) -> None:
        assert self._expected is not None
        structure, types = self._expected
        if call.structure != structure:
            raise DTypeError("the arguments are not arranged like those that the function was compiled for")
        for number, (wanted, given) in enumerate(zip(types, _types(call), strict=True)):
            if wanted != given:
                kind = ShapeError if wanted.partition("[")[0] == given.partition("[")[0] else DTypeError
                raise kind(
                    f"argument {number} is {given}, but the function was compiled for {wanted}", blame.user_source()
                )

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> Any:
        found: Any = sys.modules.get(self.__module__) if self.__module__ != "__main__" else None
        for name in getattr(self, "__qualname__", "<").split("."):
            found = getattr(found, name, None)
        if found is self:
            return self.__qualname__
        if _pickling.is_under_way:  # the function may refer to this object, so it goes in the state
            return object.__new__, (Jitted,), (self._function, self._settings)
        import cloudpickle

        _pickling.is_under_way = True
        try:
            return pickle.loads, (cloudpickle.dumps(self),)
        finally:
            _pickling.is_under_way = False

    def __setstate__(self, state: tuple[Callable[..., Any], Settings]) -> None:
        Jitted.__init__(self, *state)

    def __repr__(self) -> str:
        return f"jit({self._function!r})"


class _Pickling(threading.local):
    is_under_way = False


_pickling = _Pickling()


class _Bound(functools.partial):
    """A jitted method of one object."""

    def compile(self, /, *arguments: Any, **options: Any) -> Executable:
        whole = self.func.compile(*self.args, *arguments, **options)  # type: ignore[attr-defined]
        return Executable(whole.compiled, MethodType(whole, *self.args), recipe=(_compile, (self, arguments, options)))


def _compile(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Executable:
    return function.compile(*arguments, **options)


def _types(call: Call) -> list[str]:
    arrays = (leaf if array is None else array for leaf, array in zip(call.leaves, call.arrays, strict=True))
    return [blame.describe(x) for x in arrays]


def _static_places(function: Callable[..., Any], numbers: Any, names: Any) -> frozenset[int | str]:
    """A static argument is static whether it comes by position or by name."""
    places = {
        *([numbers] if isinstance(numbers, int) else numbers or ()),
        *([names] if isinstance(names, str) else names or ()),
    }
    try:
        parameters = list(inspect.signature(function).parameters.values()) if places else []
    except ValueError:  # a built-in that does not say what it takes
        return frozenset(places)
    positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    kinds = {p.kind for p in parameters}
    for place in list(places):
        if isinstance(place, int) and -len(positional) <= place < len(positional):
            places |= {place % len(positional), positional[place]}
        elif place in positional:
            places.add(positional.index(place))
        elif (
            place not in {p.name for p in parameters}
            and (inspect.Parameter.VAR_KEYWORD if isinstance(place, str) else inspect.Parameter.VAR_POSITIONAL)
            not in kinds
        ):
            raise ArgumentError(f"{place!r} cannot be static: the function has no such parameter", blame.user_source())
    return frozenset(places)


@overload
def jit(function: Callable[..., Any], /, **settings: Any) -> Jitted: ...
@overload
def jit(**settings: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    allow_excess_precision: bool = True,
    pure: bool = False,
) -> Any:
    """Compile a plain NumPy function. Every call gives what the plain function would.

    Static arguments are passed as they are, and the function is compiled for each value. With `allow_excess_precision`,
    bf16 and f16 intermediates may stay in f32. `pure=True` promises that nothing the function reads, apart from its
    arguments, will change, so that it need be traced only once for each set of argument types.
    """

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise DTypeError(f"jit needs a function, not {type(function).__name__}", blame.user_source())
        static = _static_places(function, static_argnums, static_argnames)
        return Jitted(function, Settings(static, bool(allow_excess_precision), bool(pure)))

    return decorate if function is None else decorate(function)
