"""A recorded call, which serves later ones without running the function."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dotfuse.arrays import strided
from dotfuse.errors import DotfuseError
from dotfuse.frontends.numpy import trees, views
from dotfuse.frontends.numpy.calls import Call
from dotfuse.frontends.numpy.segments import Segment
from dotfuse.frontends.numpy.tracing.watches import Watch, still_hold
from dotfuse.runtime.arrays import as_view
from dotfuse.runtime.dispatch import Argument, Result
from dotfuse.runtime.foreign import count_write


class ViewOf(NamedTuple):
    base: Result | Argument
    order: strided.Order | None
    view: views.View


class Fixed(NamedTuple):
    value: Any


Pick = Result | Argument | ViewOf | Fixed


class Failed(Exception):
    """A check failed, and nothing has been written. It holds the error."""

    args: tuple[DotfuseError]


def layout_of(array: np.ndarray) -> Hashable:
    return array.dtype, array.shape, array.strides, array.flags.writeable


class Replay(NamedTuple):
    """A position is that of a leaf of the arguments, or, after those, of one of the `captured` arrays."""

    segment: Segment
    feeds: list[int | np.ndarray]  # for each input, a position or a fixed array
    captured: list[np.ndarray]
    layouts: list[Hashable]  # of the captured arrays
    watches: list[Watch]
    pinned: dict[int, Hashable]  # the number arguments that must have these values
    written: list[int]
    copied: list[tuple[int, int]]  # results to copy to positions, once the checks have passed
    structure: trees.Structure
    picks: list[Pick]

    def is_current(self) -> bool:
        return still_hold(self.watches) and list(map(layout_of, self.captured)) == self.layouts

    def serves(self, call: Call) -> bool:
        return all(trees.exact(call.leaves[place]) == value for place, value in self.pinned.items())

    def writes_to_an_alias(self, call: Call) -> bool:
        arrays = call.arrays + self.captured
        others = [place for place, array in enumerate(arrays) if array is not None]
        return any(i != j and np.may_share_memory(arrays[i], arrays[j]) for i in self.written for j in others)

    def run(self, call: Call) -> Any:
        arrays = call.arrays + self.captured
        inputs = [arrays[feed] if type(feed) is int else feed for feed in self.feeds]
        result = self.finish(self.segment.compiled.routine.call(*inputs), *call.leaves)
        for place in self.written:
            count_write((call.leaves + self.captured)[place])
        return result

    def finish(self, results: Sequence[np.ndarray], *leaves: Any) -> Any:
        if error := self.segment.failure(results):
            raise Failed(error)
        leaves += tuple(self.captured)
        for place, number in self.copied:
            as_view(leaves[place])[...] = results[number]
        return trees.unflatten(self.structure, iter([_picked(pick, results, leaves) for pick in self.picks]))

    def native_returns(self, leaves: int) -> Any:
        """What the native call path can give back with no help, if that is the whole result."""
        if self.segment.checks or self.copied:
            return None
        if not all(type(pick) is Result or (type(pick) is Argument and pick.position < leaves) for pick in self.picks):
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
    array = as_view(_picked(pick.base, results, leaves))
    return views.view_of(array.transpose(pick.order) if pick.order else array, pick.view)
