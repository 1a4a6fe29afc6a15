"""The function that PyTorch calls in place of a graph: its parts and its eager ops, in order."""

import logging
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from torch.autograd import forward_ad

from dotfuse.frontends.torch.running.admission import make_check, run_in_eager
from dotfuse.frontends.torch.running.plans import Plans
from dotfuse.frontends.torch.running.source import FunctionText, listed
from dotfuse.frontends.torch.running.threads import thread_follower
from dotfuse.frontends.torch.schedule import Part, Schedule, schedule
from dotfuse.frontends.torch.tensors import TORCH_DTYPES
from dotfuse.frontends.torch.trace import AtenStep, AtenTrace, AtenValue, values_in
from dotfuse.runtime.torch_internals import OUTSIDE_DUAL_LEVEL, HigherOrderOperator

log = logging.getLogger("dotfuse.torch")


def _structure(part: Part) -> Hashable:
    """Equal for parts that compile to the same program when their arguments have the same sizes."""
    values = [*part.inputs, *(value for step in part.steps for value in step.results)]
    number = {value: place for place, value in enumerate(values)}.__getitem__
    return (
        tuple(step.key(number) for step in part.steps),
        tuple(value.is_tensor and value.dtype.name for value in values),
        tuple(value.formulas for value in part.inputs),
        tuple((number(value), value.order if value.varies else value.strides) for value in part.outputs),
    )


class _Writer:
    def __init__(self, trace: AtenTrace, plan: Schedule) -> None:
        self.trace, self.plan, self.text = trace, plan, FunctionText()
        self.stored = {value: f"v{number}" for number, value in enumerate(trace.inputs)}
        self.stored |= {value: self.text.refer(tensor) for value, tensor in trace.constants.items()}
        self.viewed: dict[AtenValue, str] = {}
        self.shared: dict[Hashable, Plans] = {}
        self.last_line: dict[str, int] = {}  # for each temporary, the last line that mentions it

    def new_name(self, value: AtenValue, names: dict[AtenValue, str]) -> str:
        names[value] = name = f"t{len(self.last_line)}"
        self.last_line[name] = len(self.text.lines)
        return name

    def use(self, name: str) -> str:
        if name in self.last_line:
            self.last_line[name] = len(self.text.lines)
        return name

    def expression(self, thing: Any) -> str:
        if isinstance(thing, AtenValue):
            return self.use((self.viewed if thing in self.plan.views else self.stored)[thing])
        if not values_in(thing):
            return self.text.refer(thing)
        if isinstance(thing, dict):
            return f"{{{listed(f'{self.text.refer(key)}: {self.expression(item)}' for key, item in thing.items())}}}"
        items = listed(map(self.expression, thing))
        return f"[{items}]" if isinstance(thing, list) else f"({items})"

    def make_views(self, tree: Any) -> None:
        for value in values_in(tree):
            missing = []
            while value in self.plan.views and value not in self.viewed:
                missing.append(self.plan.views[value])
                value = missing[-1].operands[0]
            for step in reversed(missing):
                self.call(step, self.viewed)

    def call(self, step: AtenStep, names: dict[AtenValue, str]) -> None:
        keywords = f"**{self.expression(step.kwargs)}" if step.kwargs else ""
        call = f"{self.text.refer(step.op)}({listed(map(self.expression, step.args))}{keywords})"
        several = isinstance(step.returned, list | tuple)
        targets = [self.new_name(x, names) if x else "_" for x in (step.returned if several else [step.returned])]
        self.text.lines.append(f"[{listed(targets)}] = {call}" if several else f"{targets[0]} = {call}")

    def plans_for(self, part: Part) -> Plans:
        plans = Plans(part, self.trace)
        if plans.frozen or plans.literals or part.writes or self.trace.guarded:
            return plans
        return self.shared.setdefault(_structure(part), plans)

    def launch(self, part: Part) -> None:
        plans, names = self.plans_for(part), [self.use(self.stored[value]) for value in part.inputs]
        sizes = []
        for value, name in zip(part.inputs, names, strict=True):
            if not value.is_tensor:
                sizes.append(name if type(value.number) is int else f"repr({name})")
            elif not (self.trace.guarded or value in plans.frozen):
                sizes += [f"{name}.shape", f"{name}.stride()"]
        dtypes = [TORCH_DTYPES[value.dtype] if value.is_tensor else None for value in part.inputs]
        written = [part.inputs.index(value) for value in part.writes]
        check = self.text.refer(make_check(dtypes, written, set(plans.frozen.values())))
        find, prepare, eager = map(self.text.refer, (plans.launchers.get, plans.prepare, partial(run_in_eager, part)))
        results, arguments = listed(self.new_name(value, self.stored) for value in part.outputs), listed(names)
        # Inside a dual level, any tensor may carry a tangent that a kernel would lose.
        stamp = f"stamp := {OUTSIDE_DUAL_LEVEL.format(self.text.refer(forward_ad))} and {check}({arguments})"
        launcher = f"{find}(key := (({listed(sizes)}), stamp)) or {prepare}(key, ({arguments}))"
        self.text.lines.append(f"[{results}] = (({launcher}) if ({stamp}) else {eager})({arguments})")

    def write(self) -> Callable[..., Any]:
        parameters = [self.stored[value] for value in self.trace.inputs]
        self.text.lines.append(f"{self.text.refer(thread_follower())}()")
        for item in self.plan.work:
            if isinstance(item, Part):
                self.launch(item)
            else:
                self.make_views(item.operands)
                self.call(item, self.stored)
        self.make_views(self.trace.outputs)
        self.text.lines.append(f"return ({listed(map(self.expression, self.trace.outputs))})")
        for name, line in self.last_line.items():
            if line < len(self.text.lines) - 1:
                self.text.lines[line] += f"; del {name}"
        return self.text.define("run", parameters)


def _report(obstacles: Mapping[AtenStep, str]) -> None:
    """Name each op that computes in eager, once for a graph."""
    first: dict[Any, AtenStep] = {}
    for step in reversed(list(obstacles)):
        if _computes(step):
            first.setdefault(step.op, step)
    for op, step in first.items():
        log.warning("dotfuse: %s stays in eager, as %s%s", op, obstacles[step], f"\n  {step.source or ''}".rstrip())


def _computes(step: AtenStep) -> bool:
    """Arithmetic on sizes, and writing a result back to an input, are not ops that we lack."""
    is_call = step.is_operator or isinstance(step.op, HigherOrderOperator)
    on_tensors = any(value.is_tensor for value in step.operands + step.results)
    return is_call and on_tensors and not (step.is_write_back or step.op.__name__.startswith("sym_"))


def make_runner(trace: AtenTrace, obstacles: Mapping[AtenStep, str]) -> Callable[..., Any]:
    """`obstacles` has the steps that stay in eager, and why."""
    if not trace.guarded:
        trace.merge_repeats(obstacles)
    _report(obstacles)
    return _Writer(trace, schedule(trace, obstacles)).write()
