"""The functions that workloads use, as the users of each library would write them."""

from functools import partial
from types import SimpleNamespace

import numpy as np

EPSILON = 1e-5


def numpy_namespace(dtype: np.dtype) -> SimpleNamespace:
    def narrow_matmul(a, b):
        """NumPy widens a bf16 product, so a second one would otherwise get an f32 operand."""
        return a.astype(dtype, copy=False) @ b.astype(dtype, copy=False)

    def softmax(x):
        e = np.exp(x - np.max(x, axis=-1, keepdims=True))
        return e / np.sum(e, axis=-1, keepdims=True)

    def layer_norm(x):
        centred = x - np.mean(x, axis=-1, keepdims=True)
        return centred / np.sqrt(np.mean(centred * centred, axis=-1, keepdims=True) + EPSILON)

    mm = {"bfloat16": narrow_matmul, "int8": partial(np.matmul, dtype=np.int32)}.get(dtype.name, np.matmul)
    return SimpleNamespace(
        mm=mm,
        tanh=np.tanh,
        sum=np.sum,
        max=np.max,
        maximum=np.maximum,
        softmax=softmax,
        layer_norm=layer_norm,
        relu=lambda x: np.maximum(x, 0),
        silu=lambda x: x / (1 + np.exp(-x)),
        gelu=lambda x: 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))),
        attention=lambda q, k, v: mm(softmax(mm(q, np.swapaxes(k, -1, -2)) * q.shape[-1] ** -0.5), v),
    )


def jax_namespace(dtype: np.dtype) -> SimpleNamespace:
    import jax
    import jax.numpy as jnp

    return SimpleNamespace(
        mm=partial(jnp.matmul, preferred_element_type=jnp.int32 if dtype == np.int8 else None),
        tanh=jnp.tanh,
        sum=jnp.sum,
        max=jnp.max,
        maximum=jnp.maximum,
        softmax=jax.nn.softmax,
        layer_norm=partial(jax.nn.standardize, epsilon=EPSILON),
        relu=jax.nn.relu,
        silu=jax.nn.silu,
        gelu=jax.nn.gelu,
        attention=lambda q, k, v: jax.nn.softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v,
    )


def torch_namespace(dtype: np.dtype) -> SimpleNamespace:
    import torch
    from torch.nn import functional

    return SimpleNamespace(
        mm=torch._int_mm if dtype == np.int8 else torch.matmul,
        tanh=torch.tanh,
        sum=torch.sum,
        max=torch.amax,
        maximum=torch.maximum,
        softmax=lambda x: torch.softmax(x, -1),
        layer_norm=lambda x: functional.layer_norm(x, x.shape[-1:], eps=EPSILON),
        relu=functional.relu,
        silu=functional.silu,
        gelu=lambda x: functional.gelu(x, approximate="tanh"),
        attention=functional.scaled_dot_product_attention,
    )
