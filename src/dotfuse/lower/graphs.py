"""From a graph to loop nests over buffers."""

from collections.abc import Sequence

from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Layout
from dotfuse.ir.types import PRED, ArrayType, Shape
from dotfuse.lower.fusion import fuse
from dotfuse.lower.hoisting import with_invariants_hoisted
from dotfuse.lower.inline import Inliner
from dotfuse.lower.overwrites import is_invariant, replaced_operands, unreshaped
from dotfuse.lower.positions import sliced
from dotfuse.lower.sharing import Sharing
from dotfuse.nests.buffers import Buffer, Stored, dense_temporary, stored_constant, temporary
from dotfuse.nests.items import Control, Item, Whole
from dotfuse.nests.nest import Nest
from dotfuse.nests.terms import formula_of, is_elementwise
from dotfuse.passes.patterns import VIEWS, uniform_value
from dotfuse.targets.costs import Costs

MAX_INTERLEAVED = 4  # parts of a concatenation in one loop; it bounds the shuffles


def lower(graph: Graph, parameters: Sequence[Stored], outputs: Sequence[Stored | None], costs: Costs) -> list[Item]:
    """Items that compute each output into its place. The place may be a parameter's, and None skips the output."""
    inputs = {parameter.buffer for parameter in parameters}
    # A value that replaces a parameter is built apart, and moves in afterwards where the old one is not needed.
    targets = [temporary(o.dtype, o.layout) if o and o.buffer in inputs else o for o in outputs]
    lowering = _Lowering(graph, parameters, targets, costs)
    sharing = Sharing(lowering.items)
    for old, new in lowering.reusable:
        sharing.try_to_share(old, new, keep=new)
    moves = []
    for output, target in zip(outputs, targets, strict=True):
        if not (output and target) or output is target:
            continue
        if not sharing.try_to_share(output.buffer, target.buffer, keep=output.buffer):
            moves.append(copy_nest(target, output))
    return [*sharing.remaining(), *moves]


def copy_nest(source: Stored, target: Stored) -> Nest:
    inliner = Inliner(target.layout.shape, {}, _no_spill)
    value = inliner.load(source, inliner.here)
    assert value is not None
    inliner.store(target, value)
    return inliner.nest("it is a copy")


def _no_spill(node: Node) -> Stored:
    raise AssertionError(f"a copy has no {node}")


def _slot(node: Node) -> tuple[Node, int]:
    return (node.operands[0], node.attrs["index"]) if node.op == "get-tuple-element" else (node, 0)


def _reinterprets(node: Node) -> bool:
    return node.op == "bitcast-convert" and not is_elementwise(node)


