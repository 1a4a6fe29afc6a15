"""A file of HLO text, and the array files that go in and come out."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from dotfuse.errors import ArgumentError
from dotfuse.frontends import xla_flags
from dotfuse.frontends.executable import Executable
from dotfuse.frontends.hlo import checked_arrays, compile_module, read
from dotfuse.hlo.parser import parse_module
from dotfuse.hlo.shapes import flattened, nested
from dotfuse.ir.interpreter.rounding import native
from dotfuse.ir.once import made_once
from dotfuse.ir.types import NARROW_FLOATS, DType
from dotfuse.reports.samples import random_arrays


class LoadedProgram:
    """Takes and gives flat lists of arrays, whatever tuples the text has."""

    def __init__(self, file: Path, inputs: Sequence[Path], seed: int, excess_precision: bool | None) -> None:
        self.module, self._paths, self._seed = parse_module(*read(file)), inputs, seed
        self._allow_excess_precision = xla_flags.excess_precision(excess_precision)

    @made_once
    def executable(self) -> Executable:
        return compile_module(self.module, self._allow_excess_precision)

    def inputs(self) -> list[np.ndarray]:
        types = [parameter.type for parameter in self.module.graph.parameters]
        if not self._paths:
            return random_arrays(types, self._seed)
        arrays = [array for path in self._paths for array in _load(path)]
        if len(arrays) != len(types):
            wanted = ", ".join(map(str, types))
            raise ArgumentError(f"the program takes {len(types)} arrays ({wanted}), but --input gave {len(arrays)}")
        typed = [_retyped(array, dtype) for array, (dtype, _) in zip(arrays, types, strict=True)]
        return checked_arrays(self.module, self._arguments(typed))

    def run(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return flattened(self.executable(*self._arguments(arrays)))

    def described(self, number: int, result: np.ndarray, *, with_values: bool) -> str:
        title = f"result {number}: {self.module.graph.outputs[number].type}"
        return f"{title}\n{np.array2string(native(result), 120, threshold=64)}" if with_values else title

    def _arguments(self, arrays: Sequence[np.ndarray]) -> Any:
        return nested(self.module.parameters, iter(arrays))


def _load(path: Path) -> list[np.ndarray]:
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            return [found] if isinstance(found, np.ndarray) else [np.asarray(array) for array in found.values()]
    except (EOFError, SyntaxError, TokenError, ValueError, zipfile.BadZipFile, zlib.error):
        raise ArgumentError(f"{path} is not a .npy or .npz file of numbers") from None


def _retyped(array: np.ndarray, dtype: DType) -> np.ndarray:
    """NumPy's files hold bf16 and the 8-bit floats as plain bytes."""
    return array.view(dtype) if dtype in NARROW_FLOATS and array.dtype == f"V{dtype.itemsize}" else array


def save(path: Path, results: Sequence[np.ndarray]) -> None:
    with path.open("wb") as file:
        np.savez(file, *(x.view(f"V{x.itemsize}") if x.dtype.isbuiltin == 2 else x for x in results))
