import cProfile
import pickle
import pstats
from pathlib import Path

import numpy as np
import pytest
from hlo_oracle import run_on_xla

from dotfuse.errors import DTypeError, LimitError, ParseError, ShapeError, UnsupportedError
from dotfuse.hlo.parser import parse, parse_module
from dotfuse.hlo.printer import to_text
from dotfuse.ir import ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.types import BY_NAME

EXAMPLE = (Path(__file__).parents[2] / "examples" / "dense_layer.hlo").read_text()


def entry(*lines):
    """A module whose instructions start on line 4, after the parameter x."""
    return "\n".join(["HloModule m", "ENTRY e {", "  x = f32[2,3] parameter(0)", *(f"  {line}" for line in lines), "}"])


def result_of(*lines):
    return evaluate(parse(entry(*lines)), [np.arange(6, dtype="f4").reshape(2, 3)])[0].tolist()


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("), d", ")\n\t, /* a } comment */ d").replace("=", " = "),
        lambda text: " ".join(line for line in text.splitlines() if not line.startswith("//")),
        lambda text: text.replace("dot(x, w)", "dot(f32[128,256]{1,0:T(8,128)} %x, /*index=1*/f32[256,64]{0,1} %w)"),
        lambda text: text.replace("sum {", "%sum (a: f32[], b: f32[]) -> f32[] {").replace("ROOT ", ""),
        lambda text: text.replace("ENTRY ", "").replace("(a, b)", '(a, b), metadata={op_name="a, \\"b\\" } // c"}'),
        lambda text: text.replace("(a, b)", '(a, b), sharding={devices=[2,1]<=[2]}, backend_config={"a":{"b":[]}}'),
    ],
)
def test_spellings_give_one_graph(respell):
    assert to_text(parse(respell(EXAMPLE))) == to_text(parse(EXAMPLE))


def test_nodes_know_their_lines():
    (root,) = parse(entry('ROOT y = f32[2,3] tanh(x), metadata={op_name="y"}'), "model.hlo").outputs
    assert root.source == ("model.hlo", 4, "ROOT y = f32[2,3] tanh(x)")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["y = f32[3,2]{0,1} bitcast(x)"], [[0, 3], [1, 4], [2, 5]]),
        (["y = f32[3,2]{1,0} bitcast(x)"], [[0, 1], [2, 3], [4, 5]]),
        (["c = f32[2,3]{0,1} copy(x)", "y = f32[6] bitcast(c)"], [0, 3, 1, 4, 2, 5]),
        (["y = c64[3] bitcast(x)"], [1j, 2 + 3j, 4 + 5j]),
        (["i = s32[2] constant({1, 9})", "y = f32[1,2] dynamic-slice(x, i), dynamic_slice_sizes={1,2}"], [[4, 5]]),
        (
            ["p = pred[] constant(false)", "n = f32[2,3] negate(x)", "y = f32[2,3] select(p, n, x)"],
            [[0, 1, 2], [3, 4, 5]],
        ),
        (
            ["c = (s8[], (c64[1])) constant((-128, ({(1, -.5)})))", "y = (c64[1]) get-tuple-element(c), index=1"],
            [1 - 0.5j],
        ),
        (["y = u64[2,0] constant({ {}, {} })"], [[], []]),
        (["y = s32[] get-dimension-size(x), dimensions={1}"], 3),
        (["y = f32[6] fusion(x), kind=kLoop, calls={ p = f32[2,3] parameter(0) r = f32[6] reshape(p) }"], [*range(6)]),
    ],
)
def test_forms(lines, expected):
    assert result_of(*lines) == expected


def test_loops_over_nested_tuples_and_tokens():
    state = "(s32[], (f32[2], token[]))"
    module = parse_module(f"""
    more {{ s = {state} parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(3)
            ROOT p = pred[] compare(i, n), direction=LT }}
    step {{ s = {state} parameter(0)  i = s32[] get-tuple-element(s), index=0  one = s32[] constant(1)
            inner = (f32[2], token[]) get-tuple-element(s), index=1  x = f32[2] get-tuple-element(inner), index=0
            j = s32[] add(i, one)  y = f32[2] add(x, x)  t = token[] after-all()
            pair = (f32[2], token[]) tuple(y, t)  ROOT next = {state} tuple(j, pair) }}
    main {{ s = {state} parameter(0)  held = {state} opt-barrier(s)
            ROOT w = {state} while(held), condition=more, body=step }}""")
    again = parse_module(to_text(*module))
    assert again[1:] == module[1:]
    for graph in (module.graph, again.graph):
        assert [x.tolist() for x in evaluate(graph, [np.int32(0), np.array([1, 2], "f4")])] == [3, [8, 16]]


@pytest.mark.parametrize("name", BY_NAME)
def test_constants_print_and_read_back_exactly(name):
    dtype = BY_NAME[name]
    noise = np.random.default_rng(0).integers(0, 2 if name == "pred" else 256, 600 * dtype.itemsize, np.uint8)
    value = noise.view(dtype).reshape(2, 100, 3)
    if name in ("f8e5m2", "c64", "c128"):  # XLA keeps no payloads in their NaNs
        value = np.where(np.isnan(value), np.zeros_like(value), value)
    text = to_text(Graph([], [ops.constant(value=value)]))
    assert evaluate(parse(text), [])[0].tobytes() == value.tobytes()
    assert run_on_xla(text, [])[0].tobytes() == value.tobytes()


