"""What a call does besides computing: strides, aliases, mutation, weights, sizes and errors."""

import copy
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch_checks import assert_matches, check, compiled

import dotfuse
from dotfuse.frontends.torch.running import launcher, plans
from dotfuse.ir.sizes import value_of
from dotfuse.runtime.abi.state import openmp_pool, own_pool

FREEZING = {"freezing": True}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [3, 600])
def test_results_have_eagers_strides_and_are_new(dtype, rows):
    def function(x, y):
        return x.T + 1, (x * y).T, y.clone()

    x, y = torch.randn(rows, 600).to(dtype)[:, 1::2], torch.randn(300).to(dtype).expand(rows, 300)
    run = compiled(function)
    first = run(x, y)
    expected = function(x, y)
    x += 1
    assert_matches(run(x, y), function(x, y))
    assert_matches(first, expected)


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_alias_as_in_eager(dynamic):
    def function(x):
        y = x + 1
        return x[1:].T, y, y[:, 1], x + 1, x.clone()

    def run(function):
        x = torch.arange(12.0).reshape(3, 4)
        results = function(x)
        for result in results:
            result.mul_(2)
        return x, results

    assert_matches(run(compiled(function, dynamic=dynamic)), run(function))


def change_inputs(x, y):
    before = x * 2
    x.add_(y)
    y[1] = before[0]
    return before


def change_inputs_around_an_eager_op(x, y):
    x.copy_(torch.special.bessel_j0(x))
    return x + y.mul_(2)


def swap_inputs(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)
    return x


def change_through_a_view(x, y):
    z = x + y
    row = z[0]
    z.relu_()
    return row + 1


@pytest.mark.parametrize(
    "function", [change_inputs, swap_inputs, change_inputs_around_an_eager_op, change_through_a_view]
)
def test_changes_in_place(function, left_in_eager):
    ours = torch.randn(4, 3).T, torch.randn(3, 4)
    theirs = copy.deepcopy(ours)
    assert_matches((compiled(function)(*ours), ours), (function(*theirs), theirs))
    assert len(left_in_eager) == (function is change_inputs_around_an_eager_op)
    left_in_eager.clear()


def test_a_large_result_can_be_changed_in_place_under_autograd():
    x = torch.randn(400, 400, requires_grad=True)
    compiled(lambda x: (x * 2).bfloat16())(x).mul_(3).sum().backward()
    assert (x.grad == 6).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_large_result_is_an_ordinary_tensor(dtype):
    run, x = compiled(lambda x: x + 1), torch.randn(launcher.POOLED_BYTES).to(dtype)
    grown = run(x).resize_(2 * len(x))
    grown[len(x) :] = 0
    assert_matches(grown[: len(x)], x + 1)
    assert_matches(torch.cat([x, x], out=run(x).resize_(0)), x.repeat(2))
    assert run(x).untyped_storage().resize_(0).nbytes() == 0
    assert_matches(run(x).share_memory_(), x + 1)
    assert_matches(copy.deepcopy(run(x)), x + 1)


def test_an_op_with_no_rule_runs_in_eager_and_is_named(left_in_eager, compiles):
    check(lambda x: torch.special.bessel_j1(x.exp().T).sum(0) + x.sum(), torch.randn(3, 4))
    assert len(compiles) == 2
    assert "aten.special_bessel_j1" in left_in_eager[0] and "test_calls.py" in left_in_eager.pop()


def test_sizes_that_depend_on_data(left_in_eager):
    check(lambda x: x[x > 0].sum() * x, torch.randn(9))
    assert "aten.index" in left_in_eager[0]
    left_in_eager.clear()


def small_network():
    layers = torch.nn.Linear(5, 7), torch.nn.BatchNorm1d(7), torch.nn.ReLU(inplace=True), torch.nn.Linear(7, 3)
    return torch.nn.Sequential(*layers).eval()


@pytest.mark.parametrize("settings", [{}, {"options": FREEZING}, {"options": FREEZING, "dynamic": True}])
@torch.no_grad()
def test_weights_belong_to_the_instance_and_are_never_stale(settings):
    models, x = [small_network(), small_network()], torch.randn(4, 5)
    runs = [compiled(model, **settings) for model in models]
    changes = [
        lambda model: None,
        lambda model: model[0].weight.mul_(2),
        lambda model: model[1].running_mean.add_(1),
        lambda model: setattr(model[3].weight, "data", torch.randn(3, 7)),
        lambda model: model.load_state_dict(small_network().state_dict()),
        lambda model: setattr(model[0], "weight", torch.nn.Parameter(torch.randn(7, 5))),
    ]
    for change in changes:
        change(models[0])
        for model, run in zip(models, runs, strict=True):
            assert_matches(run(x), model(x))


