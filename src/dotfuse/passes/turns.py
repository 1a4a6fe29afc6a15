"""Rewrites of loop bodies, so that a turn's work does not grow with an array of which it touches a small part."""

from collections.abc import Callable
from functools import partial

from dotfuse.arrays.elementwise import where
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node, located
from dotfuse.ir.types import S64
from dotfuse.passes.patterns import VIEWS, is_small_part, rebuilt, uniform_value
from dotfuse.passes.rewrite import Replacement, Rules, map_subgraphs, rewrite

_READS = ("slice", "dynamic-slice", "gather")
_MOST_READS = 8  # of one value, since each gets its own copy of the value's formula

_EXACT = Rules()
_REASSOCIATING = Rules()


def lighten_turns(graph: Graph, *, reassociate: bool) -> Graph:
    rules = Rules(_EXACT, _REASSOCIATING) if reassociate else _EXACT
    done: dict[tuple[Graph, bool], Graph] = {}

    def visit(graph: Graph, in_loop: bool) -> Graph:
        if (graph, in_loop) not in done:
            inner = _mapped(graph, lambda node: descend(node, in_loop))
            done[graph, in_loop] = _read_before_computing(rewrite(inner, rules)) if in_loop else inner
        return done[graph, in_loop]

    def descend(node: Node, in_loop: bool) -> Node:
        if node.op not in ("while", "conditional"):
            return node
        return map_subgraphs(node, partial(visit, in_loop=in_loop or node.op == "while"))

    return visit(graph, False)


def _mapped(graph: Graph, change: Callable[[Node], Node]) -> Graph:
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        new[node] = change(node.with_operands([new[operand] for operand in node.operands]))
    return Graph(graph.parameters, [new[output] for output in graph.outputs], graph.name)


def _only_partly_read(graph: Graph) -> set[Node]:
    """The elementwise values and the views of which a few reads, and nothing else, take a small part."""
    reads: dict[Node, set[Node]] = {}
    for node in reversed(graph.nodes):
        if node in graph.outputs or not (node.op in VIEWS or node.op in ops.ELEMENTWISE):
            continue
        found: set[Node] = set()
        for user in graph.users[node]:
            is_read = user.op in _READS and node not in user.operands[1:]
            if user not in reads and not is_read:
                break
            found |= reads.get(user, {user})
        else:
            if len(found) <= _MOST_READS and is_small_part(sum(read.size for read in found), node):
                reads[node] = found
    return set(reads)


def _read_before_computing(graph: Graph) -> Graph:
    """`f(x)[i]` becomes `f(x[i])`."""
    partly_read, new = _only_partly_read(graph), dict[Node, Node]()
    for node in graph.nodes:
        new[node] = node.with_operands([new[operand] for operand in node.operands])
        if node.op in _READS and node not in partly_read and node.operands[0] in partly_read:
            new[node] = _moved_up(node, partly_read, new)
    return Graph(graph.parameters, [new[output] for output in graph.outputs], graph.name)


def _moved_up(read: Node, partly_read: set[Node], new: dict[Node, Node]) -> Node:
    # A place is a value, and the views through which the read sees it.
    first = read.operands[0], (read,)
    parts: dict[tuple[Node, tuple[Node, ...]], Node] = {}
    waiting: list[tuple[Node, tuple[Node, ...]]] = [first]
    while waiting:
        node, views = place = waiting[-1]
        inner = [(operand, (node, *views) if node.op in VIEWS else views) for operand in node.operands]
        if (value := uniform_value(node)) is not None:
            parts[place] = build.full(value, node.dtype, read.shape)
        elif node not in partly_read:
            parts[place] = new[node]
            for view in views:
                with located(view.source, view.origin):
                    parts[place] = rebuilt(view, [parts[place], *map(new.__getitem__, view.operands[1:])])
        elif missing := [each for each in inner if each not in parts]:
            waiting += missing
            continue
        elif node.op in VIEWS:
            parts[place] = parts[inner[0]]
        else:
            with located(node.source, node.origin):
                parts[place] = rebuilt(node, [parts[each] for each in inner])
        waiting.pop()
    return parts[first]


def _changes_little(node: Node) -> bool:
    if node.op == "dynamic-update-slice":
        return is_small_part(node.operands[1].size, node)
    return node.op == "scatter" and len(node.types) == 1 and is_small_part(node.operands[2].size, node)


def _with_block(x: Node, starts: tuple[Node, ...], like: Node, change: Callable[[Node], Node]) -> Node:
    return ops.dynamic_update_slice(x, change(ops.dynamic_slice(x, *starts, sizes=like.shape)), *starts)


@_EXACT.on("select")
def update_or_not(node: Node) -> Replacement:
    """`where(p, updated x, x)` becomes an update that may change nothing."""
    choice, *sides = node.operands
    if choice.op != "broadcast" or choice.operands[0].size != 1:
        return None
    for (updated, x), negated in ((sides, False), (sides[::-1], True)):
        if not (_changes_little(updated) and updated.operands[0] is x):
            continue
        applies = build.reshape(choice.operands[0], ())
        applies = ~applies if negated else applies
        if updated.op == "dynamic-update-slice":
            block = updated.operands[1]
            return _with_block(x, updated.operands[2:], block, partial(where, applies, block))
        if updated.attrs["index_map"]:
            indices = where(applies, build.cast(updated.operands[1], S64), -1)
            return rebuilt(updated, [x, indices, updated.operands[2]])
    return None


@_REASSOCIATING.on("add")
def add_only_the_nonzeros(node: Node) -> Replacement:
    """The gradient of a read is a few numbers among zeros, which a loop adds to a running total."""
    for sparse, total in (node.operands[::-1], node.operands):
        if steps := _steps_from_zero(sparse):
            for step in steps:
                total = _added(total, step)
            return total
    return None


def _is_zero(node: Node) -> bool:
    return uniform_value(node) == 0


def _steps_from_zero(node: Node) -> list[Node]:
    """The small additions that make `node` out of zeros, if that is how it is made."""
    steps = []
    while not _is_zero(node):
        steps.append(node)
        if node.op == "pad":
            inside = all(low >= 0 and high >= 0 and not interior for low, high, interior in node.attrs["padding"])
            fits = inside and _is_zero(node.operands[1]) and is_small_part(node.operands[0].size, node)
            return steps[::-1] if fits else []
        if node.op != "reshape" and not (_changes_little(node) and _adds(node)):
            return []
        node = node.operands[0]
    return steps[::-1]


def _adds(update: Node) -> bool:
    if update.op == "scatter":
        return build.monoid_of(update.attrs["combiner"]) == "add"
    return _is_zero(update.operands[0]) or _addend(update) is not None


def _addend(update: Node) -> Node | None:
    """What a `dynamic-update-slice` adds to the block that it replaces."""
    x, block, *starts = update.operands
    is_sum = block.op == "add" and block.operands[0].op == "dynamic-slice"
    return block.operands[1] if is_sum and block.operands[0].operands == (x, *starts) else None


def _added(total: Node, step: Node) -> Node:
    total = build.reshape(total, step.shape)
    if step.op == "reshape":
        return total
    if step.op == "scatter":
        return step.with_operands([total, *step.operands[1:]])
    if step.op == "pad":
        block = step.operands[0]
        starts = tuple(build.scalar(low, S64) for low, _, _ in step.attrs["padding"])
    else:
        block, starts = _addend(step) or step.operands[1], step.operands[2:]
    return _with_block(total, starts, block, lambda old: old + block)
