"""Draws the graph before and after fusion, with data flowing down."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple
from xml.etree.ElementTree import Element

from dotfuse.errors import Source
from dotfuse.ir.graph import Graph
from dotfuse.reports.markup import hue_of, tag
from dotfuse.reports.outline import ShownKernel, counted

_MOST_BOXES = 600
_WIDTH, _HEIGHT, _ACROSS, _DOWN, _MARGIN = 150, 36, 164, 56, 30
_CHARACTERS = 21


class Box(NamedTuple):
    name: str
    detail: str
    tooltip: str
    inputs: Sequence[int]  # earlier boxes
    kernel: int | None


def before_fusion(graph: Graph, kernels: Sequence[ShownKernel]) -> Element:
    """An op takes a kernel's colour where its line and opcode point to just one."""
    owners: dict[Source | None, list[ShownKernel]] = defaultdict(list)
    for kernel in kernels:
        for source in set(kernel.info.sources):
            owners[source].append(kernel)
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    boxes = []
    for node in graph.nodes[:_MOST_BOXES]:
        found = [kernel.number for kernel in owners[node.source] if node.origin in kernel.info.ops]
        inputs, types = [numbers[operand] for operand in node.operands], ", ".join(map(str, node.types))
        boxes.append(Box(node.op, types, str(node.source or types), inputs, found[0] if len(found) == 1 else None))
    return _drawn(boxes, len(graph.nodes), "op")


def after_fusion(kernels: Sequence[ShownKernel]) -> Element:
    writers: dict[int, int] = {}
    boxes: list[Box] = []
    for number, info, *_ in kernels[:_MOST_BOXES]:
        inputs = [writers[array] for array in info.reads if array in writers]
        writers.update(dict.fromkeys(info.writes, len(boxes)))
        boxes.append(
            Box(f"{number}: {info.kind}", ", ".join(map(str, info.results)), ", ".join(info.ops), inputs, number)
        )
    return _drawn(boxes, len(kernels), "kernel")


def _places(boxes: Sequence[Box]) -> list[tuple[float, float]]:
    """Each box sits just above its first user, and as near as there is room to the middle of its users."""
    users: list[list[int]] = [[] for _ in boxes]
    heights = [0] * len(boxes)
    rows = defaultdict(list)
    for number in reversed(range(len(boxes))):
        rows[heights[number]].append(number)
        for source in boxes[number].inputs:
            users[source].append(number)
            heights[source] = max(heights[source], heights[number] + 1)
    columns = [0.0] * len(boxes)
    for _, row in sorted(rows.items()):
        wishes = sorted((fmean([columns[user] for user in users[number]] or [0]), number) for number in row)
        column = float("-inf")
        for wish, number in wishes:
            columns[number] = column = max(wish, column + 1)
        drift = fmean(columns[number] - wish for wish, number in wishes)
        for number in row:
            columns[number] -= drift
    left, top = min(columns), max(heights)
    return [(_MARGIN + (x - left) * _ACROSS, 2.0 + (top - y) * _DOWN) for x, y in zip(columns, heights, strict=True)]


def _edge(start: tuple[float, float], end: tuple[float, float]) -> Element:
    (x0, y0), (x1, y1) = (start[0] + _WIDTH / 2, start[1] + _HEIGHT), (end[0] + _WIDTH / 2, end[1])
    if y1 - y0 < _DOWN or abs(x1 - x0) >= _WIDTH:
        return tag("path", class_="edge", d=f"M{x0:.0f} {y0}C{x0:.0f} {y1} {x1:.0f} {y0} {x1:.0f} {y1}")
    # It would hide behind the boxes between its ends, so it goes down the gap beside them.
    lane, bend = max(x0, x1) + _ACROSS / 2, (_DOWN - _HEIGHT) / 2
    out = f"M{x0:.0f} {y0}Q{lane:.0f} {y0 + bend / 2} {lane:.0f} {y0 + 2 * bend}"
    return tag("path", class_="edge", d=f"{out}V{y1 - 2 * bend}Q{lane:.0f} {y1 - bend / 2} {x1:.0f} {y1}")


def _shortened(text: str) -> str:
    return text if len(text) <= _CHARACTERS else text[: _CHARACTERS - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _box(box: Box, x: float, y: float) -> Element:
    parts = (
        tag("title", text=box.tooltip),
        tag("rect", x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=5),
        tag("text", text=_shortened(box.name), x=x + _WIDTH / 2, y=y + 15),
        tag("text", text=_shortened(box.detail), x=x + _WIDTH / 2, y=y + 29, class_="quiet"),
    )
    if box.kernel is None:
        return tag("g", *parts, class_="box")
    return tag("a", *parts, class_="box owned", style=hue_of(box.kernel), href=f"#kernel-{box.kernel}")


def _drawn(boxes: Sequence[Box], total: int, noun: str) -> Element:
    caption = tag("p", text=f"The first {len(boxes)} of " * (total > len(boxes)) + counted(total, noun), class_="quiet")
    if not boxes:
        return caption
    places = _places(boxes)
    edges = [_edge(places[source], places[i]) for i, box in enumerate(boxes) for source in sorted(set(box.inputs))]
    width, height = max(x for x, _ in places) + _WIDTH + _MARGIN, max(y for _, y in places) + _HEIGHT + 2
    shapes = [_box(box, *place) for box, place in zip(boxes, places, strict=True)]
    picture = tag("svg", *edges, *shapes, width=width, height=height, role="img", aria_label=f"The graph of {noun}s")
    return tag("div", caption, tag("div", picture, class_="frame"))
