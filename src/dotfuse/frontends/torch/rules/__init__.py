"""How each ATen op is spelled in the IR. Importing a module adds its rules to the table."""

from dotfuse.frontends.torch.rules import (  # noqa: F401
    adaptive_pooling,
    attention,
    complex_numbers,
    convolution,
    distances,
    factories,
    indexing,
    masks,
    movement,
    norms,
    pointwise,
    pooling,
    products,
    random,
    reductions,
    sampling,
    searching,
    special,
)
from dotfuse.frontends.torch.rules.table import Context, rule_for

__all__ = ["Context", "rule_for"]
