"""From a graph of core ops to a program."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Layout, Strides
from dotfuse.plan.buffers import Buffer, Stored
from dotfuse.plan.chains import chained
from dotfuse.plan.hoisting import with_packing_hoisted
from dotfuse.plan.items import Control, Item, each_nest, rewritten
from dotfuse.plan.lower import lower
from dotfuse.plan.nest import Nest, Product
from dotfuse.plan.options import Options
from dotfuse.plan.order import split_long_sums
from dotfuse.plan.products import prepare_product
from dotfuse.plan.program import Array, Program, Space
from dotfuse.plan.steps import Stepper
from dotfuse.plan.weights import Runner, with_next_weights, with_packed_weights
from dotfuse.targets.host import Machine


def plan_program(graph: Graph, options: Options, machine: Machine, run: Runner) -> Program:
    """`run` runs the small programs that pack constants."""
    given = zip_longest(graph.parameters, options.argument_strides)
    arguments = [_external(node, strides, Space.ARGUMENT, i) for i, (node, strides) in enumerate(given)]
    results: list[Stored] = []
    outputs = []
    for node, strides, destination in zip_longest(graph.outputs, options.result_strides, options.destinations):
        if destination is None:
            results.append(_external(node, strides, Space.RESULT, len(results)))
        outputs.append(results[-1] if destination is None else arguments[destination])

    def prepared(nest: Nest) -> Sequence[Item]:
        is_product = isinstance(nest.fold, Product)
        return prepare_product(nest, machine, options.specialise) if is_product else split_long_sums(nest)

    items = each_nest(lower(graph, arguments, outputs), prepared)
    items = each_nest(items, lambda nest: [with_packed_weights(nest, machine, run)])
    items = rewritten(items, lambda run: with_packing_hoisted(run, machine.target))
    uses = Counter(_touches(items))
    items = rewritten(items, lambda run: with_next_weights(chained(run, machine, uses), machine))
    stepper = Stepper(items, machine, options.specialise)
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


def _arrays(arrays: Sequence[Stored]) -> tuple[Array, ...]:
    return tuple(Array(array.type, array.layout.strides) for array in arrays)


def _touches(items: Sequence[Item]) -> Iterator[Buffer]:
    for item in items:
        if isinstance(item, Control):
            yield item.selector.buffer.owner
            for part in item.parts:
                yield from _touches(part)
        else:
            yield from item.reads | item.writes
