"""Each engine runs a case as its own users would. The call that is timed gives a finished, newly allocated result."""

import io
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from operator import itemgetter
from typing import NamedTuple

import numpy as np

import dotfuse
from benchmarks.cases import Case
from benchmarks.data import INT4_GROUP, views
from benchmarks.namespaces import jax_namespace, numpy_namespace, torch_namespace
from benchmarks.workloads import dense_gelu, dense_relu, matmul
from dotfuse.ir.types import BF16

MOST_FLOPS_WITHOUT_BLAS = 2e8


class UnsupportedError(Exception):
    """The engine has no way to run this case."""


class Prepared(NamedTuple):
    call: Callable[[], object]
    to_numpy: Callable[..., np.ndarray] = np.asarray


def _split(case: Case, arrays: list) -> tuple[list, list]:
    """The arguments, and the constants that follow them."""
    count = sum(not operand.constant for operand in case.operands)
    return arrays[:count], arrays[count:]


def numpy_function(case: Case) -> Callable:
    function = partial(case.workload.function, numpy_namespace(case.dtype))
    return (lambda *arrays: function(*arrays).astype(BF16, copy=False)) if case.dtype == BF16 else function


def _is_one_call(case: Case) -> bool:
    return case.workload.group == "binary" or case.workload.function is matmul


def numpy(case, stored):
    if case.flops > MOST_FLOPS_WITHOUT_BLAS and (case.type == "f16" or case.dtype.kind in "iu"):
        raise UnsupportedError  # it has no BLAS for these, and would take minutes
    function = numpy_function(case)
    if _is_one_call(case) and case.type not in ("bf16", "s8"):
        function = np.matmul if case.flops else getattr(np, case.kind)
    return Prepared(partial(function, *views(case, stored)))


def jitted(case: Case, stored: list) -> tuple[Callable, list]:
    arguments, weights = _split(case, views(case, stored))
    function, constants = numpy_function(case), [dotfuse.constant(weight) for weight in weights]
    return dotfuse.jit(lambda *arrays: function(*arrays, *constants), pure=True), arguments


def jit(case, stored):
    function, arguments = jitted(case, stored)
    return Prepared(partial(function, *arguments))


def eager(case, stored):
    arguments, weights = _split(case, views(case, stored))
    operands = [*arguments, *map(dotfuse.constant, weights)]
    activations = {dense_relu: dotfuse.post.relu, dense_gelu: dotfuse.post.gelu_tanh}
    if activation := activations.get(case.workload.function):
        return Prepared(partial(dotfuse.matmul, *operands[:2], bias=operands[2], post_ops=[activation()]))
    if case.kind == "gram":
        operands.append(operands[0].T)
    elif not _is_one_call(case):
        raise UnsupportedError
    options = {"out_dtype": np.int32} if case.flops and case.type == "s8" else {}
    return Prepared(partial(dotfuse.matmul if case.flops else getattr(dotfuse, case.kind), *operands, **options))


def hlo(case, stored):
    """Constants are parameters here, since text is no place for large arrays."""
    arrays = views(case, stored)
    text = dotfuse.jit(numpy_function(case), pure=True).compile(*arrays).hlo()
    return Prepared(partial(dotfuse.compile(text), *arrays))


def sparse(case, stored):
    return Prepared(partial(dotfuse.sparse_matmul, *views(case, stored), a_is_sparse=True))


def int4(case, stored):
    x, weight = views(case, stored)
    return Prepared(partial(dotfuse.matmul, x, dotfuse.quantize(weight, "int4", group_size=INT4_GROUP)))


def _through_jax(compile_function, case, stored):
    """JAX has no strided arrays, so the views are taken inside the function."""
    import jax

    jax.config.update("jax_enable_x64", case.type in ("f64", "c128", "s64"))
    xp = jax_namespace(case.dtype)
    arguments, weights = _split(case, [jax.numpy.array(array) for array in stored])
    function = compile_function(lambda *arrays: case.workload.function(xp, *views(case, [*arrays, *weights])))
    return Prepared(lambda: function(*arguments).block_until_ready())


def xla(case, stored):
    import jax

    return _through_jax(jax.jit, case, stored)


def dotfuse_jax(case, stored):
    import dotfuse.jax

    return _through_jax(dotfuse.jax.jit, case, stored)


def _tensors(stored):
    import torch

    torch.set_num_threads(dotfuse.get_num_threads())
    torch.set_grad_enabled(False)
    # The copy gives them the alignment of PyTorch's own tensors.
    return [
        (torch.from_numpy(a.view(np.int16)).view(torch.bfloat16) if a.dtype == BF16 else torch.from_numpy(a)).clone()
        for a in stored
    ]


