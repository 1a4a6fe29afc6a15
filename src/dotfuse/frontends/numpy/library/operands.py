"""What every traced function does with its operands: conversion, promotion and broadcasting."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from dotfuse.arrays import shapes, strided
from dotfuse.arrays.elementwise import ne
from dotfuse.frontends.constant import Constant
from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import Proxy, Traced, holds_unknown, replace_proxies, traced
from dotfuse.frontends.numpy.library.forms import checked_dtype
from dotfuse.frontends.numpy.scalars import Number
from dotfuse.frontends.numpy.trace import current, emit
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import COMPLEX, INTEGERS, PRED, S64, DType, Shape
from dotfuse.runtime.arrays import as_array

WEAK = (int, float, complex)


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
    return (x < limits.min) | (x > min(limits.max, 2**63 - 1))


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


def mask_of(where: Any) -> Any:
    mask = unknown(where)
    if mask.dtype != PRED:
        raise blame.dtype_error(f"a mask must be of booleans, not {blame.describe(mask)}")
    return mask
