import numpy as np
import pytest
from pass_checks import check, graph_of, ops_in, whole_numbers

from dotfuse.arrays.elementwise import apply
from dotfuse.ir import build, ops
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.types import BF16, F16, F32, F64, S8, S32, ArrayType
from dotfuse.passes.pipeline import optimise
from dotfuse.passes.rewrite import all_nodes

SPECIAL = np.array([0, -0.0, 1, -2.5, 4, np.inf, -np.inf, np.nan, 1e-40], F32)
MATRIX = {"contracting": ((1,), (0,))}


def numbers(*shape, dtype=F32):
    return whole_numbers(np.random.default_rng(shape), shape, dtype)


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: x * 1 / 1 - 0 + -0.0, []),
        (lambda x: x + 0, ["broadcast", "add"]),
        (lambda x: x * 0, ["broadcast", "multiply"]),
        (lambda x: x - x, ["subtract"]),
        (lambda x: x / 4, ["broadcast", "multiply"]),
        (lambda x: x / 3, ["broadcast", "divide"]),
        (lambda x: apply("maximum", apply("negate", -x), -np.inf), []),
        (lambda x: apply("power", x, 3), ["multiply", "multiply"]),
        (lambda x: apply("power", x, -1), ["broadcast", "divide"]),
        (lambda x: apply("power", x, 0.5), ["broadcast", "compare", "broadcast", "sqrt", "abs", "select"]),
        (lambda x: abs(x) * abs(x), ["abs", "multiply"]),
        (lambda x: x * (build.full_like(x, 2) + 3), ["broadcast", "multiply"]),
    ],
)
def test_identities_keep_special_values(function, left):
    assert ops_in(check(function, SPECIAL)[0]) == left


def test_constants_merge_by_bits_or_by_identity():
    big = numbers(300)
    values = np.array(0.0), np.array(0.0), np.array(-0.0), big, big, big.copy()
    optimised, _ = check(lambda: [ops.constant(value=value) for value in values])
    assert [optimised.outputs.index(output) for output in optimised.outputs] == [0, 0, 2, 3, 3, 5]


def test_weights_stay_as_they_are_stored():
    weights = ops.constant(value=numbers(30, 20, dtype=S8))
    optimised, _ = check(lambda: build.cast(build.transpose(weights, (1, 0)), F32) * 3)
    assert ops_in(optimised) == ["transpose", "convert", "broadcast", "multiply"]


@pytest.mark.parametrize(("scale", "last_op"), [(0.5, "slice"), (np.inf, "dot")])
def test_a_product_takes_the_padding_of_finite_quantised_weights(scale, last_op):
    scales = ops.broadcast(ops.constant(value=np.array([1, scale], F32)), shape=(2, 16, 12), dims=[0])
    unpacked = ops.elementwise("multiply", build.cast(ops.constant(value=numbers(2, 16, 12, dtype=S8)), F32), scales)
    weights = ops.slice_(build.reshape(unpacked, (32, 12)), starts=(0, 0), limits=(20, 11), strides=(1, 1))
    _, legal = check(lambda x: ops.dot(x, weights, dtype=F32, **MATRIX), numbers(3, 20))
    assert legal.outputs[0].op == last_op


def test_work_moves_before_a_broadcast():
    optimised, _ = check(lambda x: abs(build.broadcast_to(x, (3, 4, 5))) + 2, numbers(4, 1))
    assert [node.shape for node in optimised.nodes if node.op in ("abs", "add")] == [(4,), (4,)]


def test_dots_take_operands_as_stored():
    def product(x, w):
        w = build.broadcast_to(build.transpose(build.cast(w, F32), (1, 0)), (2, 4, 5))
        return ops.dot(x, w, contracting=((2,), (1,)), batch=((0,), (0,)), dtype=F32)

    arrays = numbers(2, 3, 4), numbers(5, 4, dtype=BF16)
    assert ops_in(check(product, *arrays, excess=True)[0]) == ["dot"]
    assert ops_in(check(product, *arrays, excess=False)[0]) == ["convert", "dot"]


def test_a_dot_that_is_only_read_transposed_swaps_its_operands():
    def gradient(g, x):
        return build.transpose(ops.dot(g, x, contracting=((0,), (0,)), dtype=F32), (1, 0))

    def both_ways(g, x):
        return [turned := gradient(g, x), turned.operands[0]]

    def attend(v, p):
        return build.transpose(ops.dot(v, p, contracting=((1,), (3,)), batch=((0, 2), (0, 1)), dtype=F32), (0, 3, 1, 2))

    assert ops_in(check(gradient, numbers(4, 2), numbers(4, 3))[0]) == ["dot"]
    assert ops_in(check(both_ways, numbers(4, 2), numbers(4, 3))[0]) == ["dot", "transpose"]
    optimised, _ = check(attend, numbers(2, 6, 3, 4), numbers(2, 3, 5, 6))
    assert optimised.outputs[0].attrs["permutation"] == (0, 2, 1, 3)


