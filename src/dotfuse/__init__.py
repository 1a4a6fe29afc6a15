"""A CPU tensor compiler in pure Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dotfuse.errors import DotfuseError
from dotfuse.runtime.parallel import forks  # noqa: F401 - it must be watching before any first use
from dotfuse.runtime.parallel.threads import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from dotfuse.frontends.constant import constant
    from dotfuse.frontends.executable import Executable
    from dotfuse.frontends.hlo import compile, interpret
    from dotfuse.frontends.numpy.jit import jit
    from dotfuse.primitives import post
    from dotfuse.primitives.binary import (
        add,
        divide,
        equal,
        greater,
        greater_equal,
        less,
        less_equal,
        maximum,
        minimum,
        multiply,
        not_equal,
        subtract,
    )
    from dotfuse.primitives.formats.descriptor import MemoryDesc
    from dotfuse.primitives.matmul import matmul
    from dotfuse.primitives.memory import Memory
    from dotfuse.primitives.quantize import quantize
    from dotfuse.primitives.reorder import reorder
    from dotfuse.primitives.sparse import sparse_matmul

__version__ = "0.1.0"
__all__ = [
    "DotfuseError", "Executable", "Memory", "MemoryDesc", "add", "compile", "constant", "divide", "equal",
    "get_num_threads", "greater", "greater_equal", "interpret", "jit", "less", "less_equal", "matmul", "maximum",
    "minimum", "multiply", "not_equal", "post", "quantize", "reorder", "set_num_threads", "sparse_matmul", "subtract",
]  # fmt: skip

# Modules load at first use, which keeps `import dotfuse` quick.
_NAMES_BY_MODULE = {
    "frontends.constant": "constant",
    "frontends.executable": "Executable",
    "frontends.hlo": "compile interpret",
    "frontends.numpy.jit": "jit",
    "primitives.binary": "add subtract multiply divide maximum minimum "
    "equal not_equal less less_equal greater greater_equal",
    "primitives.formats.descriptor": "MemoryDesc",
    "primitives.matmul": "matmul",
    "primitives.memory": "Memory",
    "primitives.quantize": "quantize",
    "primitives.reorder": "reorder",
    "primitives.sparse": "sparse_matmul",
}


def _load(name: str) -> Any:
    if name == "post":
        return import_module("dotfuse.primitives.post")
    for module, names in _NAMES_BY_MODULE.items():
        if name in names.split():
            return getattr(import_module(f"dotfuse.{module}"), name)
    raise AttributeError(f"module 'dotfuse' has no attribute {name!r}")


def __getattr__(name: str) -> Any:
    globals()[name] = found = _load(name)
    return found


def __dir__() -> list[str]:
    return __all__
