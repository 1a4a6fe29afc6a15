"""All that scheduling depends on, beside the nests."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from dotfuse.targets.costs import Costs
from dotfuse.targets.families import Target
from dotfuse.targets.host import Caches

Schedule = TypeVar("Schedule")


class ScheduleContext(NamedTuple):
    target: Target
    caches: Caches
    threads: int
    specialise: bool = True
    force: Callable[[Any], Any] | None = None

    @property
    def costs(self) -> Costs:
        return self.target.costs

    def chosen(self, best: Schedule) -> Schedule:
        """The cost model's schedule, unless another is forced."""
        return best if self.force is None else self.force(best)
