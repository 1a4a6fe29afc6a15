"""HLO text as a function of arrays."""

import os
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dotfuse.compiler import Compiled, compile_graph
from dotfuse.errors import ArgumentError, DTypeError, LimitError, ShapeError
from dotfuse.frontends.executable import Executable
from dotfuse.frontends.xla_flags import excess_precision
from dotfuse.hlo.limits import MAX_CHARACTERS
from dotfuse.hlo.parser import HloModule, parse_module
from dotfuse.hlo.shapes import Structure, flattened, nested, spelled
from dotfuse.ir.graph import Node
from dotfuse.ir.interpreter import evaluate
from dotfuse.ir.layout import Strides, dense_strides
from dotfuse.ir.types import ALL, COMPLEX, FLOATS, INEXACT, NUMBERS, ArrayType, DType
from dotfuse.program.options import Options
from dotfuse.runtime.arrays import as_array, element_strides
from dotfuse.runtime.caches import Cache
from dotfuse.runtime.dispatch import Dispatcher, Result
from dotfuse.runtime.parallel.threads import get_num_threads

_VARIANTS_KEPT = 32
# The types of parameter that each kind of Python number may stand for.
_HOLDS: dict[type, frozenset[DType]] = {bool: ALL, int: NUMBERS, float: INEXACT, complex: COMPLEX}


def compile(program: str | os.PathLike[str], allow_excess_precision: bool | None = None) -> Executable:
    """Compile HLO text, or the file at a path. The result takes the entry computation's parameters.

    With `allow_excess_precision`, narrow floats may stay in f32 between ops. None follows XLA_FLAGS, or else is True.
    """
    return compile_text(*read(program), excess_precision(allow_excess_precision))


def interpret(program: str | os.PathLike[str], *arguments: Any) -> Any:
    """Run HLO text op by op in NumPy. It is slow, and is what compiled code is checked against."""
    module = parse_module(*read(program))
    return _arranged(module.result, evaluate(module.graph, checked_arrays(module, arguments)))


def read(program: str | os.PathLike[str]) -> tuple[str, str]:
    """The text, and the name that messages give it."""
    if isinstance(program, str):
        if len(program) < 4096 and program.endswith((".hlo", ".txt")) and "{" not in program:
            raise ArgumentError(f"{program!r} is not HLO text", hint="To read a file, pass a pathlib.Path.")
        return program, "<hlo>"
    if not isinstance(program, os.PathLike):
        raise DTypeError(f"expected HLO text or a pathlib.Path, got {type(program).__name__}")
    path = Path(program)
    try:
        if path.stat().st_size > MAX_CHARACTERS:
            raise LimitError(f"{path} is past the limit of {MAX_CHARACTERS} characters")
        with path.open(encoding="utf-8") as file:
            return file.read(MAX_CHARACTERS + 1), str(path)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ArgumentError(f"{path} is not UTF-8 text: {error.reason} at byte {error.start}") from None


def compile_text(text: str, name: str, allow_excess_precision: bool) -> Executable:
    recipe = compile_text, (text, name, allow_excess_precision)
    return compile_module(parse_module(text, name), allow_excess_precision, recipe)


def compile_module(module: HloModule, allow_excess_precision: bool, recipe: Any = None) -> Executable:
    variants = _Variants(module, allow_excess_precision)
    compiled = variants.compiled(tuple(dense_strides(p.shape) for p in module.graph.parameters))
    return Executable(compiled, variants.dispatcher.call, recipe=recipe, tuples=(module.parameters, module.result))


def _arranged(structure: Structure, results: Sequence[np.ndarray], *arguments: Any) -> Any:
    """The dispatcher also passes the call's `arguments`."""
    return nested(structure, iter(results))


class _Variants:
    """A module compiled for each layout of its arguments that it meets, so that none is copied."""

    def __init__(self, module: HloModule, allow_excess_precision: bool) -> None:
        self.module, self.allow_excess_precision = module, allow_excess_precision
        self.kept: Cache[Hashable, Compiled] = Cache(_VARIANTS_KEPT)
        self.dispatcher = Dispatcher(self._on_miss)

    def compiled(self, strides: tuple[Strides, ...]) -> Compiled:
        key = strides, get_num_threads()
        if (compiled := self.kept.get(key)) is None:
            compiled = compile_graph(self.module.graph, Options(self.allow_excess_precision, argument_strides=strides))
            self.kept.add(key, compiled, compiled.holdings)
        return compiled

    def _on_miss(self, *arguments: Any, **keywords: Any) -> Any:
        if keywords:
            raise DTypeError(f"{self.module.graph.name} takes its arguments by position, got {', '.join(keywords)}")
        arrays, result = checked_arrays(self.module, arguments), self.module.result
        routine = self.compiled(tuple(map(element_strides, arrays))).routine
        if len(arrays) == len(arguments) and all(isinstance(given, np.ndarray | np.generic) for given in arguments):
            single, flat = isinstance(result, ArrayType), result == tuple(flattened(result))
            finish = None if single or flat else partial(_arranged, result)
            self.dispatcher.add(arguments, routine, returns=Result(0) if single else None, finish=finish)
        return _arranged(result, routine.call(*arrays))


def checked_arrays(module: HloModule, arguments: Sequence[Any]) -> list[np.ndarray]:
    """The arrays within `arguments`, each of the type that its parameter has."""
    name, parameters = module.graph.name, module.parameters
    if len(arguments) != len(parameters):
        raise DTypeError(f"{name} takes {len(parameters)} arguments, {spelled(parameters)}, got {len(arguments)}")
    arrays: list[np.ndarray] = []
    pending = [(f"argument {i}", *pair) for i, pair in enumerate(zip(parameters, arguments, strict=True))][::-1]
    while pending:
        place, structure, given = pending.pop()
        problem = f"{place} of {name} must be {spelled(structure)}"
        if isinstance(structure, ArrayType):
            arrays.append(_checked_array(given, module.graph.parameters[len(arrays)], problem))
        elif structure is None:
            if given is not None:
                raise DTypeError(f"{problem}, for which pass None, got {type(given).__name__}")
        elif isinstance(given, tuple | list) and len(given) == len(structure):
            pending += [(f"{place}[{i}]", structure[i], given[i]) for i in reversed(range(len(given)))]
        else:
            raise DTypeError(f"{problem}, a tuple of {len(structure)}, got {type(given).__name__}")
    return arrays


def _checked_array(given: Any, parameter: Node, problem: str) -> np.ndarray:
    dtype = parameter.dtype
    try:
        array = _from_number(given, dtype) if type(given) in _HOLDS else as_array(given)
    except DTypeError as error:
        raise DTypeError(f"{problem}: {error.cause}", parameter.source, error.hint) from None
    found = ArrayType(array.dtype, array.shape)
    if found.shape != parameter.shape:
        raise ShapeError(f"{problem}, got {found}", parameter.source)
    if found.dtype != dtype:
        raise DTypeError(f"{problem}, got {found}", parameter.source, f"Convert it with astype({dtype.name!r}).")
    return array


def _from_number(number: complex, dtype: DType) -> np.ndarray:
    if dtype in _HOLDS[type(number)]:
        with suppress(OverflowError), np.errstate(over="ignore"):
            return np.array(number if dtype not in FLOATS else float(number.real), dtype)
    raise DTypeError(f"it cannot hold this {type(number).__name__}")
