"""Cut a trace into as few compiled parts as its eager ops allow.

Work runs in numbered stages, which are eager and compiled by turns.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from dotfuse.frontends.torch.trace import AtenStep, AtenTrace, AtenValue, values_in
from dotfuse.runtime.torch_internals import op_name

_EAGER, _COMPILED = _KINDS = range(2)
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "convolution", "_scaled_dot_product_flash_attention_for_cpu")
_REARRANGING = ("view", "_unsafe_view", "alias", "detach", "t", "transpose", "permute", "squeeze", "unsqueeze")


@dataclass
class Part:
    """Steps that are compiled together."""

    steps: list[AtenStep]
    inputs: list[AtenValue]
    outputs: list[AtenValue]
    writes: dict[AtenValue, AtenValue] = field(default_factory=dict)  # for each input that it changes, the new value


@dataclass
class Schedule:
    work: list[AtenStep | Part]
    views: dict[AtenValue, AtenStep]  # made in eager when they are needed, so that they alias what they do in eager


def _is_product(step: AtenStep) -> bool:
    return step.is_operator and op_name(step.op) in _PRODUCTS


def _next_stage(kind: int, earliest: int) -> int:
    return earliest + (kind - earliest) % len(_KINDS)


class _Scheduler:
    def __init__(self, trace: AtenTrace, eager: Collection[AtenStep]) -> None:
        self.trace, self.eager, self.producer = trace, eager, trace.producers()
        self.position = {step: number for number, step in enumerate(trace.steps)}
        self.stage: dict[AtenStep, int] = {}
        self.repeated: set[AtenStep] = set()  # so cheap that each part that needs one has its own copy
        self.views = {x: step for x, step in self.producer.items() if step.is_view and step not in eager}
        self.wanted: dict[int, dict[AtenValue, None]] = defaultdict(dict)

    def assign_stages(self) -> None:
        # The first stage that can use a value: in a part, and as a real tensor.
        ready: dict[AtenValue, int] = defaultdict(int)
        stored: dict[AtenValue, int] = defaultdict(int)
        generated = set(self.trace.constants)  # tensors that are made from no input
        floor = last_eager = latest = 0
        for step in self.trace.steps:
            is_eager = step in self.eager
            earliest = max([floor, *((stored if is_eager else ready)[value] for value in step.operands)])
            if not is_eager:
                stage = _next_stage(_COMPILED, earliest)
            elif step.mutates:
                stage = floor = last_eager = _next_stage(_EAGER, latest)
            elif any(value.is_tensor for value in step.operands + step.results):
                stage = last_eager = _next_stage(_EAGER, max(earliest, last_eager))
            else:
                stage = _next_stage(_EAGER, earliest)
            self.stage[step], latest = stage, max(stage, latest)
            if not (is_eager or step.is_random or _is_product(step)):
                if all(value in generated or not value.is_tensor for value in step.operands):
                    generated.update(step.results)
                if step.results and (step.is_view or step.results[0] in generated):
                    self.repeated.add(step)
            for value in step.results:
                ready[value] = earliest if step in self.repeated else stage
                stored[value] = stage
                if value in self.views:
                    base = max(map(stored.__getitem__, step.operands))
                    stored[value] = max(base, stage) if self.is_compiled(self.base_of(value)) else base

    def base_of(self, value: AtenValue) -> AtenValue:
        while value in self.views:
            value = self.views[value].operands[0]
        return value

    def is_compiled(self, value: AtenValue) -> bool:
        return value in self.producer and self.producer[value] not in self.eager

    def want(self, value: AtenValue) -> None:
        if self.is_compiled(value):
            self.wanted[self.stage[self.producer[value]]][value] = None

    def want_real(self, escaping: list[AtenValue]) -> None:
        """Have the parts store what the caller and the eager ops see."""
        bases = {value: self.base_of(value) for value in escaping}
        aliases = Counter(bases.values())
        for value, base in bases.items():
            alone = self.is_compiled(base) and aliases[base] == 1
            if alone and value.is_dense and self.only_rearranges(value):
                self.views.pop(value, None)  # nobody can tell that it is not a view
                self.want(value)
            else:
                self.want(base)

    def only_rearranges(self, value: AtenValue) -> bool:
        while value in self.views:
            step = self.views[value]
            if op_name(step.op) not in _REARRANGING:
                return False
            value = step.operands[0]
        return True

    def part_at(self, stage: int, effects: list[AtenStep], writes: dict[AtenValue, AtenValue]) -> Part:
        """The steps that give what is wanted of a stage. What they take from earlier stages is wanted in turn."""
        outputs, chosen = list(self.wanted[stage]), set(effects)
        pending = [*outputs, *writes.values(), *(value for step in effects for value in step.operands)]
        while pending:
            value = pending.pop()
            step = self.producer.get(value)
            if step is None or step in chosen:
                continue
            if step in self.repeated or self.stage[step] == stage:
                chosen.add(step)
                pending += step.operands
            else:
                self.want(value)
        steps = sorted(chosen, key=self.position.__getitem__)
        made = {value for step in steps for value in step.results}
        used = [*(value for step in steps for value in step.operands), *writes, *writes.values()]
        inputs = [value for value in dict.fromkeys(used) if value not in made]
        return Part(steps, inputs, outputs, writes)

    def direct_writes(self) -> Collection[AtenStep]:
        """The write-backs that kernels can do themselves, which needs all the other work to be in one part."""
        backs = dict.fromkeys(step for step in self.trace.steps if step.is_write_back)
        others = {self.stage[step] for step in self.trace.steps if step not in backs}
        in_one_part = others <= {_EAGER, _COMPILED} and not any(
            value.is_tensor for step in self.eager if step not in backs for value in step.operands
        )
        returned = set(map(self.base_of, values_in(self.trace.outputs)))
        fits = all(
            step.args[0] not in self.producer
            and step.args[0].is_dense
            and not step.args[1].obstacle
            and (step.args[0].dtype, step.args[0].shape) == (step.args[1].dtype, step.args[1].shape)
            and step.returned not in returned
            for step in backs
        )
        return backs if in_one_part and fits else []

    def run(self) -> Schedule:
        self.assign_stages()
        backs = self.direct_writes()
        eager = [step for step in self.trace.steps if step in self.eager and step not in backs]
        self.want_real(values_in(self.trace.outputs) + [value for step in eager for value in step.operands])
        by_stage: dict[int, list[AtenStep]] = defaultdict(list)
        for step in self.trace.steps:
            if step not in backs and (step in self.eager or not step.results):
                by_stage[self.stage[step]].append(step)
        work: list[AtenStep | Part] = []
        for stage in range(max([_COMPILED, *self.stage.values()]), -1, -1):
            writes = {step.args[0]: step.args[1] for step in backs} if stage == _COMPILED else {}
            if stage % len(_KINDS) == _EAGER:
                work += reversed(by_stage[stage])
            elif self.wanted[stage] or by_stage[stage] or writes:
                work.append(self.part_at(stage, by_stage[stage], writes))
        return Schedule(work[::-1], self.views)


def schedule(trace: AtenTrace, eager: Collection[AtenStep]) -> Schedule:
    return _Scheduler(trace, eager).run()
