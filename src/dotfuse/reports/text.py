"""The report as plain text."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from dotfuse.compiler import Compiled
from dotfuse.reports.account import Account
from dotfuse.reports.facts import Facts, kernel_facts, program_facts
from dotfuse.reports.outline import Group, ShownKernel, counted, duration, headline, outline, within

if TYPE_CHECKING:
    from dotfuse.reports.profile import Profile

_COLLAPSED = 5  # kernels from the same lines; one line often makes a few


def explanation(compiled: Compiled, profile: "Profile | None") -> str:
    lines = [headline(compiled), *_table(program_facts(compiled, profile))]
    for alike in _collapsed(outline(compiled)):
        lines += ["", *_tree(alike, profile)]
    return "\n".join(map(printable, lines))


def split_explanation(account: Account, parts: Sequence[str]) -> str:
    """`parts` are the explanations of its programs."""
    sizes = f"{counted(len(parts), 'compiled part')} and {counted(len(account.breaks), 'break')}"
    verdict = (
        "runs as plain NumPy, since its parts are too small to repay tracing" if account.is_plain else "runs in parts"
    )
    lines = [f"{account.name}: {verdict} ({sizes})"]
    reasons = [("not one program", account.obstacle)] if account.obstacle else []
    reasons += [
        (f"break {n}, {counted(count, 'time')}", why) for n, (why, count) in enumerate(account.breaks.values(), 1)
    ]
    for title, why in reasons:
        facts = {"at": why.source, "reason": why.cause, "hint": why.hint}
        lines += ["", title, *_table([(label, [str(fact)]) for label, fact in facts.items() if fact])]
    for number, (text, count) in enumerate(zip(parts, Counter(map(id, account.parts)).values(), strict=True), 1):
        lines += ["", f"part {number}, run {counted(count, 'time')}", *(f"| {line}" for line in text.split("\n"))]
    return "\n".join(map(printable, lines))


def printable(line: str) -> str:
    """Control characters in the user's text must not reach a terminal."""
    return line if line.isprintable() else "".join(c if c.isprintable() else " " for c in line)


def _table(facts: Facts) -> Iterator[str]:
    for label, lines in facts:
        for number, line in enumerate(lines):
            yield f"  {'' if number else label:8} {line}"


def _likeness(part: ShownKernel | Group) -> Hashable:
    if isinstance(part, Group):
        return part.title.partition(":")[0], tuple(map(_likeness, part.parts))
    return (part.info.kind, frozenset(part.info.sources)) if part.info.sources else part.number


def _collapsed(parts: Sequence[ShownKernel | Group]) -> list[list[ShownKernel | Group]]:
    """The turns of an unrolled loop come from the same lines, and are shown once."""
    kinds: dict[Hashable, list[ShownKernel | Group]] = {}
    for part in parts:
        kinds.setdefault(_likeness(part), []).append(part)
    found = [(part, kinds[_likeness(part)]) for part in parts]
    return [
        alike if len(alike) >= _COLLAPSED else [part]
        for part, alike in found
        if len(alike) < _COLLAPSED or part is alike[0]
    ]


def _tree(alike: Sequence[ShownKernel | Group], profile: "Profile | None") -> Iterator[str]:
    part = alike[0]
    yield part.title
    if isinstance(part, ShownKernel):
        yield from _table(kernel_facts(part, profile))
    else:
        yield from (f"| {line}" for inner in _collapsed(part.parts) for line in _tree(inner, profile))
    if len(alike) > 1:
        numbers = [kernel.number for kernel in within(alike)]
        seconds = f", {duration(sum(profile.timings[n - 1].seconds for n in numbers))} in all" if profile else ""
        yield from _table([("repeats", [f"{len(alike)} times from these lines, up to kernel {numbers[-1]}{seconds}"])])
