"""Proof that a function reads nothing that can change unnoticed.

The proof follows every global and closure name in the bytecode of the function and of its helpers. Each must lead to an
immutable value, a pure library function or another such helper. It gives the names to watch from then on. Anything that
it does not recognise makes it fail, which costs only speed.
"""

import builtins
import collections
import dis
import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from dotfuse.frontends.numpy.namespace import CONVERTERS, CREATORS
from dotfuse.runtime.dispatch import ABSENT, Attribute, Item

Watch = Item | Attribute
MAX_HELPERS = 2000

_IMMUTABLE = (type(None), type(...), bool, int, float, complex, str, bytes, range)
_BUILTINS = (
    "abs all any bool complex dict divmod enumerate filter float frozenset int isinstance iter len list map max min "
    "next pow range reversed round set slice sorted str sum tuple zip"
)
_NUMPY = (
    "dtype errstate finfo iinfo ndarray ndindex isscalar issubdtype promote_types broadcast_shapes indices "
    "diag_indices tril_indices triu_indices hanning hamming blackman bartlett kaiser s_ r_ c_ mgrid ogrid"
)
_LIBRARY = [
    *(getattr(builtins, name) for name in _BUILTINS.split()),
    *(vars(np)[name] for name in (*_NUMPY.split(), *CREATORS, *CONVERTERS)),
    *(np.fft.fftfreq, np.fft.rfftfreq, functools.reduce, functools.partial, operator.itemgetter),
]
_PURE_IDS = frozenset(map(id, _LIBRARY))
_PURE_MODULES = ("math", "cmath", "_operator", "itertools")
_PURE_BY_NAME = {("scipy.special._logsumexp", name) for name in ("softmax", "log_softmax", "logsumexp")}
# NumPy functions that take arrays, but use files or the printing options.
_IMPURE_NUMPY = ("save", "array2string", "array_repr", "array_str")
_FORBIDDEN_OPS = {
    *("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"),
    *("IMPORT_NAME", "LOAD_NAME", "LOAD_BUILD_CLASS", "LOAD_SUPER_ATTR"),
}
_FORBIDDEN_ATTRIBUTES = ("_", "gi_", "cr_", "ag_", "tofile", "dump", "ctypes", "keywords")
_ATTRIBUTE_OPS = ("LOAD_ATTR", "LOAD_METHOD")
_RECORD_MEMBERS = {*vars(collections.namedtuple("Record", ()))}


class Unproved(Exception):
    """The function may read something that changes."""


class _Read(NamedTuple):
    is_global: bool
    name: str
    attributes: list[str]  # those taken straight from it, as in `np.linalg.norm`


def _reads_in(code: CodeType, captured: Sequence[str]) -> Iterator[_Read]:
    chain: list[str] = []
    for step in dis.get_instructions(code):
        if step.is_jump_target:
            chain = []
        if step.opname == "EXTENDED_ARG":
            continue
        is_captured = "DEREF" in step.opname and step.argval in captured
        if step.opname in _FORBIDDEN_OPS or (is_captured and step.opname != "LOAD_DEREF"):
            raise Unproved
        if step.opname in _ATTRIBUTE_OPS:
            if step.argval.startswith(_FORBIDDEN_ATTRIBUTES):
                raise Unproved
            chain.append(step.argval)
            continue
        chain = []
        if is_captured or step.opname == "LOAD_GLOBAL":
            yield _Read(not is_captured, step.argval, chain)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _reads_in(inner, [name for name in captured if name in inner.co_freevars])


@lru_cache(maxsize=1024)
def _reads(code: CodeType) -> list[_Read]:
    return list(_reads_in(code, code.co_freevars))


def _is_plain_record(kind: type) -> bool:
    """Whether it is a named tuple with no methods or class attributes of its own."""
    fields = getattr(kind, "_fields", None)
    if kind.__bases__ != (tuple,) or fields is None:
        return False
    added = vars(kind).keys() - _RECORD_MEMBERS - set(fields)
    return all(name.startswith("__") and not callable(vars(kind)[name]) for name in added)


