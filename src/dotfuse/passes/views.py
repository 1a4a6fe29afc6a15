"""Rules that shorten chains of data movement."""

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.layout import Indices
from dotfuse.ir.sizes import never_exceeds
from dotfuse.passes.patterns import as_repetition, long_dims, rebuilt, spread, squeezed
from dotfuse.passes.rewrite import Replacement, Rules

RULES = Rules()


@RULES.on("reshape")
def merge_reshapes(node: Node) -> Replacement:
    x = node.operands[0]
    if x.shape == node.shape:
        return x
    return ops.reshape(x.operands[0], shape=node.shape) if x.op == "reshape" else None


@RULES.on("reshape")
def reshape_of_broadcast(node: Node) -> Replacement:
    """A reshape is absorbed if it leaves whole each dim along which the value varies."""
    x = node.operands[0]
    if x.op != "broadcast" or not (found := as_repetition(x)):
        return None
    old, new = _extents(x), {extent: dim for dim, extent in enumerate(_extents(node))}
    if any(old[dim] not in new for dim in found.dims):
        return None
    return ops.broadcast(squeezed(found.source), shape=node.shape, dims=[new[old[dim]] for dim in found.dims])


def _extents(x: Node) -> list[tuple[int, int]]:
    """For each dim, the product of the sizes before it, and its own size."""
    extents, before = [], 1
    for size in x.shape:
        extents.append((before, size))
        before *= size
    return extents


@RULES.on("broadcast")
def merge_broadcasts(node: Node) -> Replacement:
    """Leave a broadcast only where it repeats, and with no dim of size 1 in its operand."""
    x, dims = node.operands[0], node.attrs["dims"]
    if x.op == "broadcast":
        return ops.broadcast(x.operands[0], shape=node.shape, dims=[dims[dim] for dim in x.attrs["dims"]])
    if node.size == x.size:
        return build.reshape(build.transpose(x, sorted(range(x.rank), key=dims.__getitem__)), node.shape)
    if 1 in x.shape:
        return ops.broadcast(squeezed(x), shape=node.shape, dims=[dims[dim] for dim in long_dims(x.shape)])
    return None


@RULES.on("transpose")
def merge_transposes(node: Node) -> Replacement:
    x, permutation = node.operands[0], node.attrs["permutation"]
    moved = [dim for dim in permutation if x.shape[dim] != 1]
    if x.op == "transpose":
        return build.transpose(x.operands[0], [x.attrs["permutation"][dim] for dim in permutation])
    if moved == sorted(moved):
        return build.reshape(x, node.shape)
    if x.op == "broadcast":
        return ops.broadcast(x.operands[0], shape=node.shape, dims=[permutation.index(d) for d in x.attrs["dims"]])
    return None


@RULES.on("slice")
def merge_slices(node: Node) -> Replacement:
    x = node.operands[0]
    if x.shape == node.shape:
        return x
    if x.op != "slice":
        return None
    kept = [outer.at(inner) for outer, inner in zip(_ranges(x), _ranges(node), strict=True)]
    return _sliced(x.operands[0], kept)


@RULES.on("slice")
def slice_of_broadcast(node: Node) -> Replacement:
    x = node.operands[0]
    if x.op != "broadcast":
        return None
    dims, kept = x.attrs["dims"], _ranges(node)
    return ops.broadcast(_sliced(x.operands[0], [kept[dim] for dim in dims]), shape=node.shape, dims=dims)


# Each slice searches the parts, so a longer list would make many slices take quadratic time.
_MAX_PARTS_SEARCHED = 64


@RULES.on("slice")
def slice_of_one_part(node: Node) -> Replacement:
    x = node.operands[0]
    if x.op != "concatenate" or len(x.operands) > _MAX_PARTS_SEARCHED:
        return None
    dim, kept = x.attrs["dim"], _ranges(node)
    for part in x.operands:
        if never_exceeds(0, kept[dim].start) and never_exceeds(kept[dim].last + 1, part.shape[dim]):
            return _sliced(part, kept)
        kept[dim] = kept[dim]._replace(start=kept[dim].start - part.shape[dim])
    return None


def _ranges(slice_: Node) -> list[Indices]:
    return list(map(Indices, slice_.attrs["starts"], slice_.shape, slice_.attrs["strides"]))


def _sliced(x: Node, kept: list[Indices]) -> Node:
    starts, limits = [each.start for each in kept], [each.last + 1 for each in kept]
    return ops.slice_(x, starts=starts, limits=limits, strides=[each.step if each.length > 1 else 1 for each in kept])


@RULES.on("reverse")
def merge_reverses(node: Node) -> Replacement:
    x, dims = node.operands[0], set(node.attrs["dims"])
    if x.op == "reverse":
        return ops.reverse(x.operands[0], dims=sorted(dims ^ set(x.attrs["dims"])))
    varying = dims.intersection(x.attrs["dims"] if x.op == "broadcast" else long_dims(x.shape))
    if not varying:
        return x
    return ops.reverse(x, dims=sorted(varying)) if varying != dims else None


@RULES.on("concatenate")
def concatenate_of_one(node: Node) -> Replacement:
    return node.operands[0] if len(node.operands) == 1 else None


@RULES.on("iota")
def iota_of_one(node: Node) -> Replacement:
    return build.full_like(node, 0) if node.shape[node.attrs["dim"]] == 1 else None


@RULES.on("dynamic-slice")
def static_slice(node: Node) -> Replacement:
    x, *starts = node.operands
    kept = []
    for start, size, whole in zip(starts, node.shape, x.shape, strict=True):
        if size != whole and start.op != "constant":
            return None
        first = 0 if size == whole else min(max(int(start.attrs["value"]), 0), whole - size)
        kept.append(Indices(first, size))
    return _sliced(x, kept)


@RULES.on("dynamic-update-slice")
def update_of_everything(node: Node) -> Replacement:
    return node.operands[1] if node.operands[1].shape == node.shape else None


@RULES.on(*ops.ELEMENTWISE)
def compute_before_broadcast(node: Node) -> Replacement:
    repetitions = []
    for operand in node.operands:
        if (found := as_repetition(operand)) is None:
            return None
        repetitions.append(found)
    kept = sorted({dim for found in repetitions for dim in found.dims})
    if len(kept) == node.rank:
        return None
    return spread(rebuilt(node, [found.over(kept, node.shape) for found in repetitions]), node.shape, kept)


# Not after legalisation, where a pad of no width asks for a row-major copy.
BEFORE_LEGALISATION = Rules()


@BEFORE_LEGALISATION.on("pad")
def pad_of_nothing(node: Node) -> Replacement:
    return None if any(map(any, node.attrs["padding"])) else node.operands[0]


@BEFORE_LEGALISATION.on("pad")
def merge_pads(node: Node) -> Replacement:
    x, fill = node.operands
    if x.op != "pad" or x.operands[1] is not fill:
        return None
    pairs = list(zip(x.attrs["padding"], node.attrs["padding"], strict=True))
    if any(min(*inner, *outer) < 0 or outer[2] for inner, outer in pairs):
        return None
    return rebuilt(x, x.operands, padding=tuple((a[0] + b[0], a[1] + b[1], a[2]) for a, b in pairs))
