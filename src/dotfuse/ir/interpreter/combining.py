"""A combiner as a function on whole arrays."""

import numpy as np

from dotfuse.ir.build import monoid_of
from dotfuse.ir.graph import Graph
from dotfuse.ir.interpreter.evaluation import Arrays, run_pointwise
from dotfuse.ir.interpreter.rounding import converted, widened
from dotfuse.ir.types import INEXACT


class Combining:
    """Values `enter`, are combined any number of times, and `leave`. In between, sums of floats are held in f64.

    With no graph, the new value replaces the old.
    """

    def __init__(self, graph: Graph | None) -> None:
        self.graph = graph
        self.ufunc = np.add if graph and monoid_of(graph) == "add" else None
        self._narrow = graph.outputs[0].dtype if graph and self.ufunc and graph.outputs[0].dtype in INEXACT else None

    def enter(self, arrays: Arrays) -> list[np.ndarray]:
        return list(arrays) if self._narrow is None else [widened(arrays[0])]

    def leave(self, arrays: Arrays) -> list[np.ndarray]:
        return list(arrays) if self._narrow is None else [converted(arrays[0], self._narrow)]

    def __call__(self, old: Arrays, new: Arrays) -> list[np.ndarray]:
        if self.ufunc:
            return [np.asarray(self.ufunc(old[0], new[0]))]
        return run_pointwise(self.graph, np.broadcast_arrays(*old, *new)) if self.graph else list(new)