def _is_pure_class(kind: type) -> bool:
    if issubclass(kind, np.generic):
        return kind.__module__ in ("numpy", "ml_dtypes")
    is_exception = issubclass(kind, Exception) and kind.__module__ == "builtins"
    return is_exception or kind.__module__ == "itertools" or _is_plain_record(kind)


def _is_inert(value: Any) -> bool:
    """Whether it is immutable with nothing more inside, or a pure library function."""
    kind = type(value)
    if kind in _IMMUTABLE or id(value) in _PURE_IDS or isinstance(value, np.number | np.bool_ | np.dtype):
        return True
    if isinstance(value, type):
        return _is_pure_class(value)
    if kind is np.ufunc:  # one made by frompyfunc calls Python code
        return any("O" not in loop for loop in value.types)
    if kind is type(np.sum):
        return value.__module__.startswith("numpy") and not value.__name__.startswith(_IMPURE_NUMPY)
    if kind is BuiltinFunctionType:
        return value.__module__ in _PURE_MODULES
    if kind is FunctionType:
        module = value.__globals__.get("__name__", "")
        return module.startswith("dotfuse.primitives.") or (module, value.__name__) in _PURE_BY_NAME
    return hasattr(kind, "as_graph") or (kind.__module__ == "ml_dtypes" and isinstance(value, np.generic))


class _Proof:
    def __init__(self) -> None:
        self.watches: dict[tuple[int, str], Watch] = {}
        self.seen: dict[int, Any] = {}

    def item(self, holder: dict[str, Any], name: str) -> Any:
        value = holder.get(name, ABSENT)
        self.watches[id(holder), name] = Item(holder, name, value)
        return value

    def attribute(self, holder: Any, name: str) -> Any:
        try:
            value = getattr(holder, name)
        except ValueError:  # a closure's variable has no value yet
            raise Unproved from None
        self.watches[id(holder), name] = Attribute(holder, name, value)
        return value

    def reached_by(self, function: Any) -> Iterator[Any]:
        code = self.attribute(function, "__code__")
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if type(function.__globals__) is not dict:
            raise Unproved
        for is_global, name, attributes in _reads(code):
            value = self.item(function.__globals__, name) if is_global else self.attribute(cells[name], "cell_contents")
            if value is ABSENT:
                value = self.item(function.__builtins__, name)
            for attribute in attributes:
                if isinstance(value, ModuleType):
                    getattr(value, attribute, None)  # some are loaded at first use
                    value = self.item(vars(value), attribute)
            yield value
        if function.__defaults__:
            yield self.attribute(function, "__defaults__")
        if defaults := function.__kwdefaults__:
            self.attribute(function, "__kwdefaults__")
            yield from (self.item(defaults, name) for name in defaults)

    def parts_of(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if kind in (tuple, frozenset) or _is_plain_record(kind):
            return value
        if kind is slice:
            return value.start, value.stop, value.step
        if any(not name.startswith("__") for name in getattr(value, "__dict__", ())):  # such as `helper.scale`
            raise Unproved
        if kind is FunctionType:
            return self.reached_by(value)
        if kind is partial:
            return [value.func, value.args, *(self.item(value.keywords, name) for name in value.keywords)]
        if kind.__module__ == "dotfuse.frontends.numpy.jit":
            return [value.__wrapped__]
        raise Unproved


def prove(roots: Iterable[Any]) -> list[Watch] | None:
    """What must stay as it is for `roots`, which are functions and values, to behave as they do now."""
    proof, waiting = _Proof(), list(roots)
    try:
        while waiting:
            value = waiting.pop()
            if id(value) not in proof.seen and not _is_inert(value):
                proof.seen[id(value)] = value
                if len(proof.seen) > MAX_HELPERS:
                    return None
                waiting += proof.parts_of(value)
    except Unproved:
        return None
    return list(proof.watches.values())


def still_hold(watches: Iterable[Watch]) -> bool:
    try:
        for watch in watches:
            holder, name, expected = watch
            if (holder.get(name, ABSENT) if type(watch) is Item else getattr(holder, name)) is not expected:
                return False
    except ValueError:  # a closure's variable was deleted
        return False
    return True
