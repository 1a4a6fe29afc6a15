"""The reference: what each op means, in plain NumPy.

Every op rounds to its own type. Products and sums of floats accumulate in f64 and round once.
"""

from dotfuse.ir.interpreter import arithmetic, control, indexing, movement, products, reductions  # noqa: F401
from dotfuse.ir.interpreter.evaluation import evaluate, evaluate_node

__all__ = ["evaluate", "evaluate_node"]
