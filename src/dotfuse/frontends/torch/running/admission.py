"""Which tensors a kernel may be given, and what happens to the others."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any

import torch

from dotfuse.errors import ArgumentError, DotfuseError, Source
from dotfuse.frontends.torch import cpp_objects
from dotfuse.frontends.torch.schedule import Part
from dotfuse.frontends.torch.tensors import TORCH_DTYPES
from dotfuse.frontends.torch.trace import AtenValue, mapped
from dotfuse.runtime.foreign import check_storage, has_own_memory, stored_bytes
from dotfuse.runtime.torch_internals import dispatch_keys


class TensorError(ArgumentError, RuntimeError):
    """Neither a kernel nor eager PyTorch can work on a tensor."""


def _span(tensor: Any, dtype: torch.dtype, is_written: bool = False) -> range | None:
    """The addresses of a plain tensor."""
    if not isinstance(tensor, torch.Tensor) or tensor.dtype != dtype:
        return None
    if dispatch_keys(tensor).raw_repr() not in cpp_objects.plain_keys():
        return None
    if not tensor.numel():
        return range(0)
    needed, first = stored_bytes(tensor), tensor.const_data_ptr()
    data = first - tensor.storage_offset() * dtype.itemsize
    fits = data and not (is_written and data % dtype.itemsize) and needed <= tensor.untyped_storage().nbytes()
    return range(first, data + needed) if fits else None


def make_check(
    dtypes: Sequence[torch.dtype | None], written: Collection[int] = (), frozen: Collection[int] = ()
) -> Callable[..., bool | bytes]:
    """Tells whether each argument that has a dtype is a plain tensor of it, and those that are written overlap none.

    A plain tensor's values lie in main memory where its address and strides say, aligned if it is written. If any are
    frozen, the check gives their stamp in place of True: their addresses and versions, and a count of writes to watched
    storages.
    """
    if cpp_objects.are_known():
        return cpp_objects.native_check(dtypes, written, frozen)

    def are_plain(*arguments: Any) -> bool:
        pairs = enumerate(zip(arguments, dtypes, strict=True))
        found = [_span(x, dtype, number in written) if dtype else range(0) for number, (x, dtype) in pairs]
        spans = [span for span in found if span is not None]
        return len(spans) == len(found) and not any(
            max(spans[number].start, span.start) < min(spans[number].stop, span.stop)
            for number in written
            for other, span in enumerate(spans)
            if other != number
        )

    return are_plain


def _check_storages(arguments: Sequence[Any]) -> None:
    """Eager would crash on these too."""
    for argument in arguments:
        if isinstance(argument, torch.Tensor) and has_own_memory(argument):
            check_storage(argument, TensorError)


def _as_traced(value: AtenValue, argument: Any) -> Any:
    if not value.is_tensor:
        return argument
    if not isinstance(argument, torch.Tensor) or argument.is_quantized:
        raise TensorError(f"expected a tensor of {value.dtype}, but got {getattr(argument, 'dtype', type(argument))}")
    dense = argument if argument.layout == torch.strided else argument.to_dense()
    return dense.to(TORCH_DTYPES[value.dtype])


def _run_steps(part: Part, arguments: Sequence[Any]) -> list[Any]:
    given = dict(zip(part.inputs, arguments, strict=True))
    known = {value: _as_traced(value, argument) for value, argument in given.items()}
    for step in part.steps:
        args, kwargs = mapped(known.__getitem__, AtenValue, (step.args, step.kwargs))
        result = step.op(*args, **kwargs)
        if isinstance(step.returned, AtenValue):
            known[step.returned] = result
        elif step.returned:
            known.update(zip(step.returned, result, strict=True))
    # As from a kernel, each is new memory that holds its own values.
    results, changes = ([known[value].clone() for value in side] for side in (part.outputs, part.writes.values()))
    for target, change in zip(part.writes, changes, strict=True):
        given[target].copy_(change)
    return results


@cache
def _say_once(source: Source | None) -> None:
    message = (
        "dotfuse: a call runs in eager, as a tensor is not plain, has a tangent, or overlaps one that is written%s"
    )
    logging.getLogger("dotfuse.torch").warning(message, f"\n  {source}" if source else "")


def run_in_eager(part: Part, *arguments: Any) -> list[Any]:
    """What a launcher would give, for arguments that are not all plain."""
    _check_storages(arguments)
    _say_once(next((step.source for step in part.steps if step.source), None))
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return _run_steps(part, arguments)
    except DotfuseError:
        raise
    except RuntimeError as error:
        raise TensorError(f"a tensor is not plain, and eager PyTorch fails on it too: {error}") from error


def with_writes_checked(
    compiled: Callable[..., Any], eager: Callable[..., Any], examples: Sequence[Any], written: Collection[int]
) -> Callable[..., Any]:
    """A traced graph makes its writes last, which is right only if no other argument could have seen them."""
    # AOTAutograd has unwrapped the subclasses, and left sparse tensors and lazy views to eager ops.
    dtypes = [x.dtype if isinstance(x, torch.Tensor) and _span(x, x.dtype) is not None else None for x in examples]
    are_plain = make_check(dtypes, written)

    def run(*arguments: Any) -> Any:
        if are_plain(*arguments):
            return compiled(*arguments)
        _check_storages(arguments)
        _say_once(None)
        return eager(*arguments)

    return run
