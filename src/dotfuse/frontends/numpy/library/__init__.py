"""NumPy's functions, for traced arrays. Importing a module registers what it implements."""

from dotfuse.frontends.numpy.library import methods  # noqa: F401
from dotfuse.frontends.numpy.library.entry import traced_call
from dotfuse.frontends.numpy.library.functions import (  # noqa: F401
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

__all__ = ["traced_call"]
