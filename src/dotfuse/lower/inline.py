"""Builds one loop nest, by following a value's operands down to those in memory."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from dotfuse.ir.build import MONOIDS, identity
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.layout import Layout, dense_strides
from dotfuse.ir.sizes import guessing
from dotfuse.ir.types import S64, ArrayType, DType, Shape
from dotfuse.lower.positions import Counter, Position, steps_of, through, unsplit, view_layout
from dotfuse.nests.buffers import Buffer, Stored
from dotfuse.nests.nest import FREE, SUMMED, Access, Nest, Product, Reduce, Store
from dotfuse.nests.terms import Formula, Term, constant_term, formula_of, op_term
from dotfuse.passes.patterns import VIEWS, uniform_value
from dotfuse.program.steps import KernelInfo


class Inliner:
    """`spill(node)` stores a node in row-major order at once, for when a position cannot be followed through it."""

    def __init__(
        self,
        shape: Shape,
        stored: dict[Node, Stored],
        spill: Callable[[Node], Stored],
        symmetric: Collection[Node] = (),
    ) -> None:
        self.shape, self.stored, self.spill, self.symmetric = shape, stored, spill, symmetric
        self.counters = [Counter(size) for size in shape]
        self.here: Position = 0, steps_of(self.counters, dense_strides(shape))
        self.summed: list[Counter] = []
        self.reduction: Reduce | Product | None = None
        self.reduced_at: Position | None = None
        self.terms: dict[Term, int] = {}
        self.accesses: dict[tuple[Buffer | None, DType, Position], int] = {}
        self.stores: list[Store] = []
        self.results: list[ArrayType] = []
        self.values: dict[tuple[Node, Position], int] = {}

    def term(self, term: Term) -> int:
        return self.terms.setdefault(term, len(self.terms))

    def access(self, buffer: Buffer | None, dtype: DType, position: Position) -> int:
        return self.accesses.setdefault((buffer, dtype, position), len(self.accesses))

    def load(self, array: Stored, position: Position, shift: int | None = None) -> int | None:
        if (found := through(position, array.layout)) is None:
            return None
        access = self.access(array.buffer, array.dtype, found)
        return self.term(Term("load", array.dtype, () if shift is None else (shift,), access))

    def store(self, array: Stored, value: int, shift: int | None = None, mask: int | None = None) -> None:
        """`array` has the nest's shape, or is row-major."""
        position = through(self.here, array.layout)
        assert position is not None
        self.stores.append(Store(self.access(array.buffer, array.dtype, position), value, shift, mask))
        self.results.append(array.type)

    def value(self, node: Node, position: Position) -> int:
        key = node, position
        if (number := self.values.get(key)) is None:
            if node.op == "constant" and node.size == 1:
                number = self.term(constant_term(node.attrs["value"]))
            elif node in self.stored:
                number = self.load(self.stored[node], position)
            else:
                number = self._compute(node, position)
            if number is None:
                number = self.load(self.spill(node), position)
                assert number is not None
            self.values[key] = number
        return number

    def _compute(self, node: Node, position: Position) -> int | None:
        if node.op == "reshape":
            return self.value(node.operands[0], position)
        if node.op in VIEWS:
            inner = through(position, view_layout(node))
            return None if inner is None else self.value(node.operands[0], inner)
        if node.op == "iota":
            along = through(position, Layout(node.shape, tuple(int(d == node.attrs["dim"]) for d in range(node.rank))))
            return None if along is None else self._position(along, node.dtype)
        if node.op == "size":
            return self._position((node.attrs["value"], ()), S64)
        if node.op == "lookup":
            walked, shift = self.indexed(node, self.stored[node.operands[0]], node.operands[1:], position)
            return self.load(walked, position, shift)
        if node.op == "dot":
            return self._product(node, position)
        if node.op == "reduce":
            totals = self.totals(node, position)
            return totals[0] if totals else None
        return self.term(op_term(node, tuple([self.value(operand, position) for operand in node.operands])))

    def _position(self, position: Position, dtype: DType) -> int:
        return self.term(Term("position", dtype, (), self.access(None, dtype, position)))

    def indexed(
        self, node: Node, array: Stored, starts: Sequence[Node], position: Position
    ) -> tuple[Stored, int | None]:
        """For a lookup or an update: the view that its position walks, and the term that its starts add."""
        _, strides, offset = array.layout
        shift = None
        for start, dim in zip(starts, node.attrs["start_dims"], strict=True):
            if (known := uniform_value(start)) is not None:
                offset += int(known) * strides[dim]
                continue
            step = self.term(
                Term("multiply", S64, (self.value(start, position), self._position((strides[dim], ()), S64)))
            )
            shift = step if shift is None else self.term(Term("add", S64, (shift, step)))
        walks = tuple(0 if dim is None else strides[dim] for dim in node.attrs["walks"])
        return array._replace(layout=Layout(node.operands[-1].shape, walks, offset)), shift

    def _operand_position(
        self, node: Node, position: Position, operand: Node, kept: Sequence[int | None], summed: Sequence[int]
    ) -> Position | None:
        """`kept` gives the operand's dim for each dim of `node`, and `summed` its dim for each summed counter."""
        units = dense_strides(operand.shape)
        outer = through(position, Layout(node.shape, tuple(0 if dim is None else units[dim] for dim in kept)))
        return outer and (outer[0], outer[1] + steps_of(self.summed, [units[dim] for dim in summed]))

    def _product(self, node: Node, position: Position) -> int | None:
        batch, contracting = node.attrs["batch"], node.attrs["contracting"]
        lhs, rhs = node.operands
        rows, columns = (
            [dim for dim in range(operand.rank) if dim not in batch[side] + contracting[side]]
            for side, operand in enumerate(node.operands)
        )
        self.summed = [Counter(lhs.shape[dim]) for dim in contracting[0]]
        left = self._operand_position(node, position, lhs, [*batch[0], *rows, *[None] * len(columns)], contracting[0])
        right = self._operand_position(node, position, rhs, [*batch[1], *[None] * len(rows), *columns], contracting[1])
        if left is None or right is None:
            self.summed = []
            return None
        self.reduction = Product((self.value(lhs, left), self.value(rhs, right)), node.dtype, node in self.symmetric)
        self.reduced_at = position
        return self.term(Term("total", node.dtype, (), 0))

    def totals(self, node: Node, position: Position) -> list[int] | None:
        count, dims, combiner = len(node.types), node.attrs["dims"], node.attrs["combiner"]
        arrays, initials = node.operands[:count], node.operands[count:]
        self.summed = [Counter(arrays[0].shape[dim]) for dim in dims]
        kept = [dim for dim in range(arrays[0].rank) if dim not in dims]
        if (inner := self._operand_position(node, position, arrays[0], kept, dims)) is None:
            self.summed = []
            return None
        inputs = tuple(self.value(array, inner) for array in arrays)
        firsts = [self.value(initial, (0, ())) for initial in initials]
        totals = [self.term(Term("total", type.dtype, (), i)) for i, type in enumerate(node.types)]
        monoids = _monoids(combiner)
        ordered = node.attrs["ordered"] or not (monoids or _picks_a_winner(combiner))
        for i, monoid in enumerate([] if ordered else monoids):
            # Each lane starts from the identity, so any other initial value joins at the end.
            dtype = node.types[i].dtype
            neutral = self.term(constant_term(np.asarray(identity(monoid, dtype))))
            if firsts[i] != neutral:
                firsts[i], totals[i] = neutral, self.term(Term(monoid, dtype, (firsts[i], totals[i])))
        self.reduction = Reduce(inputs, tuple(firsts), formula_of(combiner), ordered)
        return totals

    def apply(self, formula: Formula, arguments: Sequence[int]) -> list[int]:
        numbers: list[int] = []
        for term in formula.terms:
            renamed = term._replace(args=tuple(numbers[arg] for arg in term.args))
            numbers.append(arguments[term.detail] if term.op == "argument" else self.term(renamed))
        return [numbers[output] for output in formula.outputs]

    @guessing
    def natural_order(self) -> list[int] | None:
        """The order of dims, outermost first, in which the nest's result is cheapest to write."""
        loads = [position for buffer, _, position in self.accesses if buffer]
        for _, steps in [self.reduced_at] if self.reduced_at else loads:
            strides = dict(unsplit(steps))
            finest = [min(abs(strides.get(part, 0)) for part, _ in unsplit([(c, 1)])) for c in self.counters]
            if all(stride or size == 1 for stride, size in zip(finest, self.shape, strict=True)):
                return sorted(range(len(self.shape)), key=lambda dim: -finest[dim])
        return None

    def as_view(self) -> Stored | None:
        """The nest's value as a layout, if it only loads."""
        if len(self.terms) != 1 or next(iter(self.terms)).op != "load" or any(c.parts for c in self.counters):
            return None
        ((buffer, dtype, (offset, steps)),) = self.accesses
        assert buffer
        return Stored(buffer, dtype, Layout(self.shape, tuple(dict(steps).get(c, 0) for c in self.counters), offset))

    def nest(self, reason: str = "", *, serial: bool = False) -> Nest:
        free, summed = (
            [c for c, _ in unsplit((c, 1) for c in cs) if c.size > 1] for cs in (self.counters, self.summed)
        )
        counters = free + summed
        accesses = []
        for buffer, dtype, (offset, steps) in self.accesses:
            strides = dict(unsplit(steps))
            accesses.append(Access(buffer, dtype, offset, tuple([strides.get(counter, 0) for counter in counters])))
        nodes = [node for node in dict.fromkeys(node for node, _ in self.values) if node not in self.stored]
        nodes = [node for node in nodes if not _is_plain_number(node)]
        sizes, roles = tuple(counter.size for counter in counters), FREE * len(free) + SUMMED * len(summed)
        info = KernelInfo(
            kind="contraction" if isinstance(self.reduction, Product) else "loop",
            ops=_opcodes(nodes),
            results=tuple(self.results),
            sources=tuple(dict.fromkeys(node.source for node in nodes if node.source)),
            reason=reason,
        )
        return Nest(
            sizes, roles, tuple(accesses), tuple(self.terms), tuple(self.stores), info, self.reduction, serial
        ).pruned()

    def credit(self, node: Node) -> None:
        """List among the kernel's ops one that has no term of its own."""
        self.values[node, self.here] = -1


