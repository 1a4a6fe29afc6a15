"""A PyTorch graph as a list of ATen calls, with all that we need of its fake tensors."""

import re
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import torch

from dotfuse.errors import Source, UnsupportedError
from dotfuse.frontends.torch.tensors import DTYPES
from dotfuse.ir.layout import Strides, dense_strides
from dotfuse.ir.types import DType
from dotfuse.runtime.torch_internals import OpOverload, op_name, schema

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_UNTRACKED_VIEWS = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes")
_FRAME = re.compile(r'File "(.+)", line (\d+)')


def _hint(number: Any) -> Any:
    """The number in the call that was traced, or None if it depends on data. Asking adds no guard."""
    return number.node.hint if isinstance(number, SYMBOLIC) else number


def _varies(number: Any) -> bool:
    return isinstance(number, SYMBOLIC) and bool(number.node.expr.free_symbols)


def _formula(number: Any) -> Any:
    return number.node.expr if _varies(number) else None


def formula_or_number(number: Any) -> Any:
    """Equal for numbers that are equal in every call, and compared with no guard."""
    if not isinstance(number, SYMBOLIC):
        return number
    return number.node.hint if (formula := number.node.expr).is_number else formula


class AtenValue:
    """A tensor or a number, as it was in the call that was traced."""

    dtype: DType
    shape: tuple[int, ...]
    strides: Strides
    stride_formulas: tuple[Any, ...]
    formulas: tuple[Any, ...]  # SymPy's, for each dim or for the number itself; None where it does not vary

    def __init__(self, example: Any) -> None:
        self.is_tensor = isinstance(example, torch.Tensor)
        self.number = _hint(example) if isinstance(example, (*SYMBOLIC, int, float)) else None
        self.varies = not self.is_tensor  # its sizes, or the number itself, may differ between calls
        self.formulas = tuple(map(_formula, example.shape if self.is_tensor else [example]))
        self.obstacle = self._describe(example) if self.is_tensor else None  # why no kernel can use it
        if not self.is_tensor and self.number is None:
            self.obstacle = "an argument depends on the data"

    def _describe(self, tensor: torch.Tensor) -> str | None:
        if tensor.device.type != "cpu":
            raise UnsupportedError(
                f"dotfuse compiles for the CPU, but a tensor is on the device '{tensor.device}'",
                hint="Move the model and its inputs with .to('cpu'), or choose another back end.",
            )
        if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
            return "a tensor is sparse or lazily conjugated"
        if tensor.dtype not in DTYPES:
            return f"a tensor has the type {tensor.dtype}"
        self.dtype = DTYPES[tensor.dtype]
        self.shape, self.strides = tuple(map(_hint, tensor.shape)), tuple(map(_hint, tensor.stride()))
        self.stride_formulas = tuple(map(_formula, tensor.stride()))
        self.varies = any(map(_varies, (*tensor.shape, *tensor.stride())))
        return "a size depends on the data" if None in self.shape + self.strides else None

    def twin(self) -> "AtenValue":
        """Another value of the same type and sizes."""
        twin = object.__new__(AtenValue)
        vars(twin).update(vars(self))
        return twin

    @property
    def order(self) -> tuple[int, ...]:
        """The dims from outermost to innermost."""
        return tuple(sorted(range(len(self.shape)), key=lambda dim: (-self.strides[dim], self.shape[dim] == 1)))

    @property
    def is_dense(self) -> bool:
        """Whether its elements fill a stretch of memory, once each."""
        if self.obstacle or 0 in self.shape:
            return not self.obstacle
        rows = zip(self.shape, self.strides, dense_strides(self.shape, self.order), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in rows)

    def strides_for(self, shape: Sequence[int]) -> Strides:
        """The strides that eager gives a dense result."""
        return dense_strides(shape, self.order) if self.varies else self.strides


