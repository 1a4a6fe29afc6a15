"""Lets threadpoolctl read and set the thread count, whichever of the two is imported first."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from dotfuse.runtime.abi.records import MAX_THREADS

_NAME = "threadpoolctl"


def register_with_threadpoolctl(get: Callable[[], int], set_to: Callable[[int], None]) -> None:
    def register(threadpoolctl: Any) -> None:
        if hasattr(threadpoolctl, "register"):
            threadpoolctl.register(_controller(threadpoolctl.LibController, get, set_to))

    if _NAME in sys.modules:
        register(sys.modules[_NAME])
    else:
        sys.meta_path.insert(0, _AfterImport(register))


def _controller(base: Any, get: Callable[[], int], set_to: Callable[[int], None]) -> type:
    class DotfuseController(base):
        user_api = internal_api = "dotfuse"
        # threadpoolctl has no way to register a pool as such: it makes a controller only for a loaded shared library
        # whose file name matches, and then opens that file. Generated code has no file, and a pure wheel ships none.
        # So we name a library that always loads with dotfuse, and has no threads of its own to be mistaken for ours.
        filename_prefixes = ("_ml_dtypes_ext",)

        def get_num_threads(self) -> int:
            return get()

        def set_num_threads(self, count: int) -> None:
            set_to(max(1, min(count, MAX_THREADS)))

        def get_version(self) -> str:
            return sys.modules["dotfuse"].__version__

    import ml_dtypes  # noqa: F401

    return DotfuseController


class _AfterImport:
    """An import hook, since importing threadpoolctl here would slow the start of every process that has it."""

    def __init__(self, action: Callable[[ModuleType], None]) -> None:
        self.action = action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _NAME else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        action = self.action

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                super().exec_module(module)
                action(module)

        spec.loader = Loader(name, spec.loader.path)
        return spec
