"""Calls of ufuncs. NumPy chooses the loop, and so every type."""

import operator
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from dotfuse.arrays.elementwise import power, working_type
from dotfuse.arrays.ordering import compare_any, extreme_of
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import FUNCTIONS, Traced, eagerly, holds_unknown, traced
from dotfuse.frontends.numpy.library.forms import check_cast, check_settings, checked_dtype, implements
from dotfuse.frontends.numpy.library.functions import formulas
from dotfuse.frontends.numpy.library.functions.callbacks import call_back
from dotfuse.frontends.numpy.library.masks import Selection, map_selections
from dotfuse.frontends.numpy.library.nodes import pointwise, record
from dotfuse.frontends.numpy.library.numbers import COMPARISONS
from dotfuse.frontends.numpy.library.operands import WEAK, cast, common_shape, kind_of, lift, mask_of, operand, unknown
from dotfuse.frontends.numpy.library.results import assign, common_order, writable
from dotfuse.frontends.numpy.scalars import Number, plain_number
from dotfuse.ir import ops
from dotfuse.ir.types import COMPLEX, INTEGERS, PRED, S64, DType

OPCODES = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "sqrt", "cbrt")},
    **{name: name for name in ("log", "log2", "log10", "tan", "tanh", "sinh", "cosh", "erf")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "sinh", "cosh", "tanh")},
    "negative": "negate", "fabs": "abs", "exp": "exponential", "expm1": "exponential-minus-one", "sin": "sine",
    "log1p": "log-plus-one", "cos": "cosine", "arctan2": "atan2", "float_power": "power", "expit": "logistic",
    "invert": "not", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "left_shift": "shift-left",
}  # fmt: skip
DIRECTIONS = {ufunc.__name__: name.upper() for name, ufunc in COMPARISONS.items()}


@lru_cache(maxsize=4096)
def loop_of(
    ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: Any = None, casting: Any = "same_kind"
) -> tuple[DType, ...]:
    """The types of the operands, and then of the results, that NumPy would compute in."""
    if len(kinds) == 1 and kinds[0] in WEAK:
        kinds = (np.dtype(kinds[0]),)
    options: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    return tuple(map(checked_dtype, ufunc.resolve_dtypes(kinds + (None,) * ufunc.nout, casting=casting, **options)))


def _comparison(ufunc: np.ufunc, operands: list[Any], loop: tuple[DType, ...]) -> Any:
    if loop[0] in INTEGERS:
        # A Python integer is compared by its value, even if the array's type cannot hold it.
        limits = np.iinfo(loop[0])
        for side, x in enumerate(operands):
            if type(x) is Number and loop[0] != S64:
                return ufunc(*map(unknown, operands)) if x.is_live else ufunc(*map(plain_number, operands))
            if type(x) is int and not limits.min <= x <= limits.max:
                sign = 1 if x > 0 else -1
                return np.full_like(unknown(operands[1 - side]), ufunc(0, sign) if side else ufunc(sign, 0), PRED)[()]
    return pointwise(compare_any, (DIRECTIONS[ufunc.__name__],), operands, loop)


def _finished(result: Any, dtype: DType, operands: Sequence[Any]) -> Traced:
    """A formula's result as a new array of the ufunc's type."""
    return traced(cast(result, dtype).node, common_order(operands, result.shape))


def _compute(ufunc: np.ufunc, operands: list[Any], loop: tuple[DType, ...]) -> Any:
    name = ufunc.__name__
    if name in OPCODES and not (loop[0] in COMPLEX and name in ("maximum", "minimum", "erf")):
        return pointwise(ops.elementwise, (OPCODES[name],), operands, loop)
    if name in DIRECTIONS:
        return _comparison(ufunc, operands, loop)
    if ufunc.signature is not None and ufunc in FUNCTIONS:
        return FUNCTIONS[ufunc](*operands, loop)
    formula = formulas.EXACT.get(name) or formulas.WIDENED.get(name)
    if name == "power" and type(operands[1]) is not Traced:
        exponent = operands[1] = plain_number(operands[1])
        if loop[0] in INTEGERS and exponent < 0:
            raise blame.argument_error(formulas.NEGATIVE_POWER)
        if exponent not in formulas.POWERS:
            return pointwise(ops.elementwise, ("power",), operands, loop)
        base = cast(cast(operands[0], loop[0]), working_type(loop[0]))
        return _finished(record(power, base, exponent), loop[2], operands)
    common_shape(*(x for x in operands if type(x) is Traced))
    arrays = list(map(cast, operands, loop))
    if name in ("maximum", "minimum"):
        return pointwise(extreme_of, (name,), arrays, loop)
    if formula is None or (loop[0] in COMPLEX and not hasattr(np, name) and name not in ("xlogy", "xlog1py")):
        if getattr(sys.modules.get("scipy.special"), name, None) is not ufunc:
            raise blame.unsupported(f"the ufunc {name}")
        types = [(dtype, common_shape(*arrays)) for dtype in loop[ufunc.nin :]]
        return call_back(f"scipy.special.{name}", ufunc, arrays, {}, types)
    if name in formulas.WIDENED:
        arrays = [cast(x, working_type(x.dtype)) for x in arrays]
    results = formula(*arrays)
    if ufunc.nout == 1:
        return _finished(results, loop[-1], operands)
    return tuple(_finished(result, dtype, operands) for result, dtype in zip(results, loop[ufunc.nin :], strict=True))


