"""Arrays that a function reads without receiving them as arguments.

The compiled code runs after the Python code, so it must see each such array as it was when it was used. A small array
is copied at once. A large one is borrowed, and copied only when code that could write to an array is about to run.
Nothing is borrowed if the function can reach C code other than NumPy's, whose writes give no warning.
"""

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import numpy as np

from dotfuse.frontends.numpy.blame import package_of
from dotfuse.frontends.numpy.callsites import ANY_NUMBER, call_sites
from dotfuse.frontends.numpy.reach import Reach

COPIED_BYTES = 128 << 10
_SAMPLES = 32
_WRITING_NAMES = {
    "at", "fill", "sort", "partition", "put", "place", "putmask", "copyto", "fill_diagonal", "put_along_axis",
    "shuffle", "setfield", "resize", "byteswap", "nan_to_num", "readinto", "recv_into", "setitem", "__setitem__",
    "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul", "iand", "ior", "ixor", "ilshift",
    "irshift", "__iadd__", "__isub__", "__imul__", "__itruediv__", "setattr", "map", "starmap", "partial", "ctypes",
}  # fmt: skip
_WRITING_ATTRIBUTES = frozenset({"flat", "real", "imag", "shape", "dtype"})
# How many positional arguments each takes before any that it could write to. A name that is both a function and a
# method has the method's count. Any other name is trusted with one, unless it is a function of the user's.
_READ_ARGUMENTS = {
    **{name: value.nin for name, value in vars(np).items() if type(value) is np.ufunc},
    **dict.fromkeys(("reshape", "transpose", "swapaxes", "moveaxis", "expand_dims", "broadcast_to"), ANY_NUMBER),
    **dict.fromkeys(("split", "where", "einsum", "tensordot", "pad", "roll", "tile", "repeat", "astype"), ANY_NUMBER),
    **dict.fromkeys(("zeros", "ones", "empty", "full", "eye", "arange", "array", "asarray", "triu"), ANY_NUMBER),
    **dict.fromkeys(("tril", "range", "zip", "enumerate", "isinstance", "getattr", "print"), ANY_NUMBER),
    **dict.fromkeys(("concatenate", "stack", "outer", "clip", "sum", "mean", "var", "std", "take"), 2),
}
_NUMPY_NAMES = frozenset(vars(np))
_verdicts: dict[int, tuple[CodeType, bool]] = {}


def _writes(step: dis.Instruction) -> bool:
    if step.opname in ("STORE_SUBSCR", "STORE_SLICE") or (step.opname == "BINARY_OP" and step.argrepr.endswith("=")):
        return True
    names = _WRITING_ATTRIBUTES if step.opname == "STORE_ATTR" else _WRITING_NAMES
    return step.opcode in dis.hasname and step.argval in names


def _may_write(frame: FrameType) -> bool:
    code = frame.f_code
    verdict = _verdicts.get(id(code))
    if verdict is None:
        keywords = [name for names in code.co_consts if type(names) is tuple for name in names if type(name) is str]
        writes = any(name == "out" or name.startswith("overwrite") for name in keywords) or any(
            map(_writes, dis.get_instructions(code))
        )
        if len(_verdicts) > 4096:
            _verdicts.clear()
        verdict = _verdicts[id(code)] = code, writes
    return verdict[1]


@lru_cache(maxsize=1024)
def _doubtful_callees(code: CodeType) -> frozenset[str]:
    """The names of what it calls with enough positional arguments for one to be an `out`."""
    return frozenset(site.name for site in call_sites(code) if site.positional > _READ_ARGUMENTS.get(site.name, 1))


def sample(array: np.ndarray) -> bytes:
    """A few of the elements, enough to notice a write that nothing announced."""
    return array.flat[:: array.size // _SAMPLES | 1].tobytes()


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    if a.nbytes <= COPIED_BYTES or a.itemsize > 8:
        return a.tobytes() == b.tobytes()
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


class Capture:
    """An array, and its value when it was used."""

    __slots__ = ("array", "samples", "value")

    def __init__(self, array: np.ndarray, borrowed: bool) -> None:
        self.array = array
        self.value = array if borrowed else array.copy("K")
        self.samples = sample(array) if borrowed else b""

    def is_current(self) -> bool:
        return self.value is self.array or _same_bits(self.value, self.array)


class Lender:
    """Decides, for one trace, which arrays are borrowed. It watches calls in this thread while any are."""

    def __init__(self, reach: Reach | None = None) -> None:
        self.reach = reach  # without it, nothing is borrowed
        self.entry: FrameType | None = None  # the frame that calls the traced function
        self.borrowed: list[Capture] = []

    def capture(self, array: np.ndarray) -> Capture:
        if array.nbytes <= COPIED_BYTES or not (self.borrowed or self._start_watching()):
            return Capture(array, borrowed=False)
        self.borrowed.append(Capture(array, borrowed=True))
        return self.borrowed[-1]

    def _start_watching(self) -> bool:
        if self.reach is None or not self.reach.is_complete or self.reach.has_foreign_code:
            return False
        if sys.gettrace() is not None:  # a debugger or a coverage tool has the hook
            return False
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not self.entry:
            if self._is_unsafe(frame):
                return False
            frame = frame.f_back
        sys.settrace(self._on_call)
        return True

    def _is_unsafe(self, frame: FrameType) -> bool:
        package = package_of(frame)
        if package in ("dotfuse", "numpy") or package.startswith("namedtuple_"):
            # NumPy writes only where its caller asks it to, and the asking shows in the caller's code.
            return False
        if package in sys.stdlib_module_names:  # it runs for dotfuse, or else `reach` has foreign code
            return _may_write(frame)
        assert self.reach is not None
        functions = self.reach.functions
        return _may_write(frame) or any(
            name not in functions or name in _NUMPY_NAMES for name in _doubtful_callees(frame.f_code)
        )

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._is_unsafe(frame):
            for capture in self.stop():
                if capture.samples == sample(capture.array):
                    capture.value, capture.samples = capture.array.copy("K"), b""

    def stop(self) -> list[Capture]:
        """Stop watching, and give up the list of what was borrowed."""
        borrowed, self.borrowed = self.borrowed, []
        if borrowed and sys.gettrace() == self._on_call:
            sys.settrace(None)
        return borrowed
