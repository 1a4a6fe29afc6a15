"""Each choice that a schedule can make is forced, on inputs for which the cost model would not make it."""

from collections import defaultdict
from enum import Enum

import numpy as np
import pytest
from machines import check, cramped_machine, planned_for
from vector_code import TARGETS

from dotfuse.compiler import compile_graph
from dotfuse.ir import build, ops
from dotfuse.ir.graph import Graph
from dotfuse.ir.types import F32
from dotfuse.nests.nest import Packing
from dotfuse.nests.printer import to_text
from dotfuse.program.options import Options
from dotfuse.schedule.chains.joining import ChainSchedule
from dotfuse.schedule.loops.kernel import LoopSchedule, Stores, Tail
from dotfuse.schedule.loops.lanes import Lanes
from dotfuse.schedule.loops.order import SumSchedule
from dotfuse.schedule.products.choice import ProductSchedule
from dotfuse.schedule.products.kernel import Blocks, PanelPrefetch, RowPrefetch, Tile, TileSchedule
from dotfuse.schedule.special.scan import ScanSchedule
from dotfuse.schedule.special.sort import SortSchedule


def arrays(*shapes):
    return [np.random.default_rng(shape).standard_normal(shape, np.float32) for shape in shapes]


def dot(x, w):
    return ops.dot(x, w, contracting=([1], [0]), dtype=F32)


def add(x, y):
    return ops.elementwise("add", x, y)


def ascending(x):
    less = build.scalar_graph([F32] * 2, lambda a, b: [ops.compare(a, b, direction="LT")])
    return ops.sort(x, dim=1, comparator=less)


(WEIGHT,) = arrays((70, 100))
PROGRAMS = {
    "add": (add, [array[:, :67] for array in arrays((6, 70), (6, 80))]),
    "transpose": (lambda x: build.transpose(x, (1, 0)), arrays((70, 67))),
    "pairs": (lambda x, y: ops.concatenate(x, y, dim=1), arrays((67, 1), (67, 1))),
    "narrow": (lambda x, y: add(x, ops.broadcast(y, shape=x.shape, dims=[1])), arrays((67, 3), (3,))),
    "column sums": (lambda x: build.reduce_with("add", x, [0]), arrays((23, 37))),
    "product": (dot, arrays((21, 70), (70, 50))),
    "transposed product": (lambda x, w: dot(x, build.transpose(w, (1, 0))), arrays((21, 70), (50, 70))),
    "batch": (
        lambda x, w: ops.dot(x, w, contracting=([2], [1]), batch=([0], [0]), dtype=F32),
        arrays((5, 9, 20), (5, 20, 33)),
    ),
    "two sums": (
        lambda x, w: ops.dot(x, w, contracting=([1, 2], [1, 0]), dtype=F32),
        arrays((21, 3, 20), (20, 3, 50)),
    ),
    "weights": (lambda x: dot(x, ops.constant(value=WEIGHT)), arrays((21, 70))),
    "layers": (lambda x, v, w: dot(ops.elementwise("tanh", dot(x, v)), w), arrays((90, 20), (20, 30), (30, 20))),
    "scan": (
        lambda x: ops.scan(
            x, build.scalar(0, F32), dim=0, reverse=False, ordered=True, combiner=build.combiner("add", F32)
        ),
        arrays((9, 150)),
    ),
    "sort": (ascending, arrays((3, 70))),
    "top": (lambda x: ops.topk(x, k=3, largest=True), arrays((3, 150))),
}
TILED = {"tiled": True, "swapped": False, "vectors": 1, "parts": 1}

