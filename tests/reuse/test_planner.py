"""Front ends that trace at plain sizes share plans too."""

import gc

import jax.numpy as jnp
import numpy as np
import pytest
from kernel_samples import assert_close
from varying_graphs import VaryingGraph

import dotfuse
import dotfuse.jax
from dotfuse import compiler
from dotfuse.frontends.numpy.rent import TRACED_FIRST, Rent
from dotfuse.ir.interpreter import evaluate
from dotfuse.plan import weights as weights_module
from dotfuse.primitives.calls import clear_caches
from dotfuse.program.options import Options
from dotfuse.reuse.planner import PLAIN_PLANS, Planner
from dotfuse.reuse.templates import Match

SIZES = [(5, 9), (12, 20), (7, 33), (2, 2), (3, 64), (40, 17), (16, 16), (130, 5), (9, 200)]
WEIGHT = np.random.default_rng(0).normal(size=(24, 24)).astype("f4") / 5


@pytest.fixture
def plans(monkeypatch):
    """An entry for each program that is planned."""
    made, plan = [], compiler.plan_program
    monkeypatch.setattr(compiler, "plan_program", lambda *given: made.append(None) or plan(*given))
    return made


def layer(x, xp=np):
    hidden = xp.tanh(x.reshape(-1, 24) @ WEIGHT).reshape(x.shape)
    scores = xp.exp(hidden @ x.transpose(0, 2, 1) / 9) * xp.tri(x.shape[1], dtype="f4")
    mixed = scores / scores.sum(-1, keepdims=True) @ x
    return xp.concatenate([mixed, x[:, :1]], 1).mean(1) + xp.arange(x.shape[0], dtype="f4")[:, None]


FUNCTIONS = {
    "numpy": (lambda: dotfuse.jit(layer, strict=True), layer),
    "jax": (lambda: dotfuse.jax.jit(lambda x: layer(x, jnp)), layer),
    "matmul": (lambda: lambda x: dotfuse.matmul(x, -x, transpose_b=True), lambda x: x @ -x.transpose(0, 2, 1)),
    "add": (lambda: lambda x: dotfuse.add(x[:, ::-1], x[0]), lambda x: x[:, ::-1] + x[0]),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_third_size_is_the_last_to_be_planned(name, plans):
    clear_caches()
    function, reference = FUNCTIONS[name][0](), FUNCTIONS[name][1]
    for shape in SIZES:
        x = np.random.default_rng(shape).normal(size=(*shape, 24)).astype("f4")
        np.testing.assert_allclose(function(x), reference(x.astype("f8")), rtol=1e-4, atol=1e-4)
    assert len(plans) == PLAIN_PLANS + 1


def test_sizes_that_are_used_a_lot_get_a_plan_of_their_own(plans, monkeypatch):
    monkeypatch.setattr(Match, "calls_to_repay", lambda *_: 3)
    function = dotfuse.jit(lambda x: x - x.mean())
    for size in (10, 20, 30, *[40] * 3):
        np.testing.assert_allclose(function(np.arange(size, dtype=float)), np.arange(size) - (size - 1) / 2)
    assert len(plans) == 3
    assert function(np.ones(40)).tolist() == function(np.ones(40)).tolist() == [0] * 40
    assert len(plans) == 4 and len(function._dispatcher) == 3


def test_a_report_is_of_the_sizes_that_it_was_asked_for():
    function = dotfuse.jit(lambda x: x + 1)
    for size in (10, 20, 30, 41):
        function(np.ones(size))
    executable = function.compile(np.ones(41))
    assert "f64[41]" in executable.explain() and executable(np.ones(41)).tolist() == [2] * 41


@pytest.mark.parametrize("seed", range(500, 530))
def test_guessed_formulas_never_give_wrong_values(seed):
    """The first sizes suggest false laws, which the later ones break."""
    program, planner = VaryingGraph(seed), Planner()
    for numbers in [
        (4, 8, 5),
        (5, 10, 6),
        (6, 12, 7),
        (7, 14, 8),
        (7, 9, 8),
        (3, 3, 3),
        (9, 2, 17),
        (1, 5, 4),
        (8, 6, 2),
    ]:
        graph, strides = program.at(numbers)
        arrays = program.arrays_for(graph)
        routine = planner.compile(graph, Options(specialise=False, argument_strides=strides)).routine
        assert_close(routine.call(*arrays), evaluate(graph, arrays))


def test_small_calls_at_ever_new_sizes_are_not_traced_until_they_recur(monkeypatch, caplog):
    monkeypatch.setattr(Rent, "bought", lambda rent, _: vars(rent).update(traces=rent.traces + 1, price=1.0))
    monkeypatch.setattr(Rent, "paid", lambda *_: 0.4)
    function = dotfuse.jit(lambda x: x + 1)
    for size in (*range(2, 40), 39, 39):
        assert function(np.ones(size)).tolist() == [2] * size
    assert function._memo.compiles == TRACED_FIRST and "ever new sizes" in caplog.text
    assert function(np.ones(39)).tolist() == [2] * 39 and function._memo.compiles == TRACED_FIRST + 1


def test_each_weight_has_a_template_that_goes_with_it(plans):
    weights = [dotfuse.constant(np.full((40, 48), number, "f4")) for number in range(20)]
    for rows in (3, 4, 5, 9, 70):
        for number in range(20):
            assert (dotfuse.matmul(np.ones((rows, 40), "f4"), weights[number]) == 40 * number).all()
    assert len(plans) == 20 * (PLAIN_PLANS + 1)
    before = len(packed := weights_module._panels)
    del weights
    gc.collect()
    assert len(packed) <= before - 20
