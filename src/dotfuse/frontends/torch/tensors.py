"""PyTorch's types, and tensors over our results."""

import numpy as np
import torch

from dotfuse.frontends.torch import cpp_objects
from dotfuse.ir import types
from dotfuse.ir.layout import Strides
from dotfuse.ir.types import BF16, F8E4M3FN, F8E5M2, DType, unsigned_like

TORCH_DTYPES = {dtype: getattr(torch, dtype.name) for dtype in types.ALL}
DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}
_NOT_IN_NUMPY = (BF16, F8E4M3FN, F8E5M2)


def _carrier(dtype: DType) -> DType:
    """A type of the same width that both libraries can exchange."""
    return unsigned_like(dtype) if dtype in _NOT_IN_NUMPY else dtype


def as_tensor(array: np.ndarray, strides: Strides) -> torch.Tensor:
    """An ordinary tensor over a dense array. Autograd does not take it for a view, so it may be changed in place."""
    storage = torch.from_numpy(array.view(_carrier(array.dtype))).untyped_storage()
    cpp_objects.make_resizable(storage)
    return torch.empty(0, dtype=TORCH_DTYPES[array.dtype], device="cpu").set_(storage, 0, array.shape, strides)
