"""Tensors whose memory is missing or is not their value, through each way into a kernel."""

import itertools
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.testing._internal.two_tensor import TwoTensor
from torch_checks import assert_matches, compiled

import dotfuse
from dotfuse.frontends.torch import cpp_objects
from dotfuse.frontends.torch.backend import backend

SHAPE = (4, 16)


def values():
    return torch.arange(1.0, 65).reshape(SHAPE)


def shrunk(nbytes, offset=0):
    tensor = torch.ones(64 + offset)[offset:].view(SHAPE)
    tensor.untyped_storage().resize_(nbytes)
    return tensor


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(SHAPE)


def misaligned():
    return torch.frombuffer(bytearray(257), dtype=torch.float32, offset=1).view(SHAPE).copy_(values())


class Named(torch.Tensor):
    pass


# Each with its values.
LAZY = {
    "zero": (lambda: torch._efficientzerotensor(SHAPE), torch.zeros(SHAPE)),
    "negated": (lambda: torch._neg_view(values()), -values()),
    "coo": (lambda: values().to_sparse(), values()),
    "csr": (lambda: values().to_sparse_csr(), values()),
    "mkldnn": (lambda: values().to_mkldnn(), values()),
}
STORED = {
    "misaligned": (misaligned, values()),
    "subclass": (lambda: values().as_subclass(Named), values()),
    "copy on write": (lambda: torch._lazy_clone(values()), values()),
}
BROKEN = {"freed": lambda: shrunk(0), "freed view": lambda: shrunk(0, 8), "shrunk": lambda: shrunk(252)}
UNREADABLE = BROKEN | {
    "meta": lambda: torch.ones(SHAPE, device="meta"),
    "meta zero": lambda: torch._efficientzerotensor(SHAPE, device="meta"),
    "fake": fake,
    "nested": lambda: torch.nested.nested_tensor(list(values())),
    "jagged": lambda: torch.nested.nested_tensor(list(values()), layout=torch.jagged),
    "wrapper": lambda: TwoTensor(values(), values()),
    "functional": lambda: torch._to_functional_tensor(values()),
    "quantised": lambda: torch.quantize_per_tensor(values(), 0.5, 0, torch.quint8),
    "needs a gradient": lambda: values().requires_grad_(),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(beta state|prototype stage|quantize_per_tensor|invariant checks|torch.jit.script)"
)


@dotfuse.jit
def add_one(x):
    return x + 1


@dotfuse.jit
def fill(x):
    x[...] = 7


READERS = {
    "primitive": lambda x: dotfuse.add(x, 1),
    "constant": lambda x: dotfuse.add(dotfuse.constant(x), 1),
    "jit": add_one,
}
WRITERS = {"primitive": lambda x: dotfuse.add(np.full(SHAPE, 6, np.float32), 1, out=x), "jit": fill}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize("kind", LAZY | STORED)
def test_arrays_are_read_by_value(kind, read):
    make, expected = (LAZY | STORED)[kind]
    for _ in range(2):
        np.testing.assert_array_equal(read(make()), expected.numpy() + 1)


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_lazy_conjugate_is_read_by_value(read):
    assert read(torch.tensor([1 + 2j, 3 - 4j]).conj()).tolist() == [2 - 2j, 4 + 4j]


@pytest.mark.parametrize("kind", UNREADABLE)
def test_arrays_with_no_values_in_memory_are_refused(kind):
    for call in (*READERS.values(), *WRITERS.values()):
        with pytest.raises(dotfuse.DotfuseError, match=r"cannot read|its storage has"):
            call(UNREADABLE[kind]())


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.grad, torch.func.functionalize])
def test_arrays_inside_a_transform_are_refused(transform):
    for call in (*READERS.values(), *WRITERS.values()):
        with pytest.raises(dotfuse.DotfuseError, match="cannot read"):
            transform(call)(values())


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("kind", LAZY)
def test_a_write_that_could_not_reach_the_tensor_is_refused(kind, write):
    with pytest.raises(ValueError, match="read-only"):
        write(LAZY[kind][0]())


def write_through_a_memory(x):
    WRITERS["primitive"](dotfuse.Memory(dotfuse.MemoryDesc(SHAPE, np.float32), x))


@pytest.mark.parametrize(
    ("make", "write"), [*itertools.product([values, misaligned], WRITERS.values()), (values, write_through_a_memory)]
)
def test_autograd_sees_a_write(make, write):
    for _ in range(3):
        x = make()
        loss = (torch.ones(SHAPE, requires_grad=True) * x).sum()
        add_one(x), dotfuse.add(x, 1)
        loss.backward(retain_graph=True)
        write(x)
        assert (x == 7).all()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_a_memory_never_outlives_its_tensors_storage():
    memory = dotfuse.Memory(dotfuse.MemoryDesc(SHAPE, np.float32), x := values())
    with pytest.raises(RuntimeError, match="not resizable"):
        x.untyped_storage().resize_(0)
    storage = weakref.ref(x.untyped_storage())
    x.set_()
    assert storage() is not None
    np.testing.assert_array_equal(dotfuse.add(memory, 0), values())


