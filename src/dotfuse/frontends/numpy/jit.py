"""`jit`: what is kept between calls of a function, and the choice of path for each call."""

import functools
import inspect
import logging
import pickle
import sys
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from types import MethodType
from typing import Any, overload
from weakref import ref

import numpy as np

from dotfuse.errors import ArgumentError, DotfuseError, DTypeError, LimitError, ShapeError
from dotfuse.frontends.executable import Executable, SplitExecutable
from dotfuse.frontends.numpy import (
    blame,
    trees,
)
from dotfuse.frontends.numpy.calls import Call, has_identity
from dotfuse.frontends.numpy.kinds import SCALARS, Inlined
from dotfuse.frontends.numpy.rent import Rent
from dotfuse.frontends.numpy.segments import Literals, Memo, Settings
from dotfuse.frontends.numpy.tracing import handlers  # noqa: F401 (handlers fills a table)
from dotfuse.frontends.numpy.tracing.lazy import LazyRun
from dotfuse.frontends.numpy.tracing.recording import Recording
from dotfuse.frontends.numpy.tracing.replay import Failed, Replay
from dotfuse.frontends.numpy.tracing.watches import MAX_WATCHED, still_hold
from dotfuse.frontends.numpy.trees import Static
from dotfuse.reports.account import Account
from dotfuse.runtime.caches import Cache, array_holdings
from dotfuse.runtime.dispatch import Dispatcher

log = logging.getLogger("dotfuse.numpy")

MAX_SIGNATURES = 256
MAX_REPLAYS = 32  # for one signature, whose number arguments are pinned to different values
MAX_STRUCTURES = 32
MAX_REPEATS = 64  # recordings that give no new code; after so many, what they rest on never holds for long
OUTGROWN = 4  # a plain call that takes this many times longer than the traced one did may now be worth tracing
_RACED = frozenset(2 * 4**n for n in range(12))  # after these lazy runs, the plain function gets a try
EXACT_VERDICTS = 16  # after so many choices of the plain function, one holds for all arguments of like kinds and sizes
_LOOSE = frozenset({int, float, complex, tuple, list, dict, *SCALARS})
_ANY_NUMBER_OF = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_MISS = object()


class _Signature:
    """What is known about calls with the same structure, array types and other objects."""

    def __init__(self, objects: Sequence[Any], on_death: Callable[[Any], Any]) -> None:
        # Each is in the key by its address, which no other object may take.
        self.objects = [ref(x, on_death) if type(x).__weakrefoffset__ else x for x in objects if has_identity(x)]
        self.replays: tuple[Replay, ...] = ()
        self.tries = 2  # at recording; the first call may set things up
        self.obstacle: DotfuseError | None = None  # why the last recording was given up
        self.literals = Literals()
        self.compiles: Counter[Any] = Counter()
        self.misses = self.runs = 0
        self.rent = 0.0  # the seconds that the plain function has taken

    def holdings(self) -> Iterator[tuple[Any, int]]:
        for replay in self.replays:
            yield from replay.segment.compiled.holdings
            yield from array_holdings(x for x in (*replay.feeds, *replay.captured) if isinstance(x, np.ndarray))


@dataclass(slots=True)
class _Race:
    """The plain function is called for as long as it is no slower than this."""

    seconds: float
    lead: float = 0  # what it has won lately, so that one slow call does not end it


