"""Runs the tests in NumPy's wheel, and notes their calls of what the library covers."""

import ast
import operator
import signal
from collections import Counter
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import BuiltinMethodType

import numpy as np
import pytest

from dotfuse.ir.types import ALL
from numpy_oracle.calls import METHODS, NAMES, UFUNC_METHODS, Call

SUITES = {
    "lib": "function_base shape_base arraypad arraysetops index_tricks nanfunctions twodim_base type_check ufunclike "
    "stride_tricks",
    "linalg": "linalg regression",
    "fft": "pocketfft helper",
    "_core": "numeric shape_base indexing item_selection einsum function_base api ufunc umath umath_complex multiarray "
    "regression",
}
MAX_SIZE, MAX_LIST = 300, 24
CALLS_PER_LINE = 6  # many tests loop over all types
SECONDS_PER_TEST = 0.5
_VALUES = (type(None), type(...), bool, int, float, complex, str, slice, range, np.dtype, type)


def _form(x):
    """What tells one way of calling from another. Raises TypeError for what is not to be replayed."""
    if getattr(x, "__module__", "").startswith("test") or getattr(getattr(x, "dtype", x), "char", "") in ("q", "Q"):
        raise TypeError  # a test's own class, or C's `long long`, which jit gives back as the equal `long`
    if type(x) is np.ndarray and x.dtype in ALL and x.size <= MAX_SIZE and max(x.strides, default=0) < 2**16:
        return x.dtype.char, tuple(min(size, 2) for size in x.shape), x.flags.c_contiguous
    if type(x) in (list, tuple) and len(x) <= MAX_LIST:
        return type(x), *dict.fromkeys(map(_form, x))
    if isinstance(x, float | complex) or (isinstance(x, np.generic) and x.dtype in ALL):
        return type(x)
    if isinstance(x, _VALUES):
        return max(-2, min(x, 2)) if type(x) is int else repr(x)
    raise TypeError


def _name_of(function):
    """Its name, if it is covered, and the arguments that are bound to it."""
    if type(function) is BuiltinMethodType:
        owner, name = function.__self__, function.__name__
        if type(owner) is np.ndarray and name in METHODS:
            return f".{name}", (owner,)
        if type(owner) is np.ufunc and name in UFUNC_METHODS and owner in NAMES:
            return f"{NAMES[owner]}.{name}", ()
    return NAMES.get(function) if type(function).__module__ in ("numpy", "builtins") else None, ()


class _Spying(ast.NodeTransformer):
    """`f(x)` becomes `spy(f, line)(x)`, and `x[key]` becomes `spy(getitem, line)(x, key)`."""

    def _spied(self, function, node):
        return ast.Call(ast.Name("_spy_", ast.Load()), [function, ast.Constant(node.lineno)], [])

    def visit_Call(self, node):
        self.generic_visit(node)
        node.func = self._spied(node.func, node)
        return node

    def visit_Subscript(self, node):
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        return ast.Call(self._spied(ast.Name("_getitem_", ast.Load()), node), [node.value, node.slice], [])


class Harvest:
    """A plugin for pytest."""

    def __init__(self):
        self.calls, self.counts = {}, Counter()

    def spy(self, function, line):
        name, bound = ("operator.getitem", ()) if function is operator.getitem else _name_of(function)
        if name is None or self.counts[name, line] >= CALLS_PER_LINE:
            return function

        def spying(*arguments, **options):
            self.note(name, line, bound + arguments, options)
            return function(*arguments, **options)

        return spying

    def note(self, name, line, arguments, options):
        if name == "operator.getitem" and (arguments[0] is np.r_ or arguments[0] is np.c_):
            name, key = "numpy.r_" if arguments[0] is np.r_ else "numpy.c_", arguments[1]
            arguments = key if type(key) is tuple else (key,)
        elif name == "operator.getitem" and type(arguments[0]) is not np.ndarray:
            return
        try:
            key = name, *map(_form, arguments), *((option, _form(x)) for option, x in options.items())
            if key not in self.calls:
                self.calls[key] = Call.of(name, arguments, options)
                self.counts[name, line] += 1
        except Exception:  # some operands cannot be stored
            self.counts[name, line] += 0.05

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self):
        signal.signal(signal.SIGALRM, lambda *_: pytest.skip("it has made enough calls"))
        signal.setitimer(signal.ITIMER_REAL, SECONDS_PER_TEST)
        try:
            return (yield)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def pytest_collection_modifyitems(self, items):
        seen = Counter()
        items[:] = [x for x in items if seen.update([key := x.nodeid.partition("[")[0]]) or seen[key] <= 40]
        items[:] = [x for x in items if not x.get_closest_marker("slow")]


def harvest():
    root, plugin, get_code = Path(np.__file__).parent, Harvest(), SourceFileLoader.get_code
    paths = [f"{root}/{suite}/tests/test_{name}.py" for suite, names in SUITES.items() for name in names.split()]

    def spied_code(loader, name):
        if loader.path not in paths:
            return get_code(loader, name)
        tree = _Spying().visit(ast.parse(loader.get_source(name)))
        return compile(ast.fix_missing_locations(tree), loader.path, "exec")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SourceFileLoader, "get_code", spied_code)
        patch.setattr("builtins._spy_", plugin.spy, raising=False)
        patch.setattr("builtins._getitem_", operator.getitem, raising=False)
        flags = "-q --assert=plain --noconftest --tb=no -rE --disable-warnings --continue-on-collection-errors"
        flags += " -p no:cacheprovider -c /dev/null"
        pytest.main([*paths, *flags.split(), "--rootdir", str(root)], [plugin])
    return list(plugin.calls.values())
