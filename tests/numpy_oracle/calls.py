"""A call of something that the library covers, in a form that can be stored."""

import io
import pickle
import pkgutil
from typing import NamedTuple

import numpy as np
import scipy.special

from dotfuse.frontends.numpy.array import FUNCTIONS, Traced
from dotfuse.frontends.numpy.kinds import SCIPY
from dotfuse.frontends.numpy.library.functions import formulas, ufuncs
from dotfuse.ir.types import ALL

UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "outer", "at")
METHODS = [name for name, x in vars(Traced).items() if callable(x) and name[0] != "_" and hasattr(np.ndarray, name)]


def _covered():
    found = {}
    for module in (np, np.linalg, np.fft, np.lib.stride_tricks):
        for name, x in vars(module).items():
            if name[0] != "_" and callable(x) and (type(x) is np.ufunc or x in FUNCTIONS) and x is not np.ufunc:
                found.setdefault(x, f"{module.__name__}.{name}")
    for name in (*formulas.WIDENED, *ufuncs.OPCODES, *(name for _, name in sorted(SCIPY))):
        if not hasattr(np, name):
            found[getattr(scipy.special, name)] = f"scipy.special.{name}"
    return found


NAMES = _covered()


def _strided(values, strides, writeable):
    reach = [(size - 1) * stride for size, stride in zip(values.shape, strides, strict=True)]
    memory = np.zeros(sum(map(abs, reach)) + values.itemsize, np.uint8)
    array = np.ndarray(values.shape, values.dtype, memory, -sum(min(step, 0) for step in reach), strides)
    array[...] = values
    array.flags.writeable = writeable
    return array


class _Pickler(pickle.Pickler):
    """Keeps strides, and which arguments are one array."""

    def reducer_override(self, x):
        if isinstance(x, np.dtype) and x in ALL:  # a copy of it would make `asarray` give a new array
            return np.dtype, (x.type,)
        if type(x) is not np.ndarray or not x.size or (x.flags.c_contiguous and x.flags.writeable):
            return NotImplemented
        return _strided, (x.copy(), x.strides, x.flags.writeable)


class Call(NamedTuple):
    name: str  # a function's full name, or a dot and a method's
    pickled: bytes

    @classmethod
    def of(cls, name, arguments, options):
        _Pickler(file := io.BytesIO(), 4).dump((arguments, options))
        return cls(name, file.getvalue())

    def operands(self):
        """A fresh copy of the arguments and the options."""
        return pickle.loads(self.pickled)

    def source(self, spell):
        """It as an expression, where `spell` gives the text of each operand, and the globals that this needs."""

        def text(x):
            if type(x) in (list, tuple) and any(isinstance(part, np.ndarray | list | tuple) for part in x):
                return ("[{}]" if type(x) is list else "({})").format("".join(f"{text(part)}, " for part in x))
            return spell(x)

        arguments, options = self.operands()
        parts = [*map(text, arguments), *(f"{name}={text(x)}" for name, x in options.items())]
        if self.name[0] == ".":
            return f"{parts[0]}{self.name}({', '.join(parts[1:])})", {}
        name = self.name.replace(".", "_")
        scope = {name: pkgutil.resolve_name(self.name)}
        if self.name in ("numpy.r_", "numpy.c_"):
            return f"{name}[{', '.join(parts)},]", scope
        return f"{name}({', '.join(parts)})", scope
