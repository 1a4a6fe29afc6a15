import itertools

import numpy as np
import pytest
from pass_checks import check, ops_in, whole_numbers

from dotfuse.errors import Source
from dotfuse.ir import build, ops
from dotfuse.ir.graph import located
from dotfuse.ir.ops import ConvDims, WindowDim
from dotfuse.ir.ops.reductions import window_counts
from dotfuse.ir.types import ALL, BF16, C64, COMPLEX, F32, FLOATS, S8, S32, U8, U64
from dotfuse.targets.families import AVX2

MATRIX = {"contracting": ((1,), (0,))}
NCHW = ConvDims((0, 1, 2, 3), (0, 1, 2, 3), (0, 1, 2, 3))


def ints(rng, low, high, count):
    return rng.integers(low, high, count).tolist()


def random_window(rng, *, base_dilation=True):
    size, stride, dilation = (int(rng.choice([1, 1, 2, 3])) for _ in range(3))
    base = int(rng.choice([1, 1, 2, 3])) if base_dilation else 1
    return WindowDim(size, stride, *rng.choice([0, 0, 1, 2, -1], 2).tolist(), base, dilation)


@pytest.mark.parametrize("seed", range(150))
def test_convolution(seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(0, 4))
    window = [random_window(rng) for _ in range(rank)]
    if seed % 3 == 0:
        window = [dim._replace(stride=1, window_dilation=1) for dim in window]
    dims = ConvDims(*(tuple(rng.permutation(rank + 2).tolist()) for _ in range(3)))
    features, batches = [(1, 1), (1, 1), (3, 1), (1, 2)][seed % 4]
    batch, inputs, outputs = ints(rng, 1, 4, 3)
    dtype = [F32, BF16, S8, C64, F32][seed % 5]
    x = whole_numbers(rng, [batch * batches, inputs * features, *ints(rng, 3, 8, rank)], dtype)
    w = whole_numbers(rng, [outputs * features * batches, inputs, *(dim.size for dim in window)], dtype)
    attrs = {"dims": dims, "window": window, "feature_groups": features, "batch_groups": batches}
    x, w = x.transpose(np.argsort(dims.lhs)), w.transpose(np.argsort(dims.rhs))
    check(lambda x, w: ops.convolution(x, w, dtype=S32 if dtype == S8 else dtype, **attrs), x, w, tolerance=1e-30)


def test_convolution_reads_a_channels_last_pad_in_place_and_keeps_its_origin():
    rng, source = np.random.default_rng(0), Source("model.py", 7)

    def convolve(x, w):
        with located(source):
            return ops.convolution(x, w, dims=NCHW, window=[WindowDim(3)] * 2, dtype=F32)

    _, legal = check(convolve, whole_numbers(rng, (2, 5, 6, 7)), whole_numbers(rng, (4, 5, 3, 3)))
    assert ops_in(legal) == ["transpose", "pad", "window", "dot", "transpose"]
    dot = legal.outputs[0].operands[0]
    assert (dot.origin, dot.source, dot.operands[0].shape) == ("convolution", source, (2, 4, 5, 3, 3, 5))


def test_a_dilated_operand_is_never_filled_with_zeros():
    rng, window = np.random.default_rng(0), [WindowDim(3, low=1, high=2, base_dilation=2)] * 2
    arrays = whole_numbers(rng, (2, 5, 6, 7)), whole_numbers(rng, (4, 5, 3, 3))
    _, legal = check(lambda x, w: ops.convolution(x, w, dims=NCHW, window=window, dtype=F32), *arrays)
    assert ops_in(legal).count("dot") == 4
    assert not any(pad[2] for node in legal.nodes if node.op == "pad" for pad in node.attrs["padding"])


def test_a_weight_gradient_keeps_its_operand_in_order():
    rng, dims = np.random.default_rng(0), ConvDims((3, 0, 1, 2), (3, 0, 1, 2), (2, 3, 0, 1))
    window = [WindowDim(6, low=1, high=1)] * 2
    arrays = whole_numbers(rng, (2, 6, 6, 3)), whole_numbers(rng, (2, 6, 6, 4))
    _, legal = check(lambda x, g: ops.convolution(x, g, dims=dims, window=window, dtype=F32), *arrays)
    assert ops_in(legal)[:3] == ["pad", "window", "dot"]


@pytest.mark.parametrize("seed", range(60))
def test_reduce_window(seed):
    rng = np.random.default_rng(seed)
    rank = seed % 5
    window = [WindowDim(1) if rank == 4 and dim < 2 else random_window(rng) for dim in range(rank)]
    name, dtype = [("add", F32), ("maximum", BF16), ("minimum", S32), ("add", C64)][seed % 4]
    initial, combiner = ops.constant(value=build.identity(name, dtype)), build.combiner(name, dtype)
    x = whole_numbers(rng, ints(rng, 2, 7, rank), dtype)
    check(lambda x: ops.reduce_window(x, initial, window=window, combiner=combiner), x)


@pytest.mark.parametrize(("low", "high"), [(6, 0), (0, 6)])
@pytest.mark.parametrize(("initial", "op"), [(0, "scan"), (1, "reduce")])
def test_cumulative_sum(low, high, initial, op):
    attrs = {"window": [WindowDim(7, low=low, high=high), WindowDim(1)], "combiner": build.combiner("add", F32)}
    x = whole_numbers(np.random.default_rng(0), (7, 3))
    _, legal = check(lambda x: ops.reduce_window(x, build.scalar(initial, F32), **attrs), x)
    assert legal.outputs[0].op == op


