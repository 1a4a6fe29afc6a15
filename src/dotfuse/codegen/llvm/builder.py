"""Writes one LLVM function as text.

A pure instruction is written once, in the outermost scope where its operands exist, though never outside the `when`
that guards it. Kernels thus get common subexpressions and loop-invariant code without LLVM's optimiser.

LLVM breaks a vector into scalars where it crosses from one block to another, unless its lanes are a power of two. So
other vectors are never moved, and a variable holds them in parts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dotfuse.codegen.llvm.edges import binary_parts, load_first, store_first
from dotfuse.codegen.llvm.values import FirstLanes, Index, Operand, Pointer, Value, literal, llvm_type, mangled
from dotfuse.ir.types import F32, F64, PRED, S32, S64, U8, DType
from dotfuse.targets.families import Target


class Module:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.declarations: dict[str, str] = {}  # by symbol: outside functions and globals
        self.functions: dict[str, Builder] = {}

    def function(self, name: str, parameters: Sequence[str], returns: str = "void", *, inner: bool = False) -> Builder:
        """Start a function whose parameters are each "ptr", "i64" or "i32". An `inner` one is not exported."""
        self.functions[name] = Builder(self, name, parameters, f"internal {returns}" if inner else returns)
        return self.functions[name]

    def text(self) -> str:
        bits = 8 * self.target.vector_bytes
        widths = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
        parts = [*self.declarations.values(), *(function.text() for function in self.functions.values())]
        metadata = ["!0 = !{i32 1}", '!1 = !{!"branch_weights", i32 1000, i32 1}']
        return "\n".join([*parts, f"attributes #0 = {{ nounwind {widths} }}", *metadata, ""])


class _Scope:
    def __init__(self, floor: int) -> None:
        self.floor = floor  # the outermost depth that code may move to
        self.lines: list[str] = []
        self.written: dict[str, str] = {}

    def place(self, line: str) -> None:
        if line not in self.written:
            self.written[line] = ""
            self.lines.append(line)


def _masked_parts(lanes: int) -> list[tuple[int, int]]:
    """LLVM builds the mask of a long odd vector bit by bit, so those are loaded and stored in parts."""
    return binary_parts(lanes) if lanes > 16 and lanes % 2 == 0 else [(0, lanes)]


class Variable:
    """A value that changes. It lives in a register once LLVM has run."""

    def __init__(self, b: Builder, initial: Value) -> None:
        self.b, self.dtype, self.lanes = b, initial.dtype, initial.lanes
        self.slots = {part: b.allocate(llvm_type(self.dtype, part[1])) for part in binary_parts(self.lanes)}
        self.set(initial)

    def get(self) -> Value:
        loads = ((f"load {llvm_type(self.dtype, lanes)}, ptr {slot}", lanes) for (_, lanes), slot in self.slots.items())
        return self.b.concatenate([self.b.perform(text, self.dtype, lanes) for text, lanes in loads])

    def set(self, value: Any) -> None:
        whole = self.b.splat(self.b.value(value, self.dtype), self.lanes)
        for part, slot in self.slots.items():
            self.b.write(f"store {self.b.part(whole, *part)}, ptr {slot}")


class Builder:
    def __init__(self, module: Module, name: str, parameters: Sequence[str], returns: str) -> None:
        self.module, self.target, self.name, self.returns = module, module.target, name, returns
        self._count = 0
        self._allocations: list[str] = []
        self._scopes = [_Scope(0)]
        self.parameters: list[Any] = [
            Pointer(self, f"%p{i}", "ptr", U8, 0)
            if kind == "ptr"
            else Value(self, f"%p{i}", {"i64": S64, "i32": S32}[kind], 1, 0)
            for i, kind in enumerate(parameters)
        ]

    def text(self) -> str:
        header = f"define {self.returns} @{self.name}({', '.join(map(str, self.parameters))}) #0 {{"
        end = "ret void" if self.returns.endswith("void") else "unreachable"
        return "\n".join([header, *self._allocations, *self._scopes[0].lines, end, "}"])

    # Instructions

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def write(self, *lines: str) -> None:
        self._scopes[-1].lines += lines

    def pure(self, text: str, *operands: Operand, stays: bool = False) -> tuple[str, int]:
        """Write an instruction with no effects. Gives its name and its depth."""
        outermost = self.depth if stays else max([operand.depth for operand in operands], default=0)
        for depth in range(outermost, len(self._scopes)):
            if ref := self._scopes[depth].written.get(text):
                return ref, depth
        depth = max(outermost, self._scopes[-1].floor)
        scope = self._scopes[depth]
        scope.written[text] = ref = self.fresh()
        scope.lines.append(f"{ref} = {text}")
        return ref, depth

    def compute(self, text: str, dtype: DType, lanes: int, *operands: Operand) -> Value:
        ref, depth = self.pure(text, *operands, stays=lanes & (lanes - 1) > 0)
        return Value(self, ref, dtype, lanes, depth)

    def perform(self, text: str, dtype: DType, lanes: int = 1) -> Value:
        """Write an instruction that stays where it is."""
        ref = self.fresh()
        self.write(f"{ref} = {text}")
        return Value(self, ref, dtype, lanes, self.depth)

    def callee(self, name: str, returns: str, arguments: Sequence[Operand]) -> str:
        """Declare a function if need be, and give the text of a call to it."""
        if name not in self.module.functions:
            self.module.declarations[name] = f"declare {returns} @{name}({', '.join(a.type for a in arguments)})"
        return f"call {returns} @{name}({', '.join(map(str, arguments))})"

    def call(self, name: str, dtype: DType, lanes: int, *arguments: Operand) -> Value:
        """Call a function with no effects."""
        return self.compute(self.callee(name, llvm_type(dtype, lanes), arguments), dtype, lanes, *arguments)

    def intrinsic(self, name: str, *arguments: Any) -> Value:
        """Call an LLVM intrinsic whose arguments and result have one type, such as "sqrt" or "smin"."""
        x, *rest = self.matched(*arguments)
        return self.call(f"llvm.{name}.{mangled(x.dtype, x.lanes)}", x.dtype, x.lanes, x, *rest)

    # Values

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Value:
        text = literal(number, dtype)
        return Value(self, text if lanes == 1 else f"splat ({llvm_type(dtype)} {text})", dtype, lanes, 0, number)

    def vector(self, numbers: Sequence[Any], dtype: DType) -> Value:
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        element = llvm_type(dtype)
        return Value(self, f"<{', '.join(f'{element} {literal(n, dtype)}' for n in numbers)}>", dtype, len(numbers), 0)

    def value(self, thing: Any, dtype: DType) -> Value:
        return thing if isinstance(thing, Value) else self.constant(thing, dtype)

    def index(self, thing: Index) -> Value:
        return self.value(thing, S64)

    def matched(self, *things: Any) -> list[Value]:
        """Values with one type and one number of lanes."""
        values = [thing for thing in things if isinstance(thing, Value)]
        dtype, lanes = values[0].dtype, max([value.lanes for value in values])
        return [self.splat(self.value(thing, dtype), lanes) for thing in things]

    def splat(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        assert x.lanes == 1, f"cannot spread {x.lanes} lanes to {lanes}"
        if x.known is not None:
            return self.constant(x.known, x.dtype, lanes)
        kind = llvm_type(x.dtype, lanes)
        first = self.compute(f"insertelement {kind} poison, {x}, i64 0", x.dtype, lanes, x)
        text = f"shufflevector {first}, {kind} poison, <{lanes} x i32> zeroinitializer"
        return self.compute(text, x.dtype, lanes, first)

    def shuffle(self, x: Value, picks: Sequence[int], y: Value | None = None) -> Value:
        """Lanes picked from `x` followed by `y`. A pick of -1 is any value."""
        if list(picks) == list(range(x.lanes)):
            return x
        if x.lanes == 1:
            if y is None:
                return self.splat(x, len(picks))
            both = self.compute(f"insertelement {self.splat(x, 2)}, {y}, i64 1", x.dtype, 2, self.splat(x, 2), y)
            return self.shuffle(both, picks)
        if len(picks) == 1:
            source = y if y is not None and picks[0] >= x.lanes else x
            return self.compute(f"extractelement {source}, i64 {picks[0] % x.lanes}", x.dtype, 1, source)
        mask = ", ".join(f"i32 {pick}" if pick >= 0 else "i32 poison" for pick in picks)
        text = f"shufflevector {x}, {f'{x.type} poison' if y is None else y}, <{len(picks)} x i32> <{mask}>"
        return self.compute(text, x.dtype, len(picks), x, x if y is None else y)

    def part(self, x: Value, start: int, lanes: int) -> Value:
        return self.shuffle(x, range(start, start + lanes))

    def concatenate(self, parts: Sequence[Value]) -> Value:
        if len(parts) == 1:
            return parts[0]
        half = 1 << (len(parts) - 1).bit_length() - 1
        x, y = self.concatenate(parts[:half]), self.concatenate(parts[half:])
        width = max(x.lanes, y.lanes)
        wide_x, wide_y = (self.shuffle(v, [*range(v.lanes), *[-1] * (width - v.lanes)]) for v in (x, y))
        return self.shuffle(wide_x, [*range(x.lanes), *range(width, width + y.lanes)], wide_y)

    def select(self, condition: Value, on_true: Any, on_false: Any) -> Value:
        """Two Python numbers give an s64."""
        x, y = self.matched(on_true if isinstance(on_false, Value) else self.index(on_true), on_false)
        lanes = max(x.lanes, condition.lanes)
        x, y = self.splat(x, lanes), self.splat(y, lanes)
        return self.compute(f"select {condition}, {x}, {y}", x.dtype, lanes, condition, x, y)

    def multiply_add(self, x: Any, y: Any, z: Any) -> Value:
        """x * y + z, with one rounding on targets that have the instruction."""
        x, y, z = self.matched(x, y, z)
        if x.dtype in (F32, F64) and self.target.has_fma:
            return self.intrinsic("fma", x, y, z)
        return x * y + z

    def smaller(self, x: Index, y: Index) -> Index:
        return min(x, y) if isinstance(x, int) and isinstance(y, int) else self.intrinsic("smin", x, y)

    def larger(self, x: Index, y: Index) -> Index:
        return max(x, y) if isinstance(x, int) and isinstance(y, int) else self.intrinsic("smax", x, y)

    def first_lanes(self, count: Index, lanes: int, sure: int = 0) -> Value:
        """A mask of the first `count` lanes. `count` may be negative or past the end, within 32 bits."""
        if isinstance(count, int):
            return FirstLanes(self.vector([lane < count for lane in range(lanes)], PRED), count, sure)
        return FirstLanes(self.vector(range(lanes), S32) < count.cast(S32), count, sure)

    # Memory

    def allocate(self, kind: str, alignment: str = "") -> str:
        slot = self.fresh()
        self._allocations.append(f"{slot} = alloca {kind}{alignment}")
        return slot

    def stack(self, dtype: DType, count: int) -> Pointer:
        return Pointer(self, self.allocate(f"[{count * dtype.itemsize} x i8]", ", align 64"), "ptr", dtype, 0)

    def variable(self, initial: Index) -> Variable:
        return Variable(self, self.index(initial))

    def load(self, at: Pointer, lanes: int = 1, mask: Value | None = None, *, fixed: bool = False) -> Value:
        """Neighbouring elements, with zeros in masked lanes. A `fixed` load may move: nothing writes there."""
        if at.dtype == PRED:
            return self.load(at.to(U8), lanes, mask, fixed=fixed).ne(0)
        if mask is None:
            return self._read(f"load {llvm_type(at.dtype, lanes)}, {at}, align 1", at.dtype, lanes, fixed, at)
        if isinstance(mask, FirstLanes) and not self.target.has_masks:
            return load_first(at, mask, fixed)
        masks = {start: self.part(mask, start, count) for start, count in _masked_parts(lanes)}
        return self.concatenate([self._masked_read("load", at + i, at.dtype, part, fixed) for i, part in masks.items()])

    def gather(self, at: Pointer, offsets: Value, mask: Value | None = None, *, fixed: bool = False) -> Value:
        if at.dtype == PRED:
            return self.gather(at.to(U8), offsets, mask, fixed=fixed).ne(0)
        mask = self.constant(True, PRED, offsets.lanes) if mask is None else mask
        return self._masked_read("gather", self._pointers(at, offsets), at.dtype, mask, fixed)

    def load_pointer(self, at: Pointer, index: Index, dtype: DType, *, fixed: bool = False) -> Pointer:
        at = at.to(S64) + index
        found = self._read(f"load ptr, {at}", S64, 1, fixed, at)
        return Pointer(self, found.ref, "ptr", dtype, found.depth)

    def store(self, at: Pointer, x: Value, mask: Value | None = None) -> None:
        x = x.cast(U8) if x.dtype == PRED else x
        if mask is None:
            self.write(f"store {x}, {at}, align 1")
        elif x.lanes == 1:
            with self.when(mask):
                self.store(at, x)
        elif isinstance(mask, FirstLanes) and not self.target.has_masks:
            store_first(at.to(x.dtype), x, mask)
        else:
            for start, lanes in _masked_parts(x.lanes):
                part, chosen = (self.part(self.splat(whole, x.lanes), start, lanes) for whole in (x, mask))
                self._masked_write("store", at.to(x.dtype) + start, self._opaque(part), chosen)

    def _opaque(self, x: Value) -> Value:
        """The same integers, whose origin LLVM cannot see. It costs no instruction.

        LLVM 22 merges a truncation into a masked store, and if it then finds that one lane of a register is on, it
        stores that lane in the wide type. It may find that for any mask, so no truncation is left in its sight.
        """
        if x.dtype.itemsize >= 8 or x.dtype == F32:
            return x
        lanes = max(1 << (x.lanes - 1).bit_length(), 16 // x.dtype.itemsize)
        words = self.shuffle(x, [*range(x.lanes), *[-1] * (lanes - x.lanes)]).bitcast(F32)
        return self.part(self.intrinsic("arithmetic.fence", words).bitcast(x.dtype), 0, x.lanes)

    def stream(self, at: Pointer, x: Value) -> None:
        """Store whole, aligned lines past the caches. `fence` must follow before another thread reads them."""
        self.write(f"store {x.cast(U8) if x.dtype == PRED else x}, {at}, align 64, !nontemporal !0")

    def fence(self) -> None:
        self.write("fence seq_cst")

    def address(self, at: Pointer) -> Value:
        return self.compute(f"ptrtoint {at} to i64", S64, 1, at)

    def pointer(self, address: Value, dtype: DType) -> Pointer:
        ref, depth = self.pure(f"inttoptr {address} to ptr", address)
        return Pointer(self, ref, "ptr", dtype, depth)

    def scatter(self, at: Pointer, offsets: Value, x: Value, mask: Value | None = None) -> None:
        mask = self.constant(True, PRED, x.lanes) if mask is None else mask
        self._masked_write("scatter", self._pointers(at, offsets), x.cast(U8) if x.dtype == PRED else x, mask)

    def prefetch(self, at: Pointer, level: int = 1) -> None:
        """Ask for a line in the cache of that level. Any address is safe. It moves and merges like pure code."""
        settings = [self.constant(number, S32) for number in (0, 4 - level, 1)]
        text = self.callee("llvm.prefetch.p0", "void", [at, *settings])
        self._scopes[max(at.depth, self._scopes[-1].floor)].place(text)

    def _read(self, text: str, dtype: DType, lanes: int, fixed: bool, *operands: Operand) -> Value:
        return self.compute(text, dtype, lanes, *operands) if fixed else self.perform(text, dtype, lanes)

    def _pointers(self, at: Pointer, offsets: Value) -> Operand:
        ref, depth = self.pure(f"getelementptr [{at.dtype.itemsize} x i8], {at}, {offsets}", at, offsets)
        return Operand(self, ref, f"<{offsets.lanes} x ptr>", at.dtype, depth)

    def _masked_name(self, verb: str, at: Operand, x: Value) -> str:
        return f"llvm.masked.{verb}.{mangled(x.dtype, x.lanes)}.{'p0' if at.type == 'ptr' else f'v{x.lanes}p0'}"

    def _masked_read(self, verb: str, at: Operand, dtype: DType, mask: Value, fixed: bool) -> Value:
        zeros = self.constant(0, dtype, mask.lanes)
        text = self.callee(self._masked_name(verb, at, zeros), zeros.type, [at, mask, zeros])
        return self._read(text, dtype, mask.lanes, fixed, at, mask)

    def _masked_write(self, verb: str, at: Operand, x: Value, mask: Value) -> None:
        self.write(self.callee(self._masked_name(verb, at, x), "void", [x, at, self.splat(mask, x.lanes)]))

    # Control

    @contextmanager
    def _scope(self, *, guarded: bool) -> Iterator[list[str]]:
        scope = _Scope(len(self._scopes) if guarded else self._scopes[-1].floor)
        self._scopes.append(scope)
        yield scope.lines
        self._scopes.pop()

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1, *, hot: bool = False) -> Iterator[Index]:
        """Count from `start` up to `stop`. Invariant code runs even if the body never does, so it must be safe.

        A `hot` loop is said to run long, so that LLVM takes registers from other loops before it spills in this one.
        """
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and 0 < stop - start <= step:
            yield start
            return
        first, last, stride = self.index(start), self.index(stop), self.index(step)
        name = self.fresh("loop")
        with self._scope(guarded=False) as body:
            yield Value(self, f"%{name}.i", S64, 1, self.depth)
        self.write(
            f"%{name}.any = icmp slt {first}, {last.ref}",
            f"br i1 %{name}.any, label %{name}.before, label %{name}.end",
            f"{name}.before:",
            f"br label %{name}",
            f"{name}:",
            f"%{name}.i = phi i64 [{first.ref}, %{name}.before], [%{name}.next, %{name}.again]",
            *body,
            f"br label %{name}.again",
            f"{name}.again:",
            f"%{name}.next = add nsw i64 %{name}.i, {stride.ref}",
            f"%{name}.more = icmp slt i64 %{name}.next, {last.ref}",
            f"br i1 %{name}.more, label %{name}, label %{name}.end{', !prof !1' * hot}",
            f"{name}.end:",
        )

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat until `jump` goes to the label that this gives."""
        name = self.fresh("repeat")
        with self._scope(guarded=True) as body:
            yield f"{name}.end"
        self.write(f"br label %{name}", f"{name}:", *body, f"br label %{name}", f"{name}.end:")

    @contextmanager
    def loop_while(self, holds: Callable[[], Value]) -> Iterator[None]:
        """`holds()` writes the test."""
        with self.forever() as end:
            with self.when(~holds()):
                self.jump(end)
            yield

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        name = self.fresh("when")
        with self._scope(guarded=True) as body:
            yield
        self.write(f"br {condition}, label %{name}, label %{name}.end", f"{name}:", *body)
        self.write(f"br label %{name}.end", f"{name}.end:")

    def cases(self, condition: Value | bool) -> Iterator[bool]:
        """`for holds in b.cases(condition)` writes its body for each outcome that can occur."""
        if isinstance(condition, bool):
            yield condition
            return
        name = self.fresh("case")
        lines = [f"br {condition}, label %{name}.True, label %{name}.False"]
        for holds in (True, False):
            with self._scope(guarded=True) as body:
                yield holds
            lines += [f"{name}.{holds}:", *body, f"br label %{name}.end"]
        self.write(*lines, f"{name}.end:")

    def jump(self, label: str) -> None:
        self.write(f"br label %{label}", f"{self.fresh('dead')}:")

    def leave(self, result: Operand | None = None) -> None:
        self.write(f"ret {'void' if result is None else result}", f"{self.fresh('dead')}:")
