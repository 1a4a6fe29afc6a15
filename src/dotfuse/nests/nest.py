"""A loop nest: what one kernel computes, as scalar terms over strided accesses."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from dotfuse.ir.layout import Layout
from dotfuse.ir.sizes import guessing
from dotfuse.ir.types import DType
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.terms import Formula, Term
from dotfuse.program.steps import KernelInfo
from dotfuse.targets.families import Mac, Target

# An axis's role. Axes stand in this order, and only a tiled product has rows and a column.
FREE, ROW, COLUMN, SUMMED = "bmnk"


class Access(NamedTuple):
    """An element for each point of the nest. With no buffer, only its position is used."""

    buffer: Buffer | None
    dtype: DType
    offset: int
    strides: tuple[int, ...]


class Store(NamedTuple):
    """`access` numbers an access, and the rest number terms. `shift` is added to the position."""

    access: int
    value: int
    shift: int | None = None
    mask: int | None = None

    @property
    def terms(self) -> list[int]:
        return [term for term in self[1:] if term is not None]


class Reduce(NamedTuple):
    """Unless it is `ordered`, elements combine in any order and the initial values any number of times."""

    inputs: tuple[int, ...]
    initials: tuple[int, ...]
    combiner: Formula
    ordered: bool = False


class Product(NamedTuple):
    """The sum of the products of two terms, each converted to `dtype`."""

    inputs: tuple[int, ...]
    dtype: DType
    symmetric: bool = False
    initials: tuple[int, ...] = ()


class Packing(Enum):
    NONE = "read in place"
    IN_TASK = "packed by each task"
    AHEAD = "packed ahead"


class Tiling(NamedTuple):
    """How a product runs on register tiles. Its first input is broadcast to all lanes, and its second fills them."""

    total: DType
    mac: Mac | None
    factor: DType  # what the second input is multiplied as
    packed: DType  # and what panels hold it as
    vectors: int  # a panel's width
    packing: Packing

    @property
    def depth(self) -> int:
        return self.mac.depth if self.mac else 1

    def columns(self, target: Target) -> int:
        return self.vectors * target.lanes(self.total)


class Axis(NamedTuple):
    """A new axis, whose every step is `step` steps along the old axis `source`."""

    size: int
    role: str
    source: int
    step: int = 1


@dataclass(frozen=True, eq=False)
class Nest:
    """Stores run once for each point of the axes that are not summed. The term "total" is a result of `reduction`."""

    sizes: tuple[int, ...]
    roles: str
    accesses: tuple[Access, ...]
    terms: tuple[Term, ...]
    stores: tuple[Store, ...]
    info: KernelInfo
    reduction: Reduce | Product | None = None
    serial: bool = False  # stores may collide, so points run in order
    tiling: Tiling | None = None  # with no reduction, the nest only packs panels
    moving: frozenset[int] = frozenset()  # the positions that move from one block of a chain to the next
    prefetches: tuple[int, ...] = ()  # accesses whose lines are only asked for, on behalf of later kernels

    def axes(self, roles: str) -> list[int]:
        return [axis for axis, role in enumerate(self.roles) if role in roles]

    def extent(self, roles: str) -> int:
        return math.prod(size for size, role in zip(self.sizes, self.roles, strict=True) if role in roles)

    @property
    def output(self) -> Access:
        return self.accesses[self.stores[0].access]

    @property
    def reads(self) -> set[Buffer]:
        loads = (self.accesses[term.detail].buffer for term in self.terms if term.op == "load")
        return {buffer.owner for buffer in loads if buffer}

    @property
    def writes(self) -> set[Buffer]:
        return {buffer.owner for store in self.stores if (buffer := self.accesses[store.access].buffer)}

    def structure(self, numbers: dict[Buffer, int]) -> Hashable:
        """Equal for nests that are scheduled alike, as those of equal layers are. It numbers new buffers."""
        accesses = [
            (buffer and (numbers.setdefault(o := buffer.owner, len(numbers)), o.space, o.nbytes, buffer.nbytes), *place)
            for buffer, *place in self.accesses
        ]
        how = self.reduction, self.serial, self.tiling, self.moving, self.prefetches
        return self.sizes, self.roles, tuple(accesses), self.terms, self.stores, how

    def leaves(self, roots: Iterable[int]) -> list[Access]:
        """The accesses that these terms depend on."""
        terms = (self.terms[number] for number in needed(self.terms, roots))
        return [self.accesses[term.detail] for term in terms if term.op in ("load", "position")]

    def loads(self, roots: Iterable[int]) -> list[Term]:
        """The loads that these terms depend on. One with `args` goes by index."""
        return [term for number in needed(self.terms, roots) if (term := self.terms[number]).op == "load"]

    def varies(self, roots: Iterable[int]) -> set[int]:
        """The axes along which these terms change."""
        return {axis for access in self.leaves(roots) for axis, stride in enumerate(access.strides) if stride}

    @guessing
    def footprint(self, access: Access) -> int:
        """About how many distinct bytes an access touches."""
        return _distinct_elements(self.sizes, access.strides) * access.dtype.itemsize if access.buffer else 0

    @guessing
    def largest(self, roots: Iterable[int]) -> Access:
        """The access that these terms read most from, or the output if they read nothing."""
        return max((a for a in self.leaves(roots) if a.buffer), key=self.footprint, default=self.output)

    def with_axes(self, axes: Sequence[Axis], starts: Iterable[tuple[int, int]] = ()) -> Nest:
        """The nest over new axes. `starts` holds (old axis, its first index) where that is not zero."""
        starts = list(starts)
        accesses = tuple(
            Access(
                buffer,
                dtype,
                offset + sum(strides[axis] * start for axis, start in starts) if starts else offset,
                tuple([strides[axis.source] * axis.step if axis.step else 0 for axis in axes]),
            )
            for buffer, dtype, offset, strides in self.accesses
        )
        sizes, roles = tuple(axis.size for axis in axes), "".join(axis.role for axis in axes)
        return replace(self, sizes=sizes, roles=roles, accesses=accesses)

    def axis(self, number: int) -> Axis:
        return Axis(self.sizes[number], self.roles[number], number)

    def merged(self, order: Iterable[int] | None = None) -> Nest:
        """The axes in this order, with those of size 1 dropped and neighbours joined where every access allows."""
        axes: list[Axis] = []
        for number in range(len(self.sizes)) if order is None else order:
            axis = self.axis(number)
            # Tiles need a column and a sum, however short.
            kept = axis.role == COLUMN or (self.tiling and axis.role == SUMMED and self.extent(SUMMED) == 1)
            if axis.size == 1 and not kept:
                continue
            if axes and axes[-1].role == axis.role:
                outer = axes[-1].source
                if all(a.strides[outer] == a.strides[number] * axis.size for a in self.accesses):
                    axis = axis._replace(size=axis.size * axes.pop().size)
            axes.append(axis)
        unchanged = [axis.source for axis in axes] == list(range(len(self.sizes)))
        return self if unchanged else self.with_axes(axes)

    def adding(self, term: Term, access: Access | None = None) -> tuple[Nest, int]:
        """The nest with one more term, which uses `access` if there is one, and that term's number."""
        if access is None:
            return replace(self, terms=(*self.terms, term)), len(self.terms)
        term = term._replace(detail=len(self.accesses))
        return replace(self, terms=(*self.terms, term), accesses=(*self.accesses, access)), len(self.terms)

    def storing(self, outputs: Sequence[tuple[Access, int]]) -> Nest:
        """The nest with these (access, term) pairs as its only stores."""
        stores = tuple(Store(len(self.accesses) + i, term) for i, (_, term) in enumerate(outputs))
        return replace(self, accesses=(*self.accesses, *(access for access, _ in outputs)), stores=stores).pruned()

    def pruned(self) -> Nest:
        """Without the terms and accesses that nothing uses."""
        roots = [term for store in self.stores for term in store.terms]
        if self.reduction:
            roots += self.reduction.inputs + self.reduction.initials
        new_term = {old: new for new, old in enumerate(needed(self.terms, roots))}
        new_access: dict[int, int] = {}
        terms = []
        for old in new_term:
            op, dtype, args, detail = self.terms[old]
            if op in ("load", "position"):
                detail = new_access.setdefault(detail, len(new_access))
            terms.append(Term(op, dtype, tuple([new_term[arg] for arg in args]), detail))
        stores = tuple(
            Store(
                new_access.setdefault(store.access, len(new_access)),
                new_term[store.value],
                *(None if term is None else new_term[term] for term in (store.shift, store.mask)),
            )
            for store in self.stores
        )
        reduction = self.reduction and self.reduction._replace(
            inputs=tuple(new_term[term] for term in self.reduction.inputs),
            initials=tuple(new_term[term] for term in self.reduction.initials),
        )
        accesses = tuple(self.accesses[old] for old in new_access)
        return replace(self, terms=tuple(terms), accesses=accesses, stores=stores, reduction=reduction)


@lru_cache(maxsize=1024)
def _distinct_elements(sizes: tuple[int, ...], strides: tuple[int, ...]) -> int:
    low, high = Layout(sizes, strides).span()
    return min(math.prod(size for size, stride in zip(sizes, strides, strict=True) if stride), high - low)


def needed(terms: Sequence[Term], roots: Iterable[int]) -> list[int]:
    """The numbers of `roots` and of all that they use, in order."""
    found = set(roots)
    stack = list(found)
    while stack:
        for arg in terms[stack.pop()].args:
            if arg not in found:
                found.add(arg)
                stack.append(arg)
    return sorted(found)


@guessing
def outermost_first(axes: Iterable[int], access: Access) -> list[int]:
    return sorted(axes, key=lambda axis: -abs(access.strides[axis]))
