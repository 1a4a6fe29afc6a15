"""Which values are stored, and which are computed inside the kernels that use them."""

import heapq
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dotfuse.ir.graph import Graph, Node
from dotfuse.lower.overwrites import Overwrites, is_invariant
from dotfuse.nests.terms import is_elementwise
from dotfuse.passes.patterns import VIEWS
from dotfuse.targets.costs import Costs

MAX_KERNEL_NODES = 160  # for one result; it bounds compile time and recursion
MAX_GROUP_NODES = 400
GROUP_REACH = 4  # how many kernels back a value may move, to share a loop with its operands
_COUNTED = ("iota", "size")  # they come from a loop's counters and parameters

# How a kernel reads a value: each element once and in step with its result, some elements once, or some many times.
WHOLE, PART, REPEATED = range(3)


class Use(NamedTuple):
    root: Node  # the stored value whose kernel this is
    piece: int  # which of its kernels, for ops that have one for each operand
    path: int  # equal paths reach equal positions, and path 0 is the result's own
    reach: int


class Fusion(NamedTuple):
    groups: list[list[Node]]  # in run order; the values of a group share one loop nest
    reasons: dict[Node, str]  # why each is not fused into its users
    private: set[Node]  # used only inside their group, so never written to memory
    reducing: set[Node]  # the stored values whose kernels hold a product or a reduction
    snapshots: set[Node]  # copied even if they are views, since what they read is about to change
    symmetric: set[Node]  # the products that are computed as one triangle


def _is_symmetric(node: Node, costs: Costs) -> bool:
    """Whether this is a product of an array with its own transpose, and worth computing as a triangle."""
    if node.op != "dot" or node.operands[0] is not node.operands[1]:
        return False
    batch, contracting = node.attrs["batch"], node.attrs["contracting"]
    depth = math.prod(node.operands[0].shape[dim] for dim in contracting[0])
    same_dims = batch[0] == batch[1] and contracting[0] == contracting[1]
    if not same_dims or node.rank != len(batch[0]) + 2:
        return False
    return node.shape[-1] >= costs.fusion.triangle_side and depth >= costs.fusion.triangle_depth


def fuse(graph: Graph, outputs: Collection[Node], costs: Costs) -> Fusion:
    """`outputs` must be stored."""
    return _Fuser(graph, outputs, costs).fusion()


def _reduces(node: Node) -> bool:
    return node.op in ("dot", "reduce")


def _is_pointwise(node: Node) -> bool:
    return is_elementwise(node) or node.op == "lookup"


