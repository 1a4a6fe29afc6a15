"""Shapes that are left out, and operands that are written in place."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from hlo_oracle import assert_matches_xla, lowered
from jax import lax

from dotfuse.errors import LimitError, ParseError, ShapeError, UnsupportedError
from dotfuse.hlo import lowering
from dotfuse.hlo.parser import parse

X = np.array([[4, 1, -2], [1, 3, 0.5], [-2, 0.5, 5]], np.float32)
CALLEES = "less { a = f32[] parameter(0) b = f32[] parameter(1) c = compare(a, b), direction=LT }"


def module(body):
    return f"HloModule m {CALLEES} ENTRY e {{ x = f32[3,3] parameter(0)\n{body} }}"


@pytest.mark.parametrize(
    "body",
    [
        "y = add(negate(x), f32[3,3]{1,0} multiply(x, abs(f32[3,3] %x)))",
        "ROOT y = subtract(x, f32[3,3] broadcast(f32[] constant(2))) z = negate(y)",
        "negate = negate(x) y = add(negate, negate (f32[3,3] negate))",
        "t = tuple(x, tuple(abs(x), after-all())) u = get-tuple-element(t), index=1 y = get-tuple-element(u), index=0",
        "y = broadcast(f32[] constant(2))",
        "y = dot(bf16[3,3] convert(x), x), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "y = dot(s8[3,3] convert(x), s16[3,3] convert(x)), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "y = map(x, negate(x)), dimensions={0,1}, to_apply=less",
        "y = sort(x), dimensions={1}, to_apply=less",
        "y = triangular-solve(x, x), left_side=true, lower=true, transpose_a=NO_TRANSPOSE",
        "y = fft(x), fft_type=RFFT, fft_length={3}",
        *[
            f"y = compare(multiply(x, f32[3,3] broadcast(f32[] constant(0))), subtract(x, x)), direction=LT{order}"
            for order in ("", ", type=TOTALORDER")
        ],
    ],
)
def test_forms_match_xla(body):
    assert_matches_xla(module(body), [X], 1e-6)


def test_a_nested_parameter():
    assert_matches_xla("HloModule m ENTRY e { y = add(f32[3] parameter(1), abs(f32[3] parameter(0))) }", list(X[:2]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.fori_loop(0, 3, lambda i, y: jnp.tanh(y @ x) + i, x),
        lambda x: lax.cond(x[0, 0] > 0, lambda: (x.T, x.sum()), lambda: (-x, x.max())),
        lambda x: (jnp.sort(x), jnp.argmax(x, 0), jnp.pad(x[::-1], 1), jnp.concatenate([x, x]), jnp.cumsum(x, 1)),
        lambda x: (x[jnp.array([2, 0])], x.at[jnp.array([1, 1])].add(2), jnp.convolve(x[0], x[1]), lax.top_k(x, 2)),
    ],
)
def test_jax_programs_without_their_shapes(function):
    needed = "broadcast|constant|convert|custom-call|dynamic-|iota|parameter|reshape|slice"
    text = lowered(function, X).as_text(dialect="hlo")
    short, count = re.subn(rf" = (?:\([^()]*\)|\w+\[\S*) (?!{needed})(?=[\w-]+\()", " = ", text)
    assert count > 5
    assert_matches_xla(short, [X], 1e-6)


@pytest.mark.parametrize(("order", "less"), [("TOTAL", True), ("PARTIAL", False)])
def test_the_order_of_a_comparison(order, less):
    (root,) = parse(module(f"y = compare(x, negate(x)), direction=LT, order={order}")).outputs
    assert root.attrs["total_order"] == less


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("y = negate(reshape(x))", ParseError, "column 12: expected a shape .* reshape cannot infer"),
        ("y = negate(transpose(x))", ParseError, "column 12: expected the attribute dimensions"),
        ("y = negate(f32[9] abs(x))", ShapeError, r"gives f32\[3,3\], but .* stated to be f32\[9\]"),
        ("y = abs(x) z = negate(f32[9] y)", ShapeError, r"gives f32\[3,3\], but y is stated to be f32\[9\]"),
        ("y = f32[9] bitcast(abs(x))", UnsupportedError, "shape is left out"),
        (f"y = {'abs(' * 9999}x{')' * 9999}", LimitError, "operands nest"),
        ("t0 = tuple() " + " ".join(f"t{i + 1} = tuple(t{i})" for i in range(99)), LimitError, "tuples nest"),
        ("t0 = tuple() " + " ".join(f"t{i + 1} = tuple(t{i}, t{i})" for i in range(60)), LimitError, "shapes inferred"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_text_is_refused_by_cause_and_line(body, kind, message, monkeypatch):
    monkeypatch.setattr(lowering, "MAX_INSTRUCTIONS", 1000)
    with pytest.raises(kind, match=message) as caught:
        parse(module(body))
    assert caught.value.source.line == 2
