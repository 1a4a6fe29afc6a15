import numpy as np
import pytest

import dotfuse
from dotfuse.program.steps import leaves
from dotfuse.targets.host import available_targets


def softmax(x, shift=lambda x: x.max(1, keepdims=True), total=lambda e: e.sum(1, keepdims=True)):
    powers = np.exp(x - shift(x))
    return powers / total(powers)


def divides_each_element(function, x, **options):
    text = dotfuse.jit(function, **options).compile(x).hlo()
    return any("divide(" in line and f"[{x.shape[0]},{x.shape[1]}]" in line for line in text.splitlines())


def test_a_softmax_multiplies_and_keeps_its_special_rows():
    x = np.random.default_rng(0).standard_normal((6, 41), np.float32) * 30
    x[0, 3], x[1, 4], x[2], x[3, 1:], x[4] = np.nan, np.inf, -np.inf, -np.inf, 3e38
    assert not divides_each_element(softmax, x)
    with np.errstate(all="ignore"):
        shifted = (x - x.max(1, keepdims=True)).astype("f8")
        np.testing.assert_allclose(dotfuse.jit(softmax)(x), softmax(shifted), rtol=4e-7, atol=1e-44)
    assert dotfuse.jit(softmax)(x)[3, 0] == 1
    assert divides_each_element(softmax, x, allow_excess_precision=False)


@pytest.mark.parametrize("shift", [lambda x: x.max(0), lambda x: x.max(1), lambda x: x.max(1, initial=0)[:, None]])
def test_a_sum_that_may_be_tiny_is_still_divided_by(shift):
    x = np.full((12, 12), -95, np.float32)
    x[0] = 0
    assert divides_each_element(lambda x: softmax(x, shift), x)
    with np.errstate(all="ignore"):
        expected = softmax(x, shift)
    np.testing.assert_allclose(dotfuse.jit(lambda x: softmax(x, shift))(x), expected, rtol=1e-3, atol=1e-40)


@pytest.mark.parametrize("target", [target.name for target in available_targets()])
@pytest.mark.parametrize(("dtype", "lowest"), [("f4", -120), ("f8", -800)])
def test_powers_below_a_maximum_equal_any_others(target, dtype, lowest, monkeypatch):
    monkeypatch.setenv("DOTFUSE_MAX_ISA", target)
    x = np.linspace(lowest, 0, 40_000, dtype=dtype).reshape(1, 2, -1)
    x[0, :, 0], x[0, :, 1], x[0, :, 2] = 0, -np.inf, -1e30
    shifted = dotfuse.jit(lambda x: np.exp(x - x.max(-1, keepdims=True))).compile(x)
    launches = leaves(shifted.compiled.routine.program.steps)
    assert any(term.detail == (("up_to_zero", True),) for launch in launches for term in launch.spec.body.terms)
    np.testing.assert_array_equal(shifted(x), dotfuse.jit(np.exp)(x))
