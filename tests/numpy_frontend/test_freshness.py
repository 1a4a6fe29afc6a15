"""A jitted function gives what the plain one would, whatever has changed since the last call."""

import dataclasses
import functools
import gc
import math
import sys
import threading
import tracemalloc
import types
import weakref

import numpy as np
import pytest
from numpy_checks import assert_same, check, lazily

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
    "method": (
        "class C:\n def g(s, x): return x\nc = C()\ndef f(x): return c.g(x) + 1",
        "C.g = lambda s, x, g=C.g: 2 * g(s, x)",
    ),
    "shadowed method": (
        "class C:\n def g(s, x): return x\nc = C()\ndef f(x): return c.g(x) + 1",
        "c.g = lambda x, g=c.g: 2 * g(x)",
    ),
    "class": ("class A: k = 1\nclass B: k = 2\nc = A()\ndef f(x): return x * c.k", "c.__class__, A, B = B, B, A"),
    "slot": ("class C: __slots__ = 'k'\nc = C()\nc.k = 1\ndef f(x): return x * c.k", "c.k += 1"),
    "missing attribute": (
        "class C: pass\nc = C()\ndef f(x): return x * getattr(c, 'k', 0)",
        "c.k = getattr(c, 'k', 0) + 1",
    ),
    "class method": (
        "class C:\n g = classmethod(lambda c: 1)\ndef f(x): return x * C.g()",
        "C.g = classmethod(lambda c, k=C.g(): k + 1)",
    ),
    "super": (
        "class A:\n def g(s): return 1\nclass B(A):\n def g(s): return super().g()\nb = B()\nf = lambda x: x * b.g()",
        "A.g = lambda s, k=b.g(): k + 1",
    ),
    "new object": (
        "class C:\n k = 1\n def __init__(s, x): s.x = x\n def __neg__(s): return s.x * s.k\nf = lambda x: -C(x)",
        "C.k += 1",
    ),
    "order of a dict": ("d = {1: 0, 2: 0}\ndef f(x): return x * next(iter(d))", "k = next(iter(d)); d[k] = d.pop(k)"),
    "set": ("s = set()\ndef f(x): return x * len(s)", "s.add(len(s))"),
    "shape": (
        "w = np.arange(6.0).reshape(1, 6)\ndef f(x): return x * len(w) + w.sum(0)[0]",
        "w.resize(w.shape[::-1], refcheck=False)",
    ),
    "test of an array": ("w = np.zeros(1)\ndef f(x): return x + 1 if w else x - 1", "w[0] = 1 - w[0]"),
    "formatted array": ("w = np.ones(1)\ndef f(x): return x * len(f'{[w]}')", "w *= 10"),
    "array in a list": ("ws = [np.ones(3)]\ndef f(x): return x * np.stack(ws)[0] + sum(ws) + max(ws[0])", "ws[0] += 1"),
    "array's method": ("w = np.ones(3)\ntotal = w.sum\ndef f(x): return x * total()", "w += 1"),
    "post-op": (
        "import dotfuse\nw = np.ones(3)\np = [dotfuse.post.add(w)]\ndef f(x): return dotfuse.add(x, x, post_ops=p)",
        "w += 1",
    ),
    "key function": ("k = 1\ndef f(x): return x * sorted([1, 2], key=lambda v: v * k)[0]", "k = -k"),
    "sort's key": ("k = 1\ndef f(x):\n s = [1, 2]\n s.sort(key=lambda v: v * k)\n return x * s[0]", "k = -k"),
    "plain zeros": ("make = np.zeros\ndef f(x):\n z = make(3)\n z[0] = x.sum()\n z[1:] = x[1:]\n return z + x", ""),
}


@pytest.mark.parametrize("wrap", [jit, lazily])
@pytest.mark.parametrize("name", PROGRAMS)
def test_never_stale(name, wrap):
    source, change = PROGRAMS[name]
    scopes = [{"np": np, "constant": dotfuse.constant, "jit": inner} for inner in (lambda f: f, jit)]
    for scope in scopes:
        exec(f"from collections import *\nfrom functools import *\nfrom types import ModuleType\n{source}", scope)
    plain, jitted = scopes[0]["f"], wrap(scopes[1]["f"])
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
    model, forward = Model(), lazily(Model.forward.__wrapped__)
    for step in range(1, 30):
        model.w *= 1.5
        assert forward(model, X) == pytest.approx(3 * 1.5**step / step)
        assert type(model.last) is np.ndarray
    assert len(compiles) == 3  # up to the write to a real array, up to the store, and the rest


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


@pytest.mark.parametrize("wrap", [jit, lazily])
def test_a_captured_array_is_not_copied(wrap):
    w = np.ones(1 << 20)
    function = wrap(lambda x: x @ w)
    function(w)
    tracemalloc.start()
    try:
        assert function(w) == len(w)
        assert tracemalloc.get_traced_memory()[1] < w.nbytes / 8
    finally:
        tracemalloc.stop()


def test_an_object_that_is_only_read_is_traced_once(traces):
    class Dense:
        def __init__(self):
            self.w, self.settings = np.eye(3), {"scale": 2}

        def __call__(self, x):
            return x @ self.w * self.scale

        scale = property(lambda self: self.settings["scale"])

    class Net:
        def __init__(self):
            self.layers = [Dense(), Dense()]

        @jit
        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
            return x

    net = Net()
    for factor in (4, 8, 16):
        assert_same(net.forward(X), X * factor)
        net.layers[0].w *= 2
    assert len(traces) == 1
    gone = weakref.ref(net.layers[0].w)
    del net
    traces.clear()
    gc.collect()
    assert gone() is None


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
