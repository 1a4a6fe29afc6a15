"""Steps become nodes, at one set of concrete sizes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from dotfuse.errors import DTypeError, ShapeError, UnsupportedError
from dotfuse.frontends.torch.rehearsal import refusal
from dotfuse.frontends.torch.rules import Context, rule_for
from dotfuse.frontends.torch.rules.arguments import converted
from dotfuse.frontends.torch.trace import AtenStep, AtenTrace, AtenValue, mapped, values_in
from dotfuse.ir import ops
from dotfuse.ir.graph import Node, located
from dotfuse.ir.types import BF16, F16, F32


def lower(steps: Sequence[AtenStep], known: dict[AtenValue, Any], uses: Counter[AtenValue], context: Context) -> None:
    """Add the results of `steps` to `known`, which has a node or a number for each of their other operands."""
    for step in steps:
        args, kwargs = mapped(known.__getitem__, AtenValue, (step.args, step.kwargs))
        if step.results:
            context.dtype = step.results[0].dtype
        rule = rule_for(step.op)
        assert rule is not None
        with located(step.source):
            nodes = rule(context, *args, **kwargs)
            pairs = (
                [(step.returned, nodes)] if isinstance(nodes, Node) else zip(step.returned or (), nodes, strict=True)
            )
            for value, node in pairs:
                if value is None:
                    continue
                known[value] = rounded = converted(node, value.dtype)
                if uses[value] != 1:
                    context.unrounded.pop(rounded, None)
                elif value.dtype in (BF16, F16) and node.dtype == F32:
                    context.unrounded[rounded] = node


def _obstacle_to(step: AtenStep) -> str | None:
    """Why a step must stay in eager, found by lowering it alone."""
    if rule_for(step.op) is None:
        return "it has no rule"
    if any(isinstance(argument, torch.Generator) for argument in step.kwargs.values()):
        return "it has a generator of its own"
    for value in step.operands + step.results:
        if value.obstacle:
            return value.obstacle
    known: dict[AtenValue, Any] = {
        x: ops.parameter(dtype=x.dtype, shape=x.shape) if x.is_tensor else x.number for x in step.operands
    }
    try:
        lower([step], known, Counter(), Context())
    except (UnsupportedError, DTypeError, ShapeError) as error:
        return error.cause
    if not step.is_view and (complaint := refusal(step.op, step.args, step.kwargs, step.results)):
        return f"eager refuses its operands: {complaint}"
    for value in step.results:
        if known[value].shape != value.shape:
            return f"its rule gives the shape {known[value].shape} and not {value.shape}"
    return None


def _signature(step: AtenStep) -> Hashable:
    """Equal for steps that meet the same obstacle."""

    def describe(value: AtenValue) -> Hashable:
        return value.obstacle or ((value.dtype.name, value.shape) if value.is_tensor else repr(value.number))

    return step.key(step.operands.index), *map(describe, step.operands + step.results)


def find_obstacles(trace: AtenTrace) -> dict[AtenStep, str]:
    """The steps that stay in eager, and why."""
    obstacles = {}
    tried: dict[Hashable, str | None] = {}
    visible = set(values_in(trace.outputs))
    for step in reversed(trace.steps):
        signature = _signature(step) if rule_for(step.op) else None
        if signature not in tried:
            tried[signature] = _obstacle_to(step)
        obstacle, seen = tried[signature], visible.intersection(step.results)
        if not (obstacle or step.is_view or all(value.is_dense for value in seen)):
            obstacle = "its result has gaps"
        if obstacle:
            obstacles[step] = obstacle
        if (obstacle and not step.is_write_back) or (step.is_view and seen):
            visible.update(step.operands)
    return obstacles
