"""Inference that is traced without AOTAutograd: symbolic sizes, floats, and calls that are traced once."""

import pytest
import torch
import torch.nn.functional as F
from torch_checks import assert_matches, check, compiled

from dotfuse.frontends.torch import backend, lowering
from dotfuse.frontends.torch.capture.repeats import Caller


@pytest.fixture
def traces(monkeypatch):
    """What recording gave for each graph: None where it gave up."""
    found, record = [], backend.record

    def noted(*arguments):
        found.append(record(*arguments))
        return found[-1]

    monkeypatch.setattr(backend, "record", noted)
    return found


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.norm, self.scale = torch.nn.Linear(8, 24), torch.nn.LayerNorm(8), 0.5

    def forward(self, x, keys, values):
        q, k, v = self.mix(self.norm(x)).view(*x.shape[:2], 2, 12).transpose(1, 2).chunk(3, -1)
        keys, values = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        return x + F.scaled_dot_product_attention(q, keys, values, scale=self.scale).transpose(1, 2).flatten(2)


def stack(depth):
    layers = [Layer() for _ in range(depth)]

    def function(x, caches):
        for layer, cache in zip(layers, caches, strict=True):
            x = layer(x, *cache)
        return x

    def arguments(batch, length, past):
        return torch.randn(batch, length, 8), [[torch.randn(batch, 2, past, 4) for _ in "kv"] for _ in layers]

    return function, arguments


@torch.no_grad()
def test_further_layers_are_neither_traced_nor_tried(monkeypatch, traces):
    traced, tried = counted(monkeypatch, Caller, "trace"), counted(monkeypatch, lowering, "_obstacle_to")
    counts = []
    for depth in (2, 4):
        torch.compiler.reset()
        function, arguments = stack(depth)
        run = compiled(function, dynamic=True)
        for sizes in [(3, 5, 7), (2, 6, 9)]:
            given = arguments(*sizes)
            assert_matches(run(*given), function(*given))
        counts.append((sum(call[1] is not torch.cat for call in traced), len(tried)))
        traced.clear()
        tried.clear()
    assert counts[0] == counts[1]
    assert len(traces) == 2
    assert not any(trace.guarded for trace in traces)


def literals(x, y):
    n = (x * 4).int()
    return n + 1, n + 1.0, (n > 0) + True, (n > 0) + 1, 1 / (x * 0.0), 1 / (x * -0.0), x[:1], x[1:], x[::1], x[:, :1]


def keywords(x, y):
    return x.sum(0), x.sum(0, keepdim=True), x.sum(dim=1), x.to(torch.float64), x.to(torch.int8), x[[0, 1]], x[(0, 1)]


def operands(x, y):
    return x - x, x - y, y - x, y - y, torch.cat([x, x, y]), torch.cat([x, y, y]), torch.cat([y, x, y])


def forms(x, y):
    kinds = x, y.T, x.double(), x[:, :1].expand_as(x), x[1:], x[:-1]
    return [(z.contiguous() + 1, z.reshape(-1) * 2, z.exp()) for z in kinds]


def shared_examples(x, y):
    a, b = x.sin(), y.sin()
    return a / b, b.max(1).values - a.max(1).values, a.max(1).indices


def autocasts(x, y):
    first = x @ y
    with torch.autocast("cpu", torch.bfloat16):
        second = x @ y
    with torch.autocast("cpu", torch.float16):
        third = x @ y
    return first, second, third, x @ y


def writes(x, y):
    a, b = x + 1, y + 1
    before = a * 2
    a.relu_()
    a += b
    a += b
    return before, a * 2, b * 2, a.contiguous().mul_(3), a


def write_through_a_repeated_view(x, y):
    a, b = x + 1, y + 1
    first, second = a.view(-1), b.view(-1)
    second.mul_(2)
    return first, second, a


def constants(x, y):
    a, b = torch.tensor([2.0]), torch.tensor([2.0])
    a += 1
    return x * a, x * b, x * torch.tensor([3.0])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [literals, keywords, operands, forms, shared_examples, autocasts, writes, write_through_a_repeated_view, constants],
)
def test_calls_that_differ_are_told_apart(function, dynamic, traces):
    check(function, torch.randn(4, 4), torch.randn(4, 4), dynamic=dynamic)
    assert all(traces)


