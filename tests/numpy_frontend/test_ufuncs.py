"""Every ufunc on awkward values, and promotion, against NumPy."""

import itertools

import numpy as np
import pytest
import scipy.special
from numpy_checks import BF16, assert_same, check, plainly

import dotfuse

UFUNCS = sorted({u for u in vars(np).values() if type(u) is np.ufunc and not u.signature}, key=lambda u: u.__name__)
UFUNCS = [u for u in UFUNCS if u.__name__ != "isnat"]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.3, -0.7, 2.5, -3.5, 8.0, 1000.0, 1e-3, -41.25, np.inf, -np.inf, np.nan]
SPECIAL = "erf erfc expit logit log_expit ndtr log_ndtr xlogy xlog1py entr rel_entr exprel huber exp10"


def awkward(dtype):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return (
            np.array([0, 1, -1, 2, 7, -7, 12, 31, 32, 64, 100, limits.min, limits.max], object)
            .astype("i8")
            .astype(dtype)
        )
    return np.array(FLOATS).astype(dtype)


def operands_for(ufunc, dtype):
    a = awkward(dtype)
    if ufunc.nin == 1:
        return [a[1:] if ufunc is np.reciprocal and a.dtype.kind in "iu" else a]  # NumPy leaves 1 // 0 to the CPU
    a, b = (grid.ravel() for grid in np.meshgrid(a, a))
    if ufunc is np.ldexp:
        return [a, np.resize(np.array([0, 1, -3, 130, -140, 1030, -1070, 5000], "i4"), a.shape)]
    return [a, abs(b % 9) if ufunc is np.power and b.dtype.kind == "i" else b]


def check_together(ufuncs, dtype, ulps):
    """One compile for many ufuncs, each on operands of its own."""
    usable = {}
    for ufunc in ufuncs:
        operands = operands_for(ufunc, dtype)
        if ufunc is np.reciprocal and operands[0].dtype.kind in "iu":
            operands = [x[x != 0] for x in operands]  # NumPy leaves that one to the CPU
        try:
            usable[ufunc] = operands, plainly(ufunc, *operands)
        except TypeError:
            with pytest.raises(TypeError):
                dotfuse.jit(ufunc)(*operands)
    results = dotfuse.jit(lambda groups: [u(*g) for u, g in zip(usable, groups, strict=True)], strict=True)(
        [g for g, _ in usable.values()]
    )
    failures = []
    for (ufunc, (_, expected)), got in zip(usable.items(), results, strict=True):
        try:
            assert_same(got, expected, ulps, floor=1e-30)
            if (
                ufunc.nout == 1
                and got.dtype.kind == "f"
                and not ufunc.__name__.endswith(("max", "min", "imum"))
                and hasattr(np, ufunc.__name__)
            ):
                np.testing.assert_array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))
        except AssertionError as error:
            failures.append(f"{ufunc.__name__}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u1"])
def test_every_ufunc(dtype):
    # On integers the others only convert to float first.
    ufuncs = [u for u in UFUNCS if dtype[0] == "f" or any(loop[0] in "bBl" for loop in u.types)]
    check_together(ufuncs, dtype, ulps=8)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_special_functions(dtype):
    # exp(-x * x) magnifies the rounding of its argument, in SciPy too.
    check_together([getattr(scipy.special, name) for name in SPECIAL.split()], dtype, ulps=8 if dtype == "f4" else 128)


@pytest.mark.parametrize("dtype", ["f2", BF16])
def test_narrow_floats(dtype):
    names = "add multiply divide floor_divide remainder exp tanh sqrt log2 hypot maximum less isinf sign trunc copysign"
    check_together([getattr(np, name) for name in names.split()], dtype, ulps=1)


def test_complex_ufuncs():
    z = np.array([1 + 2j, -0.5 + 0.1j, 3 - 4j, -2 - 0.3j])
    names = "exp log log10 sqrt square reciprocal conjugate absolute sign rint arctan exp2 isfinite tanh"
    check(lambda z: [getattr(np, name)(z) for name in names.split()], z)
    check(lambda a, b: (a * b, a / b, a**b, a**2, np.maximum(a, b), a >= b), z, z[::-1])


def test_promotion_is_numpys():
    dtypes = ["?", "i1", "u1", "i4", "u8", "f2", BF16, "f4", "c8"]
    arrays = [np.array([3, 1]).astype(dtype) for dtype in dtypes]

    def mix(arrays, i, f):
        pairs = [a + b for a, b in itertools.combinations(arrays, 2)]
        scalars = [a * b for a in arrays for b in (True, 2, 0.5, 1j, np.float64(2), np.int8(2), i, f)]
        return [x.dtype for x in (*pairs, *scalars, *(a.sum() for a in arrays), *(a.mean() for a in arrays))]

    check(mix, arrays, 2, 0.5)


def test_whole_logarithms_are_exact():
    check(np.log2, 2.0 ** np.arange(-1000, 1000), ulps=0)
    check(np.log10, np.array([float(10**n) for n in range(23)]), ulps=0)
    check(np.exp2, np.arange(-1074.0, 1024), ulps=0)
    check(lambda n: np.floor(np.log2(n)), 2 ** np.arange(1, 48) - 1, ulps=0)


def test_exprel_is_finite_where_only_its_numerator_overflows():
    check(scipy.special.exprel, np.array([89, 92], "f4"), ulps=1)
