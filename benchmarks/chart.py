"""Draws each case against its fastest peer, and against the CPU's limit."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from benchmarks.engines import INTERFACES
from benchmarks.report import duration
from benchmarks.results import Result

COLOURS = {"product": "#0072b2", "fused": "#009e73", "binary": "#e69f00", "reduction": "#cc79a7"}
MARKERS = dict(zip(INTERFACES, "osD^v", strict=True))
MOST_NAMED = 45  # more cases than this are plotted by their time instead of by name


def draw(results: Sequence[Result], machine: dict, path: Path) -> None:
    named = len(results) <= MOST_NAMED
    figure = Figure(figsize=(13, 2 + 0.24 * len(results) if named else 6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for row, result in enumerate(results):
        for name in filter(result.seconds, INTERFACES):
            values = result.speedup(name), result.share(name, machine)
            style = {"color": COLOURS[result.case.workload.group], "marker": MARKERS[name], "alpha": 0.8}
            for panel, value in zip(panels, values, strict=True):
                panel.plot(value or float("nan"), row if named else result.seconds(name), markersize=5, **style)

    if named:
        labels = [str(result.case).partition("/")[2].removesuffix("/warm") for result in results]
        panels[0].set_yticks(range(len(results)), labels, fontsize=8)
        panels[0].set_ylim(len(results) - 0.5, -0.5)
    else:
        panels[0].set(yscale="log", ylabel="Time of one call")
        panels[0].yaxis.set_major_formatter(FuncFormatter(lambda seconds, _: duration(seconds)))
    titles = ["Speed-up over the fastest peer", "Share of the CPU's limit"]
    formatters = [FuncFormatter(lambda value, _: f"{value:.4g}x"), PercentFormatter(1)]
    for panel, title, formatter in zip(panels, titles, formatters, strict=True):
        panel.axvline(1, color="black", linewidth=1)
        panel.set_xscale("log", base=2)
        panel.set_xlabel(title)
        panel.xaxis.set_major_formatter(formatter)
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.grid(color="0.9")
        panel.spines[["top", "right"]].set_visible(False)

    used = [name for name in INTERFACES if any(result.seconds(name) for result in results)]
    keys = [Line2D([], [], color=colour, linewidth=6, label=group) for group, colour in COLOURS.items()]
    keys += [Line2D([], [], color="0.4", marker=MARKERS[name], linestyle="", label=name) for name in used]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    figure.suptitle(f"dotfuse on {machine['target']} (threads: {machine['threads']})")
    figure.savefig(path, dpi=110)
