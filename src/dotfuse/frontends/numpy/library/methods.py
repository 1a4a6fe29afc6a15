"""The operators, methods and attributes of ndarray, for traced arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import Partial, Traced, dispatch
from dotfuse.frontends.numpy.library.functions.shapes import real_view
from dotfuse.frontends.numpy.library.functions.ufuncs import apply_ufunc
from dotfuse.frontends.numpy.library.masks import Selection
from dotfuse.frontends.numpy.library.numbers import ARITHMETIC, COMPARISONS
from dotfuse.ir.types import PRED

_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}
# Methods that are the NumPy function of the same name.
_FUNCTIONS = (
    "all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max mean min nonzero prod put ravel "
    "repeat round searchsorted squeeze std sum swapaxes take trace var"
)


def _declines(other: Any) -> bool:
    """Whether the other operand asks to handle arithmetic with arrays itself."""
    return getattr(type(other), "__array_ufunc__", True) is None and not hasattr(other, "as_graph")


def _forward(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if type(other) in (list, tuple, str) and self.__class__ is not np.ndarray:  # a scalar may repeat a sequence
            self.item()
        if other is None and ufunc in (np.equal, np.not_equal):
            return np.full_like(self, ufunc is np.not_equal, PRED)[()]
        is_square = ufunc is np.power and type(other) is int and other == 2
        if is_square and self.dtype == PRED and isinstance(self, np.ndarray):
            return np.square(self)  # NumPy's own shortcut, which has another type
        return NotImplemented if _declines(other) else apply_ufunc(ufunc, "__call__", (self, other), {})

    return method


def _reflected(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: apply_ufunc(ufunc, "__call__", (other, self), {})


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        is_scalar = type(self) is Traced and self.is_scalar
        return apply_ufunc(ufunc, "__call__", (self, other), {} if is_scalar else {"out": (self,)})

    return method


def _unary(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self: apply_ufunc(ufunc, "__call__", (self,), {})


def _method(function: Any) -> Callable[..., Any]:
    return lambda *arguments, **options: dispatch(function, arguments, options)


def _sequence(items: tuple[Any, ...]) -> Any:
    """Sizes or axes, which a method takes either spread out or together."""
    return items[0] if len(items) == 1 else items


def _copy(self: Any, order: str = "C") -> Any:
    return self.astype(self.dtype, order)


def _ordering(function: Callable[..., Any], place: int) -> Callable[..., None]:
    """A method that reorders the array, from a function that gives its new value. `place` is that of the axis."""

    def method(self: Any, *arguments: Any, **options: Any) -> None:
        if options.get("axis", arguments[place] if len(arguments) > place else -1) is None:
            raise blame.dtype_error("an array cannot be flattened in place")
        self[...] = function(self, *arguments, **options)

    return method


def _fill(self: Any, value: Any, /) -> None:
    if np.ndim(value):
        raise blame.unsupported("fill with an array")
    self[...] = value


class _Flat(Partial):
    """`x.flat`."""

    def __init__(self, array: Any) -> None:
        super().__init__("this use of flat cannot be traced")
        self.array = array

    def __getitem__(self, key: Any) -> Any:
        return self.array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        flat = self.array.flatten()
        flat[key] = value
        self.array[...] = flat.reshape(self.array.shape)


class _Flags(Partial):
    """Those of `x.flags` that follow from its layout."""

    def __init__(self, array: Any) -> None:
        super().__init__("this use of flags cannot be traced")
        flags = real_view(array).stand_in()[0].flags
        self.c_contiguous, self.f_contiguous, self.writeable = flags.c_contiguous, flags.f_contiguous, flags.writeable


_MEMBERS: dict[str, Any] = {
    **{name: _method(getattr(np, name)) for name in _FUNCTIONS.split()},
    "astype": _method(np.ndarray.astype),
    "view": _method(np.ndarray.view),
    "reshape": lambda self, *shape, **options: dispatch(np.reshape, (self, _sequence(shape)), options),
    "transpose": lambda self, *axes: dispatch(np.transpose, (self, _sequence(axes) if axes else None), {}),
    "flatten": lambda self, order="C": _copy(np.ravel(self, order)),
    "clip": lambda self, min=None, max=None, out=None, **options: np.clip(self, min, max, out, **options),
    "choose": lambda self, choices, /, **options: np.choose(self, choices, **options),
    "compress": lambda self, condition, *more, **options: np.compress(condition, self, *more, **options),
    **dict.fromkeys(("conj", "conjugate"), lambda self: np.conjugate(self) if self.dtype.kind == "c" else self),
    "copy": _copy,
    "__copy__": lambda self: _copy(self, "K"),
    "__deepcopy__": lambda self, memo: _copy(self, "K"),
    "__contains__": lambda self, value: bool(np.any(self == value)),
    "__round__": lambda self, digits=None: round(float(self)) if digits is None else np.round(self, digits),
    "__array_namespace__": lambda self, api_version=None: np,
    "fill": _fill,
    "sort": _ordering(np.sort, 0),
    "partition": _ordering(np.partition, 1),
    "T": property(_method(np.transpose)),
    "mT": property(_method(np.matrix_transpose)),
    "real": property(np.real),
    "imag": property(np.imag),
    "flat": property(_Flat),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.size * self.dtype.itemsize),
    "strides": property(lambda self: real_view(self).strides),
    "flags": property(_Flags),
    "device": "cpu",
}
for _name, _member in _MEMBERS.items():
    setattr(Traced, _name, _member)
for _class in (Traced, Selection):
    for _name, _ufunc in (ARITHMETIC | COMPARISONS).items():
        setattr(_class, f"__{_name}__", _forward(_ufunc))
    for _name, _ufunc in ARITHMETIC.items():
        setattr(_class, f"__r{_name}__", _reflected(_ufunc))
        setattr(_class, f"__i{_name}__", _in_place(_ufunc))
    for _name, _ufunc in _UNARY.items():
        setattr(_class, f"__{_name}__", _unary(_ufunc))
