"""The rarer primitives. JAX lowers each to HLO, and one that needs a custom call runs on XLA as a step."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from dotfuse.errors import DotfuseError
from dotfuse.frontends.jax import internals
from dotfuse.frontends.jax.values import placeholder, to_numpy, type_of, wrapper
from dotfuse.hlo.lowering import CustomCall
from dotfuse.hlo.parser import parse
from dotfuse.ir import ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.types import S32, ArrayType
from dotfuse.passes.rewrite import all_nodes, inline
from dotfuse.runtime.caches import Cache, graph_holdings

# Each step that has an effect takes one of these and gives the next, which keeps the steps alive and in order.
TOKEN = ArrayType(S32, ())


class _Application(NamedTuple):
    """A primitive with its parameters and the types of its operands."""

    primitive: Any
    params: tuple[tuple[str, Any], ...]
    avals: tuple[Any, ...]

    @staticmethod
    def of(equation: Any) -> "_Application":
        return _Application(equation.primitive, tuple(equation.params.items()), tuple(v.aval for v in equation.invars))

    def jitted(self) -> Any:
        def apply(*operands: Any) -> Any:
            return self.primitive.bind(*operands, **dict(self.params))

        return jax.jit(apply, keep_unused=True)


class _NeedsXla(Exception):
    pass


def _refuse(call: CustomCall) -> None:
    raise _NeedsXla


_graphs: Cache[Hashable, tuple[Graph | None]] = Cache(1024)


def _lowered(application: _Application, settings: Hashable) -> Graph | None:
    if (found := _graphs.get((application, settings))) is None:
        graph = _lower(application)
        found = _graphs.add((application, settings), (graph,), graph_holdings(graph) if graph else ())
    return found[0]


def _lower(application: _Application) -> Graph | None:
    arguments = list(map(placeholder, application.avals))
    text = internals.hlo_text(application.jitted().trace(*arguments))
    try:
        graph = parse(text, custom_call=_refuse)
    except (_NeedsXla, DotfuseError):
        return None
    # Newer versions of JAX pass a rule's own tables as further parameters.
    is_whole = len(graph.parameters) == len(arguments)
    return graph if is_whole and all(node.op != "callback" for node in all_nodes(graph)) else None


def pure_equation(equation: Any, operands: Sequence[Node]) -> list[Node]:
    graph = _lowered(_Application.of(equation), internals.trace_context())
    if graph is None:
        return _step(equation, operands, [])
    return inline(graph, operands, relocate=True)


def effectful_equation(equation: Any, operands: Sequence[Node], token: Node) -> list[Node]:
    """The results, then the next token."""
    return _step(equation, operands, [token])


def _step(equation: Any, operands: Sequence[Node], tokens: list[Node]) -> list[Node]:
    types = [type_of(variable.aval) for variable in equation.outvars] + [TOKEN] * len(tokens)
    name = f"XLA's {equation.primitive.name}"
    return ops.results(ops.callback(*operands, *tokens, function=_runner(equation), types=types, name=name))


def _runner(equation: Any) -> Callable[..., list[np.ndarray]]:
    application, avals = _Application.of(equation), [variable.aval for variable in equation.outvars]
    jitted, wrappers = application.jitted(), [wrapper(aval) for aval in application.avals]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        # A user's callback may keep its arguments, and our temporaries are reused.
        results = jitted(*[wrap(array.copy()) for wrap, array in zip(wrappers, arrays, strict=False)])
        if tokens := arrays[len(wrappers) :]:
            jax.effects_barrier()
        return [*map(to_numpy, results if application.primitive.multiple_results else [results], avals), *tokens]

    return run
