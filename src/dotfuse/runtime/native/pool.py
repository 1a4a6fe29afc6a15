"""The thread pool.

Member 0 is the caller. Each member has a range of tasks, packed in one word with the number of members that may take
part. It claims tasks from the front of its own range, and then from the back of the others'. A job cannot end while a
claimed task is unfinished, so whoever claims one may read the job, and a member that claims none is never waited for.
"""

from dotfuse.codegen.llvm.builder import Builder, Module
from dotfuse.codegen.llvm.values import Index, Value
from dotfuse.ir.types import PRED, S32, S64
from dotfuse.runtime.abi.records import LaunchStep, Member, Pool, ProgramRecord
from dotfuse.runtime.native.words import Record, atomically, call, function, load_shared, nanoseconds, nth, store_shared

_BITS = 26  # for each end of a range
_MOST_TASKS = (1 << _BITS) - 1

# How long a member spins before it sleeps. The caller sleeps too, so a worker that lost its core can have this one.
_WORKER_SPIN_NANOSECONDS, _CALLER_SPIN_NANOSECONDS = 200_000, 500_000
# After this long it also offers its core to any thread that is waiting for it.
_YIELD_NANOSECONDS = 20_000
_SPINS_PER_CLOCK = 64

_PAUSES = {"x86_64": ("llvm.x86.sse2.pause",), "aarch64": ("llvm.aarch64.isb", 15)}


def write_pool(module: Module) -> None:
    for write in (_write_wake, _write_wait, _write_take_part, _write_worker, _write_start, _write_job, _write_spread):
        write(module)


def _member(pool: Record, number: Index) -> Record:
    return nth(Member, pool.address_of("members"), number)


def _unpacked(tasks: Value) -> tuple[Value, Value, Value]:
    """The first task, one past the last, and the number of members."""
    return tasks & _MOST_TASKS, (tasks >> _BITS) & _MOST_TASKS, tasks >> 2 * _BITS


def _write_spread(module: Module) -> None:
    """Run every task of a launch. While another call has the pool, the caller goes on alone."""
    b, body_address, launch_address, addresses, parameters, scratch, threads = function(
        module, "spread", 6, inner=False
    )
    body, launch = Record(ProgramRecord, body_address), Record(LaunchStep, launch_address)
    pool, tasks, done = Record(Pool, body.pool), launch.tasks, b.variable(0)
    with b.loop_while(lambda: done.get() < tasks):
        first = done.get()
        count = b.select(tasks - first < _MOST_TASKS, tasks - first, _MOST_TASKS)
        members = b.select(count < threads, count, threads)
        has_pool = b.variable(members > 1)
        with b.when(has_pool.get()):
            has_pool.set(atomically("xchg", pool.at("taken"), 1).eq(0))
        for together in b.cases(has_pool.get()):
            if together:
                pool.kernel, pool.addresses, pool.parameters = launch.kernel, addresses, parameters
                pool.first_task, pool.scratch, pool.thread_bytes = first, scratch, body.thread_bytes
                call(b, "run_job", pool.address, count, members)
                store_shared(pool.at("taken"), 0)
            else:
                call(b, launch.kernel, addresses, parameters, first, scratch)
            done.set(first + (count if together else 1))
    b.give()


def _write_job(module: Module) -> None:
    b, pool_address = function(module, "openmp_member", 1)
    number = call(b, Record(Pool, pool_address).openmp_thread, returns=S32).cast(S64)
    with b.when(number < Record(Pool, pool_address).members_now):
        call(b, "take_part", pool_address, number, Record(Pool, pool_address).members_now)
    b.give()

    b, pool_address, count, members = function(module, "run_job", 3)
    pool = Record(Pool, pool_address)
    uses_openmp = pool.openmp_parallel.ne(0)
    with b.when(~uses_openmp & (pool.started + 1 < members)):
        call(b, "start_workers", pool_address, members - 1)
    pool.unfinished, pool.members_now, pool.float_mode = count, members, _float_mode(b)
    with b.loop(0, members) as number:
        start, stop = count * number // members, count * (number + 1) // members
        store_shared(_member(pool, number).at("tasks"), start | stop << _BITS | members << 2 * _BITS)
    with b.when(uses_openmp):
        # Asking for a team of another size would make OpenMP stop and start threads.
        call(b, pool.openmp_parallel, b.symbol("openmp_member"), pool_address, 0, 0)
        b.give()
    b.fence()  # either a worker sees its tasks, or we see that it sleeps
    call(b, "take_part", pool_address, 0, members)
    call(b, "wait", pool_address, 0)
    b.give()


def _write_start(module: Module) -> None:
    """If a thread cannot be started, the others take its tasks."""
    b, pool_address, wanted = function(module, "start_workers", 2)
    pool = Record(Pool, pool_address)
    with b.loop(0, wanted + 1) as number:
        member = _member(pool, number)
        with b.when(member.alarm.eq(0)):
            alarm = call(b, "PyThread_allocate_lock")
            b.give_if(alarm.eq(0))
            call(b, "PyThread_acquire_lock", alarm, 1)
            member.alarm = alarm
        with b.when(number > pool.started):
            b.give_if(call(b, "PyThread_start_new_thread", b.symbol("worker"), pool_address).eq(-1))
            pool.started = number
    b.give()


