"""Checks of PyTorch's tensors, which would cost more than a small kernel if Python made them."""

from dotfuse.codegen.llvm.builder import Module
from dotfuse.ir.types import S32
from dotfuse.runtime.abi import torch_records
from dotfuse.runtime.abi.records import BYTES_DATA, WORD
from dotfuse.runtime.abi.torch_records import INLINE_DIMS, CheckRecord, Expected, StorageImpl, TensorImpl, TensorObject
from dotfuse.runtime.native.words import Record, Words, atomically, call, function, load_shared, nth


def write_tensor_checks(module: Module) -> None:
    _write_find_span(module)
    _write_all_plain(module)
    _write_admit(module)

    b, _ = function(module, "count_write", 1, inner=False)
    atomically("add", b.shared_state().at("tensor_writes"), 1)
    b.give()


def _write_find_span(module: Module) -> None:
    """Gives 0 unless the argument is a plain tensor as expected. Stores the range of its addresses."""
    b, check_address, expected_address, argument, span_address = function(module, "find_span", 4)
    check, expected, span = Record(CheckRecord, check_address), Record(Expected, expected_address), Words(span_address)
    thing, itemsize = Record(TensorObject, argument), expected.itemsize
    span[0] = span[1] = 0
    b.give_if(itemsize.eq(0), 1)
    with b.when(thing.type.ne(check.tensor_type)):
        b.give_if(call(b, "PyType_IsSubtype", thing.type, check.tensor_type, returns=S32).eq(0))
    tensor = Record(TensorImpl, thing.tensor)
    keys, rank = tensor.dispatch_keys, tensor.rank
    b.give_if(keys.ne(check.dispatch_keys) & keys.ne(check.inference_keys))
    b.give_if((tensor.dtype & torch_records.DTYPE_BITS).ne(expected.dtype) | tensor.storage.eq(0))
    b.give_if(tensor.elements.eq(0), 1)

    is_inline = rank <= INLINE_DIMS
    sizes = Words(b.select(is_inline, tensor.address_of("sizes"), tensor.sizes))
    strides = Words(sizes.address + b.select(is_inline, INLINE_DIMS, rank) * WORD)
    last = b.variable(tensor.offset)
    with b.loop(0, rank) as dim:
        last.set(last.get() + (sizes[dim] - 1) * strides[dim])
    storage = Record(StorageImpl, tensor.storage)
    data, needed = storage.data, (last.get() + 1) * itemsize
    # Loads assume no alignment, and weights that are mapped from a file often have none.
    b.give_if(data.eq(0) | ((data & (itemsize - 1)).ne(0) & expected.written.ne(0)) | (needed > storage.nbytes))
    span[0], span[1] = data + tensor.offset * itemsize, data + needed
    b.give(1)


def _write_all_plain(module: Module) -> None:
    """Gives 1 if each tensor is plain, and none that is written meets another's memory."""
    b, check, arguments, count = function(module, "all_plain", 3)
    first, spans = Record(CheckRecord, check).after(), b.words_on_stack(count * 2)
    with b.loop(0, count) as number:
        expected, span = nth(Expected, first, number).address, b.address(spans.at(number * 2))
        b.give_if(call(b, "find_span", check, expected, Words(arguments)[number], span).eq(0))
    with b.loop(0, count) as number, b.when(nth(Expected, first, number).written.ne(0)), b.loop(0, count) as other:
        meet = (spans[number * 2] < spans[other * 2 + 1]) & (spans[other * 2] < spans[number * 2 + 1])
        b.give_if(meet & b.index(other).ne(b.index(number)))
    b.give(1)


def _write_admit(module: Module) -> None:
    """A METH_FASTCALL function, bound to its record. Gives False, True, or the stamp of the frozen arguments."""
    b, own, arguments, count = function(module, "admit", 3, inner=False)
    check = Record(CheckRecord, own + BYTES_DATA)
    with b.when(call(b, "all_plain", check.address, arguments, count).eq(0)):
        b.give(call(b, "PyBool_FromLong", 0))
    stamp, used = b.words_on_stack(count * 2 + 1), b.variable(b.index(1))
    stamp[0] = load_shared(b.shared_state().at("tensor_writes"))
    with b.loop(0, count) as number, b.when((expected := nth(Expected, check.after(), number)).frozen.ne(0)):
        tensor, at = Record(TensorImpl, Record(TensorObject, Words(arguments)[number]).tensor), used.get()
        stamp[at], stamp[at + 1] = Record(StorageImpl, tensor.storage).data + tensor.offset * expected.itemsize, 0
        with b.when(tensor.version_counter.ne(0)):
            stamp[at + 1] = Record(torch_records.VersionCounter, tensor.version_counter).version
        used.set(at + 2)
    with b.when(used.get().eq(1)):
        b.give(call(b, "PyBool_FromLong", 1))
    b.give(call(b, "PyBytes_FromStringAndSize", stamp.address, used.get() * WORD))
