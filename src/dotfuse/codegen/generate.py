"""From a kernel's spec to LLVM IR."""

from collections.abc import Hashable
from importlib import import_module

from dotfuse.codegen.llvm.builder import Module
from dotfuse.targets.families import Target

# By the spec's class: the module and the function that write it. They load at first use, which a warm cache avoids.
_GENERATORS = {
    "ContractionSpec": ("contraction", "emit_contraction"),
    "LoopSpec": ("loop", "emit_loop"),
    "MirrorSpec": ("mirror", "emit_mirror"),
    "ScanSpec": ("scan", "emit_scan"),
    "SortSpec": ("sort", "emit_sort"),
    "SparseSpec": ("sparse", "emit_sparse"),
}


def generate(spec: Hashable, target: Target) -> str:
    name, function = _GENERATORS[type(spec).__name__]
    module = Module(target)
    getattr(import_module(f"dotfuse.codegen.kernels.{name}"), function)(module, spec)
    return module.text()
