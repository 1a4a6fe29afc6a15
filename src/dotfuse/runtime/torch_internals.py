"""Every private name of PyTorch's that we use. Import this only once PyTorch is in use.

ATen ops whose names begin with an underscore are part of its graphs, and are not listed here.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter, methodcaller
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._decomp.decompositions import upsample_compute_output_size as upsample_compute_output_size
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._ops import HigherOrderOperator as HigherOrderOperator
from torch._ops import OpOverload as OpOverload
from torch._prims_common import suggest_memory_format as suggest_memory_format
from torch._subclasses import FakeTensorMode as FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._python_dispatch import _disable_current_modes

# Tensors.
allocate = torch._C._dynamo.guards._empty_strided_cpu  # `torch.empty_strided` without the dispatcher
dispatch_keys = torch._C._dispatch_keys
is_functorch_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
is_zero_tensor = methodcaller("_is_zerotensor")
lazy_clone = torch._lazy_clone
record_address = attrgetter("_cdata")  # of the C++ object behind a tensor or a storage
version = attrgetter("_version")

# Ops.
schema = attrgetter("_schema")
op_name = attrgetter("_opname")
overload_name = attrgetter("_overloadname")
nn_kernels = torch._C._nn
check = torch._check  # of a condition on sizes, which may be symbolic

# Tracing.
python_dispatcher = enable_python_dispatcher
# The calls in Dynamo's graphs that set only the grad mode, autocast, or nothing that an op reads.
KNOWN_EFFECTS = (
    torch._C._set_grad_enabled,
    torch._C._log_api_usage_once,
    torch._check,
    torch.amp.autocast_mode._enter_autocast,
    torch.amp.autocast_mode._exit_autocast,
)

# Source text, so that it costs a generated function no call. It takes a name for `torch.autograd.forward_ad`.
OUTSIDE_DUAL_LEVEL = "{}._current_level < 0"


def has_own_storage(tensor: torch.Tensor) -> bool:
    is_wrapper = is_functorch_wrapper(tensor) or torch._is_functional_tensor(tensor)
    return torch._C._has_storage(tensor) and not (is_wrapper or dispatch_keys(tensor).has("Python"))


def is_transform(target: Any) -> bool:
    """Whether a call in Dynamo's graph is part of `vmap`, `grad` or forward-mode AD."""
    return "functorch" in str(getattr(target, "__module__", "")) or target is torch._C._enter_dual_level


def has_known_contents(fake: Any) -> bool:
    return fake.constant is not None


def has_cpu_kernel(op: OpOverload) -> bool:
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(op.name(), "CPU")


@contextmanager
def without_modes(inference: bool = False) -> Iterator[None]:
    """Tensors are real, whatever modes a compile has set."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.inference_mode(inference):
        yield


@contextmanager
def real_kernels() -> Iterator[None]:
    """Run eager's own code in the middle of tracing, unseen by the trace."""
    with _disable_current_modes(), no_python_dispatcher(), torch.autocast("cpu", enabled=False):
        yield


def core_decompositions(further: Sequence[Any]) -> dict[Any, Callable[..., Any]]:
    """Those that lead to core ATen, and those of the `further` ops."""
    return _core_aten_decompositions_post_autograd() | get_decompositions(further)


def python_text(size: Any) -> str:
    """A symbolic number as an expression."""
    from torch.utils._sympy.printers import PythonPrinter  # SymPy is slow to import

    class Printer(PythonPrinter):
        def _print_Float(self, number: Any) -> str:
            return repr(float(number))  # with all of its digits

    return Printer().doprint(size)


