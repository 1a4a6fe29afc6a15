"""The steps of a program while it is being planned."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from dotfuse.ir.graph import Node
from dotfuse.nests.buffers import Buffer, Stored
from dotfuse.nests.nest import Nest


def _owners(arrays: Iterable[Stored]) -> set[Buffer]:
    return {array.buffer.owner for array in arrays}


def _reads(items: Iterable["Item"]) -> set[Buffer]:
    return set().union(*(item.reads for item in items))


def _writes(items: Iterable["Item"]) -> set[Buffer]:
    return set().union(*(item.writes for item in items))


@dataclass(frozen=True, eq=False)
class Whole:
    """An op that works on whole arrays with a generator of its own."""

    node: Node
    inputs: Sequence[Stored]
    outputs: Sequence[Stored]

    @property
    def reads(self) -> set[Buffer]:
        return _owners(self.inputs)

    @property
    def writes(self) -> set[Buffer]:
        return _owners(self.outputs)


@dataclass(frozen=True, eq=False)
class Control:
    """A loop, whose parts are its condition and its body, or a branch, whose parts are the alternatives."""

    is_loop: bool
    selector: Stored
    parts: Sequence[Sequence["Item"]]

    @property
    def reads(self) -> set[Buffer]:
        return _owners([self.selector]).union(*map(_reads, self.parts))

    @property
    def writes(self) -> set[Buffer]:
        return set().union(*map(_writes, self.parts))


@dataclass(frozen=True, eq=False)
class Blocked:
    """Nests that run block by block. The first axes of each are the grid's, and already have a block's size."""

    sizes: tuple[int, ...]  # of the grid's axes, before they were cut
    block: int  # along the last of them; along the others it is 1
    nests: Sequence[Nest]

    @property
    def reads(self) -> set[Buffer]:
        return _reads(self.nests)

    @property
    def writes(self) -> set[Buffer]:
        return _writes(self.nests)


@dataclass(frozen=True, eq=False)
class Mirror:
    """Completes square matrices from their lower triangles. The nest has one access, and the squares are innermost."""

    nest: Nest

    @property
    def reads(self) -> set[Buffer]:
        return self.nest.writes

    writes = reads


Item = Nest | Whole | Control | Blocked | Mirror


def rewritten(items: Sequence[Item], rewrite: Callable[[list[Item]], list[Item]]) -> list[Item]:
    """Apply `rewrite` to each straight run of items, innermost first."""
    return rewrite(
        [
            replace(item, parts=[rewritten(part, rewrite) for part in item.parts])
            if isinstance(item, Control)
            else item
            for item in items
        ]
    )


def each_nest(items: Sequence[Item], rewrite: Callable[[Nest], Sequence[Item]]) -> list[Item]:
    return rewritten(
        items, lambda run: [new for old in run for new in (rewrite(old) if isinstance(old, Nest) else [old])]
    )
