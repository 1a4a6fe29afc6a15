"""Results as text. A case's name is never wrapped or cut, so that it can be given to the `case` command."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from benchmarks.engines import INTERFACES, PEERS
from benchmarks.results import Result

SHORTEST_LIMIT = 1e-6  # below it, a call's time is overhead, and its share of a limit says nothing
HEADING = f"{'interface':9} {'time':>9} {'fastest peer':>21} {'speed-up':>8} {'of limit':>19}  case"

console = Console(highlight=False, markup=False, soft_wrap=True)


def with_progress(items: Sequence) -> Iterator:
    # A bar that refreshed itself would run a thread beside the engine that is being timed.
    columns = (*Progress.get_default_columns()[1:2], MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, auto_refresh=False, transient=True) as progress:
        task = progress.add_task("", total=len(items))
        for item in items:
            progress.refresh()
            yield item
            progress.advance(task)


def duration(seconds: float) -> str:
    scale, unit = next((unit for unit in [(1, "s"), (1e-3, "ms")] if seconds >= unit[0]), (1e-6, "us"))
    return f"{seconds / scale:.{2 if seconds < 10 * scale else 1}f} {unit}"


def print_machine(machine: dict) -> None:
    flops, bandwidths = (
        ", ".join(f"{name} {speed / 1e9:.0f}" for name, speed in machine[kind].items())
        for kind in ("flops", "bandwidths")
    )
    console.print(f"{machine['target']}, threads: {machine['threads']}. GFLOP/s: {flops}. GB/s: {bandwidths}")


def print_row(result: Result, interface: str, machine: dict) -> None:
    peer, speedup = result.fastest(), result.speedup(interface)
    against = f"{peer:>11} {duration(result.seconds(peer)):>9} {speedup:7.2f}x" if peer else f"{'-':>21} {'-':>8}"
    share = f"{result.share(interface, machine):8.0%} {result.limit(machine)[1]:10}"
    line = f"{interface:9} {duration(result.seconds(interface)):>9} {against} {share}  {result.case}"
    console.print(line, style="red" if peer and speedup < 0.9 else None)


def print_result(result: Result, machine: dict) -> None:
    for name, timing in result.timings.items():
        if timing.problem:
            console.print(f"{name} failed on {result.case}: {timing.problem}", style="dim" if name in PEERS else "red")
        elif name in INTERFACES and timing.seconds:
            print_row(result, name, machine)


def _heading(text: str) -> None:
    console.print(f"\n{text}\n{HEADING}", style="bold")


def _speedups(results: Sequence[Result], interface: str, peers=PEERS) -> list[float]:
    return [speedup for result in results if (speedup := result.speedup(interface, peers))]


def print_summary(results: Sequence[Result], machine: dict, top: int) -> None:
    interfaces = [name for name in INTERFACES if _speedups(results, name)]
    for name in interfaces:
        _heading(f"{name}: the widest gaps to the fastest peer")
        for result in sorted((r for r in results if r.speedup(name)), key=lambda r: r.speedup(name))[:top]:
            print_row(result, name, machine)

    best = [(r, r.fastest(INTERFACES)) for r in results if r.limit(machine)[0] >= SHORTEST_LIMIT]
    _heading(f"The ten furthest from a limit of at least {duration(SHORTEST_LIMIT)}, by their best interface")
    for result, name in sorted((pair for pair in best if pair[1]), key=lambda p: p[0].share(p[1], machine))[:10]:
        print_row(result, name, machine)

    console.print("\nGeometric means", style="bold")
    for name in interfaces:
        speedups = _speedups(results, name)
        each = [f"{peer} {geometric_mean(found):.2f}x" for peer in PEERS if (found := _speedups(results, name, [peer]))]
        console.print(
            f"{name}: {geometric_mean(speedups):.2f}x the fastest peer, with {sum(s < 0.9 for s in speedups)} of "
            f"{len(speedups)} under 0.9x. Against each: {', '.join(each)}"
        )
        if rivals := _speedups(results, name, INTERFACES[name].rivals):
            console.print(f"  against its own library's best: {geometric_mean(rivals):.2f}x, worst {min(rivals):.2f}x")
