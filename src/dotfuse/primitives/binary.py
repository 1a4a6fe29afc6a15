"""Elementwise ops on two arrays, with NumPy's rules for shapes and types."""

import math
from typing import Any, Protocol

from dotfuse.errors import ArgumentError
from dotfuse.primitives.calls import CallSite, site
from dotfuse.primitives.graphs.chain import NO_POST_OPS, split
from dotfuse.primitives.graphs.formulas import DIRECTIONS
from dotfuse.primitives.graphs.pointwise import UFUNCS, Binary
from dotfuse.primitives.graphs.recipe import ScalarRangeError


class BinaryOp(Protocol):
    def __call__(self, a: Any, b: Any, *, out: Any = None, post_ops: Any = ()) -> Any: ...


def binary(
    algorithm: str,
    a: Any,
    b: Any,
    *,
    out: Any = None,
    post_ops: Any = (),
    condition: Any = None,
    a_scale: Any = None,
    b_scale: Any = None,
) -> Any:
    """oneDNN's binary primitive in full: `post_ops((a_scale * a) ALGORITHM (b_scale * b))`, by its name for the op."""
    if not isinstance(algorithm, str) or algorithm not in UFUNCS:
        raise ArgumentError(f"the algorithm {algorithm!r} is not one of {', '.join(UFUNCS)}")
    if (condition is None) == (algorithm == "select"):
        raise ArgumentError("select needs a condition, and no other algorithm takes one")
    steps, operands = split(post_ops)
    return site(Binary(algorithm, steps)).call(out, a, b, condition, a_scale, b_scale, *operands)


def _primitive(algorithm: str, meaning: str) -> BinaryOp:
    call = CallSite(Binary(algorithm)).call

    def primitive(a: Any, b: Any, *, out: Any = None, post_ops: Any = NO_POST_OPS) -> Any:
        try:
            return call(out, a, b) if post_ops is NO_POST_OPS else binary(algorithm, a, b, out=out, post_ops=post_ops)
        except ScalarRangeError:
            if algorithm not in DIRECTIONS or isinstance(a, int) == isinstance(b, int):
                raise
        # An int that is past the array's range compares as an infinity does.
        a, b = ((math.inf if x > 0 else -math.inf) if isinstance(x, int) else x for x in (a, b))
        return primitive(a, b, out=out, post_ops=post_ops)

    primitive.__name__ = primitive.__qualname__ = UFUNCS[algorithm].__name__
    primitive.__doc__ = f"{meaning}, broadcast, then each of `post_ops`. The result goes to `out` if there is one."
    return primitive


add = _primitive("add", "a + b")
subtract = _primitive("sub", "a - b")
multiply = _primitive("mul", "a * b")
divide = _primitive("div", "a / b")
maximum = _primitive("max", "The greater of a and b, or NaN if either is NaN")
minimum = _primitive("min", "The lesser of a and b, or NaN if either is NaN")
equal = _primitive("eq", "a == b")
not_equal = _primitive("ne", "a != b")
less = _primitive("lt", "a < b")
less_equal = _primitive("le", "a <= b")
greater = _primitive("gt", "a > b")
greater_equal = _primitive("ge", "a >= b")
