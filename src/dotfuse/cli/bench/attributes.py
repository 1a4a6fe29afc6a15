"""Parsers for scales, zero points and post-ops."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dotfuse.cli.bench import values
from dotfuse.cli.bench.values import fields
from dotfuse.errors import ParseError
from dotfuse.ir.types import Shape

ALL_DIMS = -1
POLICIES = {
    "common": 0, "host_scalar": 0, "per_dim_0": 1, "per_dim_1": 2, "per_oc": 2, "per_dim_01": 3, "per_ocic": 3,
    "per_dim_2": 4, "per_dim_3": 8, "per_tensor": ALL_DIMS,
}  # fmt: skip
COMPUTED_POLICIES = ("mx", "dynamic_fp")
# For each eltwise kind, how many of alpha and beta it uses.
ELTWISE = {
    **dict.fromkeys(["abs", "exp", "gelu_erf", "gelu_tanh", "log", "logistic", "mish", "round", "sqrt", "square"], 0),
    **{"tanh": 0, "elu": 1, "relu": 1, "soft_relu": 1, "swish": 1},
    **dict.fromkeys(["clip", "clip_v2", "hardsigmoid", "hardswish", "linear", "pow"], 2),
}
BINARY = ("add", "sub", "mul", "div", "min", "max", "ge", "gt", "le", "lt", "eq", "ne")
_ARGUMENTS = {"src": "src", "src0": "src", "src1": "src1", "wei": "wei", "dst": "dst"}
_GROUPED = re.compile(r"[:.]grouped(?=:|$)")
MAX_POST_OPS = 1000


class Quantisation(NamedTuple):
    """The scale, or the zero point, of one tensor."""

    policy: str  # a name, or a mask in digits
    value: float | None
    dtype: str
    groups: Shape


class OperandOption(NamedTuple):
    dtype: str
    mask: int
    tag: str = "any"
    strides: Shape | None = None


class PostOpOption(NamedTuple):
    kind: str
    numbers: tuple[float, ...] = ()
    operands: tuple[OperandOption, ...] = ()
    dtype: str = ""  # how a sum reads the destination
    lacking: str = ""  # what it needs that dotfuse does not have


def mask(text: str) -> int:
    if text.lower() in POLICIES:
        return POLICIES[text.lower()]
    if not text.isdigit():
        raise ParseError(f"{text!r} is neither a mask nor one of {', '.join(POLICIES)}")
    return values.count(text)


def _quantisation(read: Callable[[str], float], default_dtype: str, text: str) -> dict[str, Quantisation]:
    found = {}
    for entry in filter(None, text.split("+")):
        argument, policy, *rest = fields(entry, 5)
        argument, policy = _ARGUMENTS[values.one_of(*_ARGUMENTS)(argument)], policy.lower()
        single = policy not in COMPUTED_POLICIES and mask(policy) == 0
        value = read(rest.pop(0)) if single and rest[0][:1] in tuple("+-.0123456789") else None
        dtype, groups, *extra = rest
        if any(extra):
            raise ParseError(f"{entry!r} has too many fields")
        sizes = values.dims(groups) if groups else ()
        if sizes and (len(sizes) != 2 or 0 in sizes):
            raise ParseError(f"{groups!r} is not two group sizes, such as 32x1")
        found[argument] = Quantisation(policy, value, values.data_type(dtype or default_dtype), sizes)
    return found


def _scale(text: str) -> float:
    if values.number(text) < 0:
        raise ParseError(f"the scale {text!r} is negative")
    return float(text)


scales = partial(_quantisation, _scale, "f32")
zero_points = partial(_quantisation, values.integer, "s32")


def post_ops(text: str) -> tuple[PostOpOption, ...]:
    entries = [entry for entry in text.split("+") if entry]
    if len(entries) > MAX_POST_OPS:
        raise ParseError(f"{len(entries)} post-ops are past the limit of {MAX_POST_OPS}")
    return tuple(map(_post_op, entries))


def _post_op(text: str) -> PostOpOption:
    name, _, rest = text.partition(":")
    kind = name.lower().removeprefix("eltwise_").removeprefix("binary_").removesuffix("_dst")
    kind = "soft_relu" if kind == "srelu" else kind
    if kind in (*BINARY, "select") and _GROUPED.search(rest):
        return _post_op(f"{name}:{_GROUPED.sub('', rest)}")._replace(lacking="grouped post-ops")
    if kind == "mul_inplace":
        return _post_op(f"mul:{rest}")._replace(lacking="in-place post-ops")
    if kind in ELTWISE:
        numbers = [values.number(field or "0") for field in fields(rest, 3)]
        return PostOpOption(kind, tuple(numbers[: ELTWISE[kind]]))
    if kind in BINARY:
        return PostOpOption(kind, operands=(_operand(*fields(rest, 4)),))
    if kind == "sum":
        scale, zero_point, dtype = fields(rest, 3)
        numbers = [values.number(scale or "1"), values.integer(zero_point or "0")]
        return PostOpOption(kind, tuple(numbers), dtype=values.data_type(dtype) if dtype not in ("", "undef") else "")
    if kind == "prelu":
        return PostOpOption(kind, operands=(_operand("f32", *fields(rest, 1)),))
    if kind == "select":
        other, condition = fields(rest, 2)
        condition_mask, condition_tag = fields(condition, 2, ".")
        operands = _operand("s8", condition_mask or "per_tensor", condition_tag), _operand(*fields(other, 3, "."))
        return PostOpOption(kind, operands=operands)
    raise ParseError(f"{name!r} is not a post-op")


def _operand(dtype: str, policy: str, tag: str = "", strides: str = "") -> OperandOption:
    layout = values.tag(tag or "any"), values.dims(strides) if strides else None
    return OperandOption(values.data_type(dtype), mask(policy or "0"), *layout)


def fpmath(text: str) -> str:
    mode, to_integers = fields(text, 2)
    values.flag(to_integers or "false")
    return values.one_of("strict", "bf16", "f16", "tf32", "any")(mode)
