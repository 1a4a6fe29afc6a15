"""Typed LLVM values. Operators on them write instructions.

Narrow floats and complex numbers are held as integers of the same width, so every type can be loaded, stored,
shuffled and selected. Arithmetic is for pred, integers, f32 and f64.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dotfuse.ir.types import F32, F64, INTEGERS, PRED, SIGNED, DType

Builder = Any  # which makes values, and so is written after them
# LLVM cannot see that a vector is constant if it was spread in another block, and would shift by a register.
_FOLDED = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_SCALAR_TYPES = {PRED: "i1", F32: "float", F64: "double"}


def llvm_type(dtype: DType, lanes: int = 1) -> str:
    element = _SCALAR_TYPES.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def mangled(dtype: DType, lanes: int) -> str:
    """The type as it is spelled in the name of an overloaded intrinsic."""
    element = {"float": "f32", "double": "f64"}.get(llvm_type(dtype), llvm_type(dtype))
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(value: Any, dtype: DType) -> str:
    if dtype == PRED:
        return "true" if value else "false"
    if dtype.kind in "iu":
        half = 1 << (8 * dtype.itemsize - 1)
        return str((int(value) + half) % (2 * half) - half)
    array = np.array(value, dtype)
    if dtype == F32 and np.isnan(array):  # widening by hand keeps the payload
        bits = int(array.view(np.uint32))
        return f"0x{(bits >> 31) << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29:016X}"
    if dtype in (F32, F64):
        return f"0x{int(array.astype(F64).view(np.uint64)):016X}"
    return str(int.from_bytes(array.tobytes(), "little", signed=True))


class Operand:
    """Anything that an instruction can take. `depth` is that of the scope that defines it."""

    __slots__ = ("b", "depth", "dtype", "ref", "type")

    def __init__(self, b: Builder, ref: str, type: str, dtype: DType, depth: int) -> None:
        self.b, self.ref, self.type, self.dtype, self.depth = b, ref, type, dtype, depth

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a value in generated code has no truth while the code is being written")


class Pointer(Operand):
    """The address of an element of `dtype`. Adding to it counts elements."""

    __slots__ = ()

    def __add__(self, offset: Value | int) -> Pointer:
        if isinstance(offset, int):
            if offset == 0:
                return self
            offset = self.b.index(offset)
        text = f"getelementptr [{self.dtype.itemsize} x i8], {self}, {offset}"
        ref, depth = self.b.pure(text, self, offset)
        return Pointer(self.b, ref, "ptr", self.dtype, depth)

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.b, self.ref, "ptr", dtype, self.depth)


def _operator(
    floating: str, signed: str, unsigned: str, gives: DType | None = None, *, reflected: bool = False
) -> Callable[[Value, Any], Value]:
    def write(x: Value, other: Any) -> Value:
        opcode = x._pick(floating, signed, unsigned)
        return x._binary(opcode, other, x, gives) if reflected else x._binary(opcode, x, other, gives)

    return write


class Value(Operand):
    """A scalar, or a vector of any number of lanes. Scalars and Python numbers spread to fit the other operand."""

    __slots__ = ("known", "lanes")
    __array_ufunc__ = None  # NumPy scalars leave their operators to us

    def __init__(self, b: Builder, ref: str, dtype: DType, lanes: int, depth: int, known: Any = None) -> None:
        super().__init__(b, ref, llvm_type(dtype, lanes), dtype, depth)
        self.lanes = lanes
        self.known = known  # the number in every lane, if this is a constant

    def _pick(self, floating: str, signed: str, unsigned: str) -> str:
        return floating if self.dtype in (F32, F64) else signed if self.dtype in SIGNED else unsigned

    def _binary(self, opcode: str, lhs: Any, rhs: Any, dtype: DType | None = None) -> Value:
        x, y = self.b.matched(lhs, rhs)
        if opcode in _FOLDED and x.known is not None and y.known is not None:
            return x._wrapped(_FOLDED[opcode](int(x.known), int(y.known)), x.dtype)
        return self.b.compute(f"{opcode} {x}, {y.ref}", x.dtype if dtype is None else dtype, x.lanes, x, y)

    def _wrapped(self, number: int, dtype: DType) -> Value:
        lowest = -(1 << 8 * dtype.itemsize - 1) * (dtype in SIGNED)
        return self.b.constant((number - lowest) % (1 << 8 * dtype.itemsize) + lowest, dtype, self.lanes)

    def _is_integer(self, other: Any, number: int) -> bool:
        return type(other) is int and other == number and self.dtype.kind in "iu"

    def __add__(self, other: Any) -> Value:
        return self if self._is_integer(other, 0) else self._binary(self._pick("fadd", "add", "add"), self, other)

    def __sub__(self, other: Any) -> Value:
        return self if self._is_integer(other, 0) else self._binary(self._pick("fsub", "sub", "sub"), self, other)

    def __mul__(self, other: Any) -> Value:
        return self if self._is_integer(other, 1) else self._binary(self._pick("fmul", "mul", "mul"), self, other)

    def __floordiv__(self, other: Any) -> Value:
        """The machine's division: it rounds towards zero, and may trap."""
        return self if self._is_integer(other, 1) else self._binary(self._pick("", "sdiv", "udiv"), self, other)

    __rsub__ = _operator("fsub", "sub", "sub", reflected=True)
    __truediv__ = _operator("fdiv", "", "")
    __rtruediv__ = _operator("fdiv", "", "", reflected=True)
    __rfloordiv__ = _operator("", "sdiv", "udiv", reflected=True)
    __mod__ = _operator("", "srem", "urem")
    __rmod__ = _operator("", "srem", "urem", reflected=True)
    __and__ = _operator("", "and", "and")
    __or__ = _operator("", "or", "or")
    __xor__ = _operator("", "xor", "xor")
    __lshift__ = _operator("", "shl", "shl")
    __rshift__ = _operator("", "ashr", "lshr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult", PRED)
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule", PRED)
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt", PRED)
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge", PRED)
    eq = _operator("fcmp oeq", "icmp eq", "icmp eq", PRED)
    ne = _operator("fcmp une", "icmp ne", "icmp ne", PRED)  # true where either side is NaN
    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __neg__(self) -> Value:
        return self.b.compute(f"fneg {self}", self.dtype, self.lanes, self) if self.dtype in (F32, F64) else 0 - self

    def __abs__(self) -> Value:
        """Of a float."""
        return self.b.intrinsic("fabs", self)

    def __invert__(self) -> Value:
        return self ^ -1

    def cast(self, dtype: DType) -> Value:
        """LLVM's plain conversion. A float that is out of an integer's range gives an undefined value."""
        if dtype == self.dtype:
            return self
        if dtype == PRED:
            return self.ne(0)
        if self.known is not None and self.dtype in INTEGERS and dtype in INTEGERS:
            return self._wrapped(self._wrapped(int(self.known), self.dtype).known, dtype)
        old, new = 0 if self.dtype == PRED else self.dtype.itemsize, dtype.itemsize
        if dtype in (F32, F64):
            opcode = self._pick("fpext" if new > old else "fptrunc", "sitofp", "uitofp")
        elif self.dtype in (F32, F64):
            opcode = "fptosi" if dtype in SIGNED else "fptoui"
        elif new == old:
            return self.bitcast(dtype)
        else:
            opcode = "trunc" if new < old else self._pick("", "sext", "zext")
        return self.b.compute(f"{opcode} {self} to {llvm_type(dtype, self.lanes)}", dtype, self.lanes, self)

    def bitcast(self, dtype: DType) -> Value:
        """The same bits as another type. The number of lanes changes with the width."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        if llvm_type(dtype, lanes) == self.type:
            if self.known is not None and self.dtype in INTEGERS and dtype in INTEGERS:
                return self._wrapped(int(self.known), dtype)
            return Value(self.b, self.ref, dtype, lanes, self.depth)
        return self.b.compute(f"bitcast {self} to {llvm_type(dtype, lanes)}", dtype, lanes, self)


Index = Value | int


class FirstLanes(Value):
    """A mask that holds in its first `count` lanes, of which there are at least `sure`."""

    __slots__ = ("count", "sure")

    def __init__(self, mask: Value, count: Index, sure: int) -> None:
        super().__init__(mask.b, mask.ref, PRED, mask.lanes, mask.depth)
        self.count, self.sure = count, sure
