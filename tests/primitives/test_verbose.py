import numpy as np
import pytest
from primitive_samples import bf16, sample

import dotfuse
from dotfuse import post
from dotfuse.primitives.calls import clear_caches


@pytest.fixture
def logged(monkeypatch, capsys):
    def run(call):
        capsys.readouterr()
        call()
        call()
        lines = [line.split(",") for line in capsys.readouterr().out.splitlines()]
        first, second = (fields[5:-1] for fields in lines if fields[5] in ("matmul", "binary", "reorder"))
        assert first == second
        return [first[0], *first[3:]]

    monkeypatch.setenv("DOTFUSE_VERBOSE", "1")
    clear_caches()
    yield run
    clear_caches()


def test_a_product_is_logged_with_its_transpose_as_a_layout(logged):
    a, b, bias = sample((3, 5), bf16), sample((7, 5), bf16), sample((7,))
    post_ops = [post.relu(), post.add(sample((3, 1)))]
    assert logged(lambda: dotfuse.matmul(a, b, transpose_b=True, bias=bias, post_ops=post_ops)) == [
        "matmul",
        "src:bf16::blocked:ab::f0 wei:bf16::blocked:ba::f0 bia:f32::blocked:ab::f0_mask2 dst:bf16::blocked:ab::f0",
        "attr-post-ops:eltwise_relu+binary_add:f32:1",
        "",
        "3x5:5x7",
    ]
    assert logged(lambda: dotfuse.matmul(bias, bias))[-1] == "1x7:7x1"


def test_binary_ops_and_reorders(logged):
    x = sample((4, 9))
    assert logged(lambda: dotfuse.multiply(x[:, :6], x[0, :6])) == [
        "binary",
        "src:f32::blocked:ab:9x1:f0 src:f32::blocked:ab::f0 dst:f32::blocked:ab::f0",
        "",
        "alg:binary_mul",
        "4x6:1x6",
    ]
    assert logged(lambda: dotfuse.reorder(x, "aB8b", "s8", out_scale=np.float32(2))) == [
        "reorder",
        "src:f32::blocked:ab::f0 dst:s8:p:blocked:aB8b::f0",
        "attr-scales:dst:0:f32",
        "",
        "4x9",
    ]