@pytest.fixture(params=["native", "python"])
def either_check(request, monkeypatch):
    """The second is for a PyTorch whose layouts are not the ones we know."""
    assert cpp_objects.are_known()
    monkeypatch.setattr(cpp_objects, "are_known", lambda: request.param == "native")


def unguarded(function, *examples):
    """The back end's own function. Dynamo's guards turn some kinds away, but none stands before a backward graph."""
    made = []
    torch.compile(function, backend=lambda *graph: made.append(backend(*graph)) or made[0])(*examples)
    return made[0]


def test_the_back_end_checks_every_kind(either_check, left_in_eager):
    run = unguarded(lambda x: x * 2 + 1, values())
    for kind, (make, expected) in (LAZY | STORED).items():
        assert torch.equal(run(make())[0], expected * 2 + 1), kind
    for make in BROKEN.values():
        with pytest.raises(dotfuse.DotfuseError, match="its storage has"):
            run(make())
    for kind in ("meta", "fake"):
        assert run(UNREADABLE[kind]())[0].untyped_storage().device.type == "meta"
    assert torch.equal(run(TwoTensor(values(), -values()))[0].b, 1 - values() * 2)
    assert torch.equal(torch.vmap(run)(values()[None])[0], values()[None] * 2 + 1)
    assert torch.equal(run(values().to(torch.uint8))[0], values() * 2 + 1)
    assert "runs in eager" in left_in_eager.pop()


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 3, 2, 1, 2, 3)])
def test_the_last_byte_of_a_view_decides(shape, either_check, compiles):
    x = torch.randn((*shape, 2))[..., 1]
    run = compiled(lambda x: x + 1)
    assert_matches(run(x), x + 1)
    assert len(compiles) == 1
    if x.numel():
        x.untyped_storage().resize_(x.untyped_storage().nbytes() - 1)
        with pytest.raises(dotfuse.DotfuseError, match="its storage has"):
            run(x)


@pytest.mark.parametrize("kind", ["zero", "negated", "misaligned", "copy on write"])
@pytest.mark.parametrize("warm", [False, True])
def test_arguments_and_gradients_of_each_kind(kind, warm, left_in_eager):
    make, expected = (LAZY | STORED)[kind]
    run, x = compiled(lambda x, y: x.sin() * y), values().requires_grad_()
    if warm:
        torch.autograd.grad(run(x, values()), x, values())
    assert_matches(torch.autograd.grad(run(x, values()), x, make())[0], x.cos() * x * expected)
    assert_matches(run(x, make()), x.sin() * expected)
    assert bool(left_in_eager) == (kind in ("zero", "negated"))
    left_in_eager.clear()


def test_the_gradient_of_a_sign_is_zero(left_in_eager):
    x = values().requires_grad_()
    torch.sgn(compiled(lambda x: x.sin() * 2)(x)).sum().backward()
    assert not x.grad.any()
    assert "runs in eager" in left_in_eager.pop()


def test_a_saved_tensor_that_was_freed_is_an_error():
    x, y = values().requires_grad_(), values()
    loss = compiled(lambda x, y: (x * y).sum())(x, y)
    y.untyped_storage().resize_(0)
    with pytest.raises(dotfuse.DotfuseError, match="its storage has 0"):
        loss.backward()


def test_a_tangent_is_kept(left_in_eager):
    run = compiled(lambda x: x * x)
    run(values())
    with forward_ad.dual_level():
        dual = run(forward_ad.make_dual(values(), torch.ones(SHAPE)))
        assert_matches(forward_ad.unpack_dual(dual).tangent, values() * 2)
    assert "runs in eager" in left_in_eager.pop()


def test_a_write_to_a_lazy_clone_leaves_the_original_alone():
    clone = torch._lazy_clone(original := values())
    compiled(lambda x: x.add_(1))(clone)
    assert_matches((original, clone), (values(), values() + 1))


def test_arguments_that_overlap_only_in_a_later_call(either_check, left_in_eager):
    def function(x, y):
        x.add_(1)
        return x + y

    run, ours, theirs = compiled(function), torch.arange(9.0), torch.arange(9.0)
    run(torch.ones(8), torch.ones(8))
    assert_matches((run(ours[1:], ours[:-1]), ours), (function(theirs[1:], theirs[:-1]), theirs))
    assert "runs in eager" in left_in_eager.pop()


@pytest.mark.parametrize("grad", [False, True])
def test_autograd_sees_a_compiled_write(grad):
    run = compiled(lambda x: x.mul_(2).sum())
    for _ in range(2):
        loss = (torch.ones(SHAPE, requires_grad=True) * (x := values())).sum()
        with torch.set_grad_enabled(grad):
            run(x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
