"""Compile a dense layer, show what was fused, and time it beside NumPy."""

import timeit

import numpy as np

import dotfuse


def layer(x, w, b):
    h = x @ w + b
    return 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h * h * h)))


def microseconds(function, *arguments):
    return min(timeit.repeat(lambda: function(*arguments), number=20, repeat=10)) / 20 * 1e6


rng = np.random.default_rng(0)
x, w, b = (rng.standard_normal(shape, np.float32) / 8 for shape in [(512, 256), (256, 1024), (1024,)])
fused = dotfuse.jit(layer)
executable = fused.compile(x, w, b)
print(executable.explain())

np.testing.assert_allclose(fused(x, w, b), layer(*(array.astype(np.float64) for array in (x, w, b))), atol=1e-5)
ours, numpy = microseconds(fused, x, w, b), microseconds(layer, x, w, b)
print(f"\ndotfuse {ours:.0f} us, NumPy {numpy:.0f} us: {numpy / ours:.1f}x")
