import gc
import tracemalloc

import numpy as np
import pytest

import dotfuse
from dotfuse import compiler
from dotfuse.runtime import caches
from dotfuse.runtime.caches import Cache, array_holdings

MIB = 1 << 20


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(caches, "MOST_BYTES", 4 * MIB)


@pytest.fixture
def plans(monkeypatch):
    made, plan_program = [], compiler.plan_program
    monkeypatch.setattr(compiler, "plan_program", lambda *given: made.append(None) or plan_program(*given))
    return made


def keep(cache, key, *arrays):
    cache.add(key, arrays, array_holdings(arrays))


def block(mebibytes=1):
    return np.empty(mebibytes * MIB, np.uint8)


def bytes_kept_by(work):
    gc.collect()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_caches_share_one_budget_and_keep_their_newest():
    evicted = []
    first, second = Cache(100, lambda key, _: evicted.append(key)), Cache(100)
    for key in range(20):
        keep(first, key, block())
    for key in range(20):
        keep(second, key, block())
    assert list(first) == [19] and sorted(evicted) == list(range(19))
    assert 19 in second and 18 in second and len(second) <= 5


def test_shared_memory_counts_once():
    cache, shared = Cache(100), block(2)
    for key in range(20):
        keep(cache, key, shared[key:])
    keep(cache, "last", block(8))
    assert len(cache) == 21


def test_the_number_of_entries_is_bounded_too():
    cache = Cache(3)
    for key in [0, 1, 2, 0, 3]:
        cache.add(key, "value")
    assert set(cache) == {0, 2, 3}


@pytest.mark.parametrize("pure", [False, True])
def test_arrays_that_a_numpy_function_builds_are_let_go(pure):
    def windowed(x):
        return x * np.hanning(len(x)) + np.arange(len(x))

    def work():
        for length in range(50_000, 50_050):
            np.testing.assert_allclose(fast(np.ones(length)), windowed(np.ones(length)))

    fast = dotfuse.jit(windowed, pure=pure)
    fast(np.ones(49_999))
    assert bytes_kept_by(work) < 10 * MIB


def test_arrays_that_a_jax_function_builds_are_let_go():
    pytest.importorskip("jax")
    import dotfuse.jax

    def work():
        for length in range(100_000, 100_040):
            np.testing.assert_allclose(fast(np.ones(length, "f4")), np.hanning(length), atol=1e-6)

    fast = dotfuse.jax.jit(lambda x: x * np.hanning(len(x)).astype("f4"))
    fast(np.ones(99_999, "f4"))
    assert bytes_kept_by(work) < 10 * MIB


@pytest.mark.parametrize("front_end", ["primitive", "numpy", "jax"])
def test_weights_larger_than_the_budget_do_not_thrash(plans, front_end):
    rng = np.random.default_rng(0)
    weights = [rng.integers(-2, 3, (512, 512)).astype("f4") for _ in range(12)]
    if front_end == "jax":
        jnp = pytest.importorskip("jax.numpy")
        from dotfuse.jax import jit

        held, names = list(map(jnp.asarray, weights)), range(len(weights))
        layer = jit(lambda x, number: x @ held[number], static_argnums=1)
    else:
        names = list(map(dotfuse.constant, weights))
        layer = dotfuse.matmul if front_end == "primitive" else dotfuse.jit(lambda x, w: x @ w, strict=True)

    def run_model():
        plans.clear()
        for rows in (16, 24):
            for name, weight in zip(names, weights, strict=True):
                x = np.ones((rows, 512), "f4")
                np.testing.assert_array_equal(layer(x, name), x @ weight)
        return len(plans)

    assert [run_model() for _ in range(4)][-2:] == [0, 0]
