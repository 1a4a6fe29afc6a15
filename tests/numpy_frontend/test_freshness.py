"""A jitted function gives what the plain one would, whatever has changed since the last call."""

import dataclasses
import functools
import math
import sys
import threading
import types

import numpy as np
import pytest
from numpy_checks import assert_same, check

import dotfuse
from dotfuse import jit

X = np.arange(3.0)
# Each defines `f`, and something that `change` alters between calls.
PROGRAMS = {
    "global": ("k = 2\ndef f(x): return x * k", "k += 1"),
    "zero's sign": ("k = 0.0\ndef f(x): return 1 / ((x + 1) * k)", "k = -k"),
    "closure": ("def make(k): return lambda x: x * k\nf = make(2)", "f.__closure__[0].cell_contents += 1"),
    "array": ("w = np.ones(3)\ndef f(x): return x * w", "w += 1"),
    "read-only view": ("w = np.ones(3)\nv = np.broadcast_to(w, 3)\ndef f(x): return x * v", "w += 1"),
    "array in a tuple": ("t = (1, np.ones(3))\ndef f(x): return x * t[1]", "t[1][:] += 1"),
    "constant": ("w = constant(np.ones(3))\ndef f(x): return x @ w", "w = constant(w + 1)"),
    "dict": ("d = {'k': 1}\ndef f(x): return x * d['k']", "d['k'] += 1"),
    "list": ("ws = [1]\ndef f(x): return sum(x * w for w in ws)", "ws.append(2)"),
    "attribute": ("class C: k = 1\nc = C()\ndef f(x): return x * c.k", "C.k += 1"),
    "module": ("m = ModuleType('m')\nm.k = 1\ndef f(x): return x * m.k", "m.k += 1"),
    "module by alias": ("m = ModuleType('m')\nm.k = 1\ndef f(x):\n n = m\n return x * n.k", "m.k += 1"),
    "helper": ("def g(x): return x\ndef f(x): return g(x) + 1", "g = lambda x, g=g: g(x) * 2"),
    "helper's global": ("k = 1\ndef g(x): return [x * k for _ in 'a'][0]\ndef f(x): return g(x)", "k += 1"),
    "helper's attribute": ("def g(): pass\ng.k = 1\ndef f(x): return x * g.k", "g.k += 1"),
    "jitted helper": ("k = 1\ng = jit(lambda x: x * k)\ndef f(x): return g(x) + 1", "k += 1"),
    "code": ("def f(x): return x + 1", "f.__code__ = (lambda x: x * 5).__code__"),
    "default": ("def f(x, k=1): return x * k", "f.__defaults__ = (f.__defaults__[0] + 1,)"),
    "mutable default": ("def f(x, seen=[]):\n seen.append(0)\n return x * len(seen)", ""),
    "keyword default": ("def f(x, *, k=1): return x * k", "f.__kwdefaults__['k'] += 1"),
    "partial": ("f = partial(lambda x, w: x * w, w=np.ones(3))", "f.keywords['w'] += 1"),
    "shadowed builtin": ("def f(x): return abs(x - 1)", "abs = lambda x: x"),
    "counter": ("n = 0\ndef f(x):\n global n\n n += 1\n return x * n", ""),
    "generator": ("g = iter(range(99))\ndef f(x): return x * next(g)", ""),
    "random": ("r = np.random.default_rng(0)\ndef f(x): return x + r.normal(size=3) * r.random()", ""),
    "shuffle": ("r = np.random.default_rng(0)\ndef f(x):\n i = np.arange(3)\n r.shuffle(i)\n return x[i]", ""),
    "record's property": (
        "k = 1\nclass P(namedtuple('P', 'a')):\n b = property(lambda self: k)\np = P(1)\ndef f(x): return x * p.b",
        "k += 1",
    ),
    "state": ("h = np.zeros(3)\ndef f(x):\n global h\n h = h * 0.5 + x\n return h + 1", "assert type(h) is np.ndarray"),
    "written": ("w = np.ones(3)\ndef f(x):\n y = x * w\n w[:2] = y[1:]\n return y + w * 2", ""),
    "updated": ("w = np.ones(3)\ndef f(x):\n global w\n y = x * w\n w -= y / 4\n return y + w.sum()", ""),
    "table": ("t = np.arange(9.0)\ndef f(x): return t[(x * 2).astype(int)] + x", "t *= 2"),
    "imported names": (
        "from numpy import *\nk = 1\ndef g(x): return array([x, x * k])\ndef f(x): return asarray(g(x)) + zeros(3)",
        "k += 1",
    ),
    "plain zeros": ("make = np.zeros\ndef f(x):\n z = make(3)\n z[0] = x.sum()\n z[1:] = x[1:]\n return z + x", ""),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_never_stale(name):
    source, change = PROGRAMS[name]
    scopes = [{"np": np, "constant": dotfuse.constant, "jit": wrap} for wrap in (lambda f: f, jit)]
    for scope in scopes:
        exec(f"from collections import *\nfrom functools import *\nfrom types import ModuleType\n{source}", scope)
    plain, jitted = scopes[0]["f"], jit(scopes[1]["f"])
    for _ in range(6):
        for _ in range(2):
            with np.errstate(divide="ignore"):
                assert_same(jitted(X), plain(X))
        for scope in scopes:
            exec(change, scope)


SCALE = 2.0


def _gelu(x, *, cubic=0.044715):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / np.pi) * (x + cubic * x**3)))


