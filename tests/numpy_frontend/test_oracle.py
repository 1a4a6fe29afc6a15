"""The function library against NumPy. `python -m numpy_oracle` makes far more calls."""

import inspect
import random
from collections import Counter

import numpy as np
import pytest
import scipy.special
from numpy_checks import check, lazily
from numpy_oracle.calls import Call
from numpy_oracle.generate import generate
from numpy_oracle.replay import replay

import dotfuse

ARRAYS = {
    "v": np.array([3.0, -1, 2, 0.5]),
    "x": np.arange(6.0).reshape(2, 3) - 2,
    "t": np.arange(24.0).reshape(2, 3, 4),
    "n": np.array([1, np.nan, 3, 1, -np.inf, 0]),
    "z": np.array([complex(1, np.nan), 2, complex(np.nan, 0), 1 + 2j, 1 + 1j]),
    "u": np.array([0, 3, 250], "u1"),
    "k": np.array([10, 10, 1]),
    "i": np.array([0, 2, 2]),
}


def _function(expression):
    return eval(f"lambda {', '.join(ARRAYS)}: ({expression})", {"np": np, "special": scipy.special})


def test_a_sample_of_generated_calls():
    outcomes = list(map(replay, random.Random(0).sample(list(generate(0, 4)), 600)))
    assert [fault for _, fault in outcomes if fault] == []
    assert Counter(verdict for verdict, _ in outcomes)["compiled"] > 150


@pytest.mark.parametrize(
    "expression",
    [
        "np.isclose(u, 255, atol=10), np.isclose(v, 3, atol=[0, 5, 0, 0])",
        "np.interp(v, [0, 1], [-np.inf, 0]), np.interp(n, [-1, 2, 4], [np.inf, np.inf, 1], 7)",
        "np.c_[t, t], np.c_[v, v], np.c_[x, x[:, 0]], np.c_[v[0], 1]",
        "np.r_[t, t], np.r_[u, 1, (2, 3)], np.r_[v[0], 0:3]",
        "np.quantile(n[2:], 0), np.quantile(-n[2:], [0.5, 2 / 3]), np.nanquantile(n, 1)",
        "np.sign(z * 0 + np.array([np.inf, complex(3, -np.inf), 0, complex(np.inf, np.inf), 1j]))",
        "np.sort(z), np.argsort(z), np.lexsort([z])",
        "np.atleast_1d(v) is v, np.squeeze(x) is x",
        "np.size(x, 0), np.argmin(v[0], keepdims=True)",
        "np.add.at(u, i, 200), np.subtract.at(v, i, k), np.maximum.at(k, i, 5)",
        "np.hypot.reduce(x[:1]), np.bincount(u > 1, minlength=2)",
        "np.fft.irfftn(v.astype('f2')).dtype",
        "special.logsumexp(x, 1), special.logsumexp(n[2:]), special.softmax(t, (0, 2)), special.log_softmax(x, -1)",
    ],
)
def test_forms_that_are_compiled(expression):
    check(_function(expression), *ARRAYS.values())


@pytest.mark.parametrize(
    "expression",
    [
        "np.multiply.at(k, [0], 1.5), np.maximum.at(u, i, np.int64(300))",
        "np.bincount(k, minlength=3)",
        "np.allclose(v, v), np.array_equal(v, x)",
        "np.mean(k, dtype='u1'), np.nanmean(k, dtype=int, out=np.zeros(()))",
        "np.sum(v, dtype=int, out=np.zeros((), 'f4'))",
        "np.interp(v, v, v), np.interp(n, [1], [2])",
        "np.linspace(v, 5, 1, retstep=True)[0], np.inner(u[:0], [])",
        "np.put(v, i, []), np.dot(v, v, np.zeros(()))",
        "special.logsumexp(v.astype('f4'), b=2), special.logsumexp(n, b=0), special.logsumexp(v[0], keepdims=True)",
        "np.concatenate((u, 1), None), np.divmod(k[0], 2, out=...), np.linalg.multi_dot([v, v], out=np.zeros(()))",
        "np.searchsorted(np.sort(z), z)",
    ],
)
def test_forms_that_are_left_to_numpy(expression):
    check(_function(expression), *ARRAYS.values(), strict=False)


@pytest.mark.parametrize(
    "expression",
    [
        *("np.exp(v, where=v)", "np.exp(v, order='x')", "np.sum(x, [0])", "np.sum(x, keepdims=None)", "x.argmax(True)"),
        *("np.sort(v, order='f')", "np.sort(v, kind='x')", "x.sort(None)", "np.partition(v, True)", "x.fill(x)"),
        *("np.asarray(v, device='gpu')", "np.cumulative_sum(x)", "np.diag_indices_from(x)", "np.lexsort([v, k])"),
        *("np.linalg.outer(x, x)", "np.linalg.cross(v[:2], v[:2])", "np.select([v], [v])", "np.clip(v, 0, 1, min=0)"),
        *("np.std(v, ddof=1, correction=1)", "np.putmask(u, u, [-1])", "u.__setitem__(slice(None), [1, 2, -1])"),
        *("np.digitize(v, v)", "np.compress(x > 0, x)", "np.isposinf(z)", "np.resize(v, -1)", "np.tile(v, 2.0)"),
        *("np.concatenate([v], out=v, dtype=float)", "np.stack([v], None)", "np.meshgrid(v, indexing='x')"),
        *("np.gradient(v > 0)", "v.__setitem__(0, 1j)", "v.__setitem__(..., [[1]])", "np.add.at(v, i, x[:1])"),
        *("np.pad(v[:0], 1, 'mean')", "i.choose(v, v, v[:3])", "k.__setitem__(0, n[1])"),
        *("np.unravel_index(i, (3,), 'K')", "np.pad(v, 1, 'edge', constant_values=1)", "np.bincount(v, minlength=9)"),
    ],
)
def test_what_numpy_refuses_is_refused(expression):
    function = _function(expression)
    with pytest.raises((TypeError, ValueError, OverflowError, AttributeError)) as expected:
        function(*(x.copy() for x in ARRAYS.values()))
    for way in (dotfuse.jit, lazily):
        with pytest.raises(expected.type):
            way(function)(*(x.copy() for x in ARRAYS.values()))


@pytest.mark.parametrize(
    "call",
    [
        Call.of("numpy.copyto", (ARRAYS["u"], 3, "no"), {}),
        Call.of("numpy.concatenate", ((ARRAYS["u"], -1), None), {}),
        Call.of("numpy.add.at", (ARRAYS["u"], ARRAYS["i"], 300), {}),
        Call.of("numpy.einsum", ("...i,...i", ARRAYS["i"], ARRAYS["i"]), {"optimize": "greedy"}),
        Call.of("numpy.fft.hfft", (np.ones(2),), {"out": np.zeros(2)}),
    ],
    ids=lambda call: call.name,
)
def test_forms_that_differ_between_versions_of_numpy(call):
    assert replay(call)[1] is None


def test_descending():
    function = _function(
        "[(np.sort(a, descending=True), a.argsort(0, stable=True, descending=True)) for a in (n, z, u, x, k > 1)], "
        "np.partition(v, 1, descending=True)[1], v.argpartition(0, descending=True)[0], n.sort(descending=True)"
    )
    if "descending" in inspect.signature(np.sort).parameters:
        check(function, *ARRAYS.values())
    else:
        with pytest.raises(TypeError, match="descending"):
            dotfuse.jit(function)(*ARRAYS.values())
