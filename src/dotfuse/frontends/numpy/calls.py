"""The arguments of one call of a jitted function."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from dotfuse.frontends.numpy import kinds, trees
from dotfuse.frontends.numpy.trees import Static
from dotfuse.ir.types import C128, F64, S64
from dotfuse.runtime.arrays import as_view, is_addressable
from dotfuse.runtime.parallel.threads import get_num_threads

NUMBER_TYPES = {int: S64, float: F64, complex: C128}


def is_lent(thing: Any) -> bool:
    """Whether it is another library's array, which stands for a NumPy array over its memory."""
    kind = type(thing)
    return (
        hasattr(kind, "__dlpack__") and not issubclass(kind, np.ndarray | np.generic) and not kinds.is_constant(thing)
    )


def has_identity(thing: Any) -> bool:
    """If not, it may change, and would have to be kept alive with all that it holds."""
    return bool(type(thing).__weakrefoffset__) or isinstance(thing, Hashable)


def _array_of(leaf: Any) -> np.ndarray | None:
    kind = type(leaf)
    if kind in NUMBER_TYPES:
        return np.array(leaf, NUMBER_TYPES[kind]) if kind is not int or -(2**63) <= leaf < 2**63 else None
    array = as_view(leaf) if kind is np.ndarray or kind in kinds.SCALARS or is_lent(leaf) else None
    return array if array is not None and is_addressable(array) else None


class Call:
    """`leaves` are the arguments, flattened. Each has an array, or else is one of the `objects` or a plain value."""

    __slots__ = ("arguments", "arrays", "can_be_recorded", "key", "leaves", "objects", "options", "structure")

    def __init__(self, arguments: Sequence[Any], options: dict[str, Any], structure: Any, leaves: list[Any]) -> None:
        self.arguments, self.options, self.structure = arguments, options, structure
        self.leaves = [leaf.value if type(leaf) is Static else leaf for leaf in leaves]
        self.arrays: list[Any] = list(map(_array_of, leaves))
        self.objects: list[Any] = []
        self.can_be_recorded = structure is not None
        keys: list[Any] = [structure, get_num_threads()]  # a plan is for one number of threads
        for leaf, array in zip(self.leaves, self.arrays, strict=True):
            if array is not None:
                keys.append((type(leaf), array.dtype, array.shape, array.strides, array.flags.writeable))
            elif kinds.is_value(leaf) or (type(leaf) in (tuple, list) and all(map(kinds.is_value, leaf))):
                self.objects += [leaf] * (type(leaf) is list)
                keys.append(trees.value_key(leaf))
            else:
                self.objects.append(leaf)
                self.can_be_recorded &= has_identity(leaf) and not isinstance(leaf, np.ndarray)
                keys.append(id(leaf) if has_identity(leaf) else type(leaf))
        self.key = tuple(keys)

    def rebuilt(self, leaves: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments and the options, with other leaves."""
        structure, has_options = self.structure
        parts = trees.unflatten(structure, iter(leaves))
        return (parts[:-1], parts[-1]) if has_options else (parts, {})

    def with_copies(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        leaves = [as_view(leaf) if is_lent(leaf) else leaf for leaf in self.leaves]
        return self.rebuilt([leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf for leaf in leaves])
