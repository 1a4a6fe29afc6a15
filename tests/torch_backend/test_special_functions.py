"""Special functions against eager, each element by its own size."""

import math

import pytest
import torch
from torch import special
from torch_checks import check, check_gradients, compiled

EXACT_POINTS = [0.0, -0.0, math.inf, -math.inf, math.nan, 1, -1, 2, -2, 0.5, -0.5, 3, 8, 1e-40, -1e-40, 1e38, -1e38]
WIDE = [torch.float32, torch.float64]


def samples(dtype, *ranges):
    drawn = [torch.empty(300, dtype=torch.float64).uniform_(*bounds) for bounds in ranges]
    return torch.cat([torch.tensor(EXACT_POINTS, dtype=torch.float64), *drawn]).to(dtype)


def assert_near(function, *arguments, roundings, floor=0.0):
    """Within so many roundings of eager's f64, or where that is not finite in the type, equal to eager."""
    info = torch.finfo(arguments[0].dtype)
    found, plain = compiled(function)(*arguments), function(*arguments)
    for number, (ours, theirs, exact) in enumerate(
        zip(found, plain, function(*(x.double() for x in arguments)), strict=True)
    ):
        expected = torch.where(theirs.isfinite(), exact.to(theirs.dtype), theirs)
        rtol = roundings * info.eps
        torch.testing.assert_close(
            ours,
            expected,
            rtol=rtol,
            atol=max(floor * rtol, info.tiny),
            equal_nan=True,
            msg=f"result {number}: {{}}".format,
        )
        zeros = (theirs == 0) & (ours == 0)
        assert torch.equal(ours[zeros].signbit(), theirs[zeros].signbit()), f"result {number}"


@pytest.mark.parametrize("dtype", [*WIDE, torch.bfloat16])
def test_error_functions_and_their_inverses(dtype):
    x = samples(dtype, (-1, 1), (-3, 3), (0, 30))
    assert_near(lambda x: [x.erfc(), x.erfinv(), special.ndtri(x) if dtype in WIDE else x], x, roundings=8)


@pytest.mark.parametrize("dtype", WIDE)
def test_far_tails(dtype):
    x = samples(dtype, (-3, 3), (3, 1000))
    assert_near(lambda x: [special.erfcx(x), special.log_ndtr(-x)], x, roundings=16)
    chances = (10 ** torch.linspace(math.log10(torch.finfo(dtype).tiny) - 5, -1, 200, dtype=torch.float64)).to(dtype)
    assert_near(lambda p: [special.ndtri(p), (1 - p.clamp(min=0.25)).erfinv(), p.erfinv()], chances, roundings=8)


@pytest.mark.parametrize("dtype", [*WIDE, torch.bfloat16])
def test_gamma_functions(dtype):
    assert_near(lambda x: [x.lgamma()], samples(dtype, (0, 3), (0, 12), (0, 1e4)), roundings=8)
    # Near their roots, these are sums that cancel.
    x = samples(dtype, (-30, 30))
    x = x[~((x < 0) & (x.frac() < -0.9))]  # where eager's digamma loses digits to a pole
    assert_near(lambda x: [x.lgamma(), x.digamma()], x, roundings=16, floor=4)


@pytest.mark.parametrize("dtype", WIDE)
def test_derivatives_of_digamma_and_zeta(dtype):
    x = samples(dtype, (-9, 30))
    x = x[x.abs().log() > -20]
    assert_near(lambda x: [x.polygamma(3), x.abs().polygamma(2), special.zeta(4, x)], x, roundings=32)
    orders = torch.tensor([0.5, 1, 1.5, 2, 7.25, math.nan], dtype=dtype)
    assert_near(lambda s, q: [special.zeta(s, q)], orders[:, None], x[x.abs() < 1e6], roundings=32)
    # Eager's series for trigamma stops at nine digits.
    found = compiled(lambda x: x.polygamma(1))(x)
    torch.testing.assert_close(
        found, x.polygamma(1), rtol=max(1e-9, 16 * torch.finfo(dtype).eps), atol=0, equal_nan=True
    )


@pytest.mark.parametrize("dtype", [*WIDE, torch.bfloat16])
def test_bessel_functions(dtype):
    x = samples(dtype, (-10, 10), (-30, 30), (80, 1000))
    assert_near(lambda x: [x.i0(), special.i0e(x), special.i1(x), special.i1e(x)], x, roundings=24)


@pytest.mark.parametrize("dtype", [*WIDE, torch.bfloat16])
def test_functions_of_bits_are_exact(dtype):
    def function(x, n):
        a, b = x[:, None], x[None]
        signs = [
            a.copysign(b),
            a.copysign(-0.0),
            n.copysign(a),
            a.nextafter(b),
            a.repeat(1, 7).ldexp(n),
            x.round(decimals=2),
        ]
        return [*signs, *(y.signbit() | y.isnan() for y in signs), *x.frexp(), x.angle(), x.round(decimals=-1)]

    x, n = samples(dtype, (-90, 90))[:40], torch.tensor([0, 1, -3, 140, -140, 2000, -2000])
    torch.testing.assert_close(compiled(function)(x, n), function(x, n), rtol=0, atol=0, equal_nan=True)
    assert_near(lambda x: [x.hypot(x[:, None]), x.repeat(40, 1).ldexp(x[:, None].round())], x, roundings=2)


def test_gradients():
    def function(x, y):
        return x.erfc(), x.erfinv(), x.lgamma(), x.digamma(), x.i0(), x.hypot(y), x.copysign(y), special.log_ndtr(y)

    check_gradients(function, torch.rand(3, 7) * 0.8 + 0.1, torch.randn(7))


def test_integers_and_empty_tensors():
    def function(n, empty):
        return n.erfc(), n.lgamma(), n.copysign(-n), n.angle(), n.ldexp(n), empty.erfinv(), empty.hypot(empty)

    check(function, torch.arange(-3, 9), torch.empty(0, 3))


def rotate(x, angles):
    turned = torch.view_as_complex(x.unflatten(-1, (-1, 2))) * torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(turned).flatten(-2), torch.complex(x, x.flip(0)).angle()


def test_rotary_embeddings_as_complex_numbers():
    arguments = torch.randn(2, 5, 8), torch.randn(5, 4)
    check(rotate, *arguments)
    check(rotate, *arguments, dynamic=True)
    check_gradients(rotate, *arguments)


def test_a_product_with_a_conjugate():
    check(lambda z: torch.view_as_real(z * z.flip(0).conj()), torch.randn(3, 4, dtype=torch.complex64))


def test_conjugates_of_conjugates_in_a_gradient(left_in_eager):
    check_gradients(lambda x: torch.fft.hfft(x, n=10), torch.randn(5, 6))
    left_in_eager.clear()


def test_a_complex_view_aliases_its_input():
    x = torch.randn(3, 2)
    compiled(lambda x: torch.view_as_complex(x))(x).zero_()
    assert not x.any()
