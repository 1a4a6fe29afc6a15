"""Sums of products. Each is a contraction of labelled dims."""

import operator
import string
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from dotfuse.arrays.elementwise import working_type
from dotfuse.arrays.products import Labelled, labelled_dot, matmul, without_stretched
from dotfuse.arrays.shapes import Labels, arranged, broadcast_shapes
from dotfuse.frontends.numpy import blame, views
from dotfuse.frontends.numpy.array import FUNCTIONS
from dotfuse.frontends.numpy.library.forms import axes_of, check_cast, checked_dtype, frozen, implements
from dotfuse.frontends.numpy.library.functions.shapes import viewed
from dotfuse.frontends.numpy.library.nodes import record
from dotfuse.frontends.numpy.library.operands import convert, lift, result_dtype, unknown
from dotfuse.frontends.numpy.library.results import into
from dotfuse.frontends.numpy.views import View
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.types import F32, NARROW_FLOATS, PRED, S32, DType


def _sum_type(dtype: DType) -> DType:
    return S32 if dtype == PRED else dtype


def _factor(x: Node, dtype: DType) -> Node:
    """Narrow floats reach the kernel as they are, which widens them exactly."""
    if dtype == PRED:
        return build.cast(convert(x, PRED), S32)
    return x if dtype == F32 and x.dtype in NARROW_FLOATS else convert(x, dtype)


def _contract(left: Labelled, right: Labelled, wanted: Labels, dtype: DType) -> Labelled:
    (a, a_labels), (b, b_labels) = left, right
    kept = [label for label in a_labels if label in wanted]
    product, labels = labelled_dot(_factor(a, dtype), a_labels, _factor(b, dtype), b_labels, kept, _sum_type(dtype))
    return build.cast(product, dtype), labels


def _mismatch(a: Any, b: Any, problem: str, hint: str | None = None) -> Exception:
    return blame.shape_error(f"cannot multiply {blame.describe(a)} by {blame.describe(b)}: {problem}", hint)


def _matmul(a: Node, b: Node, dtype: DType) -> Node:
    if not a.rank or not b.rank:
        raise _mismatch(a, b, "a scalar has no inner size", "Use * to scale an array.")
    inner = b.shape[-min(b.rank, 2)]
    if a.shape[-1] != inner:
        hint = "Swapping the right operand's last two axes would fit." if b.shape[-1] == a.shape[-1] else None
        raise _mismatch(a, b, f"inner sizes {a.shape[-1]} and {inner} differ", hint)
    if broadcast_shapes(a.shape[:-2], b.shape[:-2]) is None:
        raise _mismatch(a, b, f"batch sizes {a.shape[:-2]} and {b.shape[:-2]} differ")
    return build.cast(matmul(_factor(a, dtype), _factor(b, dtype), _sum_type(dtype)), dtype)


def _matmul_loop(a: Any, b: Any, loop: Sequence[DType]) -> Any:
    return record(_matmul, lift(a), lift(b), loop[2])


def _vecdot_loop(a: Any, b: Any, loop: Sequence[DType]) -> Any:
    a, b = unknown(a), unknown(b)
    if not a.ndim or a.shape[-1:] != b.shape[-1:]:
        raise _mismatch(a, b, "their last sizes differ")
    return _matmul_loop(a.conj()[..., None, :], b[..., None], loop)[..., 0, 0][()]


def _matrices(a: Any) -> Any:
    if a.ndim < 2:
        raise blame.shape_error(f"{blame.describe(a)} is not a matrix")
    return a


FUNCTIONS.update({np.matmul: _matmul_loop, np.vecdot: _vecdot_loop})
implements(np.linalg.matmul)(np.matmul)
implements(np.linalg.vecdot)(np.vecdot)
if hasattr(np, "matvec"):
    FUNCTIONS[np.matvec] = lambda a, v, loop: _matmul_loop(_matrices(a), v[..., :, None], loop)[..., 0]
    FUNCTIONS[np.vecmat] = lambda v, a, loop: _matmul_loop(v.conj()[..., None, :], _matrices(a), loop)[..., 0, :]


def _tensordot(a: Node, b: Node, a_axes: tuple[int, ...], b_axes: tuple[int, ...], dtype: DType) -> Node:
    sizes = [[x.shape[axis] for axis in axes] for x, axes in ((a, a_axes), (b, b_axes))]
    if sizes[0] != sizes[1]:
        raise _mismatch(a, b, f"inner sizes {sizes[0]} and {sizes[1]} differ")
    product = ops.dot(_factor(a, dtype), _factor(b, dtype), contracting=(a_axes, b_axes), dtype=_sum_type(dtype))
    return build.cast(product, dtype)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b, axes = lift(a), lift(b), frozen(axes)
    a_axes, b_axes = axes if type(axes) is tuple else (tuple(range(-axes, 0)), tuple(range(axes)))
    dtype = result_dtype(np.dot, a.dtype, b.dtype)
    found = record(_tensordot, a, b, axes_of(a_axes, a.ndim), axes_of(b_axes, b.ndim), dtype)
    found.is_scalar = False
    return found


