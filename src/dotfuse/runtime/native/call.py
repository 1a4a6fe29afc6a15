"""The function that Python calls: it picks an entry by its guards, runs it, and builds the answer."""

import sys

from dotfuse.codegen.llvm.builder import Module
from dotfuse.codegen.llvm.values import Value
from dotfuse.ir.types import F32, F64, S32, S64, U64
from dotfuse.runtime.abi import records
from dotfuse.runtime.abi.records import WORD, EntryRecord, NumpyArray, NumpyDType, PyNumber, PyObject
from dotfuse.runtime.native.memory import write_memory
from dotfuse.runtime.native.runner import write_runner
from dotfuse.runtime.native.words import Record, WordBuilder, Words, call, function, nth

_MISS = 1  # no object has this address
_FOREIGN_BYTE_ORDER = ord(">" if sys.byteorder == "little" else "<")
_MIXER = 0x9E3779B97F4A7C15


def write_call_path(module: Module) -> None:
    write_memory(module)
    write_runner(module)
    _write_hash(module)
    _write_watch_holds(module)
    _write_read_scalar(module)
    _write_answer(module)
    _write_attempt(module)
    _write_call(module)


def _items(a_tuple: Value) -> Words:
    return Words(a_tuple + records.TUPLE_ITEMS)


def _write_call(module: Module) -> None:
    """A METH_FASTCALL | METH_KEYWORDS function, bound to the tuple (buckets, on_miss)."""
    b, own, arguments, count, keywords = function(module, "call", 4, inner=False)
    with b.when(keywords.eq(0)):
        buckets, number = Record(PyObject, _items(own)[0]), b.variable(0)
        mask = buckets.size - 1
        with b.when(mask.ne(0)):
            number.set(call(b, "hash", arguments, count) & mask)
        bucket, answer = Words(buckets.items)[number.get()], b.variable(_MISS)
        call(b, "Py_IncRef", bucket)  # which keeps its entries, and so their code, whatever other threads do
        with b.forever() as done:
            with b.loop(0, Record(PyObject, bucket).size) as place:
                entry = _items(_items(bucket)[place])[0] + records.BYTES_DATA
                answer.set(call(b, "attempt", entry, arguments, count))
                with b.when(answer.get().ne(_MISS)):
                    b.jump(done)
            b.jump(done)
        call(b, "Py_DecRef", bucket)
        b.give_if(answer.get().ne(_MISS), answer.get())
    b.give(call(b, "PyObject_Vectorcall", _items(own)[1], arguments, count, keywords))


def _write_hash(module: Module) -> None:
    """It mixes only what any entry would guard: an array's shape and dtype, a number's type, or else an identity."""
    b, arguments, count = function(module, "hash", 2)
    state, total = b.shared_state(), b.variable(0)

    def mix(value: Value) -> None:
        total.set((total.get() + value) * _MIXER)

    with b.loop(0, count) as position:
        argument = Words(arguments)[position]
        array = Record(NumpyArray, argument)
        kind = array.type
        for is_array in b.cases(kind.eq(state.array_type)):
            if is_array:
                mix(Record(NumpyDType, array.dtype).type_number)
                shape = Words(array.shape)
                with b.loop(0, array.rank) as dim:
                    mix(shape[dim])
                continue
            is_number = b.variable(kind.eq(state.float_type) | kind.eq(state.int_type) | kind.eq(state.bool_type))
            with b.when(~is_number.get()):
                is_numpy = call(b, "PyType_IsSubtype", kind, state.scalar_type, returns=S32).ne(0)
                is_number.set(is_numpy | kind.eq(state.complex_type))
            mix(b.select(is_number.get(), kind, argument))
    b.give((total.get().cast(U64) >> 48).cast(S64))

    b, _, arguments, count = function(module, "hash_arguments", 3, inner=False)
    b.give(call(b, "PyLong_FromLongLong", call(b, "hash", arguments, count)))


