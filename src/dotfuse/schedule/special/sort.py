"""Plans sort and topk. Both order the positions in each row, and then fetch the elements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dotfuse.ir.graph import Node
from dotfuse.ir.layout import round_up
from dotfuse.ir.sizes import typical
from dotfuse.ir.types import S32, S64, DType
from dotfuse.nests.terms import Formula, Term, formula_of
from dotfuse.program.parameters import Number, Parameters
from dotfuse.program.steps import Launch, PlacedArray
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.special.rows import Rows, describe, launch, other_dims, share_rows

BLOCK = 16  # the most keys that one sorting network takes
_PACKED_POSITIONS = 2**32 - 3 * BLOCK  # padding has positions too


class Key(NamedTuple):
    """An order that comes from one number for each element. Unless it is total, NaN is greatest and zeros are equal."""

    formula: Formula  # takes each element twice, as the comparator that it came from does
    descending: bool
    total_order: bool


class SortSchedule(NamedTuple):
    is_keyed: bool  # if not, it calls the comparator
    is_packed: bool  # a key and its position share one s64
    batch: int  # how many candidates are sorted at a time


@dataclass(frozen=True)
class SortSpec:
    """The addresses are those of the inputs and the outputs. An output past the inputs' number gets the positions."""

    order: Key | Formula
    is_packed: bool
    inputs: tuple[DType, ...]
    outputs: tuple[DType, ...]
    rows: Rows
    steps: tuple[Number, ...]  # the stride of each input and output along a row
    length: Number
    kept: Number  # how many elements of a row are wanted
    batch: Number | None  # if a row is not sorted whole, how many candidates are sorted at a time
    capacity: Number  # the records in each half of the scratch memory


def plan_sort(
    node: Node, inputs: Sequence[PlacedArray], outputs: Sequence[PlacedArray], context: ScheduleContext
) -> Launch:
    arrays, parameters = [*inputs, *outputs], Parameters()
    order: Key | Formula
    if node.op == "topk":
        itself = Formula((Term("argument", node.dtype, (), 0),), (0,))
        axis, order = node.rank - 1, Key(itself, node.attrs["largest"], total_order=True)
    else:
        comparator = formula_of(node.attrs["comparator"])
        axis, order = node.attrs["dim"], key_of(comparator) or comparator
    length, kept = inputs[0].type.shape[axis], node.shape[axis]
    fits = isinstance(order, Key) and _key_dtype(order).itemsize <= S32.itemsize and 2 * length < _PACKED_POSITIONS
    best = SortSchedule(isinstance(order, Key), fits, min(round_up(2 * kept, BLOCK), length))
    (is_keyed, is_packed, batch), costs = context.chosen(best), context.costs.special
    order, capacity = order if is_keyed else comparator, round_up(batch, BLOCK) + 2 * BLOCK
    comparisons = batch * typical(batch).bit_length()
    row_cycles = length + comparisons * (costs.key_comparison if is_keyed else costs.comparator) + costs.sort_row
    rows, tasks = share_rows(other_dims(arrays, axis), row_cycles, context, parameters)
    spec = SortSpec(
        order,
        is_packed,
        tuple(x.type.dtype for x in inputs),
        tuple(x.type.dtype for x in outputs),
        rows,
        tuple(parameters.stride(array.strides[axis]) for array in arrays),
        parameters.free(length),
        parameters.free(kept),
        parameters.free(batch) if batch < length else None,
        parameters.free(capacity),
    )
    plan = "vector merge sort of keys" if is_keyed else "merge sort with the comparator"
    info = describe("sort", node, arrays, plan + (f", {batch} candidates at a time" if batch < length else ""))
    record_bytes = S64.itemsize * (1 + (is_keyed and not is_packed))
    return launch(spec, arrays, parameters, tasks, 2 * capacity * record_bytes, info)


def _key_dtype(key: Key) -> DType:
    return key.formula.terms[key.formula.outputs[0]].dtype


def key_of(comparator: Formula) -> Key | None:
    """The key, if the comparator is `f(x) < f(y)` or `f(x) > f(y)`, perhaps with a clause that puts NaN above all."""
    terms = comparator.terms
    root = terms[comparator.outputs[0]]
    readings = [root.args, root.args[::-1]] if root.op == "or" else [comparator.outputs]
    for main, *clauses in readings:
        detail = dict(terms[main].detail) if terms[main].op == "compare" else {}
        if detail.get("direction") not in ("LT", "GT"):
            continue
        low, high = terms[main].args[:: 1 if detail["direction"] == "LT" else -1]
        if clauses and (detail["total_order"] or not _puts_nan_above(terms, terms[clauses[0]], low, high)):
            continue
        shapes, sides = _shapes_and_sides(terms)
        if shapes[low] == shapes[high] and {sides[low], sides[high]} == {1, 2}:
            return Key(Formula(terms[: low + 1], (low,)), sides[low] == 2, detail["total_order"])
    return None


def _puts_nan_above(terms: Sequence[Term], clause: Term, low: int, high: int) -> bool:
    """Whether the clause is `high != high and low == low`."""
    parts = [terms[arg] for arg in clause.args]
    if clause.op != "and" or any(part.op != "compare" or dict(part.detail)["total_order"] for part in parts):
        return False
    return {(dict(part.detail)["direction"], *part.args) for part in parts} == {("NE", high, high), ("EQ", low, low)}


def _shapes_and_sides(terms: Sequence[Term]) -> tuple[list[int], list[int]]:
    """For each term, a number that it shares with its mirror image, and a bit for each element that it reads."""
    numbers: dict[Term, int] = {}
    shapes: list[int] = []
    sides: list[int] = []
    for term in terms:
        side, detail = (1 << term.detail % 2, term.detail // 2) if term.op == "argument" else (0, term.detail)
        for arg in term.args:
            side |= sides[arg]
        shape = Term(term.op, term.dtype, tuple(shapes[arg] for arg in term.args), detail)
        shapes.append(numbers.setdefault(shape, len(numbers)))
        sides.append(side)
    return shapes, sides
