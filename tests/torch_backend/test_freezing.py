"""Frozen weights are packed once, and a change is noticed even where PyTorch counts no version."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch_checks import assert_matches, compiled

import dotfuse
from dotfuse.frontends.torch import cpp_objects
from dotfuse.frontends.torch.running import freezing
from dotfuse.plan import weights

FREEZING = {"freezing": True}
WIDTH = 48  # a weight is too large to be known by its contents


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def network():
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.BatchNorm1d(WIDTH)).eval()


def step(optimiser, **settings):
    def change(model):
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimiser(model.parameters(), 0.5, **settings).step()

    return change


def update_statistics(model):
    model.train()(torch.randn(8, WIDTH) + 3)
    model.eval()


CHANGES = {
    "fused adam": step(torch.optim.Adam, fused=True),
    "fused sgd": step(torch.optim.SGD, fused=True),
    "foreach": step(torch.optim.SGD, foreach=True),
    "statistics": update_statistics,
    "instance norm": lambda model: F.instance_norm(
        torch.randn(2, WIDTH, 5), model[1].running_mean, model[1].running_var
    ),
    "data": lambda model: model[0].weight.data[-1, -1].add_(9),
    "numpy": lambda model: model[0].weight.detach().numpy().fill(1),
    "storage": lambda model: model[0].weight.untyped_storage().fill_(0),
    "primitive": lambda model: dotfuse.add(model[0].weight.data, 1, out=model[0].weight.data),
    "compiled": lambda model: compiled(lambda x: x.add_(1))(model[0].weight.data),
    "compiled training": lambda model: (compiled(model.train(), options=FREEZING)(torch.randn(8, WIDTH)), model.eval()),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_is_noticed_by_every_graph(change):
    model, inputs = network(), [torch.randn(20, WIDTH), torch.randn(9, WIDTH)]
    run = compiled(model, options=FREEZING)  # the second size makes a second graph
    before = [run(x) for x in inputs]
    change(model)
    for x, stale in zip(inputs, before, strict=True):
        assert not torch.allclose(stale, model(x), atol=1e-3)
        assert_matches(run(x), model(x))


def test_a_change_in_inference_mode_is_noticed():
    with torch.inference_mode():
        model, x = network(), torch.randn(20, WIDTH)
        run = compiled(model, options=FREEZING)
        for _ in range(5):
            assert_matches(run(x), model(x))
            model[0].weight.mul_(2)


@pytest.mark.parametrize("lent_first", [False, True])
def test_a_weight_that_numpy_holds_is_read_at_each_call(lent_first):
    model, x = network(), torch.randn(20, WIDTH)
    run = compiled(model, options=FREEZING)
    if not lent_first:
        run(x)
    array = model[0].weight.detach().numpy()
    for _ in range(3):
        assert_matches(run(x), model(x))
        array += 1


def test_a_weight_in_shared_memory_is_read_at_each_call():
    model, x = network().share_memory(), torch.randn(20, WIDTH)
    run = compiled(model, options=FREEZING)
    storage = model[0].weight.untyped_storage()
    other_mapping = torch.UntypedStorage._new_shared_fd_cpu(*storage._share_fd_cpu_())
    run(x)
    other_mapping.fill_(0)
    assert not model[0].weight.any()
    assert_matches(run(x), model(x))


def test_reading_weights_or_changing_another_model_compiles_nothing(compiles):
    model, other, x = network(), network(), torch.randn(20, WIDTH)
    run = compiled(lambda model, x: model(x), options=FREEZING)
    run(model, x), run(other, x)
    other[0].weight.data.add_(1)
    for _ in range(3):
        model[0].weight.data_ptr(), copy.deepcopy(model)
        assert_matches(run(model, x), model(x))
    assert len(compiles) == 2


def test_a_weight_that_is_always_opened_for_writing_stops_being_digested(monkeypatch):
    monkeypatch.setattr(freezing, "MAX_FALSE_ALARMS", 1)
    model, x, digests, bytes_of = network(), torch.randn(20, WIDTH), [], cpp_objects.bytes_of
    monkeypatch.setattr(cpp_objects, "bytes_of", lambda storage: digests.append(1) or bytes_of(storage))
    run = compiled(model, options=FREEZING)
    for _ in range(2):
        digests.clear()
        for _ in range(8):
            model[0].weight.data_ptr()
            assert_matches(run(x), model(x))
    assert not digests


def test_nothing_is_frozen_if_it_cannot_be_watched(monkeypatch):
    monkeypatch.setattr(cpp_objects, "are_known", lambda: False)
    model, x = network(), torch.randn(20, WIDTH)
    run = compiled(model, options=FREEZING)
    run(x)
    update_statistics(model)
    assert_matches(run(x), model(x))


def test_an_unknown_layout_is_found_out(monkeypatch):
    record = cpp_objects.TensorImpl
    monkeypatch.setattr(cpp_objects, "_tensor_record", lambda tensor: record.from_address(tensor._cdata - 8))
    assert not cpp_objects._layouts_match()


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (network, lambda n: (n, WIDTH)),
        (lambda: torch.nn.Linear(WIDTH, 64), lambda n: (4, n, WIDTH)),
        (
            lambda: torch.nn.Sequential(torch.nn.Conv2d(16, 32, 3), torch.nn.BatchNorm2d(32)).eval(),
            lambda n: (2, 16, n, n),
        ),
    ],
)
def test_a_weight_is_packed_once_for_all_sizes(make, shape):
    before = dict(weights._panels)
    run = compiled(model := make(), options=FREEZING)
    for size in (20, 21, 33, 64):
        x = torch.randn(shape(size))
        assert_matches(run(x), model(x))
    assert len(weights._panels.keys() - before.keys()) == 1


@pytest.mark.parametrize("options", [FREEZING, {}])
def test_weights_that_a_file_leaves_misaligned_are_compiled(options, compiles):
    model, x = network(), torch.randn(8, WIDTH)
    mapped = torch.frombuffer(bytearray(4 * WIDTH * WIDTH + 1), dtype=torch.float32, offset=1).view(WIDTH, WIDTH)
    model[0].weight = torch.nn.Parameter(mapped.copy_(model[0].weight))
    assert_matches(torch.compile(model, backend="dotfuse", options=options)(x), model(x))
    assert len(compiles) == 1
