"""Fitting vectors of any width to the target's registers, and the AVX-512 instructions that LLVM never picks itself."""

from collections.abc import Callable, Sequence
from functools import partial, wraps

from dotfuse.codegen.llvm.builder import Builder
from dotfuse.codegen.llvm.values import Pointer, Value, mangled
from dotfuse.ir.types import F32, PRED, S32, S64, U8, U16
from dotfuse.targets.families import Ability

Function = Callable[..., Value]


def has_table_maths(b: Builder) -> bool:
    return Ability.TABLE_MATHS in b.target.abilities


def by_register(function: Function, *arguments: Value) -> Value:
    """Apply `function` to one whole register at a time. Spare lanes repeat the last one."""
    b = arguments[0].b
    lanes, width = max(x.lanes for x in arguments), b.target.lanes(arguments[0].dtype)
    parts = []
    for start in range(0, lanes, width):
        picks = [min(lane, lanes - 1) for lane in range(start, start + width)]
        whole = function(*(b.splat(x, width) if x.lanes == 1 else b.shuffle(x, picks) for x in arguments))
        parts.append(b.part(whole, 0, min(width, lanes - start)))
    return b.concatenate(parts)


def outlined(function: Function) -> Function:
    """Write `function` once in the module and call it, so that it may branch and loop while its callers do not."""

    def call(*arguments: Value) -> Value:
        b, x = arguments[0].b, arguments[0]
        name = f"maths.{function.__name__}.{mangled(x.dtype, x.lanes)}"
        if name not in b.module.functions:
            inner = b.module.function(name, [], x.type, inner=True)
            inner.parameters = [Value(inner, f"%p{i}", x.dtype, x.lanes, 0) for i in range(len(arguments))]
            inner.leave(function(*inner.parameters))
        return b.call(name, x.dtype, x.lanes, *arguments)

    return wraps(function)(partial(by_register, call))


def any_lane(mask: Value) -> Value:
    if mask.lanes == 1:
        return mask
    return mask.b.call(f"llvm.vector.reduce.or.{mangled(PRED, mask.lanes)}", PRED, 1, mask)


def avx512(name: str, *operands: Value, control: int | None = None) -> Value:
    """An unmasked instruction such as "scalef" on whole registers. `control` is its immediate byte."""
    x = operands[0]
    b, suffix, mask = x.b, "ps" if x.dtype == F32 else "pd", U16 if x.dtype == F32 else U8
    immediate = [] if control is None else [b.constant(control, S32)]
    current_rounding = b.constant(4, S32)
    arguments = [*b.matched(*operands), *immediate, x, b.constant(-1, mask), current_rounding]
    return b.call(f"llvm.x86.avx512.mask.{name}.{suffix}.512", x.dtype, x.lanes, *arguments)


def look_up(table: Sequence[float], index: Value) -> Value:
    """Entries of a table of 16 or 32 f32s, by the low bits of each lane of one AVX-512 register."""
    b, index = index.b, index.bitcast(S32)
    low = b.vector(table[:16], F32)
    if len(table) == 16:
        return b.call("llvm.x86.avx512.permvar.sf.512", F32, 16, low, index)
    return b.call("llvm.x86.avx512.vpermi2var.ps.512", F32, 16, low, index, b.vector(table[16:], F32))


def _count_lanes(mask: Value) -> Value:
    b = mask.b
    packed = b.compute(f"bitcast {mask} to i{mask.lanes}", S64, 1, mask)
    return b.intrinsic("ctpop", b.compute(f"zext i{mask.lanes} {packed.ref} to i64", S64, 1, packed))


def store_selected(at: Pointer, x: Value, mask: Value) -> Value:
    """Store the lanes in `mask` side by side, and give their number. A whole vector's room may be overwritten."""
    b, count = x.b, x.b.index(0)
    width = min(b.target.lanes(x.dtype), x.lanes) if has_table_maths(b) else 1
    for start in range(0, x.lanes, width):
        part, chosen = b.part(x, start, width), b.part(mask, start, width)
        if width > 1:
            name = f"llvm.x86.avx512.mask.compress.{mangled(x.dtype, width)}"
            part = b.call(name, x.dtype, width, part, b.constant(0, x.dtype, width), chosen)
        b.store(at + count, part)
        count += _count_lanes(chosen) if width > 1 else chosen.cast(S64)
    return count