def _write_attempt(module: Module) -> None:
    """Gives the answer, 0 with an exception set, or _MISS."""
    b, entry_address, arguments, count = function(module, "attempt", 3)
    entry = Record(EntryRecord, entry_address)
    threads = entry.threads
    b.give_if(entry.arguments.ne(count) | (threads.ne(0) & threads.ne(b.shared_state().threads)), _MISS)

    # Watches come first because one may run Python code, which could change an array that was already checked.
    with b.loop(0, entry.watches) as number:
        b.give_if(call(b, "watch_holds", nth(records.WatchRecord, entry.after(), number).address).eq(0), _MISS)
    table = b.words_on_stack(entry.slots)
    first_pair = _check_guards(b, entry, nth(records.WatchRecord, entry.after(), entry.watches).address, table)
    with b.loop(0, entry.pairs) as number:
        pair = nth(records.PairRecord, first_pair, number)
        b.give_if(table[pair.slot].eq(table[pair.other_slot]).cast(S64).ne(pair.equal), _MISS)
    first_span = nth(records.PairRecord, first_pair, entry.pairs).address
    _check_overlaps(b, entry, first_span, table)

    body, answer = Record(records.ProgramRecord, entry.body), b.variable(0)
    made = call(b, "make_results", body.address, table.address)
    with b.when(made.eq(body.results)), b.when(call(b, "run", body.address, table.address).ne(0)):
        picks = nth(records.Span, first_span, entry.spans).address
        answer.set(call(b, "answer", entry_address, picks, table.address, arguments))
    with b.loop(0, made) as number:
        call(b, "Py_DecRef", table[body.first_object_slot + number])
    b.give_if(answer.get().eq(0) | entry.finish.eq(0), answer.get())

    passed = b.words_on_stack(count + 1)
    passed[0] = answer.get()
    call(b, "memcpy", passed.address + WORD, arguments, count * WORD)
    finished = call(b, "PyObject_Vectorcall", entry.finish, passed.address, count + 1, 0)
    call(b, "Py_DecRef", answer.get())
    b.give(finished)


def _check_guards(b: WordBuilder, entry: Record, first: Value, table: Words) -> Value:
    """Put each argument's address in the table, or miss. Gives the address after the last guard."""
    _, arguments, count = b.parameters
    cursor = b.variable(first)
    with b.loop(0, entry.guards):
        guard = Record(records.Guard, cursor.get())
        kind, source = guard.kind, guard.source
        argument = Words(b.select(source < count, arguments + source * WORD, guard.address_of("source")))[0]
        found = b.select(kind.eq(records.IDENTITY), argument, Record(PyObject, argument).type)
        b.give_if(found.ne(guard.expected), _MISS)
        for is_array in b.cases(kind.eq(records.ARRAY)):
            if is_array:
                cursor.set(_check_array(b, Record(records.ArrayGuard, guard.address), argument, table))
                continue
            cursor.set(guard.after())
            with b.when(kind.ne(records.IDENTITY)):
                b.give_if(call(b, "read_scalar", guard.address, argument, table.address).eq(0), _MISS)
    return cursor.get()


def _check_array(b: WordBuilder, guard: Record, argument: Value, table: Words) -> Value:
    array, rank, flags = Record(NumpyArray, argument), guard.rank, guard.flags
    dtype = Record(NumpyDType, array.dtype)
    differences = (array.rank ^ rank) | (dtype.type_number ^ guard.type_number) | ((array.flags & flags) ^ flags)
    b.give_if(differences.ne(0) | dtype.byte_order.eq(_FOREIGN_BYTE_ORDER), _MISS)
    shape, strides = Words(array.shape), Words(array.strides)
    with b.loop(0, rank) as dim:
        wanted = Words(guard.after(3 * dim))
        b.give_if(((shape[dim] ^ wanted[0]) | ((strides[dim] ^ wanted[1]) & wanted[2])).ne(0), _MISS)
    table[guard.slot] = array.data
    return guard.after(3 * rank)