@implements(np.dot)
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = unknown(a), lift(b)
    found = tensordot(a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else a * b
    if out is not None and not (found.shape and out.flags.c_contiguous):
        raise blame.unsupported("numpy.dot with this out=")
    return into(out, found if found.shape else found[()])


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = unknown(a), lift(b)
    return tensordot(a, b, (-1, -1))[()] if a.ndim and b.ndim else a * b


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Any:
    return _dot(unknown(a).ravel().conj(), unknown(b).ravel())


@implements(np.outer)
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(unknown(a).reshape(-1, 1), unknown(b).reshape(1, -1), out=out)


@implements(np.linalg.outer)
def _outer_of_vectors(a: Any, b: Any) -> Any:
    if (np.ndim(a), np.ndim(b)) != (1, 1):
        raise _mismatch(a, b, "both must be vectors")
    return _outer(a, b)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = unknown(a), unknown(b)
    rank = max(a.ndim, b.ndim)
    a_shape, b_shape = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    outer = a.reshape([n for size in a_shape for n in (size, 1)])
    inner = b.reshape([n for size in b_shape for n in (1, size)])
    return (outer * inner).reshape([m * n for m, n in zip(a_shape, b_shape, strict=True)])


@implements(np.cross, np.linalg.cross)
def _cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = operator.index(axis)
    a, b = np.moveaxis(unknown(a), axisa, 0), np.moveaxis(unknown(b), axisb, 0)
    if (len(a), len(b)) != (3, 3):
        raise blame.unsupported(f"a cross product of vectors of {len(a)} and {len(b)} elements")
    return np.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


def _parse(subscripts: str, operands: Sequence[Node]) -> tuple[list[list[Hashable]], list[Hashable]]:
    """The labels of each operand and of the result. Those under an ellipsis are negative numbers."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")

    def refuse(problem: str) -> Exception:
        return blame.shape_error(f"einsum {subscripts!r} of {blame.describe(*operands)}: {problem}")

    def labels(term: str, hidden: int) -> list[Hashable]:
        before, dots, after = term.partition("...")
        if not set(before + after) <= set(string.ascii_letters):
            raise refuse(f"{term!r} is not made of letters and one ellipsis")
        return [*before, *(range(-hidden, 0) if dots else ()), *after]

    terms = inputs.split(",")
    if len(terms) != len(operands):
        raise refuse(f"it names {len(terms)} operands")
    found = [labels(term, x.rank - len(term) + 3) for term, x in zip(terms, operands, strict=True)]
    if [len(term) for term in found] != [x.rank for x in operands]:
        raise refuse("an operand does not have one dim for each of its letters")
    counts = Counter(label for term in found for label in term)
    hidden = sum(isinstance(label, int) for label in counts)
    once = "".join(sorted(label for label, count in counts.items() if count == 1 and isinstance(label, str)))
    wanted = labels(output if arrow else "..." + once, hidden)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= counts.keys() or (hidden and -1 not in wanted):
        raise refuse("the result must name dims of the operands, once each, and keep any ellipsis")
    return found, wanted


def _diagonal(term: Labelled) -> Labelled:
    x, labels = term
    strides: dict[Hashable, int] = {}
    for label, stride in zip(labels, View.dense(x.dtype, x.shape).strides, strict=True):
        strides[label] = strides.get(label, 0) + stride
    if len(strides) == len(labels):
        return term
    shape = tuple(x.shape[labels.index(label)] for label in strides)
    return views.read(x, View(x.dtype, shape, tuple(strides.values()))), list(strides)


def _summed(term: Labelled, needed: set[Hashable], dtype: DType) -> Labelled:
    x, labels = term
    dims = [dim for dim, label in enumerate(labels) if label not in needed]
    if not dims:
        return term
    return build.reduce_with("add", convert(x, dtype), dims), [label for label in labels if label in needed]


def _path(terms: list[Labelled], wanted: list[Hashable]) -> Sequence[tuple[int, ...]]:
    """Which terms to contract at each step, for the least work."""
    if len(terms) < 3:
        return [(0, 1)][: len(terms) - 1]
    numbers = {label: n for n, label in enumerate(dict.fromkeys(label for _, labels in terms for label in labels))}
    arguments: list[Any] = []
    for x, labels in terms:
        arguments += np.broadcast_to(0.0, x.shape), [numbers[label] for label in labels]
    search = ("optimal" if len(terms) <= 4 else "greedy", 2**62)
    return np.einsum_path(*arguments, [numbers[label] for label in wanted], optimize=search)[0][1:]


def _einsum(subscripts: str, dtype: DType, *operands: Node) -> Node:
    labelled, wanted = _parse(subscripts, operands)
    sizes: dict[Hashable, int] = {}
    for x, labels in zip(operands, labelled, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            if (size != 1 and sizes.get(label, 1) not in (1, size)) or size != x.shape[labels.index(label)]:
                name = repr(label) if isinstance(label, str) else "a dim under the ellipsis"
                raise blame.shape_error(
                    f"einsum {subscripts!r} of {blame.describe(*operands)}: the sizes of {name} differ"
                )
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    terms = [without_stretched(*_diagonal(term), sizes) for term in zip(operands, labelled, strict=True)]
    counts = Counter(label for _, labels in terms for label in labels)
    shared = {*wanted, *(label for label in counts if counts[label] > 1)}
    terms = [_summed(term, shared, working_type(dtype)) for term in terms]
    for step in _path(terms, wanted):
        group = [terms[place] for place in sorted(step)]
        terms = [term for place, term in enumerate(terms) if place not in step]
        while len(group) > 1:
            needed = [*wanted, *(label for _, labels in terms + group[2:] for label in labels)]
            group[:2] = [_contract(group[0], group[1], needed, working_type(dtype))]
        terms += group
    return convert(arranged(*terms[0], wanted), dtype)


def _letters(sublist: Sequence[Any]) -> str:
    return "".join("..." if n is ... else (string.ascii_uppercase + string.ascii_lowercase)[n] for n in sublist)


def _einsum_view(array: np.ndarray, subscripts: str) -> np.ndarray:
    return np.einsum(subscripts, array)


@implements(np.einsum)
def einsum(
    *arguments: Any, out: Any = None, dtype: Any = None, casting: str = "safe", order: Any = "K", optimize: Any = False
) -> Any:
    if order != "K":
        raise blame.unsupported("numpy.einsum with order=")
    if isinstance(arguments[0], str):
        subscripts, operands = arguments[0], arguments[1:]
    else:
        operands = arguments[: len(arguments) // 2 * 2 : 2]
        subscripts = ",".join(map(_letters, arguments[1::2])) + (
            f"->{_letters(arguments[-1])}" if len(arguments) % 2 else ""
        )
    arrays = list(map(lift, operands))
    common = np.result_type(*(x.dtype for x in arrays)) if dtype is None else checked_dtype(dtype)
    for x in arrays:
        check_cast(x.dtype, common, casting)
    found = record(_einsum, subscripts, common, *arrays)
    if optimize and not found.ndim:  # NumPy's path decides whether it is a scalar or an array
        raise blame.unsupported("numpy.einsum to a scalar with optimize=")
    if len(arrays) == 1 and dtype is None and out is None and found.ndim:
        (labels,), wanted = _parse(subscripts, [arrays[0].node])
        if set(labels) == set(wanted):  # nothing is summed, so NumPy gives a view
            return viewed(_einsum_view, arrays[0], subscripts)
    return into(out, found, casting)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    arrays = list(map(unknown, arrays))
    if len(arrays) < 2 or out is not None:
        raise blame.unsupported("multi_dot of one array, or with out=")
    labels = [[n, n + 1] for n in range(len(arrays))]
    wanted = [label for label, x in ((0, arrays[0]), (len(arrays), arrays[-1])) if x.ndim > 1]
    labels[0], labels[-1] = labels[0][-arrays[0].ndim :], labels[-1][: arrays[-1].ndim]
    for a, b in pairwise(arrays):
        if a.shape[-1:] != b.shape[:1]:
            raise _mismatch(a, b, "their inner sizes differ")
    return einsum(*(part for pair in zip(arrays, labels, strict=True) for part in pair), wanted)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise blame.shape_error(f"matrix_power needs square matrices, not {blame.describe(a)}")
    if operator.index(n) == 0:
        return np.full_like(a, np.eye(a.shape[-1]))
    result = a = np.linalg.inv(a) if n < 0 else a
    for bit in bin(abs(n))[3:]:
        result = result @ result @ a if bit == "1" else result @ result
    return result


def _correlate(a: Node, v: Node, low: int, high: int, dtype: DType) -> Node:
    a, v = (build.reshape(_factor(x, dtype), (1, 1, x.size)) for x in (a, v))
    dims, window = ops.ConvDims(*[(0, 1, 2)] * 3), [ops.WindowDim(v.size, low=low, high=high)]
    found = ops.convolution(a, v, dims=dims, window=window, dtype=_sum_type(dtype))
    return build.cast(build.reshape(found, (found.size,)), dtype)


def _slide(a: Any, v: Any, mode: str) -> Any:
    """Slide `v`, which is no longer, along `a`."""
    if a.ndim != 1 or v.ndim != 1 or not v.size:
        raise blame.shape_error(f"cannot slide {blame.describe(v)} along {blame.describe(a)}: both must be vectors")
    padding = {"valid": (0, 0), "same": (v.size // 2, (v.size - 1) // 2), "full": (v.size - 1, v.size - 1)}
    if mode not in padding:
        raise blame.argument_error(f"{mode!r} is not one of 'valid', 'same' and 'full'")
    return record(_correlate, a, v, *padding[mode], np.result_type(a.dtype, v.dtype))


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = sorted(np.atleast_1d(unknown(a), unknown(v)), key=lambda x: -x.size)
    return _slide(a, v[::-1], mode)


@implements(np.correlate)
def _correlation(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = unknown(a), unknown(v).conj()
    return _slide(a, v, mode) if a.size >= v.size else _slide(v, a, mode)[::-1].copy()
