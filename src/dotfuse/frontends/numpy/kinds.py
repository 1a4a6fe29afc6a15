"""What the tracer knows to be harmless. Anything that is not named here ends the traced stretch."""

import builtins
import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, cast

import numpy as np

from dotfuse.frontends.numpy.instrument import BINARY, COMPARISONS, UNARY, tested
from dotfuse.frontends.numpy.trees import MAX_DEPTH, Static, is_container
from dotfuse.ir.types import ALL


class Method:
    """`Method("sum")(x)` is `x.sum()`."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self, owner: Any, /, *arguments: Any, **options: Any) -> Any:
        return getattr(owner, self.__name__)(*arguments, **options)


class Inlined:
    """A function that stands for its `__wrapped__` when a traced function calls it."""

    __slots__ = ()


method = lru_cache(maxsize=1024)(Method)


def natively(function: Any, /, *arguments: Any) -> Any:
    """A call that the tracer does not follow."""
    return function(*arguments)


ARRAYS = frozenset({np.ndarray, np.memmap})
SCALARS = frozenset(dtype.type for dtype in ALL)
ATOMS = frozenset({type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range, *SCALARS})
MUTABLE = frozenset({list, dict, OrderedDict, set})
VIEWS = frozenset(type(getattr(kind(), part)()) for kind in (dict, OrderedDict) for part in ("keys", "values", "items"))
# Attributes that are stored elsewhere than in a dict: slots, and those of named tuples and enumerations.
FIELDS = frozenset({MemberDescriptorType, type(vars(Static)["value"]), type(vars(Enum)["value"])})
PLAIN_LOOKUPS = (object, type, ModuleType, super, tuple, SimpleNamespace, str, int)  # of attributes
HARMLESS_CODE = {
    id(f.__code__) for f in (np.errstate.__enter__, np.errstate.__exit__, Static._replace, Static._asdict, cast)
}
PLAIN_ITERATORS = frozenset(type(iter(x)) for x in ([0], (0,), range(0), "", {0: 0}, {0: 0}.values(), {0: 0}.items()))
ARITHMETIC = frozenset({*BINARY[:13], *COMPARISONS})  # the rest work in place
OPERATORS = frozenset(
    {*BINARY, *COMPARISONS, *UNARY.values(), operator.setitem, operator.delitem, operator.contains, abs, divmod, round}
)
# These look at their operands but not inside them, and keep none.
_ASKING = (getattr, hasattr, isinstance, type, len, operator.is_, tested)
SHALLOW = frozenset(map(id, (*OPERATORS - {operator.setitem, operator.iadd, operator.ior}, *_ASKING)))
# These hold on to their operands, and iterate over them later.
ITERATORS = frozenset(
    {iter, zip, enumerate, reversed}
    | {getattr(itertools, name) for name in ("chain", "product", "islice", "pairwise", "combinations", "zip_longest")}
)

_BUILTINS = "bool bytes chr complex float frozenset int max min ord pow range set slice sorted str"
_NUMPY = (
    "array asarray asanyarray ascontiguousarray asfortranarray ndarray zeros ones empty full eye identity tri arange "
    "linspace dtype errstate finfo iinfo ndindex isscalar issubdtype promote_types broadcast_shapes indices "
    "diag_indices tril_indices triu_indices hanning hamming blackman bartlett kaiser s_ r_ c_ mgrid ogrid"
)
_PURE = [
    *(getattr(builtins, name) for name in _BUILTINS.split()),
    *(getattr(np, name) for name in _NUMPY.split()),
    *(*OPERATORS, *SCALARS, operator.index, np.fft.fftfreq, np.fft.rfftfreq),
]
_PURE_IDS = frozenset(map(id, _PURE))
_IMPURE_NUMPY = ("save", "array2string", "array_repr", "array_str")  # they use files or the printing options
_SETTINGS = (np.dtype, np.finfo, np.iinfo, np.errstate)
_DISPATCHER = type(np.sum)
SCIPY = {("scipy.special._logsumexp", name) for name in ("softmax", "log_softmax", "logsumexp")}


def is_pure(function: Any) -> bool:
    """Whether it reads and writes nothing but its operands."""
    kind = type(function)
    if id(function) in _PURE_IDS:
        return True
    if kind is np.ufunc:  # one made by frompyfunc calls Python code
        return "(vectorized)" not in function.__name__
    if kind is _DISPATCHER:
        return function.__module__.startswith("numpy") and not function.__name__.startswith(_IMPURE_NUMPY)
    if kind is BuiltinFunctionType:
        return function.__module__ in ("math", "cmath")
    return is_primitive(function) or (kind is FunctionType and (function.__module__, function.__name__) in SCIPY)


def is_primitive(function: Any) -> bool:
    return type(function) is FunctionType and function.__globals__.get("__package__") == "dotfuse.primitives"


def makes_post_op(function: Any) -> bool:
    return is_primitive(function) and function.__module__.endswith(".post")


def is_value(thing: Any) -> bool:
    """Whether it never changes and holds no array."""
    return type(thing) in ATOMS or is_pure(thing) or issubclass(type(thing), _SETTINGS)


def is_constant(thing: Any) -> bool:
    return hasattr(type(thing), "as_graph")


def is_plain_container(kind: type) -> bool:
    """Whether subscripts, loops and operators on it run no Python code."""
    if kind in MUTABLE or kind in VIEWS or kind is tuple or kind is frozenset:
        return True
    return is_container(kind) and _overrides_nothing(kind)


@lru_cache(maxsize=256)
def _overrides_nothing(record: type) -> bool:
    own = {name for base in record.__mro__[:-2] for name, member in vars(base).items() if callable(member)}
    return all(not name.startswith("__") or name in vars(Static) or name == "__annotate_func__" for name in own)


def parts_of(thing: Any) -> Iterable[Any] | None:
    """What is directly inside a container. None for anything else."""
    kind = type(thing)
    if kind is slice:
        return thing.start, thing.stop, thing.step
    if kind.__module__ == "dotfuse.primitives.graphs.chain":
        return thing.operands
    if not is_plain_container(kind):
        return None
    return [*thing, *thing.values()] if isinstance(thing, dict) else thing


def collect(things: Iterable[Any], found: list[Any], depth: int = 0) -> list[Any]:
    """All that is in `things`, at any depth, and is neither a value nor a container."""
    for thing in things:
        kind = type(thing)
        if kind in ATOMS:
            continue
        if kind is not np.ndarray and depth < MAX_DEPTH and (parts := parts_of(thing)) is not None:
            if not ATOMS.issuperset(map(type, parts)):
                collect(parts, found, depth + 1)
        elif kind is np.ndarray or not is_value(thing):
            found.append(thing)
    return found


def classes_of(owner: Any) -> tuple[type, ...]:
    """Where its attributes are looked for, apart from itself."""
    if issubclass(type(owner), super):
        classes = owner.__self_class__.__mro__
        return classes[classes.index(owner.__thisclass__) + 1 :]
    return (*owner.__mro__, *type(owner).__mro__) if issubclass(type(owner), type) else type(owner).__mro__


def class_attribute(classes: Iterable[type], name: str, default: Any = None) -> Any:
    """As it is stored, with no descriptor run."""
    for base in classes:
        if name in vars(base):
            return vars(base)[name]
    return default
