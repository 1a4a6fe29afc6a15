"""NumPy's functions, for traced arrays. Importing a module registers what it implements."""

from dotfuse.frontends.numpy.library import methods
from dotfuse.frontends.numpy.library.entry import traced_call
from dotfuse.frontends.numpy.library.functions import (
    callbacks,
    creation,
    indexing,
    joining,
    numerics,
    ordering,
    products,
    reductions,
    shapes,
    ufuncs,
)

__all__ = [
    "callbacks", "creation", "indexing", "joining", "methods", "numerics", "ordering", "products", "reductions",
    "shapes", "traced_call", "ufuncs",
]  # fmt: skip