def _check_overlaps(b: WordBuilder, entry: Record, first: Value, table: Words) -> None:
    def extent(number: Value) -> tuple[Value, Value]:
        span = nth(records.Span, first, number)
        address = table[span.slot]
        return address + span.start, address + span.stop

    with b.loop(0, entry.written_spans) as written:
        start, stop = extent(b.index(written))
        with b.loop(written + 1, entry.spans) as other:
            other_start, other_stop = extent(b.index(other))
            b.give_if((start < other_stop) & (other_start < stop), _MISS)


def _write_watch_holds(module: Module) -> None:
    b, address = function(module, "watch_holds", 1)
    watch = Record(records.WatchRecord, address)
    kind, place, expected = watch.kind, watch.place, watch.expected
    with b.when(kind.eq(records.WATCH_WORD)):
        b.give(Words(place)[0].eq(expected).cast(S64))
    with b.when(kind.eq(records.WATCH_ITEM)):
        found = call(b, "PyDict_GetItemWithError", place, watch.key)
        b.give_if(found.ne(0), found.eq(expected).cast(S64))
    with b.when(kind.eq(records.WATCH_ATTRIBUTE)):
        found = call(b, "PyObject_GetAttr", place, watch.key)
        call(b, "Py_DecRef", found)
        b.give_if(found.ne(0), found.eq(expected).cast(S64))
    call(b, "PyErr_Clear")
    b.give(expected.eq(0).cast(S64))


def _write_read_scalar(module: Module) -> None:
    """Put the address of a scalar's value in the table. Gives 0 if the guard refuses the value."""
    b, guard_address, argument, table_address = function(module, "read_scalar", 3)
    guard, table, number = Record(records.Guard, guard_address), Words(table_address), Record(PyNumber, argument)
    kind = guard.kind
    with b.when(kind.eq(records.NUMPY_SCALAR)):
        table[guard.slot] = number.address_of("real")
        b.give(1)
    with b.when(kind.eq(records.FLOAT_BITS)):
        b.give(number.real.eq(guard.lowest).cast(S64))
    storage = Record(records.NumberStorage, table_address + guard.storage_slot * WORD)
    for is_integer in b.cases(kind <= records.INTEGER):
        if not is_integer:
            storage.real, storage.imaginary = number.real, 0
            with b.when(kind.eq(records.COMPLEX)):
                storage.imaginary = number.imaginary
            continue
        overflow = b.stack(S32, 1)
        value = call(b, "PyLong_AsLongLongAndOverflow", argument, b.address(overflow))
        b.give_if(b.load(overflow).ne(0))
        with b.when(kind.eq(records.ADDRESS)):
            table[guard.slot] = value
            b.give(1)
        b.give_if((value < guard.lowest) | (value > guard.highest))
        storage.integer, storage.real, storage.imaginary = value, value.cast(F64).bitcast(S64), 0
    for part in ("real", "imaginary"):
        b.store(storage.at(f"short_{part}"), b.load(storage.at(part).to(F64)).cast(F32))
    table[guard.slot] = storage.address + guard.offset
    b.give(1)


def _write_answer(module: Module) -> None:
    b, entry_address, first_pick, table, arguments = function(module, "answer", 4)
    entry, answer = Record(EntryRecord, entry_address), b.variable(0)
    with b.when(entry.is_tuple.ne(0)):
        answer.set(call(b, "PyTuple_New", entry.picks))
        b.give_if(answer.get().eq(0))
    with b.loop(0, entry.picks) as number:
        pick = nth(records.PickRecord, first_pick, number)
        item = b.variable(Words(b.select(pick.kind.eq(records.PICK_ARGUMENT), arguments, table))[pick.place])
        call(b, "Py_IncRef", item.get())
        with b.when(pick.kind.eq(records.PICK_SCALAR)):
            item.set(call(b, b.shared_state().array_to_scalar, item.get()))
            with b.when(item.get().eq(0)):
                call(b, "Py_DecRef", answer.get())
                b.give()
        b.give_if(answer.get().eq(0), item.get())
        _items(answer.get())[number] = item.get()
    b.give(answer.get())