@pytest.mark.parametrize("dynamic", [False, True])
@torch.no_grad()
def test_freezing_compiles_once_and_stops_for_weights_that_keep_changing(dynamic, compiles):
    model, x = small_network(), torch.randn(4, 5)
    run = compiled(model, options=FREEZING, dynamic=dynamic)
    run(x), run(x)
    [(graph, _)] = compiles
    assert [tuple(map(value_of, parameter.shape)) for parameter in graph.parameters] == [(4, 5), (4, 3)]
    for _ in range(10):
        model[0].weight.add_(0.1)
        assert_matches(run(x), model(x))
    assert len(compiles) == plans.MAX_REFREEZES + 2


@torch.no_grad()
def test_frozen_weights_are_freed_with_their_module():
    run, x = compiled(lambda model, x: model(x), options=FREEZING), torch.randn(4, 5)
    run(small_network(), x)  # Dynamo may hold on to the one that it traced
    model = small_network()
    memory = weakref.ref(model[0].weight.untyped_storage())
    run(model, x)
    del model
    gc.collect()
    assert memory() is None


def test_inference_mode_and_autocast():
    with torch.inference_mode():
        model, x = small_network(), torch.randn(4, 5)
        check(model, x, options=FREEZING)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        check(small_network(), torch.randn(4, 5))


def test_changing_sizes_are_traced_and_planned_once(compiles, monkeypatch):
    def function(x):
        doubled = torch.cat([x, x])
        return (doubled.reshape(-1)[1:] * doubled.shape[0]).softmax(0), x.T + torch.arange(x.shape[0])

    monkeypatch.setattr(plans, "KEPT_LAUNCHERS", range(2, 3))
    run = compiled(function, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (4, 5, 4, 6, 4):
            x = torch.randn(rows, 3)
            assert_matches(run(x), function(x))
    assert [options.specialise for _, options in compiles] == [False]


def test_a_changing_float_is_not_compiled_in(compiles):
    run, x = compiled(lambda x, factor: x * factor), torch.randn(5)
    for factor in (0.5, 1.5, 2.5, -3.5, 4.5):
        assert_matches(run(x, factor), x * factor)
    assert len(compiles) <= 2


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x, i: F.embedding(i, x), -1),
        (lambda x, i: x[i], -5),
        (lambda x, i: x.gather(0, i[:, None]), 4),
        (lambda x, i: x.index_put((i,), x[0]), 2**40),
        (lambda x, i: 7 // i, 0),
    ],
)
def test_bad_data_raises_as_in_eager(function, bad):
    run, x = compiled(function), torch.randn(4, 3)
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(x, torch.tensor([1, bad]))
    with pytest.raises(eager.type, match=r"test_calls\.py") as ours:
        run(x, torch.tensor([1, bad]))
    assert isinstance(ours.value, dotfuse.DotfuseError)
    assert_matches(run(x, torch.tensor([1, 3])), function(x, torch.tensor([1, 3])))


@pytest.mark.parametrize(
    ("settings", "device", "message"),
    [
        ({"options": {"freeze": True}}, "cpu", "no option 'freeze'"),
        ({"options": {"freezing": "no"}}, "cpu", "True or False"),
        ({"mode": "max-autotune"}, "cpu", "no mode"),
        ({}, "meta", "on the device 'meta'"),
    ],
)
def test_bad_settings_and_devices(settings, device, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message) as raised:
        compiled(lambda x: x + 1, **settings)(torch.ones(3, device=device))
    assert isinstance(raised.value.inner_exception, dotfuse.DotfuseError)


@pytest.mark.parametrize("count", [1, 2])
def test_kernels_run_on_pytorchs_threads_and_not_on_ours(count):
    before = torch.get_num_threads(), dotfuse.get_num_threads()
    torch.set_num_threads(count), dotfuse.set_num_threads(2)
    openmp_pool.members_now = own_pool.members_now = 0
    try:
        check(lambda x: x @ x, torch.randn(300, 300))
        assert (openmp_pool.members_now, own_pool.members_now) == (2, 0)
        assert dotfuse.get_num_threads() == 2
    finally:
        torch.set_num_threads(before[0]), dotfuse.set_num_threads(before[1])
