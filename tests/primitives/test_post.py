import pickle

import numpy as np
import pytest
from primitive_samples import assert_close, assert_same, bf16, sample, wide
from scipy import special

import dotfuse
from dotfuse import post

X = np.concatenate([np.linspace(-6, 6, 49), [-100, 100, -1e-3, 1e-3, np.nan]]).astype(np.float32)
Y = np.roll(X, 7) * (np.arange(X.size) % 3)
CASES = {
    "abs": (post.abs(), abs),
    "clip": (post.clip(-1, 2.5), lambda x: np.clip(x, -1, 2.5)),
    "elu": (post.elu(0.5), lambda x: np.where(x > 0, x, 0.5 * np.expm1(x))),
    "exp": (post.exp(), lambda x: np.exp(x).astype(np.float32)),
    "gelu_erf": (post.gelu_erf(), lambda x: x * special.ndtr(x)),
    "gelu_tanh": (post.gelu_tanh(), lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))),
    "hardsigmoid": (post.hardsigmoid(), lambda x: np.clip(x + 3, 0, 6) / 6),
    "hardswish": (post.hardswish(), lambda x: x * np.clip(x + 3, 0, 6) / 6),
    "leaky_relu": (post.relu(0.1), lambda x: np.where(x > 0, x, x / 10)),
    "linear": (post.linear(2, -1), lambda x: 2 * x - 1),
    "log": (post.log(), np.log),
    "logistic": (post.logistic(), special.expit),
    "log_sigmoid": (post.soft_relu(-1), special.log_expit),
    "mish": (post.mish(), lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    "pow": (post.pow(0.5, 3), lambda x: x**3 / 2),
    "relu": (post.relu(), lambda x: np.maximum(x, 0)),
    "round": (post.round(), np.rint),
    "sqrt": (post.sqrt(), np.sqrt),
    "square": (post.square(), np.square),
    "swish": (post.swish(), lambda x: x * special.expit(x)),
    "tanh": (post.tanh(), np.tanh),
    "prelu": (post.prelu(Y), lambda x: np.where(x > 0, x, x * Y)),
    "select": (post.select((Y > 0) * 1e-60, 7), lambda x: np.where(Y > 0, x, 7)),
    "subtract": (post.subtract(Y), lambda x: x - Y),
    "less_equal": (post.less_equal(Y), lambda x: x <= Y),
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind(name):
    post_op, formula = CASES[name]
    with np.errstate(all="ignore"):
        assert_close(dotfuse.multiply(X, 1, post_ops=[post_op]), wide(formula(wide(X))), 2e-6)


def test_a_long_chain_runs_in_order():
    x, row, column = sample((5, 18)), sample((18,), "float16"), sample((5, 1), "int8")
    expected = wide(x) * 2
    for _ in range(10):
        expected = np.maximum(np.tanh(expected + row), column / 256) / 2
    chain = [post.add(row), post.tanh(), post.maximum(column / 256), post.divide(2)] * 10
    assert_close(dotfuse.add(x, x, post_ops=chain), expected)


def test_nothing_narrows_between_steps():
    got = dotfuse.add(np.array([256], bf16), 1, post_ops=[post.subtract(256)])
    assert_same(got, np.array([1], bf16))
    assert_same(dotfuse.add(np.int8([100, -100]), np.int8([100, 1]), post_ops=[post.abs()]), np.int8([127, 99]))
    assert_same(dotfuse.add(np.int32([2**30 + 1]), 2, post_ops=[post.relu()]), np.int32([2**30 + 3]))


def test_accumulate_reads_the_old_value_wherever_it_stands():
    a, b, out = sample((9, 300)), sample((300, 21)), sample((9, 21))
    expected = np.maximum(wide(a) @ wide(b) + out, 0) + 0.5 * (wide(out) - 3)
    dotfuse.matmul(a, b, out=out, post_ops=[post.accumulate(), post.relu(), post.accumulate(0.5, 3)])
    assert_close(out, expected, 1e-4)
    out = np.uint8([255, 1])
    assert dotfuse.add(np.uint8([9, 9]), 0, out=out, post_ops=[post.accumulate(dtype="s8")]).tolist() == [8, 10]


def test_bad_post_ops():
    for post_ops, message in [
        ([post.relu], "Call each one"),
        (X, "list of post-ops"),
        ([post.accumulate()], "no `out`"),
        ([post.relu(), post.add(np.ones((2, X.size)))], r"post-op 1.*\(2, 54\).*\(54,\)"),
        ([post.add(None)], "None"),
        ([post.add(1j)], "complex"),
    ]:
        with pytest.raises(dotfuse.DotfuseError, match=message):
            dotfuse.add(X, X, post_ops=post_ops)
    with pytest.raises(dotfuse.DotfuseError, match="alpha <= beta"):
        post.clip(2, 1)


def test_every_post_op_pickles_by_its_name():
    for name, function in vars(post).items():
        if getattr(function, "__module__", None) == post.__name__:
            assert pickle.loads(pickle.dumps(function)) is function, name
