"""HTML and SVG as element trees, so that every piece of text is escaped when it is written."""

from xml.etree.ElementTree import Element, tostring

from dotfuse.reports.text import printable


def tag(name: str, /, *children: Element, text: str = "", **attributes: object) -> Element:
    """In an attribute's name, an underscore stands for a dash, and one at the end is dropped."""
    values = {key: f"{value:.1f}" if isinstance(value, float) else str(value) for key, value in attributes.items()}
    element = Element(name, {key.rstrip("_").replace("_", "-"): value for key, value in values.items()})
    element.text = printable(text)
    element.extend(children)
    return element


def written(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")


def hue_of(kernel: int) -> str:
    """A style that gives a kernel its colour. Steps of the golden angle keep neighbours far apart."""
    return f"--hue:{(75 + kernel * 137.5) % 360:.0f}"
