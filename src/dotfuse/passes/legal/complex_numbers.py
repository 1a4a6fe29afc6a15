"""Complex arithmetic becomes real arithmetic. Complex values are then only stored, moved, split and joined."""

from collections.abc import Callable, Iterator, Sequence

from dotfuse.arrays.elementwise import apply, eq, maximum, minimum, ne, parts_of, where
from dotfuse.arrays.ordering import compare_any, extreme_of
from dotfuse.arrays.shapes import positions
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph, Node
from dotfuse.ir.types import C64, C128, COMPLEX, F64, PRED, S32, DType, real_part
from dotfuse.passes.legal.complex_functions import FUNCTIONS, Pair, modulus, modulus_of_widened, multiply
from dotfuse.passes.patterns import rebuilt
from dotfuse.passes.rewrite import Replacement, Rule, Rules, inline

RULES = Rules()


def _on_complex(*names: str) -> Callable[[Rule], Rule]:
    """Register a rule for the nodes that take a complex operand."""

    def register(rule: Rule) -> Rule:
        RULES.on(*names)(lambda node: rule(node) if any(x.dtype in COMPLEX for x in node.operands) else None)
        return rule

    return register


def _pair(z: Node, dtype: DType | None = None) -> Pair:
    return Pair(*(build.cast(part, dtype or part.dtype) for part in parts_of(z)))


def _joined(pair: Pair, dtype: DType) -> Node:
    return apply("complex", *(build.cast(part, real_part(dtype)) for part in pair))


@_on_complex("add", "subtract", "negate")
def part_by_part(node: Node) -> Replacement:
    return apply("complex", *(rebuilt(node, parts) for parts in zip(*map(parts_of, node.operands), strict=True)))


@_on_complex("multiply")
def product(node: Node) -> Replacement:
    return _joined(multiply(*map(_pair, node.operands)), node.dtype)


@_on_complex(*FUNCTIONS)
def function_in_double(node: Node) -> Replacement:
    return _joined(FUNCTIONS[node.op](*(_pair(z, F64) for z in node.operands)), node.dtype)


@_on_complex("abs")
def absolute_value(node: Node) -> Replacement:
    length = modulus if node.dtype == F64 else modulus_of_widened
    return build.cast(length(_pair(node.operands[0], F64)), node.dtype)


@_on_complex("compare")
def compare_in_dictionary_order(node: Node) -> Replacement:
    return compare_any(node.attrs["direction"], *node.operands)


@_on_complex("maximum", "minimum")
def choose_in_dictionary_order(node: Node) -> Replacement:
    return extreme_of(node.op, *node.operands)


@_on_complex("clamp")
def clamp_in_dictionary_order(node: Node) -> Replacement:
    low, z, high = node.operands
    return minimum(maximum(low, z), high)


@RULES.on("convert")
def convert_parts(node: Node) -> Replacement:
    x = node.operands[0]
    if node.dtype in COMPLEX:
        parts = parts_of(x) if x.dtype in COMPLEX else (x, build.full(0, real_part(node.dtype), x.shape))
        return _joined(Pair(*parts), node.dtype)
    if x.dtype not in COMPLEX:
        return None
    if node.dtype == PRED:
        return ne(x, 0)
    return build.cast(parts_of(x)[0], node.dtype)


@_on_complex("dot")
def symmetric_product(node: Node) -> Replacement:
    """An array times its own transpose: half the work, and exactly symmetric."""
    z, batch, contracting = node.operands[0], node.attrs["batch"], node.attrs["contracting"]
    if node.operands[1] is not z or batch[0] != batch[1] or contracting[0] != contracting[1] or z.dtype != node.dtype:
        return None
    re, im = parts_of(z)
    reals, imaginaries, mixed = (rebuilt(node, pair, dtype=re.dtype) for pair in ((re, re), (im, im), (re, im)))
    rows, columns = len(batch[0]), (node.rank + len(batch[0])) // 2
    mirrored = build.transpose(mixed, [*range(rows), *range(columns, node.rank), *range(rows, columns)])
    return _joined(Pair(reals - imaginaries, mixed + mirrored), node.dtype)


@_on_complex("dot")
def product_of_few_rows(node: Node) -> Replacement:
    """Where the result is far smaller than the right operand, both parts of each row meet each part of that."""
    lhs, rhs = node.operands
    if not lhs.dtype == rhs.dtype == node.dtype or 4 * node.size > rhs.size:
        return None
    rows, part_dim = ops.bitcast_convert(lhs, dtype=real_part(node.dtype)), lhs.rank - len(node.attrs["contracting"][0])
    (re_re, im_re), (re_im, im_im) = (
        [build.reshape(build.slice_dim(both, part_dim, part, part + 1), node.shape) for part in (0, 1)]
        for both in (rebuilt(node, [rows, factor], dtype=rows.dtype) for factor in parts_of(rhs))
    )
    return _joined(Pair(re_re - im_im, re_im + im_re), node.dtype)