class Jitted(Inlined):
    """A function that runs as compiled code."""

    # With `__call__` as a slot, a call reaches native code without a Python frame.
    __slots__ = (
        *("__call__", "__dict__", "__weakref__", "_dispatcher", "_expected", "_function", "_has_logged", "_memo"),
        *("_nested", "_plain", "_rent", "_repeats", "_settings", "_signatures", "_verdicts"),
    )
    __call__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings = function, settings
        self._memo = Memo(getattr(function, "__name__", "main").strip("<>"), settings.allow_excess_precision)
        self._signatures: Cache[Any, _Signature] = Cache(MAX_SIGNATURES)
        self._nested: Cache[Hashable, Dispatcher] = Cache(MAX_STRUCTURES)  # by structure; these take the leaves
        self._plain: Cache[Hashable, _Race] = Cache(MAX_SIGNATURES)
        self._expected: tuple[Any, list[str]] | None = None  # the only arguments that it takes, in an Executable
        self._repeats, self._verdicts, self._has_logged = 0, 0, False
        self._rent = Rent()
        self._dispatcher = Dispatcher(self._on_miss)
        self.__call__ = self._dispatcher.call

    def _rough_key(self, arguments: Sequence[Any], options: dict[str, Any]) -> tuple[Any, ...]:
        """The plain function is always right, so any key will do for choosing it. These are quick."""
        things = (*arguments, *options.values()) if options else arguments
        if self._verdicts > EXACT_VERDICTS:
            return tuple([x.size.bit_length() if type(x) is np.ndarray else type(x) for x in things])
        return tuple(
            [x.shape if (kind := type(x)) is np.ndarray else kind if kind in _LOOSE else id(x) for x in things]
        )

    def _flatten(self, arguments: Sequence[Any], options: dict[str, Any]) -> tuple[Any, list[Any]]:
        """Arguments that are too many or too deep to take apart are leaves as they are, and have no structure."""
        if static := self._settings.static:
            arguments = [Static(value) if place in static else value for place, value in enumerate(arguments)]
            options = {name: Static(value) if name in static else value for name, value in options.items()}
        leaves: list[Any] = []
        try:
            structure = trees.flatten((*arguments, options) if options else tuple(arguments), leaves, MAX_WATCHED)
        except LimitError:
            return None, [x for x in (*arguments, *options.values()) if not trees.is_container(type(x))]
        return (structure, bool(options)), leaves

    def _on_miss(self, /, *arguments: Any, **options: Any) -> Any:
        if self._plain and (race := self._plain.get(key := self._rough_key(arguments, options))):
            if self._expected is not None:
                self._check_expected(Call(arguments, options, *self._flatten(arguments, options)))
            start = perf_counter()
            result = self._function(*arguments, **options)
            if (lead := race.lead + race.seconds - (perf_counter() - start)) < 0:
                self._plain.drop(key)
            race.lead = lead if lead < race.seconds else race.seconds
            return result
        structure, leaves = self._flatten(arguments, options)
        try:
            if self._nested and (nested := self._nested.get(structure)) is not None:
                values = [x.value if type(x) is Static else x for x in leaves] if self._settings.static else leaves
                result = nested.call(*values)
                if result is not _MISS:
                    return result
            call = Call(arguments, options, structure, leaves)
            if self._expected is not None:
                self._check_expected(call)
            signature = self._signature(call)
            if not signature.replays and self._rent.is_cheaper(call, signature.rent):
                return self._run_rented(signature, call)
            replay, recording = self._replay(signature, call)
            if replay is not None and not replay.writes_to_an_alias(call):
                self._add_native(signature, replay, call)
                return replay.run(call)
        except Failed as failure:
            error = failure.args[0]
        else:
            result, run = self._run_lazily(signature, call, recording)
            self._log(run, signature.obstacle)
            return result
        return self._run_after(error, arguments, options)

    def _run_rented(self, signature: _Signature, call: Call) -> Any:
        if not self._has_logged:
            self._has_logged = True
            log.warning("dotfuse: %s meets ever new sizes, so NumPy takes small ones until they recur", self._memo.name)
        start = perf_counter()
        result = self._function(*call.arguments, **call.options)
        signature.rent += self._rent.paid(call, perf_counter() - start)
        return result

    def _run_after(self, failure: DotfuseError, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        """A lazy run meets the same fault, with the function's earlier writes made and its handlers in place."""
        call = Call(arguments, options, *self._flatten(arguments, options))
        with blame.explained(lambda: failure):
            return LazyRun(self._memo, Literals(), self._settings, Counter()).run(self._function, call)

    def _signature(self, call: Call) -> _Signature:
        signatures, key = self._signatures, call.key
        return signatures.get(key) or signatures.add(key, _Signature(call.objects, lambda _: signatures.drop(key)))

    def _replay(self, signature: _Signature, call: Call) -> tuple[Replay | None, Recording | None]:
        """A replay for the call, or else the recording that failed to make one, if there was any."""
        for replay in signature.replays:
            if replay.serves(call):
                if replay.is_current():
                    return replay, None
                signature.replays = tuple(other for other in signature.replays if other is not replay)
        if not self._can_record(signature, call):
            return None, None
        (memo := self._memo).trim()
        recording, compiles = Recording(memo, signature.literals, self._settings), memo.compiles
        start = perf_counter() - memo.seconds_compiling
        fresh = recording.record(self._function, call)
        if fresh is not None and not signature.replays and not (self._settings.strict or self._settings.traces_all):
            self._rent.bought(perf_counter() - memo.seconds_compiling - start)
        self._repeats += memo.compiles == compiles
        if fresh is not None:
            signature.replays = (fresh, *signature.replays[: MAX_REPLAYS - 1])
            self._signatures.add(call.key, signature, signature.holdings())
        return fresh, recording

    def _run_lazily(self, signature: _Signature, call: Call, recording: Recording | None) -> tuple[Any, LazyRun]:
        (memo := self._memo).trim()
        run = LazyRun(memo, signature.literals, self._settings, signature.compiles)
        run.account = None if self._has_logged else Account([], {}, memo.name)
        run.done = recording.done if recording else {}
        start = perf_counter() - memo.seconds_compiling
        with blame.explained(lambda: run.refusal or getattr(recording, "refusal", None)):
            result = run.run(self._function, call)
        if recording is not None and not recording.is_aliased:
            signature.obstacle = recording.abandoned
            signature.tries = 0 if still_hold(recording.watches.all()) else max(signature.tries - 1, 0)
        seconds, signature.runs = perf_counter() - memo.seconds_compiling - start, signature.runs + 1
        if not self._can_record(signature, call) and (not run.pays or (run.is_close and signature.runs in _RACED)):
            self._verdicts += 1
            self._plain.add(
                self._rough_key(call.arguments, call.options), _Race(seconds * (1 if run.pays else OUTGROWN))
            )
        return result, run

    def _can_record(self, signature: _Signature, call: Call) -> bool:
        return signature.tries > 0 and self._repeats < MAX_REPEATS and call.can_be_recorded

    def _log(self, run: LazyRun, obstacle: DotfuseError | None) -> None:
        if run.account is not None and (run.account.breaks or not run.pays):
            self._has_logged, (reason, _) = True, next(iter(run.account.breaks.values()), (obstacle, 0))
            how = "runs in parts, or on NumPy if quicker" if run.pays else "is left to NumPy, as tracing costs more"
            why = f": {reason.cause}\n  {reason.source}" if reason else ""
            log.warning("dotfuse: %s %s%s\n  compile(...).explain() gives each break.", self._memo.name, how, why)

    def _add_native(self, signature: _Signature, replay: Replay, call: Call) -> None:
        # Some calls always miss, such as those with torch tensors, so entries are added ever more rarely.
        signature.misses += 1
        if signature.misses > MAX_REPLAYS and signature.misses % 64:
            return
        if replay.copied:  # the native guards know only of writes that the routine makes itself
            return
        count = len(call.leaves)
        returns = replay.native_returns(count)
        dispatcher, finish = self._dispatcher, functools.partial(self._finish, replay)
        if call.options or any(call.structure[0][2]):
            nested = self._nested.get(call.structure)
            dispatcher = self._nested.add(call.structure, Dispatcher(lambda *_: _MISS)) if nested is None else nested
            finish = functools.partial(replay.finish)
        feeds = [replay.captured[x - count] if type(x) is int and x >= count else x for x in replay.feeds]
        routine, last = replay.segment.compiled.routine, finish if returns is None else None
        dispatcher.add(call.leaves, routine, feeds=feeds, returns=returns, watches=replay.watches, finish=last)

    def _finish(self, replay: Replay, results: Sequence[np.ndarray], *arguments: Any) -> Any:
        try:
            return replay.finish(results, *arguments)
        except Failed as failure:
            error = failure.args[0]
        return self._run_after(error, arguments, {})

    def compile(self, /, *arguments: Any, **options: Any) -> Executable:
        """Compile for arguments like these. A function that cannot be recorded is run, on copies of their arrays."""
        call = Call(arguments, options, *self._flatten(arguments, options))
        recipe = _compile, (self, arguments, options)
        if call.structure is None:
            raise LimitError(f"compile takes at most {MAX_WATCHED} arguments, nested at most {trees.MAX_DEPTH} deep")
        bound = Jitted(self._function, self._settings._replace(traces_all=True))
        replay, recording = self._replay(signature := self._signature(call), call)
        bound._memo, bound._expected = self._memo, (call.structure, _types(call))
        if replay is not None:
            bound._signatures = self._signatures
            return Executable(replay.segment.compiled, bound.__call__, recipe=recipe)
        arguments, options = call.with_copies()
        trial = Call(arguments, options, *self._flatten(arguments, options))
        bound._signature(trial).tries = 0
        run, bound._has_logged = bound._run_lazily(bound._signature(trial), trial, None)[1], True
        assert run.account is not None
        obstacle = recording.abandoned if recording else signature.obstacle
        return SplitExecutable(run.account._replace(obstacle=obstacle, is_plain=not run.pays), bound.__call__, recipe)

    def _check_expected(self, call: Call) -> None:
        assert self._expected is not None
        structure, types = self._expected
        if call.structure != structure:
            raise DTypeError("the arguments are not arranged like those that the function was compiled for")
        for number, (wanted, given) in enumerate(zip(types, _types(call), strict=True)):
            if wanted != given:
                kind = ShapeError if wanted.partition("[")[0] == given.partition("[")[0] else DTypeError
                cause = f"argument {number} is {given}, but the function was compiled for {wanted}"
                raise kind(cause, blame.user_source())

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
        elif place not in {p.name for p in parameters} and _ANY_NUMBER_OF[type(place) is str] not in kinds:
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
    strict: bool = False,
) -> Any:
    """Compile a plain NumPy function. Every call gives what the plain function would.

    Static arguments are passed as they are, and the function is compiled for each value. With `allow_excess_precision`,
    bf16 and f16 intermediates may stay in f32. `pure=True` promises that nothing the function reads, apart from its
    arguments, will change. With `strict=True`, work that would be left to NumPy is an error.
    """

    def decorate(function: Callable[..., Any]) -> Jitted:
        if not callable(function):
            raise DTypeError(f"jit needs a function, not {type(function).__name__}", blame.user_source())
        static = _static_places(function, static_argnums, static_argnames)
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        return Jitted(function, Settings(static, bool(allow_excess_precision), bool(pure), bool(strict), package))

    return decorate if function is None else decorate(function)
