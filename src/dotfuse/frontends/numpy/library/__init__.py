"""NumPy's functions, for traced arrays. Importing a module registers what it implements."""

from dotfuse.frontends.numpy.library import (
    callbacks,
    creation,
    indexing,
    joining,
    methods,
    numerics,
    ordering,
    products,
    reductions,
    shapes,
    ufuncs,
)

__all__ = [
    "callbacks", "creation", "indexing", "joining", "methods", "numerics", "ordering", "products", "reductions",
    "shapes", "ufuncs",
]  # fmt: skip
