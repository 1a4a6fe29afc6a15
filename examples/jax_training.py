"""Train a small classifier in JAX. The only change from a plain JAX program is the decorator on `step`."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

import dotfuse.jax

SIZES = (32, 128, 4)


def loss(parameters, x, labels):
    *hidden, (w, b) = parameters
    for weights, bias in hidden:
        x = jax.nn.relu(x @ weights + bias)
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(x @ w + b), labels[:, None], axis=1))


@partial(dotfuse.jax.jit, donate_argnums=0)
def step(parameters, x, labels, rate):
    value, gradients = jax.value_and_grad(loss)(parameters, x, labels)
    return jax.tree.map(lambda p, g: p - rate * g, parameters, gradients), value


def train(steps=200, batch=64):
    rng = np.random.default_rng(0)
    parameters = [(rng.normal(0, m**-0.5, (m, n)), np.zeros(n)) for m, n in pairwise(SIZES)]
    centres = rng.normal(size=(SIZES[-1], SIZES[0]))
    losses = []
    for _ in range(steps):
        labels = rng.integers(SIZES[-1], size=batch)
        parameters, value = step(parameters, rng.normal(centres[labels], 2), labels, 0.05)
        losses.append(float(value))
    return losses


if __name__ == "__main__":
    history = train()
    print(f"the loss fell from {history[0]:.3f} to {history[-1]:.3f}")
