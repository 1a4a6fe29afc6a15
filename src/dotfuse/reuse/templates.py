"""The templates of one computation, and when a size is used enough to repay a plan of its own."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from dotfuse.ir.sizes import Symbols
from dotfuse.runtime.log import verbosity
from dotfuse.runtime.template import Instance, Template

Plan = TypeVar("Plan")

log = logging.getLogger("dotfuse")

_KEPT = 16
_TRIES = 4  # templates that may serve nothing but their own call, before each must earn the next
_PLANNING_NANOSECONDS = 2_000_000  # for a kernel
_GAIN = 0.1  # what a plan of its own may save a call, as a share of the least time that the call could take


class Match(NamedTuple, Generic[Plan]):
    template: Template
    plan: Plan
    instance: Instance

    def calls_to_repay(self, overhead_nanoseconds: int = 0) -> int:
        """After so many calls at these sizes, a plan of their own would have saved what it costs."""
        saving = _GAIN * self.instance.nanoseconds + overhead_nanoseconds + 1
        return int(_PLANNING_NANOSECONDS * max(self.template.kernels, 1) / saving)


class Templates(Generic[Plan]):
    """Each comes with a `Plan`, which is whatever else its maker needs."""

    def __init__(self) -> None:
        self.kept: tuple[tuple[Template, Plan], ...] = ()
        self.credit = _TRIES

    def find(self, numbers: Sequence[int], fits: Callable[[Plan], bool] = lambda plan: True) -> Match[Plan] | None:
        for template, plan in self.kept:
            if fits(plan) and (instance := template.instance(numbers)) is not None:
                self.credit = min(self.credit + 1, _KEPT)
                return Match(template, plan, instance)
        return None

    def holdings(self) -> list[tuple[Any, int]]:
        return [holding for template, _ in self.kept for holding in template.holdings]

    def add(self, numbers: Sequence[int], make: Callable[[Symbols], tuple[Template, Plan]]) -> Match[Plan] | None:
        """None if the call is to have a plan of its own. So it is in a log, whose lines name sizes."""
        if self.credit <= 0 or verbosity():
            return None
        self.credit -= 1
        try:
            template, plan = make(Symbols(numbers))
        except MemoryError:
            raise
        except Exception:  # if the fault is the program's, planning it for plain sizes reports it, in plain sizes
            log.debug("planning for one set of sizes", exc_info=True)
            self.credit = min(self.credit, 1)
            return None
        self.kept = ((template, plan), *self.kept[: _KEPT - 1])
        instance = template.instance(numbers)
        return instance and Match(template, plan, instance)
