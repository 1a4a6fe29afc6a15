"""Arrays that a function reads without receiving them as arguments.

The compiled code runs after the Python code, so it must see each such array as it was when it was used. A small array
is copied at once. A large one is borrowed, and copied only when code that could write to an array is about to run.
"""

import dis
import sys
from types import CodeType, FrameType
from typing import Any

import numpy as np

from dotfuse.frontends.numpy.blame import package_of

COPIED_BYTES = 128 << 10
_SAMPLES = 32
_WRITING_NAMES = {
    "at", "fill", "sort", "partition", "put", "place", "putmask", "copyto", "fill_diagonal", "put_along_axis",
    "shuffle", "setfield", "resize", "byteswap", "nan_to_num", "readinto", "recv_into", "setitem", "__setitem__",
    "iadd", "isub", "imul", "itruediv",
}  # fmt: skip
_WRITING_ATTRIBUTES = frozenset({"flat", "real", "imag", "shape", "dtype"})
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
        # NumPy writes only where its caller asks it to, and the asking shows in the caller's code.
        keywords = [name for names in code.co_consts if type(names) is tuple for name in names if type(name) is str]
        writes = package_of(frame) not in ("dotfuse", "numpy") and (
            any(name == "out" or name.startswith("overwrite") for name in keywords)
            or any(map(_writes, dis.get_instructions(code)))
        )
        if len(_verdicts) > 4096:
            _verdicts.clear()
        verdict = _verdicts[id(code)] = code, writes
    return verdict[1]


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

    def __init__(self, allowed: bool) -> None:
        self.allowed = allowed
        self.entry: FrameType | None = None  # the frame that calls the traced function
        self.borrowed: list[Capture] = []

    def capture(self, array: np.ndarray) -> Capture:
        if array.nbytes <= COPIED_BYTES or not (self.borrowed or self._start_watching()):
            return Capture(array, borrowed=False)
        self.borrowed.append(Capture(array, borrowed=True))
        return self.borrowed[-1]

    def _start_watching(self) -> bool:
        if not self.allowed or sys.gettrace() is not None:  # a debugger or a coverage tool has the hook
            return False
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame is not self.entry:
            if _may_write(frame):
                return False
            frame = frame.f_back
        sys.settrace(self._on_call)
        return True

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> None:
        if _may_write(frame):
            for capture in self.stop():
                if capture.samples == sample(capture.array):
                    capture.value, capture.samples = capture.array.copy("K"), b""

    def stop(self) -> list[Capture]:
        """Stop watching, and give up the list of what was borrowed."""
        borrowed, self.borrowed = self.borrowed, []
        if borrowed and sys.gettrace() == self._on_call:
            sys.settrace(None)
        return borrowed
