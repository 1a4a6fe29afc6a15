"""Turns guards and sizes into one straight-line function of a call's numbers."""

from collections.abc import Callable, Sequence
from typing import Any

from dotfuse.ir.sizes import Computed, Size, Symbols

Evaluator = Callable[[Sequence[int]], tuple[int, ...] | None]


def evaluator(symbols: Symbols, wanted: Sequence[int]) -> Evaluator:
    """It gives the value of each wanted size, or None for a call that fails a guard."""
    writer = _Writer(symbols)
    # In their order, since a later one may divide by what an earlier one checks.
    for a, relation, b in symbols.guards:
        writer.lines.append(f"if not {writer.name(a)} {relation} {writer.name(b)}: return None")
    writer.lines.append(f"return ({''.join([f'{writer.name(size)}, ' for size in wanted])})")
    exec("\n    ".join(["def evaluate(numbers):", *writer.lines]), writer.scope)
    return writer.scope["evaluate"]


class _Writer:
    def __init__(self, symbols: Symbols) -> None:
        self.atoms = symbols.atoms
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {"inf": float("inf")}
        self.names: dict[Size | Computed, str] = {}

    def name(self, size: Any) -> str:
        if type(size) is not Size:
            return repr(size)
        return self.names.get(size) or self._assign(size, size.text(self._atom))

    def _atom(self, number: int) -> str:
        source, place, *_ = self.atoms[number]
        if source is None:
            return f"numbers[{place}]"
        if source not in self.names:
            sizes = "".join([f"{self.name(size)}, " for size in source.sizes])
            function, settings = f"f{len(self.lines)}", f"c{len(self.lines)}"
            self.scope |= {function: source.function, settings: source.settings}
            self._assign(source, f"{function}(({sizes}), *{settings})")
        return f"{self.names[source]}[{place}]"

    def _assign(self, thing: Size | Computed, text: str) -> str:
        self.names[thing] = name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name
