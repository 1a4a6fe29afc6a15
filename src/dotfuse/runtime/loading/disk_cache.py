"""Compiled kernels and plans on disk, one checksummed file each. Whatever goes wrong here costs only time."""

import os
import stat
import sys
from _blake2 import blake2b  # hashlib's own, without the milliseconds that hashlib takes to load OpenSSL
from collections.abc import Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from dotfuse.ir.layout import round_up
from dotfuse.targets.families import Target

MOST_BYTES = 256 << 20

_SUFFIX, _PARTIAL = ".kernel", ".kernel-part"
_KEY_LENGTH = 40
_DISK_BLOCK = 4096
_CHECKSUM_BYTES = blake2b.MAX_DIGEST_SIZE
# All that decides what code a spec becomes.
_SOURCE_FOLDERS = ("codegen", "ir", "nests", "program", "runtime", "schedule", "targets")
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


class CacheSummary(NamedTuple):
    folder: Path
    entries: int
    bytes: int
    most_bytes: int
    problem: str  # why it is not used or not added to, if so


def cache_folder() -> Path:
    if chosen := os.environ.get("DOTFUSE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    from platformdirs import user_cache_path

    return user_cache_path("dotfuse")


def describe_cache() -> CacheSummary:
    folder, problem = cache_folder(), ""
    if usable_folder() is None:
        problem = "it cannot be made, or other users can write to it"
    elif not os.access(folder, os.W_OK):
        problem = "it is read-only"
    sizes = [status.st_size for _, status in _entries(folder)]
    return CacheSummary(folder, len(sizes), sum(sizes), MOST_BYTES, problem)


def clear_cache() -> int:
    """Delete every entry and nothing else. Gives how many went."""
    return sum(_delete(path) for path, _ in _entries(cache_folder()))


def usable_folder() -> Path | None:
    """The cache's folder, unless someone else could put code in it."""
    folder = cache_folder()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder.stat()) else None
    except OSError:
        return None


def key_for(spec: Hashable, target: Target) -> str:
    text = repr((_toolchain(), {**vars(target), "features": sorted(target.features)}, spec))
    return digest(text)[:_KEY_LENGTH]


def read(folder: Path | None, key: str) -> bytes | None:
    if folder is None:
        return None
    path = folder / f"{key}{_SUFFIX}"
    try:
        # The file that is checked must be the one that is read, and a pipe in its place must not block.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            if not (stat.S_ISREG(status.st_mode) and _is_private(status) and status.st_size <= MOST_BYTES):
                return None
            content = file.read()
    except OSError:
        return None
    image = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(key, image):
        return None
    with suppress(OSError):
        os.utime(path)  # the least recently used go first
    return image


def write(folder: Path | None, key: str, image: bytes) -> None:
    if folder is None:
        return
    partial = folder / f"{key}.{os.urandom(8).hex()}{_PARTIAL}"
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(_checksum(key, image) + image)
        partial.replace(folder / f"{key}{_SUFFIX}")
    except OSError:
        _delete(partial)
        return
    # Listing a full folder is slow. Keys are random, so this trims after each 1/32 of the limit on average, however
    # many processes share the writing.
    if int(key[:8], 16) / 16**8 < 32 * round_up(len(image), _DISK_BLOCK) / MOST_BYTES:
        _trim(folder)


def _trim(folder: Path) -> None:
    """Leave a quarter of the limit free for what is written before the next trim."""
    kept = 0
    for path, status in sorted(_entries(folder), key=lambda entry: -entry[1].st_mtime):
        kept += round_up(status.st_size, _DISK_BLOCK)
        if kept > MOST_BYTES * 3 // 4:
            _delete(path)


def _entries(folder: Path) -> list[tuple[Path, os.stat_result]]:
    found = []
    with suppress(OSError):
        for path in folder.iterdir():
            if path.suffix in (_SUFFIX, _PARTIAL) and len(path.name.partition(".")[0]) == _KEY_LENGTH:
                with suppress(OSError):
                    found.append((path, path.lstat()))
    return found


def _delete(path: Path) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & _WRITABLE_BY_OTHERS


def _checksum(key: str, image: bytes) -> bytes:
    return blake2b(key.encode() + image).digest()


@cache
def _toolchain() -> str:
    """A digest of the compiler: its own source, LLVM, and the platform and Python that the code is for."""
    versions = (llvmlite.__version__, llvm.llvm_version_info, llvm.get_process_triple(), sys.implementation.cache_tag)
    return digest(repr((versions, sys.modules["dotfuse"].__version__, sources_digest(_SOURCE_FOLDERS))))


@cache
def sources_digest(folders: tuple[str, ...]) -> str:
    total = blake2b()
    for top in folders:
        for folder, inner, names in os.walk(os.path.join(sys.modules["dotfuse"].__path__[0], top)):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for name in sorted(names):
                with suppress(OSError), open(os.path.join(folder, name), "rb", buffering=0) as file:
                    total.update(file.read())
    return total.hexdigest()


def digest(text: str) -> str:
    return blake2b(text.encode()).hexdigest()
