"""`aot_compile`, and saving and loading what it gives."""

import pytest
import torch
import torch.nn.functional as F
from processes import run_python
from torch.utils.checkpoint import checkpoint
from torch_checks import assert_matches, compiled

from dotfuse.errors import UnsupportedError


def reloaded(function, path):
    function.save_compiled_function(str(path / "saved"))
    torch.compiler.reset()
    with (path / "saved").open("rb") as file:
        return torch.compiler.load_compiled_function(file, f_globals=globals())


def small_model():
    layers = torch.nn.Conv1d(3, 6, 3), torch.nn.BatchNorm1d(6), torch.nn.Upsample(scale_factor=2), torch.nn.GELU()
    return torch.nn.Sequential(*layers).eval()


def apply(model, x):
    return model(x)


def apply_in_place(model, x):
    return model(x.mul_(2))


@pytest.mark.parametrize("function", [apply, apply_in_place])
@pytest.mark.parametrize("freezing", [False, True])
@pytest.mark.parametrize("dynamic", [False, True])
@torch.no_grad()
def test_a_model_is_saved_without_its_weights(function, dynamic, freezing, tmp_path, compiles):
    model = small_model()
    fast = compiled(function, dynamic=dynamic, options={"freezing": freezing})
    fast = fast.aot_compile(((model, torch.randn(4, 3, 9)), {}))
    for run, weights in [(fast, model), (reloaded(fast, tmp_path), small_model())]:
        for shape in [(4, 3, 9), (5, 3, 11)][: 1 + dynamic]:
            x = torch.randn(shape)
            y = x.clone()
            assert_matches((run(weights, x), x), (function(weights, y), y))
        assert any(node.shape == (6, 3, 3) for node in compiles[-1][0].parameters) != freezing


def scaled(x, factor, least):
    return F.leaky_relu(x * factor, least)


@pytest.mark.parametrize("training", [False, True])
def test_floats_change_or_are_guarded(training, tmp_path):
    x = torch.randn(7, requires_grad=training)
    run = reloaded(compiled(scaled, dynamic=True).aot_compile(((x, 0.3, 0.1), {})), tmp_path)
    assert_matches(run(x, 0.7, 0.1), scaled(x, 0.7, 0.1))
    with pytest.raises(RuntimeError, match="GuardManager check failed"):
        run(x, 0.7, 0.2)


def loss(x, weight):
    return checkpoint(torch.tanh, x @ weight, use_reentrant=False).square().mean()


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients(dynamic, tmp_path):
    x, weight = torch.randn(7, 8)[2:, ::2], torch.randn(4, 3, requires_grad=True)
    run = reloaded(compiled(loss, dynamic=dynamic).aot_compile(((x, weight), {})), tmp_path)
    assert_matches(*(torch.autograd.grad(function(x, weight), weight) for function in (run, loss)))


def transposed(x):
    return torch.ops.aten.t_(x) + 1


def test_an_input_that_is_transposed_in_place_cannot_be_saved(tmp_path):
    fast = compiled(transposed).aot_compile(((torch.randn(3, 3),), {}))
    with pytest.raises(UnsupportedError, match="cannot be saved"):
        reloaded(fast, tmp_path)


@torch.inference_mode()
def test_a_new_process_loads_it(tmp_path):
    model, x = torch.nn.Linear(8, 3), torch.randn(5, 8)
    for dynamic in (False, True):
        fast = compiled(apply, dynamic=dynamic, options={"freezing": dynamic}).aot_compile(((model, x), {}))
        fast.save_compiled_function(str(tmp_path / str(dynamic)))
    code = f"""
        import torch
        with torch.inference_mode():
            model = torch.nn.Linear(8, 3)
            for name, rows in [("False", 5), ("True", 9)]:
                with open(os.path.join({str(tmp_path)!r}, name), "rb") as file:
                    fast = torch.compiler.load_compiled_function(file, f_globals=globals())
                x = torch.randn(rows, 8)
                torch.testing.assert_close(fast(model, x), model(x))
        print("dotfuse.frontends.torch.backend" in sys.modules)
    """
    assert run_python(code) == "True"
