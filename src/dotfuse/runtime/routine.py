"""A program whose kernels are loaded, ready to call."""

import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from dotfuse.errors import ArgumentError, DTypeError, ShapeError
from dotfuse.ir.layout import interleaves
from dotfuse.ir.once import made_once
from dotfuse.ir.types import ArrayType
from dotfuse.program.steps import Program, ProgramArray, leaves
from dotfuse.runtime.arrays import address_of, as_array, copy_with_strides, has_strides
from dotfuse.runtime.caches import array_holdings
from dotfuse.runtime.core import core
from dotfuse.runtime.encoding import Encoded, encode
from dotfuse.runtime.guards import EntryWriter
from dotfuse.runtime.log import verbosity
from dotfuse.runtime.pages import release_if_mapped
from dotfuse.runtime.parallel.openmp import share_openmp_team
from dotfuse.runtime.parallel.threads import get_num_threads
from dotfuse.targets.families import Target

Call = Callable[..., tuple[np.ndarray, ...]]

_BYTES_PER_KERNEL = 8 << 10  # its plan and its share of the loaded code, measured roughly


class Routine:
    """`label`, if it is set, makes DOTFUSE_VERBOSE log one line for each call instead of one for each kernel.

    It holds that line's fields from the kind to the problem. `sources` are the constants that it was compiled from.
    """

    is_final = True  # whether `encoded` may be called directly from now on

    def __init__(self, program: Program, target: Target, sources: Iterable[np.ndarray] = ()) -> None:
        self._sources = weakly_held(sources)
        self.program, self.target = program, target
        self.label: str | None = None
        get_num_threads()  # settles the count that the native code reads
        self.encoded = self._encode()

    @made_once
    def call(self) -> Call:
        """Takes arrays of the program's types. Those with other strides, or of other classes, go by a slower path."""
        return checked_call(self.encoded)

    @made_once
    def call_addresses(self) -> Call:
        """Takes the address of each argument's first element, as an int, and trusts it."""
        return unchecked_call(self.encoded)

    @made_once
    def call_addresses_on_openmp(self) -> Call:
        """The same, but if an OpenMP runtime is loaded, the caller's team runs the tasks instead of our workers."""
        return call_on_openmp(self.encoded)

    @property
    def holdings(self) -> list[tuple[Any, int]]:
        return holdings_of(self.program, len(list(leaves(self.program.steps))), self._sources)

    def profile(self, *arguments: Any) -> list[float]:
        """Run once, and give the seconds spent in each of `leaves(program.steps)`."""
        from dotfuse.runtime.timing import profiled

        seconds: list[float] = []
        checked_call(encode(profiled(self.program, seconds.extend), self.target))(*arguments)
        return seconds

    def _encode(self) -> Encoded:
        if not verbosity():
            return encode(self.program, self.target)
        from dotfuse.runtime.timing import logged

        return encode(logged(self.program, self.target, lambda: self.label), self.target)


def weakly_held(sources: Iterable[np.ndarray]) -> list[tuple[weakref.ref, int]]:
    return [(weakref.ref(owner), size) for owner, size in array_holdings(sources)]


def holdings_of(program: Program, kernels: int, sources: list[tuple[weakref.ref, int]]) -> list[tuple[Any, int]]:
    """What a cache pays for it. Sources are listed so that those that are weights earn room for their panels."""
    alive = [(owner, size) for reference, size in sources if (owner := reference()) is not None]
    return [(program, _BYTES_PER_KERNEL * kernels), *array_holdings(program.constants), *alive]


def call_on_openmp(encoded: Encoded) -> Call:
    return unchecked_call(encoded.on_openmp() if share_openmp_team() else encoded)


def run_packing(target: Target, program: Program, is_last_use: bool) -> np.ndarray:
    (panels,) = Routine(program, target).call_addresses()
    for weight in program.constants if is_last_use else ():
        release_if_mapped(weight)
    return panels


def _native_call(encoded: Encoded, guard: Callable[[EntryWriter], None], on_miss: Call) -> Call:
    writer = EntryWriter(encoded, len(encoded.program.arguments))
    guard(writer)
    return core().dispatcher([(writer.entry(),)], partial(_missed, on_miss, encoded))


def _missed(on_miss: Call, encoded: Encoded, /, *arguments: Any, **keywords: Any) -> tuple[np.ndarray, ...]:
    if keywords:
        raise DTypeError(f"a routine takes its arguments by position, got {', '.join(keywords)}")
    return on_miss(encoded, *arguments)


def checked_call(encoded: Encoded) -> Call:
    return _native_call(encoded, EntryWriter.guard_signature, _convert_and_call)


def unchecked_call(encoded: Encoded) -> Call:
    return _native_call(encoded, EntryWriter.guard_addresses, _refuse_addresses)


def _refuse_addresses(encoded: Encoded, *addresses: Any) -> Any:
    kinds = ", ".join(type(address).__name__ for address in addresses)
    raise DTypeError(f"expected {len(encoded.program.arguments)} addresses as ints, but got ({kinds})")


def _convert_and_call(encoded: Encoded, *arguments: Any) -> tuple[np.ndarray, ...]:
    program = encoded.program
    if len(arguments) != len(program.arguments):
        raise ArgumentError(f"expected {len(program.arguments)} arguments, but got {len(arguments)}")
    arrays = [_conformed(program, number, argument) for number, argument in enumerate(arguments)]
    for target in program.written:
        for number, array in enumerate(arrays):
            if number != target and np.may_share_memory(array, arrays[target]):
                if number in program.written:
                    raise ArgumentError(f"arguments {number} and {target} are both written to, and they overlap")
                arrays[number] = _faithful_copy(array, program.arguments[number])
    return unchecked_call(encoded)(*map(address_of, arrays))


def _conformed(program: Program, number: int, argument: Any) -> np.ndarray:
    wanted, array = program.arguments[number], as_array(argument)
    if (found := ArrayType(array.dtype, array.shape)) != wanted.type:
        error = ShapeError if array.dtype == wanted.type.dtype else DTypeError
        raise error(f"argument {number} must be {wanted.type}, but it is {found}")
    fits = has_strides(array, wanted.strides)
    if number not in program.written:
        return array if fits else _faithful_copy(array, wanted)
    if not array.flags.writeable:
        raise ArgumentError(f"argument {number} is written to, but it is read-only")
    if not (fits and isinstance(argument, np.ndarray) and address_of(array) == address_of(argument)):
        raise ArgumentError(f"argument {number} is written to, so it must be aligned, with strides {wanted.strides}")
    return array


def _faithful_copy(array: np.ndarray, wanted: ProgramArray) -> np.ndarray:
    copy = copy_with_strides(array, wanted.strides)
    if interleaves(array.shape, wanted.strides) and copy.tobytes() != array.tobytes():
        raise ArgumentError(
            f"this was compiled for a {wanted.type} that repeats elements, with strides {wanted.strides}"
        )
    return copy
