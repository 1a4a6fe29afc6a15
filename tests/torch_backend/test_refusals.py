"""What eager refuses must raise when it is compiled, too."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from torch_checks import check, compiled

from dotfuse import DotfuseError

X, INDEX = torch.linspace(0.1, 0.9, 12).view(3, 4), torch.tensor([0, 1, 2])

BAD_OPERANDS = {
    "product of two types": (F.linear, X.half(), X),
    "bias of another type": (F.linear, X, X, X[:, 0].double()),
    "norm with wider weights": (lambda x, w: F.layer_norm(x, [4], w), X, X[0].double()),
    "loss with wider weights": (F.nll_loss, X, INDEX, X[0].double()),
    "updates of another type": (lambda x, i, y: x.index_add(0, i, y), X, INDEX, X.double()),
    "float index": (lambda x, i: x.index_select(0, i), X, INDEX.float()),
    "variance of integers": (torch.var, INDEX),
    "negative power of integers": (lambda n: n**-1, INDEX),
    "bound beyond the type": (lambda n: n.clamp(max=300), INDEX.byte()),
    "fill beyond the type": (lambda x: x.masked_fill(x > 0.5, -1e9), X.half()),
    "infinite integer": (lambda n: torch.full_like(n, math.inf), INDEX),
    "updates of another shape": (lambda x, i: x.index_add(0, i, x[0, :3]), X, INDEX),
    "chance above 1": (lambda x: torch.bernoulli(x, 1.5), X),
    "backward range": (lambda x: x.clone().uniform_(3, -1), X),
    "special function of a narrow type": (torch.special.erfcx, X.bfloat16()),
    "distances of a narrow type": (F.pdist, X.half()),
    "maximum of nothing": (torch.max, X[:0]),
}


@pytest.mark.parametrize("case", BAD_OPERANDS)
def test_bad_operands_raise_eagers_error(case, left_in_eager):
    function, *arguments = BAD_OPERANDS[case]
    with pytest.raises(RuntimeError) as eager:
        function(*arguments)
    with pytest.raises(eager.type, match=re.escape(str(eager.value))):
        compiled(lambda *arguments: function(*arguments))(*arguments)
    assert left_in_eager
    left_in_eager.clear()


BAD_DATA = {
    "one_hot: a class": (lambda k: F.one_hot(k, 3), [INDEX], [INDEX + 1], [INDEX - 1]),
    "bernoulli: a probability": (torch.bernoulli, [X.round()], [X + 1]),
    "between 0 and 1": (F.binary_cross_entropy, [X, X], [X + 1, X], [X, -X]),
    "outside the output": (
        lambda x, i: F.max_unpool1d(x, i, 2),
        [X[:1, :3], INDEX[None]],
        [X[:1, :3], INDEX[None] * 3],
    ),
    "out of bounds": (lambda x, i: x.index_fill(0, i, 1), [X, INDEX - 3], [X, INDEX - 4], [X, INDEX + 1]),
    "with size 12": (torch.take, [X, INDEX - 12], [X, INDEX - 13], [X, INDEX + 10]),
}


@pytest.mark.parametrize("message", BAD_DATA)
@pytest.mark.parametrize("training", [False, True])
def test_bad_data_raises(message, training):
    function, *calls = BAD_DATA[message]
    good, *bad = ([x.clone().requires_grad_(training and x.is_floating_point()) for x in call] for call in calls)
    fast = compiled(lambda *arguments: function(*arguments), dynamic=training)
    torch.testing.assert_close(fast(*good), function(*good))
    for arguments in bad:
        with pytest.raises((RuntimeError, IndexError)):
            function(*arguments)
        with pytest.raises(DotfuseError, match=message):
            fast(*arguments)


def test_one_hot_takes_only_int64():
    with pytest.raises(RuntimeError, match=r"int64, not of torch\.int32"):
        compiled(lambda k: F.one_hot(k, 3))(INDEX.int())


def test_resizing_to_nothing_raises():
    with pytest.raises(RuntimeError, match="only the batch may be empty"):
        compiled(lambda x: F.interpolate(x, scale_factor=0.1, mode="linear"))(X[None])


def test_mixtures_that_eager_takes_are_compiled():
    def function(x, w, n):
        return F.layer_norm(x, [4], w), x * w, 7 // (n + 1), n.topk(3)[0], x.masked_fill(x > 0.5, -math.inf)

    check(function, X.bfloat16(), X[0], INDEX)
