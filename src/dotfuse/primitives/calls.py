"""Calling a recipe. A repeated call stays in native code, and all the Python here is for the calls that miss."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import numpy as np

from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Strides, dense_strides, interleaves
from dotfuse.ir.types import Shape
from dotfuse.primitives.binding import Binding
from dotfuse.primitives.formats.descriptor import order_by_stride
from dotfuse.primitives.graphs.labels import Tensor
from dotfuse.primitives.graphs.recipe import Descs, Recipe, ScalarRangeError, StoredRecipe
from dotfuse.primitives.operands import Described, check_writeable, is_traced, separated, unwrapped
from dotfuse.primitives.tracing import traced_call
from dotfuse.program.options import Options
from dotfuse.reuse.planner import Planner
from dotfuse.runtime.arrays import as_array, element_strides, is_addressable
from dotfuse.runtime.dispatch import Argument, Dispatcher, Result
from dotfuse.runtime.foreign import count_write
from dotfuse.runtime.log import verbosity
from dotfuse.runtime.routine import Routine

_RECIPES_KEPT = 256
_SHAPES_KEPT = 1024  # for each recipe
_caches: WeakSet[Dispatcher | Planner] = WeakSet()


class CallSite:
    """`call(out, *operands)` runs one recipe."""

    def __init__(self, recipe: Recipe, descs: Descs = ()) -> None:
        self._how = StoredRecipe(recipe, descs)
        self._dispatcher = Dispatcher(self._miss, _SHAPES_KEPT)
        self.call = self._dispatcher.call
        self._planner = Planner()
        _caches.update((self._dispatcher, self._planner))

    def _miss(self, *arguments: Any) -> Any:
        out = arguments[0]
        if found := unwrapped(arguments):
            plain, descs = found
            result = (site(self._how.recipe, descs) if descs else self).call(*plain)
            count_write(out.lender if isinstance(out, Described) else out)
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
        binding = Binding(arguments, is_product)
        feeds = binding.feeds
        result, inputs = self._how.build(binding.nodes, binding.weak, traced=False)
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
        routine = self._planner.compile(Graph(parameters, [result], self._how.recipe.kind), options).routine
        if verbosity():
            routine.label = self._label(arguments, binding.nodes, routine)
        returns = Result(0) if out is None else Argument(0)
        self._dispatcher.add(
            arguments, routine, feeds=list(feeds), returns=returns, same=binding.same, distinct=binding.distinct
        )
        results = routine.call(*arrays)
        return results[0] if out is None else out

    def _label(self, arguments: Sequence[Any], nodes: Sequence[Node | None], routine: Routine) -> str:
        recipe, descs = self._how
        tensors: list[Any] = [
            node and Tensor.of(node, desc, element_strides(x) if type(x) is np.ndarray else None)
            for x, node, desc in zip(arguments, nodes, descs or [None] * len(nodes), strict=True)
        ]
        for result in routine.program.results:
            tensors[0] = Tensor(*result.type, result.strides)
        return recipe.describe(*tensors).label(recipe.kind, f"jit:{routine.target.name}")


site = lru_cache(maxsize=_RECIPES_KEPT)(CallSite)


def clear_caches() -> None:
    """Forget every compiled primitive, so that the next calls see a new `DOTFUSE_MAX_ISA`."""
    for cache in list(_caches):
        cache.clear()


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