def test_a_function_that_reads_only_what_cannot_change_is_traced_once(traces):
    w, inner = dotfuse.constant(np.eye(3)), jit(_gelu)

    def layer(x):
        out = np.zeros((2, len(x)), np.float64)
        for row in range(2):
            out[row] = functools.reduce(lambda a, _: inner(a @ w.T), range(2), x) * SCALE
        return np.linalg.norm(out, axis=0)

    jitted = jit(layer)
    results = [jitted(X) for _ in range(3)]
    assert len(traces) == 1
    assert_same(results, [layer(X)] * 3)


def test_closures_from_one_factory_are_distinct():
    assert [jit(lambda x, k=k: x * k)(X)[1] for k in (2, 3)] == [2, 3]


class Model:
    def __init__(self):
        self.w, self.steps = np.eye(3), 0

    @jit
    def forward(self, x):
        self.steps += 1
        self.last = self.padded(x @ self.w) * (1 / self.steps)
        return self.last.sum()

    def padded(self, x):
        out = np.zeros(4)
        out[1:] = x
        return out


def test_retracing_reuses_compiled_code(compiles):
    model = Model()
    for step in range(1, 30):
        model.w *= 1.5
        assert model.forward(X) == pytest.approx(3 * 1.5**step / step)
        assert type(model.last) is np.ndarray
    assert len(compiles) == 2  # the second makes the changing number an input


def test_pure_skips_tracing(traces):
    state = {"k": 2}
    function = jit(lambda x: x * state["k"], pure=True)
    function(X)
    state["k"] = 3
    assert function(X)[1] == 2 and len(traces) == 1


def _halve(array):
    array *= 0.5


@pytest.mark.parametrize("size", [3, 40_000])
@pytest.mark.parametrize("change", [_halve, lambda w: w.fill(3), lambda w: np.negative(w, out=w)])
def test_an_array_is_read_as_it_was_at_each_use(size, change):
    def run(wrap):
        w = np.ones(size)

        def function(x):
            first = x * w
            change(w)
            second = x * w
            change(w)
            return first, second

        return wrap(function)(np.arange(float(size)))

    hook = sys.gettrace()
    assert_same(run(jit), run(lambda f: f))
    assert sys.gettrace() is hook


def test_a_large_array_is_not_copied_when_nothing_can_write_to_it(monkeypatch):
    from dotfuse.frontends.numpy.segments import Memo

    w, seen, compile_ = np.ones(40_000), [], Memo.compile
    monkeypatch.setattr(Memo, "compile", lambda self, *parts: seen.extend(parts[1]) or compile_(self, *parts))
    assert jit(lambda x: x @ w)(np.ones(40_000)) == 40_000
    assert any(array is w for array in seen) == (sys.gettrace() is None)


def test_changes_to_lists_and_dicts_reach_the_caller():
    def step(parameters, log):
        parameters["w"] = parameters["w"] * 2
        parameters["b"] += 1
        log.append(parameters["w"].sum())
        return parameters

    check(step, {"w": X, "b": X + 1, "rate": 0.5}, [])
    parameters = {"w": X, "b": X + 1}
    assert jit(step)(parameters, []) is parameters


def test_objects_in_and_out():
    @dataclasses.dataclass
    class Pair:
        a: object
        b: object

    function, pair = jit(lambda x, p: Pair(x * p.a, [x + p.b])), Pair(2, np.ones(3))
    for pair.a in (2, 3):
        result = function(X, pair)
        assert_same([result.a, result.b], [X * pair.a, [X + 1]])


def test_numpy_is_unchanged_for_other_threads_and_after_the_trace():
    seen, zeros = [], np.zeros

    def function(x):
        thread = threading.Thread(target=lambda: seen.extend([np.zeros is zeros, type(np.zeros(2))]))
        thread.start()
        thread.join()
        seen.append(np.zeros(2))
        return x + 1

    jit(function)(X)
    assert seen[:2] == [True, np.ndarray] and type(seen[2]) is np.ndarray
    assert np.zeros is zeros and type(np) is types.ModuleType


def test_an_array_kept_in_a_cache_stays_usable():
    table = functools.cache(lambda n: np.arange(n) * 2.0)
    function = jit(lambda x: x + table(3))
    assert_same([function(X), function(X), table(3) + 1], [3 * X, 3 * X, 2 * X + 1])
