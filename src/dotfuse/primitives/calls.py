"""Calling a recipe. A repeated call stays in native code, and all the Python here is for the calls that miss."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np

from dotfuse.compiler import compile_graph
from dotfuse.ir import ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Strides, dense_strides
from dotfuse.ir.types import Shape
from dotfuse.plan.options import Options
from dotfuse.primitives.descriptor import interleaves, order_by_stride
from dotfuse.primitives.operands import (
    PYTHON_NUMBERS,
    check_writeable,
    is_immutable,
    is_traced,
    same_view,
    separated,
    unwrapped,
)
from dotfuse.primitives.recipe import Call, Descs, Recipe, ScalarRangeError
from dotfuse.primitives.tracing import traced_call
from dotfuse.runtime.arrays import as_array, element_strides, is_addressable
from dotfuse.runtime.dispatch import Argument, Dispatcher, Result

_RECIPES_KEPT = 256
_SHAPES_KEPT = 1024  # for each recipe
_dispatchers: WeakSet[Dispatcher] = WeakSet()


class Site:
    """`call(out, *operands)` runs one recipe."""

    def __init__(self, recipe: Recipe, descs: Descs = ()) -> None:
        self._how = Call(recipe, descs)
        self._dispatcher = Dispatcher(self._miss, _SHAPES_KEPT)
        self.call = self._dispatcher.call
        _dispatchers.add(self._dispatcher)

    def _miss(self, *arguments: Any) -> Any:
        out = arguments[0]
        if found := unwrapped(arguments):
            plain, descs = found
            result = (site(self._how.recipe, descs) if descs else self).call(*plain)
            return result if out is None else out
        for argument in arguments:
            if is_traced(argument):
                return traced_call(self._how, argument, arguments)
        if out is not None:
            check_writeable(out)
            if not is_addressable(out) or (out.size and interleaves(out.shape, out.strides)):
                out[...] = self.call(as_array(out.copy()), *arguments[1:])
                return out
        if copies := separated(arguments):
            return self.call(*copies)
        return self._compile_and_run(arguments)

    def _compile_and_run(self, arguments: Sequence[Any]) -> Any:
        out, is_product = arguments[0], self._how.recipe.kind == "matmul"
        nodes, feeds, same, weak = _bind(arguments, is_product)
        result, inputs = self._how.build(nodes, weak, traced=False)
        parameters = [inputs.retyped.get(node, node) for node in feeds.values()]
        arrays = [_passed(arguments[position], node) for position, node in zip(feeds, parameters, strict=True)]
        options = Options(
            # A product needs it for the CPU's bf16 instructions. Elsewhere, results match NumPy's to the bit.
            allow_excess_precision=is_product,
            specialise=False,
            argument_strides=tuple(map(element_strides, arrays)),
            result_strides=() if is_product or out is not None else (_shared_order(arrays, result.shape),),
            destinations=() if out is None else (0,),
        )
        routine = compile_graph(Graph(parameters, [result], self._how.recipe.kind), options).routine
        returns = Result(0) if out is None else Argument(0)
        self._dispatcher.add(arguments, routine, feeds=list(feeds), returns=returns, same=same)
        results = routine.call(*arrays)
        return results[0] if out is None else out


site = lru_cache(maxsize=_RECIPES_KEPT)(Site)


def clear_caches() -> None:
    """Forget every compiled primitive, so that the next calls see a new `DOTFUSE_MAX_ISA`."""
    for dispatcher in list(_dispatchers):
        dispatcher.clear()


class _Binding(NamedTuple):
    nodes: list[Node | None]  # for each argument
    feeds: dict[int, Node]  # the parameters, by the position of the argument that supplies each
    same: list[tuple[int, int]]
    weak: dict[Node, Any]


def _bind(arguments: Sequence[Any], is_product: bool) -> _Binding:
    nodes, feeds, same, weak = binding = _Binding([], {}, [], {})
    for position, thing in enumerate(arguments):
        # An operand that is `out` is read through it. A product of an array with itself may need only one triangle.
        twins = [0, 1] if is_product and position == 2 else [0][:position]
        twin = next((other for other in twins if same_view(arguments[other], thing)), None)
        if twin is not None:
            same.append((twin, position))
            node = nodes[twin]
        elif thing is None:
            node = None
        elif is_immutable(thing):
            node = nodes[1] if position == 2 and thing is arguments[1] else thing.as_graph()
        else:
            dtype = thing.dtype if isinstance(thing, np.ndarray | np.generic) else PYTHON_NUMBERS[type(thing)]
            feeds[position] = node = ops.parameter(dtype=dtype, shape=getattr(thing, "shape", ()))
        if node and type(thing) in (int, float, complex):
            weak[node] = thing
        elif node and getattr(type(thing), "is_weak", False):
            weak[node] = 0.0
        nodes.append(node)
    return binding


def _passed(thing: Any, parameter: Node) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.asarray(thing, parameter.dtype)
    except OverflowError:
        raise ScalarRangeError(f"an int of {thing.bit_length()} bits does not fit {parameter.dtype}") from None


def _shared_order(arrays: Sequence[np.ndarray], shape: Shape) -> Strides | None:
    """The result lies as the full-size operands do, if they agree, so that no transpose is needed."""
    whole = [x for x in arrays if x.shape == shape and 0 not in element_strides(x)]
    if not whole or any(x.flags.c_contiguous for x in whole):
        return None
    orders = [order_by_stride(shape, element_strides(x)) for x in whole]
    agree = len({tuple(dim for dim in order if shape[dim] > 1) for order in orders}) == 1
    return dense_strides(shape, orders[0]) if agree else None
