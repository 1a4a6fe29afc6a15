"""Custom calls, and the ops that call back to NumPy or SciPy."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dotfuse.errors import DotfuseError, ShapeError, Source
from dotfuse.hlo import linalg
from dotfuse.hlo.lowering import CustomCall, Site, Value, all_results, lowers
from dotfuse.hlo.shapes import flattened, spelled
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node
from dotfuse.ir.ops.table import bad_shape, check_same_dtype, listed
from dotfuse.ir.types import COMPLEX, F32, F64, INEXACT, ArrayType

# They tell XLA where or how to keep a value.
_PLACEMENTS = frozenset({"Sharding", "LayoutConstraint", "annotate_device_placement", "xla.sdy.FuncResultSharding"})


@dataclass(frozen=True)
class LibraryCall:
    """The function of a `callback` node that came from HLO text. It remembers how to be written again."""

    function: Callable[..., Sequence[np.ndarray]]
    types: tuple[ArrayType, ...]
    opcode: str
    shape_text: str  # a custom call writes its results in the layouts that this states
    attributes: tuple[tuple[str, str], ...]

    def __call__(self, *arrays: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            found = self.function(*arrays)
            return [np.asarray(array, dtype) for array, (dtype, _) in zip(found, self.types, strict=True)]


def _written(site: Site) -> dict[str, str]:
    return {
        key: site.attributes.text(key)
        for key in site.attributes.spans
        if key not in ("metadata", "control-predecessors")
    }


def _callback(
    site: Site, name: str, function: Callable[..., Any], operands: Sequence[Node], *types: ArrayType
) -> Value:
    instruction = site.instruction
    site.infer(types[0])
    flat = instruction.structure == (types[0] if len(types) == 1 else types)
    call = LibraryCall(
        function, types, instruction.opcode, instruction.shape_text if flat else "", tuple(_written(site).items())
    )
    return site.nested(ops.results(ops.callback(*operands, function=call, types=types, name=name)))


@lowers("fft")
def _fft(site: Site, x: Node) -> Value:
    kind, lengths = site.attributes.choice("fft_type", linalg.FFTS), site.attributes.numbers("fft_length")
    batch = x.shape[: x.rank - len(lengths)]
    real, spectrum = (*batch, *lengths), (*batch, *lengths[:-1], *(size // 2 + bool(size) for size in lengths[-1:]))
    takes, gives = {"RFFT": (real, spectrum), "IRFFT": (spectrum, real)}.get(kind, (real, real))
    if not lengths or x.shape != takes or x.dtype not in ({F32, F64} if kind == "RFFT" else COMPLEX):
        raise bad_shape(f"cannot take the {kind} of {x.type} with lengths {list(lengths)}")
    dtype = np.finfo(x.dtype).dtype if kind == "IRFFT" else np.result_type(x.dtype, np.complex64)
    function = partial(linalg.fft, kind, lengths, gives)
    return _callback(site, f"numpy.fft.{kind.lower()}n", function, [x], ArrayType(dtype, gives))


def _check_square(name: str, a: Node) -> None:
    if a.rank < 2 or a.shape[-1] != a.shape[-2] or a.dtype not in INEXACT:
        raise bad_shape(f"{name} needs square matrices of floats or complex numbers, got {a.type}")


@lowers("cholesky")
def _cholesky(site: Site, a: Node) -> Value:
    _check_square("cholesky", a)
    function = partial(linalg.cholesky, site.attributes.flag("lower"))
    return _callback(site, "numpy.linalg.cholesky", function, [a], a.type)


@lowers("triangular-solve")
def _triangular_solve(site: Site, a: Node, b: Node) -> Value:
    left, lower, unit = (site.attributes.flag(key) for key in ("left_side", "lower", "unit_diagonal"))
    transposes = {"NO_TRANSPOSE": "N", "TRANSPOSE": "T", "ADJOINT": "C"}
    transpose = transposes[site.attributes.choice("transpose_a", transposes, "NO_TRANSPOSE")]
    _check_square("triangular-solve", a)
    check_same_dtype("triangular-solve", (a, b))
    if b.rank != a.rank or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-2 if left else -1]:
        raise bad_shape(f"triangular-solve: the sizes of {listed((a, b))} do not fit")
    letters = {"side": "RL"[left], "uplo": "UL"[lower], "diag": "NU"[unit], "trans_x": transpose}
    site.infer(b.type)
    return _lapack(site, "trsm", letters, [a, b])


def _lapack(site: Site, routine: str, letters: dict[str, str], operands: Sequence[Node]) -> Value:
    types = flattened(site.instruction.structure)
    if not operands or operands[0].rank < 2 or operands[0].dtype not in INEXACT or not types:
        raise bad_shape(f"{routine} takes matrices of floats or complex numbers, got {listed(operands) or 'nothing'}")
    function = partial(_checked, partial(linalg.for_each_matrix, routine, letters, types), site.instruction.source)
    return _callback(site, f"LAPACK {routine} in SciPy", function, operands, *types)


def _checked(function: Callable[..., Any], source: Source, *arrays: np.ndarray) -> Any:
    try:
        return function(*arrays)
    except DotfuseError as error:
        raise type(error)(error.cause, source, error.hint) from None
    except Exception as error:  # SciPy's wrappers check the shapes, and raise types of their own.
        raise ShapeError(f"LAPACK refused the call: {error}", source) from error


def _described(site: Site, target: str) -> CustomCall:
    instruction, attributes = site.instruction, _written(site)
    lines = [f"p{i} = {spelled(operand.structure)} parameter({i})" for i, operand in enumerate(instruction.operands)]
    call = f"custom-call({', '.join(f'p{i}' for i in range(len(lines)))})"
    lines.append(", ".join([f"ROOT call = {instruction.shape_text} {call}", *map("=".join, attributes.items())]))
    module = "HloModule custom_call\n\nENTRY main {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
    operands = flattened(tuple(operand.structure for operand in instruction.operands))
    return CustomCall(target, tuple(operands), tuple(flattened(instruction.structure)), attributes, module)


@lowers("custom-call", takes_tuples=True)
def _custom_call(site: Site, *values: Value) -> Value:
    target, operands = site.attributes.string("custom_call_target"), flattened(values)
    types = flattened(site.instruction.structure)
    site.attributes.ignore_the_rest()
    if target in _PLACEMENTS and len(values) == 1:
        return values[0]
    if target == "AllocateBuffer":
        return site.nested([build.full(0, *array) for array in types])
    if target == "TopK" and len(operands) == 1 and types and types[0].shape:
        return all_results(ops.topk(operands[0], k=types[0].shape[-1]))
    # A call with no results is there for its effect, and a graph would drop it.
    if types and site.lowering.hook and (function := site.lowering.hook(_described(site, target))):
        return _callback(site, target, function, operands, *types)
    lapack = re.fullmatch(r"lapack_[sdcz](\w+)_ffi", target)
    if lapack and lapack[1] in linalg.ROUTINES:
        settings = re.findall(r"\b(\w++) ?= ?(\d\d) ?: ?ui8", site.attributes.text("backend_config", ""))
        return _lapack(site, lapack[1], {key: chr(int(code)) for key, code in settings}, operands)
    raise site.unsupported(f"the custom call {target}")
