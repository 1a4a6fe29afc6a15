"""A pool of 64-byte aligned blocks, in four size classes for each power of two. The GIL is its lock."""

import mmap

from dotfuse.codegen.llvm.builder import Module
from dotfuse.codegen.llvm.values import Value
from dotfuse.ir.types import PRED, S64, U64
from dotfuse.runtime.abi.records import SIZE_CLASSES, BlockHeader
from dotfuse.runtime.native.words import Record, WordBuilder, Words, call, function, size_of

HUGE_PAGE = 2 << 20
# NumPy's large arrays start just past a page boundary. A store that runs a little ahead of a load, modulo 4096, stalls
# it, so ours start half a page away.
_HUGE_BLOCK_OFFSET = 2048
_OVERHEAD = 128  # the header and the padding, roughly


def write_memory(module: Module) -> None:
    _write_shrink(module)
    _write_new_block(module)
    _write_take(module)
    _write_release(module)
    _write_numpy_allocator(module)


def header(block: Value) -> Record:
    return Record(BlockHeader, block - size_of(BlockHeader))


def _idle_blocks(b: WordBuilder) -> Words:
    return Words(b.shared_state().address_of("idle_blocks"))


def _pop(b: WordBuilder, size_class: Value, block: Value) -> None:
    state = b.shared_state()
    _idle_blocks(b)[size_class] = header(block).next_idle
    state.idle_bytes -= header(block).capacity + _OVERHEAD


def _write_shrink(module: Module) -> None:
    """Free idle blocks, from each class in turn, until no more than `goal` bytes are left."""
    b, goal = function(module, "shrink", 1)
    state = b.shared_state()
    with b.loop_while(lambda: state.idle_bytes > goal):
        state.next_victim = size_class = (state.next_victim + 1) & (SIZE_CLASSES - 1)
        block = _idle_blocks(b)[size_class]
        with b.when(block.ne(0)):
            _pop(b, size_class, block)
            call(b, "free", header(block).allocation)
    b.give()


def _write_new_block(module: Module) -> None:
    b, capacity, size_class = function(module, "new_block", 2)
    is_huge = capacity >= HUGE_PAGE
    alignment, offset = b.select(is_huge, HUGE_PAGE, 64), b.select(is_huge, _HUGE_BLOCK_OFFSET, 64)
    allocation = b.variable(call(b, "malloc", capacity + alignment + offset))
    with b.when(allocation.get().eq(0)):
        call(b, "shrink", 0)
        allocation.set(call(b, "malloc", capacity + alignment + offset))
        b.give_if(allocation.get().eq(0))
    start = (allocation.get() + alignment - 1) & -alignment
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with b.when(is_huge):
            call(b, "madvise", start, capacity, mmap.MADV_HUGEPAGE)
    made = header(start + offset)
    made.allocation, made.capacity, made.size_class = allocation.get(), capacity, size_class
    b.give(start + offset)


def _write_take(module: Module) -> None:
    """Gives a block of at least `size` bytes, or 0."""
    b, size = function(module, "take_block", 1)
    b.give_if(size.cast(U64) > 2**60)
    last = b.select(size < 64, 63, size - 1)
    shift = 61 - b.call("llvm.ctlz.i64", S64, 1, last, b.constant(True, PRED))
    size_class = shift * 4 + (last >> shift)
    block = _idle_blocks(b)[size_class]
    with b.when(block.eq(0)):
        b.give(call(b, "new_block", ((last >> shift) + 1) << shift, size_class))
    _pop(b, size_class, block)
    b.give(block)


def _write_release(module: Module) -> None:
    """This is also NumPy's `free`, whose first parameter is a context."""
    b, _, block = function(module, "memory_free", 2, inner=False)
    b.give_if(block.eq(0))
    state, own = b.shared_state(), header(block)
    size = own.capacity + _OVERHEAD
    room = state.idle_limit - size
    with b.when(state.idle_bytes > room):
        with b.when(room < 0):
            call(b, "free", own.allocation)
            b.give()
        call(b, "shrink", room)
    size_class = own.size_class
    own.next_idle = _idle_blocks(b)[size_class]
    _idle_blocks(b)[size_class] = block
    state.idle_bytes += size
    b.give()


def _write_numpy_allocator(module: Module) -> None:
    """NumPy calls these when a result is resized in place."""
    b, _, size = function(module, "memory_malloc", 2, inner=False)
    b.give(call(b, "take_block", size))

    b, _, count, size = function(module, "memory_calloc", 3, inner=False)
    block = call(b, "take_block", count * size)
    b.give_if(block.eq(0))
    b.give(call(b, "memset", block, 0, count * size))

    b, _, old, size = function(module, "memory_realloc", 3, inner=False)
    block = call(b, "take_block", size)
    b.give_if(block.eq(0) | old.eq(0), block)
    capacity = header(old).capacity
    call(b, "memcpy", block, old, b.select(size < capacity, size, capacity))
    call(b, "memory_free", 0, old)
    b.give(block)
