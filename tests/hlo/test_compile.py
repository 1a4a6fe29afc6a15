import pickle
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hlo_mutation import SEEDS
from hlo_oracle import assert_same, run_on_xla

import dotfuse
from dotfuse.errors import ArgumentError, DTypeError, ShapeError
from dotfuse.frontends.xla_flags import excess_precision
from dotfuse.hlo.parser import parse_module
from dotfuse.hlo.shapes import flattened, nested
from dotfuse.ir.types import BY_NAME
from dotfuse.reports.samples import random_arrays

EXAMPLE = Path(__file__).parents[2] / "examples" / "dense_layer.hlo"
SCALE = """HloModule scale ENTRY e {
  x = f32[3,4] parameter(0)
  s = f32[] parameter(1)
  b = f32[3,4] broadcast(s), dimensions={}
  ROOT y = f32[3,4] multiply(x, b)
}"""
X = np.arange(12, dtype="f4").reshape(3, 4)


def test_the_example_against_numpy_and_xla():
    rng = np.random.default_rng(0)
    x, w, bias = arrays = [rng.normal(0, 0.3, shape).astype("f4") for shape in ((128, 256), (256, 64), 64)]
    weights = np.exp(np.maximum(x.astype("f8") @ w + bias, 0))
    executable = dotfuse.compile(EXAMPLE)
    for result in (executable(*arrays), dotfuse.interpret(EXAMPLE, *arrays), run_on_xla(executable.hlo(), arrays)[0]):
        np.testing.assert_allclose(result, weights / weights.sum(1, keepdims=True), rtol=2e-5)


@pytest.mark.parametrize("text", SEEDS, ids=range(len(SEEDS)))
def test_compiled_code_agrees_with_the_interpreter(text):
    module = parse_module(text)
    arguments = nested(module.parameters, iter(random_arrays(node.type for node in module.graph.parameters)))
    executable, expected = dotfuse.compile(text), flattened(dotfuse.interpret(text, *arguments))
    for result in (executable(*arguments), executable(*arguments), dotfuse.interpret(executable.hlo(), *arguments)):
        assert_same(flattened(result), expected, 1e-5)


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_fma_keeps_the_low_bits_and_exp2_is_exact_at_whole_numbers(name):
    array, dtype = f"{name}[64]", BY_NAME[name]
    executable = dotfuse.compile(f"""e {{
      a = {array} parameter(0)  b = {array} parameter(1)  c = {array} parameter(2)  n = {array} parameter(3)
      sum = {array} fma(a, b, c)  power = {array} exp2(n)  back = {array} log2(power)
      ROOT all = ({array}, {array}, {array}) tuple(sum, power, back)
    }}""")
    (a, b), n = np.random.default_rng(0).normal(size=(2, 64)).astype(dtype), np.arange(-32, 32, dtype=dtype)
    c = -a * b
    exact = [float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in np.array([a, b, c]).T.tolist()]
    a[0] = exact[0] = np.inf
    b[0], eps = 1, np.finfo(dtype).eps
    total, power, back = executable(a, b, c, n)
    np.testing.assert_array_equal(total, exact)
    np.testing.assert_array_equal(power, np.exp2(n))
    np.testing.assert_allclose(back, n, rtol=2 * eps)


def test_any_strides_and_any_kind_of_scalar():
    scale = dotfuse.compile(SCALE)
    wide = np.arange(48, dtype="f4").reshape(6, 8)
    views = [X, np.asfortranarray(X), wide[::-2, ::2], np.broadcast_to(X[1], (3, 4)), X.astype(">f4")]
    for x in views * 2:
        for factor in (np.array(2, "f4"), np.float32(3), 4.5, 5):
            np.testing.assert_array_equal(scale(x, factor), x * factor)