@pytest.mark.parametrize("seed", range(80))
def test_select_and_scatter(seed):
    rng = np.random.default_rng(seed)
    rank, dtype = seed % 4, [F32, BF16, S32][seed % 3]
    window = [random_window(rng, base_dilation=False)._replace(window_dilation=1) for _ in range(rank)]
    x = whole_numbers(rng, ints(rng, 2, 7, rank), dtype)
    source = whole_numbers(rng, window_counts(x.shape, window), dtype)
    selector = build.scalar_graph([dtype] * 2, lambda a, b: [ops.compare(a, b, direction="GE")])
    attrs = {"window": window, "selector": selector, "combiner": build.combiner("add", dtype)}
    _, legal = check(lambda x, source: ops.select_and_scatter(x, source, build.scalar(3, dtype), **attrs), x, source)
    assert "update" not in ops_in(legal) or any(dim.size > dim.stride for dim in window)


@pytest.mark.parametrize("seed", range(40))
def test_pad_that_crops(seed):
    rng = np.random.default_rng(seed)
    x = whole_numbers(rng, ints(rng, 4, 7, 2))
    padding = [(*ints(rng, -2, 3, 2), int(rng.integers(3))) for _ in x.shape]
    check(lambda x: ops.pad(x, build.scalar(9, F32), padding=padding), x)


def random_indexing(rng):
    """An array, indices that stray out of range, and the attributes of a gather."""
    shape = ints(rng, 1, 5, int(rng.integers(0, 5)))
    roles = rng.choice(["window", "collapsed", "batching"], len(shape), p=[0.5, 0.3, 0.2])
    batching = np.flatnonzero(roles == "batching").tolist()
    index_map = [int(dim) for dim in rng.permutation(len(shape)) if dim not in batching and rng.random() < 0.7]
    batch = [shape[dim] for dim in batching] + ints(rng, 1, 4, int(rng.integers(3)))
    vector_dim = int(rng.integers(len(batch) + 1))
    indices = rng.integers(-1, 5, (*batch[:vector_dim], len(index_map), *batch[vector_dim:]))
    if len(index_map) == 1 and vector_dim == len(batch):
        indices = indices[..., 0]
    windows = int((roles == "window").sum())
    sizes = [int(rng.integers(1, size + 1)) if role == "window" else 1 for size, role in zip(shape, roles, strict=True)]
    attrs = {
        "offset_dims": sorted(rng.permutation(len(batch) + windows)[:windows].tolist()),
        "collapsed_dims": np.flatnonzero(roles == "collapsed").tolist(),
        "index_map": index_map,
        "index_vector_dim": vector_dim,
        "slice_sizes": sizes,
        "batching": (batching, [dim + (dim >= vector_dim) for dim in range(len(batching))]),
    }
    return shape, indices.astype([S32, S8, U64, U8][rng.integers(4)]), attrs


@pytest.mark.parametrize("seed", range(120))
def test_gather_and_scatter(seed):
    rng = np.random.default_rng(seed)
    shape, indices, attrs = random_indexing(rng)
    dtype = [F32, BF16, C64][seed % 3]
    x = whole_numbers(rng, shape, dtype)
    gathered, _ = check(lambda x, indices: ops.gather(x, indices, **attrs), x, indices)
    combiner = build.combiner("add", dtype) if seed % 2 else build.scalar_graph([dtype] * 2, lambda old, new: [new])
    attrs |= {"window_dims": attrs.pop("offset_dims"), "inserted_dims": attrs.pop("collapsed_dims")}
    del attrs["slice_sizes"]
    updates = whole_numbers(rng, gathered.outputs[0].shape, dtype)
    check(lambda *operands: ops.scatter(*operands, combiner=combiner, **attrs), x, indices, updates)


@pytest.mark.parametrize("start", [-3, 0, 2, 100])
@pytest.mark.parametrize("sizes", [(2, 3), (5, 1), (5, 4), (0, 2)])
def test_dynamic_slices_clamp(start, sizes):
    rng = np.random.default_rng(0)

    def both(x, block, i):
        starts = i, build.scalar(start, S32)
        return [
            ops.dynamic_slice(x, *starts, sizes=sizes),
            ops.dynamic_slice(x, starts[1], starts[1], sizes=sizes),
            ops.dynamic_update_slice(x, block, *starts),
        ]

    check(both, whole_numbers(rng, (5, 4)), whole_numbers(rng, sizes), np.array(start, S32))


@pytest.mark.parametrize("result", sorted(ALL, key=str), ids=str)
def test_dot_types(result):
    rng = np.random.default_rng(0)
    for left, right in itertools.product([result, S8, F32] if result in FLOATS | COMPLEX else [result, S8], repeat=2):
        arrays = (abs(whole_numbers(rng, shape)).astype(dtype) for shape, dtype in (((3, 4), left), ((4, 2), right)))
        check(lambda a, b: ops.dot(a, b, dtype=result, **MATRIX), *arrays)


@pytest.mark.parametrize("dtype", [S8, U8])
def test_bytes_get_mixed_signs_only_where_the_target_wants_them(dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 256, shape).astype(dtype) for shape in ((3, 2, 70), (70, 5, 2))]

    def product(a, b):
        return ops.dot(a, b, contracting=((2,), (0,)), batch=((1,), (2,)), dtype=S32)

    dot = next(node for node in check(product, *arrays)[1].nodes if node.op == "dot")
    assert {x.dtype for x in dot.operands} == {S8, U8}
    assert ops_in(check(product, *arrays, target=AVX2)[1]) == ["dot"]
    assert ops_in(check(lambda a: ops.dot(a, a, contracting=((2,), (2,)), dtype=S32), arrays[0])[1]) == ["dot"]


@pytest.mark.parametrize("dtype", [U8, BF16, F32, C64])
def test_iota(dtype):
    check(lambda: ops.iota(dtype=dtype, shape=(2, 300), dim=1))
