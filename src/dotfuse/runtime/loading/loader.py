"""Finds each kernel's code: in memory, on disk, or by generating and compiling it."""

import itertools
import time
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from dotfuse.runtime.loading import disk_cache
from dotfuse.runtime.loading.emitter import Emitter, assembly_of
from dotfuse.runtime.loading.linker import Code, link
from dotfuse.runtime.loading.llvm_lock import using_llvm
from dotfuse.runtime.log import COMPILES, log, verbosity
from dotfuse.runtime.progress import rename_stage, stage
from dotfuse.targets.families import Target
from dotfuse.targets.host import available_targets

MOST_KERNELS = 1024  # in memory, beside those that routines hold

_KERNEL_EXPORTS = ("kernel",)  # as `codegen.entry` names it; a process with a warm cache never imports that

statistics: Counter[str] = Counter()  # of "compiles", "disk_hits" and "memory_hits", for kernels alone


@dataclass(frozen=True)
class NativeSpec:
    """Code that the runtime writes for itself: `function(Module, *settings)`, in a module of `runtime.native`."""

    module: str
    function: str
    settings: tuple[Any, ...] = ()
    exports: tuple[str, ...] = _KERNEL_EXPORTS
    resident: bool = False  # one copy for every target, never unloaded, and compiled quickly since first calls wait


# Any thread may read these, but they change only under `using_llvm`.
_kernels: dict[tuple[Hashable, Target], Code] = {}
_resident: dict[Hashable, Code] = {}
_uses = itertools.count()


def compile_count() -> int:
    """How many kernels this process has sent through LLVM."""
    return statistics["compiles"]


def forget_kernels() -> None:
    """Empty the cache in memory. Code stays loaded while a routine holds it."""
    with using_llvm():
        _kernels.clear()


def llvm_ir(spec: Hashable, target: Target) -> str:
    from dotfuse.codegen.generate import generate, written_by

    if isinstance(spec, NativeSpec):
        return written_by(f"dotfuse.runtime.native.{spec.module}", spec.function, target, *spec.settings)
    return generate(spec, target)


def assembly(spec: Hashable, target: Target) -> str:
    text = llvm_ir(spec, target)
    with using_llvm():
        return assembly_of(text, target)


def load_kernels(specs: Iterable[Hashable], target: Target) -> dict[Hashable, Code]:
    """The code for each spec. It stays loaded while its `Code` lives."""
    found: dict[Hashable, Code] = {}
    missing = [spec for spec in dict.fromkeys(specs) if not _recall(spec, target, found)]
    if missing:
        with stage("loading kernels"), using_llvm():
            # Another thread may have loaded some while this one waited.
            _load([spec for spec in missing if not _recall(spec, target, found)], target, found)
    return found


def _is_resident(spec: Hashable) -> bool:
    return isinstance(spec, NativeSpec) and spec.resident


def _recall(spec: Hashable, target: Target, found: dict[Hashable, Code]) -> bool:
    code = _resident.get(spec) if _is_resident(spec) else _kernels.get((spec, target))
    if code is None:
        return False
    code.last_use = next(_uses)
    found[spec] = code
    _record(spec, target, "memory_hits", 0.0)
    return True


def _load(specs: list[Hashable], target: Target, found: dict[Hashable, Code]) -> None:
    def install(spec: Hashable, image: bytes, event: str, seconds: float) -> None:
        exports = spec.exports if isinstance(spec, NativeSpec) else _KERNEL_EXPORTS
        found[spec] = code = link(image, exports, forever=_is_resident(spec))
        if _is_resident(spec):
            _resident[spec] = code
        else:
            code.last_use = next(_uses)
            _kernels[spec, target] = code
            while len(_kernels) > MOST_KERNELS:
                del _kernels[min(_kernels.items(), key=lambda item: item[1].last_use)[0]]
        _record(spec, target, event, seconds)

    folder, pending = disk_cache.usable_folder(), []
    with Emitter(len(specs)) as emitter:
        for number, spec in enumerate(specs, 1):
            rename_stage(f"generating kernel {number} of {len(specs)}")
            start = time.perf_counter()
            own_target = available_targets()[0] if _is_resident(spec) else target
            key = disk_cache.key_for(spec, own_target)
            if image := disk_cache.read(folder, key):
                install(spec, image, "disk_hits", time.perf_counter() - start)
            else:
                job = emitter.submit(llvm_ir(spec, own_target), own_target, quickly=_is_resident(spec))
                pending.append((spec, key, job, time.perf_counter() - start))
        rename_stage(f"compiling {len(pending)} kernels")
    for spec, key, job, seconds in pending:
        install(spec, job.image(), "compiles", seconds + job.seconds)
        disk_cache.write(folder, key, job.image())


_OPERATIONS = {"compiles": "cache_miss", "disk_hits": "persistent_cache_hit", "memory_hits": "cache_hit"}


def _record(spec: Hashable, target: Target, event: str, seconds: float) -> None:
    if isinstance(spec, NativeSpec):
        return
    statistics[event] += 1
    if verbosity() >= COMPILES:
        name = disk_cache.key_for(spec, target)[:12]
        log(f"create:{_OPERATIONS[event]}", f"{type(spec).__name__.lower()},jit:{target.name},undef,,,,{name}", seconds)
