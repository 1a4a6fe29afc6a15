"""LLVM IR text to machine code. Callers hold `using_llvm`."""

import ctypes
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Self

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from dotfuse.runtime.parallel.threads import get_num_threads
from dotfuse.targets.families import Target

_MOST_THREADS = 8
_KERNEL_LEVEL, _QUICK_LEVEL = 2, 0

_spare_machines: dict[tuple[Target, int], list[Any]] = {}


def _add_passes(passes: Any) -> None:
    """The builder has already shared subexpressions and hoisted invariants, so little is left to do."""
    passes.add_sroa_pass()
    passes.add_sccp_pass()
    passes.add_dead_code_elimination_pass()


@cache
def start_llvm() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


@contextmanager
def _machine(target: Target, level: int) -> Iterator[Any]:
    """A target machine that no other thread is using. Its first use is slow, so it is kept."""
    spares = _spare_machines.setdefault((target, level), [])
    try:
        machine = spares.pop()
    except IndexError:
        start_llvm()
        if target.architecture not in (triple := llvm.get_process_triple()).replace("arm64", "aarch64"):
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
            triple = f"{target.architecture}-unknown-linux-gnu"
        features = ",".join(f"+{feature}" for feature in sorted(target.features))
        machine = llvm.Target.from_triple(triple).create_target_machine(target.cpu, features, level, "pic", "small")
    yield machine
    spares.append(machine)


@contextmanager
def _module(text: str, machine: Any) -> Iterator[Any]:
    # A context of its own lets it compile beside others, and frees its types and constants.
    header = f'target triple = "{machine.triple}"\ntarget datalayout = "{machine.target_data}"\n'
    with llvm.create_context() as context, llvm.parse_assembly(header + text, context) as module:
        module.verify()
        with llvm.create_pipeline_tuning_options(0) as options, llvm.create_pass_builder(machine, options) as builder:
            passes = llvm.create_new_module_pass_manager()
            _add_passes(passes)
            passes.run(module, builder)
            passes.close()
        yield module


def assembly_of(text: str, target: Target) -> str:
    with _machine(target, _KERNEL_LEVEL) as machine, _module(text, machine) as module:
        return machine.emit_assembly(module)


def _object_of(module: Any, machine: Any) -> bytes:
    """`machine.emit_object`, but not under llvmlite's process-wide lock: this thread owns all that LLVM touches."""
    with ffi.OutputString() as error:
        buffer = ffi.lib._lib.LLVMPY_TargetMachineEmitToMemory(machine, module, 1, error)
        if not buffer:
            raise RuntimeError(str(error))
    image = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return image


class Job:
    def __init__(self, text: str, target: Target, level: int) -> None:
        self._text, self._target, self._level = text, target, level
        self._outcome: bytes | Exception = RuntimeError("the compile was abandoned")
        self.seconds = 0.0

    def run(self) -> None:
        start = time.perf_counter()
        try:
            with _machine(self._target, self._level) as machine, _module(self._text, machine) as module:
                self._outcome = _object_of(module, machine)
        except Exception as error:  # raised again in the thread that asked
            self._outcome = error
        self._text, self.seconds = "", time.perf_counter() - start

    def image(self) -> bytes:
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


class Emitter:
    """Compiles on other threads while the caller writes more IR. Every job is done when the `with` ends."""

    def __init__(self, most_jobs: int) -> None:
        self._jobs_to_come = most_jobs
        self._waiting: deque[Job] = deque()
        self._helpers: list[threading.Thread] = []

    def __enter__(self) -> Self:
        return self

    def submit(self, text: str, target: Target, *, quickly: bool) -> Job:
        job = Job(text, target, _QUICK_LEVEL if quickly else _KERNEL_LEVEL)
        self._waiting.append(job)
        self._jobs_to_come -= 1
        self._helpers = [helper for helper in self._helpers if helper.is_alive()]
        if self._jobs_to_come and len(self._helpers) + 1 < min(get_num_threads(), _MOST_THREADS):
            helper = threading.Thread(target=self._work, name="dotfuse-compile", daemon=True)
            try:
                helper.start()
            except RuntimeError:  # no threads are left, or Python is exiting
                return job
            self._helpers.append(helper)
        return job

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self._work()
        finally:
            self._waiting.clear()
            for helper in self._helpers:
                helper.join()

    def _work(self) -> None:
        while True:
            try:
                job = self._waiting.popleft()
            except IndexError:
                return
            job.run()
