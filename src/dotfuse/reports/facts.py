"""What every report says of a program, and of each kernel."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from dotfuse.compiler import Compiled
from dotfuse.ir.types import NAMES
from dotfuse.reports.outline import ShownKernel, counted, duration, scaled

if TYPE_CHECKING:
    from dotfuse.reports.profile import Profile

Facts = list[tuple[str, list[str]]]  # a label and its lines

_MOST_SOURCES = 12


def program_facts(compiled: Compiled, profile: "Profile | None") -> Facts:
    program, graph = compiled.routine.program, compiled.graph
    sizes = {
        "results": sum(result.type.nbytes for result in program.results),
        "temporaries": program.arena_bytes,
        "constants": sum(constant.nbytes for constant in program.constants),
    }
    facts = [
        ("takes", [_runs([str(node.type) for node in graph.parameters]) or "nothing"]),
        ("gives", [_runs([str(node.type) for node in graph.outputs]) or "nothing"]),
        ("memory", [", ".join(f"{scaled(size, 'B')} of {name}" for name, size in sizes.items())]),
    ]
    if profile:
        peaks = [f"{peak / 1e9:.0f} GFLOP/s in {NAMES[dtype]}" for dtype, peak in profile.limits.flops.items()]
        reads = [f"{speed / 1e9:.0f} GB/s from {level}" for level, speed in profile.limits.bandwidths.items()]
        facts.append(("limits", [", ".join(peaks), ", ".join(reads)]))
        facts.append(("time", [f"{duration(profile.seconds)} in kernels"]))
    return facts


def _runs(words: Sequence[str]) -> str:
    lengths = [(word, len(list(run))) for word, run in groupby(words)]
    return ", ".join(word if length == 1 else f"{word} x{length}" for word, length in lengths)


def kernel_facts(kernel: ShownKernel, profile: "Profile | None") -> Facts:
    info = kernel.info
    sources = list(dict.fromkeys(info.sources))
    more = [f"and {counted(len(sources) - _MOST_SOURCES, 'more line')}"] if len(sources) > _MOST_SOURCES else []
    work = [scaled(amount, unit) for amount, unit in ((info.flops, "FLOP"), (info.bytes, "B")) if amount]
    facts = [
        ("fuses" if len(info.ops) > 1 else "runs", [_runs(info.ops)]),
        ("from", [*map(str, sources[:_MOST_SOURCES]), *more]),
        ("stored", [info.reason]),
        ("problem", [info.problem]),
        ("plan", [info.plan]),
        ("threads", [kernel.threading]),
        ("work", [", ".join(work)]),
        ("time", [_speed(kernel, profile) if profile else ""]),
    ]
    return [(label, lines) for label, lines in facts if any(lines)]


def _speed(kernel: ShownKernel, profile: "Profile") -> str:
    timing = profile.timings[kernel.number - 1]
    spent = f"{duration(timing.seconds)} ({timing.seconds / (profile.seconds or 1):.0%} of all)"
    if not timing.share:
        return f"{spent}, over all of its runs" if kernel.repeats else spent
    rates = {"GFLOP/s": timing.flops_per_second, "GB/s": timing.bytes_per_second}
    parts = [spent, *(f"{rate / 1e9:.1f} {unit}" for unit, rate in rates.items() if rate)]
    return ", ".join([*parts, f"{timing.share:.0%} of the {timing.bound} limit"])
