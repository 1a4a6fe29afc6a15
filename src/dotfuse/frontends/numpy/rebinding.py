"""Functions in modules that say `from numpy import zeros`, and so never look the name up in NumPy again.

Such a function is traced as a copy whose globals are an overlay on the real ones. The real ones are left as they are.
"""

import dis
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from dotfuse.frontends.numpy.namespace import CONVERTERS, CREATORS, stand_in_for

_NAMES = CREATORS + CONVERTERS


@lru_cache(maxsize=1024)
def _only_reads_globals(code: CodeType) -> bool:
    writes = any(step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for step in dis.get_instructions(code))
    inner = (part for part in code.co_consts if isinstance(part, CodeType))
    return not writes and {"globals", "exec", "eval"}.isdisjoint(code.co_names) and all(map(_only_reads_globals, inner))


class _Overlay(dict[str, Any]):
    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__({name: value for name, value in real.items() if name.startswith("__")})
        self.real = real

    def __missing__(self, name: str) -> Any:
        value = self.real[name]
        if type(value) is FunctionType and value.__globals__ is self.real:
            return self.copy_of(value)
        return stand_in_for(name, value)

    def copy_of(self, function: FunctionType) -> FunctionType:
        if function.__dict__ or not _only_reads_globals(function.__code__):
            return function
        copy = FunctionType(function.__code__, self, function.__name__, function.__defaults__, function.__closure__)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy


def rebound(function: Any) -> Any:
    """What to call in place of `function` during a trace. Helpers in the same module are covered too."""
    if type(function) is FunctionType:
        names = function.__globals__
        if any(stand_in_for(name, names[name]) is not names[name] for name in filter(names.__contains__, _NAMES)):
            return _Overlay(names).copy_of(function)
    return function
