"""Ask eager whether it takes an op's operands, since fake tensors let wrong types and oversized numbers through.

An op that eager refuses is left to it, and so raises eager's own error when it runs.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

from dotfuse.frontends.torch.tensors import TORCH_DTYPES
from dotfuse.frontends.torch.trace import AtenValue, mapped, values_in
from dotfuse.ir.types import BF16, F16, F32, F64, FLOATS, INTEGERS, PRED, DType
from dotfuse.runtime.torch_internals import has_cpu_kernel, op_name, real_kernels

_SMALL_SIZE = 2  # the least that does not broadcast
# How the names start of ops whose kernels may have no form for bf16 or f16.
_CHOOSY = ("special_", "_cdist", "_pdist", "_upsample_bi", "complex", "polar", "polygamma", "rrelu", "round")


def _fits(number: float, dtype: DType) -> bool:
    if dtype in INTEGERS:
        return np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    if dtype not in FLOATS or (dtype.itemsize > 1 and not math.isfinite(number)):
        return True
    return abs(number) <= float(ml_dtypes.finfo(dtype).max)


def _is_ordinary(op: Any, arguments: Sequence[Any], results: Sequence[AtenValue]) -> bool:
    """An op takes non-empty tensors of one common float type, and numbers that the type can hold."""
    tensors = [value for value in values_in(arguments) if value.is_tensor]
    dtypes = {tensor.dtype for tensor in tensors}
    common = {F64, F32} if op_name(op).startswith(_CHOOSY) else {F64, F32, F16, BF16}
    if len(dtypes) > 1 or dtypes - common or any(0 in tensor.shape for tensor in tensors):
        return False
    numbers = [x.number if isinstance(x, AtenValue) else x for x in arguments]
    dtypes = dtypes or {result.dtype for result in results}
    return all(_fits(number, dtype) for number in numbers if isinstance(number, int | float) for dtype in dtypes)


def _attempt(op: Any, args: Sequence[Any], kwargs: dict, fill: int, largest: float) -> str | None:
    def stand_in(value: AtenValue) -> Any:
        if not value.is_tensor:
            return value.number
        shape = [min(size, largest) for size in value.shape]
        if value.dtype == PRED:  # it picks nothing, or as many elements as a small operand has
            return (torch.arange(math.prod(shape), device="cpu") < fill * _SMALL_SIZE).view(shape)
        return torch.full(shape, fill, dtype=TORCH_DTYPES[value.dtype], device="cpu")

    args, kwargs = mapped(stand_in, AtenValue, (args, kwargs))
    try:
        op(*args, **kwargs)
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        return str(error).partition("\n")[0]
    return None


def refusal(op: Any, args: Sequence[Any], kwargs: dict, results: Sequence[AtenValue] = ()) -> str | None:
    """Eager's complaint about a call whose tensors and symbolic numbers are values, if it has one for any data."""
    arguments = [*args, *kwargs.values()]
    if any(value.obstacle for value in values_in(arguments)) or _is_ordinary(op, arguments, results):
        return None
    if not has_cpu_kernel(op):
        return None
    with real_kernels(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Small operands are quick, but may not suit sizes among the arguments. Zero is a safe index and one a divisor.
        for largest in (_SMALL_SIZE, math.inf):
            for fill in (0, 1):
                if (complaint := _attempt(op, args, kwargs, fill, largest)) is None:
                    return None
    return complaint
