"""Functions that need values, call other code or raise errors: each runs in parts, and gives what NumPy would."""

import contextlib
import dataclasses
import functools
import hashlib
import heapq
import io
import logging
import warnings
from collections import OrderedDict
from typing import cast

import numpy as np
import pytest
from numpy_checks import assert_same, check, lazily

import dotfuse
from dotfuse import jit
from dotfuse.frontends.numpy import jit as jit_module
from dotfuse.frontends.numpy.tracing import lazy, realising, recording

X = np.arange(1.0, 7)
WRAPPERS = pytest.mark.parametrize("wrap", [jit, lazily])


class Metres(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return "metres", getattr(ufunc, method)(*map(np.asarray, inputs), **options)


class Column:
    """Like a pandas Series, it takes over operators by its priority."""

    __array_priority__ = 1000

    def __rmul__(self, other):
        return "column", type(other), other.sum()


@dataclasses.dataclass(frozen=True)
class Point:
    x: object

    def __add__(self, other):
        return Point(self.x + other.x) if isinstance(other, Point) else NotImplemented


# `y` is a traced array in each. The last statement is the result.
PROGRAMS = """
y if y.sum() > 0 else -y; not y[0]; y[0] > 0 and y; [v for v in y if v > 5]
float(y[1]), int(y[2]), complex(y[0]), y[3].item(), y.tolist(), math.exp(y[0])
round(y[0] / 3), max(y[0], y[1]), sorted(-y)
f"{y.sum():.2f} {y} {[y[0]]}", str(y), repr(y), "%d" % y[1], "{}".format(y[2]), format(y[0], "e")
{2.0: "a", 4.0: "b"}[y[1]], {y[0]: 1}, {y[0], y[1]} == {2, 4}, y[0] in {2.0}, 4 in y, y[0] in [1, 2]
y[: int(y[0])], y[y > 5], np.nonzero(y > 5), np.unique(y // 5), np.zeros(y.argmax())
y[y > 5].size, np.bincount(y.astype(int))
np.histogram(y, 3), np.polyfit(x, y, 1).round(6), np.apply_along_axis(lambda row: row * y[0], 0, y)
np.linalg.eigvals(np.diag(y))
scipy.linalg.expm(np.diag(y / 9)), scipy.spatial.cKDTree(y[:, None]).query([3.1])[1], scipy.sparse.eye(6) @ y
scipy.ndimage.uniform_filter1d(x, 3, output=y); y + 1
scipy.optimize.brentq(lambda t: (y * t).sum() - 1, 0, 1), np.fromiter((v * y[0] for v in y), float)
rng = np.random.default_rng(0); z = y + rng.normal(size=6); rng.shuffle(y); rng.random(out=z[:2]); y, z
bytes(memoryview(y)), hashlib.sha1(y).hexdigest(), json.dumps({"mean": y.mean()}), y.tobytes(), y.ctypes.data % 8
struct.pack_into("d", y, 0, 9.0); io.BytesIO(bytes(8)).readinto(y[1:2]); y * 2
type(y) is np.ndarray, type(y[0]), isinstance(y[0], float), np.isscalar(y[0]), hasattr(y, "storage"), callable(y)
(y > 0).all() is np.True_, len(np.array(["a"])), (lambda pair: pair[0] is pair[1])(([y],) * 2)
z = y; y is z, y is x, np.asarray(x) is x, y.T.base is y, id(y) == id(z)
y * np.matrix(np.eye(6)), np.matrix([[1.0]]) * y
(y + np.ma.masked_less(x, 3)).sum(), np.ma.masked_less(x, 3).dot(y).item()
y * x.view(Metres), x.view(Metres) * y, np.add(y, x.view(Metres)), y * Column()
y.shape = 2, 3; y.real = y + 1; y.flat[0] = 0; y.flags.writeable = False; y, y.flags["W"]
z = y * 2; x.fill(0); z + x
z = x * 2; x[1:] = 0; x *= 2; np.negative(x[:1], x[:1]); z + x
z = x + 1; list(map(x.fill, [7])); z
(Point(y) + Point(x)).x, dataclasses.replace(Point(x), x=y).x, dataclasses.astuple(Point(y))
sum(y), sum([y, y]), sum(0.5 for _ in y), any(v > 3 for v in y), math.prod(y), dict(zip("ab", y)), list(enumerate(y))
a, b, *rest = y; [1, 2] * y.argmin(), "ab" * y.argmax(), [a, b][y.argmin()], rest, (lambda *v: v)(*y)
np.ndarray(3, int).shape, np.ndarray(2, float, y), y.dtype.type(y[0])
np.float32(y if y.ndim else x), np.r_["-1", y, 1]
"""


@pytest.mark.parametrize("program", PROGRAMS.strip().splitlines())
def test_values_are_handed_over(program):
    *statements, result = program.split("; ")
    scope = dict(globals())
    exec("import json, math, struct, scipy", scope)
    exec(f"def function(x): y = x * 2; {''.join(f'{s}; ' for s in statements)}return {result}", scope)
    with warnings.catch_warnings(action="ignore", category=PendingDeprecationWarning):
        check(scope["function"], X, strict=False)


class Watcher:
    """Each way in which Python runs an object's code unasked changes the array."""

    def __init__(self, array):
        self.array = array

    def change(self, *ignored):
        self.array += 1
        return 1

    value = property(change, change)
    __getattr__ = __getitem__ = __setitem__ = __len__ = __hash__ = __enter__ = __exit__ = __index__ = change
    __radd__ = __neg__ = __eq__ = __contains__ = __call__ = __next__ = __delattr__ = change

    def __iter__(self):
        return iter([self.change()])

    def __format__(self, spec):
        return str(self.change())


@WRAPPERS
@pytest.mark.parametrize(
    "statement",
    [
        *("w.value", "w.value = 1", "w.other", "w[0]", "w[0] = 1", "not w", "{w: 1}", "{w}", "{}.get(w)", "[1, 2][w]"),
        *("with w: pass", "1 + w", "-w", "1 in w", "1 in [w]", "w()", "next(w)", "del w.a", "a, = w", "[*w]", "f'{w}'"),
        *("for _ in zip(w): pass", "next(turns)", "range(w)", "[w] == [1]", "class C: w.value", "max(*w, 0)"),
    ],
)
def test_an_array_is_read_before_other_code_changes_it(statement, wrap):
    def run(wrap):
        scope = {"w": Watcher(array := X.copy()), "array": array}
        scope["turns"] = (scope["w"].change() for _ in range(9))
        exec(f"def f(x):\n y = x * array\n {statement}\n return y + array", scope)
        function = wrap(scope["f"])
        return function(X), function(X)

    assert_same(run(wrap), run(lambda f: f))


@WRAPPERS
def test_what_outlives_the_call_is_real(wrap):
    class Box:
        __slots__ = ("slot",)

    box, log = Box(), []

    def function(x):
        y = x + 1
        box.slot = {"y": [y * 2]}
        log.append(lambda: later)
        log.extend([k, y] for k in "a")
        later = y * 3
        with np.errstate(divide="raise"):
            box.slot["z"] = y / 1, later
        return ((y, y * k) for k in range(1)), y.sum

    items, total = wrap(function)(X)
    assert_same(box.slot, {"y": [X * 2 + 2], "z": (X + 1, X * 3 + 3)})
    assert_same([log[0](), log[1], *items, total()], [X * 3 + 3, ["a", X + 1], (X + 1, X * 0), np.float64(27)])


@pytest.mark.parametrize("pure", [False, True])
@pytest.mark.parametrize(
    "effect", ["log.append(1)", "print(1, file=text)", "next(items := closing())", "seen.add(len(seen))"]
)
def test_an_effect_before_a_break_happens_once(effect, pure):
    def run(wrap):
        scope = {"log": [], "seen": set(), "text": io.StringIO()}
        exec("def closing():\n try: yield\n finally: log.append(2)", scope)
        exec(f"def f(x):\n {effect}\n return x if x.sum() > 0 else -x", scope)
        wrap(scope["f"])(X)
        return scope["log"], scope["seen"], scope["text"].getvalue()

    assert run(lambda f: jit(f, pure=pure)) == run(lambda f: f)


def test_pure_promises_nothing_of_arguments():
    function = jit(lambda x, p, rng=None: x * p.x + (rng.random() if rng else 0), pure=True)
    point, rng = Point(1), np.random.default_rng(0)
    function(X, point)
    vars(point)["x"] = 2
    assert function(X, point)[0] == 2 and function(X, point, rng)[0] != function(X, point, rng)[0]


def test_a_memory_map_keeps_its_type(tmp_path):
    mapped = np.memmap(tmp_path / "x", float, "w+", shape=6)
    for wrap in (jit, lazily):
        found = wrap(lambda m: (isinstance(m, np.memmap), m[1:], m.reshape(2, 3), np.asarray(m), m + 1))(mapped)
        assert list(map(type, found)) == [bool, np.memmap, np.memmap, np.ndarray, np.ndarray] and found[0]


def test_a_long_list_is_searched_for_traced_arrays_once(monkeypatch):
    searched, realised = [], realising.realised
    monkeypatch.setattr(realising, "realised", lambda *arguments: searched.append(0) or realised(*arguments))

    def function(x):
        y, heap = x + 1, []
        for i in range(300):
            heapq.heappush(heap, (-i, i))
        return y

    lazily(function)(X)
    assert 0 < len(searched) < 300 * 30


def test_small_calls_with_ever_new_arguments_become_plain(traces):
    function = jit(lambda x, name: (float(x.sum()), name))
    assert [function(np.ones(size), str(size)) for size in range(64, 128)][-1] == (127, "127")
    assert len(traces) <= 2 * (jit_module.EXACT_VERDICTS + 8)


@pytest.mark.parametrize(
    "body",
    [
        "from math import pi; import numpy.linalg as la; return la.norm(x, 1) * pi",
        "t = 0\n def add(v):\n  nonlocal t; t = t + v\n add(x); add(x); return t",
        "return Point(x * 2), OrderedDict(a=x + 1)",
        "return sum(x * w for w in model) * len(model) + model.w",
        "return cast(np.ndarray, x) * issubclass(x.dtype.type, np.floating)",
    ],
)
def test_these_have_no_break(body, traces):
    class Model:
        __iter__, __len__, w = lambda self: iter([1, 2]), lambda self: 2, functools.cached_property(lambda self: X)

    scope = {"np": np, "model": Model(), "Point": Point, "OrderedDict": OrderedDict, "cast": cast}
    exec(f"model.w\ndef f(x):\n {body}", scope)
    function = jit(scope["f"])
    assert [repr(function(X)) for _ in range(3)] == [repr(scope["f"](X))] * 3 and len(traces) == 1


@WRAPPERS
def test_one_array_passed_twice(wrap):
    function = wrap(lambda a, b: a * (a is b))
    assert_same([function(X, X + 0), function(X, X), function(X, X + 0)], [X * 0, X, X * 0])


@WRAPPERS
@pytest.mark.parametrize(
    "fault", ["raise KeyError", "x[i]", "x[i] = 0", "x + x[1:]", "np.linalg.cholesky(-np.diag(x))"]
)
def test_what_came_before_an_error_has_happened(fault, wrap):
    scope = {"np": np}
    exec(f"def f(x, i, bad):\n x += 1\n if bad: {fault}\n x += 1", scope)
    with pytest.raises(Exception) as theirs:
        scope["f"](X.copy(), np.array([9]), True)
    function = wrap(scope["f"])
    for _ in range(3):
        with pytest.raises(theirs.type):
            function(x := X.copy(), np.array([9]), True)
        assert_same(x, X + 1)


@pytest.mark.parametrize("wrap", [jit, lazily, lambda f: jit(f, strict=True)])
def test_the_functions_own_handlers_see_errors(wrap):
    def invert(a, options):
        try:
            np.linalg.cholesky(a)
            return a[options["row"]]
        except np.linalg.LinAlgError:
            return a * 0
        except IndexError:
            return a + 1

    function = wrap(invert)
    for a, row in [(np.eye(2), 1), (-np.eye(2), 1), (np.eye(2), 2), (np.eye(2), 0)] * 2:
        assert_same(function(a, {"row": np.array([row])}), invert(a, {"row": [row]}))


@WRAPPERS
def test_an_object_is_left_whole_by_an_error(wrap):
    class Total:
        value = np.zeros(1)

    def add(total, x, i):
        total.value = total.value + x[i]

    total, add = Total(), wrap(add)
    with pytest.raises(IndexError):
        add(total, X, np.array([9]))
    add(total, X, np.array([1]))
    assert_same(total.value, np.array([2.0]))


def test_no_handler_hides_that_values_were_needed():
    def function(x):
        while True:
            try:
                with np.errstate(all="ignore"):
                    return x / float(x.std())
            except BaseException:
                continue

    before = np.geterr()
    check(function, X, strict=False)
    assert np.geterr() == before

    def guarded(x):
        with contextlib.suppress(TypeError):
            return float(x.std())

    with pytest.raises(dotfuse.DotfuseError, match="Python float"):
        jit(guarded, strict=True)(X)


def test_floating_point_errors_that_the_function_asks_for():
    def function(x):
        try:
            with np.errstate(divide="raise"):
                return 1 / (x - 1)
        except FloatingPointError:
            return x

    check(function, X, strict=False)


def test_warnings_and_tracebacks_name_the_users_line():
    def function(x):
        warnings.warn(str(x + 1), stacklevel=1)

    with pytest.warns(UserWarning) as caught:
        lazily(function)(X)
    assert (caught[0].filename, caught[0].lineno) == (__file__, function.__code__.co_firstlineno + 1)


def _relax(x, tolerance):
    turns = 0
    while abs(step := (np.roll(x, 1) - x) / 2).max() > tolerance:
        x, turns = x + step, turns + 1
    return np.histogram(x)[1], turns


def test_parts_are_compiled_once_for_all_turns_and_calls(compiles):
    function = jit(_relax)
    for seed in range(3):
        x = np.random.default_rng(seed).random(200_000)
        assert_same(function(x, 0.05), _relax(x, 0.05))
    assert len(compiles) == 2  # the first turn, and the others


def test_a_long_loop_is_cut_into_equal_parts(compiles, monkeypatch):
    monkeypatch.setattr(recording, "MAX_OPS", 50)
    monkeypatch.setattr(lazy, "PART_OPS", 8)

    def function(x):
        for _ in range(400):
            x = x * 0.99 + 1
        return x

    assert_same(jit(function)(np.ones(100_000)), function(np.ones(100_000)), ulps=400)
    assert len(compiles) == 1


def test_shapes_that_depend_on_values_stop_being_compiled(compiles):
    function = lazily(lambda x: [float(x[x > bound].sum()) for bound in range(40)])
    assert function(np.arange(50.0)) == [sum(range(bound + 1, 50)) for bound in range(40)]
    assert len(compiles) <= 2 * lazy.MAX_COMPILES


def test_small_parts_are_left_to_numpy_and_the_log_says_so_once(traces, compiles, caplog):
    function = jit(_relax)
    with caplog.at_level(logging.WARNING, "dotfuse.numpy"):
        for _ in range(5):
            assert_same(function(X, 0.1), _relax(X, 0.1))
    assert (len(traces), len(compiles)) == (2, 0)
    (record,) = caplog.messages
    assert "left to NumPy" in record and "while abs(" in record


def test_tracing_stops_within_a_call_of_many_small_steps(monkeypatch):
    taken, take = [], lazy.LazyRun.take
    monkeypatch.setattr(lazy, "PATIENCE", 100 * lazy.STEP_COST)
    monkeypatch.setattr(lazy.LazyRun, "take", lambda *arguments: taken.append(0) or take(*arguments))

    def walk(x):
        y, total = x * 2, 0
        for value in x.tolist() * 500:
            total += value
        return total, hashlib.sha1(y).hexdigest(), y + 1

    assert_same(lazily(walk)(X), walk(X))
    assert len(taken) <= 101


@pytest.mark.parametrize("size", [6, 400_000])
def test_explain_gives_the_line_and_the_reason_of_each_break(size):
    x = np.random.default_rng(0).random(size)
    executable = jit(_relax).compile(x, 0.05)
    text, line = executable.explain(), _relax.__code__.co_firstlineno
    assert ("runs as plain NumPy" in text) == (size == 6)
    assert f":{line + 2}  while" in text and "branch on pred" in text
    assert f":{line + 4}  return" in text and "numpy.histogram" in text
    assert executable.kernels and "reduce(" in executable.hlo()
    assert_same(executable(x, 0.05), _relax(x, 0.05))


def test_compile_writes_to_no_argument_of_a_split_function():
    def function(x):
        x += float(x[0])

    jit(function).compile(x := X.copy())
    assert_same(x, X)


def test_explain_folds_the_turns_of_an_unrolled_loop():
    def eliminate(a):
        for i in range(1, len(a)):
            a[i, :i] -= a[i, :i] @ a[:i, :i]

    executable = jit(eliminate).compile(np.eye(40))
    assert len(executable.kernels) > 30 and len(executable.explain().splitlines()) < 60
    assert "times from these lines" in executable.explain()


@WRAPPERS
def test_arrays_that_kernels_cannot_hold_are_left_as_they_are(wrap):
    assert wrap(lambda x: x.ravel() + 1)(np.ones((1,) * 34)).tolist() == [2]
    swapped, text = wrap(lambda n: (np.array(n, ">i4"), np.array([n], "U3")))(128)
    assert (swapped.dtype, swapped.item(), text.tolist()) == (np.dtype(">i4"), 128, ["128"])
