import pytest
from large_graphs import attention, graph_of, planned

from dotfuse.ir.types import BF16, F32
from dotfuse.program.steps import Chain, leaves
from dotfuse.targets.families import AVX2, AVX512_BF16, NEON


def working_bytes(program, threads):
    block = max((step.block_bytes for step in program.steps if isinstance(step, Chain)), default=0)
    scratch = max(launch.scratch_bytes for launch in leaves(program.steps, short_blocks=True))
    return program.arena_bytes + threads * (block + scratch)


@pytest.mark.parametrize("target", [AVX2, AVX512_BF16, NEON], ids=lambda target: target.name)
@pytest.mark.parametrize(("heads", "dtype", "threads"), [((), F32, 2), ((), BF16, 1), ((2, 12), F32, 8)], ids=str)
def test_attention_takes_memory_linear_in_the_sequence_length(target, heads, dtype, threads):
    lengths = [4096, 16_384, 65_537, 262_144]
    graphs = [graph_of(attention, *[(*heads, length, 64)] * 3, dtype=dtype) for length in lengths]
    sizes = [working_bytes(planned(graph, threads, target), threads) for graph in graphs]
    for length, size in zip(lengths, sizes, strict=True):
        assert size / length <= 1.25 * sizes[0] / lengths[0]
    assert sizes[1] < 16_384**2 * dtype.itemsize / 4, "far less than one head's scores"
