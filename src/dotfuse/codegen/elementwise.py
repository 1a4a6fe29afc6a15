"""The vector form of every elementwise op.

Arguments may mix scalars with vectors of any one width. All code is free of branches, traps and undefined values, so
the builder may hoist and share it, and spare lanes may hold anything.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dotfuse.codegen.conversions import convert, reduce_precision
from dotfuse.codegen.lanes import interleaved
from dotfuse.codegen.llvm.builder import Builder
from dotfuse.codegen.llvm.values import Value
from dotfuse.codegen.maths import exponential, floats, integers, logarithm, powers, sigmoids, trigonometry
from dotfuse.codegen.maths.ordering import compare, maximum, minimum
from dotfuse.ir.types import C64, C128, COMPLEX, F32, F64, PRED, real_part
from dotfuse.nests.terms import Formula, Term

Table = dict[str, Callable[..., Value]]


def _divide(x: Value, y: Value) -> Value:
    if y.known is not None and abs(math.frexp(y.known)[0]) == 0.5 and 2.0**-126 <= abs(y.known) <= 2.0**126:
        return x * (1 / float(y.known))
    return x / y


def _sign(x: Value) -> Value:
    return x.b.select(abs(x) > 0, floats.with_sign(1, x), x)


def _component(which: int, x: Value) -> Value:
    if x.dtype not in COMPLEX:
        return x.b.constant(0, x.dtype, x.lanes) if which else x
    return x.b.shuffle(x.bitcast(real_part(x.dtype)), range(which, 2 * x.lanes, 2))


def _complex(real: Value, imaginary: Value) -> Value:
    real, imaginary = real.b.matched(real, imaginary)
    return interleaved(real.b, [real, imaginary]).bitcast(C64 if real.dtype == F32 else C128)


_ANY_TYPE: Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "maximum": maximum,
    "minimum": minimum,
    "clamp": lambda low, x, high: minimum(maximum(x, low), high),
    "compare": compare,
    "select": lambda condition, x, y: x.b.select(condition, x, y),
    "real": partial(_component, 0),
    "imag": partial(_component, 1),
}
_PREDICATES: Table = _ANY_TYPE | {"add": operator.or_, "multiply": operator.and_}
_INTEGERS: Table = _ANY_TYPE | {
    "abs": integers.absolute,
    "sign": integers.sign,
    "divide": integers.divide,
    "remainder": integers.remainder,
    "power": integers.power,
    "shift-left": integers.shift_left,
    "shift-right-logical": integers.shift_right_logical,
    "shift-right-arithmetic": integers.shift_right_arithmetic,
    "popcnt": lambda x: x.b.intrinsic("ctpop", x),
    "count-leading-zeros": integers.count_leading_zeros,
}
_FLOATS: Table = _ANY_TYPE | {
    "abs": abs,
    "sign": _sign,
    "divide": _divide,
    "fma": lambda a, b, c: a.b.intrinsic("fma", *a.b.matched(a, b, c)),  # the C library's, if the target has none
    "complex": _complex,
    "reduce-precision": reduce_precision,
    "is-finite": floats.is_finite,
    "floor": floats.floor,
    "ceil": floats.ceil,
    "round-nearest-even": floats.round_to_even,
    "round-nearest-afz": floats.round_away,
    "sqrt": floats.square_root,
    "rsqrt": powers.rsqrt,
    "cbrt": powers.cbrt,
    "power": powers.power,
    "remainder": powers.remainder,
    "exponential": exponential.exp,
    "exponential-minus-one": exponential.expm1,
    "logistic": exponential.logistic,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": sigmoids.tanh,
    "erf": sigmoids.erf,
    "log": logarithm.log,
    "log2": partial(logarithm.log_to_base, 2),
    "log10": partial(logarithm.log_to_base, 10),
    "log-plus-one": logarithm.log1p,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "sine": trigonometry.sin,
    "cosine": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan2": trigonometry.atan2,
}
_TABLES = {PRED: _PREDICATES, F32: _FLOATS, F64: _FLOATS}


def emit_term(b: Builder, term: Term, args: Sequence[Value]) -> Value:
    """A constant, which is a scalar, or an elementwise op, which has as many lanes as its widest argument."""
    if term.op == "constant":
        return b.constant(np.frombuffer(term.detail, term.dtype)[0], term.dtype)
    if term.op == "convert":
        found = convert(args[0], term.dtype)
    elif term.op == "bitcast-convert":
        found = args[0].bitcast(term.dtype)
    else:
        found = _TABLES.get(args[0].dtype, _INTEGERS)[term.op](*args, **dict(term.detail))
    return b.splat(found, max(x.lanes for x in args))


def emit_formula(b: Builder, formula: Formula, arguments: Sequence[Value]) -> list[Value]:
    """The outputs, each with as many lanes as the widest argument."""
    values: list[Value] = []
    for term in formula.terms:
        if term.op == "argument":
            values.append(arguments[term.detail])
        else:
            values.append(emit_term(b, term, [values[arg] for arg in term.args]))
    lanes = max((x.lanes for x in arguments), default=1)
    return [b.splat(values[output], lanes) for output in formula.outputs]
