"""Copying an array to another layout or type."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotfuse.errors import ArgumentError
from dotfuse.primitives.calls import CallSite
from dotfuse.primitives.formats.descriptor import MemoryDesc
from dotfuse.primitives.graphs.pointwise import Reorder
from dotfuse.primitives.memory import Memory, known_desc
from dotfuse.primitives.operands import readable

_call = CallSite(Reorder()).call


def reorder(
    source: Any,
    tag: str | None = None,
    dtype: Any = None,
    *,
    strides: Sequence[int] | None = None,
    out: Any = None,
    scale: Any = None,
    zero_point: Any = None,
    out_scale: Any = None,
    out_zero_point: Any = None,
    accumulate: float = 0,
) -> Any:
    """A `Memory` that holds `source` with this `tag` or these `strides` and this `dtype`, or else `out`, filled.

    It stores `((source - zero_point) * scale + accumulate * (old - out_zero_point)) / out_scale + out_zero_point`,
    where `old` is what `out` held. Conversion to an integer rounds to even and saturates.
    """
    factor = None if isinstance(accumulate, int | float) and not accumulate else accumulate
    if out is None:
        if factor is not None:
            raise ArgumentError("accumulating adds to what `out` holds, but no `out` was given")
        if not isinstance(source, Memory | np.ndarray):
            source = np.asarray(readable(source))
        described = source.shape, source.dtype if dtype is None else dtype, tag, strides
        hashable = strides is None and isinstance(tag, str | None) and isinstance(dtype, str | type | np.dtype | None)
        out = Memory(known_desc(*described) if hashable else MemoryDesc(*described))
    elif not (tag is dtype is strides is None):
        raise ArgumentError("`out` has its own layout and type, so give no tag, dtype or strides with it")
    return _call(out, source, scale, zero_point, out_scale, out_zero_point, factor)
