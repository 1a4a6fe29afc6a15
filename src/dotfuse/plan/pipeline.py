"""From a graph of core ops to a program."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Layout, Strides
from dotfuse.ir.sizes import Symbols
from dotfuse.lower.graphs import lower
from dotfuse.nests.buffers import Buffer, Stored
from dotfuse.nests.items import Control, Item, each_nest, rewritten
from dotfuse.nests.nest import Nest, Product
from dotfuse.plan.stepper import Stepper
from dotfuse.plan.weights import Runner, with_next_weights, with_packed_weights
from dotfuse.program.options import Options
from dotfuse.program.steps import Program, ProgramArray, Space
from dotfuse.schedule.chains.joining import chained
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.loops.order import split_long_sums
from dotfuse.schedule.products.choice import prepare_product
from dotfuse.schedule.products.hoisting import with_packing_hoisted
from dotfuse.targets.host import Machine


def plan_program(
    graph: Graph, options: Options, machine: Machine, run: Runner, symbols: Symbols | None = None
) -> Program:
    """`run` runs the small programs that pack constants."""
    given = zip_longest(graph.parameters, options.argument_strides)
    arguments = [_external(node, strides, Space.ARGUMENT, i) for i, (node, strides) in enumerate(given)]
    results: list[Stored] = []
    outputs = []
    for node, strides, destination in zip_longest(graph.outputs, options.result_strides, options.destinations):
        if destination is None:
            results.append(_external(node, strides, Space.RESULT, len(results)))
        outputs.append(results[-1] if destination is None else arguments[destination])

    context = ScheduleContext(*machine, options.specialise, options.force)

    def prepared(nest: Nest) -> Sequence[Item]:
        return (prepare_product if isinstance(nest.reduction, Product) else split_long_sums)(nest, context)

    def observed(stage: str, items: list[Item]) -> list[Item]:
        if options.observe is not None:
            options.observe(stage, items)
        return items

    items = observed("lowered", lower(graph, arguments, outputs, context.costs))
    if symbols is not None:
        symbols.sees_coincidences = False  # no schedule depends on one
    items = each_nest(items, prepared)
    readers = Counter(_touches(items))
    items = each_nest(items, lambda nest: [with_packed_weights(nest, context, run, readers)])
    items = observed("packed", rewritten(items, lambda run: with_packing_hoisted(run, machine.target)))
    uses = Counter(_touches(items))
    items = observed("chained", rewritten(items, lambda run: with_next_weights(chained(run, context, uses), context)))
    stepper = Stepper(items, context)
    return Program(
        arguments=_arrays(arguments),
        written=frozenset(number for number in options.destinations if number is not None),
        results=_arrays(results),
        constants=tuple(stepper.constants),
        arena_bytes=stepper.arena_bytes,
        steps=stepper.steps,
    )


def _external(node: Node, strides: Strides | None, space: Space, number: int) -> Stored:
    return Stored(Buffer(node.type.nbytes, space, number), node.dtype, Layout.of(node.shape, strides))


def _arrays(arrays: Sequence[Stored]) -> tuple[ProgramArray, ...]:
    return tuple(ProgramArray(array.type, array.layout.strides) for array in arrays)


def _touches(items: Sequence[Item]) -> Iterator[Buffer]:
    for item in items:
        if isinstance(item, Control):
            yield item.selector.buffer.owner
            for part in item.parts:
                yield from _touches(part)
        else:
            yield from item.reads | item.writes
