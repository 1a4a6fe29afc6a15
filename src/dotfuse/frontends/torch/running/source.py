"""Functions written as Python text, so that a call does no more than its own straight line of work."""

from collections.abc import Callable, Iterable
from typing import Any


def listed(names: Iterable[str]) -> str:
    """The inside of a tuple or of an argument list."""
    return "".join(f"{name}, " for name in names)


class FunctionText:
    """Only names that we make enter the text. Every object is passed in through the function's globals."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.objects: dict[str, Any] = {}

    def refer(self, thing: Any) -> str:
        self.objects[name := f"g{len(self.objects)}"] = thing
        return name

    def define(self, name: str, parameters: Iterable[str]) -> Callable[..., Any]:
        text = "\n    ".join([f"def {name}({listed(parameters)}):", *self.lines])
        exec(compile(text, f"<dotfuse {name}>", "exec"), self.objects)
        return self.objects.pop(name)
