"""From a step of the user's function to its rule, for the functions that NumPy would not hand over too."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from dotfuse.frontends.numpy import blame, kinds
from dotfuse.frontends.numpy.array import FUNCTIONS, Partial, Proxy, Traced, dispatch, eagerly, holds_unknown
from dotfuse.frontends.numpy.library.forms import implements
from dotfuse.frontends.numpy.library.operands import lift
from dotfuse.frontends.numpy.scalars import Number

# These are often given a list of arrays in place of an array.
_LIST_TAKERS = (
    "sum prod mean average std var median max min argmax argmin any all amax amin nansum nanmean nanmax nanmin ptp "
    "cumsum cumprod diff sort argsort clip round dot inner outer cross where diag reshape ravel transpose squeeze tile "
    "cov corrcoef quantile percentile norm solve det inv take repeat copy"
)
_TAKE_LISTS = frozenset(_LIST_TAKERS.split())
_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.full)
_FILLED = {np.zeros: 0, np.empty: 0, np.ndarray: 0, np.ones: 1, np.zeros_like: 0, np.empty_like: 0, np.ones_like: 1}
_CONVERSIONS = (bool, int, float, complex, range, slice, operator.index)  # a traced array says why it cannot be one


def _has_live_float(arguments: Sequence[Any]) -> bool:
    return any(type(x) is Number and type(x.value) is float and x.is_live for x in arguments)


def traced_call(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    first = arguments[0] if arguments else None
    if function is operator.getitem and (first is np.r_ or first is np.c_):
        return _joined(first, arguments[1])
    is_member = type(function) is kinds.Method or function is getattr or function is len
    is_operator = function in kinds.OPERATORS
    if is_operator or (is_member and type(first) is not np.ufunc):
        if function in (operator.getitem, operator.setitem) and not isinstance(first, Proxy):
            return dispatch(function, arguments, options)
        if any(isinstance(x, Proxy) for x in arguments):
            return function(*arguments, **options)
    if kinds.is_primitive(function):
        return function(*arguments, **options)
    is_unknown = holds_unknown(arguments) or holds_unknown(options.values())
    is_number = function in kinds.SCALARS and len(arguments) == 1
    if is_number and (is_unknown or (issubclass(function, np.floating) and _has_live_float(arguments))):
        converted = dispatch(np.asarray, (first, function), {}, force=True)
        return converted if converted.shape else converted[()]
    is_ufunc = type(function) is np.ufunc or (is_member and type(first) is np.ufunc)
    if is_unknown and (is_ufunc or is_operator or function.__name__ in _TAKE_LISTS):
        arguments = [
            lift(x) if type(x) in (list, tuple) and holds_unknown(x) and _stacks(function, x, arguments) else x
            for x in arguments
        ]
    if is_ufunc and options.get("out") is ...:  # NumPy would drop it before it asks the rule
        raise blame.unsupported("out=...")
    if is_ufunc and any(isinstance(x, Proxy) for x in arguments):
        return function(*arguments, **options)
    if not is_unknown and not (function in _CONVERTERS and _has_live_float(arguments)):
        return _known_result(function, arguments, options)
    if function in _CONVERSIONS or is_member or is_operator or getattr(function, "__module__", "") == "math":
        return function(*arguments, **options)
    if parts := [x for x in kinds.collect((arguments, options), []) if isinstance(x, Partial)]:
        return parts[0].__array_function__(function, (), arguments, options)
    if (name := (function.__module__, function.__name__)) in kinds.SCIPY:
        return FUNCTIONS[name[1]](*arguments, **options)
    return dispatch(function, arguments, options, force=True)


def _stacks(function: Any, items: Any, arguments: Sequence[Any]) -> bool:
    return not (function.__name__ == "at" and any(items is x for x in arguments[1:3]))  # its target and indices


def _known_result(function: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    if function is np.ndarray and (len(arguments) > 2 or not options.keys() <= {"shape", "dtype", "order"}):
        raise blame.unsupported("numpy.ndarray over a buffer")
    zeroed = {np.empty: np.zeros, np.ndarray: np.zeros, np.empty_like: np.zeros_like}.get(function, function)
    made = eagerly(zeroed, arguments, options)
    if type(made) is Traced and function in _FILLED:
        made.storage.fill = _FILLED[function]
    return made


def _joined(joiner: Any, key: Any) -> Any:
    """`np.r_[key]` and `np.c_[key]`."""
    parts: Sequence[Any] = key if type(key) is tuple else (key,)
    if any(isinstance(part, str) for part in parts):
        raise blame.unsupported("numpy.r_ or numpy.c_ with a directive")
    if not holds_unknown(parts):
        return eagerly(joiner.__getitem__, (key,), {})
    parts = [np.r_[x] if isinstance(x, slice) else lift(x) if isinstance(x, list | tuple) else x for x in parts]
    dtype = np.result_type(*parts)
    arrays = [dispatch(np.array, (part, dtype), {"ndmin": 1}) for part in parts]
    if joiner is np.r_:
        return np.concatenate(arrays)
    return np.concatenate([x[:, None] if x.ndim == 1 else x for x in arrays], -1)


implements(np.isscalar)(lambda element: type(element) is Traced and element.is_scalar)
