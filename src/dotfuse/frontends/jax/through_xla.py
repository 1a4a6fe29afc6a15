"""The rarer primitives. JAX lowers each to HLO, and one that needs a custom call runs on XLA as a step."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from dotfuse.errors import DotfuseError, UnsupportedError
from dotfuse.frontends.jax import internals
from dotfuse.frontends.jax.notices import left_to_xla
from dotfuse.frontends.jax.values import placeholder, to_numpy, type_of, wrapper
from dotfuse.hlo.lowering import CustomCall
from dotfuse.hlo.parser import parse
from dotfuse.ir import ops
from dotfuse.ir.graph import Graph, Node, current_source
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
        def apply(*operands: Any) -> list[Any]:
            results = self.primitive.bind(*operands, **self.primitive.get_bind_params(dict(self.params)))
            return list(results) if self.primitive.multiple_results else [results]

        return jax.jit(apply, keep_unused=True)


def _refuse(call: CustomCall) -> None:
    raise UnsupportedError(f"it needs the custom call {call.target}")


_graphs: Cache[Hashable, Graph | str] = Cache(1024)
_hook = internals.CacheHook(_graphs.clear)


def _lowered(application: _Application, settings: Hashable) -> Graph | str:
    if (found := _graphs.get((application, settings))) is None:
        found = _lower(application)
        _graphs.add((application, settings), found, graph_holdings(found) if isinstance(found, Graph) else ())
    return found


def _lower(application: _Application) -> Graph | str:
    """Its graph, or the reason why it has none."""
    if application.primitive.name == "shard_map":
        return "dotfuse has no meshes"
    arguments = list(map(placeholder, application.avals))
    text = internals.hlo_text(application.jitted().trace(*arguments))
    try:
        graph = parse(text, custom_call=_refuse)
    except DotfuseError as error:
        return error.cause
    # Newer versions of JAX pass a rule's own tables as further parameters.
    if len(graph.parameters) != len(arguments):
        return "its HLO takes tables that JAX holds"
    return "dotfuse has no kernel for it" if any(node.op == "callback" for node in all_nodes(graph)) else graph


def pure_equation(equation: Any, operands: Sequence[Node]) -> list[Node]:
    graph = _lowered(_Application.of(equation), internals.trace_context())
    if isinstance(graph, str):
        return _step(equation, operands, [], graph)
    return inline(graph, operands, relocate=True)


def effectful_equation(equation: Any, operands: Sequence[Node], token: Node) -> list[Node]:
    """The results, then the next token."""
    return _step(equation, operands, [token], "it has effects")


def _step(equation: Any, operands: Sequence[Node], tokens: list[Node], reason: str) -> list[Node]:
    left_to_xla(equation.primitive.name, reason, current_source())
    types = [type_of(variable.aval) for variable in equation.outvars] + [TOKEN] * len(tokens)
    name = f"XLA's {equation.primitive.name}"
    return ops.results(ops.callback(*operands, *tokens, function=_runner(equation), types=types, name=name))


def _runner(equation: Any) -> Callable[..., list[np.ndarray]]:
    application, avals = _Application.of(equation), [variable.aval for variable in equation.outvars]
    jitted, wrappers = application.jitted(), [wrapper(aval) for aval in application.avals]

    def run(*arrays: np.ndarray) -> list[np.ndarray]:
        # A user's callback may keep its arguments, and our temporaries are reused.
        operands = [wrap(array.copy()) for wrap, array in zip(wrappers, arrays, strict=False)]
        if isinstance(mesh := equation.params.get("mesh"), jax.sharding.Mesh) and mesh.explicit_axes:
            operands = jax.device_put(operands, [jax.NamedSharding(mesh, x.sharding.spec) for x in application.avals])
        results = jitted(*operands)
        if tokens := arrays[len(wrappers) :]:
            jax.effects_barrier()
        return [*map(to_numpy, results, avals), *tokens]

    return run
