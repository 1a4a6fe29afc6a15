"""Text as JAX lowers it and as XLA dumps it after optimising, with fusions, bitcasts and debug tables."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hlo_oracle import assert_function_matches_xla, assert_matches_xla, assert_same, lowered, run_on_xla

import dotfuse
from dotfuse.errors import DotfuseError
from dotfuse.hlo.parser import parse
from dotfuse.ir.interpreter import evaluate


def normal(*shape, dtype="f4"):
    parts = np.random.default_rng(len(shape)).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def attention(x):
    heads = x.reshape(6, 2, 4).transpose(1, 0, 2)
    return jnp.einsum("hqk,hkd->qhd", jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", heads, heads)), heads).T


def pooling_gradient(x):
    def loss(image):
        features = jax.lax.conv(image, image[:, :, :3, :3], (1, 1), "SAME")
        return jnp.tanh(
            jax.lax.reduce_window(features, -np.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        ).sum()

    return jax.grad(loss)(x.reshape(1, 1, 6, 8) / 4)


def indexing(x):
    values, places = jax.lax.top_k(x, 3)
    return values, jnp.zeros(8, x.dtype).at[places].add(values), x[:, places[0]], jnp.sort(x, 0), jnp.cumsum(x, 1)


def recurrence(x):
    noise = jax.random.normal(jax.random.key(x.argmax()), x.shape, x.dtype)
    return jax.lax.scan(lambda state, row: (jnp.tanh(state + row), state), x[0], x + noise)


@pytest.mark.parametrize("function", [attention, pooling_gradient, indexing, recurrence])
def test_optimised_dumps(function):
    x = normal(6, 8)
    compiled = lowered(function, x).compile()
    assert "fusion(" in compiled.as_text()
    expected = list(map(np.asarray, jax.tree.leaves(compiled(x))))
    for result in (dotfuse.interpret(compiled.as_text(), x), dotfuse.compile(compiled.as_text())(x)):
        assert_same(jax.tree.leaves(result), expected, 2e-5)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_lapack_calls(dtype):
    def factorise(a):
        hermitian = a @ a.conj().mT + jnp.eye(4)
        (values, vectors), (u, s, vt) = jnp.linalg.eigh(hermitian), jnp.linalg.svd(a[:, :3], full_matrices=False)
        return (
            (jnp.linalg.cholesky(hermitian), jnp.linalg.cholesky(-hermitian), jnp.linalg.solve(a, hermitian)),
            (jnp.linalg.qr(a[:, :, :3]), values, abs(vectors), u * s[:, None] @ vt, jnp.linalg.svdvals(a * np.nan)),
            (jnp.sort(abs(jnp.linalg.eig(a)[0])), jax.lax.linalg.triangular_solve(a, hermitian, transpose_a=True)),
        )

    assert_function_matches_xla(factorise, normal(2, 4, 4, dtype=dtype), tolerance=1e-10)


def test_fourier_transforms():
    def transforms(x):
        return jnp.fft.fft2(x), jnp.fft.ifft(x), jnp.fft.rfftn(x), jnp.fft.irfft(jnp.fft.rfft(x), 7)

    assert_function_matches_xla(transforms, normal(2, 3, 7), tolerance=1e-5)


def test_cholesky_and_triangular_solve_ops():
    text = """HloModule m ENTRY e {
      a = f64[2,3,3] parameter(0)
      square = f64[2,3,3] dot(a, a), lhs_batch_dims={0}, rhs_batch_dims={0},
          lhs_contracting_dims={2}, rhs_contracting_dims={2}
      factor = f64[2,3,3] cholesky(square), lower=true
      ROOT x = f64[2,3,3] triangular-solve(factor, a), lower=true, transpose_a=TRANSPOSE
    }"""
    assert_matches_xla(text, [normal(2, 3, 3, dtype="f8")], 1e-10)


def test_ops_that_jax_does_not_emit():
    text = """HloModule m
    scale { a = f32[] parameter(0)  b = f32[] parameter(1)  two = f32[] constant(2)
            twice = f32[] multiply(a, two)  ROOT r = f32[] subtract(twice, b) }
    ENTRY e {
      x = f32[2,3,5] parameter(0)
      v = f32[3] parameter(1)
      variance = f32[3] abs(v)
      low = f32[] constant(-0.5)
      high = f32[] constant(0.5)
      clamped = f32[2,3,5] clamp(low, x, high)
      mapped = f32[2,3,5] map(x, clamped), dimensions={0,1,2}, to_apply=scale
      flipped = f32[2,2,5] convolution(x, mapped), window={size=5 pad=2_2 rhs_reversal=1}, dim_labels=bf0_oi0->bf0
      inferred = f32[2,3,5] batch-norm-inference(x, v, v, v, variance), epsilon=0.01, feature_index=1
      trained = (f32[2,3,5], f32[3], f32[3]) batch-norm-training(x, v, v), epsilon=1e-3, feature_index=1
      back = (f32[2,3,5], f32[3], f32[3]) batch-norm-grad(x, v, v, variance, mapped), epsilon=0.01, feature_index=1
      y = f32[2,3,5] get-tuple-element(trained), index=0
      dx = f32[2,3,5] get-tuple-element(back), index=0
      dscale = f32[3] get-tuple-element(back), index=1
      ROOT all = (f32[2,2,5], f32[2,3,5], f32[2,3,5], f32[2,3,5], f32[3]) tuple(flipped, inferred, y, dx, dscale)
    }"""
    assert_matches_xla(text, [normal(2, 3, 5), normal(3)], 2e-5)


def test_a_hook_can_run_custom_calls_on_xla():
    def on_xla(call):
        assert call.target == "lapack_sgehrd_ffi"
        return lambda *arrays: run_on_xla(call.module, arrays)

    x = normal(4, 4)
    text = lowered(jax.lax.linalg.hessenberg, x).as_text(dialect="hlo")
    with pytest.raises(DotfuseError, match="the custom call lapack_sgehrd_ffi is not supported"):
        parse(text)
    assert_same(evaluate(parse(text, custom_call=on_xla), [x]), run_on_xla(text, [x]))
