"""From a kernel's spec to LLVM IR."""

from collections.abc import Hashable
from importlib import import_module
from typing import Any

from dotfuse.codegen.llvm.builder import Module
from dotfuse.targets.families import Target


def generate(spec: Hashable, target: Target) -> str:
    """A `LoopSpec` is written by `emit_loop` in `kernels/loop.py`, and so on."""
    name = type(spec).__name__.removesuffix("Spec").lower()
    return written_by(f"dotfuse.codegen.kernels.{name}", f"emit_{name}", target, spec)


def written_by(module_name: str, function: str, target: Target, *settings: Any) -> str:
    """Generators load at first use, which a warm cache avoids."""
    module = Module(target)
    getattr(import_module(module_name), function)(module, *settings)
    return module.text()