def stale_alias(x, y):
    a, b = x + 1, y + 1
    first, second = a.view(-1), b.view(-1)
    b.mul_(2)
    return first + 1, second + 1


def part_of_a_larger_tensor(x, y):
    a, b = x + 1, torch.cat([y, y])
    first, second = a.narrow(0, 0, 4), b[:4].narrow(0, 0, 4)
    return first.mul_(2), second.mul_(2), b


def transposed_in_place(x, y):
    a, b = x + 1, y + 1
    b.t_()
    return a * 2, b * 2


def mapped_over_rows(x, y):
    return x.sum(0), torch.vmap(lambda row: row.sum(0))(y)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [stale_alias, part_of_a_larger_tensor, transposed_in_place, mapped_over_rows])
def test_what_cannot_be_recorded_is_still_right(function, dynamic, traces):
    check(function, torch.randn(4, 4), torch.randn(4, 4), dynamic=dynamic)
    assert traces == [None]


def test_equal_random_calls_draw_their_own_numbers(traces):
    first, second = compiled(lambda x: (torch.rand_like(x) + 1, torch.rand_like(x) + 1), dynamic=True)(torch.ones(50))
    assert (first != second).all()
    assert all(traces)


def test_sizes_that_are_equal_only_at_first_are_told_apart(traces):
    def function(x, y):
        return x.flatten() / x.shape[0], y.flatten() / y.shape[0], x.new_ones(x.shape[0] + 1), y.shape[0] * 2

    run = compiled(function, dynamic=True)
    for rows in [(3, 3), (4, 6), (5, 2)]:
        x, y = (torch.randn(size, 7) for size in rows)
        assert_matches(run(x, y), function(x, y))
    assert all(traces)


def test_each_formula_is_one_step_on_the_inputs(traces):
    def function(x):
        y = torch.cat([x, x]).exp()
        return y.view(y.numel()) + x.repeat(2, 1).view(2 * x.numel()), y * y.shape[0] ** -0.5

    run = compiled(function, dynamic=True)
    for shape in [(3, 5), (4, 7)]:
        x = torch.randn(shape, dtype=torch.float64)
        assert_matches(run(x), function(x))
    [trace] = traces
    steps = [step for step in trace.steps if not step.is_operator]
    assert len({step.results[0].formulas for step in steps}) == len(steps)
    assert all(value in trace.inputs and not value.is_tensor for step in steps for value in step.operands)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int32])
def test_a_float_in_arithmetic_changes_with_no_new_graph(dtype, traces):
    def function(x, a):
        return x * a, a - x, x / (1 - a / 3), x + a * x.shape[0], x > a, x[0] * a, torch.sub(x, a, alpha=2)

    run, x = compiled(function, dynamic=True), (torch.randn(9) * 3).to(dtype)
    for a in (0.1, 0.7, -1.3):
        assert_matches(run(x, a), function(x, a))
    assert len(traces) == 1
    assert all(traces)


def test_any_other_float_is_guarded(traces):
    def function(x, a):
        return x.clamp(min=a) * a, F.leaky_relu(x, a), torch.full_like(x, a + 1)

    run, x = compiled(function, dynamic=True), torch.randn(9)
    for a in (0.1, 0.7, 0.1):
        assert_matches(run(x, a), function(x, a))
    assert all(traces)


def test_training_with_floats_is_traced_once_for_each_guarded_value(traces):
    def function(x, factor, slope, scale):
        return F.interpolate(F.leaky_relu(x * factor, slope), scale_factor=scale).square().sum()

    run, x = compiled(function, dynamic=True), torch.randn(2, 3, 6, requires_grad=True)
    for floats in [(0.3, 0.1, 2.0), (0.7, 0.1, 2.0), (0.7, 0.2, 2.0), (0.7, 0.2, 1.5)]:
        assert_matches(*(torch.autograd.grad(f(x, *floats), x) for f in (run, function)))
    assert len(traces) == 3


def test_a_float_that_sets_a_size_is_guarded(traces):
    def function(x, scale):
        return F.interpolate(x, scale_factor=scale, mode="linear") * scale

    run = compiled(function, dynamic=True)
    for length, scale in [(6, 2.0), (9, 2.0), (9, 1.5)]:
        x = torch.randn(2, 3, length)
        assert_matches(run(x, scale), function(x, scale))
    assert len(traces) == 2
    assert all(traces)
