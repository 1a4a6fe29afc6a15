"""Compare a destination with the reference."""

import numpy as np

from dotfuse.cli.bench.reference import Bounds
from dotfuse.cli.bench.report import Outcome
from dotfuse.cli.bench.tensors import INTEGER_RANGES, POISON, Sample, rounded

_SHOWN = 10
# With fewer elements than this, a run of zeros is no sign of useless data.
_ENOUGH_TO_TRUST = 16


def compare(dst: Sample, bounds: Bounds, outside_before: np.ndarray, *, zeros_expected: bool) -> Outcome:
    got = dst.read()
    exact = np.broadcast_to(bounds.high, got.shape)
    high = rounded(exact, dst.dtype)
    low = high if bounds.low is bounds.high else rounded(np.broadcast_to(bounds.low, got.shape), dst.dtype)
    if dst.dtype in INTEGER_RANGES:
        low = np.minimum(low, high)
    # A type with no infinity overflows to NaN, so either bound may have become NaN just now.
    may_be_nan = np.isnan(low) | np.isnan(high)
    within = ~((got < low) | (got > high) | (np.isnan(low) & np.isnan(high)))
    wrong = np.flatnonzero(~np.where(np.isnan(got), may_be_nan, within))
    details = [_mismatch(index, got, exact, high) for index in wrong[:_SHOWN]]
    if wrong.size:
        details.append(f"[COMPARE_STATS][DST]: max_diff:{np.max(abs(got - high).ravel()[wrong]):g}")

    outside = dst.outside()
    spoiled = np.count_nonzero(outside if dst.tag.blocks else outside != outside_before)
    if spoiled:
        what = "of padding are not zero" if dst.tag.blocks else f"between elements are no longer {POISON:#x}"
        details.append(f"[PADDING][DST]: {spoiled} bytes {what}")
    if details:
        return Outcome("FAILED", f"errors:{wrong.size + spoiled} total:{got.size}", details)
    mostly_zeros = got.size >= _ENOUGH_TO_TRUST and np.count_nonzero(got) < got.size / 20
    return Outcome("MISTRUSTED" if mostly_zeros and not zeros_expected else "PASSED")


def _mismatch(index: int, *arrays: np.ndarray) -> str:
    place = np.unravel_index(index, arrays[0].shape)
    got, exact, expected = (array[place] for array in arrays)
    difference = abs(got - expected)
    return (
        f"[{index:4}][DST][{':'.join(map(str, place))}] exp_f32:{exact:12g} exp:{expected:12g} got:{got:12g} "
        f"diff:{difference:8g} rdiff:{difference / (abs(expected) or 1):8g}"
    )
