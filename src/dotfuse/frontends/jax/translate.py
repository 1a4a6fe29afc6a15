"""A jaxpr as a graph. Calls are inlined, and the arrays that it captured become constants without being copied."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from dotfuse.frontends.jax import internals, through_xla
from dotfuse.frontends.jax.primitives import RULES
from dotfuse.frontends.jax.values import is_key, to_numpy, type_of
from dotfuse.ir import build, ops
from dotfuse.ir.constants import interned
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.types import S32, ArrayType

_CALLS = frozenset(
    {
        "jit",
        "closed_call",
        "core_call",
        "call",
        "eval_jaxpr",
        "checkpoint",
        "remat2",
        "custom_jvp_call",
        "custom_vjp_call",
    }
)


def translate(jaxpr: Any, name: str) -> Graph:
    """If the jaxpr has effects, the graph gives a last output that is only there to keep them."""
    translator = _Translator(build.scalar(0, S32) if jaxpr.effects else None)
    parameters = _parameters([type_of(aval) for aval in jaxpr.in_avals])
    return Graph(parameters, translator.call(jaxpr, parameters) + translator.tokens, name)


def _parameters(types: Sequence[ArrayType]) -> list[Node]:
    return [ops.parameter(dtype=dtype, shape=shape) for dtype, shape in types]


class _Translator:
    def __init__(self, token: Node | None) -> None:
        self.tokens = [token] if token else []  # at most one: the token after the latest effect
        self.constants: dict[tuple[int, Any], tuple[Any, Node]] = {}

    def call(self, closed: Any, arguments: Sequence[Node]) -> list[Node]:
        jaxpr = getattr(closed, "jaxpr", closed)
        captured = dict(zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True))
        values = {variable: self._constant(value, variable.aval) for variable, value in captured.items()}
        values.update(zip(jaxpr.invars, arguments, strict=True))

        def read(atom: Any) -> Node:
            return self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            with located(internals.source_of(equation)):
                results = self._equation(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _constant(self, value: Any, aval: Any) -> Node:
        key = id(value), type_of(aval)
        if key not in self.constants:
            array = to_numpy(value, aval)
            # A NumPy array may be changed later, and `jax.jit` would not see that either.
            kept = interned(array, np.asarray if isinstance(value, jax.Array) else np.array)
            self.constants[key] = value, ops.constant(value=kept)
        return self.constants[key][1]

    def _equation(self, equation: Any, operands: list[Node]) -> Sequence[Node]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self.call(params["jaxpr"] if "jaxpr" in params else params["call_jaxpr"], operands)
        if name in _CONTROL_FLOW:
            return _CONTROL_FLOW[name](self, operands, params)
        types = [type_of(variable.aval) for variable in equation.outvars]
        if equation.effects:
            *results, self.tokens[0] = through_xla.effectful_equation(equation, operands, *self.tokens)
            return results
        if not types:
            return []
        if name in RULES and not any(is_key(atom.aval) for atom in (*equation.invars, *equation.outvars)):
            found = RULES[name](types[0], *operands, **params)
            if found is not None:
                return [found] if isinstance(found, Node) else found
        return through_xla.pure_equation(equation, operands)

    def _subgraph(self, name: str, takes: Sequence[Node], function: Callable[[list[Node]], list[Node]]) -> Graph:
        """The token, if there is one, goes in and comes out last."""
        outer = self.tokens
        parameters, self.tokens = _parameters([x.type for x in takes]), _parameters([x.type for x in outer])
        inner = list(self.tokens)
        graph = Graph(parameters + inner, function(parameters) + self.tokens, name)
        self.tokens = outer
        return graph

    def _without_token(self, node: Node) -> list[Node]:
        results = ops.results(node)
        count = len(results) - len(self.tokens)
        self.tokens = results[count:]
        return results[:count]

    def _loop(
        self, carries: list[Node], test: Callable[[list[Node]], list[Node]], step: Callable[[list[Node]], list[Node]]
    ) -> list[Node]:
        condition, body = self._subgraph("condition", carries, test), self._subgraph("body", carries, step)
        condition = Graph(condition.parameters, condition.outputs[:1], condition.name)
        return self._without_token(ops.while_loop(*carries, *self.tokens, condition=condition, body=body))

    def cond(self, operands: list[Node], params: dict[str, Any]) -> list[Node]:
        index, *arguments = operands
        branches = [
            self._subgraph("branch", arguments, lambda inputs, branch=branch: self.call(branch, inputs))  # type: ignore[misc]
            for branch in params["branches"]
        ]
        if not branches[0].outputs:
            return []
        return self._without_token(ops.conditional(index, *arguments, *self.tokens, branches=branches))

    def while_(self, operands: list[Node], params: dict[str, Any]) -> list[Node]:
        tested, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def flags(carries: list[Node]) -> Node:
            return self.call(params["cond_jaxpr"], carries[:tested] + carries[fixed:])[0]

        # The flags are carried, so the test runs once a turn even if it has effects. Under vmap there are many.
        def test(carries: list[Node]) -> list[Node]:
            return [build.reduce_with("or", carries[-1], range(carries[-1].rank))]

        def step(carries: list[Node]) -> list[Node]:
            *old, running = carries
            new = self.call(params["body_jaxpr"], old[tested:])
            if running.rank:
                masks = [ops.broadcast(running, shape=x.shape, dims=range(running.rank)) for x in new]
                new = list(map(ops.select, masks, new, old[fixed:]))
            return [*old[:fixed], *new, flags(old[:fixed] + new)]

        return self._loop([*operands, flags(operands)], test, step)[fixed:-1]

    def scan(self, operands: list[Node], params: dict[str, Any]) -> list[Node]:
        body, length = params["jaxpr"], params["length"]
        fixed, carried = internals.scan_counts(params)
        inputs_at, outputs_at = fixed + carried, len(operands)
        rows = map(type_of, body.out_avals[carried:])
        stacks = [build.full(0, dtype, (length, *shape)) for dtype, shape in rows]
        if not length:
            return operands[fixed:inputs_at] + stacks

        def test(carries: list[Node]) -> list[Node]:
            return [carries[-1] < length]

        def step(carries: list[Node]) -> list[Node]:
            *old, turn = carries
            row = length - 1 - turn if params["reverse"] else turn
            inputs = old[inputs_at:outputs_at]
            new = self.call(body, old[:inputs_at] + [_row_of(x, row) for x in inputs])
            filled = [_with_row(stack, row, y) for stack, y in zip(old[outputs_at:], new[carried:], strict=True)]
            return [*old[:fixed], *new[:carried], *inputs, *filled, turn + 1]

        results = self._loop([*operands, *stacks, build.scalar(0, S32)], test, step)
        return results[fixed:inputs_at] + results[outputs_at:-1]


_CONTROL_FLOW = {"cond": _Translator.cond, "while": _Translator.while_, "scan": _Translator.scan}


def _row_of(x: Node, row: Node) -> Node:
    starts = row, *[build.scalar(0, S32)] * (x.rank - 1)
    return build.reshape(ops.dynamic_slice(x, *starts, sizes=(1, *x.shape[1:])), x.shape[1:])


def _with_row(stack: Node, row: Node, x: Node) -> Node:
    return ops.dynamic_update_slice(stack, build.reshape(x, (1, *x.shape)), row, *[build.scalar(0, S32)] * x.rank)
