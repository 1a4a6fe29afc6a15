"""Integer ops, with a defined result where the machine's instruction would trap or LLVM's would give poison."""

from dotfuse.codegen.llvm.values import Value, mangled
from dotfuse.ir.types import F32, F64, PRED, S32, SIGNED, signed_like, unsigned_like


def _width(x: Value) -> int:
    return 8 * x.dtype.itemsize


def _unsigned(x: Value) -> Value:
    return x.bitcast(unsigned_like(x.dtype))


def _defined_everywhere(name: str, x: Value) -> Value:
    return x.b.call(f"llvm.{name}.{mangled(x.dtype, x.lanes)}", x.dtype, x.lanes, x, x.b.constant(False, PRED))


def absolute(x: Value) -> Value:
    return _defined_everywhere("abs", x) if x.dtype in SIGNED else x


def count_leading_zeros(x: Value) -> Value:
    return _defined_everywhere("ctlz", x)


def sign(x: Value) -> Value:
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def divide(x: Value, y: Value) -> Value:
    b = x.b
    if y.known is not None and int(y.known) not in (0, -1):
        return x // y
    is_minus_one = y.eq(-1) if x.dtype in SIGNED else b.constant(False, PRED)
    safe = b.select(y.eq(0) | is_minus_one, 1, y)
    if x.dtype.itemsize == 8 or x.lanes == y.lanes == 1:
        quotient = x // safe
    elif x.dtype.itemsize == 4:  # there is no vector division of integers, but that of wider floats is exact enough
        quotient = (x.cast(F64) / safe.cast(F64)).cast(x.dtype)
    else:
        quotient = (x.cast(F32) / safe.cast(F32)).cast(S32).cast(x.dtype)
    return b.select(y.eq(0), -1, b.select(is_minus_one, -x, quotient))


def remainder(x: Value, y: Value) -> Value:
    return x - divide(x, y) * y


def whole_power(x: Value, exponent: int) -> Value:
    total = x.b.constant(1, x.dtype)
    for bit in reversed(f"{exponent:b}"):
        total, x = total * x if bit == "1" else total, x * x
    return total


def power(x: Value, y: Value) -> Value:
    if y.known is not None and y.known >= 0:
        return whole_power(x, int(y.known))
    b, total, square = x.b, x.b.constant(1, x.dtype), x
    for place in range(_width(x)):
        total, square = b.select((y & 1 << place).ne(0), total * square, total), square * square
    return b.select((y < 0) & absolute(x).ne(1), 0, total)


def shift_left(x: Value, count: Value) -> Value:
    return x.b.select(_unsigned(count) < _width(x), x << count, 0)


def shift_right_logical(x: Value, count: Value) -> Value:
    return x.b.select(_unsigned(count) < _width(x), _unsigned(x) >> _unsigned(count), 0).bitcast(x.dtype)


def shift_right_arithmetic(x: Value, count: Value) -> Value:
    signed, count = signed_like(x.dtype), _unsigned(count)
    if count.known is None or count.known >= _width(x):
        count = x.b.intrinsic("umin", count, _width(x) - 1)
    return (x.bitcast(signed) >> count.bitcast(signed)).bitcast(x.dtype)
