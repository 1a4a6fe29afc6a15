"""The table of rules, and what a rule can ask of the graph that is being built.

A rule takes a `Context` and then the op's arguments as ATen orders them, with a node for each tensor and an int
or a `Size` for each size. It gives a node for each result, which is then converted to the type that eager gives.
It raises `UnsupportedError` to leave the op in eager, and that choice must not depend on sizes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from dotfuse.arrays.elementwise import working_type
from dotfuse.errors import DotfuseError, OutOfRangeError, Source
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node, current_source
from dotfuse.ir.types import U64, DType
from dotfuse.runtime.torch_internals import OpOverload, overload_name, schema

Rule = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[AnyRule], AnyRule]:
    """Register a rule for ops such as `add` (every overload), `max.dim` or `prims::iota`."""

    def register(function: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


@cache
def rule_for(op: Any) -> Rule | None:
    if not isinstance(op, OpOverload) or schema(op).is_mutable:
        return None
    name = schema(op).name.removeprefix("aten::")
    return RULES.get(f"{name}.{overload_name(op)}") or RULES.get(name)


class BadIndexError(OutOfRangeError, RuntimeError):
    """Eager raises IndexError for some ops and RuntimeError for others, so this is both."""


class FailedCheckError(DotfuseError, RuntimeError):
    """The data breaks a condition of an op."""


Failure = tuple[type[DotfuseError], str, Source | None]


class Context:
    dtype: DType  # of the first result of the op that is being lowered

    def __init__(self) -> None:
        self.checks: list[tuple[Node, Failure]] = []
        self.seed = ops.parameter(dtype=U64, shape=())
        self.draws = 0
        # Narrow results with one user, which may as well read the number before it was rounded.
        self.unrounded: dict[Node, Node] = {}

    def wide(self, x: Any, dtype: DType | None = None) -> Any:
        """`x` in the working type of the result, or of `dtype`. Numbers and None pass through."""
        if not isinstance(x, Node):
            return x
        return build.cast(self.unrounded.get(x, x), working_type(dtype or self.dtype))

    def fail_if(self, bad: Node, error: type[DotfuseError], cause: str) -> None:
        """Make the call raise if any element of `bad` is true."""
        if bad.size:
            flag = build.reduce_with("or", bad, range(bad.rank)) if bad.rank else bad
            self.checks.append((flag, (error, cause, current_source())))
