"""The runner: it allocates a call's memory and walks its steps."""

from dotfuse.codegen.llvm.builder import Module, Variable
from dotfuse.codegen.llvm.values import Value
from dotfuse.ir.types import S32, S64, U8, U32
from dotfuse.runtime.abi import records
from dotfuse.runtime.abi.records import WORD, ControlStep, LaunchStep, NumpyArray, ProgramRecord, ResultRecord
from dotfuse.runtime.native.memory import HUGE_PAGE, header
from dotfuse.runtime.native.words import Record, WordBuilder, Words, call, function, nanoseconds, nth, pointer

# A loop reads the clock after this much estimated work, and looks for Ctrl-C after this much real time.
_NANOSECONDS_PER_CLOCK = 20_000
_NANOSECONDS_PER_SIGNAL_CHECK = 50_000_000


def write_runner(module: Module) -> None:
    _write_visit_python(module)
    _write_walk(module)
    _write_run(module)
    _write_make_results(module)


def _write_make_results(module: Module) -> None:
    """Put a new array and its address in the table for each result. Gives how many were made."""
    b, body_address, table_address = function(module, "make_results", 2)
    body, table, state = Record(ProgramRecord, body_address), Words(table_address), b.shared_state()
    cursor, count = b.variable(body.after()), body.results
    with b.loop(0, count) as number:
        result = Record(ResultRecord, cursor.get())
        rank, dtype = result.rank, result.dtype
        cursor.set(result.after(2 * rank))
        block = call(b, "take_block", result.nbytes)
        with b.when(block.eq(0)):
            call(b, "PyErr_NoMemory")
            b.give(number)
        call(b, "Py_IncRef", dtype)
        shape, strides = result.after(), result.after(rank)
        made = call(b, state.new_array, state.array_type, dtype, rank, shape, strides, block, records.WRITEABLE, 0)
        with b.when(made.eq(0)):
            call(b, "memory_free", 0, block)
            b.give(number)
        array, handler = Record(NumpyArray, made), state.memory_handler
        call(b, "Py_IncRef", handler)
        array.memory_handler = handler
        array.flags |= records.OWNS_DATA
        table[body.first_result_slot + number] = block
        table[body.first_object_slot + number] = made
    b.give(count)


