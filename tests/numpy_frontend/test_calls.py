"""Arguments, results, errors and the rest of the interface."""

import copy
import gc
import math
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cloudpickle
import numpy as np
import pytest
import scipy.linalg
from numpy_checks import assert_same, check

import dotfuse
from dotfuse import errors, jit
from dotfuse.frontends.numpy import jit as jit_module

X = np.arange(6.0).reshape(2, 3)


class Layer(NamedTuple):
    w: np.ndarray
    b: float


@jit
def double(x):
    """Twice x."""
    return x * 2


def test_trees_and_keywords(traces):
    def function(x, layers, *, options):
        for layer in layers:
            x = x @ layer.w + layer.b
        return {"y": x * options["scale"], "rest": [None, "text", Layer(x.T, 3)]}

    jitted = jit(function)
    for scale in (1.0, 2.0, 3.0):
        arguments = X, [Layer(X.T * scale, scale), Layer(X, 2.0)]
        assert_same(jitted(*arguments, options={"scale": scale}), function(*arguments, options={"scale": scale}))
    assert len(traces) == 1


def test_static_arguments(compiles):
    function = jit(
        lambda x, shape, how="sum": getattr(x.reshape(shape), how)(0), static_argnums=1, static_argnames="how"
    )
    assert_same([function(X, (3, 2)), function(X, shape=(3, 2), how="max")], [np.array([6.0, 9]), np.array([4.0, 5])])
    assert function(X, [6]) == 15 and len(compiles) == 3
    with pytest.raises(errors.ArgumentError, match="'axis'"):
        jit(lambda x: x, static_argnames="axis")


@pytest.mark.parametrize(
    ("function", "limit"),
    [
        (lambda x, s: x * s, 1),
        (lambda x, s: x * (1 - s) + 2 / (s + 1), 1),
        (lambda x, s: np.where(x > s, s, np.clip(x, -s, s)) + np.full(3, s), 1),
        (lambda x, s, w=X: x * s + w, 1),
        (lambda x, s: x * s if s > 0.5 else x, 4),
        (lambda x, s: x * math.sqrt(s), 2),
        (lambda x, s: x * np.array([s, 1, -s]) + np.linspace(0, s, 3), 2),
    ],
)
def test_many_floats_compile_once(function, limit, compiles):
    jitted = jit(function)
    for s in np.linspace(0.01, 0.99, 200).tolist():
        np.testing.assert_allclose(jitted(X, s), function(X, s), 1e-14)
    assert len(compiles) <= limit


def test_numbers_are_pinned_where_python_needs_them():
    def function(x, n, axis, p, flag):
        for _ in range(n):
            x = x + n
        return (
            (x.sum(axis) ** p)[: n + 1],
            np.zeros((n, 2)),
            n / 2,
            isinstance(p, float),
            x.T[n] if flag is True else None,
        )

    jitted = jit(function)
    for arguments in [(1, 0, 2.0, True), (2, 0, 2.0, True), (2, 1, 0.5, False), (np.int64(1), 1, 3, True)] * 2:
        assert_same(jitted(X, *arguments), function(X, *arguments))


def test_python_integers_keep_their_range():
    x, add, less = np.arange(3, dtype="u1"), jit(lambda x, n: x + n), jit(lambda x, n: x < n)
    assert_same(
        [add(x, 255), less(x, 1), less(x, 300), less(x, -1), less(x, 2**70)], [x + 255, x < 1, x < 9, x < 0, x < 9]
    )
    for n in (256, -1):
        with pytest.raises(OverflowError) as caught:
            add(x, n)
        assert isinstance(caught.value, dotfuse.DotfuseError)
    divide = jit(lambda x, s: x * (1 / s))
    divide(X, 2.0)
    with pytest.raises(ZeroDivisionError):
        divide(X, 0.0)


def test_a_repeated_call_runs_no_python():
    function, frames = jit(lambda a, b, s: np.tanh(a @ b) * s), []
    function(X, X.T, 1.0)
    arguments = X + 1, X.T, 2.0
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    assert not frames


def test_results_follow_the_inputs_memory_order():
    result = jit(lambda a, b: np.exp(a) * b + 1)(np.asfortranarray(X), np.asfortranarray(X))
    assert result.flags.f_contiguous and not result.flags.c_contiguous


