"""The report as one HTML page, with no script and nothing to fetch."""

from importlib.resources import files
from xml.etree.ElementTree import Element

from dotfuse.compiler import Compiled
from dotfuse.reports.diagram import after_fusion, before_fusion
from dotfuse.reports.facts import Facts, kernel_facts, program_facts
from dotfuse.reports.markup import hue_of, tag, written
from dotfuse.reports.outline import Group, ShownKernel, headline, kernels_of, outline
from dotfuse.reports.profile import Profile
from dotfuse.reports.roofline import roofline

_MOST_ROWS = 30
_ROOFLINE = (
    "The lines are this CPU's measured limits. Kernels in loops and branches, or with no arithmetic, are left out."
)
_NOT_MEASURED = "The kernels were not timed. Ask for a profile to see them against this CPU's limits."


def page(compiled: Compiled, profile: Profile | None) -> str:
    kernels = kernels_of(compiled)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("title", text=f"dotfuse: {compiled.graph.name}"),
        tag("style", text=files(__package__).joinpath("page.css").read_text("utf-8")),
    )
    before = tag("div", tag("h2", text="Before fusion"), before_fusion(compiled.graph, kernels))
    after = tag("div", tag("h2", text="After fusion"), after_fusion(kernels))
    body = tag(
        "body",
        tag("h1", text=headline(compiled)),
        _listed(program_facts(compiled, profile)),
        tag("div", before, after, class_="graphs"),
        tag("h2", text="Roofline"),
        tag("p", text=_ROOFLINE if profile else _NOT_MEASURED, class_="quiet"),
        *([roofline(kernels, profile)] if profile else []),
        tag("h2", text="Kernels"),
        *(_section(part, profile) for part in outline(compiled)),
    )
    return f"<!DOCTYPE html>\n{written(tag('html', head, body, lang='en'))}\n"


def _listed(facts: Facts) -> Element:
    rows = [[tag("dt", text=label), *(tag("dd", text=line) for line in lines)] for label, lines in facts]
    return tag("dl", *(cell for row in rows for cell in row))


def _section(part: ShownKernel | Group, profile: Profile | None) -> Element:
    title = tag("h3", text=part.title)
    if isinstance(part, Group):
        return tag("section", title, *(_section(inner, profile) for inner in part.parts))
    facts = _listed(kernel_facts(part, profile))
    return tag("section", title, facts, id=f"kernel-{part.number}", class_="owned", style=hue_of(part.number))


def summary(compiled: Compiled) -> str:
    """A table of the kernels for a notebook, which brings its own style."""

    def row(cell: str, *texts: str) -> Element:
        return tag("tr", *(tag(cell, text=text, style="text-align:left") for text in texts))

    kernels = kernels_of(compiled)
    rows = [
        row("td", str(number), info.kind, ", ".join(map(str, info.results)), ", ".join(info.ops), info.reason)
        for number, info, *_ in kernels[:_MOST_ROWS]
    ]
    table = tag("table", row("th", "", "kind", "gives", "fuses", "stored because"), *rows)
    more = [tag("p", text="Call explain() to see the rest.")] if len(kernels) > _MOST_ROWS else []
    return written(tag("div", tag("p", tag("b", text=headline(compiled))), table, *more))
