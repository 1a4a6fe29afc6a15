import numpy as np
import pytest
from large_graphs import add, attention, graph_of, matmul, planned, softmax

import dotfuse
from dotfuse.program.steps import Chain, leaves


def test_a_product_and_two_additions_are_one_kernel_in_the_written_order():
    x, w = np.ones((1_000_000, 3), np.float32), np.eye(3, dtype=np.float32) * 2**30
    y, bias = np.full_like(x, -(2**30)), np.array([1, 2, 3], np.float32)  # any other order loses the bias
    assert (dotfuse.jit(lambda x, w, y, bias: (x @ w + y) + bias)(x, w, y, bias) == bias).all()
    graph = graph_of(lambda x, w, y, bias: add(add(matmul(x, w), y), bias), x.shape, w.shape, y.shape, bias.shape)
    (launch,) = leaves(planned(graph, threads=2).steps)
    assert [op for op in launch.info.ops if op != "broadcast"] == ["dot", "add", "add"]


def test_a_dense_layer_with_gelu_is_one_kernel():
    def layer(x, w, bias):
        h = x @ w + bias
        return 0.5 * h * (1 + np.tanh(0.7978846 * (h + 0.044715 * h**3)))

    arrays = [np.ones(shape, np.float32) for shape in [(256, 512), (512, 384), (384,)]]
    assert len(dotfuse.jit(layer).compile(*arrays).kernels) == 1


@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize(
    ("function", "shapes"), [(softmax, [(4096, 1024)]), (attention, [(8, 1024, 64)] * 3)], ids=["softmax", "attention"]
)
def test_rows_pass_through_one_chain(function, shapes, threads):
    *before, last = planned(graph_of(function, *shapes), threads).steps
    assert isinstance(last, Chain)
    assert all(launch.info.kind == "pack" for launch in leaves(before))


def test_padding_two_dims_writes_the_middle_once():
    def padded(x):
        return np.pad(x, ((1, 2), (3, 0)), constant_values=7)

    x = np.arange(30, dtype=np.float32).reshape(5, 6)
    compiled = dotfuse.jit(padded).compile(x)
    np.testing.assert_array_equal(compiled(x), padded(x))
    assert compiled.hlo().count(" pad(") == 1


def test_pooled_embeddings_read_whole_rows():
    rng = np.random.default_rng(0)
    table, indices = rng.integers(0, 99, (50, 43), np.int32), rng.integers(-50, 50, (70, 300))
    compiled = dotfuse.jit(lambda table, indices: table[indices].max(1)).compile(table, indices)
    np.testing.assert_array_equal(compiled(table, indices), table[indices].max(1))
    assert any("x43x" in kernel.plan and "along the sum" not in kernel.plan for kernel in compiled.kernels)