# Each entry: a program, and for some kinds of schedule, the fields to replace.
FORCED = [
    *(("add", {LoopSchedule: {"tail": tail, "lanes": Lanes(1, 16, 16)}}) for tail in (Tail.MASKED, Tail.OVERLAPPED)),
    ("add", {LoopSchedule: {"tail": Tail.EXACT, "lanes": Lanes(1, 32, 8), "blocks": (4, 67)}}),
    ("add", {LoopSchedule: {"stores": Stores.STREAMED, "tail": Tail.MASKED, "lanes": Lanes(1, 16, 16)}}),
    ("add", {LoopSchedule: {"blocks": (1, 32), "tail": Tail.MASKED, "lanes": Lanes(1, 8, 8)}}),
    ("pairs", {LoopSchedule: {"stores": Stores.PLAIN}}),
    ("pairs", {LoopSchedule: {"stores": Stores.INTERLEAVED}}),
    ("narrow", {LoopSchedule: {"lanes": Lanes(0, 8, 8, collapsed=1), "tail": Tail.MASKED, "blocks": (16, 3)}}),
    ("transpose", {LoopSchedule: {"staged": (), "stage_side": 0, "lanes": Lanes(1, 8, 8)}}),
    ("transpose", {LoopSchedule: {"stage_side": 128}}),
    ("column sums", {SumSchedule: {"parts": 1}, LoopSchedule: {"unrolled": True}}),
    ("column sums", {SumSchedule: {"parts": 1}, LoopSchedule: {"unrolled": False, "prefetched": (0,)}}),
    *(("column sums", {SumSchedule: {"parts": 3, "interleaved": choice}}) for choice in (False, True)),
    ("product", {ProductSchedule: {"tiled": False}}),
    ("product", {ProductSchedule: TILED | {"swapped": True, "packing": Packing.IN_TASK, "copies_rows": False}}),
    ("product", {ProductSchedule: TILED | {"vectors": 2, "copies_rows": True, "parts": 3}}),
    *(("weights", {ProductSchedule: TILED | {"packing": packing}}) for packing in Packing),
    *(
        ("product", {ProductSchedule: TILED, TileSchedule: {"tile": Tile(height, short, False, rows, epilogue)}})
        for height, short, rows, epilogue in zip((4, 5, 6), (0, 2, 4), RowPrefetch, (0, 1, 3), strict=True)
    ),
    *(
        ("two sums", {ProductSchedule: TILED, TileSchedule: {"tile": Tile(4, 0, is_flat, RowPrefetch.NONE, 0)}})
        for is_flat in (False, True)
    ),
    ("product", {ProductSchedule: TILED, TileSchedule: {"blocks": Blocks(1, 8, 2, 32)}}),
    ("batch", {ProductSchedule: TILED, TileSchedule: {"blocks": Blocks(2, 16, 9, 20)}}),
    *(("transposed product", {ProductSchedule: TILED, TileSchedule: {"transposes": way}}) for way in (False, True)),
    (
        "product",
        {ProductSchedule: TILED | {"packing": Packing.NONE}, TileSchedule: {"panel_prefetch": PanelPrefetch.STREAM}},
    ),
    *(
        ("weights", {ProductSchedule: TILED, TileSchedule: {"panel_prefetch": way}})
        for way in (PanelPrefetch.NONE, PanelPrefetch.NEXT_BLOCK)
    ),
    ("layers", {ChainSchedule: {"blocked": False}}),
    *(
        ("layers", {ChainSchedule: {"blocked": True, "block": block, "packs_ahead": way, "prefetches": way}})
        for block, way in ((7, True), (45, False))
    ),
    *(("scan", {ScanSchedule: {"width": width, "interleaved": rows}}) for width, rows in ((64, 1), (0, 1), (0, 3))),
    *(
        ("sort", {SortSchedule: {"is_keyed": is_keyed, "is_packed": is_packed}})
        for is_keyed, is_packed in ((True, True), (True, False), (False, False))
    ),
    *(("top", {SortSchedule: {"batch": batch}}) for batch in (32, 150)),
]


def graph_of(name):
    function, given = PROGRAMS[name]
    parameters = [ops.parameter(dtype=F32, shape=array.shape) for array in given]
    return Graph(parameters, ops.results(function(*parameters))), list(given)


@pytest.mark.parametrize("target", TARGETS[-2:], ids=lambda target: target.name)
@pytest.mark.parametrize(("name", "changes"), FORCED, ids=[f"{name} {n}" for n, (name, _) in enumerate(FORCED)])
def test_a_forced_schedule_gives_the_same_values(name, changes, target):
    met = set()

    def force(schedule):
        kind = type(schedule)
        # The parts of a cut sum, and the copies that a product asks for, are left to the cost model.
        is_helper = kind in (SumSchedule, ProductSchedule) and kind in met
        if kind not in changes or is_helper:
            return schedule
        met.add(kind)
        return schedule._replace(**changes[kind])

    with planned_for(cramped_machine(target)):
        check(*graph_of(name), force=force)
    assert met == changes.keys()


def test_every_choice_is_forced():
    forced = defaultdict(set)
    for _, changes in FORCED:
        for kind, fields in changes.items():
            for name, value in fields.items():
                forced[kind, name].add(value)
                for part, inner in value._asdict().items() if hasattr(value, "_fields") else ():
                    forced[type(value), part].add(inner)
    kinds = SumSchedule, LoopSchedule, Lanes, ProductSchedule, TileSchedule, Tile, Blocks, ChainSchedule
    for kind in (*kinds, ScanSchedule, SortSchedule):
        for name, annotation in kind.__annotations__.items():
            is_enum = isinstance(annotation, type) and issubclass(annotation, Enum)
            wanted = set(annotation) if is_enum else {False, True} if annotation is bool else set()
            assert forced[kind, name] and forced[kind, name] >= wanted, (kind, name)


def test_nests_are_printed():
    texts = {}
    graph, _ = graph_of("column sums")
    compile_graph(graph, Options(observe=lambda stage, items: texts.update({stage: to_text(items)})))
    assert texts["lowered"].splitlines() == [
        "for b0 < 37, k1 < 23:",
        "  %0: f32 = argument0[b0 + 37*k1]",
        "  %1: f32 = 0.0",
        "  %2: f32 = reduce(%0)",
        "  result0[b0] = %2",
    ]
