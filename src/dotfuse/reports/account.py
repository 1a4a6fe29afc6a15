"""What a function that runs in parts has to tell."""

from typing import Any, NamedTuple

from dotfuse.compiler import Compiled
from dotfuse.errors import DotfuseError


class Account(NamedTuple):
    """What happened in a call of a NumPy function that is not one program."""

    parts: list[Compiled]  # as they ran
    breaks: dict[Any, tuple[DotfuseError, int]]  # for each place, the reason and how often
    name: str = ""
    obstacle: DotfuseError | None = None  # the first thing that kept it from being one
    is_plain: bool = False  # whether later calls are left to NumPy
