"""Writes a dispatcher's entry: what to check of a call's arguments, where they go, and what to give back."""

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dotfuse.ir.layout import Layout
from dotfuse.ir.types import C64, C128, F32, F64, INTEGERS, PRED, DType, Shape
from dotfuse.program.steps import ProgramArray
from dotfuse.runtime.abi import records
from dotfuse.runtime.abi.records import ABSENT, FIRST_ARGUMENT_SLOT, WORD, Guard, NumberStorage, Span, WatchRecord
from dotfuse.runtime.arrays import has_strides, is_addressable
from dotfuse.runtime.encoding import Encoded


class Result(NamedTuple):
    """One of the routine's results. With `scalar`, one of rank 0 becomes a NumPy scalar."""

    number: int
    scalar: bool = False


class Argument(NamedTuple):
    """One of the call's own arguments."""

    position: int


Returns = Result | Argument | tuple[Result | Argument, ...] | None


class Item(NamedTuple):
    """`holder[key] is expected`."""

    holder: dict[Any, Any]
    key: Any
    expected: Any


class Attribute(NamedTuple):
    """`getattr(holder, name) is expected`. Cells' contents and functions' code and defaults cost least."""

    holder: Any
    name: str
    expected: Any


class CallEntry(NamedTuple):
    words: bytes  # the native code reads this first item
    kept: list[Any]  # all that the words point to


class Unguardable(Exception):
    """An example cannot go to the routine as it is."""


_COMPLEX_FORMS = {C64: NumberStorage.short_real.offset, C128: NumberStorage.real.offset}
_REAL_FORMS = {F32: _COMPLEX_FORMS[C64], F64: _COMPLEX_FORMS[C128], **_COMPLEX_FORMS}
_INTEGER_FORMS = {**dict.fromkeys(INTEGERS, NumberStorage.integer.offset), **_REAL_FORMS}
_NUMBERS: dict[type, tuple[int, dict[DType, int]]] = {
    bool: (records.INTEGER, {PRED: NumberStorage.integer.offset, **_INTEGER_FORMS}),
    int: (records.INTEGER, _INTEGER_FORMS),
    float: (records.REAL, _REAL_FORMS),
    complex: (records.COMPLEX, _COMPLEX_FORMS),
}
_ANY_INTEGER = (-(2**63), 2**63 - 1)


