"""The operators of Python numbers that are passed as arguments."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dotfuse.arrays.elementwise import eq
from dotfuse.frontends.numpy.array import Proxy, traced
from dotfuse.frontends.numpy.blame import DivisionError
from dotfuse.frontends.numpy.scalars import Number, plain_number
from dotfuse.ir import build, ops
from dotfuse.ir.types import F64

# Python's arithmetic on floats is the CPU's, so it can stay in the compiled code.
_FLOAT_OPS = {operator.add: "add", operator.sub: "subtract", operator.mul: "multiply", operator.truediv: "divide"}


def _arithmetic(function: Any, *operands: Any) -> Any:
    numbers = [x for x in operands if type(x) is Number and x.is_live]
    values = [x.value if type(x) is Number else x for x in operands]
    kinds = set(map(type, values))
    if not numbers or function not in _FLOAT_OPS or float not in kinds or not kinds <= {int, float}:
        return function(*map(plain_number, operands))
    trace, value = numbers[0].trace, function(*values)
    nodes = [
        trace.emit(build.cast, x.array.node, F64) if type(x) is Number and x.is_live else trace.number(v, F64)
        for x, v in zip(operands, values, strict=True)
    ]
    if function is operator.truediv and operands[1] is numbers[-1]:
        trace.check(trace.emit(eq, nodes[1], 0), DivisionError, "float division by zero")
    result = traced(trace.emit(ops.elementwise, _FLOAT_OPS[function], *nodes))
    return Number(value, result, numbers[0].roots | numbers[-1].roots, trace)


def _binary(function: Any, ufunc: np.ufunc, reflected: bool) -> Callable[..., Any]:
    def method(self: Number, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if type(other) is not Number and (isinstance(other, Proxy) or hasattr(type(other), "__array_ufunc__")):
            return self.__array_ufunc__(ufunc, "__call__", *operands)
        return _arithmetic(function, *operands)

    return method


def _looking(function: Any) -> Callable[..., Any]:
    return lambda self, *more: function(self.plain(), *more)


ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "divmod": np.divmod, "pow": np.power, "matmul": np.matmul, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip

for _name, _ufunc in (ARITHMETIC | COMPARISONS).items():
    _function = getattr(operator, f"__{_name}__", divmod)
    setattr(Number, f"__{_name}__", _binary(_function, _ufunc, reflected=False))
    if _name in ARITHMETIC:
        setattr(Number, f"__r{_name}__", _binary(_function, _ufunc, reflected=True))
for _function in (
    *(bool, int, float, complex, hash, repr, str, format, round, abs),
    *(operator.index, operator.pos, operator.invert, math.floor, math.ceil, math.trunc),
):
    setattr(Number, f"__{_function.__name__}__", _looking(_function))
