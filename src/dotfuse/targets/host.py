"""What this CPU has."""

import ctypes
import os
import platform
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from dotfuse.errors import ArgumentError, UnsupportedError
from dotfuse.targets.families import FAMILIES, Target

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_CAPABILITIES = {"dotprod": (_AT_HWCAP, 20), "bf16": (_AT_HWCAP2, 14)}  # Linux's word and bit for each feature


class Caches(NamedTuple):
    """Data cache sizes in bytes. The first two belong to one core."""

    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 8 << 20


class Machine(NamedTuple):
    """All that a plan depends on, beside the program."""

    target: Target
    caches: Caches
    threads: int


def _features(architecture: str) -> set[str]:
    if (architecture, sys.platform) != ("aarch64", "linux"):
        return {feature for feature, on in llvm.get_host_cpu_features().items() if on}
    # LLVM reads /proc/cpuinfo here, which under an emulator describes another CPU.
    read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {feature for feature, (word, bit) in _ARM_CAPABILITIES.items() if read(word) >> bit & 1}


@cache
def available_targets() -> tuple[Target, ...]:
    """The targets that this CPU can run, from least to most able."""
    name = platform.machine().lower()
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)
    if architecture not in FAMILIES:
        raise UnsupportedError(f"there is no target for {name} CPUs, only for {' and '.join(FAMILIES)}")
    present = _features(architecture)
    return tuple(target for target in FAMILIES[architecture] if target.features <= present)


def host_target() -> Target:
    """The most able target that this CPU has and `DOTFUSE_MAX_ISA` allows."""
    available = available_targets()
    cap = os.environ.get("DOTFUSE_MAX_ISA", "").strip().lower()
    if not cap:
        return available[-1]
    names = [target.name for target in FAMILIES[available[0].architecture]]
    if cap not in names:
        raise ArgumentError(f"DOTFUSE_MAX_ISA is {cap!r}, which is not one of {', '.join(names)}")
    return [target for target in available if names.index(target.name) <= names.index(cap)][-1]


def host_memory() -> int:
    """In bytes."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@cache
def host_caches() -> Caches:
    """The sizes that Linux reports, or modest defaults."""
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and f"l{level}" in Caches._fields:
                sizes[f"l{level}"] = int(size.removesuffix("K")) << 10
        except (OSError, ValueError):
            continue
    return Caches(**{name: size for name, size in sizes.items() if size})
