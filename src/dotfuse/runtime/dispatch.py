"""The per-call path: a native function that finds the routine for its arguments and runs it.

    def on_miss(*arguments, **keywords):
        routine = ...  # from the front end's own cache, keyed on get_num_threads() too
        dispatcher.add(arguments, routine, returns=Result(0))
        return routine.call(*arguments)[0]

    dispatcher = Dispatcher(on_miss)
    dispatcher.call(a, b)

`on_miss` must give the answer itself and not call `call` again, because `add` may decline, and an entry may be dropped
at any time. A call with keywords always goes to `on_miss`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dotfuse.runtime.abi.records import ABSENT
from dotfuse.runtime.caches import Cache, array_holdings
from dotfuse.runtime.core import core
from dotfuse.runtime.guards import Argument, Attribute, CallEntry, EntryWriter, Item, Result, Returns, Unguardable
from dotfuse.runtime.parallel.threads import get_num_threads
from dotfuse.runtime.routine import Routine

__all__ = ["ABSENT", "Argument", "Attribute", "Dispatcher", "Item", "Result"]

_BUCKETS = 256


class Dispatcher:
    """`call(*arguments)` runs the newest entry whose guards pass, or else gives `on_miss(*arguments)`.

    It holds at most `capacity` entries, within the budget of all caches, and drops the oldest first. Any number of
    threads may call and add at once: a bucket is a tuple that is replaced whole, so a race can lose an entry but never
    leaves half of one.
    """

    def __init__(self, on_miss: Callable[..., Any], capacity: int = 512) -> None:
        self._buckets: list[tuple[CallEntry, ...]] = [()] * _BUCKETS
        self._bucket_of: Cache[bytes, int] = Cache(capacity, self._unlist)  # for each entry's words
        self.call: Callable[..., Any] = core().dispatcher(self._buckets, on_miss)

    def add(
        self,
        examples: Sequence[Any],
        routine: Routine,
        *,
        feeds: Sequence[int | np.ndarray] | None = None,
        returns: Returns = None,
        same: Sequence[tuple[int, int]] = (),
        distinct: Sequence[tuple[int, int]] = (),
        ranges: Mapping[int, tuple[int, int]] | None = None,
        watches: Sequence[Item | Attribute] = (),
        finish: Callable[..., Any] | None = None,
    ) -> bool:
        """Run `routine` for calls like `call(*examples)`, while the thread count is what it is now.

        `feeds` gives, for each argument of the routine, the position of the call argument that supplies it, or a fixed
        array, which is read anew at each call. By default they pair off in order. The guards are:

        - An exact ndarray: dtype, shape, strides (but not of size-1 dims) and alignment. The routine gets the address
          of its first element, so it may declare another shape over the same memory. One that is written must be
          writeable, and must not overlap another that feeds the routine unless `same` pairs them as the very same view.
        - Each pair of positions in `same`: arrays that start at one address. In `distinct`: arrays that do not.
        - A Python bool, int, float or complex that feeds the routine: its exact type. The value is converted to the
          rank-0 argument's dtype, which may be pred, an integer, f32, f64, c64 or c128, but not of a lower kind. An
          int misses if it is outside that dtype's range, or the inclusive one that `ranges` gives for its position.
        - A NumPy scalar that feeds an argument of its own dtype: its type.
        - A Python int or float that feeds nothing: its type and bits.
        - Anything else: identity. If the object allows weak references, the entry goes when it does.
        - Each of `watches`: a dict's item or an object's attribute is still the same object, or still ABSENT.

        `returns` is one `Result` or `Argument`, or a plain tuple of them. By default it is a tuple of all results.
        If there is a `finish`, the call gives `finish(what it would have given, *arguments)`.

        Gives False, and adds nothing, if the routine is not final, or cannot take these examples as they are.
        """
        if not routine.is_final:
            return False
        writer = EntryWriter(routine.encoded, len(examples))
        key = b""
        try:
            writer.guard_examples(examples, feeds, same, distinct, ranges or {}, lambda _: self._remove(key))
        except Unguardable:
            return False
        for watch in watches:
            writer.watch(watch)
        entry = writer.entry(get_num_threads(), returns, finish)
        key, bucket = entry.words, core().hash_arguments(*examples) % _BUCKETS
        self._remove(key)
        fixed = [feed for feed in feeds or () if isinstance(feed, np.ndarray)]
        self._bucket_of.add(key, bucket, [*routine.holdings, *array_holdings(fixed)])
        self._buckets[bucket] = (entry, *self._listed(bucket))
        return True

    def clear(self) -> None:
        self._bucket_of.clear()
        self._buckets[:] = [()] * _BUCKETS

    def __len__(self) -> int:
        return len(self._bucket_of)

    def _remove(self, key: bytes) -> None:
        if (bucket := self._bucket_of.drop(key)) is not None:
            self._unlist(key, bucket)

    def _unlist(self, key: bytes, bucket: int) -> None:
        self._buckets[bucket] = self._listed(bucket)

    def _listed(self, bucket: int) -> tuple[CallEntry, ...]:
        """A race can put back an entry that was just removed. This drops it, so that the bound holds."""
        return tuple([entry for entry in self._buckets[bucket] if entry.words in self._bucket_of])
