"""A register tile: sums that stay in registers while steps of rows and of a panel are multiplied into them."""

from collections.abc import Iterable, Sequence

from dotfuse.codegen.llvm.builder import Builder
from dotfuse.codegen.llvm.values import Operand, Pointer, Value
from dotfuse.ir.types import U8, U32
from dotfuse.nests.nest import Tiling
from dotfuse.targets.families import Mac


class RegisterTile:
    def __init__(self, b: Builder, tiling: Tiling, height: int, vectors: int) -> None:
        self.b, self.tiling, self.lanes = b, tiling, b.target.lanes(tiling.total)
        zero = b.constant(0, tiling.total, self.lanes)
        self.sums = [[b.variable(zero) for _ in range(vectors)] for _ in range(height)]

    def resume(self, at: Pointer) -> None:
        """Go on from the sums that lie there, row by row."""
        for i, total in enumerate(total for row in self.sums for total in row):
            total.set(self.b.load(at + i * self.lanes, self.lanes))

    def step(self, rows: Iterable[Pointer], count: int, panel: Sequence[Value]) -> None:
        """Add the products of `count` factors from each row. That is the instruction's depth, or less at the end."""
        for at, totals in zip(rows, self.sums, strict=True):
            factors = self._broadcast(at, count)
            for total, vector in zip(totals, panel, strict=True):
                total.set(multiply_add(self.b, self.tiling.mac, factors, vector, total.get()))

    def values(self) -> list[list[Value]]:
        return [[total.get() for total in row] for row in self.sums]

    def _broadcast(self, at: Pointer, count: int) -> Value:
        b, depth = self.b, self.tiling.depth
        if depth == 1:
            return b.splat(b.load(at), self.lanes)
        if count == depth:
            word = b.load(at.to(U32))
        else:
            parts = (b.load(at.to(U8) + i).cast(U32) << 8 * i for i in range(count * at.dtype.itemsize))
            word = sum(parts, b.constant(0, U32))
        return b.splat(word, self.lanes).bitcast(at.dtype)


def multiply_add(b: Builder, mac: Mac | None, x: Value, y: Value, total: Value) -> Value:
    if mac is None:
        return b.multiply_add(x, y, total)
    kind = f"<{total.lanes * mac.depth} x {mac.element}>"
    factors: list[Operand] = []
    for factor in (x, y) if x.dtype == mac.lhs and x.dtype != y.dtype else (y, x):
        ref, depth = b.pure(f"bitcast {factor} to {kind}", factor)
        factors.append(Operand(b, ref, kind, factor.dtype, depth))
    if mac.accumulates:
        return b.call(mac.intrinsic, total.dtype, total.lanes, total, *factors)
    return total + b.call(mac.intrinsic, total.dtype, total.lanes, *factors)