def test_a_returned_view_of_an_argument_is_a_view():
    function, x = jit(lambda x: (x, x.T[1:, 0])), np.arange(24.0).reshape(4, 6)[::-2, ::2]
    for _ in range(2):
        same, view = function(x)
        assert same is x and view.__array_interface__ == x.T[1:, 0].__array_interface__


def test_misaligned_and_byte_swapped_arguments():
    function = jit(lambda x: x.__iadd__(1).sum())
    for x in (np.zeros(25, "u1")[1:].view("f8"), np.zeros(3, ">f8")):
        assert [function(x), function(x), x.tolist()] == [3, 6, [2, 2, 2]]


def test_constants():
    source = X.copy()
    w = dotfuse.constant(source)
    source[:] = 0
    assert w.array.ctypes.data % 64 == 0 and dotfuse.constant(w) is w
    assert_same(
        [w + 1, X @ w.T, np.sum(w), np.stack([w, w]), w[1] * 1], [X + 1, X @ X.T, X.sum(), np.stack([X, X]), X[1]]
    )
    assert_same(np.array(pickle.loads(pickle.dumps(w))), X)
    for write in (lambda: w.__iadd__(1), lambda: w.__setitem__(0, 1), lambda: w.array.setflags(write=True)):
        with pytest.raises(ValueError):
            write()
    function = jit(lambda x, w, i: (x @ w.T, w[i]))
    for values in (X, X + 1):
        assert_same(function(X, dotfuse.constant(values), np.array([1])), (X @ values.T, values[[1]]))


def test_a_constant_argument_is_built_in(compiles):
    function, w = jit(lambda x, w: x @ w), dotfuse.constant(X.T)
    function(X, w), function(X, w)
    ((graph, _),) = compiles
    assert graph.outputs[0].operands[1].attrs["value"] is w.array


def test_quantised_weights_and_primitives():
    x = np.random.default_rng(0).normal(size=(64, 64)).astype("f4")
    q = dotfuse.quantize(x, "int8")
    assert_same(jit(lambda x: x @ q)(x), x @ q.dequantize(), floor=64)
    function = jit(lambda x: dotfuse.add(dotfuse.matmul(x, x, transpose_b=True), x) * 2)
    assert_same(function(x), (x @ x.T + x) * 2, floor=64)


def test_compile():
    def function(x, w):
        x += 1
        return np.maximum(x @ w, 0)

    x = X.copy()
    executable = jit(function).compile(x, X.T)
    assert_same(x, X)
    assert "contraction" in [kernel.kind for kernel in executable.kernels] and "dot(" in executable.hlo()
    assert_same([executable(x, X.T), x], [function(X.copy(), X.T), X + 1])
    assert_same(cloudpickle.loads(cloudpickle.dumps(executable))(X.copy(), X.T), function(X.copy(), X.T))
    with pytest.raises(errors.ShapeError, match=r"f64\[1,3\].*f64\[2,3\]"):
        executable(x[:1], X.T)


def test_methods_compile():
    class Scaler:
        factor = np.array(2.0)

        @jit
        def apply(self, x):
            return x * self.factor

    scaler = Scaler()
    executable = scaler.apply.compile(X)
    scaler.factor = np.array(3.0)
    assert_same(executable(X), X * 3)


def test_pickling():
    @jit
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert double.__doc__ == "Twice x."
    for function in (
        pickle.loads(pickle.dumps(power)),
        cloudpickle.loads(cloudpickle.dumps(power)),
        copy.deepcopy(power),
    ):
        assert_same(function(X, 3), X**3)
    assert_same(cloudpickle.loads(cloudpickle.dumps(double))(X), X * 2)


@pytest.mark.parametrize("captured", [1.0, np.ones(1)])
def test_threads_make_the_first_call_together(captured):
    function = jit(lambda a: a @ np.ones((64, 64)) * captured)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: function(np.full((64, 64), float(i))), range(32)))
    assert all((result == 64 * i).all() for i, result in enumerate(results))


