"""Comparisons, and the maximum and minimum that keep NaN and put -0 below +0."""

import math
import operator
from collections.abc import Callable
from functools import partial

from dotfuse.codegen.llvm.values import Value
from dotfuse.codegen.maths.floats import FORMATS, bits, either_is_nan
from dotfuse.codegen.maths.vectors import avx512, by_register, has_table_maths
from dotfuse.ir.types import SIGNED

_DIRECTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "EQ": Value.eq, "NE": Value.ne, "LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge,
}  # fmt: skip
_SMALLER, _LARGER = 0b0100, 0b0101  # control bytes of vrangeps


def total_order_key(x: Value) -> Value:
    """For a float, a signed integer that orders -NaN < -inf < -0 < +0 < inf < NaN. Anything else is its own key."""
    if x.dtype not in FORMATS:
        return x
    sign_place = 8 * x.dtype.itemsize - 1
    return bits(x) ^ (bits(x) >> sign_place & (1 << sign_place) - 1)


def compare(x: Value, y: Value, direction: str, total_order: bool = False) -> Value:
    if total_order:
        x, y = total_order_key(x), total_order_key(y)
    return _DIRECTIONS[direction](x, y)


def _extreme(x: Value, y: Value, *, largest: bool) -> Value:
    b, name = x.b, "max" if largest else "min"
    if x.dtype not in FORMATS:
        return b.intrinsic(("s" if x.dtype in SIGNED else "u") + name, x, y)
    if b.target.architecture != "x86_64":
        return b.intrinsic(f"{name}imum", x, y)
    beats = operator.gt if largest else operator.lt
    if x.known is not None:
        x, y = y, x
    if y.known is not None and not math.isnan(y.known):
        wins_ties = y.known == 0 and (math.copysign(1, y.known) > 0) == largest
        return b.select(((y >= x) if largest else (y <= x)) if wins_ties else beats(y, x), y, x)
    if has_table_maths(b) and max(x.lanes, y.lanes) > 1:

        def one_register(x: Value, y: Value) -> Value:
            extreme = avx512("range", x, y, control=_LARGER if largest else _SMALLER)
            return b.select(either_is_nan(x, y), math.nan, extreme)

        return by_register(one_register, x, y)
    # The two differ only for a NaN, or for zeros of both signs.
    one, other = bits(b.select(beats(x, y), x, y)), bits(b.select(beats(y, x), y, x))
    if largest:
        return b.select(either_is_nan(x, y), -1, one & other).bitcast(x.dtype)
    return (one | other).bitcast(x.dtype)


maximum, minimum = partial(_extreme, largest=True), partial(_extreme, largest=False)
