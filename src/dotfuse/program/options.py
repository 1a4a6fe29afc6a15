"""What a caller may ask of a compile."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dotfuse.ir.layout import Strides


class Options(NamedTuple):
    """Strides are in elements. An empty tuple, or None for one entry, means row-major."""

    allow_excess_precision: bool = True
    # Build the sizes of small kernels into their code. Turn it off where shapes keep changing.
    specialise: bool = True
    # For each parameter: any strides, zero and negative too.
    argument_strides: tuple[Strides | None, ...] = ()
    # For each output: strides with no gaps.
    result_strides: tuple[Strides | None, ...] = ()
    # For each output: the parameter, of the same type, that it is written to instead of being returned.
    # The graph may also read that parameter, and then sees its old value.
    destinations: tuple[int | None, ...] = ()
    # For tests and tuning. This is given each schedule that the cost model picks, and gives the one to use.
    force: Callable[[Any], Any] | None = None
    # And this, the name of each stage of planning and the items after it.
    observe: Callable[[str, Any], None] | None = None
