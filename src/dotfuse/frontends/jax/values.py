"""JAX's values as dotfuse's arrays, and back."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dotfuse.errors import DTypeError, UnsupportedError
from dotfuse.frontends.jax import internals
from dotfuse.ir.graph import current_source
from dotfuse.ir.types import ALL, PRED, ArrayType


def is_key(aval: Any) -> bool:
    return not isinstance(aval.dtype, np.dtype)


def type_of(aval: Any) -> ArrayType:
    if not isinstance(aval, jax.core.ShapedArray):
        raise UnsupportedError(f"JAX values of type {aval} are not supported: only arrays are", current_source())
    if is_key(aval):
        aval = internals.physical(aval)
    # The gradient of an integer has a type that holds nothing.
    dtype = PRED if aval.dtype == jax.dtypes.float0 else aval.dtype
    if dtype not in ALL:
        raise DTypeError(f"the element type {dtype} is not supported", current_source())
    return ArrayType(dtype, aval.shape)


def placeholder(aval: Any) -> Any:
    """What stands for a value of this type in a trace."""
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def to_numpy(value: Any, aval: Any) -> np.ndarray:
    """A row-major array, which shares the memory of `value` if it can."""
    if isinstance(value, jax.ShapeDtypeStruct):
        raise DTypeError("a ShapeDtypeStruct has no values to run on", hint="Pass it to lower or compile.")
    if is_key(aval):
        value, aval = internals.key_words(value), internals.physical(aval)
    if aval.dtype == jax.dtypes.float0:
        return np.zeros(aval.shape, PRED)
    array = np.asarray(value, aval.dtype, order="C")
    return array if array.flags.aligned else array.copy()


def wrapper(aval: Any) -> Callable[[np.ndarray], Any]:
    """A function that makes a JAX value of an array. It takes over the memory, if that is aligned as XLA's is."""
    if aval.dtype == jax.dtypes.float0:
        return lambda _: np.zeros(aval.shape, aval.dtype)
    if is_key(aval):
        wrap_words = wrapper(internals.physical(aval))
        return lambda words: internals.as_keys(aval.dtype, wrap_words(words))
    aval = jax.core.ShapedArray(aval.shape, aval.dtype, weak_type=aval.weak_type)  # without its mesh
    devices = jax.local_devices(backend="cpu")[:1]
    sharding, put = internals.SingleDeviceSharding(devices[0]), internals.batched_device_put
    return lambda array: put(aval, sharding, [array], devices, False, enable_x64=True)