def _from_tensor(tensor):
    import torch

    return tensor.view(torch.int16).numpy().view(BF16) if tensor.dtype == torch.bfloat16 else tensor.numpy()


def _module(function, weights):
    import torch

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights = torch.nn.ParameterList(torch.nn.Parameter(weight, False) for weight in weights)

        def forward(self, *arguments):
            return function(*arguments, *self.weights)

    return Module().eval()


def torch_eager(case, stored):
    tensors = views(case, _tensors(stored))
    return Prepared(partial(case.workload.function, torch_namespace(case.dtype), *tensors), _from_tensor)


def _through_dynamo(backend, case, stored):
    import torch

    arguments, weights = _split(case, views(case, _tensors(stored)))
    module = _module(partial(case.workload.function, torch_namespace(case.dtype)), weights)
    torch.compiler.reset()
    function = torch.compile(module, backend=backend, dynamic=False, fullgraph=True, options={"freezing": True})
    return Prepared(partial(function, *arguments), _from_tensor)


def onednn(case, stored):
    """oneDNN's matmul with post-ops, from the copy inside PyTorch."""
    import torch

    post_ops = {matmul: ("none", [], ""), dense_relu: ("relu", [], ""), dense_gelu: ("gelu", [], "tanh")}
    if case.workload.function not in post_ops or len(case.operands[1].shape) != 2 or case.type not in ("f32", "bf16"):
        raise UnsupportedError
    x, weight, bias = (*views(case, _tensors(stored)), None)[:3]
    weight = weight.T
    if case.operands[1].constant:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), x.shape[0])
    linear = torch.ops.mkldnn._linear_pointwise.default
    return Prepared(partial(linear, x, weight, bias, *post_ops[case.workload.function]), _from_tensor)


def onnxruntime(case, stored):
    import onnxruntime
    import torch

    if case.type not in ("f32", "f64", "f16"):
        raise UnsupportedError
    xp, (arguments, weights) = torch_namespace(case.dtype), _split(case, _tensors(stored))
    module, model = _module(lambda *tensors: case.workload.function(xp, *views(case, tensors)), weights), io.BytesIO()
    torch.onnx.export(module, tuple(arguments), model, dynamo=False, opset_version=20)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = dotfuse.get_num_threads()
    session = onnxruntime.InferenceSession(model.getvalue(), options, providers=["CPUExecutionProvider"])
    feeds = {given.name: array for given, array in zip(session.get_inputs(), stored, strict=False)}
    return Prepared(partial(session.run, None, feeds), itemgetter(0))


class Engine(NamedTuple):
    prepare: Callable[[Case, list[np.ndarray]], Prepared]
    needs: tuple[str, ...] = ()  # packages
    environment: tuple[tuple[str, str], ...] = ()
    rivals: tuple[str, ...] = ()  # the peers that its users would otherwise call

    @property
    def installed(self) -> bool:
        return all(map(find_spec, self.needs))


# With one compile thread, Inductor starts no pool of processes that would outlive its own.
_INDUCTOR_SETTINGS = (("TORCHINDUCTOR_FREEZING", "1"), ("TORCHINDUCTOR_COMPILE_THREADS", "1"))
PEERS = {
    "numpy": Engine(numpy),
    "xla": Engine(xla, ("jax",)),
    "torch_eager": Engine(torch_eager, ("torch",)),
    "inductor": Engine(partial(_through_dynamo, "inductor"), ("torch",), _INDUCTOR_SETTINGS),
    "onednn": Engine(onednn, ("torch",)),
    "onnxruntime": Engine(onnxruntime, ("torch", "onnx", "onnxruntime")),
}
INTERFACES = {
    "jit": Engine(jit),
    "eager": Engine(eager),
    "hlo": Engine(hlo),
    "jax": Engine(dotfuse_jax, ("jax",), rivals=("xla",)),
    "torch": Engine(partial(_through_dynamo, "dotfuse"), ("torch",), rivals=("torch_eager", "inductor")),
}
ENGINES = {
    **PEERS,
    **INTERFACES,
    "sparse": Engine(sparse),
    "int4": Engine(int4),
    "jit_avx2": Engine(jit, environment=(("DOTFUSE_MAX_ISA", "avx2"),)),
    "numpy_haswell": Engine(numpy, environment=(("OPENBLAS_CORETYPE", "Haswell"),)),
}