class _Fuser:
    def __init__(self, graph: Graph, outputs: Collection[Node], costs: Costs) -> None:
        self.graph, self.prices = graph, costs
        self.pinned = dict.fromkeys(outputs, "it is a result")
        self.overwrites = Overwrites(graph)
        self.nodes, self.order = self.overwrites.nodes, self.overwrites.order
        self.snapshots: set[Node] = set()
        self.uses: dict[Node, set[Use]] = {node: set() for node in graph.nodes}
        self.paths: dict[tuple[int, Node, int], int] = {}
        self.reduced: set[tuple[Node, int]] = set()  # the kernels that have their product or reduction
        self.counts: dict[tuple[Node, int], int] = {}
        self.reasons: dict[Node, str] = {}
        self.symmetric: set[Node] = set()
        self.triangles: set[Node] = set()
        self.epilogue_ends: set[Node] = set()
        for node in graph.nodes:
            if _is_symmetric(node, costs):
                self.symmetric.add(node)
                self._pin_triangle(node)
            elif node.op == "dot":
                self.epilogue_ends.add(self._epilogue_end(node))
        self.costs = self._costs()

    def fusion(self) -> Fusion:
        for node in reversed(self.nodes):
            if node.op not in ("parameter", "constant"):
                self._place(node)
        groups = self._groups()
        private = {
            node
            for group in groups
            if len(group) > 1
            for node in group
            if node not in self.pinned and all(use.root in group for use in self.uses[node])
        }
        return Fusion(groups, self.reasons, private, {node for node, _ in self.reduced}, self.snapshots, self.symmetric)

    def _pin_triangle(self, product: Node) -> None:
        users = self.graph.users[product]
        rounded = len(users) == 1 and users[0].op == "convert" and product not in self.pinned
        self.triangles.add(users[0] if rounded else product)
        self.pinned[users[0] if rounded else product] = "its triangle is mirrored in memory"

    def _epilogue_end(self, product: Node) -> Node:
        """The last elementwise value through which every use of a product passes."""
        end = node = product
        waiting: list[int] = []
        for _ in range(MAX_KERNEL_NODES):
            if node in self.pinned:
                break
            for user in self.graph.users[node]:
                if self.order[user] not in waiting:
                    heapq.heappush(waiting, self.order[user])
            if not waiting:
                break
            node = self.nodes[heapq.heappop(waiting)]
            if is_elementwise(node):
                end = end if waiting else node
            elif node.op != "reshape" and (node.op != "transpose" or waiting):
                break
        return end

    def _costs(self) -> dict[Node, int]:
        """What it takes to compute each value again from the values that are likely to be stored."""
        costs: dict[Node, int] = {}
        seen_as: dict[Node, int] = {}
        for node in self.graph.nodes:
            cost = 1
            if node.op in _COUNTED or (node.op == "constant" and node.size == 1):
                cost = 0
            elif node.op in VIEWS:
                cost = 0 if node.size > node.operands[0].size else seen_as[node.operands[0]]
            elif _is_pointwise(node):
                cost = self.prices.op(node.op) + sum(seen_as[operand] for operand in set(node.operands))
            shared = cost > self.prices.fusion.cheap and len(self.graph.users[node]) > 1
            costs[node] = cost
            seen_as[node] = 1 if shared or node in self.pinned or node in self.epilogue_ends else cost
        return costs

    def _place(self, node: Node) -> None:
        uses = self.uses[node]
        if self.overwrites.must_be_stored(node, {use.root for use in uses}):
            self.snapshots.add(node)
            self.pinned.setdefault(node, "it reads an array that is then updated in place")
        if reason := self.pinned.get(node) or self._reason_to_store(node, uses):
            self.reasons[node] = reason
            uses = {Use(node, 0, 0, WHOLE)}
        for use in uses:
            self.counts[use[:2]] = self.counts.get(use[:2], 0) + (node.op != "broadcast")
            if _reduces(node):
                self.reduced.add(use[:2])
        for operand, use in self._operand_uses(node, uses):
            self.uses[operand].add(use)

    def _reason_to_store(self, node: Node, uses: set[Use]) -> str | None:
        if node.op in _COUNTED:
            return None
        if not (node.op in VIEWS or _is_pointwise(node) or _reduces(node)) or len(node.types) > 1:
            return f"{node.origin} fills whole arrays"
        if node.op != "broadcast" and any(self.counts.get(use[:2], 0) >= MAX_KERNEL_NODES for use in uses):
            return "its user's kernel is at the size limit"
        if node.op in VIEWS:
            return None
        use = next(iter(uses))
        if _reduces(node) or node in self.epilogue_ends:
            if len(uses) > 1:
                return "it has several users"
            if use.reach != WHOLE:
                return "its user needs it complete"
            return "its user's kernel already has a product or a reduction" if use[:2] in self.reduced else None
        if (
            node.size == 1
            and (len(uses) == 1 or self.costs[node] <= self.prices.fusion.cheap_scalar)
            and len(uses) <= MAX_KERNEL_NODES
        ):
            return None
        if self.costs[node] <= self.prices.fusion.cheap or (len(uses) == 1 and use.reach != REPEATED):
            return None
        return "computing it for each use would cost more than storing it"

    def _operand_uses(self, node: Node, uses: set[Use]) -> Iterator[tuple[Node, Use]]:
        for i, operand in enumerate(node.operands):
            reach = _reach(node, i)
            if reach is None:
                for stored in (operand, *_repeated_by(operand)):
                    self.pinned.setdefault(stored, f"{node.origin} reads it from memory")
                yield from ((operand, use._replace(path=-1, reach=REPEATED)) for use in uses)
            elif _is_pointwise(node) or node.op == "reshape":
                yield from ((operand, use) for use in uses)
            elif node.op in VIEWS or _reduces(node):
                for use in uses:
                    side = i if node.op == "dot" else i // len(node.types)
                    path = self.paths.setdefault((use.path, node, side), len(self.paths) + 1)
                    yield operand, Use(use.root, use.piece, path, max(use.reach, reach))
            else:
                shares_kernel = node.op == "update" and reach == PART
                yield operand, Use(node, -1 if shares_kernel else i, -1, reach)

    def _groups(self) -> list[list[Node]]:
        """Stored values in run order. An elementwise one joins the latest nest that it reads, if it reads in step."""
        reads: dict[Node, list[tuple[Node, int]]] = {node: [] for node in self.reasons}
        for node in self.reasons:
            for use in self.uses[node]:
                reads[use.root].append((node, use.path))
        groups: list[list[Node]] = []
        number: dict[Node, int] = {}
        for node in reversed(self.reasons):
            latest = max((number[read] for read, _ in reads[node]), default=-1)
            in_step = all(path == 0 for read, path in reads[node] if number[read] == latest)
            if not (latest >= max(len(groups) - GROUP_REACH, 0) and in_step and self._may_join(node, groups[latest])):
                latest = len(groups)
                groups.append([])
            groups[latest].append(node)
            number[node] = latest
        return groups

    def _may_join(self, node: Node, group: list[Node]) -> bool:
        lead = group[0]
        if not is_elementwise(node) or (node, 0) in self.reduced or lead in self.triangles or len(lead.types) > 1:
            return False
        fits = sum(self.counts[member, 0] for member in (node, *group)) <= MAX_GROUP_NODES
        same_space = node.shape == lead.shape or node not in self.pinned
        return fits and same_space and (_is_pointwise(lead) or _reduces(lead))


def _repeated_by(view: Node) -> Iterator[Node]:
    """What the broadcasts in a view repeat. If that is in memory, the view needs none of its own."""
    while view.op in VIEWS:
        if view.op == "broadcast" and view.size > view.operands[0].size:
            yield view.operands[0]
        view = view.operands[0]


def _reach(node: Node, operand: int) -> int | None:
    """How the kernel of `node` reads this operand, or None if the operand must be in memory."""
    if is_elementwise(node) or node.op in ("concatenate", "reshape", "transpose"):
        return WHOLE
    match node.op:
        case "broadcast" | "window":
            return REPEATED if node.size > node.operands[0].size else PART
        case "dot" | "reduce" | "reverse" | "slice":
            return PART
        case "lookup":
            return PART if operand else None
        case "pad":
            return REPEATED if operand else WHOLE
        case "update":
            return WHOLE if operand < node.attrs["count"] else PART
        case "while":
            return None if is_invariant(node, operand) else WHOLE
    return None