def test_tuples_go_in_and_come_out_nested():
    executable = dotfuse.compile("""e {
      pair = (s32[], s32[]) parameter(0)
      a = s32[] get-tuple-element(pair), index=0
      b = s32[] get-tuple-element(pair), index=1
      d = s32[] subtract(a, b)
      one = (s32[]) tuple(d)
      ROOT all = ((s32[]), s32[]) tuple(one, a)
    }""")
    assert executable((7, 2)) == ((5,), 7)
    with pytest.raises(DTypeError, match=r"argument 0\[1\] of e must be s32\[\]: it cannot hold this int"):
        executable((7, 2**40))
    with pytest.raises(DTypeError, match="a tuple of 2"):
        executable(7)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ((X,), DTypeError, r"scale takes 2 arguments, \(f32\[3,4\], f32\[\]\), got 1"),
        ((X.T, 1), ShapeError, r"argument 0 of scale must be f32\[3,4\], got f32\[4,3\]\n  <hlo>:2"),
        ((X.astype("f8"), 1), DTypeError, r"got f64\[3,4\]"),
        ((X, "two"), DTypeError, "argument 1 of scale .* got str"),
        ((X, 1j), DTypeError, "cannot hold this complex"),
    ],
)
def test_wrong_arguments(arguments, kind, message):
    executable = dotfuse.compile(SCALE)
    executable(X, np.float32(1))
    for function in (executable, lambda *arguments: dotfuse.interpret(SCALE, *arguments)):
        with pytest.raises(kind, match=message):
            function(*arguments)


def test_wrong_programs(tmp_path):
    (tmp_path / "binary.hlo").write_bytes(b"\xff\xfe\x00")
    for program, message in (
        (tmp_path / "absent.hlo", "cannot read"),
        (tmp_path / "binary.hlo", "not UTF-8"),
        ("model.hlo", "pathlib.Path"),
        (b"HloModule m", "got bytes"),
    ):
        with pytest.raises(dotfuse.DotfuseError, match=message):
            dotfuse.compile(program)


def test_xla_flags_choose_the_precision(monkeypatch, tmp_path):
    text = "e { x = bf16[] parameter(0) y = bf16[] parameter(1) s = bf16[] add(x, y) ROOT d = bf16[] subtract(s, x) }"
    arguments = ml_dtypes.bfloat16(256), ml_dtypes.bfloat16(1)
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    assert dotfuse.compile(text)(*arguments) == 1
    monkeypatch.setenv("XLA_FLAGS", "--xla_dump_to=x --xla_allow_excess_precision=false")
    assert dotfuse.compile(text)(*arguments) == 0
    assert dotfuse.compile(text, allow_excess_precision=True)(*arguments) == 1
    (tmp_path / "flags").write_text("--xla_allow_excess_precision\n--xla_allow_excess_precision='False'\n")
    monkeypatch.setenv("XLA_FLAGS", str(tmp_path / "flags"))
    assert excess_precision(None) is False
    monkeypatch.setenv("XLA_FLAGS", "--xla_allow_excess_precision=never")
    with pytest.raises(ArgumentError, match="true or false"):
        dotfuse.compile(text)


def test_a_pickle_compiles_again_where_it_lands(monkeypatch):
    payload = pickle.dumps((dotfuse.compile(SCALE), X))
    monkeypatch.setenv("DOTFUSE_MAX_ISA", "baseline")
    script = "import pickle, sys; scale, x = pickle.load(sys.stdin.buffer); print(scale(x, 2).sum(), scale)"
    printed = subprocess.run([sys.executable, "-c", script], input=payload, capture_output=True, check=True).stdout
    assert printed.startswith(b"132.0 ")
    assert b"for baseline" in printed


def test_keywords_are_refused_at_each_level():
    executable = dotfuse.compile(SCALE)
    for call in (executable, executable.compiled.routine.call, executable.compiled.routine.call_addresses):
        with pytest.raises(DTypeError, match="by position, got encoded"):
            call(X, encoded=1)
