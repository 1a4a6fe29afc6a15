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

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dotfuse.runtime.core import core
from dotfuse.runtime.guards import ABSENT, Argument, Entry, Result, Returns, Unguardable, Watch, entry_for_examples
from dotfuse.runtime.routine import Routine
from dotfuse.runtime.threads import get_num_threads

__all__ = ["ABSENT", "Argument", "Dispatcher", "Result", "Watch"]

_BUCKETS = 256


class Dispatcher:
    """`call(*arguments)` runs the newest entry whose guards pass, or else gives `on_miss(*arguments)`.

    It holds at most `capacity` entries, and drops the oldest first. Any number of threads may call and add at once:
    a bucket is a tuple that is replaced whole, so a race can lose an entry but never leaves half of one.
    """

    def __init__(self, on_miss: Callable[..., Any], capacity: int = 512) -> None:
        self._capacity = capacity
        self._buckets: list[tuple[Entry, ...]] = [()] * _BUCKETS
        self._entries: dict[bytes, tuple[int, list[Any]]] = {}  # by guards, oldest first: bucket and weak references
        self.call: Callable[..., Any] = core().dispatcher(self._buckets, on_miss)

    def add(
        self,
        examples: Sequence[Any],
        routine: Routine,
        *,
        feeds: Sequence[int | np.ndarray] | None = None,
        returns: Returns = None,
        same: Sequence[tuple[int, int]] = (),
        watches: Sequence[Watch] = (),
        finish: Callable[[Any], Any] | None = None,
    ) -> bool:
        """Run `routine` for calls like `call(*examples)`, while the thread count is what it is now.

        `feeds` gives, for each argument of the routine, the position of the call argument that supplies it, or a fixed
        array, which is read anew at each call. By default they pair off in order. The guards are:

        - An exact ndarray: dtype, shape, strides (but not of size-1 dims) and alignment. The routine gets the address
          of its first element, so it may declare another shape over the same memory. One that is written must be
          writeable and must not overlap any other array, except that each pair of positions in `same` must be the
          very same view.
        - A Python bool, int, float or complex that feeds the routine: its exact type. The value is converted to the
          rank-0 argument's dtype, which may be pred, an integer, f32, f64, c64 or c128, but not of a lower kind. An
          int that is out of range misses.
        - A NumPy scalar that feeds an argument of its own dtype: its type.
        - Anything else, scalars that feed nothing too: identity. Where the object allows weak references, the entry
          does not keep it alive, and goes when it does.
        - Each of `watches`: a name still has the same value.

        `returns` is one `Result` or `Argument`, or a plain tuple of them. By default it is a tuple of all results.
        If there is a `finish`, the call gives `finish(what it would have given)`.

        Gives False, and adds nothing, if these examples cannot be passed to the routine as they are.
        """
        try:
            entry, known_by_identity = entry_for_examples(
                examples, routine.encoded, feeds, returns, same, watches, finish, get_num_threads()
            )
        except Unguardable:
            return False
        words, bucket = entry.words, core().hash_arguments(*examples) % _BUCKETS
        references = [self._reference(thing, words) for thing in known_by_identity]
        self._remove(words)
        self._entries[words] = bucket, references
        # The bucket holds the references too, so that no race leaves a guard on an address that is used again.
        self._buckets[bucket] = (entry._replace(kept=(entry.kept, references)), *self._buckets[bucket])
        if len(self._entries) > self._capacity:
            for oldest in list(self._entries)[: -self._capacity]:
                self._remove(oldest)
        return True

    def clear(self) -> None:
        self._buckets[:] = [()] * _BUCKETS
        self._entries.clear()

    def __len__(self) -> int:
        return len(self._entries)

    def _reference(self, thing: Any, words: bytes) -> Any:
        with suppress(TypeError):
            return weakref.ref(thing, lambda _: self._remove(words))
        return thing

    def _remove(self, words: bytes) -> None:
        if found := self._entries.pop(words, None):
            self._buckets[found[0]] = tuple([entry for entry in self._buckets[found[0]] if entry.words != words])
