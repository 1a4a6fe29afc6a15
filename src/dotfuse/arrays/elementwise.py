"""Arithmetic on nodes and plain numbers, with HLO's meaning: `/` on integers rounds toward zero, and so does `%`.

Operands broadcast as in NumPy. Nodes must have one element type, which numbers take: promotion is a front end's job.
`==` on nodes is identity and every node is true, so write `eq(a, b)`, and `(a < b) & (b < c)` for `a < b < c`.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dotfuse.arrays.shapes import broadcast_together
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops.table import bad_dtype
from dotfuse.ir.sizes import varies
from dotfuse.ir.types import F32, FLOATS, INTEGERS, NARROW_FLOATS, SIGNED, DType, signed_like


def working_type(dtype: DType) -> DType:
    """The type to do a calculation of several steps in."""
    return F32 if dtype in NARROW_FLOATS else dtype


def number(value: Any, dtype: DType) -> Node:
    """A scalar. An integer that does not fit wraps."""
    if dtype not in INTEGERS or varies(value):
        return build.scalar(value, dtype)
    if not math.isfinite(value):
        raise bad_dtype(f"{value} is not an integer")
    return ops.constant(value=np.array(int(value) % 2**64, np.uint64).astype(dtype))


def _as_nodes(*operands: Any) -> list[Node]:
    dtype = next(x.dtype for x in operands if isinstance(x, Node))
    return [x if isinstance(x, Node) else number(x, dtype) for x in operands]


def apply(name: str, *operands: Any) -> Node:
    """An elementwise op, by its HLO opcode."""
    return ops.elementwise(name, *broadcast_together(*_as_nodes(*operands)))


def compare(direction: str, a: Any, b: Any) -> Node:
    return ops.compare(*broadcast_together(*_as_nodes(a, b)), direction=direction)


def where(condition: Node, a: Any, b: Any) -> Node:
    return ops.select(*broadcast_together(condition, *_as_nodes(a, b)))


eq, ne = partial(compare, "EQ"), partial(compare, "NE")
maximum, minimum = partial(apply, "maximum"), partial(apply, "minimum")
exp, log, log1p, sqrt, rsqrt = (partial(apply, op) for op in ("exponential", "log", "log-plus-one", "sqrt", "rsqrt"))

_CHEAP_POWERS: dict[float, Callable[[Node], Node]] = {
    0: lambda x: build.full_like(x, 1),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) ** 2,
    0.5: sqrt,
    -0.5: rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def power(x: Node, exponent: Any) -> Node:
    return _CHEAP_POWERS[exponent](x) if exponent in _CHEAP_POWERS else apply("power", x, exponent)


def scaled(x: Node, factor: Any) -> Node:
    return x if factor == 1 else x * factor


def clip(x: Node, low: Any = None, high: Any = None) -> Node:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def parts_of(z: Node) -> tuple[Node, Node]:
    return apply("real", z), apply("imag", z)


def truncate(x: Node) -> Node:
    return where(x < 0, apply("ceil", x), apply("floor", x))


def signbit(x: Node) -> Node:
    return (ops.bitcast_convert(x, dtype=signed_like(x.dtype)) if x.dtype in FLOATS else x) < 0


def floor_divmod(a: Node, b: Node) -> list[Node]:
    """Python's quotient and remainder, which round down, but a remainder of zero has the sign of `a`."""
    rest = a % b
    behind = ne(rest, 0) & ne(rest < 0, b < 0)
    remainder, borrow = where(behind, rest + b, rest), build.cast(behind, a.dtype)
    if a.dtype in INTEGERS:
        return [a / b - borrow, remainder]
    # The floor of a rounded quotient can be one too high, so divide what is an exact multiple.
    nearly = (a - rest) / b - borrow
    whole = apply("floor", nearly)
    quotient = where(eq(nearly, 0), a / b * 0, where(nearly - whole > 0.5, whole + 1, whole))
    return [where(eq(b, 0), a / b, quotient), remainder]


def _method(function: Callable[..., Node], name: str, *, reflected: bool = False) -> Callable[..., Node]:
    return (lambda x, y: function(name, y, x)) if reflected else (lambda *operands: function(name, *operands))


_BINARY = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "mod": "remainder",
    "and": "and", "or": "or", "xor": "xor", "lshift": "shift-left",
}  # fmt: skip
_OPERATORS = {
    **{name: _method(apply, op) for name, op in (_BINARY | {"neg": "negate", "abs": "abs", "invert": "not"}).items()},
    **{f"r{name}": _method(apply, op, reflected=True) for name, op in (_BINARY | {"pow": "power"}).items()},
    **{name: _method(compare, name.upper()) for name in ("lt", "le", "gt", "ge")},
    "rshift": lambda x, y: apply("shift-right-arithmetic" if x.dtype in SIGNED else "shift-right-logical", x, y),
    "pow": power,
}
for _name, _operator in _OPERATORS.items():
    setattr(Node, f"__{_name}__", _operator)
