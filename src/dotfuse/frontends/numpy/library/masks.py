"""`x[mask]`, whose length depends on values. It is kept at full size, beside its mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dotfuse.frontends.numpy import blame
from dotfuse.frontends.numpy.array import Dispatching, Partial, Traced, traced
from dotfuse.frontends.numpy.library.forms import implements
from dotfuse.frontends.numpy.library.nodes import fail_if
from dotfuse.frontends.numpy.library.operands import cast, operand
from dotfuse.ir.build import identity
from dotfuse.ir.types import PRED

_REDUCTIONS = {np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all, np.max, np.min, np.amax, np.amin}
_HINT = (
    "Keep the shape with np.where(mask, x, 0), count with mask.sum(), reduce the selection, "
    "or assign it through the same mask."
)


class Selection(Dispatching, Partial):
    """It can be used elementwise, reduced, and assigned through the same mask."""

    __slots__ = ("dims", "mask", "values")

    def __init__(self, values: Traced, mask: Traced, dims: range) -> None:
        """`mask` has the rank of `values`, and size 1 outside `dims`."""
        self.values, self.mask, self.dims = values, mask, dims
        super().__init__(f"the length of a masked selection from {blame.describe(values)} depends on values", _HINT)

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    def astype(self, dtype: Any) -> "Selection":
        return Selection(np.astype(self.values, dtype), self.mask, self.dims)  # type: ignore[call-overload]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        function = getattr(np, name, None)
        if function not in _REDUCTIONS:
            self.plain()
        return lambda *arguments, **options: self._reduce(function, *arguments, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        if function in (np.where, np.clip):
            return map_selections(function, arguments, options)
        if function not in _REDUCTIONS:
            self.plain()
        return self._reduce(function, *arguments[1:], **options)

    def _reduce(self, function: Any, axis: Any = None, **options: Any) -> Any:
        if (axis is not None and axis != self.dims.start) or not options.keys() <= {"dtype", "ddof", "initial"}:
            self.plain()
        axis = None if axis is None else tuple(self.dims)
        if function in (np.max, np.min, np.amax, np.amin) and "initial" not in options:
            cause = f"the {function.__name__} of an empty selection is not defined"
            fail_if(~np.any(self.mask), blame.ShapeError, cause)
            largest = function in (np.max, np.amax)
            options["initial"] = identity("maximum" if largest else "minimum", self.dtype)[()]
        return function(self.values, axis, where=self.mask, **options)

    def spread(self, other: Any) -> Any:
        """An operand that goes with this selection, as one that goes with its full-sized values."""
        if type(other) is Selection:
            if other.dims == self.dims and other.mask.node is self.mask.node:
                return other.values
        elif other is None:
            return None
        elif type(x := operand(other)) is not Traced or x.ndim <= self.values.ndim - self.dims.stop:
            return x
        self.plain()


class Nonzero(Partial):
    """`np.nonzero(mask)`, which is good only as an index, where it means what the mask does."""

    __slots__ = ("mask",)

    def __init__(self, mask: Any) -> None:
        super().__init__("the number of nonzero elements depends on values", _HINT)
        self.mask = traced(cast(mask, PRED).node)


@implements(np.argwhere, np.unique, np.extract, np.trim_zeros)
def _refuse(*arguments: Any, **options: Any) -> Any:
    return Partial("the shape of this result depends on values", _HINT).plain()


implements(np.nonzero)(lambda a: (Nonzero(a),) if a.ndim == 1 else Nonzero(a))
implements(np.flatnonzero)(lambda a: Nonzero(a.ravel()))


def map_selections(function: Any, inputs: Sequence[Any], options: dict[str, Any]) -> Selection:
    first = next(x for x in inputs if type(x) is Selection)
    if getattr(function, "signature", None) or getattr(function, "nout", 1) > 1 or options.keys() - {"out", "dtype"}:
        first.plain()
    arrays = [first.spread(x) for x in inputs]
    if function is np.power and type(inputs[1]) is Selection:  # an exponent that is left out must not be refused
        arrays[1] = np.where(first.mask, arrays[1], 1)
    if "out" in options:
        function(*arrays, **options | {"out": first.spread(options["out"][0])})
        return options["out"][0]
    return Selection(function(*arrays, **options), first.mask, first.dims)
