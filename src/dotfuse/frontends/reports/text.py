"""The report as plain text."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from dotfuse.compiler import Compiled
from dotfuse.frontends.reports.outline import Facts, Group, Kernel, headline, kernel_facts, outline, program_facts

if TYPE_CHECKING:
    from dotfuse.frontends.reports.profile import Profile


def explanation(compiled: Compiled, profile: "Profile | None") -> str:
    lines = [headline(compiled), *_table(program_facts(compiled, profile))]
    for part in outline(compiled):
        lines += ["", *_tree([part], profile)]
    return "\n".join(map(printable, lines))


def printable(line: str) -> str:
    """Control characters in the user's text must not reach a terminal."""
    return line if line.isprintable() else "".join(c if c.isprintable() else " " for c in line)


def _table(facts: Facts) -> Iterator[str]:
    for label, lines in facts:
        for number, line in enumerate(lines):
            yield f"  {'' if number else label:8} {line}"


def _tree(parts: Sequence[Kernel | Group], profile: "Profile | None") -> Iterator[str]:
    for part in parts:
        yield part.title
        if isinstance(part, Kernel):
            yield from _table(kernel_facts(part, profile))
        else:
            yield from (f"| {line}" for line in _tree(part.parts, profile))
