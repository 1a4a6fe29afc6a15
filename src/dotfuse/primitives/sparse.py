"""A matrix product that skips zeros when a look at the data says that it pays."""

from functools import lru_cache
from typing import Any

import numpy as np

from dotfuse.compiler import this_machine
from dotfuse.errors import DTypeError, ShapeError
from dotfuse.ir.types import BF16, F32, ArrayType
from dotfuse.primitives.matmul import matmul
from dotfuse.primitives.operands import is_immutable, is_traced, readable
from dotfuse.program.steps import ProgramArray
from dotfuse.runtime.arrays import element_strides, is_addressable
from dotfuse.runtime.caches import Cache
from dotfuse.runtime.routine import Routine
from dotfuse.schedule.context import ScheduleContext
from dotfuse.schedule.special.sparse import Sparse, plan_sparse, saving

_GLANCE, _SAMPLES = 64, 1024  # elements read to dismiss plainly dense data, and to estimate the density of the rest
_LEAST_PRODUCTS = 1 << 22  # a smaller product takes less time than a look at its data

_routines: Cache[tuple[Sparse, ScheduleContext], Routine] = Cache(256)


def sparse_matmul(
    a: Any,
    b: Any,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
) -> Any:
    """The f32 product of two dense matrices of f32 or bf16. The hints say "mostly zeros", and affect only speed."""
    a, b = _matrix("a", a), _matrix("b", b)
    if (a_is_sparse or b_is_sparse) and type(a) is type(b) is np.ndarray and a.size * max(b.shape) >= _LEAST_PRODUCTS:
        sides = [side for side, hint in enumerate((a_is_sparse, b_is_sparse)) if hint]
        product = _skipping_zeros(a.T if transpose_a else a, b.T if transpose_b else b, sides)
        if product is not None:
            return product
    return matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b, out_dtype=F32)


def _matrix(name: str, x: Any) -> Any:
    if not (type(x) is np.ndarray and is_addressable(x)) and not (is_traced(x) or is_immutable(x)):
        x = np.asarray(readable(x))
    if len(x.shape) != 2:
        raise ShapeError(f"sparse_matmul multiplies matrices, but {name} has the shape {tuple(x.shape)}")
    if x.dtype not in (F32, BF16):
        cause = f"sparse_matmul takes float32 and bfloat16, but {name} is {x.dtype}"
        raise DTypeError(cause, hint="Convert it with astype, or use dotfuse.matmul.")
    return x


def _skipping_zeros(a: np.ndarray, b: np.ndarray, sides: list[int]) -> np.ndarray | None:
    """The product, or None if it is a job for the dense one."""
    if a.shape[1] != b.shape[0] or not b.size or all(_density((a, b)[side], _GLANCE) > 0.75 for side in sides):
        return None
    left, right = operands = tuple(ProgramArray(ArrayType(x.dtype, x.shape), element_strides(x)) for x in (a, b))
    if any(1 not in operand.strides for operand in operands):
        return None
    context = ScheduleContext(*this_machine())
    problems = [Sparse((left, right), side) for side in sides]
    worthwhile = [problem for problem in problems if saving(problem, 0, context) > 0]
    savings = {problem: saving(problem, _density((a, b)[problem.side], _SAMPLES), context) for problem in worthwhile}
    if max(savings.values(), default=0) <= 0:
        return None
    product, flags = _routine(max(savings, key=savings.__getitem__), context).call(a, b)
    return None if flags.any() else product


def _density(x: np.ndarray, samples: int) -> float:
    return np.count_nonzero(x[_sample_places(samples, *x.shape)]) / samples


@lru_cache(maxsize=64)
def _sample_places(count: int, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Points that cover a matrix evenly, and fall in step with no stripes or blocks: multiples of irrationals."""
    steps = np.arange(1, count + 1)
    return (steps * 2**0.5 % 1 * rows).astype(np.intp), (steps * 3**0.5 % 1 * columns).astype(np.intp)


def _routine(problem: Sparse, context: ScheduleContext) -> Routine:
    if (routine := _routines.get((problem, context))) is None:
        routine = Routine(plan_sparse(problem, context), context.target)
        _routines.add((problem, context), routine, routine.holdings)
    return routine
