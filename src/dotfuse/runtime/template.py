"""A program whose sizes vary. Its steps are encoded once, and each call's numbers are filled in."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dotfuse.ir.evaluator import evaluator
from dotfuse.ir.outline import flattened, refilled
from dotfuse.ir.sizes import Symbols, value_of, varies
from dotfuse.ir.types import ArrayType
from dotfuse.program.steps import Program, ProgramArray, leaves
from dotfuse.runtime.encoding import Encoded, encode, nanoseconds
from dotfuse.runtime.routine import holdings_of, weakly_held
from dotfuse.targets.families import Target


class Instance(NamedTuple):
    """A template at one call's sizes. The types in its `encoded.program` are still formulas."""

    encoded: Encoded
    values: tuple[int, ...]
    nanoseconds: int  # about the least that it could take


class Template:
    """`extras` are further sizes to work out for each call, in nested tuples."""

    def __init__(
        self, program: Program, target: Target, symbols: Symbols, sources: Iterable[np.ndarray], extras: tuple = ()
    ) -> None:
        words: list[int] = []

        def keep(found: list[int]) -> bytes:
            words.extend(found)
            return b""

        encoded = encode(program, target, keep)
        self.kernels, self._sources, self.extras = len(list(leaves(program.steps))), weakly_held(sources), extras
        self._encoded = encoded._replace(program=replace(program, steps=()))
        self._work = nanoseconds(program.steps)
        arrays = [(array.type.shape, array.strides) for array in program.arguments + program.results]
        wanted = [size for size in (*words, self._work, *flattened((extras, tuple(arrays)))) if varies(size)]
        self._place = {size: place for place, size in enumerate(dict.fromkeys(wanted))}
        self._evaluate = evaluator(symbols, list(self._place))
        self._words = np.array([value_of(word) for word in words], np.int64)
        self._holes = np.array([at for at, word in enumerate(words) if varies(word)], np.intp)
        self._fillers = np.array([self._place[words[at]] for at in self._holes], np.intp)

    def instance(self, numbers: Sequence[int]) -> Instance | None:
        """None if the plan is not valid, or not good, for these."""
        if (values := self._evaluate(numbers)) is None:
            return None
        words = self._words.copy()
        words[self._holes] = np.array(values, np.int64)[self._fillers]
        return Instance(self._encoded._replace(words=words.tobytes()), values, self.filled(self._work, values))

    def filled(self, sizes: Any, values: Sequence[int]) -> Any:
        """Some of the extras, at an instance's values."""
        return refilled(sizes, (values[self._place[size]] if varies(size) else size for size in flattened(sizes)))

    def typed(self, instance: Instance) -> Encoded:
        """With the types of its arguments and results filled in too."""

        def array(old: ProgramArray) -> ProgramArray:
            shape, strides = self.filled((old.type.shape, old.strides), instance.values)
            return ProgramArray(ArrayType(old.type.dtype, shape), strides)

        program = instance.encoded.program
        arguments, results = (tuple(map(array, side)) for side in (program.arguments, program.results))
        return instance.encoded._replace(program=replace(program, arguments=arguments, results=results))

    @property
    def holdings(self) -> list[tuple[Any, int]]:
        return holdings_of(self._encoded.program, self.kernels, self._sources)