def _is_plain_number(node: Node) -> bool:
    """Users write `2 * x`, and do not think of the 2 or of its broadcast as ops."""
    return node.op == "constant" or (node.op == "broadcast" and node.operands[0].size == 1)


def _opcodes(nodes: Sequence[Node]) -> tuple[str, ...]:
    """An op that a pass expanded into several is named once for each run of them."""
    names: list[str] = []
    for node in nodes:
        if node.origin == node.op or (node.op not in VIEWS and node.op != "convert" and node.origin not in names[-1:]):
            names.append(node.origin)
    return tuple(names)


def _monoids(combiner: Graph) -> list[str]:
    """The op of each result, if all are plain reductions that do not read each other."""
    roots = combiner.outputs
    pairs = (combiner.parameters[i :: len(roots)] for i in range(len(roots)))
    plain = all(root.op in MONOIDS and set(root.operands) == set(pair) for root, pair in zip(roots, pairs, strict=True))
    return [root.op for root in roots] if plain else []


def _picks_a_winner(combiner: Graph) -> bool:
    """Whether a combiner only chooses among its arguments and weighs them all, as argmax does, so order is free."""
    weighing = ("compare", "maximum", "minimum")
    allowed = {"parameter", "select", "and", "or", "not", *weighing}
    if not all(node.op in allowed for node in combiner.nodes):
        return False
    return all(any(user.op in weighing for user in combiner.users.get(p, ())) for p in combiner.parameters)