def _write_worker(module: Module) -> None:
    b, pool_address = function(module, "worker", 1)
    number = atomically("add", Record(Pool, pool_address).at("named"), 1) + 1
    with b.forever():
        call(b, "take_part", pool_address, number, call(b, "wait", pool_address, number))


def _write_take_part(module: Module) -> None:
    b, pool_address, own, members = function(module, "take_part", 3)
    pool, usual_mode = Record(Pool, pool_address), _float_mode(b)
    # Waking a thread takes microseconds, so the members do it as a tree.
    with b.loop(2 * own + 1, b.select(2 * own + 3 < members, 2 * own + 3, members)) as child:
        call(b, "wake", _member(pool, child).address)
    mode = b.variable(usual_mode)
    with b.loop(0, members) as distance:
        is_own, number = b.index(distance).eq(0), own + distance
        word, finished = _member(pool, b.select(number < members, number, number - members)).at("tasks"), b.variable(0)
        with b.forever() as empty:
            tasks = load_shared(word)
            start, stop, allowed = _unpacked(tasks)
            # A late member may meet the next job, which may have no scratch for it.
            with b.when(start.eq(stop) | (own >= allowed)):
                b.jump(empty)
            rest = tasks + b.select(is_own, 1, -(1 << _BITS))
            outcome = b.perform(f"cmpxchg {word}, {tasks}, {rest} seq_cst seq_cst", S64)
            with b.when(b.perform(f"extractvalue {{i64, i1}} {outcome.ref}, 1", PRED)):
                with b.when(pool.float_mode.ne(mode.get())):
                    mode.set(pool.float_mode)
                    _set_float_mode(b, mode.get())
                task, scratch = (
                    pool.first_task + b.select(is_own, start, stop - 1),
                    pool.scratch + own * pool.thread_bytes,
                )
                call(b, pool.kernel, pool.addresses, pool.parameters, task, scratch)
                finished.set(finished.get() + 1)
        count = finished.get()
        with b.when(count.ne(0)), b.when(atomically("sub", pool.at("unfinished"), count).eq(count) & own.ne(0)):
            call(b, "wake", _member(pool, 0).address)
    with b.when(mode.get().ne(usual_mode)):
        _set_float_mode(b, usual_mode)
    b.give()


def _write_wake(module: Module) -> None:
    b, address = function(module, "wake", 1)
    member = Record(Member, address)
    with b.when(load_shared(member.at("asleep")).ne(0)), b.when(atomically("xchg", member.at("asleep"), 0).ne(0)):
        call(b, "PyThread_release_lock", member.alarm)
    b.give()


def _write_wait(module: Module) -> None:
    """The caller waits for the job to end. A worker waits for tasks, and is given the number of members."""
    b, pool_address, own = function(module, "ready", 2)
    pool = Record(Pool, pool_address)
    with b.when(own.eq(0)):
        b.give(load_shared(pool.at("unfinished")).eq(0).cast(S64))
    start, stop, members = _unpacked(load_shared(_member(pool, own).at("tasks")))
    b.give(b.select(start.eq(stop), 0, members))

    b, pool_address, own = function(module, "wait", 2)
    member, since = _member(Record(Pool, pool_address), own), b.variable(0)
    patience = b.select(own.eq(0), _CALLER_SPIN_NANOSECONDS, _WORKER_SPIN_NANOSECONDS)
    pause, *settings = _PAUSES[module.target.architecture]
    with b.forever():
        with b.loop(0, _SPINS_PER_CLOCK):
            outcome = call(b, "ready", pool_address, own)
            b.give_if(outcome.ne(0), outcome)
            b.write(b.callee(str(pause), "void", [b.constant(setting, S32) for setting in settings]))
        now = nanoseconds(b)
        since.set(b.select(since.get().eq(0), now, since.get()))
        waited = now - since.get()
        with b.when(waited > _YIELD_NANOSECONDS):
            call(b, "sched_yield")
        with b.when(waited > patience):
            atomically("xchg", member.at("asleep"), 1)
            with b.when(call(b, "ready", pool_address, own).ne(0)):
                call(b, "wake", member.address)
            call(b, "PyThread_acquire_lock", member.alarm, 1)
            since.set(0)


# Tasks run in the caller's rounding and flushing modes, so that a result does not depend on who claimed what.

_MXCSR_STATUS = 0x3F


def _float_mode(b: Builder) -> Value:
    if b.target.architecture == "aarch64":
        return call(b, "llvm.aarch64.get.fpcr")
    slot = b.stack(S32, 1)
    b.write(b.callee("llvm.x86.sse.stmxcsr", "void", [slot]))
    return b.load(slot).cast(S64) & ~_MXCSR_STATUS


def _set_float_mode(b: Builder, mode: Value) -> None:
    if b.target.architecture == "aarch64":
        b.write(b.callee("llvm.aarch64.set.fpcr", "void", [mode]))
        return
    slot = b.stack(S32, 1)
    b.store(slot, mode.cast(S32))
    b.write(b.callee("llvm.x86.sse.ldmxcsr", "void", [slot]))