@RULES.on("dot")
def one_real_dot(node: Node) -> Replacement:
    """The left operand and the result are read as pairs of reals in place. Only the right operand is expanded."""
    dtypes = [each.dtype for each in (node, *node.operands)]
    if COMPLEX.isdisjoint(dtypes):
        return None
    dtype = C128 if C128 in dtypes or F64 in dtypes else C64
    real, (left, right) = real_part(dtype), node.attrs["contracting"]
    lhs, rhs = node.operands
    rhs = build.cast(rhs, dtype)
    if lhs.dtype not in COMPLEX:
        pairs = rebuilt(node, [build.cast(lhs, real), ops.bitcast_convert(rhs, dtype=real)], dtype=real)
        return build.cast(ops.bitcast_convert(pairs, dtype=dtype), node.dtype)
    # The new summed dim picks the row that the left operand's real or imaginary part meets: rhs, or i times rhs.
    part_dim = max(right, default=-1) + 1
    re, im = parts_of(rhs)
    shape, dims = (*rhs.shape[:part_dim], 2, *rhs.shape[part_dim:]), [d + (d >= part_dim) for d in range(rhs.rank)]
    first = eq(positions(shape, part_dim, S32), 0)
    re, im, minus_im = (ops.broadcast(x, shape=shape, dims=dims) for x in (re, im, -im))
    expanded = apply("complex", where(first, re, minus_im), where(first, im, re))
    left_batch, right_batch = node.attrs["batch"]
    pairs = ops.dot(
        ops.bitcast_convert(build.cast(lhs, dtype), dtype=real),
        ops.bitcast_convert(expanded, dtype=real),
        contracting=((*left, lhs.rank), (*right, part_dim)),
        batch=(left_batch, [dims[dim] for dim in right_batch]),
        dtype=real,
    )
    return build.cast(ops.bitcast_convert(pairs, dtype=dtype), node.dtype)


def _split(values: Sequence[Node]) -> list[Node]:
    return [part for value in values for part in (parts_of(value) if value.dtype in COMPLEX else [value])]


def _rejoined(parts: Iterator[Node], like: Sequence[DType]) -> list[Node]:
    return [apply("complex", next(parts), next(parts)) if dtype in COMPLEX else next(parts) for dtype in like]


def _split_parameters(parameters: Sequence[Node]) -> list[Node]:
    return [ops.parameter(dtype=part.dtype, shape=()) for part in _split(parameters)]


@_on_complex("update")
def combine_in_place(node: Node) -> Replacement:
    """The array stays whole. A plain combiner is spelled out, which the rewriter does for no other user of it."""
    combiner = node.attrs["combiner"]
    if combiner is None or not build.monoid_of(combiner):
        return None
    spelled = [apply("complex", *parts_of(output)) for output in combiner.outputs]
    return ops.results(rebuilt(node, node.operands, combiner=Graph(combiner.parameters, spelled, combiner.name)))


@_on_complex("reduce", "scan")
def combine_parts(node: Node) -> Replacement:
    combiner = node.attrs["combiner"]
    if build.monoid_of(combiner) == "add" and node.op != "reduce":  # a reduction takes both parts in one pass
        add = build.combiner("add", real_part(node.dtype))
        sums = [rebuilt(node, parts, combiner=add) for parts in zip(*map(parts_of, node.operands), strict=True)]
        return apply("complex", *sums)
    parameters = _split_parameters(combiner.parameters)
    outputs = _split(inline(combiner, _rejoined(iter(parameters), [p.dtype for p in combiner.parameters])))
    combined = rebuilt(node, _split(node.operands), combiner=Graph(parameters, outputs, combiner.name))
    return _rejoined(iter(ops.results(combined)), [dtype for dtype, _ in node.types])


@_on_complex("sort")
def sort_parts(node: Node) -> Replacement:
    comparator, dtypes = node.attrs["comparator"], [array.dtype for array in node.operands]
    firsts, seconds = (_split_parameters(comparator.parameters[side::2]) for side in (0, 1))
    arguments = _interleaved(_rejoined(iter(firsts), dtypes), _rejoined(iter(seconds), dtypes))
    comparator = Graph(_interleaved(firsts, seconds), inline(comparator, arguments), comparator.name)
    return _rejoined(iter(ops.results(rebuilt(node, _split(node.operands), comparator=comparator))), dtypes)


def _interleaved(firsts: Sequence[Node], seconds: Sequence[Node]) -> list[Node]:
    return [each for pair in zip(firsts, seconds, strict=True) for each in pair]
