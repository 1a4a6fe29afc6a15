"""Random instances of the ops with many attributes. Values are small whole numbers, so every sum is exact."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hlo_oracle import assert_function_matches_xla, assert_matches_xla, assert_same
from jax import lax

from dotfuse.hlo.parser import parse
from dotfuse.hlo.printer import to_text
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.ops.arithmetic import PLAIN
from dotfuse.ir.types import BY_NAME, NAMES

SEEDS = range(3)
# JAX spells these out in other ops, and XLA on a CPU lacks some of them.
SPELLED_OUT = ["sinh", "cosh", "asin", "acos", "asinh", "acosh", "atanh"]


def whole(rng, *shape, dtype="f4"):
    return rng.integers(-9, 10, shape).astype(dtype)


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high, count).tolist())


def every_op_on(dtype, names, size):
    array = f"{NAMES[dtype]}[{size}]"
    lines = [f"r{i} = {array} {name}({', '.join('xy'[: PLAIN[name][0]])})" for i, name in enumerate(names)]
    root = f"ROOT all = ({', '.join([array] * len(names))}) tuple({', '.join(f'r{i}' for i in range(len(names)))})"
    return "\n".join([f"HloModule m ENTRY e {{ x = {array} parameter(0) y = {array} parameter(1)", *lines, root, "}"])


def every_pair(values, dtype):
    return [np.array(column, dtype) for column in zip(*itertools.product(values, repeat=2), strict=True)]


@pytest.mark.parametrize("name", ["s8", "s64", "u32"])
def test_integer_corner_cases(name):
    dtype = BY_NAME[name]
    info = np.iinfo(dtype)
    values = [v for v in (info.min, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max) if v >= info.min]
    skipped = {"power", "abs", "sign"} if info.min == 0 else {"power"}
    names = [op for op, (_, dtypes) in PLAIN.items() if dtype in dtypes and op not in skipped]
    assert_matches_xla(every_op_on(dtype, names, len(values) ** 2), every_pair(values, dtype))


@pytest.mark.parametrize(("name", "tolerance"), [("f32", 1e-6), ("f64", 1e-14)])
def test_float_corner_cases(name, tolerance):
    dtype, values = BY_NAME[name], [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -1.5, 7]
    skipped = ("is-finite", "complex", "log2", "log10", *SPELLED_OUT)
    names = [op for op, (_, dtypes) in PLAIN.items() if dtype in dtypes and op not in skipped]
    assert_matches_xla(every_op_on(dtype, names, len(values) ** 2), every_pair(values, dtype), tolerance)


def test_ops_that_jax_spells_out():
    x = np.array([np.nan, np.inf, -np.inf, 0, 0.3, -0.9, 1, 2.5], "f4")
    expected = [np.asarray(getattr(lax, name)(x)) for name in SPELLED_OUT]
    assert_same(evaluate(parse(every_op_on(x.dtype, SPELLED_OUT, 8)), [x, x]), expected, 1e-6)


@pytest.mark.parametrize(("name", "tolerance"), [("f32", 1e-6), ("f64", 1e-14), ("c64", 1e-6)])
@np.errstate(all="ignore")
def test_logarithms_are_printed_in_ops_that_xla_has(name, tolerance):
    x = np.array([0.3, -2, 7, 1, 2**29, 2.0**-59, 1000, 1e9], BY_NAME[name])
    text = to_text(parse(every_op_on(x.dtype, ["log2", "log10"], 8)))
    assert_matches_xla(text, [x, x], tolerance)
    found = evaluate(parse(text), [x, x])
    assert_same(found, [np.log2(x), np.log10(x)], tolerance)
    assert [*found[0][3:6], *found[1][6:]] == [0, 29, -59, 3, 9]


def test_conversions_and_rounding():
    x = np.array(
        [np.nan, np.inf, -np.inf, -0.0, 1e-6, 0.9, -1.5, 257, 259, 465, 65520, 2**31, -(2**31), 2**63, 1e30], "f4"
    )
    targets = [dtype for name, dtype in BY_NAME.items() if name != "f32"]
    formats = [(5, 10), (8, 7), (4, 3), (2, 0), (8, 23), (11, 52)]
    assert_function_matches_xla(
        lambda x: [*(lax.convert_element_type(x, d) for d in targets), *(lax.reduce_precision(x, *f) for f in formats)],
        x,
    )


def test_upper_halves_of_products():
    rng = np.random.default_rng(0)
    arrays = [np.frombuffer(rng.bytes(160), dtype) for dtype in ("i1", "u2", "i4", "u4", "i8", "u8")]
    for x in arrays:
        array = f"{NAMES[x.dtype]}[{x.size}]"
        graph = parse(f"e {{ x = {array} parameter(0) y = {array} parameter(1) r = {array} mulhi(x, y) }}")
        expected = x.astype(object) * x[::-1].astype(object) >> 8 * x.itemsize
        assert evaluate(graph, [x, x[::-1]])[0].tolist() == expected.tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed):
    rng = np.random.default_rng(seed)
    rank, (feature_groups, batch_groups) = 1 + seed % 3, [(1, 1), (2, 1), (1, 2)][seed % 3]
    dims = [tuple(rng.permutation(rank + 2).tolist()) for _ in range(3)]
    x = whole(rng, 4, 3 * feature_groups, *ints(rng, 6, 9, rank)).transpose(np.argsort(dims[0]))
    kernel = whole(rng, 4, 3, *ints(rng, 1, 3, rank)).transpose(np.argsort(dims[1]))
    strides, base, window = (ints(rng, 1, 3, rank) for _ in range(3))
    padding = [ints(rng, -1, 3, 2) for _ in range(rank)]
    settings = strides, padding, base, window, lax.ConvDimensionNumbers(*dims), feature_groups, batch_groups
    assert_function_matches_xla(lambda x, kernel: lax.conv_general_dilated(x, kernel, *settings), x, kernel)


@pytest.mark.parametrize("seed", SEEDS)
def test_windows_and_padding(seed):
    rng = np.random.default_rng(seed)
    x, sizes = whole(rng, 11, 14), ints(rng, 1, 6, 2)
    strides, base, dilation = (ints(rng, 1, 3, 2) for _ in range(3))
    padding = [ints(rng, 0, 3, 2) for _ in range(2)]
    cropping = [(*ints(rng, -4, 4, 2), int(rng.integers(3))) for _ in range(2)]

    def windows(x):
        sums = lax.reduce_window(x, 0.0, lax.add, sizes, strides, padding, base, dilation)
        pooled = jax.grad(lambda x: (lax.reduce_window(x, -np.inf, lax.max, sizes, strides, "SAME") ** 2).sum())(x)
        return sums, pooled, lax.pad(x, np.float32(7), cropping), lax.cummax(x, 1, reverse=True), jnp.cumsum(x, 0)

    assert_function_matches_xla(windows, x)


@pytest.mark.parametrize("seed", SEEDS)
def test_gather_and_scatter(seed):
    rng = np.random.default_rng(seed)
    x, indices = whole(rng, 3, 5, 6, 4), rng.integers(-2, 7, (7, 3, 2)).astype(["i4", "i8", "u1"][seed % 3])
    window_dims = tuple(sorted(rng.permutation(4)[:2].tolist()))
    index_map, sizes = tuple((1 + rng.permutation(3)[:2]).tolist()), (1, 1, *ints(rng, 1, 4, 2))
    gathering = lax.GatherDimensionNumbers(window_dims, (1,), index_map, (0,), (1,))
    scattering = lax.ScatterDimensionNumbers(window_dims, (1,), index_map, (0,), (1,))

    def there_and_back(x, indices):
        found = lax.gather(x, indices, gathering, sizes, mode="promise_in_bounds")
        scattered = [scatter(x, indices, found + 1, scattering) for scatter in (lax.scatter_add, lax.scatter_max)]
        starts = [*indices[0, 0], *indices[1, 1]]
        block = lax.dynamic_slice(x, starts, sizes, allow_negative_indices=False)
        return found, *scattered, lax.dynamic_update_slice(x, block, starts[::-1], allow_negative_indices=False)

    assert_function_matches_xla(there_and_back, x, indices)


@pytest.mark.parametrize("length", [1, 13, 64])
def test_sorting_is_stable_and_ties_go_to_the_first(length):
    x = whole(np.random.default_rng(length), length, 3)
    x[::5, 1] = np.nan
    assert_function_matches_xla(
        lambda x: (jnp.sort(x, 0), jnp.argsort(x, 0), *lax.top_k(x.T, (length + 1) // 2), x.argmax(0), x.argmin(1)), x
    )


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
def test_random_bits(algorithm):
    state = np.array([123456789, 2**32 - 5, 2**32 - 2, 2**32 - 1], "u4")
    requests = [((), "u4"), ((3, 4, 5), "u4"), ((3, 7, 5), "u1"), ((3, 3), "u8")]
    assert_function_matches_xla(lambda state: [lax.rng_bit_generator(state, *r, algorithm) for r in requests], state)


def test_loops_and_branches():
    def program(x, n):
        def step(carry, row):
            branches = [lambda: carry["sum"] + row, lambda: row * 2, lambda: carry["sum"] - 1]
            total = lax.switch(carry["count"], branches)
            return {"sum": total, "count": carry["count"] + 1}, lax.cond(row[0] > 0, jnp.abs, jnp.negative, total)

        return lax.scan(step, {"sum": x[0], "count": n}, x)

    assert_function_matches_xla(program, whole(np.random.default_rng(0), 5, 3), np.array(-1, "i4"))