def mapped(function: Callable[[Any], Any], kind: type | tuple[type, ...], tree: Any) -> Any:
    """Replace each `kind`, which cannot be `int`, in nested lists, tuples and dicts."""
    if isinstance(tree, kind):
        return function(tree)
    if isinstance(tree, (list, tuple)):
        items = [item if type(item) is int else mapped(function, kind, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    if isinstance(tree, dict):
        return {key: mapped(function, kind, item) for key, item in tree.items()}
    return tree


def described(tree: Any) -> Any:
    """With a value for each tensor and each symbolic number."""
    return mapped(AtenValue, (torch.Tensor, *SYMBOLIC), tree)


def values_in(tree: Any) -> list[AtenValue]:
    found: list[AtenValue] = []
    mapped(found.append, AtenValue, tree)
    return found


def source_of(node: torch.fx.Node) -> Source | None:
    return _last_frame(node.meta.get("stack_trace") or "")


@lru_cache(1024)
def _last_frame(stack: str) -> Source | None:
    frames = _FRAME.findall(stack)
    return Source(frames[-1][0], int(frames[-1][1])) if frames else None


def is_random(op: OpOverload) -> bool:
    """Attention is tagged for a dropout that it does not have on the CPU."""
    return torch.Tag.nondeterministic_seeded in op.tags and "attention" not in str(op)


@cache
def _traits(op: OpOverload) -> tuple[bool, bool, bool]:
    return schema(op).is_mutable, op.is_view or op_name(op) in _UNTRACKED_VIEWS, is_random(op)


class AtenStep:
    """One call. `returned` is a value, None, or a list of those."""

    def __init__(self, op: Any, args: Sequence[Any], kwargs: dict, returned: Any, source: Source | None) -> None:
        self.op, self.args, self.kwargs, self.returned, self.source = op, args, kwargs, returned, source
        self.operands, self.results = values_in((args, kwargs)), values_in(returned)
        self.is_operator = isinstance(op, OpOverload)
        self.mutates, self.is_view, self.is_random = _traits(op) if self.is_operator else (False, False, False)
        self.is_write_back = op is torch.ops.aten.copy_.default  # how AOTAutograd changes an input, at the end

    def repeated(self, values: dict[AtenValue, AtenValue], source: Source | None) -> "AtenStep":
        """The same call on the operands that `values` puts in place of these. Its results are added to `values`."""
        values.update((value, value.twin()) for value in self.results)
        parts = mapped(lambda value: values.get(value, value), AtenValue, (self.args, self.kwargs, self.returned))
        return AtenStep(self.op, parts[0], parts[1], parts[2], source)

    @property
    def varies(self) -> bool:
        return any(value.varies for value in self.operands + self.results)

    def key(self, name: Callable[[AtenValue], Hashable]) -> Hashable:
        """Equal for calls that compute the same, given equal names. A repr tells 1 from 1.0, and the zeros apart."""
        return self.op, repr(mapped(lambda value: {name(value)}, AtenValue, (self.args, self.kwargs)))


@dataclass
class AtenTrace:
    inputs: list[AtenValue]
    steps: list[AtenStep] = field(default_factory=list)
    outputs: Sequence[Any] = ()  # values, and plain objects
    constants: dict[AtenValue, torch.Tensor] = field(default_factory=dict)  # literals in the program
    weights: set[AtenValue] = field(default_factory=set)  # the inputs that are frozen
    guarded: bool = False  # Dynamo has checked the sizes and strides of every input

    def producers(self) -> dict[AtenValue, AtenStep]:
        return {value: step for step in self.steps for value in step.results}

    def merge_repeats(self, eager: Collection[AtenStep]) -> None:
        """Compute once what is computed twice, unless the caller or an eager op could see the shared memory."""
        visible = set(values_in(self.outputs))
        for step in reversed(self.steps):
            if step in eager or (step.is_view and visible.intersection(step.results)):
                visible.update(step.operands)
        first: dict[Hashable, AtenStep] = {}
        same: dict[AtenValue, AtenValue] = {}
        steps, self.steps = self.steps, []
        for step in steps:
            if any(value in same for value in step.operands):
                step.args, step.kwargs = mapped(
                    lambda value: same.get(value, value), AtenValue, (step.args, step.kwargs)
                )
                step.operands = values_in((step.args, step.kwargs))
            if step.mutates:
                first.clear()
            mergeable = not (step in eager or step.is_random or visible.intersection(step.results))
            earlier = first.setdefault(step.key(id), step) if mergeable else step
            if earlier is step:
                self.steps.append(step)
            else:
                same.update(zip(step.results, earlier.results, strict=True))