def test_empty_arrays_vanish():
    def sums(a, b):
        return [ops.dot(a, b, dtype=F32, **MATRIX), build.reduce_with("multiply", ops.elementwise("abs", a), [1])]

    assert ops_in(check(sums, numbers(2, 0), numbers(0, 3))[0]) == ["broadcast", "broadcast"]


def counted_loop(step, *arrays):
    examples = (np.int32(0), *arrays)
    condition = graph_of(lambda i, *_: i < 3, *examples)
    body = graph_of(lambda i, *rest: [i + 1, *step(*rest)], *examples)
    return lambda *nodes: ops.results(ops.while_loop(build.scalar(0, S32), *nodes, condition=condition, body=body))


def test_loops_lose_invariant_work_and_unused_carries():
    def step(x, w, unused):
        return [x + abs(w * 3), w, ops.elementwise("negate", unused)]

    arrays = numbers(4), numbers(4), numbers(5)
    optimised, _ = check(lambda *nodes: counted_loop(step, *arrays)(*nodes)[1:3], *arrays)
    loop = optimised.outputs[0].operands[0]
    assert (len(loop.operands), ops_in(loop.attrs["body"])) == (3, ["add", "add"])


def test_a_callback_in_a_loop_runs_on_every_turn():
    calls, x = [], numbers(4)

    def step(x, w, seen):
        types = [ArrayType(F32, (4,))]
        return [x, w, ops.callback(w, function=lambda w: calls.append(1) or [w], types=types, name="note")]

    graph = graph_of(lambda *nodes: counted_loop(step, x, x, x)(*nodes)[:1], x, x, x)
    evaluate(optimise(graph, allow_excess_precision=True), [x, x, x])
    assert len(calls) == 3


def test_long_programs_do_not_recurse():
    def chain(x):
        for _ in range(5000):
            x = ops.elementwise("abs", build.transpose(build.transpose(x, (1, 0)), (1, 0)))
        return x

    optimised = optimise(graph_of(chain, numbers(2, 3, dtype=BF16)), allow_excess_precision=True)
    assert len(all_nodes(optimised)) == 5003


def random_step(rng, x, earlier):
    dim = int(rng.integers(x.rank)) if x.rank else None
    other = next(node for node in earlier[:: rng.choice([1, -1])] if node.type == x.type)
    grown = [*x.shape, int(rng.integers(1, 4))]
    places = rng.permutation(x.rank + 1).tolist()
    steps = [
        lambda: ops.elementwise(rng.choice(["add", "subtract", "multiply", "maximum"]), x, other),
        lambda: ops.elementwise(rng.choice(["add", "multiply"]), x, build.full_like(x, rng.choice([0, 1, 3]))),
        lambda: ops.select(ops.compare(x, other, direction="LT"), x, ops.elementwise("negate", other)),
        lambda: ops.convert(x, dtype=[F32, BF16, F16, F64, S32][rng.integers(5)]),
        lambda: ops.broadcast(x, shape=[grown[places.index(d)] for d in range(x.rank + 1)], dims=places[:-1]),
        lambda: ops.reshape(x, shape=rng.permutation([*x.shape, 1])),
        lambda: ops.reshape(x, shape=[x.size]),
    ]
    along_a_dim = [
        lambda: ops.transpose(x, permutation=rng.permutation(x.rank).tolist()),
        lambda: build.slice_dim(x, dim, int(x.shape[dim] > 2), x.shape[dim], int(rng.integers(1, 3))),
        lambda: ops.reverse(x, dims=[dim]),
        lambda: ops.concatenate(x, other, dim=dim),
        lambda: build.reduce_with("maximum", x, [dim]),
    ]
    return rng.choice(steps + along_a_dim if x.rank else steps)()


@pytest.mark.parametrize("seed", range(300))
def test_random_programs_keep_every_bit(seed):
    rng = np.random.default_rng(seed)

    def program(*nodes):
        nodes = [*nodes, ops.constant(value=numbers(3, 1))]
        for _ in range(16):
            nodes.append(random_step(rng, rng.choice(nodes[-3:]), nodes))
        return nodes[-4:]

    check(program, SPECIAL.reshape(3, 3), rng.normal(size=(2, 1, 3)).astype(BF16))


@pytest.mark.parametrize("seed", range(100))
def test_random_dots_of_views(seed):
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abkmn", rng.integers(1, 4, 5).tolist(), strict=True))
    labels = ["".join(rng.permutation(list(each))) for each in ("abkm", "abkn")]
    kept = [rng.permutation([each for each in side if rng.random() < 0.8]) for side in labels]

    def product(*operands):
        views = [
            ops.broadcast(x, shape=[sizes[each] for each in side], dims=[side.index(each) for each in own])
            for x, side, own in zip(operands, labels, kept, strict=True)
        ]
        inner, batch = ([[side.index(each) for each in role] for side in labels] for role in ("k", "ab"))
        return ops.dot(*views, contracting=inner, batch=batch, dtype=S32)

    check(product, *(whole_numbers(rng, [sizes[each] for each in own], S32) for own in kept))
