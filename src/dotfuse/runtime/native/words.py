"""Systems code on top of the builder: records, calls and atomics.

Every integer and address is an i64, which both x86-64 and AArch64 pass exactly as they pass a pointer.
"""

import ctypes
import time
from typing import Any

from dotfuse.codegen.llvm.builder import Builder, Module
from dotfuse.codegen.llvm.values import Index, Pointer, Value
from dotfuse.ir.types import S8, S32, S64, U8, DType
from dotfuse.runtime.abi.records import WORD, State
from dotfuse.runtime.abi.state import STATE_SYMBOL

_FIELD_TYPES = {1: S8, 4: S32}


class WordBuilder(Builder):
    """Writes a function of words that gives a word."""

    def give(self, result: Index = 0) -> None:
        self.leave(self.index(result))

    def give_if(self, condition: Value, result: Index = 0) -> None:
        with self.when(condition):
            self.give(result)

    def symbol(self, name: str) -> Value:
        return self.compute(f"ptrtoint ptr @{name} to i64", S64, 1)

    def shared_state(self) -> "Record":
        self.module.declarations[STATE_SYMBOL] = f"@{STATE_SYMBOL} = external global i8"
        return Record(State, self.symbol(STATE_SYMBOL))

    def words_on_stack(self, count: Value) -> "Words":
        start = self.perform(f"alloca i64, {count}, align 16", S64)
        return Words(self.address(Pointer(self, start.ref, "ptr", S64, self.depth)))


def function(module: Module, name: str, parameters: int, *, inner: bool = True) -> tuple[Any, ...]:
    """Start one. Gives its builder, then its parameters."""
    module.functions[name] = b = WordBuilder(module, name, ["i64"] * parameters, "internal i64" if inner else "i64")
    return b, *b.parameters


def pointer(address: Value, dtype: DType = S64, offset: int = 0) -> Pointer:
    return (address.b.pointer(address, U8) + offset).to(dtype)


def call(b: Builder, callee: str | Value, *arguments: Index, returns: DType = S64) -> Value:
    """Call a function by its name or its address. A C `int` comes back as S32."""
    values = [b.index(argument) for argument in arguments]
    if isinstance(callee, str):
        result = b.perform(b.callee(callee, "i64", values), S64)
    else:
        result = b.perform(f"call i64 {pointer(callee).ref}({', '.join(map(str, values))})", S64)
    return result.cast(returns)


def atomically(operation: str, at: Pointer, operand: Index) -> Value:
    """An operation such as "add" or "xchg". Gives the old value."""
    return at.b.perform(f"atomicrmw {operation} {at}, {at.b.index(operand)} seq_cst", S64)


def load_shared(at: Pointer) -> Value:
    return at.b.perform(f"load atomic i64, {at} seq_cst, align 8", S64)


def store_shared(at: Pointer, value: Index) -> None:
    at.b.write(f"store atomic {at.b.index(value)}, {at} release, align 8")


def nanoseconds(b: Builder) -> Value:
    moment = b.stack(S64, 2)
    call(b, "clock_gettime", time.CLOCK_MONOTONIC, b.address(moment))
    return b.load(moment) * 10**9 + b.load(moment + 1)


def size_of(layout: Any) -> int:
    return ctypes.sizeof(layout) if issubclass(layout, ctypes.Structure) else WORD * len(layout._fields)


class Words:
    """An array of words."""

    def __init__(self, address: Value) -> None:
        self.address = address

    def at(self, index: Index) -> Pointer:
        return pointer(self.address) + index

    def __getitem__(self, index: Index) -> Value:
        return self.address.b.load(self.at(index))

    def __setitem__(self, index: Index, value: Index) -> None:
        self.address.b.store(self.at(index), self.address.b.index(value))


class Record:
    """One of the layouts in `records`, at an address. Reading an attribute loads a field, and setting one stores it."""

    def __init__(self, layout: Any, address: Value) -> None:
        vars(self).update(layout=layout, address=address)

    def at(self, field: str) -> Pointer:
        if issubclass(self.layout, ctypes.Structure):
            found = getattr(self.layout, field)
            return pointer(self.address, _FIELD_TYPES.get(found.size, S64), found.offset)
        return pointer(self.address, S64, WORD * self.layout._fields.index(field))

    def address_of(self, field: str) -> Value:
        return self.address.b.address(self.at(field))

    def after(self, words: Index = 0) -> Value:
        """The address that many words past the record's end."""
        return self.address + (size_of(self.layout) + words * WORD)

    def follow(self, field: str) -> Value:
        """The address that a field ending in `_at` leads to."""
        return self.address + getattr(self, field) * WORD

    def __getattr__(self, field: str) -> Any:
        return self.address.b.load(self.at(field)).cast(S64)

    def __setattr__(self, field: str, value: Index) -> None:
        at = self.at(field)
        at.b.store(at, at.b.index(value).cast(at.dtype))


def nth(layout: Any, first: Value, index: Index) -> Record:
    return Record(layout, first + index * size_of(layout))