def _call_with_options(
    ufunc: np.ufunc,
    operands: list[Any],
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
    **more: Any,
) -> Any:
    loop = loop_of(ufunc, tuple(map(kind_of, operands)), None if dtype is None else np.dtype(dtype), casting)
    if more and (ufunc.__name__ != "vecdot" or more.keys() != {"axis"}):
        raise blame.unsupported(f"{ufunc.__name__} with {' and '.join(more)}=")
    if ufunc.signature and where is not True:
        raise blame.unsupported(f"{ufunc.__name__} with where=")
    if more:
        operands = [np.moveaxis(x, operator.index(more["axis"]), -1) for x in operands]
    found = _compute(ufunc, operands, loop)
    results = list(found) if ufunc.nout > 1 else [found]
    for place, target in enumerate(out if isinstance(out, tuple) else [None] * ufunc.nout):
        result = results[place]
        if target is not None:
            if (result.shape if ufunc.signature else common_shape(result, writable(target))) != target.shape:
                raise blame.shape_error(f"the result is {blame.describe(result)}, but out is {blame.describe(target)}")
            check_cast(result.dtype, target.dtype, casting)
            assign(target, result, where)
            results[place] = target
            continue
        if where is not True:  # NumPy leaves the other elements unset
            results[place] = result = np.where(mask_of(where), result, np.zeros_like(result))[()]
        if order in ("C", "F") and result.shape:
            results[place] = np.copy(result, order)  # type: ignore[call-overload]
    return tuple(results) if ufunc.nout > 1 else results[0]


def _meets_live_number(inputs: Sequence[Any]) -> bool:
    return any(type(x) is Number and x.is_live for x in inputs) and any(getattr(x, "shape", ()) for x in inputs)


def apply_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if not (holds_unknown(inputs) or holds_unknown(options.values()) or _meets_live_number(inputs)):
        return eagerly(getattr(ufunc, method), inputs, options)
    try:
        check_settings(options.items())
        if method != "__call__":
            return FUNCTIONS[method](ufunc, *inputs, **options)
        if Selection in map(type, inputs):
            return map_selections(ufunc, inputs, options)
        operands = list(map(operand, inputs))
        if options:
            return _call_with_options(ufunc, operands, **options)
        return _compute(ufunc, operands, loop_of(ufunc, tuple(map(kind_of, operands))))
    except blame.NUMPY_ERRORS as error:
        raise blame.translated(error, f"{ufunc.__name__} of {blame.describe(*inputs)}") from None


FUNCTIONS[np.ufunc] = apply_ufunc


@implements("outer")
def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    if ufunc.signature:
        raise blame.unsupported(f"{ufunc.__name__}.outer")
    a, b = unknown(a), lift(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)


@implements("reduceat")
def _reduceat(ufunc: np.ufunc, x: Any, indices: Any, axis: int = 0, **options: Any) -> Any:
    starts = np.asarray(indices).tolist()
    if "out" in options:
        raise blame.unsupported("reduceat with out=")
    x = np.moveaxis(x, operator.index(axis), 0)
    if not all(0 <= start < len(x) for start in starts):
        raise blame.index_error(f"reduceat: an index is out of range for size {len(x)}")
    runs = zip(starts, [*starts[1:], len(x)], strict=True)
    return np.stack([ufunc.reduce(x[start : max(stop, start + 1)], **options) for start, stop in runs], axis)
