"""What every traced function does with its operands and its results: conversion, promotion, broadcasting, `out=`."""

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dotfuse.arrays import shapes, strided
from dotfuse.arrays.elementwise import ne
from dotfuse.arrays.strided import Order
from dotfuse.errors import DotfuseError
from dotfuse.frontends.constant import Constant
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import FUNCTIONS, Proxy, Traced, dispatch, holds_unknown, replace_proxies, traced
from dotfuse.frontends.numpy.library.forms import check_settings, positional_names
from dotfuse.frontends.numpy.scalars import Number, plain_number
from dotfuse.frontends.numpy.trace import current, emit
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import dense_strides
from dotfuse.ir.types import ALL, COMPLEX, INTEGERS, PRED, S64, DType, Shape
from dotfuse.runtime.arrays import as_array

Function = TypeVar("Function", bound=Callable[..., Any])
WEAK = (int, float, complex)


def implements(*functions: Any, numbers: bool = False) -> Callable[[Function], Function]:
    """Trace these NumPy functions with the one decorated. Number arguments stay run-time values only with `numbers`."""

    def apply(function: Any, rule: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        if not numbers and current().has_numbers:
            arguments, options = replace_proxies((arguments, options), plain_number)
        names = positional_names(function, rule, len(arguments), tuple(options))
        check_settings((*zip(names, arguments, strict=False), *options.items()))
        return rule(*arguments, **options)

    def register(rule: Function) -> Function:
        FUNCTIONS.update({function: partial(apply, function, rule) for function in functions})
        return rule

    return register


def checked_dtype(dtype: Any) -> DType:
    found = np.dtype(dtype)
    if found not in ALL or isinstance(dtype, Proxy):
        raise blame.unsupported(f"the element type {found}")
    return found


def lift(thing: Any) -> Any:
    """Anything that NumPy takes as an array, as a traced array with a node. A traced one is given back as it is."""
    kind = type(thing)
    if kind is Traced:
        return thing
    trace = current()
    if kind is np.ndarray:
        return traced(trace.capture(thing), strided.memory_order(thing.shape, thing.strides), scalar=False)
    if kind is Number:
        return thing.array if thing.is_live else lift(thing.value)
    if kind is Constant:
        return lift(thing.array)
    if isinstance(thing, Proxy):
        return thing.plain()
    if isinstance(thing, (*WEAK, np.generic)):
        return traced(trace.number(thing, checked_dtype(np.asarray(thing).dtype)))
    if hasattr(kind, "as_graph"):
        return traced(trace.immutable(thing), scalar=False)
    if kind in (list, tuple) and not thing:  # some functions give it the type of their other operand
        raise blame.unsupported("an empty list")
    if isinstance(thing, list | tuple) and holds_unknown(thing):
        return np.stack([unknown(part) for part in thing])
    return lift(as_array(thing if isinstance(thing, np.ndarray) else np.asarray(thing)))


def unknown(thing: Any) -> Any:
    """As `lift`, but what is done with the result is always recorded. It must only be read."""
    x = lift(thing)
    return traced(x.node, x.order, scalar=x.is_scalar) if x.storage.known else x


def operand(thing: Any) -> Any:
    """As `lift`, but a Python number stays one, since it takes on the type of the arrays that it meets."""
    return thing if type(thing) in WEAK or type(thing) is Number else lift(thing)


def destined(thing: Any, dtype: DType) -> Any:
    """An `operand` that is to become `dtype`. The Python integers in a list must each fit."""
    if thing.__class__ in (complex, list, tuple) and dtype.kind not in "bc" and lift(thing).dtype in COMPLEX:
        raise blame.dtype_error(f"a Python complex number cannot become {dtype}")
    if type(thing) not in (list, tuple) or dtype not in INTEGERS:
        return operand(thing)
    if holds_unknown(thing):
        return np.stack([cast(part, dtype) for part in thing])
    return lift(np.array(replace_proxies(thing, lambda x: x.plain() if isinstance(x, Proxy) else x), dtype))


def kind_of(x: Any) -> Any:
    """An operand's part in promotion: its dtype, or its class if it is a Python number."""
    return x.dtype if type(x) is Traced else x.__class__


@lru_cache(maxsize=4096, typed=True)
def result_dtype(function: Callable[..., Any], *kinds: Any, **options: Any) -> DType:
    """The type that NumPy gives, found by asking it about arrays of one element."""
    with warnings.catch_warnings(action="ignore"):
        result = function(*(np.ones(1, kind) if isinstance(kind, np.dtype) else kind(1) for kind in kinds), **options)
    # Where two types have no common one, NumPy may fall back on Python objects.
    return checked_dtype(result if isinstance(result, np.dtype) else getattr(result, "dtype", np.dtype(object)))


def convert(x: Node, dtype: DType) -> Node:
    if x.dtype in COMPLEX and dtype not in COMPLEX:
        if dtype == PRED:
            return ne(x, 0)
        x = ops.elementwise("real", x)
    return build.cast(x, dtype)


def _outside(x: Node, dtype: DType) -> Node:
    limits = np.iinfo(dtype)
    low, high = (build.scalar(limit, S64) for limit in (limits.min, min(limits.max, 2**63 - 1)))
    return ne(ops.clamp(low, x, high), x)


def node_as(x: Any, dtype: DType) -> Node:
    """The node of an `operand`, converted. A Python integer must fit."""
    if type(x) is Number:
        if not x.is_live:
            return current().number(x.value, dtype)
        if type(x.value) is int and dtype in INTEGERS and dtype != S64:
            cause = f"a Python integer is out of bounds for {dtype}"
            x.trace.check(emit(_outside, x.array.node, dtype), blame.NumberRangeError, cause)
        x = x.array
    elif type(x) is not Traced:
        return current().number(x, dtype)
    return x.node if x.dtype == dtype else emit(convert, x.node, dtype)


def cast(thing: Any, dtype: DType) -> Any:
    """An operand as a recorded array of `dtype`. It must only be read."""
    x = destined(thing, dtype)
    if type(x) is not Traced:
        return traced(node_as(x, dtype))
    return unknown(x) if x.dtype == dtype else traced(node_as(x, dtype), x.order, scalar=x.is_scalar)


def common_shape(*operands: Any) -> Shape:
    if (shape := shapes.broadcast_shapes(*(x.shape for x in operands))) is None:
        raise blame.shape_error(f"cannot broadcast {blame.describe(*operands)} together")
    return shape


def common_order(operands: Sequence[Any], shape: Shape) -> Order | None:
    """The memory order that the full-sized operands agree on, which NumPy gives to the result."""
    found = None
    for x in operands:
        if type(x) is Traced and x.shape == shape:
            order = x.order
            if order is None or found not in (None, order):
                return None
            found = order
    return found


def in_memory_order(x: Any, order: Sequence[int] | None) -> Any:
    """A new array, laid out as NumPy's would be. That decides whether reshaping it gives a view."""
    if type(x) is not Traced or x.ndim < 2:
        return x
    return traced(x.node, strided.memory_order(x.shape, dense_strides(x.shape, order)))


def fortran_if(x: Any, like: Any) -> Any:
    """Some functions give column-major results for column-major operands, and row-major ones for all others."""
    return in_memory_order(x, like.order if like.order == tuple(reversed(range(like.ndim))) else None)


def _broadcast_then(function: Callable[..., Node], settings: tuple[Any, ...], *nodes: Node) -> Node:
    shape = common_shape(*nodes)
    return function(*settings, *(build.broadcast_to(node, shape) for node in nodes))


def pointwise(
    function: Callable[..., Node], settings: tuple[Any, ...], operands: Sequence[Any], dtypes: Sequence[DType]
) -> Any:
    """Record `function(*settings, *nodes)` on operands that are converted to `dtypes` and broadcast together."""
    node = current().emit(_broadcast_then, function, settings, *map(node_as, operands, dtypes))
    return traced(node, common_order(operands, node.shape) if len(node.shape) > 1 else None)


def hlo(opcode: str, *arrays: Any) -> Any:
    """An elementwise op with HLO's meaning, in the type of the first operand."""
    return pointwise(ops.elementwise, (opcode,), arrays, [arrays[0].dtype] * len(arrays))


def record(function: Callable[..., Any], *arguments: Any) -> Any:
    """Record a pure function of nodes and hashable values. It gives a node, or a list of them."""
    found = emit(function, *[x.node if type(x) is Traced else x for x in arguments])
    return traced(found) if isinstance(found, Node) else [traced(node) for node in found]


def fail_if(condition: Any, kind: type[DotfuseError], cause: str) -> None:
    """Make the call raise an error if a traced scalar turns out to be true."""
    current().check(condition.node, kind, cause)


def as_ndarray(x: Traced) -> Traced:
    """A scalar as an array of rank 0. Any other array is itself."""
    return traced(x.node, scalar=False) if x.is_scalar else x


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    if type(axis) is list:
        raise blame.unsupported("a list of axes")
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def axis_of(axis: Any, rank: int) -> int:
    """None is the one axis of an array that has been flattened."""
    return normalize_axis_index(0 if axis is None else axis, rank)


def mask_of(where: Any) -> Any:
    mask = unknown(where)
    if mask.dtype != PRED:
        raise blame.dtype_error(f"a mask must be of booleans, not {blame.describe(mask)}")
    return mask


def writable(target: Any) -> Traced:
    """The array that an operation writes to."""
    if type(target) is Traced and not target.is_scalar:
        return target
    if type(target) is np.ndarray and target.flags.writeable:
        raise blame.unsupported("a write of traced values to this array")
    raise blame.dtype_error(f"cannot write to {blame.describe(target)}, which is not an array that can change")


def _fit(value: Node, shape: Shape) -> Node:
    extra = max(value.rank - len(shape), 0)
    if shapes.broadcast_shapes(value.shape, shape) != (1,) * extra + shape:
        raise blame.shape_error(f"cannot broadcast {value.type} into an array of shape {shape}")
    return build.broadcast_to(build.reshape(value, value.shape[extra:]), shape)


def fitted(value: Any, dtype: DType, shape: Shape) -> Node:
    """A value as it is assigned to an array of this type and shape."""
    return emit(_fit, node_as(destined(value, dtype), dtype), shape)


def assign(target: Any, value: Any, where: Any = True) -> None:
    x = writable(target)
    if where is not True:
        value = dispatch(np.where, (mask_of(where), cast(value, x.dtype), x), {})
    x.store(fitted(value, x.dtype, x.shape))


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if source != target and not np.can_cast(source, target, casting):
        raise blame.dtype_error(f"cannot cast {source} to {target} under the rule {casting!r}")


def into(out: Any, result: Any, casting: str | None = None) -> Any:
    """The result of a function that takes `out=`. With no `casting`, the type of `out` would change NumPy's method."""
    if out is None:
        return result
    if writable(out).shape != result.shape:
        raise blame.shape_error(f"the result is {blame.describe(result)}, but out is {blame.describe(out)}")
    if casting is None and result.dtype != out.dtype:
        raise blame.unsupported(f"an out= of {out.dtype} for a result of {result.dtype}")
    check_cast(result.dtype, out.dtype, casting)
    assign(out, result)
    return out


def frozen(value: Any) -> Any:
    """A setting, such as a shape or a list of axes, as something hashable."""
    if isinstance(value, np.ndarray | Constant):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(map(frozen, value))
    return operator.index(value) if isinstance(value, np.integer | Traced) else plain_number(value)


def positions(size: int, dim: int = 0, rank: int = 1, dtype: DType = S64) -> Any:
    """0, 1, 2, ... along one dim of an array whose other dims have size 1."""
    return record(shapes.positions, tuple(size if d == dim else 1 for d in range(rank)), dim, dtype)


def _graph_results(function: Callable[..., Sequence[Node]], *nodes: Node) -> list[Node]:
    return list(function(*nodes))


def _apply_graph(function: Callable[..., Sequence[Node]], operands: Sequence[Any]) -> list[Traced]:
    return [as_ndarray(result) for result in record(_graph_results, function, *map(lift, operands))]


FUNCTIONS[Traced.apply_graph] = _apply_graph
