"""Nodes with Python's operators, so that formulas read as formulas."""

from collections.abc import Callable

from dotfuse.ir import build, ops
from dotfuse.ir.graph import Node


def _binary(name: str, *, reflected: bool = False) -> Callable[["Term", "Term | float"], "Term"]:
    return lambda self, other: self.like(other).apply(name, self) if reflected else self.apply(name, other)


def _comparison(direction: str) -> Callable[["Term", "Term | float"], "Term"]:
    return lambda self, other: Term(ops.compare(self.node, self.like(other).node, direction=direction))


class Term:
    def __init__(self, node: Node) -> None:
        self.node = node

    def like(self, value: "Term | float") -> "Term":
        """A Python number takes this term's type."""
        return value if isinstance(value, Term) else Term(build.full_like(self.node, value))

    def apply(self, name: str, *others: "Term | float") -> "Term":
        return Term(ops.elementwise(name, self.node, *(self.like(other).node for other in others)))

    def __neg__(self) -> "Term":
        return self.apply("negate")

    def __abs__(self) -> "Term":
        return self.apply("abs")

    def __invert__(self) -> "Term":
        return self.apply("not")

    __add__, __radd__ = _binary("add"), _binary("add", reflected=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
    __and__, __or__ = _binary("and"), _binary("or")
    __lt__, __le__, __gt__, __ge__ = _comparison("LT"), _comparison("LE"), _comparison("GT"), _comparison("GE")
    equals = _comparison("EQ")


def where(condition: Term, on_true: Term | float, on_false: Term | float) -> Term:
    typed = on_true if isinstance(on_true, Term) else on_false
    assert isinstance(typed, Term)
    return Term(ops.select(condition.node, typed.like(on_true).node, typed.like(on_false).node))
