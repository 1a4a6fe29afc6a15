"""Nests as text, for people who work on the planner."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from dotfuse.ir.types import NAMES
from dotfuse.nests.buffers import Buffer
from dotfuse.nests.items import Blocked, Control, Item, Mirror, Whole
from dotfuse.nests.nest import Access, Nest, Product
from dotfuse.program.steps import Space

Names = dict[Buffer, int]


def to_text(items: Sequence[Item]) -> str:
    """An axis is named by its role and its number, a term by `%` and its number, and a buffer by its space."""
    return "\n".join(_items(items, defaultdict(count().__next__)))


def _items(items: Sequence[Item], names: Names, indent: str = "") -> Iterator[str]:
    for item in items:
        if isinstance(item, Control):
            for number, part in enumerate(item.parts):
                yield indent + (("while", "do")[number] if item.is_loop else f"branch {number}") + ":"
                yield from _items(part, names, indent + "  ")
        elif isinstance(item, Blocked):
            yield f"{indent}blocks of {item.block} in {'x'.join(map(str, item.sizes))}:"
            yield from _items(item.nests, names, indent + "  ")
        elif isinstance(item, Whole | Mirror):
            written = ", ".join(sorted(_name(buffer, names) for buffer in item.writes))
            yield f"{indent}{written} = {item.node.op if isinstance(item, Whole) else 'mirror'}"
        else:
            yield from (indent + line for line in _nest(item, names))


def _name(buffer: Buffer, names: Names) -> str:
    owner = buffer.owner
    return owner.space.name.lower() + str(
        owner.number if owner.space in (Space.ARGUMENT, Space.RESULT) else names[owner]
    )


def _nest(nest: Nest, names: Names) -> Iterator[str]:
    axes = [f"{role}{number}" for number, role in enumerate(nest.roles)]

    def element(access: Access, *shifts: int | None) -> str:
        steps = [
            axis if step == 1 else f"{step}*{axis}" for axis, step in zip(axes, access.strides, strict=True) if step
        ]
        place = " + ".join(
            [*steps, *[str(access.offset)] * bool(access.offset), *(f"%{s}" for s in shifts if s is not None)]
        )
        return f"{_name(access.buffer, names)}[{place or 0}]" if access.buffer else place or "0"

    how = " in order" * nest.serial + (f" on tiles, {nest.tiling.packing.value}" if nest.tiling else "")
    ranges = ", ".join(f"{axis} < {size}" for axis, size in zip(axes, nest.sizes, strict=True))
    yield f"for {ranges or 'one point'}{how}:"
    for number, (op, dtype, args, detail) in enumerate(nest.terms):
        if op in ("load", "position"):
            value = element(nest.accesses[detail], *args)
        elif op == "constant":
            value = str(np.frombuffer(detail, dtype)[0])
        else:
            if op == "total" and nest.reduction:
                op, args = "dot" if isinstance(nest.reduction, Product) else "reduce", nest.reduction.inputs
            value = f"{op}({', '.join(f'%{arg}' for arg in args)})"
        yield f"  %{number}: {NAMES[dtype]} = {value}"
    for store in nest.stores:
        condition = "" if store.mask is None else f" if %{store.mask}"
        yield f"  {element(nest.accesses[store.access], store.shift)} = %{store.value}{condition}"
