"""The eager matrix product."""

from typing import Any

from dotfuse.errors import DTypeError
from dotfuse.primitives.calls import CallSite, site
from dotfuse.primitives.formats.dtypes import NIBBLES, as_dtype
from dotfuse.primitives.graphs.chain import NO_POST_OPS, split
from dotfuse.primitives.graphs.product import Matmul

# By transpose_a, then by transpose_b. These calls skip the look-up of a recipe.
_PLAIN = [[CallSite(Matmul(left, right)).call for right in (False, True)] for left in (False, True)]


def matmul(
    a: Any,
    b: Any,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    bias: Any = None,
    post_ops: Any = NO_POST_OPS,
    out: Any = None,
    out_dtype: Any = None,
    a_scale: Any = None,
    a_zero_point: Any = None,
    b_scale: Any = None,
    b_zero_point: Any = None,
    out_scale: Any = None,
    out_zero_point: Any = None,
) -> Any:
    """`a @ b + bias`, then each of `post_ops`, with NumPy's rules for vectors and batches.

    A transpose swaps the last two dims. The result has the operands' type, unless `out` or `out_dtype` has another.
    An operand stands for `(values - zero_point) * scale`, and the result is stored as `x / out_scale + out_zero_point`.
    Each size of a scale or a zero point is 1, that of its array as passed, or a number of equal groups.
    """
    if (
        post_ops is NO_POST_OPS
        and None is out_dtype is a_scale is a_zero_point is b_scale is b_zero_point is out_scale is out_zero_point
    ):
        call = _PLAIN[1 if transpose_a else 0][1 if transpose_b else 0]
        return call(out, a, b) if bias is None else call(out, a, b, bias)
    if out_dtype is not None and (out_dtype := as_dtype(out_dtype)) in NIBBLES:
        raise DTypeError(f"a result of {out_dtype} is packed, so it needs a Memory as out")
    steps, operands = split(post_ops)
    call = site(Matmul(bool(transpose_a), bool(transpose_b), out_dtype, steps)).call
    return call(out, a, b, bias, a_scale, a_zero_point, b_scale, b_zero_point, out_scale, out_zero_point, *operands)
