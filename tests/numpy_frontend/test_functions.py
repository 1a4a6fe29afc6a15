"""NumPy's functions, one expression at a time, against NumPy."""

import re

import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from numpy_checks import check

_random = np.random.default_rng(0)
ARRAYS = {
    "x": _random.normal(size=(5, 7)).astype("f4"),
    "y": _random.normal(size=(7, 5)).astype("f4").T,
    "w": _random.normal(size=(7, 3)),
    "t": _random.normal(size=(4, 5, 7)).astype("f4"),
    "v": _random.normal(size=14)[::-2],
    "s": _random.normal(size=(4, 4)) + 4 * np.eye(4),
    "z": (_random.normal(size=(5, 7)) + 1j * _random.normal(size=(5, 7))).astype("c8"),
    "n": np.where(_random.random((5, 7)) < 0.25, np.nan, _random.normal(size=(5, 7))),
    "k": _random.integers(-100, 100, (5, 7)).astype("i1"),
    "i": np.array([3, -1, 0, 3, -5, 2]),
    "m": _random.random((5, 7)) < 0.5,
    "e": np.ones((0, 3), "f4"),
    "c": np.float32(1.5),
}

EXPRESSIONS = """
x + y, x - v, 2 * x, x / 3, -x, +x, abs(z), 1 - k, k / 2, c * 2, c + k
x ** 2, x ** 3, abs(x) ** 0.5, x ** -1, 2 ** x, abs(x) ** 1.7, k ** 5, m ** 2, x ** 0
x < y, k >= 300, 300 > k, k == -3, ~m, m & (x > 0), m + m, z == z, z < x, k.astype("u8") > k.astype("i8")
np.add(x, y, dtype="f8"), np.add(k, 1.5, dtype="f4"), np.multiply(x, y, out=np.ones((5, 7)), where=m)
np.add.outer(v, x), np.subtract.reduce(x), np.maximum.accumulate(x, 1), np.add.reduceat(v, [0, 3, 3, 1])
np.logaddexp.reduce(x, 1), np.bitwise_xor.reduce(k, None), np.logical_or.accumulate(m)
x @ w, t @ w, v @ w, x @ v, v @ v, t @ t.mT, t[:1] @ t.mT, t[:, None] @ t.mT
k @ k.T, m @ m.T, z @ z.conj().T, z @ w, e.T @ e, e @ w.T
np.dot(t, w), np.dot(v, v), np.dot(2, x), x.dot(t.mT), np.inner(x, y), np.vdot(z, z), np.vecdot(z, x)
np.outer(v, x), np.kron(s, x), np.kron(v, s), np.tensordot(t, x), np.tensordot(t, x, (1, 0)), np.cross(w, w[0])
np.einsum("ij,jk", x, w), np.einsum("bij,bkj->bki", t, t), np.einsum("...j,...j->...", t, x), np.einsum("ii", s)
np.einsum("ii->i", s), np.einsum("ij->", k), np.einsum("ij,kj,kl,l->i", x, y, y, v), np.einsum(x, [0, 1], v, [1])
np.einsum("ij,ij->ij", x[:1], y), np.einsum("i,j", v, v), np.linalg.multi_dot([x, w, w.T, v])
np.linalg.matrix_power(s / 4, 5), np.linalg.matrix_power(s, 0), np.linalg.matrix_power(s, -1)
np.convolve(v, w[:4, 0]), np.convolve(v[:2], v, "same"), np.correlate(z[0], z[1, :3]), np.correlate(v[:4], v, "same")
x.sum(), t.sum((0, 2), keepdims=True), k.sum(0), m.sum(), k.sum(dtype="i1"), x.sum(1, where=m, initial=2), c.sum()
x.prod(0), x.max(), y.min(-1), n.max(0), x.max(1, where=m, initial=-9), m.any(0), x.all(), z.max(), np.ptp(x, 0)
e.sum(0), e.sum(1), e.prod(), e.max(1), e.max(initial=1), e.mean(0), e.any(), e.cumsum(0), np.sort(e), e + 1
x.mean(), k.mean(1), x.mean(0, where=m), t.var(1), x.std(ddof=1), z.var(0), k.std(0, keepdims=True)
np.nansum(n, 0), np.nanprod(n), np.nanmean(n, 1), np.nanvar(n, 0, ddof=1), np.nanstd(n), np.nancumsum(n, 1)
np.nanmax(n, 0), np.nanmin(n), np.nanargmax(n, 1), np.nanmedian(n, 1), np.nanpercentile(n, 30, 1)
x.argmax(), x.argmin(0), n.argmax(1), n.argmin(1, keepdims=True), m.argmax(1), t.argmax(keepdims=True)
x.cumsum(), k.cumsum(1), x.cumprod(0), np.count_nonzero(k > 0, 1), np.average(x, 1, v), np.average(k)
np.sort(n), np.sort(k, 0), np.argsort(k // 50, kind="stable"), np.sort(z), np.lexsort((v, k[0] // 50))
np.median(x), np.median(t, (0, 2)), np.median(n, 0), np.median(k, 1, keepdims=True), np.partition(v, 2)[2]
np.quantile(x, [0.1, 0.75], 1), np.percentile(k, 40), np.quantile(v, 0.3, method="higher")
np.searchsorted(np.sort(v), n), np.searchsorted(np.sort(k[0]), k, "right"), np.digitize(x, [-1, 0, 1])
np.interp(x, np.sort(v), v), np.isin(k, k[0]), np.isin(k, np.arange(-50, 50))
np.where(m, x, 0), np.where(x, 1, 2.5), np.where(m, k, v), np.where(c > 0, c, 0), np.select([m, x > 0], [x, 1], 2)
np.clip(x, -1, 1), x.clip(0), np.clip(k, -500, 5), np.clip(n, y, None), np.clip(k, 0.5, 3)
x.round(1), np.round(k, -1), np.nan_to_num(n / 0), np.isclose(x, x + 1e-6), np.sinc(x), np.angle(z), np.polyval(v, x)
(9 * x).astype("i4"), z.astype(bool), k.astype("u1"), x.view("i4"), x.view("u1"), z.view("f4"), z.real, z.imag, x.imag
x.T * 2, t.transpose(1, 2, 0).reshape(-1), y.reshape(7, 5), x.reshape(7, 5, order="F"), y.ravel("K"), y.flatten()
np.moveaxis(t, 0, -1) + 1, np.flip(t, (0, 2)) + 1, np.rot90(x) + 1, np.expand_dims(x, (0, 2)).squeeze(0) + 1
np.broadcast_to(v, (2, 7)) + 1, sliding_window_view(t, (2, 3), (1, 2)).sum((-1, -2)), (t + 1).diagonal(1, 2, 1)
x[1], x[1, 2], x[-1, ::-2] + 1, (t * 2)[1:, None, ..., 5:1:-1], (x + 1)[3:3], (x + 1)[1, 2, ...], y[::-1, 1:], x.flat[9]
(t + 1).reshape(4, 35)[:, 3:20:4], (t + 1).reshape(2, 2, 5, 7)[:, 1].mT, (y + 1).T.reshape(-1)[3:], (x + 1).ravel()[::8]
x[i], x[:, i], x[i, i], x[i[:, None], i], t[1, :, i], t[:, i, 2], t[..., None, i], x[[0, 2], 1:], x[i[0]], x[[]]
x[np.arange(5), x.argmax(1)], x[np.array([True, False, True, True, False])], x[k.argmax(0)[0], 2], x[True]
x[m].sum(), x[m].mean(), (x[m] * y[m]).max(), x[v[:5] > 0].mean(axis=0), np.std(x[m])
np.take(x, i), x.take(i * 9, 1, mode="wrap"), np.take(v, i, mode="clip"), np.take_along_axis(x, y.argsort(1), 1)
np.bincount(i % 4, minlength=5), np.bincount(i % 4, v[1:], 4)
np.take(np.arange(9.0), i), np.eye(6)[i], np.choose(m * 1, [x, 3]), np.unravel_index(t.argmax(), t.shape)
np.concatenate([x, y, k]), np.concatenate([x, v], None), np.stack([x, y], -1), np.hstack([v, 1]), np.vstack([x, v])
np.dstack([x, y]), np.column_stack([v, w]), np.block([[s, s], [s, np.eye(4)]]), np.append(v, x), np.c_[w, v]
np.r_[0, v]
np.split(x + 1, [2, 3], 1), np.array_split(v * 2, 3), np.delete(x, [1, 2], 0), np.insert(x, 1, v, 0)
np.insert(v, [1, 4], 0)
np.pad(x, 1), np.pad(x, ((1, 0), (2, 3)), constant_values=(1, 2)), np.pad(x, 6, "reflect"), np.pad(v, (2, 1), "edge")
np.pad(x, 2, "wrap"), np.pad(v, 1, "mean"), np.roll(x, 3), np.roll(t, (1, -2), (0, 2)), np.roll(v, i[0])
np.tile(v, (2, 2)), np.tile(x, 2), np.repeat(x, 2, 0), np.repeat(v, [0, 1, 2, 0, 1, 1, 3]), np.meshgrid(v, i)
np.tril(x), np.triu(t, 1), np.diag(v, -1), np.diag(x + 1, 1), np.trace(k), np.diff(x, 2)
np.diff(m, axis=0, prepend=False)
np.gradient(x, 0.5), np.trapezoid(w.T, v)
np.resize(v, (3, 4))
np.zeros_like(x), np.full_like(k, 3), np.ones_like(x, bool, shape=2), np.full((2, 7), v), np.linspace(c, v, 4)
np.array([c, 2 * c]), np.array([[c, 1], [v[0], 0]]), np.asarray(x, "f8"), np.array(c), np.ascontiguousarray(y)
np.zeros(3)
np.mean([x, y], axis=0), np.max((c, v[0])), {np.sum: x + 1}[np.sum]
np.arange(7) * x + np.eye(5, 7), np.linspace(0, 1, 7) @ w, np.tril(np.ones((5, 7))) * x, np.asarray([v, v])
np.linalg.norm(x), np.linalg.norm(z, axis=1), np.linalg.norm(k, 1), np.linalg.norm(v, np.inf), np.linalg.norm(v, 3)
np.linalg.norm(s, 2), np.linalg.norm(t, "fro", (0, 2), True), np.cov(x), np.corrcoef(w, rowvar=False)
np.linalg.solve(s, s[0] + 1), np.linalg.solve(s, w[:4]), np.linalg.inv(s), np.linalg.det(s), np.linalg.slogdet(s)
np.linalg.cholesky(s @ s.T), np.linalg.eigh(s), np.linalg.svd(w, False), np.linalg.qr(w), np.linalg.pinv(w)
np.linalg.lstsq(w, v)[0], np.linalg.matrix_rank(w), np.linalg.eigvalsh(s)
np.fft.fft(x), np.fft.irfft(np.fft.rfft(v) * 2, 7), np.fft.rfft2(t), np.fft.ifftn(z, (4, 4), (0, 1)), np.fft.fftshift(x)
special.softmax(x, 1), special.log_softmax(x, -1), special.logsumexp(x), special.logsumexp(t, (0, 2), keepdims=True)
special.logsumexp(x, 1, abs(y)), special.softmax(x), special.log_softmax(x), special.gammaln(abs(x)), special.beta(v, 2)
np.shape(x), np.ndim(c), len(t), x.size, np.result_type(k, 1.0), isinstance(x, np.ndarray), np.isscalar(c), y.strides
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_expression(expression):
    names = [name for name in ARRAYS if re.search(rf"\b{name}\b", expression)]
    scope = {"np": np, "special": scipy.special, "sliding_window_view": sliding_window_view}
    function = eval(f"lambda {', '.join(names)}: ({expression})", scope)
    check(function, *(ARRAYS[name] for name in names), ulps=64, floor=4)


STATEMENTS = """
x += y; x[0] = 1; x[:, -1] *= 2
x[1:] = x[:-1]; y[::2, ::-3] = 7; y.T[1] += 1
r = x[1]; x += 1; r = r * 2
r = x.reshape(-1); r[3:20:4] = 0; q = y.reshape(-1); q[0] = 5
r = v.ravel(); r[0] = 9; q = v.reshape(7, 1); q[1] = 8
r = (y + 1); q = r.reshape(-1); q[0] = 5; q = r.T.reshape(-1); q[1] = 6
r = x.copy(); q = r[1:4, 2:]; q[q > 0] = -1; q -= 1
x[m] = 0; y[m] += 1; n[np.isnan(n)] = np.nanmean(n); k[m] = 2.7
x[m] = np.sqrt(abs(y[m])) * x[m]; t[:, m] = 1; y[v[:5] > 0] = v; t[0, :, v > 0] = 3
x[m] = np.arange(m_count); y[np.where(m)] = 1; v[np.nonzero(v > 0)[0]] *= 2
x[i[:3]] = v; y[i[:3], i[:3]] += 1; t[1, :, [0, 2]] = x[:, :2].T; k[[0, 1]] = k[[1, 0]]
v[i] = np.arange(6); x[i[0]][2] = 1; r = y[i[1]]; y *= 2; r += 1; t[i[2]] += 1
np.add.at(v, i, 1); np.maximum.at(x, (i, i), v[:6]); np.subtract.at(y, i, v); np.negative.at(k, 0)
np.exp(x, out=x); np.add(y, 1, y, where=m); np.matmul(s, s, out=s); np.sum(t, (0, 1), out=v); np.clip(k, 0, 9, out=k)
np.copyto(x, y, where=m); np.fill_diagonal(s, 0); np.putmask(y, m, v.astype("f4")); v.sort(); k.fill(3); t.flat[::9] = 0
np.put_along_axis(x, x.argmax(1)[:, None], 0, 1); np.put(v, i[:2], [1, 2]); np.einsum("ii->i", s)[:] += 1
z.real[:] = 1; z.imag[0] *= 2; x.view("i4")[0] &= 0x7FFFFFFF; y.T.view("u1")[0, 1] = 0; z.view("f4")[1, 1:4] = 5
r = np.zeros((3, 7)); r[0] = v; r[1, 2] = c; r[2] += x[0]
r = np.empty(3); q = r[1:]; r[0] = 1; q[:] = v[:2]; r = r.sum()
r = np.eye(7) * 2; r[0, 0] = 5; r[i, i] = c; r = r @ v
r = np.ones(7); q = r * v; r[0] = 3; r = q + r * v
r = np.zeros(7); r += v; r /= 2; q = np.zeros(7, int); np.add.at(q, i, 1); r = r, q
r = np.array([1.0, 2.0]); r[0] = v.sum(); q = np.full(3, 2.0); q[1] = c; r = r, q
r = c; r += 1; r = r, c
r = np.asarray(x); r[0] = 0; q = np.array(y); q[0] = 0; y.astype("f4", copy=False)[1] = 0
"""


@pytest.mark.parametrize("statements", STATEMENTS.strip().splitlines())
def test_writes(statements):
    names = [name for name in ARRAYS if re.search(rf"\b{name}\b", statements)]
    scope = {"np": np, "m_count": int(ARRAYS["m"].sum())}
    exec(f"def function({', '.join(names)}): r = None; {statements}; return r", scope)
    check(scope["function"], *(ARRAYS[name] for name in names), ulps=64)


def test_a_product_that_numpy_may_do_on_objects():
    check(np.dot, np.ones((2, 2), np.float16), np.ones((2, 2), "bfloat16"), strict=False)
