"""Plots each kernel's speed against its arithmetic per byte, under the CPU's limits."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from dotfuse.ir.types import F32
from dotfuse.reports.markup import hue_of, tag
from dotfuse.reports.outline import ShownKernel
from dotfuse.reports.profile import Profile, arithmetic_limit

_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 700, 16, 330


class _Axis(NamedTuple):
    """Logarithmic, over whole powers of ten."""

    powers: range
    start: int
    end: int

    @staticmethod
    def around(values: Sequence[float], start: int, end: int) -> "_Axis":
        low, high = math.floor(math.log10(min(values) / 1.3)), math.ceil(math.log10(max(values) * 1.3))
        return _Axis(range(low, high + 1), start, end)

    def at(self, value: float) -> float:
        return self.start + (math.log10(value) - self.powers[0]) / (len(self.powers) - 1) * (self.end - self.start)


def roofline(kernels: Sequence[ShownKernel], profile: Profile) -> Element:
    timed = [(k, t) for k, t in zip(kernels, profile.timings, strict=True) if t.flops_per_second and t.bytes_per_second]
    points = [(k, t.flops_per_second / t.bytes_per_second, t.flops_per_second / 1e9) for k, t in timed]
    limits = profile.limits
    slopes = {level: speed / 1e9 for level, speed in limits.bandwidths.items()}
    slowest, fastest = min(slopes.values()), max(slopes.values())
    peaks = sorted({limits.flops[F32] / 1e9, *(arithmetic_limit(kernel, limits) / 1e9 for kernel, _ in timed)})
    across = _Axis.around([0.2, 2 * peaks[-1] / slowest, *(x for _, x, _ in points)], _LEFT, _RIGHT)
    least = 10.0 ** across.powers[0]
    up = _Axis.around([least * slowest, *peaks, *(y for _, _, y in points)], _BOTTOM, _TOP)

    parts = _grid(across, up)
    for peak in peaks:
        parts.append(tag("path", class_="roof", d=f"M{across.at(peak / fastest):.1f} {up.at(peak):.1f}H{_RIGHT}"))
        parts.append(tag("text", text=f"{peak:.0f} GFLOP/s", x=_RIGHT + 6, y=up.at(peak) + 4, class_="start"))
    for level, slope in slopes.items():
        y0, x1, y1 = up.at(least * slope), across.at(peaks[-1] / slope), up.at(peaks[-1])
        parts.append(tag("path", class_="roof", d=f"M{_LEFT} {y0:.1f}L{x1:.1f} {y1:.1f}"))
        along = f"translate({_LEFT} {y0:.1f}) rotate({math.degrees(math.atan2(y1 - y0, x1 - _LEFT)):.1f})"
        # Labels are staggered, since two levels can be about as quick.
        place = {"x": 14 + 100 * list(slopes).index(level), "y": -4, "transform": along}
        parts.append(tag("text", text=f"{level} {slope:.0f} GB/s", class_="start", **place))
    for kernel, x, y in points:
        tooltip = tag("title", text=f"{kernel.title}: {y:.1f} GFLOP/s at {x:.3g} FLOP a byte")
        dot = tag("circle", cx=across.at(x), cy=up.at(y), r=10)
        label = tag("text", text=str(kernel.number), x=across.at(x), y=up.at(y) + 4)
        parts.append(
            tag("a", tooltip, dot, label, class_="owned", style=hue_of(kernel.number), href=f"#kernel-{kernel.number}")
        )
    return tag(
        "svg", *parts, viewBox=f"0 0 {_RIGHT + 110} {_BOTTOM + 46}", class_="plot", role="img", aria_label="Roofline"
    )


def _grid(across: _Axis, up: _Axis) -> list[Element]:
    parts = [
        tag("text", text="FLOP a byte", x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 40),
        tag("text", text="GFLOP/s", transform=f"translate(14 {(_TOP + _BOTTOM) // 2}) rotate(-90)"),
    ]
    for value in (10.0**power for power in across.powers):
        parts.append(tag("path", class_="grid", d=f"M{across.at(value):.1f} {_TOP}V{_BOTTOM}"))
        parts.append(tag("text", text=f"{value:g}", x=across.at(value), y=_BOTTOM + 18, class_="quiet"))
    for value in (10.0**power for power in up.powers):
        parts.append(tag("path", class_="grid", d=f"M{_LEFT} {up.at(value):.1f}H{_RIGHT}"))
        parts.append(tag("text", text=f"{value:g}", x=_LEFT - 8, y=up.at(value) + 4, class_="quiet end"))
    return parts