class _Lowering:
    def __init__(
        self, graph: Graph, parameters: Sequence[Stored], targets: Sequence[Stored | None], costs: Costs
    ) -> None:
        self.items: list[Item] = []
        self.stored = dict(zip(graph.parameters, parameters, strict=True))
        self.results: dict[Node, Sequence[Stored]] = {}
        self.wanted: dict[tuple[Node, int], Stored] = {}
        self.temporaries: set[Buffer] = set()
        self.reusable: list[tuple[Buffer, Buffer]] = []  # (an array, its updated copy)
        outputs = [self._want(n, t) for n, t in zip(graph.outputs, targets, strict=True) if t and n.size]
        live = Graph(graph.parameters, [node for node, _ in outputs])
        self.stored |= {node: stored_constant(node.attrs["value"]) for node in live.nodes if node.op == "constant"}
        self.costs, self.fusion = costs, fuse(live, live.outputs, costs)
        for group in self.fusion.groups:
            self._lower(group)
        self.items += [copy_nest(self.stored[n], target) for n, target in outputs if self.stored[n] != target]

    def _want(self, node: Node, target: Stored) -> tuple[Node, Stored]:
        """Ask for the value under any reshapes to be computed straight into `target`."""
        while target.layout.is_row_major and (node.op == "reshape" or _reinterprets(node)):
            node = node.operands[0]
            target = Stored(target.buffer, node.dtype, Layout.of(node.shape))
        self.wanted.setdefault(_slot(node), target)
        return node, target

    def _place(self, node: Node, index: int = 0, order: list[int] | None = None) -> Stored:
        if (node, index) in self.wanted:
            return self.wanted[node, index]
        array = dense_temporary(node.types[index], order)
        self.temporaries.add(array.buffer)
        return array

    def _inliner(self, shape: Shape) -> Inliner:
        return Inliner(shape, self.stored, self._spill, self.fusion.symmetric)

    def _spill(self, node: Node) -> Stored:
        array = dense_temporary(node.type)
        self._fill(array, node, "its user's reshape cuts across its dims")
        self.stored[node] = array
        return array

    def _fill(self, target: Stored, node: Node, reason: str, owner: Node | None = None) -> None:
        """Compute `node`, or broadcast it if it is a scalar, into `target`, as a part of the op `owner`."""
        if target.type.size:
            inliner = self._inliner(target.layout.shape)
            inliner.store(target, inliner.value(node, inliner.here if node.rank else (0, ())))
            if owner:
                inliner.credit(owner)
            self.items.append(inliner.nest(reason))

    def _lower(self, group: list[Node]) -> None:
        node = group[0]
        if node.op == "get-tuple-element":
            self.stored[node] = self.results[node.operands[0]][node.attrs["index"]]
            return
        if _reinterprets(node):
            self.stored[node] = self._reinterpreted(node)
            return
        special = _SPECIAL.get(node.op) if node.op != "reduce" or len(node.types) > 1 else None
        if special is None:
            self._compute(group)
            return
        self.results[node] = special(self, node, [self._place(node, i) for i in range(len(node.types))])
        self.stored[node] = self.results[node][0]

    def _compute(self, group: list[Node]) -> None:
        lead = group[0]
        inliner = self._inliner(lead.shape)
        values = {node: inliner.value(node, inliner.here) for node in group}
        may_alias = lead.op in VIEWS and (lead, 0) not in self.wanted and lead not in self.fusion.snapshots
        if may_alias and (view := inliner.as_view()):
            self.stored[lead] = view
            return
        order = inliner.natural_order()
        kept = [node for node in group if node not in self.fusion.private]
        arrays = {node: self._place(node, order=order if node.shape == lead.shape else None) for node in kept}
        for node, array in arrays.items():
            inliner.store(array, values[node])
        self.items.append(inliner.nest(self.fusion.reasons[kept[-1]]))
        self.stored |= arrays

    def _reinterpreted(self, node: Node) -> Stored:
        source = self.stored[node.operands[0]]
        old, new = source.dtype.itemsize, node.dtype.itemsize
        if new > old:
            _, (*strides, last), offset = source.layout
            if last != 1 or any(step * old % new for step in (offset, *strides)):
                source = self._spill(node.operands[0])
        strides = [stride * old // new for stride in source.layout.strides]
        layout = Layout(node.shape, (*strides, 1)[: node.rank], source.layout.offset * old // new)
        return Stored(source.buffer, node.dtype, layout)

    def _reduce(self, node: Node, places: list[Stored]) -> Sequence[Stored]:
        inliner = self._inliner(node.shape)
        for place, total in zip(places, inliner.totals(node, inliner.here) or (), strict=True):
            inliner.store(place, total)
        inliner.credit(node)
        self.items.append(inliner.nest(self.fusion.reasons[node]))
        return places

    def _fill_part(self, node: Node, whole: Stored, part: Layout, value: Node) -> None:
        self._fill(whole._replace(layout=part), value, self.fusion.reasons[node], node)

    def _concatenate(self, node: Node, places: list[Stored]) -> Sequence[Stored]:
        whole, dim, starts, layouts = places[0], node.attrs["dim"], [0] * node.rank, []
        for part in node.operands:
            layouts.append(sliced(whole.layout, starts, part.shape))
            starts[dim] += part.shape[dim]
        single = whole.layout.strides[dim] == 1 and all(part.shape[dim] == 1 for part in node.operands)
        if not (single and node.size and len(layouts) <= MAX_INTERLEAVED and node not in self.fusion.reducing):
            for part, layout in zip(node.operands, layouts, strict=True):
                self._fill_part(node, whole, layout, part)
            return places
        # Parts whose elements take turns in memory share a loop, which can then store whole vectors.
        inliner = self._inliner(node.operands[0].shape)
        for part, layout in zip(node.operands, layouts, strict=True):
            inliner.store(whole._replace(layout=layout), inliner.value(part, inliner.here))
        inliner.credit(node)
        inliner.results = [node.type]
        self.items.append(inliner.nest(self.fusion.reasons[node]))
        return places

    def _pad(self, node: Node, places: list[Stored]) -> Sequence[Stored]:
        (x, fill), padding, layout = node.operands, node.attrs["padding"], places[0].layout
        if any(interior for _, _, interior in padding):
            self._fill_part(node, places[0], layout, fill)
        else:
            starts, shape = [0] * node.rank, list(node.shape)
            for dim, (low, high, _) in enumerate(padding):
                for starts[dim], shape[dim] in ((0, low), (node.shape[dim] - high, high)):  # noqa: B020
                    self._fill_part(node, places[0], sliced(layout, starts, shape), fill)
                starts[dim], shape[dim] = low, x.shape[dim]
        inside = sliced(layout, [low for low, _, _ in padding], x.shape, [interior + 1 for _, _, interior in padding])
        self._fill_part(node, places[0], inside, x)
        return places

    def _start_as_copies(self, node: Node, places: list[Stored], reason: str) -> None:
        """Each copy is dropped later if its result can take the operand's memory."""
        for result, operand in replaced_operands(node).items():
            place = places[result]
            self._fill(place, operand, reason, node if node.op == "update" else None)
            old = self.stored.get(operand) or self.stored.get(unreshaped(operand))
            if old and old.buffer in self.temporaries and old.layout.is_row_major and place.layout.is_row_major:
                self.reusable.append((old.buffer, place.buffer))

    def _update(self, node: Node, places: list[Stored]) -> Sequence[Stored]:
        count, combiner = node.attrs["count"], node.attrs["combiner"]
        updates, (applies, *starts) = node.operands[count : 2 * count], node.operands[2 * count :]
        self._start_as_copies(node, places, self.fusion.reasons[node])
        inliner = self._inliner(applies.shape)
        values = [inliner.value(update, inliner.here) for update in updates]
        targets = [inliner.indexed(node, place, starts, inliner.here) for place in places]
        if combiner:
            olds = [inliner.load(view, inliner.here, shift) for view, shift in targets]
            values = inliner.apply(formula_of(combiner), [old for old in olds if old is not None] + values)
        mask = None if uniform_value(applies) else inliner.value(applies, inliner.here)
        for (view, shift), value in zip(targets, values, strict=True):
            inliner.store(view, value, shift, mask)
        inliner.credit(node)
        self.items.append(inliner.nest(self.fusion.reasons[node], serial=not node.attrs["unique"]))
        return places

    def _while(self, node: Node, places: list[Stored]) -> Sequence[Stored]:
        self._start_as_copies(node, places, "a loop carries it")
        changing = [None if is_invariant(node, i) else place for i, place in enumerate(places)]
        places = [place or self.stored[initial] for place, initial in zip(changing, node.operands, strict=True)]
        flag = dense_temporary(ArrayType(PRED, ()))
        parts = (
            lower(node.attrs["condition"], places, [flag], self.costs),
            lower(node.attrs["body"], places, changing, self.costs),
        )
        self.items += with_invariants_hoisted(Control(True, flag, parts), places)
        return places

    def _conditional(self, node: Node, places: list[Stored]) -> Sequence[Stored]:
        self._start_as_copies(node, places, "a branch may update it")
        updated = {operand: places[result] for result, operand in replaced_operands(node).items()}
        index, *operands = (updated.get(operand) or self.stored[operand] for operand in node.operands)
        branches = [lower(branch, operands, places, self.costs) for branch in node.attrs["branches"]]
        self.items.append(Control(False, index, branches))
        return places

    def _whole(self, node: Node, places: list[Stored]) -> Sequence[Stored]:
        self.items.append(Whole(node, [self.stored[operand] for operand in node.operands], places))
        return places


_SPECIAL = {
    "callback": _Lowering._whole,
    "concatenate": _Lowering._concatenate,
    "conditional": _Lowering._conditional,
    "pad": _Lowering._pad,
    "reduce": _Lowering._reduce,
    "scan": _Lowering._whole,
    "sort": _Lowering._whole,
    "topk": _Lowering._whole,
    "update": _Lowering._update,
    "while": _Lowering._while,
}
