"""Elementwise ops. Their operands have one shape: broadcasting is an op of its own."""

from functools import partial

from dotfuse.ir.graph import Node
from dotfuse.ir.ops.table import OPS, array_type, bad_dtype, bad_shape, check_same_dtype, check_same_shape, listed, op
from dotfuse.ir.types import (
    ALL,
    C64,
    C128,
    F32,
    F64,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    PRED,
    ArrayType,
    DType,
    real_part,
)

_BITS = INTEGERS | {PRED}
_GROUPS: list[tuple[int, frozenset[DType], str]] = [
    (1, NUMBERS, "abs negate sign"),
    (1, INEXACT, "real imag sqrt rsqrt cbrt exponential exponential-minus-one log log2 log10 log-plus-one logistic"),
    (1, INEXACT, "sine cosine tan tanh sinh cosh asin acos asinh acosh atanh"),
    (1, FLOATS, "erf floor ceil round-nearest-even round-nearest-afz is-finite"),
    (1, _BITS, "not"),
    (1, INTEGERS, "popcnt count-leading-zeros"),
    (2, ALL, "add multiply maximum minimum"),
    (2, NUMBERS, "subtract divide power"),
    (2, INTEGERS | FLOATS, "remainder"),
    (2, INEXACT, "atan2"),
    (2, _BITS, "and or xor"),
    (2, INTEGERS, "shift-left shift-right-arithmetic shift-right-logical"),
    (2, frozenset({F32, F64}), "complex"),
]
# For each op with no attributes: how many operands it takes, and of which types.
PLAIN = {name: (arity, dtypes) for arity, dtypes, names in _GROUPS for name in names.split()}
# A `bitcast-convert` is elementwise too, when it keeps the width.
ELEMENTWISE = frozenset(PLAIN) | {"compare", "select", "clamp", "fma", "convert", "reduce-precision"}
DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")


def elementwise(name: str, *operands: Node) -> Node:
    """Any op in `PLAIN`, by its HLO opcode."""
    arity, dtypes = PLAIN[name]
    if len(operands) != arity:
        raise bad_shape(f"{name} takes {arity} operands, got {len(operands)}")
    dtype, shape = operands[0].type
    if operands[-1].type != operands[0].type:
        check_same_shape(name, operands)
        check_same_dtype(name, operands)
    if dtype not in dtypes:
        raise bad_dtype(f"{name} is not defined on {listed(operands)}")
    if name in ("abs", "real", "imag"):
        dtype = real_part(dtype)
    elif name == "is-finite":
        dtype = PRED
    elif name == "complex":
        dtype = C64 if dtype == F32 else C128
    return Node(name, operands, [ArrayType(dtype, shape)], {})


OPS.update({name: partial(elementwise, name) for name in PLAIN})


@op("compare")
def compare(lhs: Node, rhs: Node, *, direction: str, total_order: bool = False) -> Node:
    check_same_shape("compare", (lhs, rhs))
    check_same_dtype("compare", (lhs, rhs))
    if direction not in DIRECTIONS:
        raise bad_shape(f"compare: the direction {direction!r} is not one of {', '.join(DIRECTIONS)}")
    attrs = {"direction": direction, "total_order": total_order}
    return Node("compare", (lhs, rhs), [ArrayType(PRED, lhs.shape)], attrs)


@op("select")
def select(condition: Node, on_true: Node, on_false: Node) -> Node:
    check_same_shape("select", (condition, on_true, on_false))
    check_same_dtype("select", (on_true, on_false))
    if condition.dtype != PRED:
        raise bad_dtype(f"select needs a pred condition, got {condition.type}")
    return Node("select", (condition, on_true, on_false), on_true.types, {})


@op("clamp")
def clamp(low: Node, x: Node, high: Node) -> Node:
    check_same_shape("clamp", (low, x, high))
    check_same_dtype("clamp", (low, x, high))
    return Node("clamp", (low, x, high), x.types, {})


@op("fma")
def fma(a: Node, b: Node, c: Node) -> Node:
    """a * b + c, rounded once."""
    check_same_shape("fma", (a, b, c))
    check_same_dtype("fma", (a, b, c))
    if a.dtype not in (F32, F64):
        raise bad_dtype(f"fma is not defined on {listed((a, b, c))}")
    return Node("fma", (a, b, c), a.types, {})


@op("convert")
def convert(x: Node, *, dtype: DType) -> Node:
    return Node("convert", [x], [array_type(dtype, x.shape)], {"dtype": dtype})


@op("bitcast-convert")
def bitcast_convert(x: Node, *, dtype: DType) -> Node:
    """The same bytes as another type. A narrower type adds a last dim, and a wider one uses it up."""
    shape, old, new = x.shape, x.dtype.itemsize, dtype.itemsize
    if PRED in (dtype, x.dtype) and dtype != x.dtype:
        raise bad_dtype(f"cannot reinterpret {x.type} as {dtype}")
    if new < old:
        shape = (*shape, old // new)
    elif new > old:
        if shape[-1:] != (new // old,):
            raise bad_shape(f"cannot reinterpret {x.type} as {dtype}: its last dim must be {new // old}")
        shape = shape[:-1]
    return Node("bitcast-convert", [x], [array_type(dtype, shape)], {"dtype": dtype})


@op("reduce-precision")
def reduce_precision(x: Node, *, exponent_bits: int, mantissa_bits: int) -> Node:
    if x.dtype not in FLOATS or exponent_bits < 1 or mantissa_bits < 0:
        raise bad_dtype(f"cannot round {x.type} to {exponent_bits} exponent and {mantissa_bits} mantissa bits")
    return Node("reduce-precision", [x], x.types, {"exponent_bits": exponent_bits, "mantissa_bits": mantissa_bits})
