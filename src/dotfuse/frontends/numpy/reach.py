"""What a function can get at without receiving it as a traced argument.

Plain NumPy code and C code work on memory unseen by the trace. So an argument that has a second name must be read and
written in step with the Python code, and a captured array must be copied if C code might write to it.
"""

import array
import dis
import gc
import mmap
import sys
import sysconfig
import weakref
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
MAX_VISITS = 5000
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, np.ufunc, np.float32, np.float64})
# These write to an array only when they are asked to in a way that shows in the caller's bytecode.
_HARMLESS = frozenset(
    {"builtins", "numpy", "dotfuse", "ml_dtypes", "math", "cmath", "itertools", "functools", "_functools", "operator"}
    | {"_operator", "collections", "types", "typing", "abc", "_abc", "dataclasses", "enum", "time", "reprlib"}
)
_ITEM_CHANGE = "__setitem__"  # the name that an item assignment counts as
_CONTAINER_CHANGES = frozenset(
    {_ITEM_CHANGE, "append", "extend", "insert", "pop", "popitem", "remove", "clear", "update", "setdefault", "reverse"}
)
_REFLECTION = frozenset({"globals", "eval", "exec", "__import__", "import_module", "__globals__", "_getframe"})


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """The globals that it reads, the modules that it imports, and all its names. Inner functions are included."""
    steps = list(dis.get_instructions(code))
    own = [{step.argval for step in steps if step.opname == name} for name in ("LOAD_GLOBAL", "IMPORT_NAME")]
    changes = {_ITEM_CHANGE for step in steps if step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE")}
    inner = [_names_in(part) for part in code.co_consts if isinstance(part, CodeType)]
    read, imported, every = (
        frozenset().union(*sets) for sets in zip((*own, {*code.co_names, *changes}), *inner, strict=True)
    )
    return read, imported, every


def _place_of(buffer: Any) -> list[np.ndarray]:
    """An array over the same addresses, which is only for comparing and must never be read."""
    try:
        interface = np.frombuffer(buffer, np.uint8).__array_interface__
    except ValueError:  # it is closed
        return []
    return [np.asarray(SimpleNamespace(__array_interface__=interface))]


class Reach:
    """A walk from `roots` through names, attributes and items. It stays out of installed libraries but `package`."""

    def __init__(self, roots: Iterable[Any], package: str) -> None:
        self.package = package
        self.arrays: list[np.ndarray] = []
        self.functions: set[str] = set()  # the names of the user's functions and classes
        self.is_complete = True  # if not, anything may be within reach
        self.has_foreign_code = False
        self._names: set[str] = set()
        self._modules: list[ModuleType] = []
        self._seen: dict[int, Any] = {}
        seen = self._seen
        waiting = list(roots)
        while waiting and self.is_complete:
            for thing in waiting:  # it grows as the walk goes on
                if type(thing) not in _ATOMS and id(thing) not in seen:
                    seen[id(thing)] = thing
                    waiting += self._parts(thing)
                    if len(waiting) > MAX_VISITS:
                        self.is_complete = False
                        break
            members = [vars(module)[name] for module in self._modules for name in self._names & vars(module).keys()]
            if "base" in self._names:
                members += [x.base for x in self.arrays]
            waiting = [member for member in members if type(member) not in _ATOMS and id(member) not in seen]
        if self._names & _REFLECTION or (self._modules and self._names & {"getattr", "vars", "__dict__"}):
            self.is_complete = False

    def changing_containers(self) -> dict[int, Any]:
        """The lists and dicts within reach, by identity, if any of the code changes such a thing."""
        if self._names.isdisjoint(_CONTAINER_CHANGES):
            return {}
        return {key: thing for key, thing in self._seen.items() if isinstance(thing, list | dict)}

    def overlaps(self, argument: np.ndarray) -> bool:
        return any(np.may_share_memory(argument, other) for other in self.arrays)

    def _is_users(self, module_name: Any) -> bool:
        """Whether to look into code from this module. Notes it if it is a library that might do anything."""
        package = str(module_name).partition(".")[0]
        if package in _HARMLESS or str(module_name).startswith("scipy.special"):
            return False
        path = getattr(sys.modules.get(module_name), "__file__", None) or ""
        is_library = package in sys.stdlib_module_names or (package != self.package and path.startswith(INSTALLED))
        is_library |= path.endswith((".so", ".pyd"))
        self.has_foreign_code |= is_library
        return not is_library

    def _parts(self, thing: Any) -> Iterable[Any]:
        kind = type(thing)
        if kind in (list, tuple, dict, set, deque):
            self.is_complete &= len(thing) <= MAX_VISITS
            return () if not self.is_complete else thing.values() if kind is dict else thing
        if issubclass(kind, np.ndarray):
            self.arrays.append(thing)
            self.is_complete &= not thing.dtype.hasobject
            return ()
        if issubclass(kind, bytearray | array.array | mmap.mmap):
            # An export would stop the function from resizing or closing it, so only its place is kept.
            self.arrays += _place_of(thing)
            return ()
        if issubclass(kind, weakref.ref):
            return [thing()]
        self.is_complete &= kind not in weakref.ProxyTypes
        if kind is FunctionType:
            return self._parts_of_function(thing)
        if issubclass(kind, ModuleType):
            if self._is_users(thing.__name__):
                self._modules.append(thing)
            return ()
        if issubclass(kind, type):
            if not self._is_users(thing.__module__):
                return ()
            self.functions.add(thing.__name__)
            return [*vars(thing).values(), *thing.__bases__]
        if str(kind.__module__).startswith("dotfuse."):  # a jitted function or method, or an array kept from a call
            if kind.__name__ == "Traced":
                return [thing.storage.array]
            return [getattr(thing, name, None) for name in ("__wrapped__", "func", "args")]
        if kind is BuiltinFunctionType:
            return [thing.__self__]
        # Extension types that name no module, such as f2py's routines, claim to be built in.
        self.has_foreign_code |= kind.__name__ in ("fortran", "PyCapsule", "cython_function_or_method")
        self.is_complete &= not hasattr(kind, "__dlpack__")
        return [kind, *gc.get_referents(thing)]

    def _parts_of_function(self, function: FunctionType) -> list[Any]:
        parts = [function.__closure__, function.__defaults__, function.__kwdefaults__, *vars(function).values()]
        scope = function.__globals__
        if self._is_users(scope.get("__name__")):
            read, imported, every = _names_in(function.__code__)
            self.functions.add(function.__name__)
            self._names |= every
            self.is_complete &= all(name in sys.modules for name in imported)
            parts += [scope.get(name) for name in read] + [sys.modules.get(name) for name in imported]
        return parts
