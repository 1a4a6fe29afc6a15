"""Plans a running reduction. Elements are always combined in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dotfuse.ir.graph import Node
from dotfuse.ir.layout import ceil_div, round_up
from dotfuse.ir.sizes import typical
from dotfuse.ir.types import F32, F64, DType
from dotfuse.nests.terms import Formula, Term, constant_term, formula_of
from dotfuse.program.parameters import Number, Parameters
from dotfuse.program.steps import Launch, PlacedArray
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.special.rows import RowDim, Rows, describe, launch, other_dims, share_rows

STRIP_BYTES = 4096  # the most running values that one array keeps
_TIED_TO_A_WIDTH = frozenset({"convert", "bitcast-convert", "reduce-precision"})


class ScanSchedule(NamedTuple):
    width: int = 0  # of a strip of neighbouring columns that advance together, if there are strips
    interleaved: int = 1  # otherwise, how many rows do


class Strips(NamedTuple):
    """Neighbouring columns that advance together, a vector at a time. The last dim of the rows counts the strips."""

    columns: Number
    width: Number
    total: Number
    lanes: int
    repeated: tuple[bool, ...]  # for each array, whether all its columns are the same one


@dataclass(frozen=True)
class ScanSpec:
    """The addresses are those of the inputs, the outputs and the initial values."""

    combiner: Formula  # its arguments have the types of the running values
    dtypes: tuple[DType, ...]  # of the arrays
    rows: Rows
    length: Number
    steps: tuple[Number, ...]  # the stride of each input and output along the scan
    reverse: bool
    interleaved: int  # how many rows advance together, where there are no strips
    strips: Strips | None


def plan_scan(
    node: Node, inputs: Sequence[PlacedArray], outputs: Sequence[PlacedArray], context: ScheduleContext
) -> Launch:
    axis, count, parameters = node.attrs["dim"], len(outputs), Parameters()
    arrays, dtypes = [*inputs[:count], *outputs], tuple(output.type.dtype for output in outputs)
    dims, length = other_dims(arrays, axis), node.shape[axis]
    combiner = formula_of(node.attrs["combiner"])
    if not node.attrs["ordered"]:
        combiner = _without_drift(combiner)
    widest = max((term.dtype for term in combiner.terms[:count]), key=lambda dtype: dtype.itemsize)
    costs, best = context.costs.special, ScanSchedule()
    if (
        dims
        and typical(dims[-1].size) > 2
        and set(dims[-1].strides[:count]) <= {0, 1}
        and set(dims[-1].strides[count:]) == {1}
    ):
        share = ceil_div(typical(dims[-1].size), 1 if len(dims) > 1 else context.threads)
        best = ScanSchedule(width=min(STRIP_BYTES // widest.itemsize, round_up(share, context.costs.memory.line)))
    elif typical(node.size // length) >= costs.scan_rows * context.threads:
        best = ScanSchedule(interleaved=costs.scan_rows)
    (width, interleaved), strips, row_cycles = context.chosen(best), None, costs.scan_element * length
    if width:
        columns, strides = dims.pop()
        lanes = min(context.target.lanes(widest), 1 << (typical(columns) - 1).bit_length())
        dims.append(RowDim(ceil_div(columns, width), tuple(width * stride for stride in strides)))
        free, repeated = parameters.free, tuple(stride == 0 for stride in strides)
        strips = Strips(free(columns), free(width), free(dims[-1].size), lanes, repeated)
        row_cycles = costs.scan_vector * length * ceil_div(min(width, typical(columns)), lanes)
    rows, tasks = share_rows(dims, row_cycles, context, parameters, interleaved)
    steps = tuple(parameters.stride(array.strides[axis]) for array in arrays)
    spec = ScanSpec(combiner, dtypes, rows, parameters.free(length), steps, node.attrs["reverse"], interleaved, strips)
    plan = f"vectors of {strips.lanes} columns" if strips else f"rows in groups of {interleaved}"
    info = describe("scan", node, arrays, plan)
    return launch(spec, [*arrays, *inputs[count:]], parameters, tasks, count * STRIP_BYTES if strips else 0, info)


def _without_drift(combiner: Formula) -> Formula:
    """Arithmetic on f32 runs in f64. A running sum in f32 is 1% off after a million terms, and stalls at 2**24."""
    rounds = any(term.op in ("add", "multiply") and term.dtype == F32 for term in combiner.terms)
    if not rounds or any(term.op in _TIED_TO_A_WIDTH for term in combiner.terms):
        return combiner
    return combiner._replace(terms=tuple(_in_f64(term) if term.dtype == F32 else term for term in combiner.terms))


def _in_f64(term: Term) -> Term:
    if term.op == "constant":
        return constant_term(np.frombuffer(term.detail, F32).astype(F64))
    return term._replace(dtype=F64)