def test_caches_are_bounded_and_hold_no_arguments(monkeypatch):
    monkeypatch.setattr(jit_module, "MAX_SIGNATURES", 4)
    function = jit(lambda x: x + 1)
    for size in range(1, 8):
        x = np.ones(size)
        function(x)
    gone = [weakref.ref(x), weakref.ref(function)]
    assert len(function._signatures) == 4
    del x
    assert gone[0]() is None
    del function
    gc.collect()
    assert gone[1]() is None


def test_a_long_program_does_not_recurse():
    def function(x):
        for _ in range(1500):
            x = x[1:]
        return x + 1

    check(function, np.arange(1510.0))


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: x @ x, ValueError, r"f64\[2,3\] by f64\[2,3\].*Swapping"),
        (lambda x: x + x.T, ValueError, r"f64\[2,3\] and f64\[3,2\]"),
        (lambda x: x & x.astype("i4"), TypeError, r"f64\[2,3\] and s32\[2,3\]"),
        (lambda x: x.astype("i4").__iadd__(x), TypeError, "cannot cast float64 to int32"),
        (lambda x: x.sum(2), np.exceptions.AxisError, "axis 2"),
        (lambda x: x.reshape(4, -1), ValueError, r"reshape f64\[2,3\]"),
        (lambda x: np.concatenate([x, x.T]), ValueError, r"f64\[2,3\] and f64\[3,2\]"),
        (lambda x: np.einsum("ij,jk", x, x), ValueError, "'j' differ"),
        (lambda x: x[2], IndexError, "index 2"),
        (lambda x: x[[0, 2]], IndexError, "out of range"),
        (lambda x: x[x.astype(int)], IndexError, "out of range for axis 0"),
        (lambda x: x.astype(int) ** (1 - x.astype(int)), ValueError, "negative integer powers"),
        (lambda x: np.linalg.inv(x[:, :2] * 0), np.linalg.LinAlgError, "Singular"),
    ],
)
@pytest.mark.parametrize("strict", [False, True])
def test_errors_name_the_cause_and_the_line(function, kind, words, strict):
    with pytest.raises(kind, match=f"(?s){words}") as caught:
        jit(function, strict=strict)(X)
    assert isinstance(caught.value, dotfuse.DotfuseError)
    assert caught.value.source[:2] == (__file__, function.__code__.co_firstlineno)


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, TypeError, "cannot branch on pred.*np.where"),
        (lambda x: math.exp(x[0, 0]), TypeError, "Python float.*np.exp"),
        (lambda x: x[: x.argmax()], TypeError, "size or a position"),
        (lambda x: x[x > 0], TypeError, "depends on values.*np.where"),
        (lambda x: np.nonzero(x), TypeError, "depends on values"),
        (lambda x: np.histogram(x), NotImplementedError, "numpy.histogram"),
        (lambda x: scipy.linalg.expm(x[:, :2]), NotImplementedError, "scipy.linalg.expm"),
        (lambda x: x.tobytes(), NotImplementedError, "tobytes"),
        (lambda x: x.astype(object), NotImplementedError, "astype"),
    ],
)
def test_strict_refuses_what_is_otherwise_left_to_numpy(function, kind, words):
    check(function, X, strict=False)
    with pytest.raises(kind, match=f"(?s){words}") as caught:
        jit(function, strict=True)(X)
    assert caught.value.source[:2] == (__file__, function.__code__.co_firstlineno)


def test_a_bad_index_leaves_the_arguments_alone():
    function, x = jit(lambda x, i: x.__setitem__(i, 7)), np.zeros(3)
    function(x, np.array([0, -1]))
    with pytest.raises(errors.OutOfRangeError):
        function(x, np.array([1, -4]))
    assert x.tolist() == [7, 0, 7]


def test_a_pure_function_keeps_real_arrays():
    kept = []
    jit(lambda x: kept.append(x + 1), pure=True)(X)
    assert_same(kept, [X + 1])


@pytest.mark.parametrize("argument", [np.array(["a"], object), np.ma.masked_less(X, 2), np.ones(3, ">f8")])
def test_arguments_that_only_numpy_can_take(argument):
    result = double(argument)
    assert type(result) is type(argument) and result.tolist() == (argument * 2).tolist()
    with pytest.raises(errors.UnsupportedError):
        jit(lambda x: x * 2, strict=True)(argument)