@pytest.mark.parametrize(
    ("line", "kind", "message"),
    [
        ("y = f32[2,3] add(x x)", ParseError, r"line 4, column 22: expected ',' or '\)', found 'x'"),
        ("y = f32[2,3] add(x, z)", ParseError, "column 23: expected the name of an earlier instruction, found 'z'"),
        ("y f32[2,3] negate(x)", ParseError, "column 5: expected '=', found 'f32'"),
        ("x = f32[2,3] negate(x)", ParseError, "x is already defined"),
        ("y = f32[2,a] negate(x)", ParseError, "column 12: expected whole numbers"),
        ("y = f32[2,3]{0,0} negate(x)", ParseError, "expected a layout"),
        ("y = float[2,3] negate(x)", ParseError, "expected an element type, found 'float'"),
        ("y = f32[2,3] negate(f32[3,2] x)", ParseError, r"expected f32\[2,3\], the shape of x"),
        ("y = f32[3,2] transpose(x)", ParseError, "expected the attribute dimensions"),
        ("y = f32[3,2] transpose(x), dimensions={1;0}", ParseError, "column 41: expected dimensions to be a list"),
        ("y = f32[2,3] call(x), to_apply=e", ParseError, "expected the name of an earlier computation"),
        ("y = f32[] parameter(2)", ParseError, r"expected parameter\(1\)"),
        ("y = f32[2,2] constant({{1,2,3},{4}})", ParseError, "4 values in the shape"),
        ("y = f32[1000000,1000000] constant({})", ParseError, "values in the shape"),
        ("y = s8[2] constant({1, 128})", ParseError, "column 26: expected a value within the range"),
        ("y = s32[1] constant({1.5})", ParseError, r"expected a value of s32\[1\], found '1.5'"),
        ("y = f32[] constant(0) /* never closed", ParseError, "an end to the comment"),
        ("y = f32[3,2] negate(x)", ShapeError, r"gives f32\[2,3\], but y is stated to be f32\[3,2\]"),
        ("y = f32[2,3] add(x)", ShapeError, "takes 2 operands"),
        ("y = f32[2,3] and(x, x)", DTypeError, "and is not defined on f32"),
        ("y = f32[2,3] get-tuple-element(x), index=0", ShapeError, "has no element 0"),
        ("y = f32[2,3] all-reduce(x), replica_groups={}", UnsupportedError, "the collective all-reduce"),
        ("y = f32[<=2,3] negate(x)", UnsupportedError, r"the dynamic shape f32\[<=2,3\]"),
        ("big = f32[99] constant({...})", UnsupportedError, "left out the values of the constant big"),
        ("y = s4[2,3] convert(x)", UnsupportedError, "the element type s4"),
        ("y = f32[2,3] frobnicate(x)", UnsupportedError, "the op frobnicate"),
        ("y = f32[2,3] negate(x), twice=true", UnsupportedError, "the attribute twice of negate"),
        ('y = f32[2,3] custom-call(x), custom_call_target="__onednn$matmul"', UnsupportedError, r"__onednn\$matmul"),
        (f"y = f32[{','.join('1' * 33)}] parameter(1)", LimitError, "rank 33"),
        ("y = f32[0,99999999999,99999999999] parameter(1)", LimitError, "elements"),
        (f"y = {'(' * 9999}{')' * 9999} parameter(1)", LimitError, "tuples nest"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_text_is_refused_by_cause_and_line(line, kind, message):
    with pytest.raises(kind, match=message) as caught:
        parse(entry(line), "bad.hlo")
    assert pickle.loads(pickle.dumps(caught.value)).source[:2] == ("bad.hlo", 4)


@pytest.mark.parametrize("text", ["", "HloModule m", "ENTRY e {", "ENTRY e {}", "module @jit_f {}", EXAMPLE[:-30]])
def test_unfinished_text(text):
    with pytest.raises(ParseError, match=r"line \d+, column \d+: expected"):
        parse(text)


def nested_calls(depth, calls):
    def caller(level):
        steps = [f"v{i + 1} = f32[] call(v{i}), to_apply=c{level}" for i in range(calls)]
        return f"c{level + 1} {{ v0 = f32[] parameter(0) {' '.join(steps)} }}"

    return "\n".join(["c0 { x = f32[] parameter(0) y = f32[] negate(x) }", *map(caller, range(depth))])


def test_limits_on_calls():
    assert evaluate(parse(nested_calls(64, 1)), [np.float32(2)]) == [-2]
    with pytest.raises(LimitError, match="nest past the limit of 64"):
        parse(nested_calls(65, 1))
    with pytest.raises(LimitError, match="calls expanded"):
        parse(nested_calls(40, 2))
    with pytest.raises(LimitError, match="nest past"):
        parse("e {" + "x = f32[] call(), to_apply={" * 5000)


def calls_made(function):
    profile = cProfile.Profile()
    profile.runcall(function)
    return pstats.Stats(profile).total_calls


def test_work_grows_linearly():
    def work(length):
        steps = [f'v{i + 1} = f32[2,3]{{1,0}} add(v{i}, x), metadata={{op_name="{i}"}}' for i in range(length)]
        text = entry("v0 = f32[2,3] negate(x)", *steps)
        return calls_made(lambda: to_text(parse(text)))

    assert work(5000) < 10.5 * work(500)
