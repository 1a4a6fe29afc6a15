"""Work is shared evenly among many threads, and their number changes no bit of a result."""

import math
import re

import numpy as np
import pytest
from kernel_samples import assert_close
from large_graphs import add, add_transposed, attention, gram, graph_of, matmul, mlp, planned, softmax, total
from machines import compiled

import dotfuse
from dotfuse.ir.interpreter import evaluate
from dotfuse.program.steps import Chain, leaves

LARGE = {
    "square": (matmul, (2048, 2048), (2048, 2048)),
    "odd": (matmul, (2500, 1111), (1111, 1777)),
    "tall": (matmul, (100_003, 96), (96, 70)),
    "wide": (matmul, (30, 4096), (4096, 28672)),
    "layer": (matmul, (128, 768), (768, 3072)),
    "one_row": (matmul, (1, 4096), (4096, 14336)),
    "long_sum": (matmul, (12, 2_000_000), (2_000_000, 10)),
    "deep": (matmul, (128, 100_000), (100_000, 128)),
    "65_batches": (matmul, (65, 512, 256), (65, 256, 512)),
    "small_batches": (matmul, (20_000, 24, 24), (20_000, 24, 24)),
    "gram": (gram, (4096, 1024)),
    "mlp": (mlp, (8192, 256), (256, 1024), (1024, 256)),
    "mlp_of_few_rows": (mlp, (16, 4096), (4096, 11008), (11008, 4096)),
    "attention": (attention, *[(12, 1024, 64)] * 3),
    "one_head": (attention, *[(4096, 64)] * 3),
    "add": (add, (10_000_019,), (10_000_019,)),
    "three_rows": (add, (3, 5_000_001), (5_000_001,)),
    "65_rows": (add, (65, 300_000), (300_000,)),
    "add_transposed": (add_transposed, (3000, 5000), (5000, 3000)),
    "softmax": (softmax, (4097, 2048)),
    "softmax_of_long_rows": (softmax, (3, 4_000_000)),
    "whole_sum": (total(0), (50_000_000,)),
    "row_sums": (total(1), (20, 1_000_000)),
    "column_sums": (total(0), (100_000, 300)),
    "three_column_sums": (total(0), (10_000_000, 3)),
}
SMALL = {
    "product": (matmul, (301, 530), (530, 417)),
    "deep": (matmul, (70, 9000), (9000, 150)),
    "one_row": (matmul, (1, 1500), (1500, 1100)),
    "vector": (matmul, (700, 1500), (1500, 1)),
    "long_sum": (matmul, (12, 50_000), (50_000, 10)),
    "gram": (gram, (400, 300)),
    "mlp": (mlp, (1003, 40), (40, 300), (300, 50)),
    "mlp_of_few_rows": (mlp, (9, 300), (300, 700), (700, 200)),
    "attention": (attention, *[(3, 333, 16)] * 3),
    "add_transposed": (add_transposed, (700, 500), (500, 700)),
    "softmax": (softmax, (37, 20_001)),
    "whole_sum": (total(0), (1_000_003,)),
    "row_sums": (total(1), (20, 50_001)),
    "column_sums": (total(0), (5001, 130)),
}


def parallel_share(step, threads):
    """The share of the threads' time that a step can use, if its tasks are as large as its plan says."""
    tasks = math.prod(step.grid) if isinstance(step, Chain) else step.tasks
    share = tasks / threads / math.ceil(tasks / threads)
    if not isinstance(step, Chain) and (block := re.search(r"blocks of (\d+)x(\d+)", step.info.plan)):
        batch, m, _, _, _, n = map(int, re.split("[x:]", step.info.problem))
        share = min(share, batch * m * n / threads / (int(block[1]) * int(block[2])))
    return share


def rough_cycles(step):
    return sum(leaf.info.flops / 64 + leaf.info.bytes / 24 for leaf in leaves([step]))


@pytest.mark.parametrize("name", LARGE)
def test_large_work_keeps_64_threads_busy(name):
    steps = planned(graph_of(*LARGE[name]), threads=64).steps
    elapsed = sum(rough_cycles(step) / parallel_share(step, 64) for step in steps)
    assert sum(map(rough_cycles, steps)) / elapsed >= 0.7


def test_small_work_wakes_nobody():
    for case in [(matmul, (16, 16), (16, 16)), (add, (32, 32), (32,)), (softmax, (4, 100))]:
        assert {step.tasks for step in planned(graph_of(*case), threads=64).steps} == {1}


@pytest.fixture
def set_threads():
    before = dotfuse.get_num_threads()
    yield dotfuse.set_num_threads
    dotfuse.set_num_threads(before)


@pytest.mark.parametrize("name", SMALL)
def test_results_are_right_and_the_same_with_1_2_and_8_threads(name, set_threads):
    graph, rng = graph_of(*SMALL[name]), np.random.default_rng(0)
    arrays = [rng.standard_normal(node.shape, np.float32) / 4 for node in graph.parameters]
    results = []
    for threads in (1, 2, 8):
        set_threads(threads)
        routine = compiled(graph, arrays).routine
        results += [routine.call(*arrays)[0] for _ in range(3)]
    assert any(isinstance(step, Chain) or step.tasks > 2 for step in routine.program.steps)
    assert_close(results[:1], evaluate(graph, arrays))
    assert len({result.tobytes() for result in results}) == 1
