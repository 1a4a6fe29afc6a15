"""A turn of a loop does no work that grows with an array of which it touches one slice."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import dotfuse.jax
from dotfuse.program.steps import Branch, Loop, leaves

TURNS = 5


def work_in_loops(steps):
    loops = (step for step in steps if isinstance(step, Loop))
    branches = (branch for step in steps if isinstance(step, Branch) for branch in step.branches)
    own = sum(leaf.info.bytes + leaf.info.flops for leaf in leaves(list(loops)))
    return own + sum(map(work_in_loops, branches))


def check(function, make_arguments, tolerance=1e-5):
    work = []
    for rows in (1000, 4000):
        arguments = make_arguments(rows)
        executable = dotfuse.jax.jit(function).compile(*arguments)
        work.append(work_in_loops(executable.compiled.routine.program.steps))
    for found, expected in zip(
        *map(jax.tree.leaves, (executable(*arguments), jax.jit(function)(*arguments))), strict=True
    ):
        np.testing.assert_allclose(*(np.asarray(x, "c16") for x in (found, expected)), rtol=tolerance, atol=tolerance)
    assert 0 < work[0] == work[1], executable.explain()


def tables(dtype=jnp.float32, count=3):
    def make(rows):
        return [jnp.asarray(np.random.default_rng(seed).integers(-3, 4, (rows, 4)), dtype) for seed in range(count)]

    return make


# Each gives a row of `x`, or of something as large. `v` is a row that changes.
READS = [
    lambda x, i, v: x[i],
    lambda x, i, v: x[i - 1],
    lambda x, i, v: x[2],
    lambda x, i, v: x[2, ::-1],
    lambda x, i, v: x[::-1][i],
    lambda x, i, v: x.T[:, i],
    lambda x, i, v: lax.dynamic_slice(x.reshape(-1), [4 * i], [4]),
    lambda x, i, v: lax.dynamic_slice(x, [i, 0], [3, 4]).sum(0),
    lambda x, i, v: x[jnp.stack([i, i + 7])].max(0),
    lambda x, i, v: (x * v)[i],
    lambda x, i, v: (y := jnp.abs(x + v[0]))[i] - y[i + 1],
    lambda x, i, v: (y := jnp.abs(x * 2 + v)[1:])[0] - y[5],
    lambda x, i, v: jnp.broadcast_to(v + 1, x.shape)[i],
    lambda x, i, v: jnp.full(x.shape, v[1] * 2)[i],
    lambda x, i, v: jnp.ones_like(x)[i],
    lambda x, i, v: (jnp.arange(x.size).reshape(x.shape) % 3).astype(x.dtype)[i],
    lambda x, i, v: lax.cond(i > 1, lambda: x[i], lambda: v),
]

WRITES = [
    lambda x, i, v: x.at[i].set(v),
    lambda x, i, v: x.at[i + 1].add(v),
    lambda x, i, v: x.at[3].set(v),
    lambda x, i, v: x.at[2].set(x[2] + v),
    lambda x, i, v: x.at[i, 1].multiply(v[0]),
    lambda x, i, v: x.at[jnp.stack([i, i + 3])].set(v),
    lambda x, i, v: x.at[i].set(x[i + 1]).at[i + 1].set(x[i]),
    lambda x, i, v: lax.dynamic_update_slice(x, v[None], [i, 0]),
    lambda x, i, v: lax.dynamic_update_slice(x.reshape(-1), v, [i]).reshape(x.shape),
    lambda x, i, v: lax.cond(i % 2 == 0, lambda x: x.at[i].set(v), lambda x: x, x),
    lambda x, i, v: lax.switch(i % 3, [lambda: x.at[i].add(v), lambda: x, lambda: x.at[0].set(x[i])]),
    lambda x, i, v: jnp.where(i > 1, x.at[i].set(v), x),
    lambda x, i, v: jnp.where(i > 1, x, lax.dynamic_update_slice(x, v[None], [i, 0])),
    lambda x, i, v: lax.fori_loop(0, 2, lambda j, x: x.at[i + j].add(v), x),
    lambda x, i, v: x + jnp.zeros_like(x).at[i].add(v),
]


def random_loop(seed):
    rng = np.random.default_rng(seed)
    # The seeds take turns, so that every read and write is met.
    reads = [READS[number % len(READS)] for number in (seed, *rng.integers(99, size=2))]
    writes = [WRITES[number % len(WRITES)] for number in (seed, *rng.integers(99, size=2))]
    sources, targets, late = rng.integers(3, size=3), rng.integers(2, size=3), rng.random(3) < 0.5

    def function(x, y, fixed):
        def turn(i, carry):
            *arrays, v = carry
            for read, write, source, target, is_late in zip(reads, writes, sources, targets, late, strict=True):
                row = read([*arrays, fixed][source], i, v)
                arrays[target] = write(arrays[target], i, v if is_late else row)
                v = jnp.clip(v + row, -2, 2)
            return *arrays, v

        return lax.fori_loop(1, TURNS, turn, (x, y, fixed[0]))

    return function


@pytest.mark.parametrize("seed", range(36))
def test_random_bodies(seed):
    check(random_loop(seed), tables(jnp.int32 if seed % 2 else jnp.float32), tolerance=0)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.complex64])
@pytest.mark.parametrize("write", [0, 1, 4, 7, 9, 11])
def test_types_that_are_computed_as_others(write, dtype):
    def function(x):
        return lax.fori_loop(1, TURNS, lambda i, x: WRITES[write](x, i, x[i - 1] + 1), x)

    check(function, tables(dtype, 1), tolerance=0)


def test_the_gradient_of_a_sum_over_a_scans_outputs():
    def loss(a, xs):
        return lax.scan(lambda c, x: (a * c + x, c * c), jnp.zeros(4), xs)[1].sum()

    check(jax.grad(loss), lambda rows: (0.5, *tables(count=1)(rows)), tolerance=1e-3)


@pytest.mark.parametrize("read", [0, 2, 6, 7, 8])
def test_the_gradient_of_reads_in_a_loop(read):
    def loss(x):
        return lax.fori_loop(1, TURNS, lambda i, v: jnp.sin(v) + READS[read](x, i, v) * x[i + 2], x[0]).sum()

    check(jax.grad(loss), tables(count=1))


def test_the_gradient_of_a_recurrence():
    def loss(x):
        return lax.fori_loop(1, TURNS, lambda i, x: x.at[i].set(jnp.sin(x[i - 1])), x).sum()

    check(jax.grad(loss), tables(count=1))
