import pickle
import runpy
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from processes import run_python

import dotfuse
from dotfuse.frontends.jax import notices
from dotfuse.jax import jit


def normal(*shape, dtype=np.float32):
    return jnp.asarray(np.random.default_rng(shape).normal(size=shape).astype(dtype))


def assert_matches(function, *args, tolerance=2e-5, **kwargs):
    found, expected = jit(function)(*args, **kwargs), jax.jit(function)(*args, **kwargs)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(ours, jax.Array) == isinstance(theirs, jax.Array)
        assert jax.typeof(ours) == jax.typeof(theirs)
        if jnp.issubdtype(ours.dtype, jax.dtypes.prng_key):
            ours, theirs = jax.random.key_data(ours), jax.random.key_data(theirs)
        if jnp.issubdtype(ours.dtype, jnp.inexact):
            np.testing.assert_allclose(*(np.asarray(x, complex) for x in (ours, theirs)), tolerance, tolerance)
        elif ours.dtype != jax.dtypes.float0:
            np.testing.assert_array_equal(ours, theirs)


def pooled_convolution(x):
    image, kernel = x.reshape(1, 6, 4, 2), x[:3].reshape(3, 2, 2, 2)
    y = lax.conv_general_dilated(image, kernel, (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return lax.reduce_window(y, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME").sum()


def recurrence(x, reverse=False):
    return lax.scan(lambda h, row: (jnp.tanh(h * x[0] + row), h.sum()), x[1], x, reverse=reverse)


PROGRAMS = {
    "dense": lambda x: jax.nn.gelu(x @ x.T + x[0, :6]),
    "softmax": lambda x: (jax.nn.log_softmax(x), jax.nn.standardize(x), x.argmax(1)),
    "powers": lambda x: (x**3, x**-2, x**0, abs(x) ** 0.5, 2**x, jnp.round(x), jnp.clip(x, -1, 1)),
    "movement": lambda x: (jnp.pad(x[::-2, 1:], 1), jnp.split(x, [3], 1), jnp.stack([x, -x]), jnp.tril(x), x[:0]),
    "indexing": lambda x: (x[jnp.array([4, -1, 0])], x.at[jnp.array([1, 1, 9])].add(2), x.at[2, 3].set(0)),
    "order": lambda x: (jnp.sort(x), jnp.argsort(x, 0), lax.top_k(x, 2), jnp.cumsum(x, 1), lax.cummax(x, 0, True)),
    "complex": lambda x: jnp.exp(x + 1j * x[::-1]) @ (x.T * 1j),
    "grad": jax.grad(lambda x: jax.checkpoint(lambda x: jax.nn.relu(x @ x.T))(x).sum()),
    "convolution": jax.value_and_grad(pooled_convolution),
    "integer gradient": lambda x: jax.grad(lambda x, i: x[i].sum(), (0, 1), allow_int=True)(x, 2),
    "scan": lambda x: (recurrence(x), recurrence(x, reverse=True), lax.scan(lambda c, r: (c, r), 0, x[:0])),
    "scan gradient": jax.grad(lambda x: recurrence(x)[1].sum()),
    "batched while": jax.vmap(lambda row: lax.while_loop(lambda v: v.sum() < 50, lambda v: 2 * v, abs(row))),
    "branches": lambda x: (lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x), lax.switch(x[0].argmax(), [abs, jnp.exp], x)),
    "linear algebra": lambda x: (jnp.linalg.solve(x @ x.T + jnp.eye(6), x), jnp.fft.rfft(x)),
    "callback": lambda x: 2 * jax.pure_callback(np.cbrt, jax.ShapeDtypeStruct(x.shape, x.dtype), x + 1),
    "pytrees": lambda x: {"same": x, "twice": [x, None, (x + 1, 3)]},
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_jax(name):
    assert_matches(PROGRAMS[name], normal(6, 8))


@pytest.mark.parametrize("make", [jax.random.key, jax.random.PRNGKey])
def test_random_numbers(make):
    def draw(key):
        key, other = jax.random.split(key)
        return key, jax.random.normal(other, (5, 3)), jax.random.bits(jax.random.fold_in(make(1), 2), (4,))

    assert_matches(draw, make(7))
    text = jit(draw).compile(make(7)).hlo()
    assert "while" not in text and "custom-call" not in text


def test_scalars_numpy_arrays_and_weak_types():
    assert_matches(lambda a, b, *, c: (a * 2, b * c, c + 1, a * b), 3, np.arange(6.0)[::-2], c=1.5)
    assert_matches(lambda x, flag: jnp.where(flag, x * 0.5, x), normal(4, dtype=jnp.bfloat16), True)


def test_an_array_stored_column_major():
    assert_matches(lambda x: x + jnp.arange(8), jnp.from_dlpack(np.array(normal(8, 4)).T))


def test_x64():
    double = jit(lambda x: x / 3)
    assert double(np.ones(2)).dtype == np.float32
    with jax.enable_x64():
        np.testing.assert_array_equal(double(np.ones(2)), np.ones(2) / 3, strict=True)


def test_static_arguments_trace_once_for_each_type_and_value():
    traces = []

    @partial(jit, static_argnames="scale")
    def scaled(x, scale):
        traces.append(scale)
        return x * scale

    x = jnp.arange(3)
    assert [scaled(x, scale).dtype.kind for scale in (2, 2, 2.0)] == ["i", "i", "f"]
    assert scaled(x, scale=3).tolist() == [0, 3, 6]
    assert traces == [2, 2.0, 3]
    with pytest.raises(dotfuse.DotfuseError, match="static argument 1 must be hashable"):
        scaled(x, [1])
    with pytest.raises(dotfuse.DotfuseError, match="str is not a JAX value"):
        scaled("x", 2)


def test_donation_gives_up_only_what_a_result_replaces():
    x, y = jnp.ones(4), jnp.ones(3)
    result = jit(lambda x, y: x + y.sum(), donate_argnums=(0, 1))(x, y)
    assert (x.is_deleted(), y.is_deleted(), result.tolist()) == (True, False, [4] * 4)


def test_captured_arrays_are_constants_that_share_memory():
    w = normal(40, 30)
    graph = jit(lambda x: jax.jit(lambda x: x @ w)(x)).compile(normal(2, 40)).compiled.graph
    assert graph.outputs[0].operands[1].attrs["value"].ctypes.data == w.unsafe_buffer_pointer()


def test_results_outlive_later_calls():
    double = jit(lambda x: 2 * x)
    first, second = double(jnp.ones(100)), double(jnp.zeros(100))
    assert (first.sum(), second.sum()) == (200, 0)


@pytest.mark.parametrize("outer", [jax.grad, jax.vmap, jax.jit, jit])
def test_under_transformations(outer):
    def energy(x):
        return jnp.sum(x * jnp.sin(x))

    np.testing.assert_allclose(outer(jit(energy))(normal(5)), outer(energy)(normal(5)), rtol=1e-5)


def test_effects_run_in_order_in_loops_and_branches(capsys):
    def count(x):
        def turn(i, total):
            lax.cond(i != 1, lambda: jax.debug.print("turn {}", i, ordered=True), lambda: None)
            return total + i

        lax.fori_loop(0, 3, turn, x)
        jax.debug.print("done")

    assert jit(count)(0) is None
    assert capsys.readouterr().out.splitlines() == ["turn 0", "turn 2", "done"]


def test_excess_precision_follows_xla_flags(monkeypatch):
    x = jnp.full(2, 256, jnp.bfloat16)
    assert jit(lambda x: x + 1 - x)(x).tolist() == [1, 1]
    monkeypatch.setenv("XLA_FLAGS", "--xla_allow_excess_precision=false")
    assert jit(lambda x: x + 1 - x)(x).tolist() == [0, 0]


def test_methods_and_pickling():
    class Model:
        @jit(static_argnums=0)
        def apply(self, x):
            return -x

    assert Model().apply(2) == -2
    assert pickle.loads(pickle.dumps(jit(abs)))(-2) == 2


def scaled_sum(x, scale, *, y):
    return {"sum": x * scale + y}


def test_lowering_ahead_of_time_compiles_with_dotfuse():
    x = normal(2, 3)
    lowered = jit(scaled_sum, static_argnums=1).lower(jax.ShapeDtypeStruct(x.shape, x.dtype), 2, y=1.0)
    assert "stablehlo.multiply" in lowered.as_text()
    executable = lowered.compile()
    assert [kernel.kind for kernel in executable.kernels] == ["loop"]
    for y in (1.0, np.float32(3), jnp.float32(5)):
        np.testing.assert_array_equal(executable(x, y=y)["sum"], x * 2 + y)


@pytest.mark.parametrize("by_name", [False, True])
def test_an_executable_pickles_and_takes_only_what_it_was_compiled_for(by_name):
    def call(function, x, scale):
        return function(x, scale=scale, y=1.0) if by_name else function(x, scale, y=1.0)

    x = normal(2, 3)
    executable = pickle.loads(pickle.dumps(call(jit(scaled_sum, static_argnums=1).compile, x, 2)))
    np.testing.assert_array_equal(call(executable, x, 2)["sum"], x * 2 + 1)
    for bad, message in [
        (lambda: call(executable, x, 3), "static.*2.*3"),
        (lambda: call(executable, x.T, 2), r"\[2,3\].*\[3,2\]"),
        (lambda: call(executable, [x], 2), "compiled for the arguments"),
        (lambda: jax.vmap(lambda x: call(executable, x, 2))(x[None]), "under grad, vmap"),
    ]:
        with pytest.raises(dotfuse.DotfuseError, match=message):
            bad()


@pytest.mark.parametrize(("setting", "x"), [(jax.debug_nans, -1.0), (jax.debug_infs, 0.0)])
def test_debugging_settings_are_honoured(setting, x):
    log = jit(lambda x: jnp.log(x))
    assert not np.isfinite(log(x))
    with setting(True), pytest.raises(FloatingPointError):
        log(x)


def test_bad_options_and_arguments_name_the_cause():
    for bad, message in [
        (lambda: jit(scaled_sum, static_argnums=7), "static_argnums"),
        (lambda: jit(scaled_sum, nonsense=1), "nonsense"),
        (lambda: jit(abs)(np.ma.masked_less(np.arange(3), 1)), "masked"),
        (lambda: jit(abs)(np.array(["a"])), "U1"),
        (lambda: jit(abs)(jax.ShapeDtypeStruct((2,), np.float32)), "no values"),
    ]:
        with pytest.raises(dotfuse.DotfuseError, match=message):
            bad()


def test_unsupported_types_are_refused_by_name():
    with pytest.raises(dotfuse.DotfuseError, match="int4"):
        jit(lambda x: x.astype(jnp.int4))(1)


def test_clearing_jaxs_caches_forgets_programs():
    settings = {"gain": 1.0}
    scaled = jit(lambda x: x * settings["gain"])
    scaled(1.0)
    settings["gain"] = 5.0
    assert scaled(1.0) == 1
    jax.clear_caches()
    assert scaled(1.0) == 5


def test_shard_map_on_one_device_and_on_two():
    code = """
        import jax, logging, dotfuse.jax
        logging.getLogger("dotfuse.jax").setLevel(logging.ERROR)
        for size in (1, 2):
            for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
                mesh = jax.make_mesh((size,), ("i",), axis_types=(kind,))
                total = jax.shard_map(lambda x: jax.lax.psum(x, "i"), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P())
                x = jax.device_put(np.arange(4.0), jax.NamedSharding(mesh, jax.P("i")))
                print(dotfuse.jax.jit(lambda x: total(x + 1) * 2)(x).tolist())
    """
    found = run_python(code, XLA_FLAGS="--xla_force_host_platform_device_count=2")
    assert found.splitlines() == ["[2.0, 4.0, 6.0, 8.0]"] * 2 + ["[8.0, 12.0]"] * 2


@pytest.fixture
def warnings_given(caplog, monkeypatch):
    monkeypatch.setattr(notices, "_reported", set())
    return lambda: [record.getMessage() for record in caplog.records if record.name == "dotfuse.jax"]


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (jit(lambda x: jnp.linalg.cholesky(jnp.diag(x))), "cholesky runs on XLA, as it needs the custom call lapack_"),
        (jit(jnp.fft.fft), "fft runs on XLA, as dotfuse has no kernel"),
        (jit(lambda x: jax.debug.callback(id, x)), "debug_callback runs on XLA, as it has effects"),
        (jax.vmap(jit(abs)), "the function abs runs on XLA, as it is called under a transformation"),
        (jax.debug_nans(True)(jit(abs)), "the function abs runs on XLA, as disable_jit, debug_nans"),
    ],
    ids=["custom call", "no kernel", "effect", "transformation", "debugging"],
)
def test_work_that_is_left_to_xla_is_logged_once(run, message, warnings_given):
    for size in (2, 3, 3):
        run(jnp.ones(size))
    (warning,) = warnings_given()
    assert message in warning


def test_sorts_and_nested_calls_leave_nothing_to_xla(warnings_given):
    executable = jit(lambda x: jit(PROGRAMS["order"])(x)).compile(normal(6, 8))
    assert "callback" not in [kernel.kind for kernel in executable.kernels]
    assert warnings_given() == []


def test_integer_powers_round_as_xlas_do():
    assert_matches(lambda x: [x**n for n in (0, 1, 3, 6, 7, 13, 31, -5)], 1 + normal(64) / 8, tolerance=0)


def test_the_training_example_learns():
    losses = runpy.run_path(str(Path(__file__).parents[2] / "examples/jax_training.py"))["train"](steps=30)
    assert losses[-1] < losses[0] / 2


def test_logarithms_and_powers_are_exact_at_whole_powers():
    twos, tens = np.arange(-100, 100, dtype="f4"), np.arange(11, dtype="f4")
    function = dotfuse.jax.jit(lambda a, b, c: (jnp.log2(a), jnp.log10(b), jnp.exp2(c)))
    powers = np.ldexp(np.float32(1), twos.astype(int))
    for found, expected in zip(
        function(powers, (10.0 ** tens.astype(int)).astype("f4"), twos), (twos, tens, powers), strict=True
    ):
        np.testing.assert_array_equal(found, expected)
