"""Memory descriptors. A tag only constructs or tests one: what it holds is sizes, strides and blocks."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from dotfuse.errors import ArgumentError, DTypeError, LimitError, ShapeError
from dotfuse.ir.layout import Layout, Strides, ceil_div, dense_strides
from dotfuse.ir.types import MAX_ELEMENTS, DType, Shape
from dotfuse.primitives.formats.dtypes import NIBBLES, as_dtype
from dotfuse.primitives.formats.tags import LETTERS, Block, Tag, parse_tag

MAX_RANK = len(LETTERS)


class MemoryDesc:
    """How an array of logical shape `dims` lies in a buffer. With neither `tag` nor `strides` it is row-major.

    `strides` count elements. For a blocked dim, the stride is that from one whole block to the next.
    """

    __slots__ = ("_hash", "_key", "blocks", "dims", "dtype", "layout", "padded_dims", "strides")

    dims: Shape
    dtype: DType
    padded_dims: Shape
    strides: Strides
    blocks: tuple[Block, ...]
    layout: Layout  # of the padded array, with each dim split into its outer part and its blocks
    _key: tuple[Any, ...]
    _hash: int

    def __init__(
        self, dims: Sequence[int], dtype: Any = "float32", tag: str | None = None, strides: Sequence[int] | None = None
    ) -> None:
        dims, dtype = _counts("dims", dims), as_dtype(dtype)
        if tag is not None and strides is not None:
            raise ArgumentError(f"give either the tag {tag!r} or the strides {strides!r}, not both")
        row_major = Tag(tuple(range(len(dims))))
        order, blocks = row_major if tag is None or str(tag) == "any" else parse_tag(tag)
        if len(order) != len(dims):
            raise ShapeError(f"the tag {tag!r} has {len(order)} dims, but the shape {dims} has {len(dims)}")
        totals = [math.prod(size for blocked, size in blocks if blocked == dim) for dim in range(len(dims))]
        outer = [ceil_div(size, total) for size, total in zip(dims, totals, strict=True)]
        if strides is None:
            strides = tuple(stride * math.prod(totals) for stride in dense_strides(outer, order))
        else:
            strides = _counts("strides", strides)
            _check_strides(dims, strides)
        layout = _split(outer, strides, blocks)
        if max((layout.span()[1], *layout.shape, *strides, math.prod(layout.shape))) > MAX_ELEMENTS:
            raise LimitError(f"the shape {dims} with strides {strides} is past the limit of {MAX_ELEMENTS} elements")
        # The stride of a dim with one outer step is never used, so it takes no part in equality.
        key = (dims, dtype, blocks, tuple(stride for size, stride in zip(outer, strides, strict=True) if size > 1))
        padded = tuple(map(operator.mul, outer, totals))
        fields = {"dims": dims, "dtype": dtype, "padded_dims": padded, "strides": strides, "blocks": blocks}
        for name, value in (fields | {"layout": layout, "_key": key, "_hash": hash(key)}).items():
            object.__setattr__(self, name, value)

    @property
    def shape(self) -> Shape:
        return self.dims

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def nbytes(self) -> int:
        """The size of a buffer for it, with padding and gaps."""
        if 0 in self.dims:
            return 0
        extents = [size * stride for size, stride in zip(*self.layout[:2], strict=True) if size > 1]
        return self.bytes_for(max([1, *extents]))

    def bytes_for(self, elements: int) -> int:
        return (elements + 1) // 2 if self.dtype in NIBBLES else elements * self.dtype.itemsize

    @property
    def tag(self) -> str:
        """One tag that lists the dims by falling stride. Where a dim has size 1, others match as well."""
        return str(Tag(order_by_stride(self._outer_sizes(), self.strides), self.blocks))

    def matches(self, tag: str) -> bool:
        """Whether `tag` puts every element where this descriptor does."""
        return len(parse_tag(tag).order) == self.ndim and MemoryDesc(self.dims, self.dtype, tag) == self

    def matching_tags(self, tags: Iterable[str]) -> list[str]:
        """All of `tags` that match, in their order."""
        if isinstance(tags, str) or not isinstance(tags, Iterable):
            raise DTypeError(f"matching_tags takes a list of tags, not {tags!r}")
        return [tag for tag in tags if self.matches(tag)]

    def _outer_sizes(self) -> list[int]:
        sizes = list(self.padded_dims)
        for dim, size in self.blocks:
            sizes[dim] //= size
        return sizes

    def _arguments(self) -> tuple[Any, ...]:
        if self.blocks:
            return self.dims, self.dtype.name, self.tag, None
        return self.dims, self.dtype.name, None, self.strides

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a MemoryDesc cannot be changed")

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryDesc, self._arguments()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDesc) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        dims, dtype, tag, strides = self._arguments()
        return f"MemoryDesc({dims}, {dtype!r}, {f'tag={tag!r}' if tag else f'strides={strides}'})"


def order_by_stride(sizes: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The dims, outermost first."""
    return tuple(sorted(range(len(sizes)), key=lambda dim: (-abs(strides[dim]), -sizes[dim])))


def _counts(role: str, values: Any) -> tuple[int, ...]:
    try:
        counts = tuple(map(operator.index, values))
    except TypeError:
        raise DTypeError(f"{role} must be a sequence of ints, not {values!r}") from None
    if len(counts) > MAX_RANK:
        raise LimitError(f"{role} of rank {len(counts)} are past the limit of {MAX_RANK}")
    if any(count < 0 for count in counts):
        raise ShapeError(f"the {role} {counts} include a negative number")
    return counts


def _check_strides(dims: Shape, strides: Strides) -> None:
    if len(strides) != len(dims):
        raise ShapeError(f"the strides {strides} do not have the rank of the shape {dims}")
    steps = sorted((stride, size) for size, stride in zip(dims, strides, strict=True) if size > 1 and stride)
    reach = 1
    for stride, size in steps if 0 not in dims else ():
        if stride < reach:
            raise ShapeError(f"the strides {strides} make the dims of the shape {dims} overlap")
        reach = stride * size


def _split(outer: Sequence[int], strides: Strides, blocks: Sequence[Block]) -> Layout:
    parts = [[pair] for pair in zip(outer, strides, strict=True)]
    for (dim, size), stride in zip(blocks, dense_strides([block.size for block in blocks]), strict=True):
        parts[dim].append((size, stride))
    pairs = [pair for part in parts for pair in part]
    return Layout(tuple(size for size, _ in pairs), tuple(stride for _, stride in pairs))
