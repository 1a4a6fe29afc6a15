"""Memory that has two names, and operands that NumPy does not hand over."""

import ctypes
import types
import weakref

import numpy as np
import pytest
from numpy_checks import assert_same, check, lazily
from scipy.linalg.blas import dscal

from dotfuse import jit

X = np.arange(1.0, 7.0)
ALIASES = {
    "global": "a",
    "view": "view[::-1]",
    "attribute": "box.a",
    "helper": "get()",
    "module": "module.a",
    "reflection": "globals()['a']",
    "weak reference": "weak()",
    "base": "empty.base",
    "buffer": "np.frombuffer(buffer)",
    "long list": "many[-1]",
}


@pytest.mark.parametrize("size", [6, 40_000])
@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_an_argument_with_another_name(alias, size):
    def run(wrap):
        buffer = bytearray(np.arange(float(size)).tobytes())
        a, module = np.frombuffer(buffer), types.ModuleType("settings")
        module.a = a
        scope = {"a": a, "view": a[::-1], "box": types.SimpleNamespace(a=a), "module": module, "many": [0] * 9999 + [a]}
        scope |= {"np": np, "weak": weakref.ref(a), "empty": a[:0], "buffer": buffer}
        body = f"x += 1\n seen = {alias}.sum()\n y = x * 2\n {alias}[1] = -5\n return seen, y, x * 2"
        exec(f"def get(): return a\ndef f(x):\n {body}", scope)
        function = wrap(scope["f"])
        return function(a), function(a), a

    assert_same([run(jit), run(lazily)], [run(lambda f: f)] * 2)


def test_a_dict_with_two_names_stays_one_dict():
    def run(wrap):
        state, twice = {"w": X.copy()}, {"w": X.copy()}

        def step(given, x):
            given["w"] = given["w"] + x
            return state["w"] * x

        def pair(a, b):
            a["w"] = a["w"] * 2
            return b["w"] + 1

        step, pair = wrap(step), wrap(pair)
        return [(step(state, X), pair(twice, twice), pair({"w": X}, {"w": X})) for _ in range(2)], state, twice

    assert_same([run(jit), run(lazily)], [run(lambda f: f)] * 2)


def test_writes_to_an_argument_with_one_name_stay_in_one_program(compiles):
    settings = {"rate": 0.5, "other": np.ones(6)}

    def step(x):
        x *= settings["rate"]
        x += settings["other"]

    jit(step)(x := X.copy())
    assert_same(x, X * 0.5 + 1)
    assert len(compiles) == 1


@pytest.mark.parametrize(
    "write",
    [
        "np.add(part, 1, part)",
        "negate(part, part)",
        "np.negative(*[part, part])",
        "part.clip(5, 6, part)",
        "np.dot(np.eye(1), np.full(1, 7.0), part)",
        "dscal(3.0, part)",
        "dscal(a=3.0, x=part)",
        "ctypes.memset(address, 0, 8)",
    ],
)
def test_one_element_of_a_large_captured_array_is_written(write):
    def run(wrap):
        w = np.ones(40_000)
        scope = {"np": np, "negate": np.negative, "dscal": dscal, "ctypes": ctypes, "w": w, "part": w[1:2]}
        scope["address"] = w[1:].ctypes.data
        exec(f"def f(x):\n first = x * w\n {write}\n return first, x * w", scope)
        return wrap(scope["f"])(np.ones(40_000))

    assert_same([run(jit), run(lazily)], [run(lambda f: f)] * 2)


@pytest.mark.parametrize("make", [lambda x: x * 2, lambda x: x.T + 1, lambda x: np.ones((2, 3))])
def test_returned_views_of_one_temporary_share_memory(make):
    def views(x):
        t = make(x)
        return t[1:], t.T, t, t[::-1, 0], t[0, 0]

    def run(function):
        results = function(X.reshape(2, 3))
        results[0][...] += 100
        return results

    jitted = jit(views)
    assert_same([run(jitted) for _ in range(3)], [run(views)] * 3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (np.float32(x), np.float32(x.sum()), np.int64(x * 1.5), np.bool_(x - 1), np.complex64(x[0])),
        lambda x: (np.float32([x[0], 2]), np.float32(2) * x, np.float32(x).dtype.type is np.float32),
        lambda x: (np.float32(x if x.ndim else -x), np.exp(x.ndim and [x[0]]), np.float32([v * 2 for v in x])),
        lambda x: (np.exp([x[0], 1.0]), np.add((x, x), 1), np.maximum([x, -x], [[2], [-2]], dtype=np.float32)),
        lambda x: (np.maximum.reduce([x, 7 - x]), np.logical_and.reduce([x > 1, x < 4]), np.add.outer([x[0]], x)),
        lambda x: (np.dot([x[0], x[1]], [1, 2]), np.cumsum([x[0], x[1]]), np.clip([x, -x], -2, 2), np.diag([x[0], 1])),
        lambda x: (np.linalg.norm([x[0], x[1]]), isinstance(x[0], np.float64), x.astype(np.float32)),
    ],
)
def test_scalar_types_and_lists_take_traced_values(function, traces):
    check(function, X)
    assert len(traces) == 2  # one of them is the lazy call


def test_a_converted_number_stays_a_run_time_value(traces):
    function = jit(lambda x, rate: x * np.float32(rate))
    for rate in (0.1, 0.2, 0.3):
        assert_same(function(X, rate), X * np.float32(rate))
    assert len(traces) == 1


def test_one_dict_passed_twice_after_two_dicts():
    @jit
    def shift(a, b):
        a["w"] = a["w"] + 1
        return b["w"] * 2

    same = {"w": X}
    assert_same([shift({"w": X}, {"w": X}), shift(same, same)], [X * 2, X * 2 + 2])