def aot_autograd(module: torch.fx.GraphModule, examples: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    """Its compilers must return what `boxed` gives. It is slow to import, and inference can often do without it."""
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(**settings)(module, examples)


def min_cut_partition(joint: torch.fx.GraphModule, inputs: Any, **options: Any) -> tuple[torch.fx.GraphModule, ...]:
    from functorch.compile import min_cut_rematerialization_partition

    return min_cut_rematerialization_partition(joint, inputs, **options)


def boxed(function: Callable[..., Any]) -> Callable[..., Any]:
    from functorch.compile import make_boxed_func

    return make_boxed_func(function)


def forward_metadata() -> Any:
    """What AOTAutograd knows of the inputs of the graph that it is compiling."""
    return torch._guards.TracingContext.get().fw_metadata


def is_saving() -> bool:
    """Whether `aot_compile` is calling the back end."""
    return torch._functorch.config.force_autograd_cache and torch._functorch.config.bypass_autograd_cache_key


def mark_serializable(kind: type) -> None:
    from torch._dynamo.aot_compile_types import SerializableCallable

    SerializableCallable.register(kind)


def without_restarts(compile_graph: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """Compile with no return to Dynamo, and without the cache that `aot_compile` sets up for Inductor.

    AOTAutograd has Dynamo start again once it has guarded floats, but only so that they are no longer inputs.
    """
    from torch._dynamo.exc import TensorifyScalarRestartAnalysis
    from torch._dynamo.symbolic_convert import TensorifyState

    context = torch._guards.TracingContext.try_get()
    if context is None:
        return compile_graph()
    for symbol, hint in context.fake_mode.shape_env.backed_var_to_val.items():
        if hint.is_Float:
            TensorifyState.specialize(str(symbol))  # it asks only for those that are not marked
    caching = "force_autograd_cache", "strict_autograd_cache", "bundled_autograd_cache", "enable_autograd_cache"
    with torch._functorch.config.patch(dict.fromkeys(caching, False)):
        try:
            while True:
                with suppress(TensorifyScalarRestartAnalysis):
                    return compile_graph()
        finally:
            TensorifyState.clear()


def float_in(fake: Any) -> torch.SymFloat | None:
    """The symbol for the contents of an input, if Dynamo gave it one."""
    number = getattr(fake, "item_memo", None)
    return number if isinstance(number, torch.SymFloat) and number.node.hint is not None else None


def _alone(fake: Any) -> Any:
    """The pickler cannot take a tensor that refers to a base or a gradient."""
    if not isinstance(fake, torch.Tensor) or (fake._base is None and not (fake.is_leaf and fake.grad is not None)):
        return fake
    with torch.inference_mode(False):
        return fake.detach().requires_grad_(fake.requires_grad)


def dump_graph(module: torch.fx.GraphModule, fakes: Sequence[Any]) -> bytes:
    from torch.fx._graph_pickler import GraphPickler, Options

    # The pickler leaves out the symbols for the contents of tensors, and takes no symbolic float.
    numbers = [getattr(fake, "item_memo", None) for fake in fakes]
    nodes = {place: x.node for place, x in enumerate(numbers) if isinstance(x, torch.SymFloat | torch.SymInt)}
    contents = {place: (x._expr, x.shape_env, x.pytype, x.hint) for place, x in nodes.items() if x.hint is not None}
    return GraphPickler.dumps((module, list(map(_alone, fakes)), contents), Options(ops_filter=None))


@contextmanager
def loaded_graph(data: bytes) -> Iterator[tuple[torch.fx.GraphModule, list[Any]]]:
    """What `dump_graph` took, in the surroundings that Dynamo gives a back end."""
    from torch._dynamo.source import LocalSource
    from torch._dynamo.utils import get_metrics_context
    from torch.fx._graph_pickler import GraphPickler
    from torch.fx.experimental.sym_node import SymNode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    mode = FakeTensorMode(shape_env=ShapeEnv())
    with get_metrics_context(), torch._guards.tracing(torch._guards.TracingContext(mode)):
        with torch.inference_mode(False):
            loaded: Any = GraphPickler.loads(data, mode)
        module, fakes, contents = loaded
        for place, parts in contents.items():
            fakes[place].item_memo = (torch.SymFloat if parts[2] is float else torch.SymInt)(SymNode(*parts))
        for part in module.modules():
            part.recompile()
        # Without these, AOTAutograd does not look for Dynamo's marks on weights.
        module.meta["dynamo_compile_id"] = None
        module._param_name_to_source = {name: LocalSource(name) for name in module.state_dict()}
        for node in module.graph.find_nodes(op="placeholder"):
            node._dynamo_source = LocalSource(node.name)
        yield module, fakes