def _write_run(module: Module) -> None:
    """Run the steps in a workspace: each thread's scratch, then the arena. Gives 0 if an exception is set."""
    b, body_address, table_address = function(module, "run", 2)
    body, table, state = Record(ProgramRecord, body_address), Words(table_address), b.shared_state()
    allowed, most_tasks = state.threads, body.most_tasks
    threads = b.select(allowed < most_tasks, allowed, most_tasks)
    scratch_bytes = threads * body.thread_bytes
    size = scratch_bytes + body.arena_bytes
    # On one huge page, packed panels spread evenly over the second-level cache's sets.
    size = b.select((size > HUGE_PAGE // 16) & (size < HUGE_PAGE), HUGE_PAGE, size)

    # One spare workspace serves every program in turn, so that it stays in the CPU's caches.
    workspace = b.variable(0)
    with b.when(size.ne(0)):
        spare = state.spare_workspace
        state.spare_workspace = 0
        with b.when(spare.ne(0)):
            for fits in b.cases(header(spare).capacity >= size):
                workspace.set(spare) if fits else call(b, "memory_free", 0, spare)
        with b.when(workspace.get().eq(0)):
            workspace.set(call(b, "take_block", size))
            with b.when(workspace.get().eq(0)):
                b.give(call(b, "PyErr_NoMemory"))
    memory = workspace.get()
    table[records.ZERO_SLOT] = 0
    table[records.ARENA_SLOT] = memory + scratch_bytes

    python_thread = b.variable(0)
    with b.when(body.keeps_gil.eq(0)):
        python_thread.set(call(b, "PyEval_SaveThread"))
    succeeded = call(b, "walk", body_address, table_address, memory, threads, python_thread.get())
    with b.when(python_thread.get().ne(0)):
        call(b, "PyEval_RestoreThread", python_thread.get())

    with b.when(memory.ne(0)):
        for keep in b.cases(b.index(state.spare_workspace).eq(0) & (header(memory).capacity <= state.idle_limit)):
            if keep:
                state.spare_workspace = memory
            else:
                call(b, "memory_free", 0, memory)
    b.give(succeeded)


def _write_walk(module: Module) -> None:
    b, body_address, table_address, scratch, threads, python_thread = function(module, "walk", 5)
    body, table = Record(ProgramRecord, body_address), Words(table_address)
    cursor = b.variable(body.follow("steps_at"))
    work_done, last_check = b.variable(0), b.variable(0)
    with b.forever():
        step = Record(ControlStep, cursor.get())
        kind = step.kind
        for is_launch in b.cases(kind.eq(records.LAUNCH)):
            if is_launch:
                launch = Record(LaunchStep, step.address)
                cursor.set(launch.follow("next_at"))
                _launch(b, launch, body, table, scratch, threads)
                continue
            b.give_if(kind.eq(records.END), 1)
            cursor.set(step.after())
            operand, place = step.operand, table[step.slot] + step.offset
            with b.when(kind.eq(records.EXIT_LOOP)), b.when(b.load(pointer(place, U8)).eq(0)):
                cursor.set(step.follow("target_at"))
            with b.when(kind.eq(records.BRANCH)):
                index = b.load(pointer(place, U32)).cast(S64)
                cursor.set(nth(ControlStep, step.after(), b.select(index < operand, index, operand - 1)).address)
            with b.when(kind.eq(records.CALLBACK)):
                b.give_if(call(b, "visit_python", python_thread, operand, table_address).eq(0))
            with b.when(kind.eq(records.JUMP)):
                cursor.set(step.follow("target_at"))
                work_done.set(work_done.get() + operand)
                _check_signals_now_and_then(b, work_done, last_check, python_thread)


def _launch(b: WordBuilder, launch: Record, body: Record, table: Words, scratch: Value, threads: Value) -> None:
    addresses, count = Words(table.address + body.first_launch_slot * WORD), launch.addresses
    with b.loop(0, count) as number:
        place = Words(launch.after(2 * number))
        addresses[number] = table[place[0]] + place[1]
    parameters = launch.after(2 * count)
    for alone in b.cases(launch.tasks.eq(1)):
        if alone:
            call(b, launch.kernel, addresses.address, parameters, 0, scratch)
        else:
            call(b, body.spread, body.address, launch.address, addresses.address, parameters, scratch, threads)


def _check_signals_now_and_then(
    b: WordBuilder, work_done: Variable, last_check: Variable, python_thread: Value
) -> None:
    with b.when(work_done.get() > _NANOSECONDS_PER_CLOCK):
        work_done.set(0)
        now = nanoseconds(b)
        last_check.set(b.select(last_check.get().eq(0), now, last_check.get()))
        with b.when(now - last_check.get() > _NANOSECONDS_PER_SIGNAL_CHECK):
            last_check.set(now)
            b.give_if(call(b, "visit_python", python_thread, 0, 0).eq(0))


def _write_visit_python(module: Module) -> None:
    """With the GIL, call `callback(number)`, or run the signal handlers if there is none. Gives 0 on an exception."""
    b, python_thread, callback, number = function(module, "visit_python", 3)
    succeeded = b.variable(0)
    with b.when(python_thread.ne(0)):
        call(b, "PyEval_RestoreThread", python_thread)
    for has_callback in b.cases(callback.ne(0)):
        if not has_callback:
            succeeded.set(call(b, "PyErr_CheckSignals", returns=S32).eq(0).cast(S64))
            continue
        argument, slot = call(b, "PyLong_FromLongLong", number), b.stack(S64, 1)
        with b.when(argument.ne(0)):
            b.store(slot, argument)
            outcome = call(b, "PyObject_Vectorcall", callback, b.address(slot), 1, 0)
            succeeded.set(outcome)
            call(b, "Py_DecRef", outcome)
            call(b, "Py_DecRef", argument)
    with b.when(python_thread.ne(0)):
        call(b, "PyEval_SaveThread")
    b.give(succeeded.get())