class EntryWriter:
    def __init__(self, encoded: Encoded, arguments: int) -> None:
        self.encoded, self.program, self.arguments = encoded, encoded.program, arguments
        self.slots = encoded.slots
        self.kept: list[Any] = [encoded]
        self.watches: list[WatchRecord] = []
        self.guards: list[Sequence[int]] = []
        self.pairs: list[records.PairRecord] = []
        self.spans: dict[int, Span] = {}  # by the routine's argument

    def guard_signature(self) -> None:
        """The call's arguments are the routine's own."""
        for number, (kind, strides) in enumerate(self.program.arguments):
            in_bytes = [stride * kind.dtype.itemsize for stride in strides]
            self._array(number, FIRST_ARGUMENT_SLOT + number, kind.dtype, kind.shape, in_bytes)
            self._span(number)

    def guard_addresses(self) -> None:
        """The call's arguments are the addresses of the routine's own."""
        self.guards = [Guard(records.ADDRESS, n, id(int), FIRST_ARGUMENT_SLOT + n) for n in range(self.arguments)]

    def guard_examples(
        self,
        examples: Sequence[Any],
        feeds: Sequence[int | np.ndarray] | None,
        same: Sequence[tuple[int, int]],
        distinct: Sequence[tuple[int, int]],
        ranges: Mapping[int, tuple[int, int]],
        on_death: Callable[[Any], None],
    ) -> None:
        feeds = range(len(self.program.arguments)) if feeds is None else feeds
        slot_of: dict[int, int] = {}
        for number, (feed, wanted) in enumerate(zip(feeds, self.program.arguments, strict=True)):
            source, example = (self._keep(feed), feed) if isinstance(feed, np.ndarray) else (feed, examples[feed])
            slot = slot_of[source] = FIRST_ARGUMENT_SLOT + number
            if type(example) is np.ndarray and _supplies(example, wanted):
                self._array(source, slot, example.dtype, example.shape, example.strides)
                self._span(number)
            elif wanted.type.size == 1 and number not in self.program.written:
                self._scalar(source, slot, example, wanted.type.dtype, ranges.get(source, _ANY_INTEGER))
            else:
                raise Unguardable
        for position, example in enumerate(examples):
            if position not in slot_of:
                slot_of[position] = self._unused(position, example, on_death)
        for equal, pairs in ((True, same), (False, distinct)):
            self.pairs += [records.PairRecord(slot_of[first], slot_of[second], equal) for first, second in pairs]
        if self.program.written:
            self._excuse_views_of_written(feeds, same)

    def watch(self, watch: Item | Attribute) -> None:
        holder, key, expected = watch
        self.kept.append(watch)
        kind = records.WATCH_ITEM if isinstance(watch, Item) else records.WATCH_ATTRIBUTE
        place, null = id(holder), ABSENT
        if isinstance(watch, Attribute) and (field := records.ATTRIBUTES.get((type(holder), key))):
            kind, place, null = records.WATCH_WORD, place + WORD * field[0], field[1]
        self.watches.append(WatchRecord(kind, place, id(key), 0 if expected is null else id(expected)))

    def entry(self, threads: int = 0, returns: Returns = None, finish: Callable[..., Any] | None = None) -> CallEntry:
        if returns is None:
            returns = tuple([Result(number) for number in range(len(self.program.results))])
        picks = [self._pick(one) for one in ([returns] if isinstance(returns, Result | Argument) else returns)]
        written = [self.spans[number] for number in self.program.written if number in self.spans]
        read = [span for number, span in self.spans.items() if written and number not in self.program.written]
        head = records.EntryRecord(
            arguments=self.arguments,
            threads=threads,
            body=id(self.encoded.words) + records.BYTES_DATA,
            slots=self.slots,
            watches=len(self.watches),
            guards=len(self.guards),
            pairs=len(self.pairs),
            spans=len(written) + len(read),
            written_spans=len(written),
            picks=len(picks),
            is_tuple=not isinstance(returns, Result | Argument),
            finish=0 if finish is None else self._keep(finish),
        )
        parts = [head, *self.watches, *self.guards, *self.pairs, *written, *read, *picks]
        return CallEntry(records.packed([word for part in parts for word in part]), self.kept)

    def _keep(self, thing: Any) -> int:
        self.kept.append(thing)
        return id(thing)

    def _new_slots(self, count: int) -> int:
        self.slots += count
        return self.slots - count

    def _pick(self, choice: Result | Argument) -> records.PickRecord:
        if isinstance(choice, Argument):
            return records.PickRecord(records.PICK_ARGUMENT, range(self.arguments)[choice.position])
        slot = self.encoded.first_object_slot + range(len(self.program.results))[choice.number]
        return records.PickRecord(records.PICK_SCALAR if choice.scalar else records.PICK_RESULT, slot)

    def _array(self, source: int, slot: int, dtype: DType, shape: Shape, strides: Sequence[int]) -> None:
        flags = records.ALIGNED | records.WRITEABLE * (slot - FIRST_ARGUMENT_SLOT in self.program.written)
        words = list(records.ArrayGuard(records.ARRAY, source, id(np.ndarray), slot, dtype.num, flags, len(shape)))
        for size, stride in zip(shape, strides, strict=True):
            words += (size, stride, 0 if size == 1 or 0 in shape else -1)
        self.guards.append(words)

    def _span(self, number: int) -> None:
        if self.program.written and self.program.arguments[number].type.size:
            self.spans[number] = Span(FIRST_ARGUMENT_SLOT + number, *byte_span(self.program.arguments[number]))

    def _excuse_views_of_written(self, feeds: Sequence[int | np.ndarray], same: Sequence[tuple[int, int]]) -> None:
        """An argument that is known to be the very view that is written needs no overlap check of its own."""
        arguments, written = self.program.arguments, self.program.written
        positions = {number: feed for number, feed in enumerate(feeds) if isinstance(feed, int)}
        for target in written & positions.keys():
            twins = {positions[target]}.union(*[pair for pair in same if positions[target] in pair])
            for number, position in positions.items():
                if position in twins and number not in written and arguments[number] == arguments[target]:
                    self.spans.pop(number, None)

    def _scalar(self, source: int, slot: int, example: Any, dtype: DType, bounds: tuple[int, int]) -> None:
        if type(example) is dtype.type:
            self.guards.append(Guard(records.NUMPY_SCALAR, source, id(dtype.type), slot))
            return
        kind, forms = _NUMBERS.get(type(example), (0, {}))
        if dtype not in forms:
            raise Unguardable
        own = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in INTEGERS else _ANY_INTEGER
        lowest, highest = max(bounds[0], own[0], _ANY_INTEGER[0]), min(bounds[1], own[1], _ANY_INTEGER[1])
        if kind == records.INTEGER and not lowest <= example <= highest:
            raise Unguardable
        self._number(kind, source, type(example), slot, forms[dtype], lowest, highest)

    def _number(self, kind: int, source: int, of: type, slot: int, offset: int, lowest: int, highest: int) -> None:
        storage = self._new_slots(ctypes.sizeof(NumberStorage) // WORD)
        self.guards.append(Guard(kind, source, id(of), slot, storage, offset, lowest, highest))

    def _unused(self, position: int, example: Any, on_death: Callable[[Any], None]) -> int:
        """Guard an argument that feeds nothing. Gives the slot that gets its address, if it is an array."""
        slot = self._new_slots(1)
        if type(example) is np.ndarray and is_addressable(example):
            self._array(position, slot, example.dtype, example.shape, example.strides)
        elif isinstance(example, np.ndarray):
            raise Unguardable
        elif type(example) is int and _ANY_INTEGER[0] <= example <= _ANY_INTEGER[1]:
            self._number(records.INTEGER, position, int, slot, 0, example, example)
        elif type(example) is float:
            bits = int(np.float64(example).view(np.int64))
            self.guards.append(Guard(records.FLOAT_BITS, position, id(float), lowest=bits))
        else:
            self.guards.append(Guard(records.IDENTITY, position, id(example)))
            self._hold(example, on_death)
        return slot

    def _hold(self, thing: Any, on_death: Callable[[Any], None]) -> None:
        """See that no other object passes for this one by taking its address."""
        try:
            reference = weakref.ref(thing, on_death)
        except TypeError:
            self.kept.append(thing)
        else:
            place = self._keep(reference) + records.REFERENT
            self.watches.append(WatchRecord(records.WATCH_WORD, place, 0, id(thing)))


def byte_span(array: ProgramArray) -> tuple[int, int]:
    """The bytes that an array touches, from its first element."""
    start, stop = Layout(array.type.shape, array.strides).span()
    return start * array.type.dtype.itemsize, stop * array.type.dtype.itemsize


def _supplies(example: np.ndarray, wanted: ProgramArray) -> bool:
    if example.dtype != wanted.type.dtype or not is_addressable(example):
        return False
    if example.shape == wanted.type.shape:
        return has_strides(example, wanted.strides)
    start, stop = Layout(example.shape, tuple([stride // example.itemsize for stride in example.strides])).span()
    first, last = Layout(wanted.type.shape, wanted.strides).span()
    return start <= first and last <= stop
