"""All that dotfuse takes from JAX's private modules, for speed or because there is no public way."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from jax._src import config, core, source_info_util, util
from jax._src.array import ArrayImpl
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax._src.sharding_impls import SingleDeviceSharding
from jax.extend.random import threefry2x32_p

from dotfuse.errors import Source
from dotfuse.ir.types import NARROW_FLOATS

__all__ = ["ArrayImpl", "SingleDeviceSharding", "batched_device_put", "is_untraced", "trace_context"]

batched_device_put = xla_client.batched_device_put
is_untraced = core.trace_state_clean
physical = core.physical_aval  # the array that holds a value: a PRNG key is a last dim of words
trace_context = config.trace_context  # every setting that a trace depends on


def is_debugging() -> bool:
    """Whether a setting is on that only JAX's own calls honour."""
    return config.disable_jit.value or config.debug_nans.value or config.debug_infs.value


class CacheHook:
    """While this lives, `jax.clear_caches()` calls `clear`."""

    def __init__(self, clear: Callable[[], None]) -> None:
        self.cache_clear = clear
        util.register_cache(self, "dotfuse")


def source_of(equation: Any) -> Source | None:
    traceback = equation.source_info.traceback
    frame = traceback and source_info_util.user_frame(traceback)
    return Source(frame.file_name, frame.start_line) if frame else None


def key_words(keys: Any) -> Any:
    return keys._base_array


def as_keys(dtype: Any, words: Any) -> Any:
    return jax.random.wrap_key_data(words, impl=dtype._impl)


def reader(aval: Any) -> Callable[[Any], np.ndarray]:
    """The quickest way to wait for an `ArrayImpl` and view its memory. Narrow floats have no buffer protocol."""
    return attrgetter("_value") if aval.dtype in NARROW_FLOATS else np.asarray


def hlo_text(traced: Any) -> str:
    """On CPUs JAX rolls threefry into a loop to save XLA's time. Unrolled, it fuses into one kernel."""
    unrolled = ((threefry2x32_p, mlir._lowerings[threefry2x32_p].rule),)
    parameters = mlir.LoweringParameters(override_lowering_rules=unrolled)
    return traced.lower(lowering_platforms=("cpu",), _private_parameters=parameters).as_text(dialect="hlo")


def scan_counts(params: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are fixed, and how many are carried."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    fixed, carried, _ = params["ft_in"].unpack()
    return len(fixed), len(carried)
